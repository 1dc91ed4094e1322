"""One module per algorithm.

Each has a `Config`, the `ACTIONS` it can take, its `PRESETS`, a `Policy` and an `Agent`. A module
put here is found by its name.
"""

from __future__ import annotations

import importlib
import pkgutil
from typing import Any

from tfagents_lite.core.errors import UsageError, suggest


def names() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(__path__) if not module.ispkg)


def find(name: str) -> Any:
    if name not in names():
        hint = suggest(name.lower(), names()) or f" Choose one of {', '.join(names())}."
        raise UsageError(f"There is no agent {name!r}.{hint}")
    return importlib.import_module(f"{__name__}.{name}")
