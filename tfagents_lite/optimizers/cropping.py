"""Spares a gradient step the padding that no observation in its batch uses.

A set is padded to a generous bound, and compiled code needs fixed shapes. So the step is compiled
for a few shares of the bound, and each batch takes the smallest that holds all its real rows.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.rows import NODES
from tfagents_lite.core.spaces import Field
from tfagents_lite.core.types import Step, with_steps_changed

DIVISORS, FEWEST_ROWS = (4, 16), 8


def _is_cropped(field: Field) -> bool:
    """The nodes that an action chooses from have a tight bound, and cost less than their edges."""
    rows = field.rows
    return bool(rows and rows.present and (rows.form, rows.role) != (NODES, "chosen"))


def _cropped(fields: Sequence[Field], divisor: int, step: Step) -> Step:
    """Crops the rows' features. Masks stay whole, so networks give outputs for every row."""
    seen = dict(step.observation)
    for field in (field for field in fields if not field.marks_rows):
        kept = slice(math.ceil(field.shape[0] / divisor))
        seen[field.name] = seen[field.name][..., kept, *[slice(None)] * len(field.shape[1:])]
    return step._replace(observation=seen)


def without_padding(fields: Sequence[Field], function: Callable[[Any], Any], batch: Any) -> Any:
    """Returns `function(batch)`, with the sets in the batch's steps cropped to their real rows."""
    fields, steps = list(filter(_is_cropped, fields)), list[Step]()
    markers = [f for f in fields if f.rows and f.name == f.rows.present]
    divisors = [x for x in DIVISORS if any(f.shape[0] >= FEWEST_ROWS * x for f in markers)]
    if divisors:
        with_steps_changed(batch, lambda step: steps.append(step) or step)  # type: ignore[func-returns-value]
    if not steps:
        return function(batch)

    def fits(divisor: int) -> Any:
        beyond = [
            tf.cast(step.observation[f.name][..., math.ceil(f.shape[0] / divisor) :], tf.float32)
            for step in steps
            for f in markers
        ]
        return 1 - tf.cast(tf.reduce_any([tf.reduce_any(x > 0) for x in beyond]), tf.int32)

    def run(divisor: int) -> Any:
        return function(with_steps_changed(batch, functools.partial(_cropped, fields, divisor)))

    branches = [functools.partial(run, divisor) for divisor in (1, *divisors)]
    return tf.switch_case(tf.add_n(list(map(fits, divisors))), branches)
