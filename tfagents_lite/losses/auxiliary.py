"""Targets and losses of UNREAL's auxiliary tasks (Jaderberg et al. 2016)."""

from __future__ import annotations

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Tensor
from tfagents_lite.losses import value
from tfagents_lite.losses.shapes import shapes

CELLS = 20  # The height and width of pixel control's maps, in cells.
REWARD_FRAMES = 3  # Observations that a reward is predicted from.


@shapes(frames="T B H W C")
def pixel_change(frames: Tensor) -> Tensor:
    """Mean absolute change [T, B, 20, 20] per cell of `frames` [T + 1, B, H, W, C].

    84x84 frames lose a border of 2 pixels. Other sizes are resized to 80x80.
    """
    change = tf.abs(frames[1:] - frames[:-1])
    length, batch, height, width, channels = change.shape
    if (height, width) == (84, 84):
        change = change[:, :, 2:-2, 2:-2]
    else:
        change = tf.image.resize(tf.reshape(change, [-1, height, width, channels]), (80, 80))
    rows = tf.reduce_mean(tf.reshape(change, [-1, 4, 80 * channels]), 1)  # Long rows are quickest.
    return tf.reduce_mean(tf.reshape(rows, [length, batch, CELLS, CELLS, 4 * channels]), -1)


@shapes(q="T B H W A", action="T B", target="T B H W")
def pixel_control(q: Tensor, action: Tensor, target: Tensor) -> Tensor:
    """Squared error of the taken action's map in `q` [T, B, 20, 20, A], summed over cells."""
    return tf.reduce_sum(value.squared_error(value.select(q, action), target), [-2, -1])


def beyond(reward: Tensor, usual: Tensor) -> Tensor:
    """`reward - usual`, and 0 where they differ only by rounding."""
    return tf.where(tf.abs(reward - usual) <= 1e-3 * tf.abs(usual), 0.0, reward - usual)


def usual_reward(reward: Tensor) -> Tensor:
    """Returns the reward that most of these steps share, such as a living cost, or else 0."""
    flat = tf.reshape(reward, [-1])
    median = tf.sort(flat)[flat.shape[0] // 2]
    share = tf.reduce_mean(tf.cast(beyond(flat, median) == 0, tf.float32))
    return tf.where(share > 0.5, median, 0.0)


def reward_class(reward: Tensor) -> Tensor:
    """Returns the class of a reward: 0 for zero, 1 for positive and 2 for negative."""
    return tf.where(reward == 0, 0, tf.where(reward > 0, 1, 2))


@shapes(logits="... 3", reward="...")
def reward_prediction(logits: Tensor, reward: Tensor) -> Tensor:
    """Cross-entropy against the classes zero, positive and negative."""
    return -value.select(tf.nn.log_softmax(logits), reward_class(reward))


def live_share(units: Tensor) -> Tensor:
    """Returns the fraction of `units` [N, ...] that are non-zero in at least one of the N rows."""
    return tf.reduce_mean(tf.cast(tf.reduce_any(units != 0, 0), tf.float32))
