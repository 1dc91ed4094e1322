"""The maths of the exploration bonus: the embeddings' losses, and novelty within an episode."""

from __future__ import annotations

import math

from tfagents_lite.core.actions import Actions
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Tensor
from tfagents_lite.losses.prediction import prediction_error


def inverse_dynamics_error(actions: Actions, predicted: Tensor, action: Tensor) -> Tensor:
    """Returns the error [N] of a guess at the `action` [N, ...] that led to an observation.

    `predicted` has logits for choices, and otherwise the numbers that `Actions.encode` gives.
    """
    sizes = actions.sizes if actions.kind in ("Discrete", "MultiDiscrete") else ()
    return prediction_error(predicted, tf.stop_gradient(actions.encode(action)), sizes)


def contrastive_error(earlier: Tensor, later: Tensor) -> Tensor:
    """Returns the symmetric InfoNCE loss [N] of matching each `earlier` embedding [N, D] with the
    `later` one in its row, where the logits are negative squared distances."""
    logits = -tf.reduce_sum(tf.square(earlier[:, None] - later[None]), -1)
    return -sum(tf.linalg.diag_part(tf.nn.log_softmax(logits, axis)) for axis in (0, 1)) / 2


def distances_to_earlier(embeddings: Tensor, episodes: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Compares each of the latest steps with the earlier steps of its episode.

    Args:
        embeddings: [B, N, D], each env's steps in order.
        episodes: [B, N], a number that is the same for the steps of one episode.
        count: How many of the last steps to measure. Each looks back at most N - `count` steps.

    Returns:
        The squared distances [B, count, N], which are infinite to all other steps; and whether
        each step had an earlier one, [B, count].
    """
    total = embeddings.shape[1]
    latest, squares = embeddings[:, -count:], tf.reduce_sum(tf.square(embeddings), -1)
    products = tf.matmul(latest, embeddings, transpose_b=True)
    distances = tf.nn.relu(squares[:, -count:, None] + squares[:, None] - 2 * products)
    ago = tf.range(total - count, total)[:, None] - tf.range(total)
    earlier = (episodes[:, -count:, None] == episodes[:, None]) & (ago > 0) & (ago <= total - count)
    return tf.where(earlier, distances, math.inf), tf.reduce_any(earlier, -1)


def count_novelty(squared_distances: Tensor) -> Tensor:
    """Returns 1 / sqrt(1 + n) - 1 / sqrt(1 + t), from the distances along the last axis.

    t is the number of steps at a finite distance, and n is their count under a Gaussian kernel. The
    second term is what staying in one place would earn. Without it an episode's first steps would
    pay most, and a critic that cannot tell the time would value the places where episodes start.
    """
    nearby = tf.reduce_sum(tf.exp(-squared_distances), -1)
    steps = tf.reduce_sum(tf.cast(tf.math.is_finite(squared_distances), tf.float32), -1)
    return tf.math.rsqrt(1 + nearby) - tf.math.rsqrt(1 + steps)
