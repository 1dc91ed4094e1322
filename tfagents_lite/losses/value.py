"""Regression losses for values."""

from __future__ import annotations

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Tensor


def select(values: Tensor, action: Tensor, axis: int = -1) -> Tensor:
    """Picks one entry of `axis` per row. A one-hot sum keeps the gradient dense and cheap."""
    rank = len(values.shape)
    axis %= rank
    shape = [*action.shape, *[1] * (rank - len(action.shape))]
    shape[axis] = values.shape[axis]
    chosen = tf.reshape(tf.one_hot(action, values.shape[axis]), [n or -1 for n in shape])
    return tf.reduce_sum(values * chosen, axis)


def squared(prediction: Tensor, target: Tensor) -> Tensor:
    return tf.square(prediction - tf.stop_gradient(target))


def huber(prediction: Tensor, target: Tensor, delta: float = 1.0) -> Tensor:
    """Half the squared error within `delta`, and linear beyond it."""
    error = tf.abs(prediction - tf.stop_gradient(target))
    inner = tf.minimum(error, delta)
    return 0.5 * tf.square(inner) + delta * (error - inner)


def clipped_squared(prediction: Tensor, target: Tensor, old: Tensor, clip: float) -> Tensor:
    """PPO's value loss: no gain from moving further than `clip` from the old prediction."""
    old = tf.stop_gradient(old)
    near = old + tf.clip_by_value(prediction - old, -clip, clip)
    return tf.maximum(squared(prediction, target), squared(near, target))
