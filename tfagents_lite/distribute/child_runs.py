"""Trains in a child process, which reports back and does not outlive its parent."""

from __future__ import annotations

import contextlib
import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tfagents_lite.core import process
from tfagents_lite.core.children import Channel, Child, Failure, Lost, Parcel, checked, send
from tfagents_lite.core.errors import log
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.progress import Progress, TrainerCallback
from tfagents_lite.distribute.signals import Interrupted, signal_number

Fit = Callable[[Sequence[TrainerCallback]], None]


class Reporter(logging.Handler, TrainerCallback):
    """Sends a child's notices and progress to its parent, and listens for the parent's requests."""

    stop_training = False

    def __init__(self, pipe: Any) -> None:
        super().__init__()
        self._pipe, self._sending = pipe, threading.RLock()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        with contextlib.suppress(EOFError, ConnectionError):
            while request := self._pipe.recv():
                if request == "leave":
                    self.stop_training = True
                else:
                    signal.raise_signal(signal.SIGTERM)
        os._exit(1)  # The parent has died or closed the pipe.

    def send(self, message: Any) -> None:
        with self._sending:  # Any thread may log.
            send(self._pipe, message)

    def emit(self, record: logging.LogRecord) -> None:
        self.send((record.levelno, record.getMessage()))

    def on_progress(self, progress: Progress) -> None:
        self.send(progress)


def _work(pipe: Any, fit: Parcel, environment: Mapping[str, str], level: int) -> None:
    os.environ.update(environment)
    process.dedicate()
    # Under "spawn" as the default, the semaphores of TensorFlow's pools are reported as leaks.
    multiprocessing.set_start_method(None, force=True)
    log.addHandler(reporter := Reporter(pipe))
    log.setLevel(level)
    log.propagate = False
    try:
        fit.open()([reporter])
        send(pipe, None)
    except KeyboardInterrupt as interrupt:
        send(pipe, Failure(Interrupted(str(interrupt), signal_number(interrupt))))
    except Exception as error:
        gone = tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError
        if isinstance(error, gone) or "ollective ops is aborted" in str(error):
            send(pipe, Failure(Lost("Its process died.")))
        else:
            send(pipe, Failure.of(error, lambda error: f"{type(error).__name__}: {error}"))


class RunChannel(Channel):
    """The parent's end of a run that reports through a `Reporter`.

    Attributes:
        label: A prefix for the run's log messages.
    """

    label, done = "", False

    def next_report(self) -> Progress | None:
        """Takes one message. Raises what the child raised, and sets `done` at its end."""
        message = self.receive()
        self.done = message is None or isinstance(message, Failure)
        if isinstance(checked(message), tuple):
            log.log(message[0], "%s%s", self.label, message[1])
            return None
        return message

    def leave(self) -> None:
        """Asks the child to end its run at the current step, with an export."""
        self.send("leave")

    def interrupt(self) -> None:
        """Asks the child to save and stop, by pipe, since on Windows a SIGTERM would kill it."""
        self.send("stop")


class ChildRun(RunChannel, Child):
    """A child process that calls `fit` with a `Reporter` as its only callback.

    Args:
        level: The lowest logging level that is forwarded to the parent.
    """

    def __init__(
        self, fit: Fit, environment: Mapping[str, str], level: int = logging.WARNING
    ) -> None:
        super().__init__(_work, Parcel(fit), environment, level)
