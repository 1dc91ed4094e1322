"""C51 (Bellemare et al. 2017): DQN that predicts a categorical distribution of returns."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfagents_lite import losses
from tfagents_lite.agents import dqn
from tfagents_lite.agents.dqn import QConfig
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.options import option, options
from tfagents_lite.core.types import Histogram, Key, Presets, Step, Tensor
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import when
from tfagents_lite.replay import samplers
from tfagents_lite.replay.batches import ReplayBatch

# The number of updates between surveys of the returns in replay, and of sequences in a survey.
_SURVEY_PERIOD, _SURVEY_SEQUENCES = 100, 32


# fmt: off
@options
class C51Config(QConfig):
    """C51: DQN with a categorical distribution of returns."""

    atoms: int = option(
        51, "Number of atoms in the distribution of returns.", low=2, fixed=True, high=4096)
    min_return: float | None = option(
        None, "Return of the lowest atom, after any scaling of rewards. auto follows the returns "
        "seen.", fixed=True)
    max_return: float | None = option(
        None, "Return of the highest atom, after any scaling of rewards. auto follows the returns "
        "seen.", fixed=True)
    mean_weight: float = option(
        0.0, "Weight of a Huber loss on the distribution's mean, beside the cross-entropy. It "
        "tells apart actions whose values are closer than the atoms are.", low=0)

    @classmethod
    def in_reward_units(cls, given: Mapping[str, Any]) -> bool:
        ends = given.get("min_return"), given.get("max_return")
        return ends != (None, None) or super().in_reward_units(given)

    def __post_init__(self) -> None:
        super().__post_init__()
        low, high = self.min_return, self.max_return
        if low is not None and high is not None and low >= high:
            raise UsageError("--min_return must be below --max_return.")


PRESETS: Presets = dqn.TUNED | {
    # Near a baseline, the actions' values are far closer to each other than the atoms are.
    "baseline": dqn.TUNED["baseline"] | dict(mean_weight=1000.0),
    "paper": dict(dqn.PAPER, learning_rate=2.5e-4, optimizer_epsilon=0.01 / 32, epsilon_end=0.01,
                  min_return=-10.0, max_return=10.0),
}
# fmt: on


class C51(dqn.DQN):
    """DQN that predicts a return as logits over evenly spaced atoms (Bellemare et al. 2017).

    Example:
        >>> agent = tl.agents.C51("CartPole-v1", atoms=21)
    """

    Config = C51Config
    config: C51Config
    presets = PRESETS

    @property
    def return_size(self) -> int:
        return self.config.atoms

    @property
    def support(self) -> Any:
        """The support of the return distribution: the return at each atom, [atoms]."""
        low, high = self.config.min_return, self.config.max_return
        if low is not None and high is not None:
            return np.linspace(low, high, self.config.atoms, dtype="f4")
        # A better policy's returns will lie beyond those seen so far.
        seen = self.rewards.return_range()
        margin = tf.where(seen[1] > seen[0], (seen[1] - seen[0]) / 8, 1.0)
        if low is None:
            low = (seen[0] if high is None else tf.minimum(seen[0], high)) - margin
        if high is None:
            high = tf.maximum(seen[1], low) + margin
        return low + (high - low) * np.linspace(0, 1, self.config.atoms, dtype="f4")

    def update(self, batch: ReplayBatch, key: Key) -> Tensor:
        if None in (self.config.min_return, self.config.max_return):
            due = self.clock.updates % _SURVEY_PERIOD == 0
            when(due, lambda: self._survey_returns(keys.fold_in(key, 51)))
        return super().update(batch, key)

    def _survey_returns(self, key: Key) -> None:
        """Widens the support to cover the discounted returns of long sequences from replay."""
        replay = self.replay
        horizon = min(math.ceil(3 / max(1 - self.config.gamma, 3e-3)), replay.rows - 1)
        rows = samplers.uniform(replay, key, _SURVEY_SEQUENCES, 1).window(horizon + 1)
        self.rewards.cover(replay.signals(rows), rows.row[1:] < replay.written, self.replicas)

    def mean(self, prediction: Tensor) -> Tensor:
        return tf.reduce_sum(tf.nn.softmax(prediction) * self.support, -1)

    def _target(self, reward: Tensor, discount: Tensor, following: Tensor) -> Tensor:
        support = self.support
        points = reward[..., None] + discount[..., None] * support
        return losses.categorical_projection(points, tf.nn.softmax(following), support)

    def td_loss(self, taken: Tensor, reward: Tensor, discount: Tensor, following: Tensor) -> Tensor:
        loss = losses.cross_entropy(taken, self._target(reward, discount, following))
        if weight := self.config.mean_weight:
            loss += weight * losses.huber(
                self.mean(taken), reward + discount * self.mean(following)
            )
        return loss

    def td_error(
        self, taken: Tensor, reward: Tensor, discount: Tensor, following: Tensor
    ) -> Tensor:
        """The KL divergence: the loss, less the target's own entropy, which nothing can remove."""
        target = self._target(reward, discount, following)
        loss = losses.cross_entropy(taken, target)
        return loss + tf.reduce_sum(tf.math.xlogy(target, target), -1)

    def summaries(self, step: Step, state: Tensor) -> dict[str, Any]:
        mass = tf.nn.softmax(self._best_prediction(step, state))
        return {"return_distribution": Histogram(self.rewards.to_env(self.support), mass)}
