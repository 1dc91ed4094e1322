"""Returns over time-major sequences that may cross episode boundaries.

Row t of `reward`, `discount` and `last` describes the arrival at step t + 1. `discount` is 0 where
that step is terminal. `last` ends the sum there and bootstraps, which is what a time limit needs.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Tensor
from tfagents_lite.ops.control import fuse, scan, widen


class Transitions(NamedTuple):
    """[T, B] each."""

    reward: Tensor
    discount: Tensor
    last: Tensor


def _backwards(base: Tensor, carry_on: Tensor) -> Tensor:
    """x[t] = base[t] + carry_on[t] * x[t + 1], with nothing after the end."""

    def row(later: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        weight = tf.gather(carry_on, t)
        x = tf.gather(base, t) + tf.where(weight == 0, 0.0, weight * later)
        return x, x

    return scan(row, tf.zeros_like(base[0]), base.shape[0], reverse=True)[1]


def _corrected(moves: Transitions, taken: Tensor, next_value: Tensor, trace: Any) -> Tensor:
    """`taken` plus the sum of its later TD errors, each discounted and weighted by the traces."""
    moves, taken, next_value = tf.nest.map_structure(tf.stop_gradient, (moves, taken, next_value))

    def compute() -> Tensor:
        reward, discount, last = (widen(x, taken) for x in moves)
        error = reward + discount * next_value - taken
        return taken + _backwards(error, tf.where(last, 0.0, discount * trace))

    return fuse(compute)


def lambda_returns(moves: Transitions, values: Tensor, lambda_: float = 1.0) -> Tensor:
    """TD(lambda) targets [T, B, ...] from `values` [T + 1, B, ...].

    Less `values[:-1]` they are GAE (Schulman et al. 2016). At lambda 1 they are n-step returns.
    """
    return _corrected(moves, values[:-1], values[1:], lambda_)


def retrace(moves: Transitions, q_taken: Tensor, values: Tensor, ratio: Tensor) -> Tensor:
    """Retrace targets (Munos et al. 2016). `values` is [T + 1, B]; the rest is [T, B]."""
    ratio = tf.stop_gradient(ratio)
    trace = tf.concat([tf.minimum(ratio[1:], 1.0), tf.zeros_like(ratio[:1])], 0)
    return _corrected(moves, q_taken, values[1:], trace)


def n_step(moves: Transitions, n: int) -> tuple[Tensor, Tensor, Tensor]:
    """Sums up to n rewards from each of the first T - n + 1 rows.

    Returns the sum, the discount on the value to bootstrap from, and how many steps ahead it is.
    """
    rows = moves.reward.shape[0] - n + 1
    total, discount, going = moves.reward[:rows], moves.discount[:rows], ~moves.last[:rows]
    ahead = tf.ones_like(total, tf.int64)
    for k in range(1, n):
        total += tf.where(going, discount * moves.reward[k : k + rows], 0.0)
        discount = tf.where(going, discount * moves.discount[k : k + rows], discount)
        ahead += tf.cast(going, tf.int64)
        going &= ~moves.last[k : k + rows]
    return total, discount, ahead
