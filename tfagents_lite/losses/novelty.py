"""The maths of the exploration bonus: inverse dynamics, and novelty within an episode."""

from __future__ import annotations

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


def nearest_earlier(embeddings: Tensor, episodes: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Finds how far each of the latest steps is from the nearest earlier step of its episode.

    Args:
        embeddings: [B, N, D], each env's steps in order.
        episodes: [B, N], a number that is the same for the steps of one episode.
        count: How many of the last steps to measure. Each looks back at most N - `count` steps.

    Returns:
        The distances [B, count], and whether each step had an earlier one. If not, it has 0.
    """
    total = embeddings.shape[1]
    latest, squares = embeddings[:, -count:], tf.reduce_sum(tf.square(embeddings), -1)
    products = tf.matmul(latest, embeddings, transpose_b=True)
    distances = squares[:, -count:, None] + squares[:, None] - 2 * products
    ago = tf.range(total - count, total)[:, None] - tf.range(total)
    earlier = (episodes[:, -count:, None] == episodes[:, None]) & (ago > 0) & (ago <= total - count)
    nearest = tf.reduce_min(tf.where(earlier, distances, tf.float32.max), -1)
    known = tf.reduce_any(earlier, -1)
    return tf.where(known, tf.sqrt(tf.nn.relu(nearest)), 0.0), known
