"""DDPG (Lillicrap et al. 2016): a deterministic actor that maximizes a learned Q.

TD3 is this agent with two critics, a smoothed target action and a delayed actor.
"""

from __future__ import annotations

from typing import Any

from tfagents_lite.agents import continuous
from tfagents_lite.agents.continuous import ContinuousAgent, ContinuousConfig, Window
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.options import option, options
from tfagents_lite.core.types import Decision, Key, Presets, Step, Tensor
from tfagents_lite.losses import Loss
from tfagents_lite.networks.targets import update_target, update_targets
from tfagents_lite.ops import keys
from tfagents_lite.replay.batches import ReplayBatch

SATURATED = 2.0  # The actor's output before tanh is penalized beyond this, where tanh is 0.96.


# fmt: off
@options
class DDPGConfig(ContinuousConfig):
    """DDPG: deep deterministic policy gradients."""

    noise: str = option(
        "ou", "Ornstein-Uhlenbeck noise, reset each episode, or independent Gaussian noise.",
        choices=("ou", "gaussian"))
    noise_sigma: float = option(
        0.2, "Scale of the exploration noise, where actions span [-1, 1].", low=0)
    noise_theta: float = option(0.15, "How fast OU noise returns to 0, per step.", low=0, high=1)
    saturation_weight: float = option(
        0.0, "Weight of a penalty that keeps the actor out of the flat ends of its tanh.", low=0)


TUNED: Presets = {k: own | dict(saturation_weight=0.01) for k, own in continuous.PRESETS.items()}
TUNED["vector"] |= dict(learning_rate=1e-3, noise_sigma=0.2, gamma=0.985)
PRESETS: Presets = TUNED | {
    "tf1": dict(batch_size=5, replay_capacity=1_000_000, warmup_steps=15, gamma=0.99, noise="ou",
                noise_sigma=0.2, noise_theta=0.15, initializer="uniform", random_warmup=False),
}
# fmt: on


class DDPG(ContinuousAgent):
    """Deep deterministic policy gradients (Lillicrap et al. 2016).

    Example:
        >>> agent = tl.agents.DDPG("Pendulum-v1", noise_sigma=0.2)
    """

    Config = DDPGConfig
    config: DDPGConfig
    search_space = ContinuousAgent.search_space | {
        "noise_sigma": {"low": 0.05, "high": 0.4, "log": True},
    }
    presets = PRESETS

    def _add_actor(self, name: str) -> Any:
        return self.add_network(name, {"action": (self.spaces.actions.width, 0.01)})

    def build_policy(self) -> None:
        self.actor = self._add_actor("actor")
        super().build_policy()

    def build_learner(self) -> None:
        super().build_learner()
        self.target_actor = self._add_actor("target_actor")
        update_target(self.target_actor, self.actor)
        rate = self.config.actor_learning_rate
        self.actor_optimizer = self.add_optimizer([self.actor], "actor", rate)
        self.noise = self.add_variable("noise", self.spaces.actions.zeros(self.num_envs))

    def choose(self, actor: Any, steps: Step | Window, training: bool = False) -> Tensor:
        """An actor's actions [T, B, A], in [-1, 1]."""
        return tf.tanh(self.actor_outputs(actor, steps, training))

    def policy(self, step: Step, state: Tensor, key: Key | None) -> Decision:
        steps, state = self.arrive(step, state)
        action = self.choose(self.actor, steps)
        if key is not None:
            noise = self.config.noise_sigma * keys.normal(key, keys.shape_of(action))
            action = tf.clip_by_value(action + noise, -1.0, 1.0)
        value = self.q_values(self.critics[:1], steps, action)[0, 0]
        return Decision(action[0], {"value": value}, state)

    def explore(self, step: Step, state: Tensor, key: Key) -> Decision:
        config = self.config
        noise = config.noise_sigma * keys.normal(keys.fold_in(key, 0), self.noise.shape)
        steps, state = self.arrive(step, state)
        action = self.choose(self.actor, steps)[0]
        if config.noise == "ou":
            noise += tf.where(step.first[:, None], 0.0, (1 - config.noise_theta) * self.noise)
            self.noise.assign(noise)
        action = self.random_until_learning(key, action + noise)
        return Decision(tf.clip_by_value(action, -1.0, 1.0), {}, state)

    def update(self, batch: ReplayBatch, key: Key) -> Tensor:
        per_sample = self.optimizer.minimize(self.critic_loss, batch).per_sample
        self.update_actor(batch)
        return per_sample

    def update_actor(self, batch: ReplayBatch) -> None:
        self.actor_optimizer.minimize(self.actor_loss, batch)
        update_targets(self.target_critics, self.critics, self.config.target_rate)
        update_target(self.target_actor, self.actor, self.config.target_rate)

    def next_action(self, batch: ReplayBatch) -> Tensor:
        return self.choose(self.target_actor, batch["next"])

    def next_value(self, batch: ReplayBatch) -> Tensor:
        seen: Any = self._next(batch)
        q = self.q_values(self.target_critics, seen, self.next_action(batch | {"next": seen}))
        return tf.reduce_min(q, 0)  # With two critics, the smaller Q.

    def actor_loss(self, batch: ReplayBatch) -> Loss:
        """Minus the Q value of the actor's own action, which is not the replayed one.

        Args:
            batch: What `sample` gave.

        Returns:
            The loss, with the terms to log.
        """
        seen = self._encoded(batch["step"])
        raw = self.actor_outputs(self.actor, seen, training=True)
        q = self.q_values(self.critics[:1], seen, tf.tanh(raw))[0]
        # A saturated tanh passes almost no gradient, so the actor could not recover unaided.
        if weight := self.config.saturation_weight:
            q -= weight * tf.reduce_sum(tf.square(tf.nn.relu(tf.abs(raw) - SATURATED)), -1)
        return Loss(-tf.reduce_sum(batch["weight"] * q), {})
