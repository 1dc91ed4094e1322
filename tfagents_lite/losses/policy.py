"""Policy-gradient losses, one value per row."""

from __future__ import annotations

from typing import Any

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Tensor
from tfagents_lite.losses.shapes import shapes

_TINY = 1e-8


@shapes(log_prob="...", advantage="...")
def policy_gradient(log_prob: Tensor, advantage: Tensor) -> Tensor:
    """The loss whose gradient is REINFORCE's.

    Args:
        log_prob: [...], the log probabilities of the actions taken.
        advantage: [...]

    Returns:
        [...]

    Example:
        >>> tl.losses.policy_gradient(tf.constant([-0.5]), tf.constant([2.0])).numpy()
        array([1.], dtype=float32)
    """
    return -log_prob * tf.stop_gradient(advantage)


@shapes(ratio="...", advantage="...", clip="")
def clipped_surrogate(ratio: Tensor, advantage: Tensor, clip: Any) -> Tensor:
    """PPO's objective (Schulman et al. 2017), negated.

    Args:
        ratio: [...], each action's probability now divided by its probability when it was taken.
        advantage: [...]
        clip: The ratio is clipped to [1 - clip, 1 + clip].

    Returns:
        [...]

    Example:
        >>> tl.losses.clipped_surrogate(tf.constant([1.5]), tf.constant([1.0]), 0.2).numpy()
        array([-1.2], dtype=float32)
    """
    advantage = tf.stop_gradient(advantage)
    return -tf.minimum(ratio * advantage, tf.clip_by_value(ratio, 1 - clip, 1 + clip) * advantage)


@shapes(probs="... A", behaviour="... A", action="...", q="... A", q_retrace="...")
def acer_direction(
    probs: Tensor, behaviour: Tensor, action: Tensor, q: Tensor, q_retrace: Tensor, c: float
) -> Tensor:
    """ACER's gradient with respect to the probabilities [..., A] (Wang et al. 2016, eq. 9).

    The taken action has its importance weight truncated at `c`. A correction over all actions,
    weighted by the policy, makes up for the truncation.
    """
    value = tf.reduce_sum(probs * q, -1, keepdims=True)
    ratio = probs / (behaviour + _TINY)
    taken = tf.one_hot(action, probs.shape[-1])
    truncated = taken * tf.minimum(ratio, c) * (q_retrace[..., None] - value)
    correction = tf.nn.relu(1.0 - c / (ratio + _TINY)) * probs * (q - value)
    return tf.stop_gradient((truncated + correction) / (probs + _TINY))


@shapes(direction="... A", probs="... A", average="... A")
def trust_region(direction: Tensor, probs: Tensor, average: Tensor, delta: float) -> Tensor:
    """The nearest direction along which KL(average || probs) grows by at most `delta` (eq. 12)."""
    kl_gradient = -average / (probs + _TINY)
    excess = tf.reduce_sum(kl_gradient * direction, -1, keepdims=True) - delta
    norm = tf.reduce_sum(tf.square(kl_gradient), -1, keepdims=True)
    return tf.stop_gradient(direction - tf.nn.relu(excess / (norm + _TINY)) * kl_gradient)


@shapes(probs="... A", direction="... A")
def follow(probs: Tensor, direction: Tensor) -> Tensor:
    """A loss whose descent moves `probs` along `direction`."""
    return -tf.reduce_sum(probs * tf.stop_gradient(direction), -1)
