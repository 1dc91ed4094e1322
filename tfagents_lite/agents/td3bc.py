"""TD3+BC (Fujimoto and Gu 2021): TD3 with a behaviour cloning term in the actor's loss."""

from __future__ import annotations

from typing import Any, ClassVar

from tfagents_lite import losses
from tfagents_lite.agents.ddpg import DDPG
from tfagents_lite.agents.offline import OfflineAgent, OfflineConfig
from tfagents_lite.agents.td3 import TD3, TD3Config
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.options import option, options
from tfagents_lite.losses import Loss, weighted_sums
from tfagents_lite.ops.control import when
from tfagents_lite.replay.batches import ReplayBatch


# fmt: off
@options
class TD3BCConfig(OfflineConfig, TD3Config):
    """TD3+BC: TD3 with behaviour cloning, from logs alone."""

    unused = (
        *OfflineConfig.unused, "recurrent", "lstm_size", "sequence_length", "burn_in",
        "stored_state", "noise", "noise_theta", "saturation_weight",
    )

    target_rate: float = 0.02
    alpha: float = option(
        2.5, "Weight of the normalized Q term against the cloning term. A lower one keeps the "
        "policy nearer the logs.", low=0)
# fmt: on


class TD3BC(OfflineAgent, TD3):
    """TD3 with behaviour cloning (Fujimoto and Gu 2021), for Box actions.

    Example:
        >>> swings = tl.record(lambda x: [-x[2] / 4], "swings.npz", env="Pendulum-v1", episodes=2)
        >>> agent = tl.agents.TD3BC(dataset=swings, alpha=1.0)
    """

    Config: ClassVar[Any] = TD3BCConfig
    search_space = OfflineAgent.search_space | {
        "alpha": {"low": 0.5, "high": 10.0, "log": True},
    }
    presets = OfflineAgent.presets
    continued_by = ("td3",)

    def update_actor(self, batch: ReplayBatch) -> None:
        def update() -> None:
            action = self.choose(self.actor, batch["step"])
            q = self.q_values(self.critics[:1], batch["step"], action)[0]
            size = self.replicas.total(tf.reduce_sum(batch["weight"] * tf.abs(q)))
            DDPG.update_actor(self, batch | {"q_size": size})

        when(self.clock.updates % self.config.actor_delay == 0, update)

    def actor_loss(self, batch: ReplayBatch) -> Loss:
        """Minus the scaled Q of the actor's action, and its squared distance from the logged one.

        Args:
            batch: What `sample` gave, and `q_size`, the mean absolute Q of the actor's actions.

        Returns:
            The loss, with the terms to log.
        """
        action = self.choose(self.actor, batch["step"], training=True)
        q = self.q_values(self.critics[:1], batch["step"], action)[0]
        distance = tf.reduce_mean(losses.squared_error(action, batch["action"]), -1)
        terms = weighted_sums({"q": q, "loss/cloning": distance}, batch["weight"])
        gain = self.config.alpha * tf.math.divide_no_nan(terms.pop("q"), batch["q_size"])
        return Loss(terms["loss/cloning"] - gain, terms)
