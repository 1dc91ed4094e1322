"""Running mean and variance."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Tensor

CLIP = 10.0


class Workers(Protocol):
    """Reduces a tensor across the worker processes of a run."""

    @property
    def workers(self) -> int: ...

    def total(self, x: Tensor) -> Tensor: ...

    def largest(self, x: Tensor) -> Tensor: ...


class RunningMeanStd:
    """Statistics of values of `shape`, merged batch by batch (Chan et al. 1979)."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape = shape
        self.mean = tf.Variable(tf.zeros(shape), trainable=False)
        self.variance = tf.Variable(tf.zeros(shape), trainable=False)
        self.count = tf.Variable(0.0, dtype=tf.float64, trainable=False)
        self.variables = {"mean": self.mean, "variance": self.variance, "count": self.count}

    @property
    def spread(self) -> Tensor:
        return tf.sqrt(self.variance)

    def standardize(self, x: Tensor) -> Tensor:
        """Standardizes `x`, whatever its units. An entry that has never varied gives 0."""
        return self.scaled(x - self.mean)

    def scaled(self, centred: Tensor) -> Tensor:
        """Divides centred values by the standard deviation, and clips them to `CLIP`."""
        varied = self.variance > 0
        factor = tf.math.rsqrt(tf.where(varied, self.variance, 1.0))
        # LiteRT's converter would fold a factor of 0 into a constant, which has no batch axis.
        bound = tf.where(varied, CLIP, 0.0)
        return tf.maximum(tf.minimum(centred * factor, bound), -bound)

    def update(self, x: Tensor, weight: Tensor, total: Callable[[Tensor], Tensor]) -> None:
        """Adds the values in `x` [..., *shape] whose `weight` is 1. `total` sums over workers."""
        mean, variance = tf.cast(self.mean, tf.float64), tf.cast(self.variance, tf.float64)
        weight = tf.cast(tf.broadcast_to(weight, x.shape), tf.float64)
        offset = (tf.cast(x, tf.float64) - mean) * weight
        axes = list(range(len(x.shape) - len(self._shape)))
        sums = total(tf.stack([tf.reduce_sum(v, axes) for v in (weight, offset, offset**2)]))
        count = self.count + tf.reduce_max(sums[0])
        shift = tf.math.divide_no_nan(sums[1], count)
        squares = tf.where(self.count > 1, variance * self.count, 0) + sums[2]
        merged = tf.math.divide_no_nan(squares, count) - shift**2
        self.variance.assign(tf.cast(tf.where(count > 1, tf.nn.relu(merged), 0), tf.float32))
        self.mean.assign(tf.cast(mean + shift, tf.float32))
        self.count.assign(count)
