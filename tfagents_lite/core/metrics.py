"""Running means of metrics, which compiled code accumulates and Python reads and clears."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import Any

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Tensor

_SLOTS = 256


class Metrics:
    """Accumulates the sum and count of each metric in one preallocated vector.

    The vector is made in advance because a `tf.function` that creates a variable is traced twice.
    """

    def __init__(self) -> None:
        self._sums = tf.Variable(tf.zeros([_SLOTS]), trainable=False)
        self._starts: dict[tuple[str, ...], int] = {}  # Each set of names is followed by its count.
        self._labelled: dict[str, Metrics] = {}

    def labelled(self, label: str) -> Metrics:
        """Returns a child `Metrics` whose names end in `/label`, or this one for an empty label."""
        return self._labelled.setdefault(label, Metrics()) if label else self

    def add(self, sums: Mapping[str, Tensor], count: Tensor = 1.0) -> None:
        """Adds `count` samples to each metric at once, given the sum of their values."""
        if wide := [name for name, x in sums.items() if tf.convert_to_tensor(x).shape.rank]:
            raise UsageError(f"The metric {wide[0]} must be one number. Sum it over the batch.")
        start = self._starts.get(tuple(sums), sum(len(names) + 1 for names in self._starts))
        if start + len(sums) >= _SLOTS:
            raise UsageError(
                f"An agent has {_SLOTS} places for metrics and their counts, and "
                f"{next(iter(sums))} does not fit. Log fewer."
            )
        self._starts[tuple(sums)] = start
        values = tf.stack([tf.cast(x, tf.float32) for x in (*sums.values(), count)])
        padded = tf.pad(values, [[start, _SLOTS - start - len(sums) - 1]])
        self._sums.assign_add(padded, read_value=False)

    def names(self) -> list[str]:
        """Returns the name of every metric that compiled code may add to."""
        own = [name for names in self._starts for name in names]
        return own + [
            f"{n}/{label}" for label, more in self._labelled.items() for n in more.names()
        ]

    def peek(self) -> dict[str, tuple[float, float]]:
        """Returns the sum and count of each metric that has samples, without clearing them."""
        sums = self._sums.numpy().tolist()
        found = [
            (f"{name}/{label}", tally)
            for label, more in self._labelled.items()
            for name, tally in more.peek().items()
        ]
        for names, start in self._starts.items():
            if count := sums[start + len(names)]:
                found += [(name, (sums[start + i], count)) for i, name in enumerate(names)]
        return merged(found)

    def get_state(self, *labels: str) -> list[Any]:
        """Returns the labels, sums and count of each set of metrics that has samples."""
        sums = self._sums.numpy().tolist()
        found = [
            [labels, list(zip(names, sums[start:], strict=False)), count]
            for names, start in self._starts.items()
            if (count := sums[start + len(names)])
        ]
        for label, more in self._labelled.items():
            found += more.get_state(*labels, label)
        return found

    def add_state(self, state: list[Any]) -> None:
        """Adds the samples that `get_state` returned."""
        for labels, sums, count in state:
            functools.reduce(Metrics.labelled, labels, self).add(dict(sums), count)

    def clear(self) -> None:
        self._sums.assign(tf.zeros_like(self._sums))
        for more in self._labelled.values():
            more.clear()


def merged(tallies: Iterable[tuple[str, tuple[float, float]]]) -> dict[str, tuple[float, float]]:
    """Adds up the sums and counts that have the same name."""
    found: dict[str, tuple[float, float]] = {}
    for name, (total, count) in tallies:
        before = found.get(name, (0.0, 0.0))
        found[name] = before[0] + total, before[1] + count
    return found


def sign(metric: str) -> int:
    """Returns 1 if a higher value of the metric is better, and -1 for a loss, error or cost."""
    costs = "eval/cost", "info/cost", "eval/info/cost", "limit/"
    return -1 if metric.startswith(("loss/", "held_out/", "train/td_error", *costs)) else 1
