"""The maths of the exploration bonus: the embeddings' losses, and novelty within an episode."""

from __future__ import annotations

import math

from tfagents_lite.core.actions import Actions
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Tensor
from tfagents_lite.losses.prediction import prediction_error

# A step counts as a neighbour by exp(-squared distance / KERNEL_SCALE). That is wider than the
# kernel of `contrastive_error`, so that other views from the same place count almost fully.
KERNEL_SCALE = 4.0


def inverse_dynamics_error(actions: Actions, predicted: Tensor, action: Tensor) -> Tensor:
    """Returns the error [N] of a guess at the `action` [N, ...] that led to an observation.

    `predicted` has logits for choices, and otherwise the numbers that `Actions.encode` gives.
    """
    sizes = actions.sizes if actions.kind in ("Discrete", "MultiDiscrete") else ()
    return prediction_error(predicted, tf.stop_gradient(actions.encode(action)), sizes)


def contrastive_error(places: Tensor, rarity: Tensor) -> Tensor:
    """Returns the symmetric InfoNCE loss [N] of matching earlier steps with their later ones.

    A pair's logit is the sum of its two rarities, less the squared distance between its places. The
    best logit is log p(later | earlier) - log p(later), so a step's rarity comes to be about
    -log(p) / 2, where p is how often it is seen. Without that term, the places that are seldom seen
    would be drawn together, and would then seem to be one place.

    Args:
        places: [2, N, D], the earlier steps and then the later ones.
        rarity: [2, N]
    """
    squared = tf.reduce_sum(tf.square(places[0][:, None] - places[1][None]), -1)
    logits = rarity[0][:, None] + rarity[1][None] - squared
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

    t is the number of steps at a finite distance, and n counts those that are neighbours. The
    second term is what staying in one place would earn. Without it an episode's first steps would
    pay most, and a critic that cannot tell the time would value the places where episodes start.
    """
    n = tf.reduce_sum(tf.exp(-squared_distances / KERNEL_SCALE), -1)
    t = tf.reduce_sum(tf.cast(tf.math.is_finite(squared_distances), tf.float32), -1)
    return tf.math.rsqrt(1 + n) - tf.math.rsqrt(1 + t)


def action_surprise(chosen: Tensor, counts: Tensor) -> Tensor:
    """Returns -log p(action), less its mean, where p is each action's share of `counts` [A].

    As a reward it raises the entropy of the actions over all states, and leaves the policy free to
    be certain in each. `chosen` is one-hot, [..., A].
    """
    share = tf.math.divide_no_nan(counts, tf.reduce_sum(counts))
    return tf.reduce_sum((share - chosen) * tf.math.log(share + 1e-6), -1)
