"""QR-DQN (Dabney et al. 2018): DQN that predicts a return's quantiles."""

from __future__ import annotations

from typing import Any

from tfagents_lite.agents import dqn
from tfagents_lite.agents.q_learning import QConfig, QPolicy
from tfagents_lite.core.config import option, options
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Histogram, Tensor
from tfagents_lite.engine.algorithm import Context
from tfagents_lite.losses import distributional

ACTIONS, Agent = dqn.ACTIONS, dqn.Agent


# fmt: off
@options
class Config(QConfig):
    """QR-DQN: DQN with quantile regression."""

    quantiles: int = option(32, "Quantiles per action.", low=1, fixed=True)
    kappa: float = option(1.0, "Huber threshold; 0 is the plain quantile loss.", low=0)


PRESETS: dict[str, dict[str, Any]] = dqn.TUNED | {
    # The quantile loss pulls no harder on a larger error, so large returns are learned slowly.
    "vector": dqn.TUNED["vector"] | dict(normalize_returns=True),
    "atari": dqn.TUNED["atari"] | dict(quantiles=200),
    "CartPole-v1": dqn.TUNED["CartPole-v1"] | dict(quantiles=10, learning_rate=2.3e-3),
}
# fmt: on


class Quantiles:
    """A return as its values at evenly spaced quantile midpoints."""

    def __init__(self, config: Config) -> None:
        self.size, self._kappa = config.quantiles, config.kappa

    def mean(self, prediction: Tensor) -> Tensor:
        return tf.reduce_mean(prediction, -1)

    def loss(
        self, prediction: Tensor, reward: Tensor, discount: Tensor, following: Tensor
    ) -> Tensor:
        targets = reward[..., None] + discount[..., None] * following
        return distributional.quantile_loss(prediction, targets, self._kappa)

    def histogram(self, prediction: Tensor) -> Histogram:
        return Histogram(prediction, tf.ones_like(prediction) / self.size)


class Policy(QPolicy):
    def __init__(self, config: Config, context: Context) -> None:
        super().__init__(config, context, Quantiles(config))
