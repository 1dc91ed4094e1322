"""Spreads an `EnvGroup` of slow envs over worker processes."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import CloudpickleWrapper

from tfagents_lite.core.errors import TrainingError, UsageError
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.core.types import Array, Step
from tfagents_lite.envs.group import EnvGroup


class WorkerTraceback(Exception):
    """Carries the text of a traceback from a worker."""


def keep_private(pipe: Any) -> None:
    """A program that an env starts would hold the pipe open, and so hide this process's death."""
    if os.name == "posix":
        os.set_inheritable(pipe.fileno(), False)


def _serve(pipe: Any, make: Any, spaces: Spaces, indices: range) -> None:
    # The trainer handles signals and then closes the pipe, which also happens if it is killed.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    keep_private(pipe)
    group = EnvGroup(make.fn, spaces, indices)
    with contextlib.closing(group), contextlib.suppress(EOFError, ConnectionError):
        while True:
            method, args = pipe.recv()
            try:
                answer: tuple[Any, str | None] = (getattr(group, method)(*args), None)
            except UsageError as error:
                answer = (error, None)
            except Exception as error:
                answer = (str(error), "".join(traceback.format_exception(error.__cause__ or error)))
            pipe.send(answer)


def _join(steps: Sequence[Step]) -> Step:
    observation = {
        k: np.concatenate([s.observation[k] for s in steps]) for k in steps[0].observation
    }
    return Step(observation, *(np.concatenate([s[i] for s in steps]) for i in range(1, 5)))


class EnvWorkers:
    """An `EnvGroup` in several processes. Results do not depend on how many."""

    def __init__(
        self, make: Callable[[int], gym.Env], spaces: Spaces, size: int, count: int
    ) -> None:
        context = multiprocessing.get_context("spawn")  # A fork after TensorFlow starts can hang.
        self._shares = [
            range(p[0], p[-1] + 1) for p in np.array_split(range(size), min(count, size))
        ]
        self._pipes, self._processes = [], []
        for share in self._shares:
            ours, theirs = context.Pipe()
            args = (theirs, CloudpickleWrapper(make), spaces, share)  # type: ignore[arg-type]
            process = context.Process(target=_serve, args=args, daemon=True)
            process.start()
            theirs.close()
            self._pipes.append(ours)
            self._processes.append(process)

    def _call(self, method: str, arguments: Sequence[tuple]) -> list[Any]:
        pipes = self._pipes[: len(arguments)]
        try:
            for pipe, args in zip(pipes, arguments, strict=True):
                pipe.send((method, args))
            answers = [pipe.recv() for pipe in pipes]
        except (EOFError, ConnectionError):
            raise TrainingError(
                "an env worker died. Use --env_workers=0 to see why; a script that trains with "
                "workers needs `if __name__ == '__main__':`."
            ) from None
        for value, failure in answers:
            if isinstance(value, UsageError):
                raise value
            if failure:
                raise TrainingError(value) from WorkerTraceback(failure)
        return [value for value, _ in answers]

    def _all(self, method: str, *args: Any) -> list[Any]:
        return self._call(method, [args] * len(self._pipes))

    def reset(self, seed: int) -> Step:
        return _join(self._all("reset", seed))

    def abandon(self) -> None:
        self._all("abandon")

    def step(self, actions: Array) -> Step:
        return _join(self._call("step", [(actions[s.start : s.stop],) for s in self._shares]))

    def drain_info(self) -> dict[str, list[float]]:
        merged: dict[str, Any] = {}
        for info in self._all("drain_info"):
            for name, tally in info.items():
                merged[name] = np.add(merged.get(name, 0.0), tally)
        return merged

    def snapshot(self) -> dict[str, Array]:
        return {name: array for part in self._all("snapshot") for name, array in part.items()}

    def replay(self, arrays: Mapping[str, Array]) -> Step | None:
        steps = self._all("replay", dict(arrays))
        return _join(steps) if all(steps) else None

    def render(self) -> Array | None:
        return self._call("render", [()])[0]

    def close(self) -> None:
        for pipe in self._pipes:
            pipe.close()
        for process in self._processes:
            process.join(5)
            process.kill()
            process.join()
