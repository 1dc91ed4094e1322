"""Turns Ctrl-C and SIGTERM into a request to save and stop."""

from __future__ import annotations

import signal
import threading
import time
from typing import Any

PATIENCE = 3.0  # Seconds after which a second Ctrl-C ends the process.


class Interrupted(KeyboardInterrupt):
    """A run was asked to stop, and has saved."""

    def __init__(self, message: str, number: int) -> None:
        super().__init__(message)
        self.number = number


def signal_number(interrupt: KeyboardInterrupt) -> int:
    return interrupt.number if isinstance(interrupt, Interrupted) else signal.SIGINT


class StopRequest:
    """Listens while it is entered. If stopping drags on, another Ctrl-C ends the process."""

    def __init__(self) -> None:
        self.number, self._time = 0, 0.0
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> StopRequest:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, _: Any) -> None:
        if not self.number:
            self.number, self._time = number, time.monotonic()
        elif number == signal.SIGINT and self.overdue():
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    def made(self) -> bool:
        return self.number != 0

    def overdue(self) -> bool:
        return self.made() and time.monotonic() > self._time + PATIENCE
