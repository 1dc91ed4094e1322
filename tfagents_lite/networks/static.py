"""Finds the entries of an observation that are drawn afresh at each step, like static."""

from __future__ import annotations

import math
from collections.abc import Mapping

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Tensor
from tfagents_lite.networks.autocorrelation import autocorrelation, pair_sums
from tfagents_lite.networks.inputs import ObservationEncoder
from tfagents_lite.networks.moments import Workers

# An entry is static if it changes in more than this share of steps, and its lag-1 autocorrelation
# is smaller than this. The first spares a ball that crosses a pixel within one frame.
OFTEN, CORRELATED = 0.1, 0.1
# An entry that has once been twice as correlated, over this many steps, is never static. A policy
# that keeps turning makes a real view change as quickly as noise.
FEWEST_STEPS = 1_000


class StaticFilter:
    """Tracks which preprocessed entries are only noise. Sets and ids are not looked at."""

    def __init__(self, inputs: ObservationEncoder) -> None:
        blank = inputs.blank()
        # The decaying `pair_sums` of each field.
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
            added = pair_sums(x, valid, count_changes=True)
            sums.assign(totals := kept * sums + workers.total(added))
            correlated = (totals[0] >= FEWEST_STEPS) & (
                tf.abs(autocorrelation(totals)) > 2 * CORRELATED
            )
            self.cleared[name].assign(self.cleared[name] | correlated)

    def found(self) -> dict[str, Tensor]:
        """Returns [1, 1, ...] by field: the mean of each static entry, and NaN for the others."""
        means = {}
        for name, sums in self.sums.items():
            mean, often = (tf.math.divide_no_nan(sums[i], sums[0]) for i in (1, 4))
            correlation = tf.abs(autocorrelation(sums))
            static = (often > OFTEN) & (correlation < CORRELATED) & ~self.cleared[name]
            means[name] = tf.where(static, mean, math.nan)[None, None]
        return means


def without_static(coded: Mapping[str, Tensor], found: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Replaces the entries that `StaticFilter.found` marks by their means."""
    means = {name: x[0, :1] for name, x in found.items()}
    return {**coded, **{k: tf.where(tf.math.is_nan(x), coded[k], x) for k, x in means.items()}}
