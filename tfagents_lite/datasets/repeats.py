"""Finds rows that are in a log twice, as when exports overlap or a folder holds a copy.

Equal rows also occur naturally in a small env, so each rule here needs further evidence of a copy.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tfagents_lite.core.types import Array
from tfagents_lite.datasets.columns import CLOCK, LABELS, STEP, role_of

FEWEST_DISTINCT = 20  # Distinct rows needed before an unlabelled table can count as duplicated.


def _hashes(columns: Iterable[Array], rows: int, exact: bool = False) -> Array:
    """Hashes each row. Unless `exact`, values are rounded to float32, as they may be in a copy."""
    from pandas.util import hash_array

    total = np.zeros(rows, np.uint64)
    for x in columns:
        x = x.reshape(rows, -1)
        parts: Iterable[Array]
        if x.shape[1] > 64:  # Such as pictures.
            parts = [np.array([hash(row.tobytes()) for row in x])]
        else:
            with np.errstate(over="ignore"):
                parts = (
                    np.nan_to_num(c.astype(float if exact else "f4"), nan=-0.123) + 0 for c in x.T
                )
        for part in parts:
            total *= np.uint64(1_000_003)
            total += hash_array(part, categorize=False)
    return total


def _copied_blocks(hashes: Array, starts: Sequence[int]) -> Array:
    """Marks each block of several rows that is the same as an earlier one."""
    seen, copied = set[bytes](), np.zeros(len(hashes), bool)
    for start, end in itertools.pairwise(starts):
        if end - start > 1:
            copied[start:end] = (block := hashes[start:end].tobytes()) in seen
            seen.add(block)
    return copied


def _period(hashes: Array) -> int:
    """Returns the period if the rows are 2 to 8 repeats of one block, or else the row count."""
    rows = len(hashes)
    sizes = (rows // times for times in range(8, 1, -1) if rows % times == 0)
    return next((size for size in sizes if np.array_equal(hashes[size:], hashes[:-size])), rows)


def repeated(columns: Mapping[str, Array], file_starts: Sequence[int]) -> Array:
    """Marks the rows that are copies of earlier ones."""
    import pandas as pd

    rows = file_starts[-1]
    labels = [x for name, x in columns.items() if role_of(name) in LABELS]
    times = [columns[name] for name in (STEP, CLOCK) if name in columns]
    times = [x for x in times if not np.isnan(x).all()]
    keys = _hashes([*labels, *times], rows, exact=True)
    others = (x for name, x in columns.items() if role_of(name) not in (*LABELS, STEP, CLOCK))
    hashes = _hashes(others, rows) ^ keys
    if not (again := pd.Series(hashes).duplicated().to_numpy()).any():
        return again
    # If equal labels and times always have equal values, they identify a row uniquely.
    named = (labels or CLOCK in columns) and times and pd.Series(keys).nunique() > 1
    if named and np.array_equal(pd.Series(keys).duplicated().to_numpy(), again):
        return again
    copied, label = _copied_blocks(hashes, file_starts), _hashes(labels, rows, exact=True)
    size = _period(hashes)
    if len(set(label[:size])) > 1 or len(set(hashes[:size])) >= FEWEST_DISTINCT:
        copied[size:] = True
    changes = np.flatnonzero(label[1:] != label[:-1]) + 1
    # Interleaved episodes come in runs that are too short.
    if "episode" in map(role_of, columns) and len(changes) < rows / 3:
        copied |= _copied_blocks(hashes, [0, *changes, rows])
    return copied
