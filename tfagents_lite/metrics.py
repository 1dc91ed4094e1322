"""Running means that compiled code adds to and Python drains."""

from __future__ import annotations

from collections.abc import Mapping

from tfagents_lite.lazy import tf
from tfagents_lite.types import Array, Tensor, Variable


class Metrics:
    """One vector of sums for each set of names, so that adding is a single variable update."""

    def __init__(self) -> None:
        self._sums: dict[tuple[str, ...], Variable] = {}

    def add(self, sums: Mapping[str, Tensor], count: Tensor = 1.0) -> None:
        """Adds `count` cases at once, given the sum of their values."""
        names = tuple(sums)
        if names not in self._sums:
            with tf.init_scope():
                self._sums[names] = tf.Variable(tf.zeros([len(names) + 1]), trainable=False)
        self._sums[names].assign_add([tf.cast(x, tf.float32) for x in (*sums.values(), count)])

    def peek(self) -> dict[str, tuple[float, float]]:
        """Each name's sum and count, if it has any."""
        rows: dict[tuple[str, ...], Array] = {k: v.numpy() for k, v in self._sums.items()}
        return {
            name: (float(total), float(row[-1]))
            for names, row in rows.items()
            for name, total in zip(names, row, strict=False)
            if row[-1]
        }

    def clear(self) -> None:
        for variable in self._sums.values():
            variable.assign(tf.zeros_like(variable))
