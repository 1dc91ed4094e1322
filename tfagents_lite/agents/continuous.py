"""The base of DDPG, TD3 and SAC."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Any

from tfagents_lite import losses
from tfagents_lite.agents.off_policy import OffPolicyAgent, OffPolicyConfig
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.options import option, options
from tfagents_lite.core.types import Key, Presets, Step, Tensor
from tfagents_lite.losses import Loss, weighted_sums
from tfagents_lite.networks import update_target
from tfagents_lite.ops import keys


# fmt: off
@options
class ContinuousConfig(OffPolicyConfig):
    env: str = "Pendulum-v1"
    hidden_sizes: tuple[int, ...] | None = (256, 256)
    batch_size: int = 256
    replay_capacity: int = 1_000_000
    max_grad_norm: float = 0.0
    learning_rate: float = option(1e-3, "Step size of the critics.", low=0)

    actor_learning_rate: float | None = option(
        None, "Step size of the actor. auto: the critics'.", low=0)
    target_rate: float = option(
        0.005, "How far the targets move at each update.", above=0, high=1)


PIXEL_PRESETS: Presets = {
    "grid": dict(normalize_observations=True, replay_capacity=200_000),
    "image": dict(replay_capacity=100_000, batch_size=64, unroll_length=4, learning_rate=1e-4,
                  normalize_returns=True, total_steps=500_000),
}
PENDULUM = dict(total_steps=20_000, gamma=0.98, hidden_sizes=(128, 128), batch_size=128,
                eval_episodes=100, replay_capacity=100_000)
# fmt: on


class ContinuousAgent(OffPolicyAgent):
    """An `actor`, and `critics` that give the Q value of an action, with their soft targets."""

    Config = ContinuousConfig
    config: ContinuousConfig
    action_kinds = ("Box",)
    needs_bounds = True
    critic_count = 1

    def _add_critics(self, name: str) -> list[Any]:
        names = (f"{name}_{i}" for i in range(self.critic_count))
        return [self.add_network(name, {"q": (1, 1.0)}, takes_action=True) for name in names]

    def build_policy(self) -> None:
        self.critics = self._add_critics("critic")

    def build_learner(self) -> None:
        self.target_critics = self._add_critics("target_critic")
        self.update_target_critics(1)
        self.optimizer = self.add_optimizer(self.critics)
        self.build_replay()

    def update_target_critics(self, rate: float) -> None:
        for target, critic in zip(self.target_critics, self.critics, strict=True):
            update_target(target, critic, rate)

    def q_values(
        self, critics: Sequence[Any], steps: Step, action: Tensor, training: bool = False
    ) -> Tensor:
        """Each critic's Q, [critics, T, B], for actions [T, B, A] in [-1, 1]."""
        return tf.stack([q(steps, None, action, training)[0]["q"][..., 0] for q in critics])

    def random_until_learning(self, key: Key, action: Tensor) -> Tensor:
        """Uniform actions during warm-up, and `action` afterwards."""
        return tf.where(self.clock.updates == 0, keys.uniform(key, action.shape, -1.0, 1.0), action)

    @abc.abstractmethod
    def next_value(self, batch: dict[str, Any]) -> Tensor:
        """What the next step is worth. Override it for another target.

        Args:
            batch: What `sample` gave.

        Returns:
            [1, B]
        """

    def critic_loss(self, batch: dict[str, Any]) -> Loss:
        """The critics' squared TD error.

        Args:
            batch: What `sample` gave.

        Returns:
            The loss, with the terms to log.
        """
        target = batch["reward"] + batch["discount"] * self.next_value(batch)
        q = self.q_values(self.critics, batch["step"], batch["action"], training=True)
        errors = losses.squared_error(q, tf.broadcast_to(target, q.shape))
        each = tf.reduce_sum(errors, 0) * batch["valid"]
        rows = {
            "loss/critic": each * batch["importance"],
            "train/q": q[0],
            "train/td_error": tf.abs(target - q[0]),
        }
        terms = weighted_sums(rows, batch["weight"])
        return Loss(terms["loss/critic"], terms, each[0])
