"""Prioritized replay (Schaul et al. 2016)."""

from __future__ import annotations

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Key, Tensor
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import fuse, when
from tfagents_lite.replay.buffer import Place, Ring
from tfagents_lite.replay.sum_tree import SumTree

_FLOOR = 1e-6  # So that a window with no loss can still be drawn.
_LADDER = 1024  # Quantiles of the losses that ranks are read from.


class Prioritized:
    """Draws windows of `length` steps in proportion to their loss, or 1 / rank, to the `alpha`.

    A new window has the highest priority. One that is unfinished or overwritten has none.

    Exact ranks would take a sort per update. Instead a loss is ranked against a ladder of
    quantiles, and everything is sorted again after as many draws as there are windows.
    """

    def __init__(self, ring: Ring, length: int, alpha: float, by_rank: bool) -> None:
        self._ring, self._length, self._alpha, self._by_rank = ring, length, alpha, by_rank
        self._size, ring.after_adding = ring.size, self._added
        self._tree = SumTree(self._size)
        self._top = tf.Variable(1.0, trainable=False)  # The highest loss so far.
        self.variables = {"top": self._top} | self._tree.variables
        if by_rank:
            self._losses = tf.Variable(tf.zeros([self._size]), trainable=False)
            self._ladder = tf.Variable(tf.zeros([_LADDER]), trainable=False)
            self._ranked = tf.Variable(1.0, trainable=False)  # Windows at the last sort.
            self._due = tf.Variable(0.0, trainable=False)  # Draws until the next.
            self.variables |= {"losses": self._losses, "ladder": self._ladder}
            self.variables |= {"ranked": self._ranked, "due": self._due}

    def _index(self, place: Place) -> Tensor:
        return tf.reshape(self._ring.slot(place), [-1])

    def _set(self, place: Place, loss: Tensor, usable: Tensor) -> None:
        index, loss = self._index(place), tf.reshape(loss, [-1])
        size = loss + _FLOOR
        if self._by_rank:
            self._losses.scatter_nd_update(index[:, None], loss)
            above = tf.reduce_mean(tf.cast(self._ladder[None] > loss[:, None], tf.float32), -1)
            size = 1 / (1 + above * self._ranked)
        self._tree.set(index, tf.where(tf.reshape(usable, [-1]), size**self._alpha, 0.0))

    def _added(self, rows: int) -> None:
        ring = self._ring
        # From the windows that have just become whole, through the new rows, to the oldest
        # ones, whose stacks have just lost a frame.
        span = self._length - 1 + rows + ring.history
        envs = tf.range(ring.envs, dtype=tf.int64)
        place = Place(tf.fill([ring.envs], ring.written + ring.history - span), envs).window(span)
        usable = (place.row >= ring.oldest) & (place.row + self._length <= ring.written)
        fuse(lambda: self._set(place, tf.fill(usable.shape, self._top.value()), usable))

    def sample(self, key: Key, count: int, beta: Tensor) -> tuple[Place, Tensor]:
        """Starts of windows, and importance weights scaled so that the batch's largest is 1."""
        ring = self._ring

        def draw() -> tuple[Place, Tensor]:
            strata = tf.range(count, dtype=tf.float32) + keys.uniform(key, [count])
            index, priority = self._tree.find(strata / count)
            row = ring.oldest + (index // ring.envs - ring.oldest) % ring.rows
            weight = tf.math.divide_no_nan(tf.reduce_min(priority), priority) ** beta
            return Place(row, index % ring.envs), weight

        return fuse(draw)

    def update(self, place: Place, loss: Tensor) -> None:
        """Sets the priorities of drawn windows from their unweighted losses."""

        def store() -> None:
            self._top.assign(tf.maximum(self._top, tf.reduce_max(loss)))
            # A window drawn twice may have two losses, and a scatter keeps either.
            index = self._index(place)
            agreed = tf.reduce_max(tf.where(index[:, None] == index, loss, 0.0), -1)
            self._set(place, agreed, tf.ones_like(loss, tf.bool))

        fuse(store)
        if self._by_rank:
            when(self._due.assign_sub(float(loss.shape[0])) <= 0, self._sort)

    def _sort(self) -> None:
        usable = self._tree.weights() > 0
        count = tf.reduce_sum(tf.cast(usable, tf.float32))
        losses = tf.where(usable, self._losses, -1.0)
        ordered, order = tf.math.top_k(losses, self._size)
        ranks = tf.tensor_scatter_nd_update(
            tf.zeros([self._size]), order[:, None], tf.range(1, self._size + 1, dtype=tf.float32)
        )
        self._tree.set_all(tf.where(usable, ranks**-self._alpha, 0.0))
        rungs = tf.range(_LADDER, dtype=tf.float32) * count / _LADDER
        self._ladder.assign(tf.gather(ordered, tf.cast(rungs, tf.int32)))
        self._ranked.assign(count)
        self._due.assign(count)
