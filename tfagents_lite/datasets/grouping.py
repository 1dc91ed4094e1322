"""Tells which of a table's rows belong to one episode, and in what order."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tfagents_lite.core.types import Array
from tfagents_lite.datasets.columns import CLOCK, STEP
from tfagents_lite.datasets.tables import Table

REGULAR = 0.9  # If this share of steps is evenly spaced, a longer interval is a gap in the log.


class Arrangement(NamedTuple):
    order: Array  # The table's row indices, in episode order.
    joined: Array  # For each ordered row but the last, whether the next row continues its episode.
    gaps: int  # Places where an episode is cut, since rows are missing.
    reused: int  # Episodes that break off, and whose label comes again.
    labelled: bool


def _labels(table: Table, *roles: str) -> Array:
    """Returns an id per row for its values in these roles. An empty cell repeats the one above."""
    labels = np.zeros(table.rows, np.int32)
    for i, codes in enumerate(table.columns[name] for name in table.names(*roles)):
        if codes.min() < 0:
            codes = codes[np.maximum.accumulate(np.where(codes < 0, 0, _arange(table.rows)))] + 1
        labels = _combined(labels, codes) if i else codes
    return labels


def _combined(one: Array, other: Array) -> Array:
    import pandas as pd

    return pd.factorize(one.astype(np.int64) * (int(other.max()) + 1) + other)[0].astype(np.int32)


def _arange(rows: int) -> Array:
    return np.arange(rows, dtype=np.int32 if rows < 2**30 else np.int64)


def _sorted(order: Array, *keys: Array) -> Array:
    """Sorts `order` stably by `keys`. The last key is the primary one."""
    return order[np.lexsort([key[order] for key in keys])]


def _resumed(labels: Array, ends: Array) -> tuple[Array, Array]:
    """Returns the rows after which an unfinished episode's label stops and later resumes, and those
    among them that are runs of a single row."""
    changes = np.flatnonzero(labels[1:] != labels[:-1])
    final = np.zeros(int(labels.max()) + 1, np.int32)
    np.maximum.at(final, labels, _arange(len(labels)))
    resumed = ~ends[changes] & (final[labels[changes]] > changes)
    return changes[resumed], changes[resumed & (np.diff(changes, prepend=-1) == 1)]


def _check_labels(table: Table, labels: Array) -> None:
    """Rejects a guessed env column that splits the user's episodes. Such a column may mean
    anything, such as who was on shift."""
    guessed = table.names("env")
    if guessed and "episode" in table.given and "env" not in table.given:
        own, heading = _labels(table, "episode"), table.heading(guessed[0])
        if len(np.unique(own)) != len(np.unique(labels)):
            table.refuse(
                f"""if each of its values has episodes of its own, add "env": "{heading}" to """
                '--columns. If it does not tell episodes apart, add "env": null',
                name=guessed[0],
            )


def arrange(table: Table, ends: Array, acted: Array) -> Arrangement:
    """Orders the rows into episodes. `ends` marks the rows that end an episode, and `acted` marks
    all but closing rows.

    A recurring label may be one episode interleaved with others, or a new episode in concatenated
    files. It counts as one episode if the user named the column, if the step column shows that, or
    if rows alternate one by one. Without a step column, no episode continues into the next file.
    """
    times, labels = table.columns.get(STEP), _labels(table, "env", "episode")
    _check_labels(table, labels)
    files = np.repeat(_arange(len(table.sources)), np.diff(table.starts))
    envs, order, reused = _labels(table, "env"), _arange(table.rows), 0
    if times is not None and (blank := np.isnan(times) & acted).any():
        if STEP in table.given:
            table.refuse("expected a step, not an empty cell", int(blank.argmax()), STEP)
        times = None if blank.sum() == acted.sum() else times
    if times is None and len(table.sources) > 1:
        labels, envs = _combined(files, labels), _combined(files, envs)
    if envs.any():
        order = _sorted(order, envs)
    del envs
    resumed, alone = _resumed(labels[order], ends[order])
    labelled = bool(table.names("env", "episode"))
    by_time = None
    if times is not None and (labelled or STEP in table.given) and not blank.any():
        falls = (np.diff(times[order]) <= 0) & (np.diff(labels[order]) == 0)
        if len(resumed) or falls.any():
            by_time = _sorted(order, times, labels)
            twice = (np.diff(times[by_time]) == 0) & (np.diff(labels[by_time]) == 0)
            by_time = None if twice.any() else by_time
    if by_time is not None:
        order = by_time
    elif len(alone) > 1 or (len(resumed) and "episode" in table.given):
        order = _sorted(order, labels)
    else:
        reused = len(resumed)
    joined, gaps = np.diff(labels[order]) == 0, 0
    if times is not None:
        next_file = np.diff(files[order]) != 0
        inside = joined & ~ends[order[:-1]]
        unbroken, gaps = _by_steps(table, order, inside, acted[order], next_file)
        joined &= unbroken | ~inside
    if CLOCK in table.columns:
        _check_clock(table, order, joined & ~ends[order[:-1]] & (np.diff(files[order]) == 0))
    return Arrangement(order, joined, gaps, reused if times is None else 0, labelled)


def _check_clock(table: Table, order: Array, joined: Array) -> None:
    """Refuses rows whose times often run backwards. A clock may wrap around or be set back."""
    way = np.where(joined, np.diff(table.columns[CLOCK][order]), np.nan)
    if (falls := way < 0).sum() > (way > 0).sum() / 2:
        table.refuse(
            "it runs backwards, so the rows seem not to be in order. To sort them by it, add "
            f""""step": "{table.heading(CLOCK)}" to --columns. If they are in order, add """
            '"step": null',
            int(order[falls.argmax() + 1]),
            CLOCK,
        )


def _by_steps(
    table: Table, order: Array, joined: Array, acted: Array, next_file: Array
) -> tuple[Array, int]:
    """Uses the step column to reject rows that are out of order or mix several envs, and to cut
    episodes where rows are missing. Returns the updated `joined` and the number of gaps."""
    way = np.diff(table.columns[STEP][order])
    joined = joined & ~(next_file & (way <= 0))
    if (wrong := joined & acted[1:] & (way <= 0)).any():
        table.refuse(
            "the step does not rise within an episode. Remove rows that are there twice, and tell "
            "episodes apart by a column episode or env. If this column counts no steps, add "
            """--columns='{"step": null}'""",
            int(order[wrong.argmax() + 1]),
            STEP,
        )
    sample = way[joined & (way > 0)][:100_000]
    usual = np.median(sample) if len(sample) else np.inf
    regular = len(sample) and np.isclose(sample, usual, 0.1, 0).mean() >= REGULAR
    gaps = joined & (way > 1.5 * usual) & bool(regular)
    return joined & ~gaps, int(gaps.sum())
