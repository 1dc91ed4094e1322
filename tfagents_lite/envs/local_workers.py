"""Env workers that are processes on this machine.

Every message over a worker's pipe starts with a notice of two bytes. An ordinary step sends only
the notice, and its actions and results are in shared memory. Pickling them would make a step of a
quick simulator, such as MuJoCo, take about half as long again.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import psutil

from tfagents_lite.core.children import Child, Failure, Lost, Parcel, send
from tfagents_lite.core.hangs import STOP_SIGNALS, calls_env
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.core.types import Array, Step
from tfagents_lite.core.waiting import Watch, current_core
from tfagents_lite.envs.group import EnvGroup
from tfagents_lite.envs.wire import SharedStep, StepMemory
from tfagents_lite.envs.workers import CLOSING_SECONDS, EnvWorkers, GroupServer


def _end_with_parent() -> None:
    """Kills this worker and its subprocesses once the parent has exited, even if an env hangs."""
    parent: Any = multiprocessing.parent_process()
    parent.join()
    time.sleep(CLOSING_SECONDS)
    # Block new subprocesses. On Windows the children die first, and an env could restart one.
    sys.addaudithook(lambda event, _: event == "subprocess.Popen" and threading.Event().wait())
    _kill(os.getpid())


def _kill(pid: int) -> None:
    """Kills a worker and its subprocesses: one by one on Windows, which cannot kill a group."""
    with contextlib.suppress(OSError, psutil.Error):
        if os.name == "posix":
            os.killpg(pid, signal.SIGKILL)
            return
        worker = psutil.Process(pid)
        family = [worker, *worker.children(recursive=True)]
        for process in reversed(family) if pid == os.getpid() else family:
            with contextlib.suppress(psutil.Error):
                process.kill()


class _Line:
    """One end of a worker's pipe. The message None stands for a step in shared memory.

    A notice says whether a pickled message follows, and on which core its sender ran. A process
    polls for the next notice only from another core, so that it takes no time from the sender.

    Attributes:
        others_core: The core from which the other end last sent.
    """

    def __init__(self, pipe: Any) -> None:
        self._pipe, self._watch, self.others_core = pipe, Watch(pipe), -1
        self._awaiting = False  # Whether the other end has yet to answer.
        self._write, self._read = pipe.send_bytes, pipe.recv_bytes
        if os.name == "posix":  # The pipe is a socket, and its own methods take longer.
            self._write = lambda notice: os.write(pipe.fileno(), notice)
            self._read = lambda: os.read(pipe.fileno(), 2)

    def send(self, message: Any) -> None:
        if self._awaiting:  # A Ctrl-C ended the wait, and that answer must not pass for this one's.
            self.receive()
        self._awaiting = True
        try:
            self._write(bytes((message is not None, current_core() % 256)))
        except ConnectionError:  # `receive` reports it.
            return
        if message is not None:
            send(self._pipe, message)

    def receive(self) -> Any:
        if self.others_core != current_core() % 256:
            self._watch()
        try:
            if notice := self._read():
                self._awaiting = False
                pickled, self.others_core = notice
                return self._pipe.recv() if pickled else None
        except (EOFError, ConnectionError):
            pass
        return Failure(Lost("Its process died."))


def _serve(pipe: Any, build: Parcel, indices: range, seed: int, memory: StepMemory) -> None:
    # The trainer handles signals and then closes the pipe, which also happens if it is killed.
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)  # Unlike SIG_IGN, subprocesses do not inherit this.
    if os.name == "posix":
        os.setpgid(0, 0)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    line, shared = _Line(pipe), SharedStep(memory, indices)
    with contextlib.closing(GroupServer(build, indices, seed)) as server:
        while not isinstance(call := line.receive(), Failure):
            line.send(server.answer(*call) if call else server.step_in_place(shared))


class LocalEnvWorkers(EnvWorkers):
    """`EnvWorkers` that are child processes. `spaces` are those of the groups from `build`."""

    def __init__(
        self, build: Callable[[range], EnvGroup], size: int, count: int, seed: int, spaces: Spaces
    ) -> None:
        self._memory, self._processes = StepMemory.of(spaces, size), list[Child]()
        self._shared = SharedStep(self._memory, range(size))
        super().__init__(build, size, count, seed)

    def _start(self, build: Parcel, indices: range, seed: int) -> _Line:
        self._processes.append(Child(_serve, build, indices, seed, self._memory, daemon=True))
        return _Line(self._processes[-1].pipe)

    def step(self, actions: Array, among: Array | None = None) -> Step:
        usual = self._shared.actions
        if among is None and actions.dtype == usual.dtype and actions.shape == usual.shape:
            usual[...] = actions
            return self._step_in_place()
        return super().step(actions, among)

    @calls_env
    def _step_in_place(self) -> Step:
        lines, own = self._children, current_core() % 256
        for line in lines:
            if line.others_core != own:
                line.send(None)
        for line in lines:  # These go last, since one may take this core as soon as it wakes.
            if line.others_core == own:
                line.send(None)
        if any(failures := [line.receive() for line in lines]):
            self._checked(failures)
        return self._shared.read()

    def close(self) -> None:
        for child in self._processes:
            child.pipe.close()
        deadline = time.monotonic() + CLOSING_SECONDS
        for child in self._processes:
            child.process.join(max(deadline - time.monotonic(), 0))
            if child.process.pid and child.process.is_alive():
                _kill(child.process.pid)
            child.close(0)
