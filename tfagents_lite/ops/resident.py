"""An XLA program that keeps running between calls from Python.

To launch a program takes several times as long as a small network's update. So this one is a loop
that waits for a call, answers it, and waits again. It runs on a thread of its own, and the caller's
thread stays free for the env.

While it runs it holds its variables' locks, and perhaps TensorFlow's pool. It ends when it is told
to, when it has waited a moment, and every so often. So whoever else wants a variable is at worst
delayed, and always meets its latest value.
"""

from __future__ import annotations

import atexit
import collections
import contextlib
import functools
import gc
import itertools
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Array, Tensor
from tfagents_lite.ops import custom_call
from tfagents_lite.ops.control import while_loop
from tfagents_lite.ops.custom_call import view

PATIENCE = 0.004  # Seconds. A launch is a small part of any longer step.
LONGEST_STAY = 0.1  # Seconds.
_FEWEST_SKIPPED, _MOST_SKIPPED = 4, 1000
_END = -1  # In place of a function's number.
_TURN = (2,), np.int32  # The program's number, and that of the function that is to run.
_RECEIVE, _REPLY = "tfagents_lite_receive", "tfagents_lite_reply"


class _Call:
    __slots__ = ("answer", "answered", "arguments", "function")

    def __init__(self, function: int, arguments: Sequence[Array]) -> None:
        self.function, self.arguments, self.answered = function, arguments, threading.Lock()
        self.answer: Any = None
        self.answered.acquire()


class _Calls:
    """A queue whose wait makes no object, such as an exception, that could start the collector."""

    def __init__(self) -> None:
        self._waiting, self._bell = collections.deque[_Call](), threading.Lock()

    def put_quietly(self, call: _Call) -> None:
        self._waiting.append(call)

    def put(self, call: _Call) -> None:
        self._waiting.append(call)
        with contextlib.suppress(RuntimeError):  # It has been rung already.
            self._bell.release()

    def get(self, seconds: float = -1) -> _Call | None:
        while not self._waiting:
            if not self._bell.acquire(True, seconds):
                return None
        return self._waiting.popleft()


class _Backoff:
    """A wait in vain may have held someone up, so ever more of the next ones are skipped."""

    def __init__(self) -> None:
        self._to_skip, self._penalty = 0, _FEWEST_SKIPPED

    def take(self, calls: _Calls) -> _Call | None:
        if self._to_skip:
            self._to_skip -= 1
            return None
        if call := calls.get(PATIENCE):
            self._penalty -= self._penalty > _FEWEST_SKIPPED
        else:
            self._to_skip, self._penalty = self._penalty, min(2 * self._penalty, _MOST_SKIPPED)
        return call


class _Signature:
    """The places, shapes and dtypes of a function's buffers, and how the wait after it has gone."""

    def __init__(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        def layout(tensors: Sequence[Any], start: int) -> list[tuple[int, tuple[int, ...], Any]]:
            return [
                (i, tuple(x.shape), x.dtype.as_numpy_dtype) for i, x in enumerate(tensors, start)
            ]

        self.inputs = [x for x in layout(inputs, 0) if 0 not in x[1]]
        self.outputs, self.backoff = layout(outputs, 1), _Backoff()  # They follow the turn.


class _Server:
    """What a `Resident`'s thread and XLA's threads see of it."""

    def __init__(self, launch: Callable[..., Any], signatures: dict[int, _Signature]) -> None:
        self._calls, self._called = _Calls(), False
        self._deferred: list[_Call] = []  # Until it is known that they did not fail.
        self._launch, self._signatures = launch, signatures
        self._call: _Call | None = None  # Taken, and not yet answered.
        self._closing, self._deadline, self._number = _Call(_END, ()), 0.0, next(_numbers)
        self.thread = threading.Thread(target=self._serve, name="xla", daemon=True)
        _servers[self._number] = self
        self.thread.start()

    def _serve(self) -> None:
        while (call := self._call or self._calls.get()) and call is not self._closing:
            self._call, self._deadline = call, time.monotonic() + LONGEST_STAY
            if call.function == _END:
                self._answer(None)
                continue
            try:
                self._launch(np.array([self._number, call.function], np.int32))
            except Exception as error:
                self._answer(error)
        del _servers[self._number]

    def _answer(self, answer: Any) -> None:
        if call := self._call:
            self._call, call.answer = None, answer
            call.answered.release()

    def receive(self, _: Any, wanted: Any) -> None:
        assert self._call
        arguments = self._call.arguments
        for i, shape, dtype in self._signatures[self._call.function].inputs:
            view(wanted, i, shape, dtype)[...] = arguments[i]

    def reply(self, given: Any, wanted: Any) -> None:
        assert self._call
        signature, turn = self._signatures[self._call.function], view(wanted, 0, *_TURN)
        staying = time.monotonic() < self._deadline
        self._answer([view(given, i, shape, dtype).copy() for i, shape, dtype in signature.outputs])
        self._call = call = signature.backoff.take(self._calls) if staying else None
        turn[0], turn[1] = self._number, call.function if call else _END

    def ask(self, call: _Call) -> Any:
        """The collector is off meanwhile. A finalizer that ran inside the program and wanted one of
        its variables would wait for ever."""
        if sys.is_finalizing() or not self.thread.is_alive():
            raise UsageError(
                "An agent cannot train in a forked process, or once Python is shutting down. Make "
                "it in that process, with multiprocessing's spawn method."
            )
        self._called, collecting = True, gc.isenabled()
        calls, self._deferred = [*self._deferred, call], []
        try:
            if collecting:
                gc.disable()
            self._calls.put(call)
            call.answered.acquire()
        finally:
            if collecting:
                gc.enable()
        for made in calls:
            if isinstance(made.answer, Exception):
                raise made.answer
        return call.answer

    def defer(self, call: _Call) -> None:
        self._called = True
        self._deferred.append(call)
        self._calls.put_quietly(call)

    def end(self) -> None:
        call = _Call(_END, ())  # First, since making it may start the collector, and so `close`.
        if self._called:
            self.ask(call)
            self._called = False

    def close(self) -> None:
        self._called = False
        self._calls.put(self._closing)


_servers: dict[int, _Server] = {}
_numbers = itertools.count()
_exiting = threading.Event()


def _end_all() -> None:
    for server in list(_servers.values()):
        server.end()


@atexit.register
def _on_exit() -> None:
    """XLA must not call a Python that is shutting down. Other exit handlers may still follow."""
    _exiting.set()
    _end_all()


if hasattr(os, "register_at_fork"):  # A child would inherit the locks, and nobody to free them.
    os.register_at_fork(before=_end_all)


@functools.cache
def available() -> bool:
    """Whether this build of TensorFlow lets XLA call Python."""

    def handler(method: Callable[..., None]) -> custom_call.Handler:
        return lambda given, wanted: method(_servers[view(given, 0, *_TURN)[0]], given, wanted)

    methods = {_RECEIVE: _Server.receive, _REPLY: _Server.reply}
    return all(custom_call.register(name, handler(x)) for name, x in methods.items())


class Resident:
    """Functions from arrays to lists of arrays, which may read and change variables on the CPU.

    Args:
        functions: Each comes with a function that gives its arguments' specs, once those before it
            have been traced.
        trace: Makes one XLA program of a function and its specs.

    Raises:
        custom_call.Unfit: If a shape or a dtype cannot be passed.
    """

    def __init__(
        self,
        functions: Sequence[tuple[Callable[..., list[Tensor]], Callable[[], list[Any]]]],
        trace: Callable[..., Any],
    ) -> None:
        signatures, spec = dict[int, _Signature](), tf.TensorSpec(*_TURN)

        def answer(index: int, turn: Tensor) -> tuple[Tensor, ...]:
            function, specs = functions[index][0], functions[index][1]()
            results = function(*custom_call.call(_RECEIVE, [turn], specs))
            following = custom_call.call(_REPLY, [turn, *results], [spec])
            signatures[index] = _Signature(specs, results)
            return tuple(following)

        def answer_while_asked(index: int, turn: Tensor) -> Tensor:
            """A loop, since with `tf.cond` XLA would copy the variables."""
            return while_loop(lambda x: x[1] == index, functools.partial(answer, index), (turn,))[0]

        def answer_each(turn: Tensor) -> tuple[Tensor]:
            for index in range(len(functions)):
                turn = answer_while_asked(index, turn)
            return (turn,)

        def program(turn: Tensor) -> list[Tensor]:
            return list(while_loop(lambda x: x[1] != _END, answer_each, (turn,)))

        self._server = _Server(trace(program, spec), signatures)
        weakref.finalize(self, self._server.close).atexit = False

    def __call__(self, function: int, *arguments: Array) -> list[Array]:
        answer = self._server.ask(_Call(function, arguments))
        if _exiting.is_set():
            self.end()
        return answer

    def defer(self, function: int, *arguments: Array) -> None:
        """A call with no answer, made before the next one or the `end`. It saves a hand-over."""
        self._server.defer(_Call(function, arguments))

    def end(self) -> None:
        """Frees the variables now. The next call starts the program again."""
        self._server.end()
