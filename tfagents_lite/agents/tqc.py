"""TQC (Kuznetsov et al. 2020): SAC whose critics predict quantiles.

TQC curbs overestimation by dropping the highest of the pooled target quantiles, where SAC takes
the smaller of two Q values.
"""

from __future__ import annotations

from tfagents_lite import losses
from tfagents_lite.agents import sac
from tfagents_lite.agents.continuous import Window
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.options import option, options
from tfagents_lite.core.types import Presets, Step, Tensor
from tfagents_lite.losses import Loss
from tfagents_lite.losses.distributional import lowest
from tfagents_lite.replay.batches import ReplayBatch


# fmt: off
@options
class TQCConfig(sac.SACConfig):
    """TQC: soft actor-critic with truncated quantile critics."""

    unused = ("atoms", "batch_norm")

    quantiles: int = option(25, "Quantiles per critic.", low=1, fixed=True, high=4096)
    dropped_quantiles: int = option(
        2, "Number of the highest quantiles that the target leaves out, per critic.", low=0)
    kappa: float = option(1.0, "Huber threshold; 0 is the plain quantile loss.", low=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dropped_quantiles >= self.quantiles:
            raise UsageError("--dropped_quantiles must be below --quantiles.")


# Normalized errors are small. A Huber threshold above them all would fit expectiles, not quantiles.
PRESETS: Presets = {kind: own | dict(kappa=0.05) for kind, own in sac.TUNED.items()}
# fmt: on


class TQC(sac.SAC):
    """SAC with truncated quantile critics (Kuznetsov et al. 2020).

    Example:
        >>> agent = tl.agents.TQC("Pendulum-v1", dropped_quantiles=5)
    """

    Config = TQCConfig
    config: TQCConfig
    search_space = sac.SAC.search_space | {
        "dropped_quantiles": [0, 1, 2, 5],
    }
    presets = PRESETS

    @property
    def return_size(self) -> int:
        return self.config.quantiles

    def action_value(self, steps: Step | Window, action: Tensor) -> Tensor:
        """The mean of all quantiles. Only targets are truncated."""
        return tf.reduce_mean(self.q_values(self.critics, steps, action), 0)

    def next_value(self, batch: ReplayBatch) -> Tensor:
        """[T, B, kept]: the lowest of the target critics' quantiles, with the entropy bonus."""
        config, seen = self.config, self._next(batch)
        action, log_prob = self.choose(seen, batch["next_noise"])
        pooled = tf.concat(tf.unstack(self.returns(self.target_critics, seen, action)), -1)
        kept = lowest(pooled, self.critic_count * (config.quantiles - config.dropped_quantiles))
        return kept - tf.exp(self.log_temperature) * log_prob[..., None]

    def critic_loss(self, batch: ReplayBatch) -> Loss:
        """The critics' quantile loss, averaged over each one's quantiles.

        Args:
            batch: What `sample` gave.

        Returns:
            The loss, with the terms to log.
        """
        targets = batch["reward"][..., None] + batch["discount"][..., None] * self.next_value(batch)
        predicted = self.returns(self.critics, batch["step"], batch["action"], training=True)
        for_each = tf.stack([targets] * self.critic_count)
        each = losses.quantile_loss(predicted, for_each, self.config.kappa) / self.return_size
        q, target = tf.reduce_mean(predicted, -1), tf.reduce_mean(targets, -1)
        return self.reduced(batch, tf.reduce_sum(each, 0), q, target)
