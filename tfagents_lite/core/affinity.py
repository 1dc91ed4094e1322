"""Keeps a short XLA program on one core.

XLA hands part of any program with many independent operations to TensorFlow's pool, even if that
has one thread, and waits. Waking another core, whose caches are cold, can double the time.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")


def pool_thread() -> int | None:
    """Returns the Linux thread id of the only thread in TensorFlow's pool, or None.

    The thread has no name, so it is found between the two named threads that start around it.
    """
    with contextlib.suppress(OSError, ValueError):
        ids = sorted(map(int, os.listdir("/proc/self/task")))
        names = [Path(f"/proc/self/task/{i}/comm").read_text().strip() for i in ids]
        (found,) = ids[names.index("tf_graph_runner") + 1 : names.index("tf_Compute")]
        return found
    return None


class OneCore:
    """Pins the calling thread and TensorFlow's pool thread to the same core.

    The caller is pinned only during a call, so that the system can still move it between calls, and
    no thread or program that an env starts inherits the CPU affinity.
    """

    def __init__(self, pool: int) -> None:
        self._pool, self._allowed = pool, os.sched_getaffinity(pool)
        self._current_core, self._core = ctypes.CDLL(None).sched_getcpu, -1

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Calls `function` on one core. It must be compiled already, so as to start no thread."""
        allowed, core = os.sched_getaffinity(0), self._current_core()
        try:
            with contextlib.suppress(OSError):  # A sandbox may forbid setting the affinity.
                if core != self._core:
                    os.sched_setaffinity(self._pool, [core])
                    self._core = core
                os.sched_setaffinity(0, [core])
            return function(*arguments)
        finally:
            if self._core >= 0:
                os.sched_setaffinity(0, allowed)

    def release(self) -> None:
        """Restores the pool thread's original CPU affinity."""
        if self._core >= 0:
            self._core = -1
            os.sched_setaffinity(self._pool, self._allowed)
