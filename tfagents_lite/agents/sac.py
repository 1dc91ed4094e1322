"""SAC (Haarnoja et al. 2018): a maximum-entropy actor-critic with a learned temperature.

With `n_step` above 1, the entropy of the steps in between is left out of the target.
"""

from __future__ import annotations

import math
from typing import Any

from tfagents_lite.agents import continuous as critics
from tfagents_lite.agents.continuous import ContinuousConfig, CriticLearner, judge
from tfagents_lite.agents.off_policy import Memory
from tfagents_lite.core.config import option, options
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Decision, Key, Step, Tensor, Unroll
from tfagents_lite.engine.algorithm import Context
from tfagents_lite.networks.distributions import squashed_normal
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import take
from tfagents_lite.optimizers.optimizer import Loss, weighted_sums
from tfagents_lite.replay.buffer import Place

ACTIONS, NEEDS_BOUNDS = ("Box",), True


# fmt: off
@options
class Config(ContinuousConfig):
    """SAC: soft actor-critic."""

    learning_rate: float = 3e-4

    temperature: float = option(1.0, "Weight of entropy, at the start.", above=0, fixed=True)
    learn_temperature: bool = option(True, "Tune it to reach the target entropy.", fixed=True)
    target_entropy: float | None = option(None, "In nats. auto: minus the number of actions.")


PRESETS: dict[str, dict[str, Any]] = critics.PIXEL_PRESETS | {
    "Pendulum-v1": dict(critics.PENDULUM, learning_rate=2e-3, warmup_steps=500, temperature=0.2,
                        target_rate=0.02),
}
# fmt: on


class Policy:
    def __init__(self, config: Config, context: Context) -> None:
        width = context.spaces.actions.width
        self.actor = context.network("actor", {"action": (2 * width, 0.01)})
        self.critics = critics.make_critics(context, "critic", 2)
        self.state_size = 0

    def sample(self, steps: Step, noise: Any, training: bool = False) -> tuple[Tensor, Tensor]:
        """Actions and their log densities. Zero noise gives the greedy action."""
        outputs, _ = self.actor(steps, None, training=training)
        mean, log_deviation = tf.split(outputs["action"], 2, -1)
        return squashed_normal(mean, tf.clip_by_value(log_deviation, -20.0, 2.0), noise)

    def __call__(self, step: Step, state: Tensor, key: Key | None) -> Decision:
        steps = take(step, None)
        action, _ = self.sample(
            steps, 0.0 if key is None else keys.normal(key, keys.shape_of(step.action))
        )
        return Decision(
            action[0], {"value": tf.reduce_min(judge(self.critics, steps, action), 0)[0]}, state
        )


class Agent:
    def __init__(self, config: Config, context: Context, policy: Policy) -> None:
        self._config, self._context, self._policy = config, context, policy
        self.critic = CriticLearner(config, context, policy.critics)
        self.log_temperature = context.weight("log_temperature", math.log(config.temperature))
        trained = [policy.actor, *([self.log_temperature] if config.learn_temperature else [])]
        self._optimizer = context.optimizer(trained, "actor", config.actor_learning_rate)
        self.memory = Memory(config, context)
        given = config.target_entropy
        self._target_entropy = -context.spaces.actions.width if given is None else given

    def act(self, step: Step, state: Tensor, key: Key) -> Decision:
        action, _ = self._policy.sample(
            take(step, None), keys.normal(keys.fork(key, 0), step.action.shape)
        )
        return Decision(critics.until_learning(self._context, key, action[0]), {}, state)

    def learn(self, unroll: Unroll, key: Key) -> None:
        self.memory.learn(unroll, key, self._update)

    def _update(self, place: Place, importance: Tensor, key: Key) -> Tensor:
        batch = self.memory.transitions(place, importance)
        batch["noise"], batch["next_noise"] = tf.unstack(
            keys.normal(key, [2, *batch["action"].shape])
        )
        losses = self.critic.update(batch, self.next_value)
        self._optimizer.step(self.actor_loss, batch)
        self.critic.move_targets(self._config.target_rate)
        return losses

    def next_value(self, batch: dict[str, Any]) -> Tensor:
        action, log_prob = self._policy.sample(batch["next"], batch["next_noise"])
        return self.critic.next_value(batch, action) - tf.exp(self.log_temperature) * log_prob

    def actor_loss(self, batch: dict[str, Any]) -> Loss:
        """The actor's loss and the temperature's, neither of which reaches the other."""
        action, log_prob = self._policy.sample(batch["step"], batch["noise"], training=True)
        q = tf.reduce_min(judge(self._policy.critics, batch["step"], action), 0)
        temperature = tf.stop_gradient(tf.exp(self.log_temperature))
        surplus = tf.stop_gradient(-log_prob - self._target_entropy)
        rows = {
            "loss/actor": temperature * log_prob - q,
            "loss/temperature": self.log_temperature * surplus,
            "train/entropy": -log_prob,
            "train/temperature": temperature,
        }
        terms = weighted_sums(rows, batch["weight"])
        return Loss(terms["loss/actor"] + terms["loss/temperature"], terms)
