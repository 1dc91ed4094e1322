"""Quick ways to wait for another thread or process, thousands of times a second.

Waking a sleeping core takes several times as long as a small network takes to act, above all in a
virtual machine. These work on Linux, and elsewhere a wait is an ordinary one.
"""

from __future__ import annotations

import contextlib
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
# Unlike `os.sched_yield` in Python 3.11, this lets go of the GIL.
_yield: Any = ctypes.CDLL(None).sched_yield if _LINUX else None
# The core on which this thread runs, or -1 where that is unknown.
current_core: Callable[[], int] = ctypes.PyDLL(None).sched_getcpu if _LINUX else lambda: -1
SOON = 1e-3  # Seconds within which an answer must come, for staying awake to have been worth it.
_CREDIT, _MOST_CREDIT = 2e-4, 2e-2  # Seconds of further watching that early messages earn.
_FEWEST_SKIPPED, _MOST_SKIPPED = 4, 1000
_BLOCK, _TRIAL = 64, 512  # Calls in a block, and in a trial.
_FIRST_PERIOD, _LAST_PERIOD = 2**10, 2**15  # Calls from the start of one trial to the next.
_TOO_SLOW = 5e-4  # Seconds between calls, beyond which a quicker wait would save next to nothing.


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
    """Says at each call whether to use a method, by timing blocks of calls with and without it.

    Trials come often at first, since the quicker method may change when a warm-up ends. If
    calls are slow, the method is not tried.
    """

    def __init__(self) -> None:
        self._calls, self._period, self._last, self._use = 0, _FIRST_PERIOD, 0.0, False
        self._gaps: dict[bool, list[float]] = {False: [], True: []}  # From one call to the next.

    def __call__(self) -> bool:
        position, self._calls = self._calls, (self._calls + 1) % self._period
        if position > _TRIAL:
            if not self._calls:
                self._period = min(2 * self._period, _LAST_PERIOD)
            return self._use
        now = time.perf_counter()
        if position:
            self._gaps[self._use].append(now - self._last)
        self._last, self._use = now, position // _BLOCK % 2 == 1
        if position == _TRIAL:
            self._use = statistics.median(self._gaps[True]) < statistics.median(self._gaps[False])
            self._gaps = {False: [], True: []}
        elif position == _BLOCK and statistics.median(self._gaps[False]) > _TOO_SLOW:
            self._use, self._calls, self._gaps = False, _TRIAL + 1, {False: [], True: []}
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


def _change_policy(thread: int, old: int, new: int) -> bool:
    """Changes a thread's scheduling policy if that is `old`, and returns whether it did."""
    with contextlib.suppress(OSError):  # Some sandboxes forbid it.
        if os.sched_getscheduler(thread) == old:
            os.sched_setscheduler(thread, new, os.sched_param(0))
            return True
    return False


class SharedCore:
    """Has a helper thread work on the core of a caller that waits for it.

    Only one of the two runs at a time, yet Linux would wake each on another core. Sharing saves a
    quarter of the time on some machines, and loses on others or if the helper's work needs every
    core. So a `Trial` decides.

    The caller first yields its core to the helper, which takes two switches between threads where
    sleeping takes six. If that brings no quick answer, the caller sleeps. It is tied to its core
    only while it sleeps, so nothing that it starts inherits that.
    """

    def __init__(self) -> None:
        self._current_core = current_core if _LINUX else None
        self._pays, self._sharing, self._yielding = Trial(), False, Backoff()
        self._core = -1  # Where the caller last waited.
        self._helper: tuple[int, int] | None = None  # The thread that is tied, and its core.
        self._batched = False  # Whether we have changed the helper's scheduling policy.

    def _tie(self, thread: int) -> None:
        try:
            _tie(thread, self._core)
        except (OSError, ValueError):  # Some sandboxes forbid it.
            self._current_core = None
            _cores_before.pop(thread, None)

    def wait(self, answered: threading.Lock) -> None:
        """Waits until the helper, which has been woken, releases `answered`."""
        self._sharing = self._pays()
        if not (self._current_core and self._sharing):
            answered.acquire()
            return
        self._core = self._current_core()
        if self._yielding.attempt(_comes_on_yielding, answered):
            return
        thread = threading.get_native_id()
        try:
            self._tie(thread)
            answered.acquire()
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
            # A thread with this policy does not preempt the one that wakes it, which holds the GIL.
            self._batched = _change_policy(now[0], os.SCHED_OTHER, os.SCHED_BATCH)

    def free_helper(self) -> None:
        if self._helper:
            _free(self._helper[0])
            if self._batched:
                _change_policy(self._helper[0], os.SCHED_BATCH, os.SCHED_OTHER)
            self._helper = None


def _comes_on_yielding(answered: threading.Lock) -> bool:
    """Lets other threads run, and returns whether `answered` was soon released. If it was late,
    another program may have taken the core."""
    deadline = time.perf_counter() + SOON
    for _ in range(3):
        _yield()
        if not answered.locked():
            return time.perf_counter() < deadline
    return False


class Watch:
    """Keeps a process awake for a moment while it waits on a pipe, and lets other processes run.

    Linux otherwise wakes all env workers on the trainer's core, where they step one after another.
    Messages that come soon earn a longer watch, which bridges the pause for an update. Watching
    stops for a while if messages come late, as with a slow env or on a busy machine. It is off
    under a container's quota of CPU time, which it would use up.
    """

    def __init__(self, pipe: Any) -> None:
        self._backoff, self._credit = Backoff(), 0.0
        self._poll = select.poll() if _LINUX and not hardware.has_cpu_quota() else None
        if self._poll:
            self._poll.register(pipe, select.POLLIN)

    def __call__(self) -> None:
        """Returns once there is a message, or once it is better to sleep until there is one."""
        if self._poll:
            self._backoff.attempt(self._comes_in_time, self._poll.poll)

    def _comes_in_time(self, poll: Callable[[int], Any]) -> bool:
        due, late = time.perf_counter() + SOON, 0.0
        while not poll(0):
            os.sched_yield()
            if (late := time.perf_counter() - due) > self._credit:
                self._credit = 0.0
                return False
        self._credit = min(self._credit + (-late if late > 0 else _CREDIT), _MOST_CREDIT)
        return True
