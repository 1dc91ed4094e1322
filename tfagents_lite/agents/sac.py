"""SAC (Haarnoja et al. 2018): a maximum-entropy actor-critic with a learned temperature.

With `n_step` above 1, the entropy of the steps in between is left out of the target.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, ClassVar

from tfagents_lite.agents import continuous
from tfagents_lite.agents.continuous import ContinuousAgent, ContinuousConfig, Window
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.options import option, options
from tfagents_lite.core.types import Decision, Key, Presets, Step, Tensor
from tfagents_lite.losses import Loss, weighted_sums
from tfagents_lite.networks import squashed_normal
from tfagents_lite.networks.targets import update_targets
from tfagents_lite.ops import keys
from tfagents_lite.replay.batches import ReplayBatch


# fmt: off
@options
class SACConfig(ContinuousConfig):
    """SAC: soft actor-critic."""

    learning_rate: float = 3e-4

    temperature: float = option(1.0, "Weight of entropy, at the start.", above=0, fixed=True)
    learn_temperature: bool = option(
        True, "Tune the temperature to reach the target entropy.", fixed=True)
    target_entropy: float | None = option(
        None, "The entropy that the temperature is tuned for, in nats. auto: minus the action's "
        "dimension, or 2.5 times that with a baseline, so that it explores less.")
    initial_log_deviation: float = option(
        0.0, "Initial log standard deviation of the policy's Gaussian, before tanh.", fixed=True)

    @classmethod
    def in_reward_units(cls, given: Mapping[str, Any]) -> bool:
        return "temperature" in given and not given.get("learn_temperature", True)


# Normalized rewards are small, and so is the weight of entropy that suits them.
PRESETS: Presets = {kind: own | dict(temperature=0.01) for kind, own in continuous.PRESETS.items()}
# fmt: on


class SAC(ContinuousAgent):
    """The soft actor-critic, with a learned temperature (Haarnoja et al. 2018).

    Example:
        >>> agent = tl.agents.SAC("Pendulum-v1", temperature=0.1)
    """

    Config: ClassVar[type[SACConfig]] = SACConfig
    config: SACConfig
    presets = PRESETS
    critic_count = 2

    def build_policy(self) -> None:
        self.actor = self.add_network("actor", {"action": (2 * self.spaces.actions.width, 0.01)})
        super().build_policy()

    def build_learner(self) -> None:
        super().build_learner()
        config = self.config
        self.log_temperature = self.add_weight("log_temperature", math.log(config.temperature))
        trained = [self.actor, *([self.log_temperature] if config.learn_temperature else [])]
        self.actor_optimizer = self.add_optimizer(trained, "actor", config.actor_learning_rate)
        given = config.target_entropy
        self.target_entropy = -self.spaces.actions.width if given is None else given

    def choose(
        self, steps: Step | Window, noise: Any, training: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Actions [T, B, A] and their log densities. Zero noise gives the greedy action."""
        mean, log_deviation = tf.split(self.actor_outputs(self.actor, steps, training), 2, -1)
        return squashed_normal(
            mean,
            tf.clip_by_value(log_deviation + self.config.initial_log_deviation, -20.0, 2.0),
            noise,
        )

    def action_value(self, steps: Step | Window, action: Tensor) -> Tensor:
        """Returns the value [T, B] that the actor maximizes: the smaller of the critics' Qs."""
        return tf.reduce_min(self.q_values(self.critics, steps, action), 0)

    def policy(self, step: Step, state: Tensor, key: Key | None) -> Decision:
        steps, state = self.arrive(step, state)
        noise = 0.0 if key is None else keys.normal(key, keys.shape_of(step.action))
        action, _ = self.choose(steps, noise)
        value = self.action_value(steps, action)[0]
        return Decision(action[0], {"value": value}, state)

    def explore(self, step: Step, state: Tensor, key: Key) -> Decision:
        noise = keys.normal(keys.fold_in(key, 0), step.action.shape)
        steps, state = self.arrive(step, state)
        action, _ = self.choose(steps, noise)
        return Decision(self.random_until_learning(key, action[0]), {}, state)

    def update(self, batch: ReplayBatch, key: Key) -> Tensor:
        noise, next_noise = tf.unstack(keys.normal(key, [2, *batch["action"].shape]))
        batch = batch | {"noise": noise, "next_noise": next_noise}
        per_sample = self.optimizer.minimize(self.critic_loss, batch).per_sample
        self.actor_optimizer.minimize(self.actor_loss, batch)
        update_targets(self.target_critics, self.critics, self.config.target_rate)
        return per_sample

    def next_value(self, batch: ReplayBatch) -> Tensor:
        action, log_prob = self.choose(batch["next"], batch["next_noise"])
        smaller_q = tf.reduce_min(self.q_values(self.target_critics, batch["next"], action), 0)
        return smaller_q - tf.exp(self.log_temperature) * log_prob

    def actor_loss(self, batch: ReplayBatch) -> Loss:
        """Sums the actor's and the temperature's losses. No gradient passes between the two.

        Args:
            batch: What `sample` gave.

        Returns:
            The loss, with the terms to log.
        """
        action, log_prob = self.choose(batch["step"], batch["noise"], training=True)
        q = self.action_value(batch["step"], action)
        temperature = tf.stop_gradient(tf.exp(self.log_temperature))
        surplus = tf.stop_gradient(-log_prob - self.target_entropy)
        rows = {
            "loss/actor": temperature * log_prob - q,
            "loss/temperature": self.log_temperature * surplus,
            "train/entropy": -log_prob,
            "train/temperature": temperature,
        }
        terms = weighted_sums(rows, batch["weight"])
        return Loss(terms["loss/actor"] + terms["loss/temperature"], terms)
