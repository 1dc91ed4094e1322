"""The policy of A2C, A3C, PPO and UNREAL: an action distribution and a state value."""

from __future__ import annotations

from typing import Any, NamedTuple

from tfagents_lite.core.config import RecurrentConfig, option, options
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Decision, Key, Step, Tensor, Unroll
from tfagents_lite.engine.algorithm import Context
from tfagents_lite.losses import policy as policy_ops
from tfagents_lite.losses import value as value_ops
from tfagents_lite.losses.returns import lambda_returns
from tfagents_lite.networks.distributions import Distribution, masked, parameter_count
from tfagents_lite.ops.control import take

ACTIONS = ("Discrete", "MultiDiscrete", "MultiBinary", "Box")


# fmt: off
@options
class ActorCriticConfig(RecurrentConfig):
    gae_lambda: float = option(1.0, "Lambda of GAE; 1 gives n-step returns.", low=0, high=1)
    value_weight: float = option(0.5, "Weight of the squared value error.", low=0)
    entropy_weight: float = option(0.01, "Weight of the entropy bonus.", low=0)
    anneal_entropy: bool = option(False, "Lower that weight linearly to 0 over the run.")
    shared_torso: bool | None = option(
        None, "One network for policy and value. auto: for images and grids.", fixed=True)
    initial_log_deviation: float = option(0.0, "Of the Gaussian over Box actions, at the start.")
# fmt: on


class Prediction(NamedTuple):
    """[T, B, ...]"""

    parameters: Tensor  # Of the action distribution.
    value: Tensor
    features: Tensor


class ActorCritic:
    def __init__(self, config: ActorCriticConfig, context: Context, **torso: Any) -> None:
        self._spaces = spaces = context.spaces
        self._rewards, self._lambda = context.rewards, config.gae_lambda
        policy, value = {"policy": (parameter_count(spaces.actions), 0.01)}, {"value": (1, 1.0)}
        shared = spaces.kind != "vector" if config.shared_torso is None else config.shared_torso
        context.resolved["shared_torso"] = shared
        self.network = context.network("network", policy | value if shared else policy, **torso)
        self._critic = None if shared else context.network("critic", value, **torso)
        self.parts: list[Any] = [self.network] if shared else [self.network, self._critic]
        self.state_size = sum(network.state_size for network in self.parts)
        self._log_deviation = None
        if spaces.actions.kind == "Box":
            start = tf.fill([spaces.actions.width], config.initial_log_deviation)
            self._log_deviation = context.weight("log_deviation", start)
            self.parts.append(self._log_deviation)

    def unroll(
        self, steps: Step, state: Tensor, training: bool = False, judged: bool = True
    ) -> tuple[Prediction, Tensor]:
        split = self.network.state_size
        outputs, new_state = self.network(steps, state[:, :split], training=training)
        if self._critic and judged:
            critics, critic_state = self._critic(steps, state[:, split:], training=training)
            outputs, new_state = critics | outputs, tf.concat([new_state, critic_state], -1)
        parameters = masked(outputs["policy"], self._spaces.mask(steps.observation))
        if self._log_deviation is not None:
            spread = tf.zeros_like(parameters) + self._log_deviation
            parameters = tf.concat([parameters, spread], -1)
        value = outputs["value"][..., 0] if judged else None
        return Prediction(parameters, value, outputs["features"]), new_state

    def distribution(self, parameters: Tensor) -> Distribution:
        return Distribution(self._spaces.actions, parameters)

    def decide(self, step: Step, state: Tensor, key: Key | None, judged: bool = False) -> Decision:
        """Acts. The outputs are the distribution's `parameters` and, if it is at hand, the `value`.

        A separate critic with no state to advance is left for `targets` to run in one batch.
        """
        judged = judged or not self._critic or bool(self.state_size)
        predicted, state = self.unroll(take(step, None), state, judged=judged)
        outputs = {"parameters": predicted.parameters[0]}
        if judged:
            outputs["value"] = predicted.value[0]
        return Decision(self.distribution(outputs["parameters"]).choose(key), outputs, state)

    def __call__(self, step: Step, state: Tensor, key: Key | None) -> Decision:
        action, outputs, state = self.decide(step, state, key, judged=True)
        shown = self.distribution(outputs["parameters"]).outputs()
        return Decision(action, shown | {"value": outputs["value"]}, state)

    def targets(self, unroll: Unroll) -> tuple[Tensor, Tensor]:
        """Value targets and advantages [T, B], from the weights that acted."""
        if self._critic and not self.state_size:
            values = self._critic(unroll.steps, None)[0]["value"][..., 0]
        else:
            final, _ = self.unroll(take(unroll.steps, slice(-1, None)), unroll.states[-1])
            values = tf.concat([unroll.outputs["value"], final.value], 0)
        target = lambda_returns(self._rewards.transitions(unroll.steps), values, self._lambda)
        return target, target - values[:-1]

    def losses(
        self, predicted: Prediction, action: Tensor, advantage: Tensor, target: Tensor
    ) -> dict[str, Tensor]:
        """The terms of the advantage actor-critic loss, [T, B] each."""
        distribution = self.distribution(predicted.parameters)
        return {
            "loss/policy": policy_ops.policy_gradient(distribution.log_prob(action), advantage),
            "loss/value": value_ops.squared(predicted.value, target),
            "train/entropy": distribution.entropy(),
        }


def combine(terms: dict[str, Tensor], value_weight: float, entropy_weight: Tensor) -> Tensor:
    """The actor-critic loss from its terms. Entropy is a bonus, so it is subtracted."""
    penalty = terms["loss/policy"] + value_weight * terms["loss/value"]
    return penalty - entropy_weight * terms["train/entropy"]


def standardize(advantage: Tensor, valid: Tensor, context: Context) -> Tensor:
    """Zero mean and unit spread over the valid rows of all workers. One row is left as it is."""
    kept = tf.where(valid, advantage, 0.0)
    sums = [tf.reduce_sum(x) for x in (tf.cast(valid, tf.float32), kept, tf.square(kept))]
    count, total, squares = tf.unstack(context.replicas.total(tf.stack(sums)))
    mean = tf.math.divide_no_nan(total, count)
    variance = tf.nn.relu(tf.math.divide_no_nan(squares, count) - tf.square(mean))
    return tf.where(count > 1, (kept - mean) / (tf.sqrt(variance) + 1e-6), kept)
