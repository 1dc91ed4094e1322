"""Judges from a run's first steps whether its env's rewards are rare."""

from __future__ import annotations

import math

import numpy as np

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Array, Unroll
from tfagents_lite.engine.parts import Parts

FEWEST_STEPS, FEWEST_ROWS, MOST_ENVS = 4_096, 256, 32  # The bounds on the steps that are recorded.
RARE = 1 / 400  # Rewards are rare if no more than this share of steps have an informative one.


def usual_reward(reward: Array, terminal: Array, effort: Array) -> float | None:
    """Returns the reward that nearly every step pays, or None if rewards are not rare.

    A cost of effort is set aside, since it says nothing of where the goal is. A termination is
    informative if it ends a stream of penalties. If the usual reward is positive, the task is to
    keep going, and there is nothing to search for.

    Args:
        reward, terminal: [N]
        effort: [N, width], the Box action, if any, as a share of its range.
    """
    size = np.abs(effort)
    terms = np.column_stack([np.ones(len(reward)), size, size**2, np.linalg.norm(size, axis=1)])
    reward = reward.astype(float)
    off = np.abs(reward - np.median(reward))
    plain = off <= np.quantile(off, 1 - 2 * RARE)
    if not off[plain].any():
        usual, differs = float(np.median(reward)), off > 0
    else:
        fit = np.linalg.lstsq(terms[plain], reward[plain], rcond=1e-6)[0]
        tolerance = 1e-3 * off[plain].max()
        usual = float(fit[0]) if abs(fit[0]) > tolerance else 0.0
        differs = (np.abs(reward - terms @ fit) > tolerance) | (reward > usual + tolerance)
    return usual if usual <= 0 and np.mean(differs | (terminal & (usual < 0))) <= RARE else None


class FirstRewards:
    """Records the rewards of an actor's first steps, in variables that a checkpoint holds.

    Attributes:
        due: The run's step count by which the record is full.
        judged: Whether the verdict has been given. Unlike the record, this outlasts a change in the
            number of envs, after which a trained policy's rewards would be judged.
    """

    def __init__(self, parts: Parts) -> None:
        self._actions, self._envs = parts.spaces.actions, min(parts.num_envs, MOST_ENVS)
        self._rows = max(FEWEST_ROWS, math.ceil(FEWEST_STEPS / self._envs))
        self.due = self._rows * parts.num_envs * parts.config.actor_count * parts.replicas.workers
        width = 3 + (self._actions.width if self._actions.kind == "Box" else 0)
        # Once the record is full, steps go to its spare last row.
        blank = tf.zeros([self._rows + 1, self._envs, width])
        self._record = parts.add_variable("first_rewards/record", blank)
        self._written = parts.add_variable("first_rewards/written", tf.constant(0, tf.int64))
        self.judged = parts.shared("first_rewards/judged", lambda: tf.Variable(False))
        parts.store.add("optimizer/first_rewards", {"judged": self.judged})

    def add(self, unroll: Unroll) -> None:
        steps, length = unroll.after, min(unroll.valid.shape[0], self._rows)
        signals = [tf.cast(x, tf.float32) for x in (unroll.valid, steps.reward, steps.terminal)]
        rows = tf.stack(signals, -1)
        if self._actions.kind == "Box":
            rows = tf.concat([rows, self._actions.encode(steps.action)], -1)
        places = tf.minimum(self._written + tf.range(length, dtype=tf.int64), self._rows)
        rows = tf.where(places[:, None, None] < self._rows, rows[:length, : self._envs], 0.0)
        self._record.scatter_update(tf.IndexedSlices(rows, places))
        self._written.assign_add(length)

    @property
    def is_full(self) -> bool:
        return bool(self._written >= self._rows)

    def usual_reward(self) -> float | None:
        """Returns what the function of this name finds in the record."""
        record = self._record.numpy()
        rows = record[record[..., 0] > 0]
        return usual_reward(rows[:, 1], rows[:, 2] > 0, rows[:, 3:]) if len(rows) else None
