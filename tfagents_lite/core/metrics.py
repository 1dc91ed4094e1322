"""Running means that compiled code adds to and Python drains."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Tensor

_SLOTS = 256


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
        """All that compiled code may add to."""
        own = [name for names in self._starts for name in names]
        return own + [
            f"{n}/{label}" for label, more in self._labelled.items() for n in more.names()
        ]

    def peek(self) -> dict[str, tuple[float, float]]:
        """Each name's sum and count, if it has any."""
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
    """1 if more is better, and -1 for an error."""
    return -1 if metric.startswith(("loss/", "held_out/", "train/td_error")) else 1
