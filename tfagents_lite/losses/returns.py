"""Returns over time-major sequences that may cross episode boundaries.

Row t of `reward`, `discount` and `last` describes the arrival at step t + 1. `discount` is 0 where
that step is terminal. `last` ends the sum there and bootstraps, which is what a time limit needs.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Tensor
from tfagents_lite.losses.shapes import check
from tfagents_lite.ops.control import expand_like, jit, scan


class Transitions(NamedTuple):
    """The rewards, discounts and episode ends from which returns are computed.

    `agent.rewards.transitions(steps)` builds them.

    Args:
        reward: [T, B], received on arriving at the next step.
        discount: [T, B], 0 where that step is terminal.
        last: [T, B], true where that step ends its episode, including by a time limit.

    Example:
        >>> ones = tf.ones([2, 1])
        >>> transitions = tl.losses.Transitions(ones, 0.5 * ones, ones < 0)
    """

    reward: Tensor
    discount: Tensor
    last: Tensor


def _check(function: str, transitions: Transitions, **more: tuple[Tensor, str]) -> None:
    reward = "T B ..." if len(transitions.reward.shape) > 2 else "T B"  # Rewards may be maps.
    own = zip(transitions, (reward, "T B", "T B"), strict=True)
    check(function, dict(zip(Transitions._fields, own, strict=True)) | more)


def _reverse_sums(base: Tensor, carry_on: Tensor) -> Tensor:
    """x[t] = base[t] + carry_on[t] * x[t + 1], with nothing after the end."""

    def row(later: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        weight = tf.gather(carry_on, t)
        x = tf.gather(base, t) + tf.where(weight == 0, 0.0, weight * later)
        return x, x

    return scan(row, tf.zeros_like(base[0]), base.shape[0], reverse=True)[1]


def _plus_td_errors(
    transitions: Transitions, taken: Tensor, next_value: Tensor, trace: Any, weight: Tensor = None
) -> Tensor:
    """`taken` plus the sum of its later TD errors, each discounted, and multiplied by the traces
    before it and by any `weight` of its own."""
    transitions, taken, next_value = tf.nest.map_structure(
        tf.stop_gradient, (transitions, taken, next_value)
    )

    def compute() -> Tensor:
        reward, discount, last = (expand_like(x, taken) for x in transitions)
        error = reward + discount * next_value - taken
        error = error if weight is None else weight * error
        return taken + _reverse_sums(error, tf.where(last, 0.0, discount * trace))

    return jit(compute)


def lambda_returns(transitions: Transitions, values: Tensor, lambda_: float = 1.0) -> Tensor:
    """TD(lambda) targets. Subtracting `values[:-1]` gives GAE (Schulman et al. 2016).

    Args:
        transitions: [T, B]
        values: [T + 1, B, ...]
        lambda_: At 1 the targets are n-step returns, to the end of the sequence.

    Returns:
        [T, B, ...]

    Example:
        >>> ones = tf.ones([2, 1])
        >>> transitions = tl.losses.Transitions(ones, 0.5 * ones, ones < 0)
        >>> tl.losses.lambda_returns(transitions, tf.fill([3, 1], 4.0)).numpy().ravel()
        array([2.5, 3. ], dtype=float32)
    """
    _check("lambda_returns", transitions, values=(values, "T+1 B ..."))
    return _plus_td_errors(transitions, values[:-1], values[1:], lambda_)


def boltzmann_returns(
    transitions: Transitions,
    values: Tensor,
    log_prob: Tensor,
    entropy: Tensor,
    temperature: float,
    lambda_: float,
) -> Tensor:
    """Off-policy value targets [T, B] that need no importance weights (O'Donoghue et al. 2017).

    The policy is read as a Boltzmann policy, so an action's advantage is
    `temperature * (log_prob + entropy)`. Each reward loses the advantage of its action, as in
    Q(lambda) (Harutyunyan et al. 2016). Subtracting `values[:-1]` then gives the error of the
    action's implied Q value, which a policy gradient reduces.
    """
    reward = transitions.reward - temperature * (log_prob + entropy)
    return lambda_returns(transitions._replace(reward=reward), values, lambda_)


def retrace(transitions: Transitions, q_taken: Tensor, values: Tensor, ratio: Tensor) -> Tensor:
    """Retrace targets for Q (Munos et al. 2016).

    Args:
        transitions: [T, B]
        q_taken: [T, B], Q of the actions taken.
        values: [T + 1, B], the policy's expected Q.
        ratio: [T, B], the importance ratio: current over behaviour probability of each action.

    Returns:
        [T, B]

    Example:
        >>> ones = tf.ones([2, 1])
        >>> transitions = tl.losses.Transitions(ones, 0.5 * ones, ones < 0)
        >>> tl.losses.retrace(transitions, 0 * ones, tf.zeros([3, 1]), ones).numpy().ravel()
        array([1.5, 1. ], dtype=float32)
    """
    rows = {"q_taken": (q_taken, "T B"), "values": (values, "T+1 B"), "ratio": (ratio, "T B")}
    _check("retrace", transitions, **rows)
    ratio = tf.stop_gradient(ratio)
    trace = tf.concat([tf.minimum(ratio[1:], 1.0), tf.zeros_like(ratio[:1])], 0)
    return _plus_td_errors(transitions, q_taken, values[1:], trace)


def vtrace(transitions: Transitions, values: Tensor, ratio: Tensor, lambda_: float = 1.0) -> Tensor:
    """V-trace targets (Espeholt et al. 2018), with both importance weights truncated at 1.

    Subtracting `values[:-1]` gives the policy's advantages, already importance-weighted.

    Args:
        transitions: [T, B]
        values: [T + 1, B]
        ratio: [T, B], the importance ratio: current over behaviour probability of each action.
        lambda_: Where the ratio is 1 or more, the targets are those of `lambda_returns`.

    Returns:
        [T, B]

    Example:
        >>> ones = tf.ones([2, 1])
        >>> transitions = tl.losses.Transitions(ones, 0.5 * ones, ones < 0)
        >>> tl.losses.vtrace(transitions, tf.zeros([3, 1]), 0.5 * ones).numpy().ravel()
        array([0.625, 0.5  ], dtype=float32)
    """
    _check("vtrace", transitions, values=(values, "T+1 B"), ratio=(ratio, "T B"))
    weight = tf.minimum(tf.stop_gradient(ratio), 1.0)
    return _plus_td_errors(transitions, values[:-1], values[1:], lambda_ * weight, weight)


def n_step_returns(transitions: Transitions, n: int) -> tuple[Tensor, Tensor, Tensor]:
    """Sums up to n rewards from each of the first T - n + 1 rows.

    Args:
        transitions: [T, B]
        n: The most rewards in a sum. An episode's end makes it fewer.

    Returns:
        The sum, the discount on the value to bootstrap from, and how many steps ahead that is.
        Each is [T - n + 1, B].

    Example:
        >>> ones = tf.ones([2, 1])
        >>> transitions = tl.losses.Transitions(ones, 0.5 * ones, ones < 0)
        >>> [x.numpy().item() for x in tl.losses.n_step_returns(transitions, 2)]
        [1.5, 0.25, 2]
    """
    _check("n_step_returns", transitions)
    rows = transitions.reward.shape[0] - n + 1
    total, discount = transitions.reward[:rows], transitions.discount[:rows]
    going = ~transitions.last[:rows]
    ahead = tf.ones_like(total, tf.int64)
    for k in range(1, n):
        total += tf.where(going, discount * transitions.reward[k : k + rows], 0.0)
        discount = tf.where(going, discount * transitions.discount[k : k + rows], discount)
        ahead += tf.cast(going, tf.int64)
        going &= ~transitions.last[k : k + rows]
    return total, discount, ahead
