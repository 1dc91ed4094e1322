"""Samplers that keep no state. Each returns where windows of `length` steps start."""

from __future__ import annotations

from collections.abc import Callable

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Key, Tensor
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import jit
from tfagents_lite.replay.buffer import Position, ReplayBuffer


def starts(replay: ReplayBuffer, length: int) -> Tensor:
    """How many rows can start a window."""
    return tf.maximum(replay.written - length + 1 - replay.oldest, 0)


def uniform(replay: ReplayBuffer, key: Key, count: int, length: int) -> Position:
    """Samples windows of consecutive steps uniformly from a replay buffer.

    Args:
        replay: The buffer.
        key: The random key.
        count: The number of windows.
        length: The number of steps in each window.

    Returns:
        The start positions of the windows, [count].

    Example:
        >>> replay = tl.agents.DQN("CartPole-v1").replay
        >>> start = tl.replay.uniform(replay, tl.ops.key(0), count=32, length=2)
        >>> replay.steps(start.window(2)).reward.shape.as_list()
        [2, 32]
    """

    def draw() -> Position:
        index = keys.integers(key, [count], tf.maximum(starts(replay, length), 1) * replay.envs)
        return Position(replay.oldest + index // replay.envs, index % replay.envs)

    return jit(draw)


def reward_skewed(
    replay: ReplayBuffer,
    key: Key,
    count: int,
    length: int,
    measure: Callable[[Tensor], Tensor] = lambda reward: reward,
) -> tuple[Position, Tensor, Tensor]:
    """Samples windows so that `measure` of the last reward is zero and non-zero equally often.

    If only one kind of window exists, only that kind is drawn. Windows lie within one episode.
    Returns the start positions, a flag that is false if no such window exists, and the probability
    of the likeliest reward class: zero, positive or negative.
    """
    oldest = replay.oldest
    rows = oldest + tf.range(replay.rows, dtype=tf.int64)
    envs = tf.range(replay.envs, dtype=tf.int64)
    steps = replay.signals(Position(*tf.meshgrid(rows, envs, indexing="ij")))

    def draw() -> tuple[Position, Tensor, Tensor]:
        size = replay.rows - length + 1
        whole = (rows[:size] + length <= replay.written)[:, None]
        for ahead in range(1, length):
            whole &= ~steps.first[ahead : ahead + size]
        reward = measure(steps.reward[length - 1 :])
        paid = reward != 0
        kinds = tf.reshape(tf.stack([whole & ~paid, whole & paid]), [2, -1])
        before = tf.cumsum(tf.cast(kinds, tf.int64), -1)
        unpaid_count, paid_count = tf.unstack(before[:, -1])
        coin = keys.uniform(keys.fold_in(key, 0), [count]) < 0.5
        want_paid = (coin & (paid_count > 0)) | (unpaid_count == 0)
        among = tf.maximum(tf.where(want_paid, paid_count, unpaid_count), 1)
        rank = keys.integers(keys.fold_in(key, 1), [count], among)
        running = tf.gather(before, tf.cast(want_paid, tf.int32))
        index = tf.reduce_sum(tf.cast(running <= rank[:, None], tf.int64), -1) % kinds.shape[1]
        found = tf.fill([count], unpaid_count + paid_count > 0)
        gains = tf.math.count_nonzero(whole & (reward > 0))
        commoner = tf.maximum(gains, paid_count - gains) / tf.maximum(paid_count, 1)
        with_zeros = tf.where(paid_count > 0, 0.5, 1.0)
        chance = tf.where(unpaid_count > 0, with_zeros, tf.cast(commoner, tf.float32))
        return Position(oldest + index // replay.envs, index % replay.envs), found, chance

    return jit(draw)
