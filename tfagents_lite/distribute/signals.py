"""Turns Ctrl-C and SIGTERM into a request to save and stop, which a hung env cannot hold up."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from tfagents_lite.core.errors import log
from tfagents_lite.core.hangs import STOP_SIGNALS, EnvCall, env_calls
from tfagents_lite.core.process import in_notebook

PATIENCE = 3.0  # Seconds after which a second Ctrl-C ends the process, or an env counts as hung.


class Interrupted(KeyboardInterrupt):
    """A run was asked to stop, and has saved."""

    def __init__(self, message: str, number: int) -> None:
        super().__init__(message)
        self.number = number

    def __reduce__(self) -> tuple[Any, ...]:
        return Interrupted, (str(self), self.number)

    def _render_traceback_(self) -> list[str]:
        """What IPython shows in place of the stack."""
        return [str(self)]


class Hung(Interrupted):
    """Raised inside an env call that is still running long after a request to stop."""


def signal_number(interrupt: KeyboardInterrupt) -> int:
    return interrupt.number if isinstance(interrupt, Interrupted) else signal.SIGINT


class StopRequest:
    """A context manager that records stop signals. Several may be open, and exit in any order.

    A request may be entered again. When it is entered afresh, it forgets any earlier signal.

    Args:
        env: The name of the env, in case it hangs.
    """

    def __init__(self, env: str = "The env") -> None:
        self.env, self.number, self.time, self.running = env, 0, 0.0, True

    def __enter__(self) -> StopRequest:
        if self not in _listener.requests:
            self.number = 0
        if threading.current_thread() is threading.main_thread():
            _listener.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        _listener.remove(self)

    def made(self) -> bool:
        return self.number != 0

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Suspends the request while the caller's code runs, so a signal raises there instead."""
        self.running = False
        try:
            yield
        finally:
            self.running = True


class _Listener:
    """The process's one pair of handlers, and a thread that watches envs once a signal comes."""

    def __init__(self) -> None:
        self.requests: list[StopRequest] = []
        self._previous: dict[int, Any] = {}
        self._hung: EnvCall | None = None
        self._heard = 0.0

    def add(self, request: StopRequest) -> None:
        if not self._previous:
            self._previous = {n: signal.signal(n, self._handle) for n in STOP_SIGNALS}
            reader, self._writer = socket.socketpair()
            self._writer.setblocking(False)
            # Python runs no handler while native code is stuck, but it does write to this socket.
            self._wakeup = signal.set_wakeup_fd(self._writer.fileno())
            if self._wakeup != -1:  # An event loop already owns the wakeup descriptor.
                signal.set_wakeup_fd(self._wakeup)
            self._watcher = threading.Thread(target=self._watch, args=(reader,), daemon=True)
            self._watcher.start()
        self.requests.append(request)

    def remove(self, request: StopRequest) -> None:
        with contextlib.suppress(ValueError):
            self.requests.remove(request)
        on_main = threading.current_thread() is threading.main_thread()
        if self._previous and on_main and not self.requests:
            self.restore()
            self._watcher.join(1)

    def restore(self) -> None:
        previous, self._previous, self.requests = self._previous, {}, []
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if previous:
            signal.set_wakeup_fd(self._wakeup)
            self._writer.close()

    def _handle(self, number: int, frame: Any) -> None:
        self._heard, hung, self._hung = time.monotonic(), self._hung, None
        running = [request for request in self.requests if request.running]
        if hung:
            if hung in env_calls():
                raise Hung("Stopped. The last checkpoint is whole.", number)
        elif not running and callable(previous := self._previous[number]):
            previous(number, frame)
        elif not running and self._previous[number] != signal.SIG_IGN:
            raise SystemExit(128 + number)
        else:
            for request in running:
                self._note(request, number)
        if self._wakeup != -1:
            with contextlib.suppress(OSError):
                self._writer.send(bytes([number]))

    def _note(self, request: StopRequest, number: int) -> None:
        if not request.made():
            request.number, request.time = number, self._heard
        elif number == signal.SIGINT and self._heard > request.time + PATIENCE:
            if in_notebook():  # Do not kill the kernel, which holds more than this run.
                raise KeyboardInterrupt
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    def _watch(self, reader: socket.socket) -> None:
        number, came, since, told = 0, 0.0, dict[EnvCall, float](), set[EnvCall]()
        with reader:
            while True:
                with contextlib.suppress(TimeoutError):
                    if not (byte := reader.recv(1)):
                        return
                    if byte[0] in STOP_SIGNALS:
                        number, came = byte[0], time.monotonic()
                        reader.settimeout(0.25)
                asked = self._heard < came - 1 or any(r.made() for r in self.requests)
                calls, now = env_calls() if asked else {}, time.monotonic()
                since = {call: since.get(call, now) for call in calls}
                for call in (call for call in calls if now > since[call] + PATIENCE):
                    if call not in told:
                        told.add(call)
                        self._interrupt(call, calls[call], number)
                    elif now > since[call] + 2 * PATIENCE:
                        self._give_up(call, number)

    def _interrupt(self, call: EnvCall, place: str, number: int) -> None:
        name = next((r.env for r in reversed(self.requests) if r.running), "The env")
        log.warning("%s does not answer, and is given up. It is in %s.", name, place)
        self._hung, main = call, threading.main_thread().ident or 0
        if hasattr(signal, "pthread_kill"):
            signal.pthread_kill(main, number)
        else:
            signal.raise_signal(number)

    def _give_up(self, call: EnvCall, number: int) -> None:
        """Exits without saving, when no exception can interrupt the hung main thread."""
        if call.thread == threading.main_thread().ident and not in_notebook():
            for child in multiprocessing.active_children():
                child.kill()
            print("Stopped. The last checkpoint is whole.", file=sys.stderr, flush=True)
            os._exit(128 + number)


_listener = _Listener()
if hasattr(os, "register_at_fork"):  # A process forked by an env must still respond to signals.
    os.register_at_fork(after_in_child=_listener.restore)
