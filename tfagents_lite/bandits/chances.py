"""The chance of each arm under Thompson sampling, which is worked out so that it can be logged."""

from __future__ import annotations

import numpy as np

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Tensor
from tfagents_lite.networks import masked
from tfagents_lite.networks.distributions import is_highest

CELLS, REACH = (
    32,
    4.0,
)  # The highest draw is followed over this many cells, and standard deviations.
_LOGISTIC = 1.702  # The scale at which a logistic distribution is nearest to the standard normal.


def of_best(scores: Tensor, allowed: Tensor) -> Tensor:
    """Returns chances [B, arms] that are shared evenly by the allowed arms with the best score."""
    best = tf.cast(is_highest(masked(scores, allowed)), tf.float32)
    return best / tf.reduce_sum(best, -1, keepdims=True)


def of_highest_draw(means: Tensor, deviations: Tensor, allowed: Tensor) -> Tensor:
    """Returns the chance [B, arms] that each arm's independent draw is the highest.

    The highest draw's range is cut into cells, and each cell's probability is shared among the arms
    by how much of the logarithm of its distribution function each adds there.
    """
    deviations = tf.maximum(deviations, 1e-6)
    low, high = (
        tf.reduce_max(masked(means + side * deviations, allowed), -1)[:, None, None]
        for side in (-REACH, REACH)
    )
    edges = low + (high - low) * np.linspace(0, 1, CELLS + 1, dtype=np.float32)
    below = tf.math.log_sigmoid(_LOGISTIC * (edges - means[..., None]) / deviations[..., None])
    below = tf.where(allowed[..., None], below, 0.0)
    all_below, rises = tf.exp(tf.reduce_sum(below, 1, True)), below[..., 1:] - below[..., :-1]
    shares = tf.math.divide_no_nan(rises, tf.reduce_sum(rises, 1, True))
    found = tf.nn.relu(tf.reduce_sum(shares * (all_below[..., 1:] - all_below[..., :-1]), -1))
    found += 1e-12 * of_best(means, allowed)  # In case the range is below float32's resolution.
    return found / tf.reduce_sum(found, -1, keepdims=True)
