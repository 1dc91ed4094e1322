"""Writes rows of episodes as `.npz`, CSV or Parquet."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.imports import import_extra
from tfagents_lite.core.run_config import COST
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.core.types import Array
from tfagents_lite.core.version import FORMAT_VERSION
from tfagents_lite.datasets.sources import NPZ_KEY, PARQUET_KEY


def with_closing_rows(
    rows: Mapping[str, Array], spaces: Spaces, closing: Array
) -> dict[str, Array]:
    """Returns the columns in file order. Closing rows are masked, but for the episode number and
    the observation."""
    rows = dict(rows)
    rows |= spaces.actions.by_entry(rows.pop("action")) if spaces.actions.parts else {}
    labelled = {f.name: f.labels for f in spaces.fields} | {"action": spaces.actions.labels}
    rows |= {name: np.array(labels)[rows[name]] for name, labels in labelled.items() if labels}
    names = (
        *spaces.actions.entries,
        "reward",
        COST,
        "terminated",
        "truncated",
        "probabilities",
        "propensity",
    )
    moves = {name: np.ma.array(rows[name]) for name in names if name in rows}
    for column in moves.values():
        column[closing] = np.ma.masked
    return {name: rows[name] for name in ("episode", *(f.name for f in spaces.fields))} | moves


def filled(column: Array) -> Array:
    empty: dict[str, Any] = {"f": np.nan, "U": ""}
    return np.ma.filled(column, empty.get(column.dtype.kind, 0))


def check(suffix: str, spaces: Spaces) -> None:
    """Raises if a file with this suffix cannot be written for these spaces."""
    if suffix == ".csv" and spaces.kind != "vector":
        raise UsageError(f"CSV cannot hold this env's {spaces.kind}s. Use --output=FILE.npz.")
    if suffix != ".npz" and any(field.is_ragged for field in spaces.fields):
        raise UsageError("Only .npz holds a Sequence or a Graph. Use --output=FILE.npz.")
    if suffix == ".parquet":
        import_extra("pyarrow.parquet", "datasets", "Parquet")


def _flat(columns: Mapping[str, Array]) -> dict[str, Array]:
    """Splits each array-valued column into one column per entry."""
    return {
        f"{name}_{i}" if column.ndim > 1 else name: values
        for name, column in columns.items()
        for i, values in enumerate(column.reshape(len(column), -1).T)
    }


def _npz(path: Path, columns: Mapping[str, Array], spaces: Spaces) -> None:
    arrays = {name: filled(column) for name, column in columns.items()}
    arrays[NPZ_KEY] = json.dumps(dataclasses.asdict(spaces))
    with path.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, format_version=FORMAT_VERSION, **arrays)


def _csv(path: Path, columns: Mapping[str, Array], spaces: Spaces) -> None:
    import pandas as pd

    texts = {
        name: np.ma.filled((x.astype(int) if x.dtype.kind == "b" else x).astype(str), "")
        for name, x in _flat(columns).items()
    }
    pd.DataFrame(texts).to_csv(path, index=False, lineterminator="\n")


def _parquet(path: Path, columns: Mapping[str, Array], spaces: Spaces) -> None:
    """Writes a Parquet file. An image is stored as one flat list per row."""
    import pyarrow as arrow
    from pyarrow import parquet

    arrays = {}
    for name, x in columns.items():
        if x.ndim > 2 and not np.ma.is_masked(x):
            arrays[name] = arrow.FixedSizeListArray.from_arrays(x.ravel(), x[0].size)
        else:
            arrays |= {key: arrow.array(values) for key, values in _flat({name: x}).items()}
    about = {"format_version": FORMAT_VERSION, "spaces": dataclasses.asdict(spaces)}
    parquet.write_table(arrow.table(arrays, metadata={PARQUET_KEY: json.dumps(about)}), path)


WRITERS = {".npz": _npz, ".csv": _csv, ".parquet": _parquet}
