"""Matches a log's named actions to its columns that have an entry for each action."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from tfagents_lite.core.masks import MASK
from tfagents_lite.core.types import Array
from tfagents_lite.datasets.columns import natural, spelt
from tfagents_lite.datasets.tables import Table


def columns_by_action(table: Table) -> list[tuple[str, Array]]:
    """The heading and values of each action's column in the mask, or else in the probabilities."""
    for pattern in (MASK, "probabilities", f"observation_.*{MASK}"):
        names = [name for name in table.columns if re.fullmatch(rf"{pattern}(_\d+)?", name)]
        if names:
            return [
                (table.heading(name), column)
                for name in sorted(names, key=natural)
                for column in table.columns[name].reshape(table.rows, -1).T
            ]
    return []


def _named_after(label: Any, headings: list[str]) -> set[int]:
    """Returns the indices of the headings that have the label as a word, or all if none does."""
    word = f"_{spelt(str(label))}_"
    found = {i for i, heading in enumerate(headings) if word in f"_{spelt(heading)}_"}
    return found if found and isinstance(label, str) else set(range(len(headings)))


def in_column_order(table: Table, name: str, labels: list[Any], acted: Array) -> tuple[Any, ...]:
    """The labels of the action column `name`, in the order of the mask's columns if there are any.

    A column can belong to an action only if it allows that action in every row that takes it. The
    headings break ties. Numeric codes are otherwise assumed to be in ascending order.
    """
    if not (columns := columns_by_action(table)):
        return tuple(labels)
    headings, shown = [heading for heading, _ in columns], ", ".join(map(str, labels[:12]))
    if len(columns) != len(labels):
        table.refuse(
            f"it has the {len(labels)} actions {shown}, and there are {len(columns)} columns such "
            f"as {headings[0]}. Keep one for each action, or number the actions from 0",
            name=name,
        )
    taken, possible = table.columns[name].reshape(-1), {}
    for label in labels:
        code = table.texts[name].index(str(label)) if name in table.texts else label
        rows = acted & (taken == code)
        allowing = {i for i, (_, x) in enumerate(columns) if np.all(x[rows] > 0)}
        named = _named_after(label, headings)
        possible[label] = named if len(named) == 1 else named & allowing
    if all(isinstance(label, int) and i in possible[label] for i, label in enumerate(labels)):
        return tuple(labels)
    placed: dict[int, Any] = {}
    while settled := [x for x in possible if len(possible[x] - placed.keys()) == 1]:
        (place,) = possible.pop(settled[0]) - placed.keys()
        placed[place] = settled[0]
    if possible:
        table.refuse(
            f"nothing shows which of its actions {shown} each of the columns "
            f"{', '.join(dict.fromkeys(headings))} is for. Give each action a column that is named "
            f"after it, such as can_{next(iter(possible))}, or number the actions from 0",
            name=name,
        )
    return tuple(placed[i] for i in range(len(labels)))
