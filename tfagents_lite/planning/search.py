"""An evolutionary search for the best sequence of actions.

Each round tries mutations of the best plan so far, and sums of the last round's best mutations.
Most mutations change one or two steps. Near a limit, where changing every step at once nearly
always does harm, these find far better plans than the cross-entropy method does with as many
candidates. The other mutations change the whole plan smoothly, to get far from where a system is.

The mutations are constants, so a plan depends only on the observation and the last plan. An export
then needs no seed, and two rows of a batch do not affect each other.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Array, Tensor
from tfagents_lite.networks import masked
from tfagents_lite.ops.control import while_loop

Score = Callable[[Tensor], Tensor]  # From plans [B, candidates, H, W] to scores [B, candidates].
ELITE_SHARE = 1 / 6  # The share of the candidates whose mutations are summed in the next round.
WHOLE_SHARE = 0.25  # The share of the mutations that change every step.
FIRST_STEP_SHARE = 0.4  # The share of the others that change the action which is about to be taken.
SECOND_STEP_SHARE = 0.8  # The share of those that also change another step.
SMALLEST_CHANGE = 0.15  # In a Box action, which spans [-1, 1].


def _two_steps(random: np.random.RandomState, horizon: int) -> tuple[int, int | None]:
    first = 0 if random.rand() < FIRST_STEP_SHARE else random.randint(horizon)
    if horizon == 1 or random.rand() > SECOND_STEP_SHARE:
        return first, None
    return first, (first + random.randint(1, horizon)) % horizon


def _box_mutation(random: np.random.RandomState, horizon: int, width: int) -> Array:
    """Returns a change [H, W]: smooth noise, or an amount that moves from one step to another."""
    change = random.standard_normal((horizon, width))
    if random.rand() < WHOLE_SHARE:
        memory = random.uniform(0, 0.95)
        for t in range(1, horizon):
            change[t] = memory * change[t - 1] + math.sqrt(1 - memory**2) * change[t]
        return change * random.uniform(SMALLEST_CHANGE, 1.2)
    direction = (
        change[0] if random.rand() < 0.5 else change[0] * np.eye(width)[random.randint(width)]
    )
    size = math.exp(random.uniform(math.log(SMALLEST_CHANGE), math.log(2)))
    (first, second), change = _two_steps(random, horizon), np.zeros_like(change)
    change[first] = size * direction / np.abs(direction).max()
    if second is not None:
        change[second] = -change[first]
    return change


def _choice_mutation(random: np.random.RandomState, horizon: int, width: int) -> Array:
    """Returns votes [H, W] that outweigh a plan's own choices, at every step or at one or two."""
    choices = random.randint(width, size=horizon)
    if random.rand() < WHOLE_SHARE:
        memory = random.rand()
        for t in range(1, horizon):
            choices[t] = choices[t - 1] if random.rand() < memory else choices[t]
        return 2 * np.eye(width)[choices]
    changed = _two_steps(random, horizon)
    return 2 * np.eye(width)[choices] * [[t in changed] for t in range(horizon)]


def mutations(rounds: int, count: int, horizon: int, width: int, discrete: bool) -> Array:
    """Returns the mutations [rounds, N, H, W].

    Every choice is tried as the first action: in each round if there are few, and else once. N is
    `count`, or more if that takes more.
    """
    random = np.random.RandomState(0)  # Its stream is the same in every version of NumPy.
    own = max(math.ceil(width / rounds), min(width, count // 3)) if discrete else 0
    count, draw = max(count, 2 * own), _choice_mutation if discrete else _box_mutation
    made = np.array([[draw(random, horizon, width) for _ in range(count)] for _ in range(rounds)])
    made[:, :own] = 0
    made[:, :own, 0] = 2 * np.eye(width)[np.arange(rounds * own).reshape(rounds, own) % width]
    return made.astype(np.float32)


def best_plan(
    last: Tensor, score: Score, candidates: int, rounds: int, discrete: bool, allowed: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Returns the best plan [B, H, W] that the search finds, and its score [B].

    Args:
        last: The plan that was made one step ago, or zeros. The search starts from its rest.
        discrete: Whether an action is one-hot. Otherwise it is within [-1, 1].
        allowed: [B, W], the choices that the first action may be.
    """
    _, horizon, width = last.shape
    elites, later = max(int(ELITE_SHARE * candidates), 1), np.arange(horizon)[:, None] > 0
    changes = mutations(rounds, candidates - elites, horizon, width, discrete)

    def valid(plans: Tensor) -> Tensor:
        if not discrete:
            return tf.clip_by_value(plans, -1.0, 1.0)
        plans = plans if allowed is None else masked(plans, allowed[:, None, None] | later)
        return tf.one_hot(tf.argmax(plans, -1), width)

    def improve(i: Tensor, kept: Tensor, value: Tensor) -> tuple[Tensor, ...]:
        """`kept` [B, elites, H, W] is the best plan, and then its sums with the next best ones."""
        parent = kept[:, :1]
        plans = valid(tf.concat([kept, parent + tf.gather(changes, i)], 1))
        scores, places = tf.math.top_k(score(plans), elites)
        sums = parent + tf.cumsum(tf.gather(plans, places, batch_dims=1) - parent, 1)
        return (
            i + 1,
            tf.ensure_shape(valid(sums), kept.shape),
            tf.ensure_shape(scores[:, 0], value.shape),
        )

    start = valid(tf.concat([last[:, 1:], last[:, -1:]], 1)[:, None])
    first = 0, tf.tile(start, [1, elites, 1, 1]), start[:, 0, 0, 0]
    _, kept, value = while_loop(lambda i, *_: i < rounds, improve, first)
    return kept[:, 0], value
