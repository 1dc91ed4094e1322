"""The action-value networks of DDPG, TD3 and SAC, with their soft targets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfagents_lite.agents.off_policy import OffPolicyConfig
from tfagents_lite.core.config import option, options
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Key, Step, Tensor
from tfagents_lite.engine.algorithm import Context
from tfagents_lite.losses import value
from tfagents_lite.ops import keys
from tfagents_lite.optimizers.optimizer import Loss, weighted_sums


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


PIXEL_PRESETS: dict[str, dict[str, Any]] = {
    "grid": dict(normalize_observations=True, replay_capacity=200_000),
    "image": dict(replay_capacity=100_000, batch_size=64, unroll_length=4, learning_rate=1e-4,
                  normalize_returns=True, total_steps=500_000),
}
PENDULUM = dict(total_steps=20_000, gamma=0.98, hidden_sizes=(128, 128), batch_size=128,
                eval_episodes=100, replay_capacity=100_000)
# fmt: on


def make_critics(context: Context, name: str, count: int) -> list[Any]:
    return [context.network(f"{name}_{i}", {"q": (1, 1.0)}, critic=True) for i in range(count)]


def judge(critics: Sequence[Any], steps: Step, action: Tensor, training: bool = False) -> Tensor:
    """Each critic's Q, [critics, T, B]."""
    return tf.stack([critic(steps, None, action, training)[0]["q"][..., 0] for critic in critics])


def until_learning(context: Context, key: Key, action: Tensor) -> Tensor:
    """Uniform actions during warm-up, and `action` afterwards."""
    return tf.where(context.updates == 0, keys.uniform(key, action.shape, -1.0, 1.0), action)


class CriticLearner:
    def __init__(self, config: ContinuousConfig, context: Context, critics: Sequence[Any]) -> None:
        self._config, self._context, self._critics = config, context, critics
        self._targets = make_critics(context, "target_critic", len(critics))
        self.move_targets(1)
        self._optimizer = context.optimizer(critics)

    def move_targets(self, rate: float) -> None:
        for target, critic in zip(self._targets, self._critics, strict=True):
            self._context.blend(target, critic, rate)

    def next_value(self, batch: dict[str, Any], action: Tensor) -> Tensor:
        """The most doubtful target critic's Q at the bootstrap step."""
        return tf.reduce_min(judge(self._targets, batch["next"], action), 0)

    def update(self, batch: dict[str, Any], next_value: Any) -> Tensor:
        """One gradient step, bootstrapping from `next_value(batch)`. Returns each column's loss."""
        return self._optimizer.step(
            lambda share: self.loss(share, next_value(share)), batch
        ).columns

    def loss(self, batch: dict[str, Any], next_value: Tensor) -> Loss:
        target = batch["reward"] + batch["discount"] * next_value
        q = judge(self._critics, batch["step"], batch["action"], training=True)
        each = tf.reduce_sum(value.squared(q, target), 0) * batch["valid"]
        rows = {
            "loss/critic": each * batch["importance"],
            "train/q": q[0],
            "train/td_error": tf.abs(target - q[0]),
        }
        terms = weighted_sums(rows, batch["weight"])
        return Loss(terms["loss/critic"], terms, each[0])
