"""Storage and goal relabelling for hindsight experience replay (Andrychowicz et al. 2017).

The env's `compute_reward` is Python, and cannot run in a compiled update. So when an episode ends,
each of its steps stores some later steps of that episode as goals, with the reward for each goal.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.spaces import ACHIEVED, DESIRED
from tfagents_lite.core.types import Array, Key, Step, Tensor
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import expand_like, take, tree_map
from tfagents_lite.replay.batches import ReplayBatch
from tfagents_lite.replay.buffer import Position, ReplayBuffer

EXTRA, GOALS = "hindsight", 8
WIDTH = 3 * GOALS  # For each goal: the rows ahead, or 0 until it is known; the reward; terminal.


def packed(ahead: Array, reward: Array, terminal: Array) -> Array:
    """Packs row offsets, rewards and terminal flags, each [N, GOALS], into [N, WIDTH]."""
    each = np.broadcast_arrays(ahead, reward, terminal)
    return np.stack(each, -1).reshape(-1, WIDTH).astype(np.float32)


def relabelled(
    batch: ReplayBatch,
    replay: ReplayBuffer,
    start: Position,
    key: Key,
    share: float,
    rewards: Any,
) -> ReplayBatch:
    """Returns the batch with a `share` of its transitions relabelled with hindsight goals.

    A relabelled transition spans one step, since the later actions were not aimed at the new goal.
    """
    count, first = start.row.shape[0], take(start, None)
    known = tf.reshape(replay.extra(EXTRA, start), [count, GOALS, 3])
    pick = tf.one_hot(keys.integers(keys.fold_in(key, 0), [count], GOALS), GOALS)
    ahead, reward, terminal = tf.unstack(tf.reduce_sum(known * pick[..., None], 1)[None], axis=-1)
    swapped = (ahead > 0) & (keys.uniform(keys.fold_in(key, 1), [1, count]) < share)
    goal = replay.steps(first.ahead(tf.cast(ahead, tf.int64))).observation[ACHIEVED]

    def aimed(steps: Step) -> Step:
        desired = tf.cast(goal, steps.observation[DESIRED].dtype)
        return steps._replace(observation=steps.observation | {DESIRED: desired})

    following = aimed(replay.steps(first.ahead(1)))._replace(reward=reward, terminal=terminal > 0)
    both = tree_map(lambda *xs: tf.concat(xs, 0), batch["step"], following)
    transition = rewards.transitions(both)

    def chosen(new: Tensor, old: Tensor) -> Tensor:
        return tf.where(expand_like(swapped, old), new, old)

    return batch | {
        "step": tree_map(chosen, aimed(batch["step"]), batch["step"]),
        "next": tree_map(chosen, following, batch["next"]),
        "reward": chosen(transition.reward, batch["reward"]),
        "discount": chosen(transition.discount, batch["discount"]),
    }
