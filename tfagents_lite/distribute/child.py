"""Trains in a child process, which reports back and does not outlive its parent."""

from __future__ import annotations

import contextlib
import logging
import multiprocessing.connection
import os
import signal
import threading
import traceback
from collections.abc import Callable, Generator, Iterable, Mapping
from typing import Any

from tfagents_lite.core import process
from tfagents_lite.core.errors import TrainingError, UsageError, log
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Progress
from tfagents_lite.distribute.signals import Interrupted, signal_number
from tfagents_lite.envs.shipping import Parcel
from tfagents_lite.envs.workers import WorkerTraceback, keep_private

Reports = Generator[Progress, None, None]


class Lost(TrainingError):
    """The child process died, or one of its peer workers did."""


class _Forward(logging.Handler):
    def __init__(self, pipe: Any) -> None:
        super().__init__()
        self._pipe = pipe

    def emit(self, record: logging.LogRecord) -> None:
        self._pipe.send(("notice", record.levelno, record.getMessage()))


def _work(pipe: Any, start: Parcel, environment: Mapping[str, str], level: int) -> None:
    os.environ.update(environment)
    process.dedicate()
    keep_private(pipe)
    # Under "spawn" as the default, the semaphores of TensorFlow's pools are reported as leaks.
    multiprocessing.set_start_method(None, force=True)
    leaving = threading.Event()

    def listen() -> None:
        with contextlib.suppress(EOFError, ConnectionError):
            while request := pipe.recv():
                leaving.set() if request == "leave" else signal.raise_signal(signal.SIGTERM)
        os._exit(1)  # The parent has died or closed the pipe.

    threading.Thread(target=listen, daemon=True).start()
    log.addHandler(_Forward(pipe))
    log.setLevel(level)
    log.propagate = False
    try:
        with contextlib.closing(start.open()()) as reports:
            for progress in reports:
                pipe.send(("progress", progress))
                if leaving.is_set():
                    break
        pipe.send(("done",))
    except KeyboardInterrupt as interrupt:
        pipe.send(("interrupted", str(interrupt), signal_number(interrupt)))
    except UsageError as error:
        pipe.send(("refused", str(error)))
    except (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError):
        pipe.send(("lost",))
    except Exception as error:
        ours = isinstance(error, TrainingError)
        cause = error.__cause__ if ours else error
        message = str(error) if ours else f"{type(error).__name__}: {error}"
        if "ollective ops is aborted" in message:
            pipe.send(("lost",))
        else:
            pipe.send(("failed", message, cause and "".join(traceback.format_exception(cause))))


class Child:
    """A child process that runs the generator that `start` returns.

    Args:
        level: The lowest logging level that is forwarded to the parent.
        label: A prefix for the forwarded log messages.
    """

    def __init__(
        self,
        start: Callable[[], Reports],
        environment: Mapping[str, str],
        level: int = logging.WARNING,
        label: str = "",
    ) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._label, self.done = label, False
        arguments = theirs, Parcel(start), environment, level
        self._process = context.Process(target=_work, args=arguments)
        self._process.start()
        theirs.close()

    def receive(self) -> Progress | None:
        """Takes one message. Raises what the child raised, and sets `done` at its end."""
        try:
            kind, *details = self._pipe.recv()
        except (EOFError, ConnectionError):
            kind, details = "lost", []
        self.done = kind not in ("progress", "notice")
        if kind == "notice":
            log.log(details[0], "%s%s", self._label, details[1])
        elif kind == "interrupted":
            raise Interrupted(*details)
        elif kind == "refused":
            raise UsageError(details[0])
        elif kind == "failed":
            raise TrainingError(details[0]) from (details[1] and WorkerTraceback(details[1]))
        elif kind == "lost":
            raise Lost("Its process died.")
        return details[0] if kind == "progress" else None

    def leave(self) -> None:
        """Asks the child to end its run at the current step, with an export."""
        self._ask("leave")

    def interrupt(self) -> None:
        """Asks the child to save and stop, by pipe, since on Windows a SIGTERM would kill it."""
        self._ask("stop")

    def _ask(self, request: str) -> None:
        with contextlib.suppress(ConnectionError):
            self._pipe.send(request)

    def close(self) -> None:
        self._pipe.close()
        self._process.join(5)
        self._process.kill()
        self._process.join()


def ready(children: Iterable[Child]) -> list[Child]:
    """Returns the children with a message. Waits at most 0.25 s, so that signals are noticed."""
    by_pipe: dict[Any, Child] = {child._pipe: child for child in children}
    return [by_pipe[pipe] for pipe in multiprocessing.connection.wait(by_pipe, 0.25)]
