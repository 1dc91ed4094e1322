"""Samplers that keep no state. Each returns where windows of `length` steps start."""

from __future__ import annotations

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Key, Tensor
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import fuse
from tfagents_lite.replay.buffer import Place, Ring


def starts(ring: Ring, length: int) -> Tensor:
    """How many rows can start a window."""
    return tf.maximum(ring.written - length + 1 - ring.oldest, 0)


def uniform(ring: Ring, key: Key, count: int, length: int) -> Place:
    def draw() -> Place:
        index = keys.integers(key, [count], tf.maximum(starts(ring, length), 1) * ring.envs)
        return Place(ring.oldest + index // ring.envs, index % ring.envs)

    return fuse(draw)


def reward_skewed(ring: Ring, key: Key, count: int, length: int) -> tuple[Place, Tensor]:
    """Windows whose last reward is zero, and those where it is not, equally often.

    While there is only one kind, it is all that is drawn. Windows lie within one episode; the
    second result is false if there is no such window at all.
    """
    oldest = ring.oldest
    rows = oldest + tf.range(ring.rows, dtype=tf.int64)
    steps = ring.signals(
        Place(*tf.meshgrid(rows, tf.range(ring.envs, dtype=tf.int64), indexing="ij"))
    )

    def draw() -> tuple[Place, Tensor]:
        size = ring.rows - length + 1
        whole = (rows[:size] + length <= ring.written)[:, None]
        for ahead in range(1, length):
            whole &= ~steps.first[ahead : ahead + size]
        paid = steps.reward[length - 1 :] != 0
        kinds = tf.reshape(tf.stack([whole & ~paid, whole & paid]), [2, -1])
        before = tf.cumsum(tf.cast(kinds, tf.int64), -1)
        unpaid_count, paid_count = tf.unstack(before[:, -1])
        coin = keys.uniform(keys.fork(key, 0), [count]) < 0.5
        want_paid = (coin & (paid_count > 0)) | (unpaid_count == 0)
        among = tf.maximum(tf.where(want_paid, paid_count, unpaid_count), 1)
        rank = keys.integers(keys.fork(key, 1), [count], among)
        running = tf.gather(before, tf.cast(want_paid, tf.int32))
        index = tf.reduce_sum(tf.cast(running <= rank[:, None], tf.int64), -1) % kinds.shape[1]
        found = tf.fill([count], unpaid_count + paid_count > 0)
        return Place(oldest + index // ring.envs, index % ring.envs), found

    return fuse(draw)
