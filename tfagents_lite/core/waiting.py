"""Quick ways to wait for another thread or process, thousands of times a second.

Waking a sleeping core takes several times as long as a small network takes to act, above all in a
virtual machine. These work on Linux, and elsewhere a wait is an ordinary one.
"""

from __future__ import annotations

import ctypes
import os
import select
import statistics
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from tfagents_lite.core import hardware
from tfagents_lite.core.errors import log

T = TypeVar("T")
_LINUX = sys.platform == "linux"
LONGEST_WATCH = 1e-3  # Seconds for which a process looks for a message before it sleeps.
_FEWEST_SKIPPED, _MOST_SKIPPED = 4, 1000
_BLOCK, _TRIAL, _PERIOD = 64, 512, 2**15  # Calls in a block, in a trial, and between two trials.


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


class Trial:
    """Says at each call whether to use a method, by timing blocks of calls with and without it."""

    def __init__(self) -> None:
        self._calls, self._last, self._use = 0, 0.0, True
        self._gaps: dict[bool, list[float]] = {False: [], True: []}  # From one call to the next.

    def __call__(self) -> bool:
        position, self._calls = self._calls, (self._calls + 1) % _PERIOD
        if position > _TRIAL:
            return self._use
        now = time.perf_counter()
        if position:
            self._gaps[self._use].append(now - self._last)
        self._last, self._use = now, position // _BLOCK % 2 == 0
        if position == _TRIAL:
            self._use = statistics.median(self._gaps[True]) < statistics.median(self._gaps[False])
            self._gaps = {False: [], True: []}
        return self._use


# The cores that each tied thread could use before. Several programs may share a thread of XLA's.
_cores_before: dict[int, set[int]] = {}


def _tie(thread: int, core: int) -> None:
    if thread not in _cores_before:
        _cores_before[thread] = os.sched_getaffinity(thread)
    os.sched_setaffinity(thread, (core,))


def _free(thread: int) -> None:
    if cores := _cores_before.get(thread):
        try:
            os.sched_setaffinity(thread, cores)
        except OSError:  # Those cores are no longer the process's to use.
            log.debug("A thread could not be given its cores back.")
        _cores_before.pop(thread, None)


class SharedCore:
    """Has a helper thread work on the core of a caller that waits for it.

    Only one of the two runs at a time, yet Linux would wake each on another core. Sharing gains a
    fifth on some machines and loses a quarter on others, so a `Trial` decides. The caller is tied
    to its core only while it waits, so nothing that it starts inherits that.
    """

    def __init__(self, on: bool = True) -> None:
        self._current_core = ctypes.PyDLL(None).sched_getcpu if on and _LINUX else None
        self._pays, self._sharing = Trial(), False
        self._core = -1  # Where the caller last waited.
        self._helper: tuple[int, int] | None = None  # The thread that is tied, and its core.

    def _tie(self, thread: int) -> None:
        try:
            _tie(thread, self._core)
        except (OSError, ValueError):  # Some sandboxes forbid it.
            self._current_core = None
            _cores_before.pop(thread, None)

    def call(self, wait: Callable[[T], None], argument: T) -> None:
        """Calls `wait`, which waits for the helper, tied to this core if sharing pays."""
        self._sharing = self._pays()
        if not (self._current_core and self._sharing):
            wait(argument)
            return
        thread, self._core = threading.get_native_id(), self._current_core()
        try:
            self._tie(thread)
            wait(argument)
            _free(thread)  # So that a Ctrl-C at this moment still leaves the second attempt.
        finally:
            _free(thread)

    def tie_helper(self) -> None:
        """Makes this thread the helper, in place of any other, until `free_helper`."""
        if not (self._current_core and self._sharing):
            self.free_helper()
        elif self._helper != (now := (threading.get_native_id(), self._core)):
            self.free_helper()
            self._helper = now
            self._tie(now[0])

    def free_helper(self) -> None:
        if self._helper:
            _free(self._helper[0])
            self._helper = None


class Watch:
    """Keeps a process awake for a moment while it waits on a pipe, and lets other processes run.

    Linux otherwise wakes all env workers on the trainer's core, where they step one after another.
    Watching stops for a while if messages come late, as with a slow env or on a busy machine. It is
    off under a container's quota of CPU time, which it would use up.
    """

    def __init__(self, pipe: Any) -> None:
        self._backoff = Backoff()
        self._poll = select.poll() if _LINUX and not hardware.has_cpu_quota() else None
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
