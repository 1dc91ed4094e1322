"""The counters of a run, and the schedules that follow them."""

from __future__ import annotations

import numpy as np

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Tensor, Variable


class Clock:
    """Step and update counters for compiled code. Asynchronous actors and players share one clock.

    Attributes:
        steps: An int64 variable: steps so far, over all envs and workers.
        updates: An int64 variable: steps of the agent's first optimizer.
        total_steps: An int64 variable: the step at which schedules end.
    """

    def __init__(self, total_steps: int) -> None:
        self.steps = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.updates = self._no_updates = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._per_step = tf.Variable(0.0, trainable=False)
        self.total_steps = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.set_total_steps(total_steps)

    def set_total_steps(self, total_steps: int) -> None:
        """Moves the end of every schedule, with no new trace."""
        self.total_steps.assign(min(total_steps, 2**62))
        self._per_step.assign(np.float32(1) / np.float32(max(total_steps, 1)))

    def count_updates_by(self, count: Variable) -> None:
        if self.updates is self._no_updates:
            self.updates = count

    def share_of_a_step(self) -> Tensor:
        """The fraction of `total_steps` that one step is."""
        return self._per_step.value()

    def progress(self) -> Tensor:
        """The fraction of `total_steps` that is done, from 0 to 1."""
        return tf.minimum(tf.cast(self.steps, tf.float32) * self._per_step, 1.0)

    def annealed(self, start: float, anneal: bool = True) -> Tensor:
        """Returns `start`, decayed linearly to 0 at `total_steps` if `anneal` is true."""
        return start * (1.0 - self.progress()) if anneal else tf.constant(start)
