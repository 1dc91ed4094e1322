"""Rainbow (Hessel et al. 2018): C51 that is double, dueling, n-step, prioritized and noisy."""

from __future__ import annotations

from tfagents_lite.agents import c51
from tfagents_lite.core.options import options
from tfagents_lite.core.types import Presets


@options
class RainbowConfig(c51.C51Config):
    """Rainbow: C51 that is double, dueling, n-step, prioritized and noisy."""

    double: bool = True
    dueling: bool = True
    n_step: int = 3
    prioritized: bool = True
    priority_alpha: float = 0.5
    noisy: bool = True


# fmt: off
PRESETS: Presets = c51.PRESETS | {
    "paper": dict(c51.PRESETS["paper"], learning_rate=6.25e-5, optimizer_epsilon=1.5e-4,
                  warmup_steps=20_000, target_period=2_000, epsilon_start=0.0, epsilon_end=0.0),
}
# fmt: on


class Rainbow(c51.C51):
    """C51 that is double, dueling, n-step, prioritized and noisy (Hessel et al. 2018).

    Example:
        >>> agent = tl.agents.Rainbow("CartPole-v1", noisy_sigma=0.1)
    """

    Config = RainbowConfig
    presets = PRESETS
