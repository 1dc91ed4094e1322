"""Turns raw observations into what a torso reads. It is all part of the export."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from tfagents_lite.envs.spaces import MASK, Field, Spaces, one_hots
from tfagents_lite.lazy import tf
from tfagents_lite.networks.moments import Moments
from tfagents_lite.ops.control import fuse
from tfagents_lite.types import Tensor


def as_picture(field: Field, x: Tensor) -> Tensor:
    """[N, H, W, C] floats, in [0, 1] if the space is bounded, from a batch [..., *field.shape]."""
    x = tf.reshape(x, [-1, *field.shape])
    if len(field.shape) == 2:
        x = x[..., None]
    elif len(field.shape) == 4:
        frames, height, width, channels = field.shape
        x = tf.reshape(tf.transpose(x, [0, 2, 3, 1, 4]), [-1, height, width, frames * channels])
    elif field.channels_first:
        x = tf.transpose(x, [0, 2, 3, 1])
    return tf.cast(x, tf.float32) * (1 / field.scale)


def _code(field: Field, x: Tensor) -> Tensor:
    if field.kind in ("image", "grid"):
        return fuse(lambda: as_picture(field, x))
    if field.kind == "category":
        indices = tf.cast(tf.reshape(x, [-1, len(field.sizes)]), tf.int64)
        return one_hots(indices - np.array(field.starts, np.int64), field.sizes)
    return tf.cast(tf.reshape(x, [-1, *(field.shape or (1,))]), tf.float32)


class Inputs:
    """Scales pictures, one-hot codes categories and, if asked, standardizes vectors and grids."""

    def __init__(self, spaces: Spaces, normalize: bool) -> None:
        self.fields = [field for field in spaces.fields if field.name != MASK]
        self._moments: dict[str, Moments] = {}
        for field in self.fields if normalize else ():
            if field.kind in ("vector", "grid"):
                shape = tuple(_code(field, np.zeros(field.shape, field.dtype)).shape[1:])
                self._moments[field.name] = Moments(shape[-1:] if field.kind == "grid" else shape)
        self.variables = {
            f"{name}/{key}": variable
            for name, moments in self._moments.items()
            for key, variable in moments.variables.items()
        }

    def __call__(self, observation: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """float32 tensors, with all leading axes merged into one."""
        coded = {field.name: _code(field, observation[field.name]) for field in self.fields}
        return coded | {name: m.standardize(coded[name]) for name, m in self._moments.items()}

    def update(self, observation: Mapping[str, Tensor], total: Callable[[Tensor], Tensor]) -> None:
        for field in self.fields:
            if field.name in self._moments:
                self._moments[field.name].update(_code(field, observation[field.name]), 1.0, total)
