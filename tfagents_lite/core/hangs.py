"""Finds calls into an env that hang. Stacks are read only on demand, so there is no overhead."""

from __future__ import annotations

import signal
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, NamedTuple, TypeVar

F = TypeVar("F", bound=Callable[..., Any])
# Signals that ask a run to stop. SIGBREAK is Windows's Ctrl-Break, which programs can also send.
STOP_SIGNALS = [getattr(signal, x) for x in ("SIGINT", "SIGTERM", "SIGBREAK") if hasattr(signal, x)]
_CALLERS: set[CodeType] = set()


def calls_env(function: F) -> F:
    """Marks a function that waits for the user's env, and holds no half-made state meanwhile."""
    _CALLERS.add(function.__code__)
    return function


class EnvCall(NamedTuple):
    frame: FrameType  # The frame stays the same object for as long as the call lasts.
    thread: int


def env_calls() -> dict[EnvCall, str]:
    """Returns the env calls that are in progress, each with the source line that it has reached."""
    found = {}
    for thread, innermost in sys._current_frames().items():
        called, frame = innermost, innermost
        while frame.f_code not in _CALLERS and frame.f_back:
            called, frame = frame, frame.f_back
        if frame.f_code in _CALLERS:
            code = innermost.f_code
            place = f"{code.co_name} ({code.co_filename}, line {innermost.f_lineno})"
            found[EnvCall(called, thread)] = place
    return found
