"""Spreads an `EnvGroup` of slow envs over worker processes."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import psutil

from tfagents_lite.core.children import Child, Failure, Lost, Parcel, checked, send
from tfagents_lite.core.errors import TrainingError
from tfagents_lite.core.hangs import STOP_SIGNALS, calls_env
from tfagents_lite.core.hardware import share_gpu_memory
from tfagents_lite.core.surroundings import seed_globally
from tfagents_lite.core.types import Array, Step
from tfagents_lite.core.waiting import Watch
from tfagents_lite.envs import wire
from tfagents_lite.envs.checks import failure
from tfagents_lite.envs.group import EnvGroup

CLOSING_SECONDS = 3.0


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


class GroupServer:
    """A worker's share of the envs, which are made at the first call."""

    def __init__(self, build: Parcel, indices: range, seed: int) -> None:
        share_gpu_memory()
        seed_globally(seed)
        self._build, self._indices = build, indices
        self._group: EnvGroup | None = None

    def answer(self, method: str, args: tuple) -> Any:
        """Calls a method of the group. Steps and actions are in the form that `wire` gives them."""
        try:
            self._group = self._group or self._build.open()(self._indices)
            if method == "step":
                args = wire.joined(args[:1]), *args[1:]
            result = getattr(self._group, method)(*args)
            return wire.raw_step(result) if isinstance(result, Step) else result
        except Exception as error:
            return Failure.of(error, failure)

    def close(self) -> None:
        if self._group:
            self._group.close()


def _serve(pipe: Any, build: Parcel, indices: range, seed: int) -> None:
    # The trainer handles signals and then closes the pipe, which also happens if it is killed.
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)  # Unlike SIG_IGN, subprocesses do not inherit this.
    if os.name == "posix":
        os.setpgid(0, 0)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    server, watch = GroupServer(build, indices, seed), Watch(pipe)
    with contextlib.closing(server), contextlib.suppress(EOFError, ConnectionError):
        while True:
            watch()
            send(pipe, server.answer(*pipe.recv()))


class EnvWorkers:
    """An `EnvGroup` split over processes. Results do not depend on the number of processes."""

    @property
    def cuts(self) -> int:
        """How often a lost worker has cut episodes short. Here, losing one ends the run."""
        return 0

    def __init__(
        self, build: Callable[[range], EnvGroup], size: int, count: int, seed: int
    ) -> None:
        self._shares = [
            range(p[0], p[-1] + 1) for p in np.array_split(range(size), min(count, size))
        ]
        parcel = Parcel(build)
        self._children = [self._start(parcel, own, seed) for own in self._shares]
        for child in self._children:
            # Any first call makes the worker build its envs, while the caller goes on.
            child.send(("successes", ()))
        self._starting = True

    def _start(self, build: Parcel, indices: range, seed: int) -> Any:
        return Child(_serve, build, indices, seed, daemon=True)

    @calls_env
    def _call(self, method: str, arguments: Sequence[tuple]) -> list[Any]:
        children = self._children[: len(arguments)]
        if self._starting:
            self._starting = False
            self._answers(self._children)
        for child, args in zip(children, arguments, strict=True):
            child.send((method, args))
        return self._answers(children)

    def _answers(self, children: list[Child]) -> list[Any]:
        answers = [child.receive() for child in children]  # All are read before any is raised.
        try:
            return list(map(checked, answers))
        except Lost:
            raise TrainingError(
                "an env worker died. Use --env_workers=0 to see why; a script that trains with "
                "workers needs `if __name__ == '__main__':`."
            ) from None

    def _all(self, method: str, *args: Any) -> list[Any]:
        return self._call(method, [args] * len(self._children))

    def reset(self, seed: int) -> Step:
        return wire.joined_step(self._all("reset", seed))

    def abandon(self) -> None:
        self._all("abandon")

    def step(self, actions: Array, among: Array | None = None) -> Step:
        rows = (slice(share.start, share.stop) for share in self._shares)
        each = [(wire.raw(actions[own]), None if among is None else among[own]) for own in rows]
        return wire.joined_step(self._call("step", each))

    def infos(self) -> list[Any]:
        return [info for part in self._all("infos") for info in part]

    def successes(self) -> Array:
        return np.concatenate(self._all("successes"))

    def drain_info(self) -> dict[str, list[float]]:
        merged: dict[str, Any] = {}
        for info in self._all("drain_info"):
            for name, tally in info.items():
                merged[name] = np.add(merged.get(name, 0.0), tally)
        return merged

    def get_state(self) -> dict[str, Array]:
        return {name: array for part in self._all("get_state") for name, array in part.items()}

    def replay(self, arrays: Mapping[str, Array]) -> Step | None:
        steps = self._all("replay", dict(arrays))
        return wire.joined_step(steps) if all(steps) else None

    def render(self) -> Array | None:
        return self._call("render", [()])[0]

    def close(self) -> None:
        for child in self._children:
            child.pipe.close()
        deadline = time.monotonic() + CLOSING_SECONDS
        for child in self._children:
            child.process.join(max(deadline - time.monotonic(), 0))
            if child.process.pid and child.process.is_alive():
                _kill(child.process.pid)
            child.close(0)
