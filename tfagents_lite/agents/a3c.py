"""A3C (Mnih et al. 2016): A2C's losses, from asynchronous actor-learner threads.

Each thread acts and differentiates on its own copy of the network, applies the gradient to the
shared weights with shared optimizer statistics, and copies them back. The engine does that for
any agent whose Config has `actors`.
"""

from __future__ import annotations

from tfagents_lite.agents import a2c
from tfagents_lite.core.config import AsyncConfig
from tfagents_lite.core.options import options
from tfagents_lite.core.types import Presets


@options
class A3CConfig(a2c.A2CConfig, AsyncConfig):
    """A3C: an advantage actor-critic trained by asynchronous threads."""

    unused = ("players",)

    actors: int = 4


PRESETS: Presets = a2c.PRESETS | {
    "vector": a2c.PRESETS["vector"] | dict(num_envs=16),
    "grid": a2c.PRESETS["grid"] | dict(unroll_length=20, learning_rate=5e-4),
    "atari": a2c.PRESETS["atari"] | dict(unroll_length=20),
    "paper": a2c.PRESETS["paper"] | dict(total_steps=80_000_000, torso="unreal", actors=16),
}


class A3C(a2c.A2C):
    """A2C from asynchronous actor-learner threads (Mnih et al. 2016).

    Example:
        >>> agent = tl.agents.A3C("CartPole-v1", actors=2)
    """

    Config = A3CConfig
    presets = PRESETS
