"""Where a log's columns come from: `.npz`, Parquet, a DataFrame or arrays."""

from __future__ import annotations

import json
import math
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.imports import import_extra
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.core.types import Array

FORMAT_VERSION = 1
PARQUET_KEY, NPZ_KEY = b"tfagents_lite", "tfagents_lite_spaces"


class Source:
    """One file, or one table in memory.

    Attributes:
        spaces: If it records them.
        has_gaps: Whether any cell can be empty. If not, a NaN reward alone marks a closing row.
    """

    name: str
    headings: Sequence[str]
    spaces: Spaces | None = None
    has_gaps = True

    def size(self, headings: Sequence[str]) -> float:
        """About how many bytes those columns will take, without reading them."""
        return 0

    def column(self, heading: str) -> Any:
        """An array or a pandas Series."""
        raise NotImplementedError

    def read(self, numeric: Sequence[str], others: Sequence[str]) -> Iterator[dict[str, Any]]:
        """Stretches of rows. `numeric` columns are arrays of numbers, with NaN where empty."""
        found = {heading: self.column(heading) for heading in others}
        yield found | {h: self._numbers(h, self.column(h)) for h in numeric}

    def _numbers(self, heading: str, column: Any, start: int = 0) -> Array:
        if getattr(column.dtype, "na_value", None) is not None and column.dtype.kind in "biuf":
            column = column.to_numpy(float, na_value=np.nan)  # One of pandas's nullable types.
        x = np.asarray(column)
        if x.dtype == object:  # An array in each cell, or numbers among gaps.
            shape = next((np.shape(cell) for cell in x if np.ndim(cell)), ())
            out = np.empty((len(x), *shape), np.float32)
            for row, cell in enumerate(x):
                try:
                    if isinstance(cell, str) or (np.ndim(cell) and np.shape(cell) != shape):
                        raise ValueError
                    out[row] = cell
                except (TypeError, ValueError):
                    expected = f"numbers in the shape {shape}" if shape else "a number"
                    self.refuse(f"expected {expected}, not {cell!r:.40}", start + row, heading)
            return out
        if x.dtype.kind not in "biuf" or not x.ndim:
            found = x.dtype if x.ndim else "one value"
            self.refuse(f"expected numbers for each row, not {found}", heading=heading)
        return x

    def place(self, row: int) -> str:
        return f"row {row}"

    def refuse(
        self, problem: str, row: int | None = None, heading: str = "", error: type = UsageError
    ) -> NoReturn:
        place = "" if row is None else f", {self.place(row)}"
        raise error(f"{self.name}{place}{heading and ', column '}{heading}: {problem}.")

    def _take_about(self, version: Any, spaces: Any) -> None:
        if version > FORMAT_VERSION:
            raise UsageError(f"{self.name} is from a newer tfagents_lite. Upgrade to open it.")
        self.spaces = spaces and Spaces.from_json(spaces)


class Arrays(Source):
    """By name. A dict among them has an entry for each key, as a Dict observation does."""

    has_gaps = False

    def __init__(self, name: str, arrays: Mapping[Any, Any], spaces: Spaces | None = None) -> None:
        self.name, self.spaces, self._arrays = name, spaces, dict(_flattened(arrays))
        self.headings = list(self._arrays)

    def column(self, heading: str) -> Any:
        x = self._arrays[heading]
        try:
            return x if hasattr(x, "dtype") and hasattr(x, "ndim") else np.asarray(x)
        except ValueError:
            self.refuse("its rows differ in shape. Join episodes end to end", heading=heading)


def _flattened(arrays: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in arrays.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}_")
        else:
            yield f"{prefix}{key}", value


class Frame(Arrays):
    """A pandas DataFrame. The named levels of its index count as columns."""

    has_gaps = True

    def __init__(self, frame: Any) -> None:
        levels = {name: frame.index.get_level_values(name) for name in frame.index.names if name}
        super().__init__("the DataFrame", levels | dict(frame.items()))
        self.headings = [*(name for name in levels if name not in frame), *map(str, frame.columns)]


class Npz(Source):
    has_gaps = False

    def __init__(self, path: Path) -> None:
        self.name, self._path = str(path), path
        with zipfile.ZipFile(path) as archive:
            sizes = {member.filename: member.file_size for member in archive.infolist()}
        if not all(name.endswith(".npy") for name in sizes):
            raise ValueError("it is another kind of archive; save a spreadsheet as CSV")
        self._sizes = {name.removesuffix(".npy"): size for name, size in sizes.items()}
        self.headings = [name for name in self._sizes if name not in ("format_version", NPZ_KEY)]
        self._take_about(
            self.column("format_version") if "format_version" in self._sizes else 1,
            json.loads(str(self.column(NPZ_KEY))) if NPZ_KEY in self._sizes else None,
        )

    def size(self, headings: Sequence[str]) -> float:
        return sum(self._sizes[heading] for heading in headings)

    def column(self, heading: str) -> Array:
        with np.load(self._path, allow_pickle=False) as archive:
            return archive[heading]


class Parquet(Source):
    def __init__(self, path: Path) -> None:
        self.name = str(path)
        parquet = import_extra("pyarrow.parquet", "datasets", self.name)
        self._file = parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False)
        self.headings = self._file.schema_arrow.names
        if about := (self._file.schema_arrow.metadata or {}).get(PARQUET_KEY):
            about = json.loads(about)
            self._take_about(about["format_version"], about["spaces"])

    def size(self, headings: Sequence[str]) -> float:
        about = self._file.metadata
        groups = map(about.row_group, range(about.num_row_groups))
        chunks = (group.column(i) for group in groups for i in range(group.num_columns))
        return sum(
            4 * chunk.num_values
            for chunk in chunks
            if chunk.path_in_schema in headings or chunk.path_in_schema.split(".")[0] in headings
        )

    def read(self, numeric: Sequence[str], others: Sequence[str]) -> Iterator[dict[str, Any]]:
        wanted, rows = list(dict.fromkeys([*numeric, *others])), self._file.metadata.num_rows
        each = max(int(2**22 * rows / max(self.size(wanted), 1)), 1)
        start = 0
        with self._file:
            for batch in self._file.iter_batches(each, columns=wanted, use_threads=False):
                found = {heading: batch[heading].to_pandas() for heading in others}
                for heading in numeric:  # Copied, since Arrow would not give its memory back.
                    found[heading] = self._numbers(heading, _unnested(batch[heading]), start).copy()
                yield found
                start += batch.num_rows


def _unnested(column: Any) -> Any:
    """Lists of one length become an axis. Anything else is left to pandas."""
    shape, inner = [len(column)], column
    while hasattr(inner, "flatten") and hasattr(inner, "value_lengths") and not inner.null_count:
        lengths = inner.value_lengths().to_numpy()
        if lengths.min() != lengths.max():
            return column.to_pandas()
        shape, inner = [*shape, int(lengths[0])], inner.flatten()
    if len(shape) == 1 or len(inner) != math.prod(shape):
        return column.to_pandas()
    return inner.to_numpy(zero_copy_only=False).reshape(shape)
