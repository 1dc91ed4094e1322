"""The lag-1 autocorrelation of observations, which is near 0 for an entry that is only noise."""

from __future__ import annotations

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Tensor
from tfagents_lite.ops.control import expand_like


def pair_sums(x: Tensor, paired: Tensor, count_changes: bool = False) -> Tensor:
    """Sums over the pairs of successive steps in `x` [T + 1, B, ...] that `paired` [T, B] marks.

    Returns:
        [4, ...]: for each entry, the sums of 1, of its value, of its square and of its squared
        change. With `count_changes`, a fifth row has the number of times that it changed.
    """
    now, change = x[1:], x[1:] - x[:-1]
    weight = tf.broadcast_to(expand_like(tf.cast(paired, x.dtype), now), now.shape)
    terms = [1.0, now, now**2, change**2, *([tf.sign(tf.abs(change))] if count_changes else [])]
    return tf.stack([tf.reduce_sum(weight * term, [0, 1]) for term in terms])


def autocorrelation(sums: Tensor) -> Tensor:
    """Returns each entry's autocorrelation from its `pair_sums`, or 0 if it has never varied."""
    mean, square, change = tf.unstack(tf.math.divide_no_nan(sums[1:4], sums[0]))
    variance = square - mean**2
    return tf.where(variance > 0, 1 - tf.math.divide_no_nan(change, 2 * variance), 0)
