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
# An entry that has once been twice as correlated, over this many steps, is never static. A policy
# that keeps turning makes a real view change as quickly as noise.
FEWEST_STEPS = 1_000


def _described(sums: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns each entry's mean, the size of its autocorrelation, and how often it changes."""
    mean, square, change, often = tf.unstack(tf.math.divide_no_nan(sums[1:], sums[0]))
    variance = square - mean**2
    return mean, tf.abs(tf.math.divide_no_nan(variance - change / 2, variance)), often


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
        self.cleared = {
            name: tf.Variable(tf.zeros_like(x[0], tf.bool)) for name, x in self.sums.items()
        }
        self.variables = {f"sums/{name}": x for name, x in self.sums.items()}
        self.variables |= {f"cleared/{name}": x for name, x in self.cleared.items()}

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
            sums.assign(totals := kept * sums + workers.total(added))
            correlated = (totals[0] >= FEWEST_STEPS) & (_described(totals)[1] > 2 * CORRELATED)
            self.cleared[name].assign(self.cleared[name] | correlated)

    def found(self) -> dict[str, Tensor]:
        """Returns [1, 1, ...] by field: the mean of each static entry, and NaN for the others."""
        means = {}
        for name, sums in self.sums.items():
            mean, correlation, often = _described(sums)
            static = (often > OFTEN) & (correlation < CORRELATED) & ~self.cleared[name]
            means[name] = tf.where(static, mean, math.nan)[None, None]
        return means


def without_static(coded: Mapping[str, Tensor], found: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Replaces the entries that `StaticFilter.found` marks by their means."""
    means = {name: x[0, :1] for name, x in found.items()}
    return {**coded, **{k: tf.where(tf.math.is_nan(x), coded[k], x) for k, x in means.items()}}
