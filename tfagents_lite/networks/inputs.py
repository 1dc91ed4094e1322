"""Turns raw observations into what a torso reads. It is all part of the export."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import numpy as np

from tfagents_lite.core.actions import one_hots
from tfagents_lite.core.config import Config
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.spaces import ACHIEVED, DESIRED, Field, Spaces
from tfagents_lite.core.types import Tensor
from tfagents_lite.networks.moments import RunningMeanStd, moments_for
from tfagents_lite.ops.control import jit

_CENTERED_GAIN = 4.0


def as_picture(field: Field, x: Tensor) -> Tensor:
    """[N, H, W, C] floats, in [0, 1] if the space is bounded, from a batch [..., *field.shape]."""
    x = tf.reshape(x, [-1, *field.shape])
    if len(field.shape) == 2:
        x = x[..., None]
    elif field.channels_first:
        x = tf.transpose(
            tf.reshape(x, [-1, math.prod(field.shape[:-2]), *field.shape[-2:]]), [0, 2, 3, 1]
        )
    elif len(field.shape) == 4:
        frames, height, width, channels = field.shape
        x = tf.reshape(tf.transpose(x, [0, 2, 3, 1, 4]), [-1, height, width, frames * channels])
    return tf.cast(x, tf.float32) * (1 / field.scale)


def code(field: Field, x: Tensor) -> Tensor:
    """float32, with all leading axes merged: a picture, one-hot codes or the numbers themselves."""
    if field.kind in ("image", "grid"):
        return jit(lambda: as_picture(field, x))
    if field.kind == "category":
        indices = tf.cast(tf.reshape(x, [-1, len(field.sizes)]), tf.int64)
        return one_hots(indices - np.array(field.starts, np.int64), field.sizes)
    x = tf.cast(tf.reshape(x, [-1, *(field.shape or (1,))]), tf.float32)
    return x if field.scale == 1 else x * (1 / field.scale)


def decode(field: Field, x: Tensor) -> Tensor:
    """The observation nearest to `x`, which is laid out as `code` gives it."""
    if field.kind == "category":
        choices = [tf.argmax(part, -1) for part in tf.split(x, field.sizes, -1)]
        return tf.reshape(
            tf.cast(tf.stack(choices, -1) + field.starts, field.dtype), [-1, *field.shape]
        )
    x = x if field.scale == 1 else tf.minimum(x, 1.0) * field.scale
    if field.kind in ("image", "grid"):
        if field.channels_first:
            x = tf.transpose(x, [0, 3, 1, 2])
        elif len(field.shape) == 4:
            frames, height, width, channels = field.shape
            x = tf.transpose(tf.reshape(x, [-1, height, width, frames, channels]), [0, 3, 1, 2, 4])
    x, dtype = tf.reshape(x, [-1, *field.shape]), tf.as_dtype(field.dtype)
    if dtype.is_integer:
        return tf.saturate_cast(tf.round(x), dtype)
    return x > 0.5 if dtype.is_bool else tf.cast(x, dtype)


class ObservationEncoder:
    """Scales pictures and one-hot codes categories. If asked, it standardizes vectors by entry and
    pictures by channel, and centres images of bytes."""

    def __init__(self, spaces: Spaces, config: Config) -> None:
        self.fields = [field for field in spaces.fields if not field.in_info]
        self._moments: dict[str, RunningMeanStd] = {}
        self._centred: set[str] = set()
        self._revision, self._hindsight = config.revision, config.hindsight
        self._flickers = config.flicker > 0 and config.revision > 1
        self._frame_axes = [1, 2] if spaces.frame_stack > 1 else [1, 2, 3]
        for field in self.fields:
            standardized = config.normalize_observations and field.has_units
            standardized &= config.revision > 1 or field.kind != "image"
            if not standardized and field.kind == "image" and config.center_images:
                self._centred.add(field.name)
            elif not standardized:
                continue
            shape = tuple(code(field, np.zeros(field.shape, field.dtype)).shape[1:])
            by_channel = standardized and field.kind != "vector"
            self._moments[field.name] = moments_for(config, shape[-1:] if by_channel else shape)
        self.variables = {
            f"{name}/{key}": variable
            for name, moments in self._moments.items()
            for key, variable in moments.variables.items()
        }

    def __call__(self, observation: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """float32 tensors, with all leading axes merged into one."""
        return {field.name: self._code(field, observation[field.name]) for field in self.fields}

    def picture(self, field: Field, x: Tensor) -> Tensor:
        """[N, H, W, C] within a span of about 1, whatever the units."""
        standardized = field.name in self._moments.keys() - self._centred
        if standardized and self._revision > 1 and field.dtype not in ("uint8", "int8", "bool"):
            return self._code(field, x) / _CENTERED_GAIN
        return as_picture(field, x)

    def background(self, field: Field) -> Tensor:
        """A centred image's running mean, and otherwise 0."""
        centred = field.name in self._centred
        return tf.stop_gradient(self._moments[field.name].mean) if centred else 0.0

    def _code(self, field: Field, x: Tensor) -> Tensor:
        if (moments := self._moments.get(field.name)) is None:
            return code(field, x)
        if field.name in self._centred:  # Most pixels never change, so their spread is no divisor.
            mean = self.background(field)

            def centred() -> Tensor:
                picture = code(field, x)
                return _CENTERED_GAIN * self._shown(field, picture) * (picture - mean)

            return jit(centred)
        return moments.standardize(code(field, x))

    def _shown(self, field: Field, coded: Tensor) -> Tensor:
        """0 for a frame that `flicker` blanked. Centred, it would drown all that moves."""
        if not (self._flickers and field.name in self._centred):
            return 1.0
        return tf.sign(tf.reduce_max(tf.abs(coded), self._frame_axes, keepdims=True))

    def update(self, observation: Mapping[str, Tensor], total: Callable[[Tensor], Tensor]) -> None:
        for field in self.fields:
            if field.name in self._moments:
                coded = code(field, observation[field.name])
                self._moments[field.name].update(coded, self._shown(field, coded), total)
            if field.name == ACHIEVED and self._hindsight and DESIRED in self._moments:
                # These become goals too, and the env's own may never vary.
                self._moments[DESIRED].update(code(field, observation[ACHIEVED]), 1.0, total)

    @property
    def has_statistics(self) -> bool:
        return any(moments.count > 0 for moments in self._moments.values())
