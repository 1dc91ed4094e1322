"""A thread that does all that is asked of one actor's envs, since some work on no other."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any


class EnvThread:
    """Unlike an executor's, it still works at exit, and an env that hangs does not prevent that."""

    def __init__(self) -> None:
        self._tasks: queue.SimpleQueue = queue.SimpleQueue()
        self._latest: Future | None = None
        self._thread = threading.Thread(target=_serve, args=(self._tasks,), daemon=True)
        self._thread.start()

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future:
        self._latest = Future()
        self._tasks.put((self._latest, function, arguments))
        return self._latest

    def close(self, last: Callable[[], Any]) -> None:
        """Calls `last` and ends the thread, unless that is stuck."""
        if self._latest is None or self._latest.done():
            done = self.submit(last)
            self._tasks.put(None)
            done.result()
            self._thread.join()


def _serve(tasks: queue.SimpleQueue) -> None:
    while task := tasks.get():
        future, function, arguments = task
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)
        del task, future, function, arguments  # Or they would keep a dropped agent alive.
