"""Hides the strings in an env's arguments, such as an access token, when settings are shared."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

HIDDEN = "<text>"
_ARGUMENTS = ("env_kwargs", "eval_env_kwargs")
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")


def _replaced(value: Any, replace: Callable[[str], object]) -> Any:
    if isinstance(value, Mapping):
        return {key: _replaced(inner, replace) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_replaced(inner, replace) for inner in value]
    return replace(value) if isinstance(value, str) else value


def shareable(
    settings: Mapping[str, Any], replace: Callable[[str], object] = lambda text: HIDDEN
) -> dict[str, Any]:
    """Returns the settings, with `replace` applied to each string in env and wrapper arguments."""
    found = {name: _replaced(settings[name], replace) for name in _ARGUMENTS if name in settings}
    if isinstance(wrappers := settings.get("wrappers"), str):
        found["wrappers"] = _QUOTED.sub(lambda text: f"'{replace(text[0][1:-1])}'", wrappers)
    return {**settings, **found}


def texts_in(settings: Mapping[str, Any]) -> set[str]:
    """Returns the strings that `shareable` would hide."""
    found: set[str] = set()
    shareable(settings, found.add)
    return found
