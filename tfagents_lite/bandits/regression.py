"""Bayesian linear regression of the reward, for each arm, from sums that one pass over rows gives.

An arm's weights are those that all arms share plus its own. The prior variance of its own is set by
the evidence (MacKay 1992), so arms differ only as far as the rewards show that they do.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Tensor

# The share of the reward's variance that the intercept, and all slopes together, are first expected
# to explain, and how many weights' worth of evidence that belief counts for.
FIRST_SHARE, PRIOR_COUNT = 0.3, 10.0
ROUNDS = 5  # Updates of the prior variances and of the noise.


class Fit(NamedTuple):
    weights: Tensor  # [arms, d]
    covariance: Tensor  # [arms, d, d], of each arm's own weights.
    noise: Tensor  # The variance of a reward around its prediction.


def with_intercept(features: Tensor) -> Tensor:
    return tf.concat([tf.ones_like(features[..., :1]), features], -1)


def sums_by_group(features: Tensor, reward: Tensor, group: Tensor, groups: int) -> Tensor:
    """Returns each group's Gram matrix of the `features` [N, d] and the `reward` [N], side by side.

    The result is float64 [groups, d + 1, d + 1]. Rows whose `group` is negative are left out.
    """
    rows = tf.cast(tf.concat([features, reward[:, None]], -1), tf.float64)

    def gram(number: Tensor) -> Tensor:
        own = tf.boolean_mask(rows, group == number)
        return tf.matmul(own, own, transpose_a=True)

    numbers = tf.range(groups, dtype=tf.int64)
    return tf.map_fn(gram, numbers, parallel_iterations=1, fn_output_signature=tf.float64)


def squared_error(sums: Tensor, weights: Tensor) -> Tensor:
    """Returns the summed squared error of `weights` [arms, d] on the rows that gave `sums`."""
    residual = tf.concat([weights, -tf.ones_like(weights[:, :1])], -1)
    return tf.reduce_sum(residual * tf.linalg.matvec(sums, residual))


def fit(sums: Tensor) -> Fit:
    """Fits the posterior to each arm's sums [arms, d + 1, d + 1]. Feature 0 is the intercept."""
    arms, size = sums.shape[0], sums.shape[1] - 1
    gram, moment = sums[:, :-1, :-1], sums[:, :-1, -1]
    count, total, squares = (tf.reduce_sum(sums[:, i, j]) for i, j in ((0, 0), (0, -1), (-1, -1)))
    variance = squares / tf.maximum(count, 1) - tf.square(total / tf.maximum(count, 1))
    variance = tf.where(variance > 1e-12, variance, tf.ones_like(variance))
    is_slope = np.arange(size) > 0
    same_kind = (is_slope == is_slope[:, None]).astype(float)
    first = FIRST_SHARE * variance / same_kind.sum(1)
    # The shared intercept is free, since the mean reward may be far from 0.
    shared_prior = first * np.where(is_slope, 1.0, 1e6)
    prior, noise = first, variance
    for _ in range(ROUNDS):
        inverse = tf.linalg.inv(gram + tf.linalg.diag(noise / prior))
        explained = tf.matmul(gram, inverse)
        left = tf.reduce_sum(gram - tf.matmul(explained, gram), 0)
        rest = tf.reduce_sum(moment - tf.linalg.matvec(explained, moment), 0)
        precision = left + tf.linalg.diag(
            noise / shared_prior * (1 if arms > 1 else np.where(is_slope, 1e6, 1.0))
        )
        shared = tf.linalg.solve(precision, rest[:, None])[:, 0]
        own = tf.linalg.matvec(inverse, moment - tf.linalg.matvec(gram, shared))
        found = Fit(shared + own, noise * inverse, noise)
        determined = tf.reduce_sum(tf.linalg.diag_part(explained), 0)
        seen, evidence = (
            tf.linalg.matvec(same_kind, x) for x in (tf.reduce_sum(own**2, 0), determined)
        )
        prior = (seen + PRIOR_COUNT * first) / (evidence + PRIOR_COUNT)
        spare = tf.nn.relu(count - tf.reduce_sum(determined))
        noise = (tf.nn.relu(squared_error(sums, found.weights)) + 4 * variance) / (spare + 4)
    return found
