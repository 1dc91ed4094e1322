"""Running means that compiled code adds to and Python drains."""

from __future__ import annotations

from collections.abc import Mapping

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Tensor

_SLOTS = 64


class Metrics:
    """Sums in one vector, made beforehand: a function that makes a variable is traced twice."""

    def __init__(self) -> None:
        self._sums = tf.Variable(tf.zeros([_SLOTS]), trainable=False)
        self._starts: dict[tuple[str, ...], int] = {}  # Each set of names is followed by its count.
        self._labelled: dict[str, Metrics] = {}

    def labelled(self, label: str) -> Metrics:
        """More of them, whose names end in `/label`."""
        return self._labelled.setdefault(label, Metrics()) if label else self

    def add(self, sums: Mapping[str, Tensor], count: Tensor = 1.0) -> None:
        """Adds `count` cases at once, given the sum of their values."""
        start = self._starts.setdefault(tuple(sums), sum(len(names) + 1 for names in self._starts))
        values = tf.stack([tf.cast(x, tf.float32) for x in (*sums.values(), count)])
        padded = tf.pad(values, [[start, _SLOTS - start - len(sums) - 1]])
        self._sums.assign_add(padded, read_value=False)

    def peek(self) -> dict[str, tuple[float, float]]:
        """Each name's sum and count, if it has any."""
        sums = self._sums.numpy().tolist()
        return {
            f"{name}/{label}": tally
            for label, more in self._labelled.items()
            for name, tally in more.peek().items()
        } | {
            name: (sums[start + i], count)
            for names, start in self._starts.items()
            for i, name in enumerate(names)
            if (count := sums[start + len(names)])
        }

    def clear(self) -> None:
        self._sums.assign(tf.zeros_like(self._sums))
        for more in self._labelled.values():
            more.clear()
