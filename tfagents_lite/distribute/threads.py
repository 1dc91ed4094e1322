"""A thread that makes all calls to one actor's envs, since some envs work on only one thread."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any


class EnvThread:
    """A daemon thread that runs submitted calls. Unlike an executor's thread, it still works during
    interpreter exit, and a hung env does not block the exit."""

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
        """Calls `last` and ends the thread, unless an earlier call is still running."""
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
        del task, future, function, arguments  # These references would keep a dropped agent alive.
