"""Tells which of a table's rows belong to one episode, and puts those together."""

from __future__ import annotations

import re

import numpy as np

from tfagents_lite.core.types import Array
from tfagents_lite.datasets.tables import Table

_NUMBERED = "_?(id|number|num|no|nr|index|idx)"
_EPISODE = f"(episode|trajectory)({_NUMBERED})?|(ep|eps|traj){_NUMBERED}|ep"
_ENV = f"(env|environment|worker){_NUMBERED}|env"
_STEP = f"(time_?)?step({_NUMBERED})?"


def _named(table: Table, pattern: str, rows: int) -> list[str]:
    return [k for k, x in table.columns.items() if re.fullmatch(pattern, k) and np.size(x) == rows]


def _labels(table: Table, pattern: str, rows: int) -> Array:
    """A number for each distinct value in such columns. An empty cell repeats the one above."""
    codes = np.zeros((rows, 1), int)
    for name in _named(table, pattern, rows):
        text = table.columns[name].ravel().astype(str)
        filled = np.maximum.accumulate(np.where(np.isin(text, ("", "nan")), 0, np.arange(rows)))
        codes = np.column_stack([codes, np.unique(text[filled], return_inverse=True)[1]])
    return np.unique(codes, return_inverse=True, axis=0)[1].ravel()


def _by_first_appearance(labels: Array) -> Array:
    return np.argsort(np.unique(labels, return_index=True)[1][labels], kind="stable")


def order(table: Table, ends: Array) -> Array:
    """The rows, with each env's in a run of their own. `ends` marks those that end an episode.

    Without a column for the env, envs that were logged in turn show by an episode that breaks off
    after single rows and then goes on. Files that were joined use a number again too, but only
    after a whole episode.
    """
    rows = len(ends)
    grouped = _by_first_appearance(_labels(table, _ENV, rows))
    episode, ends = _labels(table, f"{_ENV}|{_EPISODE}", rows)[grouped], ends[grouped]
    changes = np.flatnonzero(episode[1:] != episode[:-1])
    alone = changes[np.diff(changes, prepend=-1) == 1]
    final = rows - 1 - np.unique(episode[::-1], return_index=True)[1]
    resumed = ~ends[alone] & (final[episode[alone]] > alone)
    return grouped[_by_first_appearance(episode)] if resumed.sum() > 1 else grouped


def same_episode(table: Table, rows: int) -> Array:
    """Whether each row but the last is labelled as the next one is."""
    labels = _labels(table, f"{_ENV}|{_EPISODE}", rows)
    return labels[1:] == labels[:-1]


def check_steps(table: Table, leads_on: Array) -> None:
    """A column that counts steps shows rows that are out of order, or from several envs."""
    for name in _named(table, _STEP, len(leads_on)):
        text = table.columns[name].ravel().astype(str)
        whole = np.char.isdecimal(text)
        steps = np.where(whole, text, "nan").astype(float)
        if (wrong := leads_on[:-1] & (steps[1:] <= steps[:-1])).any():
            table.refuse(
                "the step does not rise within an episode. Sort the rows, and tell episodes apart "
                "by a column episode or env; or rename this column if it counts no steps",
                int(wrong.argmax()) + 1,
                name,
            )
