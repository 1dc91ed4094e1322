"""One module per algorithm.

Each has a `Config`, the `ACTIONS` it can take, its `PRESETS`, a `Policy` and an `Agent`. A module
put here is found by its name.
"""

from __future__ import annotations

import importlib
import pkgutil
from typing import Any

from tfagents_lite.core.errors import UsageError, suggest

_OURS = "a2c a3c acer c51 ddpg dqn drqn ppo qrdqn sac td3 unreal"
_MODULES = {name: f"agents.{name}" for name in _OURS.split()} | {
    "pixel_a3c": "applications.denoising.agent",
    "vae": "applications.world_model.agent",
}


def names() -> list[str]:
    return sorted(_MODULES)


def find(name: str) -> Any:
    if name not in names():
        hint = suggest(name.lower(), names()) or f" Choose one of {', '.join(names())}."
        raise UsageError(f"There is no agent {name!r}.{hint}")
    return importlib.import_module(f"tfagents_lite.{_MODULES[name]}")
