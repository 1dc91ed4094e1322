"""Encodes the steps that go between the trainer and its env workers.

Arrays go as bytes or through shared memory. Pickling a step's few small arrays takes as long as a
MuJoCo step does.
"""

from __future__ import annotations

import math
import multiprocessing
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.core.spaces import Spaces
from tfagents_lite.core.types import Array, Step

Raw = tuple[str, tuple[int, ...], bytes]  # An array's dtype, shape and contents.
RawStep = tuple[list[str], list[Raw]]  # Observation names; observation arrays, then the others.


def raw(x: Array) -> Raw:
    return x.dtype.str, x.shape, x.tobytes()


def joined(parts: Sequence[Raw]) -> Array:
    """Decodes raw arrays and concatenates them along the first axis."""
    dtypes, shapes, contents = zip(*parts, strict=True)
    shape = sum(shape[0] for shape in shapes), *shapes[0][1:]
    return np.ndarray(shape, dtypes[0], bytearray().join(contents))


def raw_step(step: Step) -> RawStep:
    return list(step.observation), list(map(raw, (*step.observation.values(), *step[1:5])))


def joined_step(parts: Sequence[RawStep]) -> Step:
    names, arrays = parts[0][0], list(map(joined, zip(*(x for _, x in parts), strict=True)))
    return Step(dict(zip(names, arrays, strict=False)), *arrays[len(names) :])


class StepMemory(NamedTuple):
    """Shared memory for a batch's actions and its step, which a new process can be given."""

    names: list[str]  # The observation's.
    blocks: list[tuple[tuple[int, ...], Any, Any]]  # Each array's shape, dtype and memory.

    @classmethod
    def of(cls, spaces: Spaces, size: int) -> StepMemory:
        kinds = [(spaces.actions.shape, spaces.actions.dtype)]
        kinds += [(field.shape, field.dtype) for field in spaces.fields]
        blocks = []
        for shape, dtype in (*kinds, ((), "float32"), *[((), "bool")] * 3):
            count = size * math.prod(shape) * np.dtype(dtype).itemsize
            blocks.append(((size, *shape), dtype, multiprocessing.RawArray("B", count)))
        return cls([field.name for field in spaces.fields], blocks)


class SharedStep:
    """Some envs' rows of a `StepMemory`. Only the process whose turn it is may use them."""

    def __init__(self, memory: StepMemory, envs: range) -> None:
        arrays = (np.ndarray(*block)[envs.start : envs.stop] for block in memory.blocks)
        self.actions, *seen, self._reward, self._first, self._last, self._terminal = arrays
        self._seen = dict(zip(memory.names, seen, strict=True))

    def write(self, step: Step) -> None:
        for name, x in self._seen.items():
            x[...] = step.observation[name]
        self._reward[...], self._first[...], self._last[...], self._terminal[...] = step[1:5]

    def read(self) -> Step:
        seen = {name: x.copy() for name, x in self._seen.items()}
        flags = self._first.copy(), self._last.copy(), self._terminal.copy()
        return Step(seen, self._reward.copy(), *flags)
