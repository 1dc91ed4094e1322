"""The parts of an action in the order in which they are drawn, and their outputs in a head.

A head gives each part's logits or means side by side. Where actions are `dependent`, a part that
comes after a choice has a table of them, with one row for each value of that choice.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tfagents_lite.core.actions import Actions
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Tensor


class Factor(NamedTuple):
    """One choice, or a whole Box or MultiBinary, within an action."""

    actions: Actions
    column: int  # Where it starts in the flat action.
    rows: int  # The size of the choice that it depends on, or 1.

    @property
    def is_choice(self) -> bool:
        return self.actions.kind == "Discrete"

    @property
    def outputs(self) -> int:
        """The number of logits or means in each row of its table."""
        return sum(self.actions.sizes) or self.actions.width

    def of(self, action: Tensor) -> Tensor:
        """Takes this part out of flat actions [..., width]."""
        return self.actions.from_floats(action[..., self.column : self.column + self.actions.width])


@functools.lru_cache(maxsize=64)
def factors(actions: Actions) -> tuple[Factor, ...]:
    found, column, rows = [], 0, 1
    for leaf in actions.entries.values():
        choices = [Actions("Discrete", (), "int64", (size,), (0,)) for size in leaf.sizes]
        for part in choices or [leaf]:
            found.append(Factor(part, column, rows))
            column += part.width
            rows = part.sizes[0] if part.sizes and actions.dependent else rows
    return tuple(found)


def output_count(actions: Actions) -> int:
    return sum(factor.rows * factor.outputs for factor in factors(actions))


def owners(actions: Actions) -> np.ndarray:
    """Returns the number of the part that each of a head's outputs belongs to."""
    counts = [factor.rows * factor.outputs for factor in factors(actions)]
    return np.repeat(np.arange(len(counts)), counts)


def tables(actions: Actions, outputs: Tensor) -> list[Tensor]:
    """Splits a head's outputs [..., output_count] into each part's table [..., rows, outputs]."""
    each = tf.split(outputs, [factor.rows * factor.outputs for factor in factors(actions)], -1)
    leading = [-1 if size is None else size for size in outputs.shape[:-1]]
    pairs = zip(each, factors(actions), strict=True)
    return [tf.reshape(x, [*leading, factor.rows, factor.outputs]) for x, factor in pairs]


def joined(parts: Sequence[Tensor]) -> Tensor:
    """The inverse of `tables`."""
    leading = [-1 if size is None else size for size in parts[0].shape[:-2]]
    return tf.concat([tf.reshape(x, [*leading, x.shape[-2] * x.shape[-1]]) for x in parts], -1)


def row_for(table: Tensor, earlier: Tensor | None) -> Tensor:
    """Returns the row [..., outputs] of a table that belongs to the `earlier` choice [...]."""
    if table.shape[-2] == 1:
        return table[..., 0, :]
    return tf.reduce_sum(table * tf.one_hot(earlier, table.shape[-2])[..., None], -2)


def along(
    actions: Actions, parts: Sequence[Tensor], action: Tensor
) -> Iterator[tuple[Factor, Tensor, Tensor]]:
    """Yields each part, the row of its table that `action` leads to, and its value in `action`."""
    earlier = None
    for factor, table in zip(factors(actions), parts, strict=True):
        own = factor.of(action)
        yield factor, row_for(table, earlier), own
        earlier = own if factor.is_choice else earlier
