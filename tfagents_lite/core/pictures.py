"""Tells pictures from other arrays, and shrinks large ones.

Steps hold the downscaled picture, since full-size ones would not fit in replay. An export takes the
full-size picture and downscales it in its graph. `shrunk` and `shrunk_in_graph` give the same
bytes.
"""

from __future__ import annotations

import re

import gymnasium as gym
import numpy as np
from PIL import Image

from tfagents_lite.core.actions import Path
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Array, Tensor

Size = tuple[int, ...]  # A height and a width.

SMALLEST_IMAGE = 36  # The Nature CNN needs this many pixels a side. Anything smaller is a grid.
USUAL_SIDE = 84
_NAMES = re.compile("depth|image|img|camera|pixel|screen|segment|thermal|heat|height", re.I)


def _is_grey_picture(space: gym.spaces.Box, path: Path) -> bool:
    """Guesses whether a rank-2 Box is a greyscale picture rather than a window of features."""
    square = space.shape[0] == space.shape[1]
    pixels = square and space.low.min() == 0 and space.high.max() in (1, 255)
    pixels |= space.dtype == np.uint16 or bool(_NAMES.search(str(path[-1:])))
    return bool(space.dtype == np.uint8 or (pixels and min(space.shape) >= SMALLEST_IMAGE))


def layout(space: gym.spaces.Box, path: Path, reading: str = "") -> tuple[str, bool]:
    """Whether a Box is a vector, a grid or an image, and whether its channels come first.

    Args:
        reading: The entry's setting in `inputs`, which overrides the guess for an array of rank 2.
    """
    shape, first = space.shape, False
    if 0 in shape or len(shape) not in (2, 3, 4):
        return "vector", False
    if len(shape) == 2:
        if not (reading == "image" if reading else _is_grey_picture(space, path)):
            return "vector", False
        sides: tuple[int, ...] = shape
    else:  # One frame, or a stack of them.
        frame = shape[-3:]
        first = frame[0] != frame[1] and (frame[1] == frame[2] or frame[0] < frame[2])
        sides = frame[1:] if first else frame[:2]
    if min(sides) < 3:
        return "vector", False
    return ("image" if min(sides) >= SMALLEST_IMAGE else "grid"), first


def with_size(shape: tuple, axis: int, size: tuple) -> tuple:
    """Returns `shape` with its height and width, which start at `axis`, replaced by `size`."""
    return (*shape[:axis], *size, *shape[len(shape) + axis + 2 :])


def shrunk(picture: Array, axis: int, size: Size) -> Array:
    """Downscales pictures to `size` by averaging. `axis` is the height axis, from the end."""

    def resized(plane: Array) -> Array:
        return np.asarray(Image.fromarray(plane).resize((size[1], size[0]), Image.Resampling.BOX))

    if picture.dtype == np.uint8 and picture.ndim == -axis and picture.shape[2:] in ((), (3,)):
        return resized(picture)
    planes = np.moveaxis(picture, (axis, axis + 1), (-2, -1))
    planes = planes if planes.dtype == np.uint8 else planes.astype(np.float32)
    small = np.stack([resized(plane) for plane in planes.reshape(-1, *planes.shape[-2:])])
    small = np.moveaxis(small.reshape(*planes.shape[:-2], *size), (-2, -1), (axis, axis + 1))
    return (small if picture.dtype.kind == "f" else small.round()).astype(picture.dtype)


def _box_filter(old: Tensor, new: int, usual: int) -> Tensor:
    """Returns an [old, new] matrix that is 1 where an old pixel's centre lies in a new pixel.

    A centre on a border depends on Pillow's rounding, so for the `usual` size the matrix is taken
    from Pillow itself.
    """
    distance = new * (2 * tf.range(old)[:, None] + 1) - old * (2 * tf.range(new) + 1)
    reach = tf.maximum(old, new)
    inside = tf.cast((-reach < distance) & (distance <= reach), tf.float32)
    pillows = np.sign(shrunk(np.eye(usual, dtype=np.float32), -2, (usual, new)))
    pillows = tf.gather(pillows, tf.minimum(tf.range(old), usual - 1))
    return inside + tf.cast(old == usual, tf.float32) * (pillows - inside)


def shrunk_in_graph(picture: Tensor, axis: int, size: Size, usual: Size) -> Tensor:
    """The TensorFlow version of `shrunk`. It takes any height and width, but expects `usual`."""
    x, rank = tf.cast(picture, tf.float32), len(picture.shape)
    for i in (1, 0):
        own, side = rank + axis + i, size[i]
        order = [*range(own), *range(own + 1, rank), own]
        x = tf.transpose(x, order)
        shape = tf.shape(x)
        inside = _box_filter(shape[-1], side, usual[i])
        x = tf.matmul(tf.reshape(x, [-1, shape[-1]]), inside) / tf.reduce_sum(inside, 0)
        x = tf.transpose(tf.reshape(x, tf.concat([shape[:-1], [side]], 0)), np.argsort(order))
        if picture.dtype == tf.uint8:  # Pillow rounds bytes after each of its two passes.
            x = tf.floor(x + 0.5)
    x = tf.cast(x if picture.dtype.is_floating else tf.round(x), picture.dtype)
    return tf.reshape(x, with_size((-1, *picture.shape[1:]), axis, size))
