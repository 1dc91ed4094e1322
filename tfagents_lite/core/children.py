"""The library's own child processes: env workers, cluster workers and a sweep's runs.

A child calls one function with its end of a pipe. Each message that it sends is a pickled value, or
a `Failure` that the parent raises.
"""

from __future__ import annotations

import contextlib
import dataclasses
import multiprocessing.connection
import os
import pickle
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import cloudpickle
import gymnasium as gym

from tfagents_lite.core.errors import TrainingError, UsageError
from tfagents_lite.core.layers import pickled


def self_contained(spec: Any) -> Any:
    """Replaces a `__main__:Name` entry point with the class itself, so a child can load it."""
    module, _, name = str(getattr(spec, "entry_point", "")).partition(":")
    found = module == "__main__" and getattr(sys.modules[module], name, None)
    return dataclasses.replace(spec, entry_point=found) if found else spec


class Parcel:
    """A pickled object and the env registry, for a child process. The child unpickles them only
    after setting itself up, since unpickling may import any module."""

    def __init__(self, contents: Any) -> None:
        try:
            self._contents = pickled(contents)
        except (TypeError, ValueError, pickle.PicklingError) as error:
            raise UsageError(
                f"The env, its arguments or the network cannot be sent to another process "
                f"({error}). Make that object inside the env's constructor."
            ) from None
        self._specs = {}
        for name, spec in gym.registry.items():
            with contextlib.suppress(Exception):  # Skip unpicklable specs; most are unused.
                self._specs[name] = cloudpickle.dumps(self_contained(spec))

    def open(self) -> Any:
        warnings.filterwarnings("ignore", ".*Overriding environment")  # Modules register again.
        for name, spec in self._specs.items():
            with contextlib.suppress(Exception):
                if name not in gym.registry:
                    gym.registry[name] = pickle.loads(spec)
        return pickle.loads(self._contents)


class Lost(TrainingError):
    """The child process died, or one of its peer workers did."""


class WorkerTraceback(Exception):
    """Carries the text of a traceback from a child."""


class Failure(NamedTuple):
    """An exception in a child, as one of our own exceptions and the traceback of its cause."""

    error: BaseException
    cause: str = ""

    @classmethod
    def of(cls, error: Exception, describe: Callable[[Exception], str]) -> Failure:
        """`describe` gives the message for an exception that is not one of ours."""
        if isinstance(error, UsageError):
            return cls(UsageError(str(error)))
        ours = isinstance(error, TrainingError)
        cause = error.__cause__ if ours else error
        lines = traceback.format_exception(cause) if cause else []
        return cls(TrainingError(str(error) if ours else describe(error)), "".join(lines))


def send(pipe: Any, message: Any) -> None:
    """Sends a message, unless the other process is gone, which `receive` reports."""
    with contextlib.suppress(ConnectionError):
        pipe.send_bytes(pickle.dumps(message))  # `pipe.send` builds a new pickler each time.


def _main(pipe: Any, work: Callable[..., None], arguments: tuple) -> None:
    if os.name == "posix":  # An env's subprocesses would hold the pipe open, and hide our death.
        os.set_inheritable(pipe.fileno(), False)
    work(pipe, *arguments)


class Channel:
    """This process's end of a pipe."""

    pipe: Any

    def send(self, message: Any) -> None:
        send(self.pipe, message)

    def receive(self) -> Any:
        """Waits for the next message, which is a `Failure` if the other end has died."""
        try:
            return self.pipe.recv()
        except (EOFError, ConnectionError):
            return Failure(Lost("Its process died."))


class Child(Channel):
    """A new process that calls `work(pipe, *arguments)`."""

    def __init__(self, work: Callable[..., None], *arguments: Any, daemon: bool = False) -> None:
        context = multiprocessing.get_context("spawn")  # A fork after TensorFlow starts can hang.
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_main, args=(theirs, work, arguments), daemon=daemon)
        self.process.start()
        theirs.close()

    def close(self, seconds: float = 5) -> None:
        """Closes the pipe, which asks the child to end, and kills it after `seconds`."""
        self.pipe.close()
        self.process.join(seconds)
        self.process.kill()
        self.process.join()


def checked(message: Any) -> Any:
    """Returns a child's message, or raises the failure that it is."""
    if isinstance(message, Failure):
        raise message.error from (WorkerTraceback(message.cause) if message.cause else None)
    return message


def ready(children: Iterable[Any]) -> list[Any]:
    """Returns the children with a message. Waits at most 0.25 s, so that signals are noticed."""
    by_pipe = {child.pipe: child for child in children}
    return [by_pipe[pipe] for pipe in multiprocessing.connection.wait(by_pipe, 0.25)]
