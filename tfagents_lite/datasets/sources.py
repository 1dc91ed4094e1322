"""Where a log's columns come from: `.npz`, Parquet, a DataFrame or arrays."""

from __future__ import annotations

import json
import math
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.imports import import_extra
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.core.types import Array
from tfagents_lite.core.version import FORMAT_VERSION
from tfagents_lite.datasets import cells

PARQUET_KEY, NPZ_KEY = b"tfagents_lite", "tfagents_lite_spaces"


class Wanted(NamedTuple):
    """The headings of the columns that are to be read. One may be wanted in several ways."""

    numbers: Sequence[str]
    values: Sequence[str]  # Numbers, unless the column holds text or times.
    as_saved: Sequence[str]  # Such as labels, which must not pass through a float.
    texts: Sequence[str]  # The `values` that stay text even if they look like numbers.

    @property
    def typed(self) -> list[str]:
        return list(dict.fromkeys([*self.numbers, *self.values]))

    def is_text(self, heading: str, column: Any) -> bool:
        return heading not in self.numbers and (heading in self.texts or cells.holds_text(column))


class Chunk(NamedTuple):
    """A chunk of rows, as columns keyed by heading."""

    values: dict[str, Any]  # Arrays of numbers, with NaN where empty, or pandas Series.
    as_saved: dict[str, Any]


class Source:
    """One file, or one table in memory.

    Attributes:
        spaces: The spaces that the source records, if any.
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
        """Returns one column, as an array or a pandas Series."""
        raise NotImplementedError

    def read(self, wanted: Wanted) -> Iterator[Chunk]:
        """Yields the wanted columns in chunks of rows."""
        values = {x: self._typed(x, self.column(x), wanted) for x in wanted.typed}
        yield Chunk(values, {heading: self.column(heading) for heading in wanted.as_saved})

    def _typed(self, heading: str, column: Any, wanted: Wanted, start: int = 0) -> Any:
        """An array of numbers in their own dtype, or a pandas Series of text or of times."""
        import pandas as pd

        if getattr(column.dtype, "na_value", None) is not None and column.dtype.kind in "biuf":
            whole = column.dtype.kind in "iu" and not column.isna().any()  # A nullable type.
            column = column.to_numpy(np.int64) if whole else column.to_numpy(float, na_value=np.nan)
        holds_times = column.dtype.kind in "mM" or isinstance(column.dtype, pd.PeriodDtype)
        if holds_times and heading not in wanted.numbers:
            return pd.Series(np.ravel(column) if isinstance(column, np.ndarray) else column)
        x = np.asarray(column)
        if x.dtype.kind in "biuf" and x.ndim:
            return x
        if x.dtype.kind not in "OUS" or not x.ndim:
            found = x.dtype if x.ndim else "one value"
            self.refuse(f"expected numbers for each row, not {found}", heading=heading)
        if x.ndim > 1 or (shape := next((np.shape(cell) for cell in x if np.ndim(cell)), ())):
            return self._stacked(heading, x, x.shape[1:] or shape, start)
        series = pd.Series(x.astype(str) if x.dtype.kind == "S" else x, dtype=object)
        if wanted.is_text(heading, series):
            return series
        return self.numbers_in(series, heading, ".", lambda row: self.place(start + row))

    def _stacked(self, heading: str, x: Array, shape: tuple[int, ...], start: int) -> Array:
        """Stacks a column that has an array in each cell. Empty cells and entries become NaN."""
        first = np.asarray(next(cell for cell in x if np.ndim(cell)))
        narrow = first.dtype.kind != "O" and first.dtype.itemsize <= 2  # Such as pictures.
        out = np.empty((len(x), *shape), np.float32 if narrow else float)
        for row, cell in enumerate(x):
            try:
                if isinstance(cell, str) or (np.ndim(cell) and np.shape(cell) != shape):
                    raise ValueError
                out[row] = np.array(cell, float)
            except (TypeError, ValueError):
                problem = f"expected numbers in the shape {shape}, not {cell!r:.40}"
                self.refuse(problem, start + row, heading)
        return out

    def numbers_in(
        self, column: Any, heading: str, mark: str, place: Callable[[int], str]
    ) -> Array:
        """Parses a pandas Series of cells, whose decimal `mark` is known."""
        codes, texts = column.factorize()
        values = [cells.number(cells.plain(text), mark) for text in texts]
        if None in values:
            code = values.index(None)
            text, like = texts[code], mark.strip(cells.NO_MARK) or "."
            problem = f"expected a number like -1{like}5, not {text!r:.40}"
            if mark == cells.NO_MARK and cells.GROUPED.fullmatch(cells.plain(text)):
                problem = (
                    f"{text} may have a decimal mark or a thousands separator, and no other number "
                    "shows which. Save it without thousands separators, or with a fourth decimal"
                )
            where = place(int((codes == code).argmax()))
            raise UsageError(f"{self.name}, {where}, column {heading}: {problem}.")
        return np.array([*values, math.nan])[codes]

    def place(self, row: int) -> str:
        return f"row {row}"

    def refuse(
        self, problem: str, row: int | None = None, heading: str = "", error: type = UsageError
    ) -> NoReturn:
        place = "" if row is None else f", {self.place(row)}"
        column = f", column {heading}" if heading else ""
        raise error(f"{self.name}{place}{column}: {problem}.")

    def _read_metadata(self, version: Any, spaces: Any) -> None:
        if version > FORMAT_VERSION:
            raise UsageError(f"{self.name} is from a newer tfagents_lite. Upgrade to open it.")
        self.spaces = spaces and Spaces.from_json(spaces)


class Arrays(Source):
    """Arrays by name. A nested dict, such as a Dict observation, gives one column per key."""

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
    """A pandas DataFrame. The named levels of its index count as columns.

    Args:
        numbers: Each row's number in the file that the frame was read from.
    """

    has_gaps = True

    def __init__(self, frame: Any, name: str = "the DataFrame", numbers: Any = None) -> None:
        levels = {name: frame.index.get_level_values(name) for name in frame.index.names if name}
        super().__init__(name, levels | dict(frame.items()))
        self._numbers = numbers
        self.headings = [*(name for name in levels if name not in frame), *map(str, frame.columns)]

    def place(self, row: int) -> str:
        return f"row {row if self._numbers is None else self._numbers[row]}"


class Npz(Source):
    has_gaps = False

    def __init__(self, path: Path) -> None:
        self.name, self._path = str(path), path
        with zipfile.ZipFile(path) as archive:
            sizes = {member.filename: member.file_size for member in archive.infolist()}
        if not all(name.endswith(".npy") for name in sizes):
            raise ValueError(
                "it is another kind of archive; unpack it, or name a spreadsheet .xlsx"
            )
        self._sizes = {name.removesuffix(".npy"): size for name, size in sizes.items()}
        self.headings = [name for name in self._sizes if name not in ("format_version", NPZ_KEY)]
        self._read_metadata(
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
            self._read_metadata(about["format_version"], about["spaces"])

    def size(self, headings: Sequence[str]) -> float:
        about = self._file.metadata
        groups = map(about.row_group, range(about.num_row_groups))
        chunks = (group.column(i) for group in groups for i in range(group.num_columns))
        return sum(
            8 * chunk.num_values
            for chunk in chunks
            if chunk.path_in_schema in headings or chunk.path_in_schema.split(".")[0] in headings
        )

    def read(self, wanted: Wanted) -> Iterator[Chunk]:
        typed, rows = wanted.typed, self._file.metadata.num_rows
        headings = list(dict.fromkeys([*typed, *wanted.as_saved]))
        each, start = max(int(2**23 * rows / max(self.size(headings), 1)), 1), 0
        with self._file:
            for batch in self._file.iter_batches(each, columns=headings, use_threads=False):
                values = {  # Copied, since Arrow would not give its memory back.
                    x: self._typed(x, _unnested(batch[x]), wanted, start).copy() for x in typed
                }
                yield Chunk(values, {x: batch[x].to_pandas() for x in wanted.as_saved})
                start += batch.num_rows


def _unnested(column: Any) -> Any:
    """Converts an Arrow column of equal-length lists to an array, and any other to a Series."""
    shape, inner = [len(column)], column
    while hasattr(inner, "flatten") and hasattr(inner, "value_lengths") and not inner.null_count:
        lengths = inner.value_lengths().to_numpy()
        if lengths.min() != lengths.max():
            return column.to_pandas()
        shape, inner = [*shape, int(lengths[0])], inner.flatten()
    if len(shape) == 1 or len(inner) != math.prod(shape):
        return column.to_pandas()
    return inner.to_numpy(zero_copy_only=False).reshape(shape)
