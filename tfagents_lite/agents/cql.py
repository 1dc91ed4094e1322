"""Discrete CQL (Kumar et al. 2020): double DQN that penalizes the Q values of unlogged actions.

The penalty grows with the TD errors, since noisier values need more of it. No fixed weight suits
the logs of both LunarLander and the inventory env: it either lets the lander crash, or merely
clones the logged inventory policy.
"""

from __future__ import annotations

from typing import Any, ClassVar

from tfagents_lite import losses
from tfagents_lite.agents import offline
from tfagents_lite.agents.dqn import DQN, DQNConfig
from tfagents_lite.agents.offline import OfflineAgent, OfflineConfig
from tfagents_lite.core import factors
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.options import option, options
from tfagents_lite.core.types import Presets
from tfagents_lite.losses import Loss, weighted_sums
from tfagents_lite.networks import branches
from tfagents_lite.replay.batches import ReplayBatch

# A floor on the size of the TD errors, as a multiple of `conservative_temperature`. The errors
# vanish on logs that are fitted exactly.
LEAST_SPREAD = 0.05


# fmt: off
@options
class CQLConfig(OfflineConfig, DQNConfig):
    """CQL: conservative Q-learning, from logs alone."""

    unused = (
        *OfflineConfig.unused, "exploration", "exploration_decay", "exploration_fraction",
        "epsilon_start", "epsilon_repeat", "temperature_start", "temperature_end", "noisy",
        "noisy_sigma",
    )

    double: bool = True
    conservative_weight: float = option(
        1.0, "Weight of the penalty on actions that were not logged, per standard deviation of the "
        "TD errors. A higher one keeps the policy nearer the logs.", low=0)
    conservative_temperature: float = option(
        1.0, "Temperature of the penalty's softmax, in the units of the rewards that are learned.",
        above=0)


# Normalized Q values differ by hundredths, so the paper's temperature of 1 would only clone the
# logged policy.
_NORMALIZED = dict(conservative_temperature=0.02)
PRESETS: Presets = {
    kind: own | dict(dueling=True, target_period=1, target_rate=0.02)
    | (_NORMALIZED if kind != "atari" else {})
    for kind, own in offline.PRESETS.items()
}
# fmt: on


class CQL(OfflineAgent, DQN):
    """Conservative Q-learning (Kumar et al. 2020), for Discrete and MultiDiscrete actions.

    Example:
        >>> agent = tl.agents.CQL(dataset=logs, conservative_weight=2.0)
    """

    Config: ClassVar[Any] = CQLConfig
    search_space = OfflineAgent.search_space | {
        "conservative_weight": {"low": 0.1, "high": 10.0, "log": True},
    }
    presets = PRESETS
    continued_by = ("dqn",)

    def build_learner(self) -> None:
        super().build_learner()
        self.recent_td_loss = self.add_variable("recent_td_loss", 0.0)

    def _minimize(self, batch: ReplayBatch) -> Loss:
        least = LEAST_SPREAD * self.config.conservative_temperature
        spread = tf.maximum(tf.sqrt(2 * self.recent_td_loss), least)
        loss = super()._minimize(batch | {"td_spread": spread})
        self.recent_td_loss.assign_add(0.01 * (loss.metrics["loss/q"] - self.recent_td_loss))
        return loss

    def loss(self, batch: ReplayBatch) -> Loss:
        """Returns DQN's loss plus the CQL penalty: logsumexp of Q, less the logged action's Q.

        Args:
            batch: What `sample` gave, and `td_spread`, the size of recent TD errors.

        Returns:
            The loss, with the terms to log.
        """
        config, predicted = self.config, self.predictions(batch)
        td, q = self.loss_from(batch, *predicted), self.q_values(predicted[0], batch["step"])
        actions, each = self.spaces.actions, [(q, batch["action"])]
        if branches.has_branches(actions):
            each = [
                x[1:] for x in factors.along(actions, factors.tables(actions, q), batch["action"])
            ]
        gap = tf.add_n([losses.conservative_gap(*x, config.conservative_temperature) for x in each])
        gap = tf.where(batch["valid"] > 0, gap, 0.0)
        terms = td.metrics | weighted_sums({"loss/conservative": gap}, batch["weight"])
        weight = config.conservative_weight * batch["td_spread"]
        return Loss(td.total + weight * terms["loss/conservative"], terms)
