"""The policy of A2C, A3C, PPO and UNREAL: an action distribution and a state value."""

from __future__ import annotations

from typing import Any, NamedTuple

from tfagents_lite import losses
from tfagents_lite.agents.base import Agent
from tfagents_lite.core.config import CuriosityConfig, DistributionConfig, RecurrentConfig
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.options import option, options
from tfagents_lite.core.types import Decision, Key, Step, Tensor, Unroll
from tfagents_lite.networks import Distribution, masked, parameter_count
from tfagents_lite.ops.control import take
from tfagents_lite.serving import distributions


# fmt: off
@options
class ActorCriticConfig(RecurrentConfig, DistributionConfig, CuriosityConfig):
    imitation_weight: float = 0.1
    imitation_fraction: float = 0.25

    gae_lambda: float = option(1.0, "Lambda of GAE; 1 gives n-step returns.", low=0, high=1)
    value_weight: float = option(0.5, "Weight of the squared value error.", low=0)
    entropy_weight: float = option(0.01, "Weight of the entropy bonus.", low=0)
    anneal_entropy: bool = option(False, "Lower the entropy weight linearly to 0 over the run.")
    shared_torso: bool | None = option(
        None, "One network for policy and value. auto: for images and grids.", fixed=True)
    initial_log_deviation: float = option(
        0.0, "Initial log standard deviation of the Gaussian over Box actions.")
# fmt: on


class Prediction(NamedTuple):
    """The outputs of the actor-critic's networks, each [T, B, ...]."""

    parameters: Tensor  # The parameters of the action distribution.
    value: Tensor
    features: Tensor


class ActorCritic(Agent):
    """The base of agents that learn an action distribution and a state value.

    A subclass writes `learn`.

    Attributes:
        network: Gives the policy, and the value too if the torso is shared.
        critic: A separate value network, or None.
        trained: The networks and weights that `optimizer` trains.

    Example:
        >>> issubclass(tl.agents.PPO, tl.agents.ActorCritic)
        True
    """

    Config = ActorCriticConfig
    config: ActorCriticConfig
    search_space = Agent.search_space | {
        "gae_lambda": [0.8, 0.9, 0.95, 1.0],
        "entropy_weight": {"low": 1e-4, "high": 0.03, "log": True},
    }
    action_kinds = (*Agent.action_kinds, "Tuple", "Dict")
    _family: Any = None  # The distributions that the user has chosen, if any.
    log_deviation: Any = None  # Of the Gaussian over Box actions, if there is one.
    image_torso = "nature"  # What `torso="auto"` gives to images.

    def build_policy(self) -> None:
        config, actions = self.config, self.spaces.actions
        self._family = self.chosen_distributions()
        size = self._family.size if self._family else parameter_count(actions)
        policy, value = {"policy": (size, 0.01)}, {"value": (1, 1.0)}
        if (shared := config.shared_torso) is None:
            shared = self.spaces.kind != "vector"
        self.resolve_option("shared_torso", shared)
        heads, torso = policy | value if shared else policy, self.image_torso
        self.network = self.add_network("network", heads, image_torso=torso)
        self.critic = None if shared else self.add_network("critic", value, image_torso=torso)
        self.trained: list[Any] = [self.network] if shared else [self.network, self.critic]
        self.state_size = sum(network.state_size for network in self.trained)
        if actions.box_width and not self._family:
            start = tf.fill([actions.box_width], config.initial_log_deviation)
            self.log_deviation = self.add_weight("log_deviation", start)
            self.trained.append(self.log_deviation)

    def build_learner(self) -> None:
        self.optimizer = self.add_optimizer(self.trained)

    def _widen_exploration(self) -> None:
        if self.log_deviation is not None:
            self.log_deviation.assign(tf.maximum(self.log_deviation, 0.0))

    def _imitating(self) -> list[Any]:
        return [self.network]

    def forward(
        self, steps: Step, state: Tensor, training: bool = False, with_value: bool = True
    ) -> tuple[Prediction, Tensor]:
        """Runs the networks.

        Args:
            steps: [T, B]
            state: [B, S], the recurrent state on entering the first step.
            training: Whether dropout and batch normalization are on.
            with_value: Whether a separate critic runs too.

        Returns:
            The `parameters` of the action distribution, the `value` and the `features`, each
            [T, B, ...]; and the next state.
        """
        split = self.network.state_size
        outputs, new_state = self.network(steps, state[:, :split], training=training)
        if self.critic and with_value:
            critics, critic_state = self.critic(steps, state[:, split:], training=training)
            outputs, new_state = critics | outputs, tf.concat([new_state, critic_state], -1)
        parameters = masked(outputs["policy"], self.spaces.mask(steps.observation))
        if self.log_deviation is not None:
            zeros = tf.zeros_like(parameters[..., : self.log_deviation.shape[0]])
            parameters = tf.concat([parameters, zeros + self.log_deviation], -1)
        value = outputs["value"][..., 0] if with_value else None
        return Prediction(parameters, value, outputs["features"]), new_state

    def distribution(self, parameters: Tensor) -> Any:
        """The action `Distribution` that `forward`'s `parameters` describe."""
        if self._family:
            return self._family(parameters)
        return Distribution(self.spaces.actions, parameters)

    def _policy_distribution(self, step: Step, state: Tensor) -> Any:
        parameters = self.forward(take(step, None), state)[0].parameters[0]
        return distributions.of_head(self.spaces.actions, self._family, parameters)

    def _decide(self, step: Step, state: Tensor, key: Key | None, with_value: bool) -> Decision:
        predicted, state = self.forward(take(step, None), state, with_value=with_value)
        outputs = {"parameters": predicted.parameters[0]}
        if with_value:
            outputs["value"] = predicted.value[0]
        return Decision(self.distribution(outputs["parameters"]).choose(key), outputs, state)

    def policy(self, step: Step, state: Tensor, key: Key | None) -> Decision:
        action, outputs, state = self._decide(step, state, key, with_value=True)
        shown = self.distribution(outputs["parameters"]).outputs()
        return Decision(action, shown | {"value": outputs["value"]}, state)

    def explore(self, step: Step, state: Tensor, key: Key) -> Decision:
        # A separate critic that is not recurrent is skipped here, and runs later in one batch.
        return self._decide(step, state, key, not self.critic or bool(self.state_size))

    def values(self, unroll: Unroll) -> Tensor:
        """The values [T + 1, B] of an unroll's steps, from the weights that acted."""
        if self.critic and not self.state_size:
            return self.critic(unroll.steps, None)[0]["value"][..., 0]
        final, _ = self.forward(take(unroll.steps, slice(-1, None)), unroll.states[-1])
        return tf.concat([unroll.outputs["value"], final.value], 0)

    def targets(self, unroll: Unroll, values: Tensor) -> tuple[Tensor, Tensor]:
        """Computes value targets and advantages by GAE. Override it for another estimator.

        Args:
            unroll: T transitions.
            values: [T + 1, B], the value of each of the unroll's steps.

        Returns:
            Value targets and advantages, each [T, B].
        """
        transitions = self.rewards.transitions(unroll.steps)
        target = losses.lambda_returns(transitions, values, self.config.gae_lambda)
        return target, target - values[:-1]

    def loss_terms(
        self, predicted: Prediction, action: Tensor, advantage: Tensor, target: Tensor
    ) -> dict[str, Tensor]:
        """The terms of the advantage actor-critic loss, [T, B] each."""
        distribution = self.distribution(predicted.parameters)
        return {
            "loss/policy": losses.policy_gradient(distribution.log_prob(action), advantage),
            "loss/value": losses.squared_error(predicted.value, target),
            "train/entropy": distribution.entropy(),
        }

    def standardize(self, advantage: Tensor, valid: Tensor) -> Tensor:
        """Scales advantages to zero mean and unit variance over the valid rows of all workers.

        If only one row is valid, its advantage is left unchanged.
        """
        kept = tf.where(valid, advantage, 0.0)
        sums = [tf.reduce_sum(x) for x in (tf.cast(valid, tf.float32), kept, tf.square(kept))]
        count, total, squares = tf.unstack(self.replicas.total(tf.stack(sums)))
        mean = tf.math.divide_no_nan(total, count)
        variance = tf.nn.relu(tf.math.divide_no_nan(squares, count) - tf.square(mean))
        return tf.where(count > 1, (kept - mean) / (tf.sqrt(variance) + 1e-6), kept)


def total_loss(terms: dict[str, Tensor], value_weight: float, entropy_weight: Tensor) -> Tensor:
    """The actor-critic loss from its terms. Entropy is a bonus, so it is subtracted."""
    penalty = terms["loss/policy"] + value_weight * terms["loss/value"]
    return penalty - entropy_weight * terms["train/entropy"]
