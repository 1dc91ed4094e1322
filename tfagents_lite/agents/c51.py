"""C51 (Bellemare et al. 2017): DQN that predicts a return's probabilities on fixed atoms."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfagents_lite import losses
from tfagents_lite.agents import dqn
from tfagents_lite.agents.dqn import QConfig
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.options import option, options
from tfagents_lite.core.types import Histogram, Presets, Step, Tensor


# fmt: off
@options
class C51Config(QConfig):
    """C51: DQN with a categorical distribution of returns."""

    atoms: int = option(51, "Returns that get a probability.", low=2, fixed=True, high=4096)
    min_return: float = option(-10.0, "The lowest, after any scaling of rewards.", fixed=True)
    max_return: float = option(10.0, "The highest.", fixed=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_return >= self.max_return:
            raise UsageError("--min_return must be below --max_return.")


def _ranged(name: str, low: float, high: float) -> dict[str, Any]:
    return dqn.TUNED[name] | dict(min_return=low, max_return=high, normalize_returns=False)


PRESETS: Presets = dqn.TUNED | {
    # The range of an unknown env's returns is unknown, so they are normalized into the default.
    "vector": dqn.TUNED["vector"] | dict(normalize_returns=True),
    "CartPole-v1": _ranged("CartPole-v1", 0, 100),
    "Acrobot-v1": _ranged("Acrobot-v1", -100, 0),
    "MountainCar-v0": _ranged("MountainCar-v0", -100, 0),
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

    def build_policy(self) -> None:
        super().build_policy()
        config = self.config
        self.support = np.linspace(config.min_return, config.max_return, config.atoms, dtype="f4")

    def mean(self, prediction: Tensor) -> Tensor:
        return tf.reduce_sum(tf.nn.softmax(prediction) * self.support, -1)

    def td_loss(self, taken: Tensor, reward: Tensor, discount: Tensor, following: Tensor) -> Tensor:
        points = reward[..., None] + discount[..., None] * self.support
        target = losses.categorical_projection(points, tf.nn.softmax(following), self.support)
        return losses.cross_entropy(taken, target)

    def summaries(self, step: Step, state: Tensor) -> dict[str, Any]:
        mass = tf.nn.softmax(self._best_prediction(step, state))
        return {"return_distribution": Histogram(self.rewards.to_env(self.support), mass)}
