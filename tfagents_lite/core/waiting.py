"""Quick ways to wait for another thread or process, thousands of times a second.

Waking a sleeping core takes several times as long as a small network takes to act, above all in a
virtual machine. These work on Linux, and elsewhere a wait is an ordinary one.
"""

from __future__ import annotations

import ctypes
import os
import select
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
_LINUX = sys.platform == "linux"
LONGEST_WATCH = 1e-3  # Seconds for which a process looks for a message before it sleeps.
_FEWEST_SKIPPED, _MOST_SKIPPED = 4, 1000


class Backoff:
    """Skips exponentially more attempts after each one that fails."""

    def __init__(self) -> None:
        self._to_skip, self._penalty = 0, _FEWEST_SKIPPED

    def attempt(self, function: Callable[..., T], *arguments: Any) -> T | None:
        """Calls `function`, unless this attempt is skipped. A false result is a failure."""
        if self._to_skip:
            self._to_skip -= 1
            return None
        if result := function(*arguments):
            self._penalty -= self._penalty > _FEWEST_SKIPPED
        else:
            self._to_skip, self._penalty = self._penalty, min(2 * self._penalty, _MOST_SKIPPED)
        return result


class SharedCore:
    """Has a helper thread work on the core of a caller that waits for it.

    Only one of the two runs at a time, yet Linux would wake each on another core. The caller is
    tied to its core only while it waits, so nothing that it starts inherits that.
    """

    def __init__(self) -> None:
        self._current_core = ctypes.PyDLL(None).sched_getcpu if _LINUX else None
        self._core = -1  # Where the caller last waited.
        self._helper: tuple[int, int] | None = None  # The thread that is tied, and its core.
        self._helpers_cores = set[int]()

    def _tie(self, core: int) -> set[int]:
        """Ties this thread to a core. Returns the cores that it could use, or none on failure."""
        try:
            allowed = os.sched_getaffinity(0)
            os.sched_setaffinity(0, (core,))
        except (OSError, ValueError):  # Some sandboxes forbid it.
            self._current_core = None
            return set()
        return allowed

    def tie_caller(self) -> set[int]:
        """Returns what `free_caller` needs once the wait is over."""
        if not self._current_core:
            return set()
        self._core = self._current_core()
        return self._tie(self._core)

    @staticmethod
    def free_caller(allowed: set[int]) -> None:
        if allowed:
            os.sched_setaffinity(0, allowed)

    def tie_helper(self) -> None:
        """Makes this thread the helper, in place of any other, until `free_helper`."""
        if self._current_core and self._helper != (now := (threading.get_native_id(), self._core)):
            self.free_helper()
            self._helpers_cores = self._tie(self._core)
            self._helper = now if self._helpers_cores else None

    def free_helper(self) -> None:
        if self._helper:
            os.sched_setaffinity(self._helper[0], self._helpers_cores)
            self._helper = None


class Watch:
    """Keeps a process awake for a moment while it waits on a pipe, and lets other processes run.

    Linux otherwise wakes all env workers on the trainer's core, where they step one after another.
    Watching stops for a while if messages come late, as with a slow env or on a busy machine.
    """

    def __init__(self, pipe: Any) -> None:
        self._backoff, self._poll = Backoff(), select.poll() if _LINUX else None
        if self._poll:
            self._poll.register(pipe, select.POLLIN)

    def __call__(self) -> None:
        """Returns once there is a message, or once it is better to sleep until there is one."""
        if self._poll:
            self._backoff.attempt(self._comes_soon, self._poll.poll)

    @staticmethod
    def _comes_soon(poll: Callable[[int], Any]) -> bool:
        deadline = time.perf_counter() + LONGEST_WATCH
        while not poll(0):
            os.sched_yield()
            if time.perf_counter() > deadline:
                return False
        return True
