"""Regression losses for values."""

from __future__ import annotations

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Tensor
from tfagents_lite.losses.shapes import check, shapes


def select(values: Tensor, action: Tensor, axis: int = -1) -> Tensor:
    """Picks the taken action's entry. A one-hot sum keeps the gradient dense and cheap.

    Args:
        values: Its first axes are those of `action`, and a later one runs over the actions.
        action: Integers, [...].
        axis: The axis of `values` that runs over the actions.

    Returns:
        `values` without that axis.

    Example:
        >>> tl.losses.select(tf.constant([[1.0, 2.0], [3.0, 4.0]]), tf.constant([1, 0])).numpy()
        array([2., 3.], dtype=float32)
    """
    rank = len(values.shape)
    axis %= rank
    later = [f"N{i}" for i in range(min(len(action.shape), axis), rank)]
    check("select", {"values": (values, " ".join(["...", *later])), "action": (action, "...")})
    shape = [*action.shape, *[1] * (rank - len(action.shape))]
    shape[axis] = values.shape[axis]
    chosen = tf.reshape(tf.one_hot(action, values.shape[axis]), [n or -1 for n in shape])
    return tf.reduce_sum(values * chosen, axis)


@shapes(prediction="...", target="...")
def squared_error(prediction: Tensor, target: Tensor) -> Tensor:
    """The squared error, without a factor of a half.

    Args:
        prediction: [...]
        target: [...]

    Returns:
        [...]

    Example:
        >>> tl.losses.squared_error(tf.constant([1.0]), tf.constant([3.0])).numpy()
        array([4.], dtype=float32)
    """
    return tf.square(prediction - tf.stop_gradient(target))


@shapes(prediction="...", target="...")
def huber(prediction: Tensor, target: Tensor, delta: float = 1.0) -> Tensor:
    """Half the squared error within `delta`, and linear beyond it.

    Args:
        prediction: [...]
        target: [...]
        delta: Where the loss turns linear.

    Returns:
        [...]

    Example:
        >>> tl.losses.huber(tf.constant([0.5, 3.0]), tf.zeros(2)).numpy()
        array([0.125, 2.5  ], dtype=float32)
    """
    size = tf.abs(prediction - tf.stop_gradient(target))
    inner = tf.minimum(size, delta)
    return 0.5 * tf.square(inner) + delta * (size - inner)


@shapes(prediction="...", target="...", old="...")
def clipped_squared_error(prediction: Tensor, target: Tensor, old: Tensor, clip: float) -> Tensor:
    """PPO's value loss: no gain from moving further than `clip` from the old prediction.

    Args:
        prediction: [...]
        target: [...]
        old: [...], the prediction at the time of acting.
        clip: The largest change that counts.

    Returns:
        [...]

    Example:
        >>> two, three, zero = tf.constant([[2.0], [3.0], [0.0]])
        >>> tl.losses.clipped_squared_error(two, three, zero, clip=0.5).numpy()
        array([6.25], dtype=float32)
    """
    old = tf.stop_gradient(old)
    near = old + tf.clip_by_value(prediction - old, -clip, clip)
    return tf.maximum(squared_error(prediction, target), squared_error(near, target))


@shapes(prediction="...", target="...")
def expectile_loss(prediction: Tensor, target: Tensor, expectile: float) -> Tensor:
    """The squared error, weighed so that the prediction settles at an expectile of the targets.

    Args:
        prediction: [...]
        target: [...]
        expectile: The weight of a target above the prediction. 0.5 gives the mean.

    Returns:
        [...]

    Example:
        >>> tl.losses.expectile_loss(tf.zeros(2), tf.constant([2.0, -2.0]), 0.75).numpy()
        array([3., 1.], dtype=float32)
    """
    weight = tf.where(target > prediction, expectile, 1 - expectile)
    return weight * squared_error(prediction, target)


@shapes(q_values="... A", action="...")
def conservative_gap(q_values: Tensor, action: Tensor, temperature: float = 1.0) -> Tensor:
    """CQL's penalty: the log-sum-exp of the Q values minus the Q value of the logged action.

    Args:
        q_values: [..., A]
        action: Integers, [...].
        temperature: The temperature of the log-sum-exp, which tends to the maximum near 0.

    Returns:
        [...]

    Example:
        >>> float(tl.losses.conservative_gap(tf.constant([0.0, 50.0]), tf.constant(0)))
        50.0
    """
    return -temperature * select(tf.nn.log_softmax(q_values / temperature), action)
