"""Q values of an action with several parts, from one branch of the network for each part.

The value of an action is the state's value plus an advantage for each part (Tavakoli et al. 2018),
so the best action is found part by part. A Discrete action is the case of one branch.
"""

from __future__ import annotations

from tfagents_lite import losses
from tfagents_lite.core import factors
from tfagents_lite.core.actions import Actions
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Tensor
from tfagents_lite.networks.distributions import Distribution, masked

# Rows differ in value far less than states do, and unscaled, the updates' noise would reorder them.
ROW_SCALE = 0.1


def has_branches(actions: Actions) -> bool:
    return actions.kind != "Discrete"


def with_value(actions: Actions, advantage: Tensor, value: Tensor, among: Tensor = None) -> Tensor:
    """Adds the state's `value` [..., R] to each branch's centred advantages [..., A, R].

    Args:
        among: [..., A], the only actions that count in the mean, such as a set's real rows.
    """
    if among is not None:
        advantage, weight = ROW_SCALE * advantage, tf.cast(among, advantage.dtype)[..., None]
        mean = tf.reduce_sum(advantage * weight, -2, True) / tf.reduce_sum(weight, -2, True)
        return advantage + (value[..., None, :] - mean)
    if not has_branches(actions):
        return advantage + (value[..., None, :] - tf.reduce_mean(advantage, -2, keepdims=True))
    each = tf.split(advantage, [x.rows * x.outputs for x in factors.factors(actions)], -2)
    return tf.concat([x - tf.reduce_mean(x, -2, True) for x in each], -2) + value[..., None, :]


def _state_value(actions: Actions, predictions: Tensor) -> Tensor:
    """Recovers the state's value from the last axis of `with_value`'s result."""
    return tf.reduce_mean(predictions[..., : actions.sizes[0]], -1)


def taken(actions: Actions, predictions: Tensor, action: Tensor) -> Tensor:
    """Returns the prediction [T, B, R] for an action [T, B, ...], from all of them [T, B, A, R]."""
    if not has_branches(actions):
        return losses.select(predictions, action, axis=2)
    by_output = tf.transpose(predictions, [3, 0, 1, 2])
    total = -(len(actions.sizes) - 1) * _state_value(actions, by_output)
    for factor, row, own in factors.along(actions, factors.tables(actions, by_output), action):
        total += tf.reduce_sum(row * tf.one_hot(own, factor.outputs), -1)
    return tf.transpose(total, [1, 2, 0])


def q_values(actions: Actions, means: Tensor, mask: Tensor | None) -> Tensor:
    """Returns Q values [..., A], with those of masked actions far below all others.

    For a part of an action, that is the value of this choice with the best of the other parts.
    """
    if not has_branches(actions):
        return masked(means, mask)
    best = _state_value(actions, means)[..., None]
    tables = factors.tables(actions, masked(means - best, mask))
    for i in reversed(range(len(tables))):
        highest = tf.reduce_max(tables[i], -1)
        tables[i] -= highest[..., None]
        if highest.shape[-1] > 1:  # The earlier choice is worth the best that it leads to.
            tables[i - 1] += highest[..., None, :]
        else:
            best += highest
    return masked(factors.joined(tables) + best, mask)


def greedy(actions: Actions, q: Tensor) -> Tensor:
    """Returns the action with the highest of `q_values`."""
    return Distribution(actions, q).choose(None)
