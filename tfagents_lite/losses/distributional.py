"""Losses on distributions of returns. The last axis holds atoms or quantiles."""

from __future__ import annotations

import numpy as np

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Array, Tensor
from tfagents_lite.losses.shapes import shapes


@shapes(points="... N", mass="... N", support="M")
def categorical_projection(points: Tensor, mass: Tensor, support: Array) -> Tensor:
    """C51's projection: splits the `mass` at each of `points` between the two nearest atoms.

    Args:
        points: [..., N], such as the reward plus the discounted atoms.
        mass: [..., N], their probabilities.
        support: [M], evenly spaced atoms.

    Returns:
        [..., M], probabilities.

    Example:
        >>> support = np.float32([0, 1, 2])
        >>> tl.losses.categorical_projection(tf.constant([0.25]), tf.ones(1), support).numpy()
        array([0.75, 0.25, 0.  ], dtype=float32)
    """
    atoms, rows = support.shape[0], points.shape[:-1]
    offset = tf.clip_by_value(points, support[0], support[-1]) - support[0]
    place = offset * ((atoms - 1) / (support[-1] - support[0]))
    below = tf.minimum(tf.floor(place), atoms - 2.0)
    upwards = mass * tf.minimum(place - below, 1.0)
    row_starts = atoms * np.arange(rows.num_elements(), dtype="i4").reshape(*rows, 1)
    slot = tf.cast(below, tf.int32) + row_starts
    shares, slots = tf.stack([mass - upwards, upwards]), tf.stack([slot, slot + 1])
    summed = tf.math.unsorted_segment_sum(shares, slots, rows.num_elements() * atoms)
    return tf.reshape(summed, [*rows, atoms])


@shapes(logits="... N", target="... N")
def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    """C51's loss (Bellemare et al. 2017) against a projected `target`.

    Args:
        logits: [..., N]
        target: [..., N], probabilities.

    Returns:
        [...]

    Example:
        >>> round(float(tl.losses.cross_entropy(tf.zeros(2), tf.constant([1.0, 0.0]))), 3)
        0.693
    """
    return -tf.reduce_sum(tf.stop_gradient(target) * tf.nn.log_softmax(logits), -1)


@shapes(quantiles="... N", targets="... M")
def quantile_loss(quantiles: Tensor, targets: Tensor, kappa: float) -> Tensor:
    """QR-DQN's loss (Dabney et al. 2018): summed over `quantiles`, averaged over `targets`.

    The Huber term is divided by `kappa`, so that it tends to the plain quantile loss at 0.

    Args:
        quantiles: [..., N], at evenly spaced midpoints.
        targets: [..., M], samples of the return.
        kappa: The Huber threshold.

    Returns:
        [...]

    Example:
        >>> float(tl.losses.quantile_loss(tf.constant([0.0]), tf.constant([1.0, 3.0]), 0.0))
        1.0
    """
    count = quantiles.shape[-1]
    midpoints = (np.arange(count, dtype=np.float32) + 0.5) / count
    # The slope is written out, which takes half the time of differentiating through every pair.
    fixed = tf.stop_gradient(quantiles)
    error = fixed[..., None, :] - tf.stop_gradient(targets)[..., :, None]
    slope = tf.clip_by_value(error * (1 / kappa), -1.0, 1.0) if kappa else tf.sign(error)
    weighted = tf.where(error > 0, 1.0 - midpoints, midpoints) * slope
    loss = tf.reduce_mean(weighted * (error - 0.5 * kappa * slope), -2)
    return tf.reduce_sum(loss + tf.reduce_mean(weighted, -2) * (quantiles - fixed), -1)


def lowest(values: Tensor, count: int) -> Tensor:
    """Returns the `count` lowest values along the last axis, in ascending order."""
    return -tf.math.top_k(-tf.stop_gradient(values), count).values
