"""C51 (Bellemare et al. 2017): DQN that predicts a return's probabilities on fixed atoms."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfagents_lite.agents import dqn
from tfagents_lite.agents.q_learning import QConfig, QPolicy
from tfagents_lite.core.config import option, options
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Histogram, Tensor
from tfagents_lite.engine.algorithm import Context
from tfagents_lite.losses import distributional

ACTIONS, Agent = dqn.ACTIONS, dqn.Agent


# fmt: off
@options
class Config(QConfig):
    """C51: DQN with a categorical distribution of returns."""

    atoms: int = option(51, "Returns that get a probability.", low=2, fixed=True)
    min_return: float = option(-10.0, "The lowest, after any scaling of rewards.", fixed=True)
    max_return: float = option(10.0, "The highest.", fixed=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_return >= self.max_return:
            raise UsageError("--min_return must be below --max_return.")


def _ranged(name: str, low: float, high: float) -> dict[str, Any]:
    return dqn.TUNED[name] | dict(min_return=low, max_return=high, normalize_returns=False)


PRESETS: dict[str, dict[str, Any]] = dqn.TUNED | {
    # The range of an unknown env's returns is unknown, so they are normalized into the default.
    "vector": dqn.TUNED["vector"] | dict(normalize_returns=True),
    "CartPole-v1": _ranged("CartPole-v1", 0, 100),
    "Acrobot-v1": _ranged("Acrobot-v1", -100, 0),
    "MountainCar-v0": _ranged("MountainCar-v0", -100, 0),
}
# fmt: on


class Categorical:
    """A return as logits over evenly spaced atoms."""

    def __init__(self, config: Config) -> None:
        self.size = config.atoms
        self._support = np.linspace(config.min_return, config.max_return, self.size, dtype="f4")

    def mean(self, prediction: Tensor) -> Tensor:
        return tf.reduce_sum(tf.nn.softmax(prediction) * self._support, -1)

    def loss(
        self, prediction: Tensor, reward: Tensor, discount: Tensor, following: Tensor
    ) -> Tensor:
        points = reward[..., None] + discount[..., None] * self._support
        target = distributional.project(points, tf.nn.softmax(following), self._support)
        return distributional.cross_entropy(prediction, target)

    def histogram(self, prediction: Tensor) -> Histogram:
        return Histogram(self._support, tf.nn.softmax(prediction))


class Policy(QPolicy):
    def __init__(self, config: Config, context: Context) -> None:
        super().__init__(config, context, Categorical(config))
