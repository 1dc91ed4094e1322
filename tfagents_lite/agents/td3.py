"""TD3 (Fujimoto et al. 2018): DDPG with two critics, target smoothing and a delayed actor."""

from __future__ import annotations

from tfagents_lite.agents import ddpg
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.options import option, options
from tfagents_lite.core.types import Key, Tensor
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import when
from tfagents_lite.replay.batches import ReplayBatch


@options
class TD3Config(ddpg.DDPGConfig):
    """TD3: twin delayed DDPG."""

    noise: str = "gaussian"
    noise_sigma: float = 0.1

    actor_delay: int = option(
        2, "Critic updates per update of the actor and targets.", low=1, high=10**6
    )
    target_noise: float = option(0.2, "Deviation of the noise on the target action.", low=0)
    target_noise_clip: float = option(0.5, "Bound on the noise on the target action.", low=0)


class TD3(ddpg.DDPG):
    """Twin delayed DDPG (Fujimoto et al. 2018).

    Example:
        >>> agent = tl.agents.TD3("Pendulum-v1", actor_delay=3)
    """

    Config = TD3Config
    config: TD3Config
    presets = ddpg.TUNED
    critic_count = 2

    def update(self, batch: ReplayBatch, key: Key) -> Tensor:
        noise = self.config.target_noise * keys.normal(key, batch["action"].shape)
        clip = self.config.target_noise_clip
        return super().update(batch | {"noise": tf.clip_by_value(noise, -clip, clip)}, key)

    def next_action(self, batch: ReplayBatch) -> Tensor:
        return tf.clip_by_value(super().next_action(batch) + batch["noise"], -1.0, 1.0)

    def update_actor(self, batch: ReplayBatch) -> None:
        update = super().update_actor
        when(self.clock.updates % self.config.actor_delay == 0, lambda: update(batch))
