"""TD3 (Fujimoto et al. 2018): DDPG with two critics, target smoothing and a delayed actor."""

from __future__ import annotations

from tfagents_lite.agents import ddpg
from tfagents_lite.core.config import option, options
from tfagents_lite.engine.algorithm import Context

ACTIONS, NEEDS_BOUNDS, PRESETS = ddpg.ACTIONS, ddpg.NEEDS_BOUNDS, ddpg.TUNED


@options
class Config(ddpg.Config):
    """TD3: twin delayed DDPG."""

    noise: str = "gaussian"
    noise_sigma: float = 0.1

    actor_delay: int = option(2, "Critic updates per update of the actor and targets.", low=1)
    target_noise: float = option(0.2, "Deviation of the noise on the target action.", low=0)
    target_noise_clip: float = option(0.5, "Bound on that noise.", low=0)


class Policy(ddpg.Policy):
    def __init__(self, config: Config, context: Context) -> None:
        super().__init__(config, context, critic_count=2)


class Agent(ddpg.Agent):
    def __init__(self, config: Config, context: Context, policy: Policy) -> None:
        smoothing = config.target_noise, config.target_noise_clip
        super().__init__(config, context, policy, config.actor_delay, smoothing)
