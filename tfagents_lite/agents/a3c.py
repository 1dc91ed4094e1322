"""A3C (Mnih et al. 2016): A2C's losses, from asynchronous actor-learner threads.

Each thread acts and differentiates on its own copy of the network, applies the gradient to the
shared weights with shared optimizer statistics, and copies them back. The runtime does that for
any agent whose Config has `actors`.
"""

from __future__ import annotations

from typing import Any

from tfagents_lite.agents import a2c
from tfagents_lite.core.config import AsyncConfig, options

ACTIONS, Policy, Agent = a2c.ACTIONS, a2c.Policy, a2c.Agent


@options
class Config(a2c.Config, AsyncConfig):
    """A3C: an advantage actor-critic trained by asynchronous threads."""

    UNUSED = ("players",)

    actors: int = 4


PRESETS: dict[str, dict[str, Any]] = a2c.PRESETS | {
    "vector": a2c.PRESETS["vector"] | dict(unroll_length=20),
    "grid": a2c.PRESETS["grid"] | dict(unroll_length=20, learning_rate=5e-4),
    "atari": a2c.PRESETS["atari"] | dict(unroll_length=20),
}
