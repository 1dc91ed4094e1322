"""Encodes the steps that go between the trainer and its env workers.

Arrays go as bytes. Pickling a step's few small arrays takes as long as a MuJoCo step does.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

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
