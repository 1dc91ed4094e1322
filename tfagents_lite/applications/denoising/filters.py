"""PixelRL's nine actions on images [B, H, W, 1] in [0, 1], with OpenCV's kernels and borders."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator

import numpy as np

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Tensor

NAMES = (
    "darker by 1/255",
    "nothing",
    "lighter by 1/255",
    "Gaussian 0.5",
    "bilateral 0.1",
    "median",
    "Gaussian 1.5",
    "bilateral 1.0",
    "box",
)
# The colours of action maps: greys for the three actions that apply no filter, and hues that most
# people can tell apart for the rest.
COLOURS = np.array(
    [(40, 40, 40), (160, 160, 160), (255, 255, 255), (240, 228, 66), (0, 158, 115), (204, 121, 167),
     (230, 159, 0), (86, 180, 233), (0, 90, 178)],
    np.uint8,
)  # fmt: skip
RADIUS = 2  # Every filter is 5x5, and an image needs more pixels a side than this.
_OFFSETS = range(-RADIUS, RADIUS + 1)


def _shifted(padded: Tensor, down: int, right: int) -> Tensor:
    def span(offset: int) -> slice:
        return slice(RADIUS + offset, (offset - RADIUS) or None)

    return padded[:, span(down), span(right)]


def _pad(image: Tensor, width: int, mode: str) -> Tensor:
    return tf.pad(image, [[0, 0], [width, width], [width, width], [0, 0]], mode)


def _blur(near: dict[tuple[int, int], Tensor], sigma: float) -> Tensor:
    weights = {place: math.exp(-0.5 * np.dot(place, place) / sigma**2) for place in near}
    return tf.add_n([x * (weights[place] / sum(weights.values())) for place, x in near.items()])


def _bilateral(near: dict[tuple[int, int], Tensor], colour: float, space: float) -> Tensor:
    disc = {place: x for place, x in near.items() if math.hypot(*place) <= RADIUS}
    weights = [
        tf.exp(tf.square(x - near[0, 0]) * (-0.5 / colour**2) - 0.5 * np.dot(p, p) / space**2)
        for p, x in disc.items()
    ]
    weighted = [weight * x for weight, x in zip(weights, disc.values(), strict=True)]
    return tf.add_n(weighted) / tf.add_n(weights)


def _comparisons(count: int) -> Iterator[tuple[int, int]]:
    """Yields the index pairs of a sorting network for `count` values (Batcher's merge exchange)."""
    powers = [2**i for i in reversed(range((count - 1).bit_length()))]
    for p in powers:
        for distance, bit in [(p, 0), *((q - p, p) for q in powers if q > p)]:
            yield from ((i, i + distance) for i in range(count - distance) if i & p == bit)


@functools.cache
def _median_comparisons(count: int) -> list[tuple[int, int]]:
    needed, kept = {count // 2}, []
    for pair in reversed(list(_comparisons(count))):
        if needed & set(pair):
            needed |= set(pair)
            kept.append(pair)
    return kept[::-1]


def _median(image: Tensor) -> Tensor:
    """A 5x5 median filter from minima and maxima, which XLA fuses into one pass, unlike a sort."""
    padded = _pad(_pad(image, 1, "SYMMETRIC"), 1, "SYMMETRIC")  # Repeats the edge pixels.
    x = [_shifted(padded, *place) for place in itertools.product(_OFFSETS, _OFFSETS)]
    for i, j in _median_comparisons(len(x)):
        x[i], x[j] = tf.minimum(x[i], x[j]), tf.maximum(x[i], x[j])
    return x[len(x) // 2]


def _outcomes(image: Tensor) -> Tensor:
    padded = _pad(image, RADIUS, "REFLECT")
    near = {place: _shifted(padded, *place) for place in itertools.product(_OFFSETS, _OFFSETS)}
    filtered = [
        _blur(near, 0.5),
        _bilateral(near, 0.1, 5),
        _median(image),
        _blur(near, 1.5),
        _bilateral(near, 1.0, 5),
        _blur(near, math.inf),
    ]
    return tf.concat([image - 1 / 255, image, image + 1 / 255, *filtered], -1)


@functools.cache
def _traced() -> Tensor:
    return tf.function(_outcomes, autograph=False)


def outcomes(image: Tensor) -> Tensor:
    """Returns each pixel's new value under each of the nine actions, [B, H, W, 9]."""
    return _traced()(image)  # Its hundreds of ops are traced once for each shape.


def choose(possible: Tensor, action: Tensor) -> Tensor:
    """The image that `action` [B, H, W] picks from `outcomes`."""
    return tf.reduce_sum(possible * tf.one_hot(action, len(NAMES)), -1, keepdims=True)
