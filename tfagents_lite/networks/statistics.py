"""Running statistics that standardize observations and are robust to outliers."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Array, Tensor
from tfagents_lite.networks.moments import CLIP, RunningMeanStd, Workers

RARE = 0.01  # An extreme value may be an outlier while it is at most this share of the readings.
LONGEST_FADE = 10_000  # The most readings over which an entry that starts to vary fades in.
USUAL, FARTHEST = 3.0, 1e6  # In standard deviations; see `ObservationStatistics.distance`.
_LARGEST = float(np.finfo(np.float32).max)
_BEYOND = 1e39  # No observation is this large.


class _Group(NamedTuple):
    """The count, mean and variance of a subset of each entry's readings, in float64."""

    count: Tensor
    mean: Tensor
    variance: Tensor

    @property
    def varies(self) -> Tensor:
        """Whether the standard deviation exceeds the rounding error of the mean."""
        return self.variance > tf.square(1e-13 * self.mean)


def _merged(groups: Sequence[_Group]) -> _Group:
    count = tf.add_n([group.count for group in groups])
    shares = [tf.math.divide_no_nan(group.count, count) for group in groups]
    mean = tf.add_n([share * g.mean for share, g in zip(shares, groups, strict=True)])
    spreads = (g.variance + tf.square(g.mean - mean) for g in groups)
    return _Group(count, mean, tf.add_n([s * x for s, x in zip(shares, spreads, strict=True)]))


def _winsorized(x: Tensor, mean: Tensor, variance: Tensor, varies: Tensor) -> Tensor:
    reach = CLIP * tf.sqrt(variance)
    return tf.where(varies, tf.minimum(tf.maximum(x, mean - reach), mean + reach), x)


def from_moments(mean: Array, variance: Array, count: Array) -> dict[str, Array]:
    """Derives the other variables of `ObservationStatistics` from a mean, variance and count."""
    zeros = np.zeros(np.shape(mean))
    constant_for = np.where(variance > 0, 0.0, count)
    rows = [zeros + count, mean, variance, zeros - _BEYOND, zeros, zeros + _BEYOND, zeros]
    return {
        "mean_remainder": zeros.astype(np.float32),
        "gain": zeros.astype(np.float32) + 1,
        "tally": np.stack([*rows, constant_for]),
    }


class ObservationStatistics:
    """The mean and variance of each entry, with three safeguards.

    - A reading counts as at most `CLIP` deviations from the mean. One outlier then changes little,
      and a real change of scale is still followed at an exponential rate.
    - The highest and the lowest value so far are tallied apart from the rest, and judged anew at
      each update. That covers an outlier which came before there was any spread to judge it by.
    - An entry that starts to vary late fades in, since the weights that read it are untrained.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape, self._moments = shape, RunningMeanStd(shape)
        self.variance, self.count = self._moments.variance, self._moments.count
        start = from_moments(np.zeros(shape), np.zeros(shape), 0.0)
        own = {name: tf.Variable(x, trainable=False) for name, x in start.items()}
        # The mean is the sum of two float32s, which not every runtime could hold as one float64.
        self._remainder, self._gain, self._tally = own.values()
        self.variables = self._moments.variables | own

    @property
    def needs_float64(self) -> bool:
        """Whether float32's spacing at some entry's mean is over 1% of its standard deviation."""
        spread, step = self._moments.spread.numpy(), np.spacing(np.abs(self._moments.mean.numpy()))
        return bool(((spread > 0) & (step > 0.01 * spread)).any())

    def standardize(self, x: Tensor) -> Tensor:
        """Returns `x` standardized, as float32. The result does not depend on the units of `x`."""
        return self._moments.scaled(self._centred(x)) * self._gain

    def restored(self, x: Tensor) -> Tensor:
        """The inverse of `standardize`, as float32."""
        return self._moments.mean + self._moments.spread * tf.math.divide_no_nan(x, self._gain)

    def distance(self, x: Tensor, frozen: bool) -> Tensor:
        """Returns how many standard deviations each entry is outside the range that it has had.

        That range spans at least `USUAL` deviations on each side of the mean. An entry that has
        never varied is `FARTHEST` away at any other value. A value in too large a unit is near 0,
        and that is seldom many deviations away. So for an entry that has stayed well above 0, the
        distance is at least the factor by which it is below its lowest value, less 1.

        Args:
            frozen: Whether the range becomes a constant, so that an export needs no float64.
        """
        with tf.init_scope() if frozen else contextlib.nullcontext():
            mean = tf.cast(self._moments.mean, tf.float64) + tf.cast(self._remainder, tf.float64)
            spread, counts, high, low = self._moments.spread, *(self._tally[i] for i in (0, 3, 5))
            rounding = 1e-6 * tf.abs(self._moments.mean) * (1 - tf.sign(spread))
            least = USUAL * spread + rounding
            above, below = (
                tf.maximum(tf.cast(d, tf.float32), least) for d in (high - mean, mean - low)
            )
            unseen = (counts + self._tally[4] == 0) | (self.count == 0)
            scale = tf.where(spread > 0, tf.math.divide_no_nan(1.0, spread), _LARGEST**0.5)
            lowest = tf.cast(tf.where(low < _BEYOND, low, tf.zeros_like(low)), tf.float32)
            lowest = tf.where((spread > 0) & (lowest > 0.25 * spread), lowest, 0.0)
            known = [above, below, tf.where(unseen, 0.0, scale), lowest, tf.sign(lowest)]
            above, below, scale, lowest, positive = [x.numpy() for x in known] if frozen else known
        centred = self._centred(x)
        outside = tf.maximum(centred - above, -centred - below) * scale
        # The entries that have not stayed above 0 divide 0 by 1 or more.
        factor = lowest / tf.maximum(tf.cast(x, tf.float32), lowest / FARTHEST + (1 - positive))
        return tf.minimum(tf.nn.relu(tf.maximum(outside, factor - 1)), FARTHEST)

    def _centred(self, x: Tensor) -> Tensor:
        """Dtypes with more precision than float32 are centred before they are cast."""
        mean = tf.convert_to_tensor(self._moments.mean)
        if x.dtype == tf.float64:
            centred = tf.cast(x - tf.cast(mean, tf.float64), tf.float32)
        elif x.dtype.is_integer and x.dtype.size >= 4:
            whole = tf.floor(mean)
            centred = tf.cast(tf.cast(x, tf.int64) - tf.cast(whole, tf.int64), tf.float32)
            centred -= mean - whole
        else:
            centred = tf.cast(x, tf.float32) - mean
        return centred - self._remainder

    def update(self, x: Tensor, workers: Workers, real: Tensor | None = None) -> None:
        """Adds the readings in `x` [..., *shape], and those of the other workers.

        Args:
            real: [N], which of the readings count, with their leading axes merged.
        """
        *inner, high, highs, low, lows, constant_for = tf.unstack(self._tally)
        x = tf.reshape(tf.cast(x, tf.float64), [-1, *self._shape])
        # The old extremes join the new readings. Every worker has them, so each adds its share.
        shares = tf.stack([highs, lows]) / workers.workers
        weight, highest, lowest = tf.ones_like(x), x, x
        if real is not None:
            real, beyond = tf.reshape(real, [-1, *[1] * len(self._shape)]), weight * _BEYOND
            highest, lowest = tf.where(real, x, -beyond), tf.where(real, x, beyond)
            x, weight = (tf.where(real, own, tf.zeros_like(x)) for own in (x, weight))
        weight = tf.concat([weight, shares], 0)
        ends = workers.largest(tf.stack([tf.reduce_max(highest, 0), -tf.reduce_min(lowest, 0)]))
        x = tf.concat([x, tf.stack([high, low])], 0)
        high, low = tf.maximum(high, ends[0]), tf.minimum(low, -ends[1])
        at_high, at_low = tf.equal(x, high), tf.equal(x, low) & tf.not_equal(x, high)

        def counted(where: Tensor) -> Tensor:
            return weight * tf.cast(where, tf.float64)

        mean = tf.cast(self._moments.mean, tf.float64) + tf.cast(self._remainder, tf.float64)
        known = (self.variance > 0) & (self.variance < _LARGEST)
        x = _winsorized(x, mean, tf.cast(self.variance, tf.float64), known)
        between = counted(~(at_high | at_low))
        sums = tf.stack([counted(at_high), counted(at_low), between, between * x])
        highs, lows, count, total = tf.unstack(workers.total(tf.reduce_sum(sums, 1)))
        mean = tf.math.divide_no_nan(total, count)
        squares = workers.total(tf.reduce_sum(between * tf.square(x - mean), 0))
        rest = _merged([_Group(*inner), _Group(count, mean, tf.math.divide_no_nan(squares, count))])

        whole = self._with_extremes(rest, [(high, highs), (low, lows)])
        constant_for = tf.where(whole.varies, constant_for, whole.count)
        self._tally.assign(tf.stack([*rest, high, highs, low, lows, constant_for]))
        self._assign_moments(whole, constant_for)

    def _with_extremes(self, rest: _Group, extremes: list[tuple[Tensor, Tensor]]) -> _Group:
        """Merges the extremes into `rest`. A rare extreme is winsorized by the others' spread."""
        readings, none = rest.count + extremes[0][1] + extremes[1][1], tf.zeros_like(rest.count)
        common = [
            _Group(tf.where(count > tf.maximum(RARE * readings, 1.5), count, none), value, none)
            for value, count in extremes
        ]
        usual = _merged([rest, *common])
        judged = [
            _Group(count, _winsorized(value, usual.mean, usual.variance, usual.varies), none)
            for value, count in extremes
        ]
        return _merged([rest, *judged])

    def _assign_moments(self, whole: _Group, constant_for: Tensor) -> None:
        mean = tf.cast(whole.mean, tf.float32)
        variance = tf.minimum(whole.variance, _LARGEST)
        fade = tf.clip_by_value(constant_for, 1.0, LONGEST_FADE)
        self._moments.mean.assign(mean)
        self._remainder.assign(tf.cast(whole.mean - tf.cast(mean, tf.float64), tf.float32))
        self.variance.assign(tf.where(whole.varies, tf.cast(variance, tf.float32), 0.0))
        self.count.assign(tf.reduce_max(whole.count))
        self._gain.assign(tf.cast(tf.minimum((whole.count - constant_for) / fade, 1), tf.float32))
