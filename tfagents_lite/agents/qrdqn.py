"""QR-DQN (Dabney et al. 2018): DQN that predicts a return's quantiles."""

from __future__ import annotations

from typing import Any

from tfagents_lite import losses
from tfagents_lite.agents import dqn
from tfagents_lite.agents.dqn import QConfig
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.options import option, options
from tfagents_lite.core.types import Histogram, Presets, Step, Tensor


# fmt: off
@options
class QRDQNConfig(QConfig):
    """QR-DQN: DQN with quantile regression."""

    quantiles: int = option(32, "Quantiles per action.", low=1, fixed=True, high=4096)
    kappa: float = option(1.0, "Huber threshold; 0 is the plain quantile loss.", low=0)


# Normalized errors are small. A Huber threshold above them all would fit expectiles, not quantiles.
PRESETS: Presets = dqn.TUNED | {
    **{kind: dqn.TUNED[kind] | dict(kappa=0.05) for kind in ("vector", "grid", "image")},
    "atari": dqn.TUNED["atari"] | dict(quantiles=200),
    "paper": dict(dqn.PAPER, learning_rate=5e-5, optimizer_epsilon=0.01 / 32, epsilon_end=0.01,
                  quantiles=200),
}
PRESETS["vector"] |= dict(quantiles=16)
# fmt: on


class QRDQN(dqn.DQN):
    """DQN that predicts a return at evenly spaced quantile midpoints (Dabney et al. 2018).

    Example:
        >>> agent = tl.agents.QRDQN("CartPole-v1", quantiles=16)
    """

    Config = QRDQNConfig
    config: QRDQNConfig
    presets = PRESETS

    @property
    def return_size(self) -> int:
        return self.config.quantiles

    def mean(self, prediction: Tensor) -> Tensor:
        return tf.reduce_mean(prediction, -1)

    def td_loss(self, taken: Tensor, reward: Tensor, discount: Tensor, following: Tensor) -> Tensor:
        targets = reward[..., None] + discount[..., None] * following
        return losses.quantile_loss(taken, targets, self.config.kappa)

    def td_error(
        self, taken: Tensor, reward: Tensor, discount: Tensor, following: Tensor
    ) -> Tensor:
        return self.td_loss(taken, reward, discount, following)

    def summaries(self, step: Step, state: Tensor) -> dict[str, Any]:
        values = self.rewards.to_env(self._best_prediction(step, state))
        return {"return_distribution": Histogram(values, tf.ones_like(values) / self.return_size)}
