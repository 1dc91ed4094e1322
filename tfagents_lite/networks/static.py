"""Finds the entries of an observation that are drawn afresh at each step, like static."""

from __future__ import annotations

import math
from collections.abc import Mapping

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Tensor
from tfagents_lite.networks.inputs import ObservationEncoder
from tfagents_lite.networks.moments import Workers
from tfagents_lite.ops.control import expand_like

# An entry is static if it changes in more than this share of steps, and its lag-1 autocorrelation
# is smaller than this. The first spares a ball that crosses a pixel within one frame.
OFTEN, CORRELATED = 0.1, 0.1


class StaticFilter:
    """Tracks which preprocessed entries are only noise. Sets and ids are not looked at."""

    def __init__(self, inputs: ObservationEncoder) -> None:
        blank = inputs.blank()
        # For each entry, decaying sums of 1, its value, its square, its squared change and changes.
        self.sums = {
            f.name: tf.Variable(tf.zeros([5, *blank[f.name].shape[1:]]), trainable=False)
            for f in inputs.fields
            if not f.rows and blank[f.name].dtype.is_floating
        }

    def update(
        self, coded: Mapping[str, Tensor], valid: Tensor, kept: Tensor, workers: Workers
    ) -> None:
        """Adds the T + 1 preprocessed steps of an unroll, after multiplying the sums by `kept`."""
        for name, sums in self.sums.items():
            x = tf.reshape(coded[name], [valid.shape[0] + 1, -1, *sums.shape[1:]])
            now, change = x[1:], x[1:] - x[:-1]
            weight = tf.broadcast_to(expand_like(tf.cast(valid, tf.float32), now), now.shape)
            each = 1.0, now, now**2, change**2, tf.sign(tf.abs(change))
            added = tf.stack([tf.reduce_sum(weight * term, [0, 1]) for term in each])
            sums.assign(kept * sums + workers.total(added))

    def found(self) -> dict[str, Tensor]:
        """Returns [1, 1, ...] by field: the mean of each static entry, and NaN for the others."""
        means = {}
        for name, sums in self.sums.items():
            mean, square, change, often = tf.unstack(tf.math.divide_no_nan(sums[1:], sums[0]))
            variance = square - mean**2
            static = (often > OFTEN) & (tf.abs(variance - change / 2) < CORRELATED * variance)
            means[name] = tf.where(static, mean, math.nan)[None, None]
        return means


def without_static(coded: Mapping[str, Tensor], found: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Replaces the entries that `StaticFilter.found` marks by their means."""
    means = {name: x[0, :1] for name, x in found.items()}
    return {**coded, **{k: tf.where(tf.math.is_nan(x), coded[k], x) for k, x in means.items()}}
