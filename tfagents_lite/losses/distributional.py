"""Losses on distributions of returns. The last axis holds atoms or quantiles."""

from __future__ import annotations

import numpy as np

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Array, Tensor
from tfagents_lite.losses.shapes import shapes
from tfagents_lite.losses.value import huber_of


@shapes(points="... N", mass="... N", support="M")
def categorical_projection(points: Tensor, mass: Tensor, support: Array) -> Tensor:
    """Splits the `mass` at each of `points` between its neighbours on an even `support`.

    Args:
        points: [..., N], such as the reward plus the discounted atoms.
        mass: [..., N], their probabilities.
        support: [M], a NumPy array of evenly spaced atoms.

    Returns:
        [..., M], probabilities.

    Example:
        >>> support = np.float32([0, 1, 2])
        >>> tl.losses.categorical_projection(tf.constant([0.25]), tf.ones(1), support).numpy()
        array([0.75, 0.25, 0.  ], dtype=float32)
    """
    place = (tf.clip_by_value(points, support[0], support[-1]) - support[0]) * (
        (len(support) - 1) / (support[-1] - support[0])
    )
    atoms = np.arange(len(support), dtype=np.float32)[:, None]
    share = tf.nn.relu(1.0 - tf.abs(place[..., None, :] - atoms))
    return tf.reduce_sum(share * mass[..., None, :], -1)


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
    midpoints = ((np.arange(count, dtype=np.float32) + 0.5) / count)[:, None]
    quantiles, targets = quantiles[..., :, None], tf.stop_gradient(targets)[..., None, :]
    size = huber_of(quantiles - targets, kappa) / kappa if kappa else tf.abs(quantiles - targets)
    weight = tf.where(targets < quantiles, 1.0 - midpoints, midpoints)
    return tf.reduce_sum(tf.reduce_mean(weight * size, -1), -1)
