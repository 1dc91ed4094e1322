"""An XLA program that keeps running between calls from Python.

Launching an XLA program takes several times as long as a small network's update. So this program is
a loop that waits for a call, answers it, and waits again. The loop runs on another thread, and the
caller's thread stays free for the env.

While the program runs, it holds its variables' locks, and perhaps TensorFlow's thread pool. It ends
on request, after `PATIENCE` without a call, and after `LONGEST_STAY`. So other code that needs a
variable is at worst delayed, and always sees the latest value.
"""

from __future__ import annotations

import atexit
import collections
import ctypes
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
from tfagents_lite.core.waiting import Backoff, SharedCore
from tfagents_lite.ops import custom_call
from tfagents_lite.ops.control import while_loop
from tfagents_lite.ops.custom_call import Views
from tfagents_lite.ops.execution import Traced

PATIENCE = 0.004  # Seconds to wait for a call. A launch is a small part of any longer step.
LONGEST_STAY = 0.1  # Seconds after which the program ends, even if calls keep coming.
_END = -1  # The function number that tells the program to end.
_COMPILE = -2  # A request to launch the program only so that it is compiled.
_TURN = (2,), np.int32  # The program's number, and that of the function that is to run.
_RECEIVE, _REPLY, _PROBE = (f"tfagents_lite_{name}" for name in ("receive", "reply", "probe"))


class _Call:
    __slots__ = ("answer", "answered", "arguments", "function")

    def __init__(self, function: int, arguments: Sequence[Array]) -> None:
        self.function, self.arguments, self.answered = function, arguments, threading.Lock()
        self.answer: Any = None
        self.answered.acquire()


class _Calls:
    """A queue of calls. Waiting allocates no object that could trigger garbage collection."""

    def __init__(self) -> None:
        self._waiting, self._bell = collections.deque[_Call](), threading.Lock()

    def put_quietly(self, call: _Call) -> None:
        self._waiting.append(call)

    def put(self, call: _Call) -> None:
        self._waiting.append(call)
        try:  # noqa: SIM105, since `suppress` is slower and this runs at every step.
            self._bell.release()
        except RuntimeError:  # The lock was already released.
            pass

    def get(self, seconds: float = -1) -> _Call | None:
        while not self._waiting:
            if not self._bell.acquire(True, seconds):
                return None
        return self._waiting.popleft()


class _Signature:
    """The buffers of a function's two custom calls, and the backoff after it has answered.

    The first of each list of buffers holds the turn. A wait that times out may have blocked other
    code, so the next few are skipped.
    """

    def __init__(self, turn: Any, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        self.inputs, self.outputs = Views([turn, *inputs]), Views([turn, *outputs])
        self.following, self.backoff = Views([turn]), Backoff()
        self.not_empty = [i for i, x in enumerate(inputs) if x.shape.num_elements()]


class _Server:
    """The thread that runs a `Resident`'s program, and the state shared with XLA's threads."""

    def __init__(self, launch: Callable[..., Any], signatures: dict[int, _Signature]) -> None:
        self._calls, self._called, self._core = _Calls(), False, SharedCore()
        self._deferred: list[_Call] = []  # Deferred calls, kept until they are checked for errors.
        self._launch, self._signatures, self._launched = launch, signatures, False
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
            compiling, self._launched = call.function == _COMPILE, True
            try:
                self._launch(np.array([self._number, _END if compiling else call.function], "i4"))
                if compiling:
                    self._answer(None)
            except Exception as error:
                self._answer(error)
            self._core.free_helper()
        del _servers[self._number]

    def _answer(self, answer: Any) -> None:
        if call := self._call:
            self._call, call.answer = None, answer
            call.answered.release()

    def receive(self, _: list[int], wanted: list[int]) -> None:
        assert self._call
        arguments, signature = self._call.arguments, self._signatures[self._call.function]
        buffers = signature.inputs.at(wanted)
        buffers[0][0] = self._number
        for i in signature.not_empty:
            buffers[i + 1][...] = arguments[i]

    def reply(self, given: list[int], wanted: list[int]) -> None:
        assert self._call
        signature = self._signatures[self._call.function]
        turn = signature.following.at(wanted)[0]
        self._core.tie_helper()
        staying = time.monotonic() < self._deadline
        self._answer([x.copy() for x in signature.outputs.at(given)[1:]])
        call = signature.backoff.attempt(self._calls.get, PATIENCE) if staying else None
        self._call = call
        turn[0], turn[1] = self._number, call.function if call else _END

    def ask(self, call: _Call) -> Any:
        """Sends a call to the program and waits for the answer, with garbage collection off.

        A finalizer that ran inside the program and needed one of its variables would deadlock.
        """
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
            self._core.wait(call.answered)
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

    def start_compiling(self) -> bool:
        if self._launched or self._called:
            return False
        self._called, call = True, _Call(_COMPILE, ())
        self._deferred.append(call)
        self._calls.put(call)
        return True

    def end(self) -> None:
        call = _Call(_END, ())  # Made first, since allocating may trigger the GC, and so `close`.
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
    """Ends all programs, since XLA must not call Python while the interpreter shuts down.

    Other exit handlers may still make calls after this one.
    """
    _exiting.set()
    _end_all()


if hasattr(os, "register_at_fork"):  # A forked child would inherit locks that no thread releases.
    os.register_at_fork(before=_end_all)


@functools.cache
def available() -> bool:
    """Whether this build of TensorFlow lets XLA call Python. A tiny program tries it."""

    def handler(method: Callable[..., None]) -> custom_call.Handler:
        number = ctypes.c_int32.from_address  # It is the first entry of the turn.
        return lambda given, wanted: method(_servers[number(given[0]).value], given, wanted)

    methods = {_RECEIVE: _Server.receive, _REPLY: _Server.reply}
    handlers = {name: handler(x) for name, x in methods.items()} | {_PROBE: lambda *_: None}
    if not all(custom_call.register(*entry) for entry in handlers.items()):
        return False
    try:
        Traced(lambda: custom_call.call(_PROBE, [], [tf.TensorSpec([1])]), [], xla=True)()
    except Exception:
        return False
    return True


class Resident:
    """Runs functions inside one long-lived XLA program on the CPU.

    Each function maps arrays to a list of arrays, and may read and change variables.

    Args:
        functions: Pairs of a function and a callable that returns its argument specs. The callable
            runs after the earlier functions have been traced.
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
            # The turn passes through both calls. Otherwise XLA may reply before it has received,
            # if the results do not depend on the arguments.
            turn, *arguments = custom_call.call(_RECEIVE, [turn], [spec, *specs])
            results = function(*arguments)
            following = custom_call.call(_REPLY, [turn, *results], [spec])
            signatures[index] = _Signature(spec, specs, results)
            return tuple(following)

        def answer_while_asked(index: int, turn: Tensor) -> Tensor:
            """Loops while function `index` is requested. `tf.cond` would copy the variables."""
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
        """Queues a call that needs no result, to run before the next call or `end`.

        Deferring saves one switch between threads.
        """
        self._server.defer(_Call(function, arguments))

    def start_compiling(self) -> bool:
        """Has the program compiled in the background. Returns False if that is already done."""
        return self._server.start_compiling()

    def end(self) -> None:
        """Ends the program now, which unlocks its variables. The next call starts it again."""
        self._server.end()
