"""Spreads an `EnvGroup` of slow envs over workers, on this machine or on others."""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tfagents_lite.core.children import Failure, Lost, Parcel, checked
from tfagents_lite.core.errors import TrainingError
from tfagents_lite.core.hangs import calls_env
from tfagents_lite.core.hardware import share_gpu_memory
from tfagents_lite.core.surroundings import seed_globally
from tfagents_lite.core.types import Array, Step
from tfagents_lite.envs import wire
from tfagents_lite.envs.checks import failure
from tfagents_lite.envs.group import EnvGroup

CLOSING_SECONDS = 3.0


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

    def step_in_place(self, shared: wire.SharedStep) -> Failure | None:
        """Takes the actions from `shared`, and writes the step there."""
        assert self._group
        try:
            shared.write(self._group.step(shared.actions))
        except Exception as error:
            return Failure.of(error, failure)
        return None

    def close(self) -> None:
        if self._group:
            self._group.close()


class EnvWorkers(abc.ABC):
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

    @abc.abstractmethod
    def _start(self, build: Parcel, indices: range, seed: int) -> Any:
        """Returns a worker, which has the `send` and `receive` of a `Child`."""

    @calls_env
    def _call(self, method: str, arguments: Sequence[tuple]) -> list[Any]:
        children = self._children[: len(arguments)]
        if self._starting:
            self._starting = False
            self._answers(self._children)
        for child, args in zip(children, arguments, strict=True):
            child.send((method, args))
        return self._answers(children)

    def _answers(self, children: list[Any]) -> list[Any]:
        return self._checked([child.receive() for child in children])

    def _checked(self, answers: list[Any]) -> list[Any]:
        """Raises the first failure. All answers must have been read, or the next would be stale."""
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

    @abc.abstractmethod
    def close(self) -> None:
        """Closes the envs and ends the workers."""
