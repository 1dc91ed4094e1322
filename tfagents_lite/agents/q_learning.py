"""What DQN, C51, QR-DQN and DRQN share: the Q policy, its exploration, targets and loss."""

from __future__ import annotations

from typing import Any, Protocol

from tfagents_lite.agents.off_policy import OffPolicyConfig
from tfagents_lite.core.config import option, options
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Decision, Histogram, Key, Step, Tensor
from tfagents_lite.engine.algorithm import Context
from tfagents_lite.losses import value
from tfagents_lite.networks.distributions import masked
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import take, when
from tfagents_lite.optimizers.optimizer import Loss, weighted_sums


# fmt: off
@options
class QConfig(OffPolicyConfig):
    learning_rate: float = 1e-4
    max_grad_norm: float = 10.0

    double: bool = option(False, "Choose the next action with the online network.")
    dueling: bool = option(False, "Predict a state value and advantages.", fixed=True)
    target_period: int = option(1_000, "Updates between changes of the target network.", low=1)
    target_rate: float = option(
        1.0, "How far the target then moves: 1 is a hard copy, less is soft.", above=0, high=1)
    exploration: str = option(
        "epsilon", "Epsilon-greedy, or a softmax over Q.", choices=("epsilon", "boltzmann"))
    exploration_decay: str = option(
        "linear", "How epsilon or the temperature falls.", choices=("linear", "exponential"))
    exploration_fraction: float = option(0.1, "Share of the run in which it falls.", low=0, high=1)
    epsilon_start: float = option(1.0, "First chance of a random action.", low=0, high=1)
    epsilon_end: float = option(0.05, "Last chance of one.", low=0, high=1)
    epsilon_repeat: float = option(
        0.0, "Chance that a random action in training is the last one again.", low=0, high=1)
    temperature_start: float = option(1.0, "First Boltzmann temperature.", above=0)
    temperature_end: float = option(0.05, "Last Boltzmann temperature.", above=0)
# fmt: on


class Returns(Protocol):
    """How a network describes an action's return, in `size` numbers along the last axis."""

    size: int

    def mean(self, prediction: Tensor) -> Tensor: ...

    def loss(
        self, prediction: Tensor, reward: Tensor, discount: Tensor, following: Tensor
    ) -> Tensor:
        """Against the target made from `following`, the prediction for the next action."""

    def histogram(self, prediction: Tensor) -> Histogram | None: ...


class QPolicy:
    def __init__(self, config: QConfig, context: Context, returns: Returns) -> None:
        self._config, self._context, self.returns = config, context, returns
        self._actions = context.spaces.actions.sizes[0]
        self.network = self.make_network("network")
        self.state_size = self.network.state_size

    def make_network(self, name: str) -> Any:
        heads = {"q": (self._actions * self.returns.size, 1.0)}
        if self._config.dueling:
            heads["value"] = (self.returns.size, 1.0)
        return self._context.network(name, heads)

    def predict(self, network: Any, steps: Step, state: Tensor, training: bool = False) -> Any:
        """Predictions [T, B, A, size], and the next state."""
        outputs, state = network(steps, state, training=training)
        q = tf.reshape(outputs["q"], [steps.first.shape[0], -1, self._actions, self.returns.size])
        if self._config.dueling:
            q += outputs["value"][:, :, None] - tf.reduce_mean(q, 2, keepdims=True)
        return q, state

    def q_values(self, prediction: Tensor, steps: Step) -> Tensor:
        return masked(self.returns.mean(prediction), self._context.spaces.mask(steps.observation))

    def exploration(self, progress: Tensor) -> Tensor:
        """Epsilon, or the temperature."""
        config = self._config
        start, end = config.epsilon_start, config.epsilon_end
        if config.exploration == "boltzmann":
            start, end = config.temperature_start, config.temperature_end
        fraction = config.exploration_fraction
        done = tf.minimum(progress / fraction, 1.0) if fraction else tf.constant(1.0)
        if config.exploration_decay == "linear":
            return start + (end - start) * done
        return tf.where(done < 1, start * (max(end, 1e-3) / max(start, 1e-3)) ** done, end)

    def decide(
        self,
        step: Step,
        state: Tensor,
        key: Key | None,
        amount: Tensor,
        random: Any = False,
        repeat: float = 0.0,
    ) -> Decision:
        """The network runs on exploring steps too, so that its state follows the episode."""
        prediction, state = self.predict(self.network, take(step, None), state)
        q = self.q_values(prediction[0], step)
        action = tf.argmax(q, -1)
        if key is not None:
            allowed = masked(tf.zeros_like(q), self._context.spaces.mask(step.observation))
            if self._config.exploration == "boltzmann":
                action = keys.categorical(key, tf.where(random, 0.0, q / amount) + allowed)
            else:
                if repeat:  # Runs of one action get further than dithering (Dabney et al. 2021).
                    again = (keys.uniform(keys.fork(key, 1), action.shape) < repeat) & ~step.first
                    allowed += tf.where(
                        again[:, None], 100 * tf.one_hot(step.action, self._actions), 0.0
                    )
                chance = keys.uniform(keys.fork(key, 0), keys.shape_of(action))
                action = tf.where(
                    (chance < amount) | random, keys.categorical(key, allowed), action
                )
        return Decision(action, {"q_values": q, "value": tf.reduce_max(q, -1)}, state)

    def __call__(self, step: Step, state: Tensor, key: Key | None) -> Decision:
        return self.decide(step, state, key, self.exploration(tf.constant(1.0)))


class QLearner:
    """The target network, the optimizer, and the loss from predictions."""

    def __init__(self, config: QConfig, context: Context, policy: QPolicy) -> None:
        self._config, self._context, self._policy = config, context, policy
        self.target = policy.make_network("target")
        context.blend(self.target, policy.network, 1)
        self._optimizer = context.optimizer([policy.network])

    def act(self, step: Step, state: Tensor, key: Key) -> Decision:
        amount = self._policy.exploration(self._context.progress())
        warming_up, repeat = self._context.updates == 0, self._config.epsilon_repeat
        decision = self._policy.decide(step, state, key, amount, warming_up, repeat)
        return decision._replace(outputs={})

    def update(self, loss: Any, batch: dict[str, Any]) -> Tensor:
        """One gradient step. Returns each column's loss."""
        config, context = self._config, self._context
        losses = self._optimizer.step(loss, batch).columns

        def move_target() -> None:
            context.blend(self.target, self._policy.network, config.target_rate)

        if config.target_period == 1:
            move_target()
        else:
            when(context.updates % config.target_period == 0, move_target)
        name = "epsilon" if config.exploration == "epsilon" else "temperature"
        context.metrics.add({f"train/{name}": self._policy.exploration(context.progress())})
        return losses

    def loss(self, batch: dict[str, Any], now: Tensor, next_target: Tensor, next_q: Tensor) -> Loss:
        """`now` and `next_target` are predictions. The next action is the best by `next_q`."""
        returns = self._policy.returns
        taken = value.select(now, batch["action"], axis=2)
        following = tf.stop_gradient(value.select(next_target, tf.argmax(next_q, -1), axis=2))
        each = returns.loss(taken, batch["reward"], batch["discount"], following) * batch["valid"]
        q = returns.mean(taken)
        error = batch["reward"] + batch["discount"] * returns.mean(following) - q
        rows = {"loss/q": each * batch["importance"], "train/q": q, "train/td_error": tf.abs(error)}
        terms = weighted_sums(rows, batch["weight"])
        per_column = tf.math.divide_no_nan(tf.reduce_sum(each, 0), tf.reduce_sum(batch["valid"], 0))
        return Loss(terms["loss/q"], terms, per_column)

    def pictures(self, step: Step, state: Tensor) -> dict[str, Histogram]:
        """What the first env's best action is predicted to return, if that is a distribution."""
        policy = self._policy
        prediction = policy.predict(policy.network, take(step, None), state)[0][0]
        shown = policy.returns.histogram(
            prediction[0, tf.argmax(policy.q_values(prediction, step)[0])]
        )
        if shown is None:
            return {}
        return {
            "return_distribution": shown._replace(values=self._context.rewards.to_env(shown.values))
        }
