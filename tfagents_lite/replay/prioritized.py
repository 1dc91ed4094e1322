"""Prioritized replay (Schaul et al. 2016)."""

from __future__ import annotations

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Key, Tensor
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import jit, when
from tfagents_lite.replay.buffer import Position, ReplayBuffer
from tfagents_lite.replay.sum_tree import SumTree

_FLOOR = 1e-6  # So that a window with no error can still be drawn.
_LADDER = 1024  # Quantiles of the errors that ranks are read from.


class PrioritizedSampler:
    """Draws windows of `length` steps in proportion to error ** `alpha`, or (1 / rank) ** `alpha`.

    A new window has the highest priority. One that is unfinished or overwritten has none.

    Exact ranks would take a sort per update. Instead an error is ranked against a ladder of
    quantiles, and everything is sorted again after as many draws as there are windows.

    Args:
        replay: The buffer to draw from. The priorities are saved with it.
        length: The number of steps in a window.
        alpha: The exponent on priorities.
        by_rank: Whether priority is one over the rank of the error.

    Example:
        >>> replay = tl.agents.DQN("CartPole-v1").replay
        >>> sampler = tl.replay.PrioritizedSampler(replay, 2, alpha=0.6, by_rank=False)
    """

    def __init__(self, replay: ReplayBuffer, length: int, alpha: float, by_rank: bool) -> None:
        self._replay, self._length, self._alpha, self._by_rank = replay, length, alpha, by_rank
        if replay.variables:
            raise UsageError("A replay can have one PrioritizedSampler.")
        self._size, replay.after_adding = replay.size, self._added
        self._tree = SumTree(self._size)
        self._top = tf.Variable(1.0, trainable=False)  # The highest error so far.
        self.variables = {"top": self._top} | self._tree.variables
        if by_rank:
            self._losses = tf.Variable(tf.zeros([self._size]), trainable=False)
            self._ladder = tf.Variable(tf.zeros([_LADDER]), trainable=False)
            self._ranked = tf.Variable(1.0, trainable=False)  # Windows at the last sort.
            self._due = tf.Variable(0.0, trainable=False)  # Draws until the next sort.
            self.variables |= {"losses": self._losses, "ladder": self._ladder}
            self.variables |= {"ranked": self._ranked, "due": self._due}
        replay.variables |= {f"priorities/{name}": v for name, v in self.variables.items()}

    def _index(self, position: Position) -> Tensor:
        return tf.reshape(self._replay.slot(position), [-1])

    def _set(self, position: Position, loss: Tensor, usable: Tensor) -> None:
        index, loss = self._index(position), tf.reshape(loss, [-1])
        size = loss + _FLOOR
        if self._by_rank:
            self._losses.scatter_nd_update(index[:, None], loss)
            above = tf.reduce_mean(tf.cast(self._ladder[None] > loss[:, None], tf.float32), -1)
            size = 1 / (1 + above * self._ranked)
        self._tree.set(index, tf.where(tf.reshape(usable, [-1]), size**self._alpha, 0.0))

    def _added(self, rows: int) -> None:
        replay = self._replay
        # Priorities change for the windows that have just become complete, for the new rows, and
        # for the oldest rows, whose frame stacks have just lost a frame.
        span = self._length - 1 + rows + replay.history
        envs = tf.range(replay.envs, dtype=tf.int64)
        first_rows = tf.fill([replay.envs], replay.written + replay.history - span)
        position = Position(first_rows, envs).window(span)
        usable = (position.row >= replay.oldest) & (position.row + self._length <= replay.written)
        jit(lambda: self._set(position, tf.fill(usable.shape, self._top.value()), usable))

    def sample(self, key: Key, count: int, beta: Tensor) -> tuple[Position, Tensor]:
        """Starts of windows, and importance weights scaled so that the batch's largest is 1."""
        replay = self._replay

        def draw() -> tuple[Position, Tensor]:
            strata = tf.range(count, dtype=tf.float32) + keys.uniform(key, [count])
            index, priority = self._tree.find(strata / count)
            row = replay.oldest + (index // replay.envs - replay.oldest) % replay.rows
            weight = tf.math.divide_no_nan(tf.reduce_min(priority), priority) ** beta
            return Position(row, index % replay.envs), weight

        return jit(draw)

    def update(self, position: Position, loss: Tensor) -> None:
        """Sets the priorities of drawn windows from a measure of each one's error."""

        def store() -> None:
            self._top.assign(tf.maximum(self._top, tf.reduce_max(loss)))
            # A window drawn twice may have two losses, and a scatter keeps either.
            index = self._index(position)
            agreed = tf.reduce_max(tf.where(index[:, None] == index, loss, 0.0), -1)
            self._set(position, agreed, tf.ones_like(loss, tf.bool))

        jit(store)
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
