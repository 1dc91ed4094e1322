"""Named columns of numbers, in `.npz` or in CSV as people save it."""

from __future__ import annotations

import csv
import dataclasses
import io
import itertools
import math
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

import numpy as np

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.text import read_text
from tfagents_lite.core.types import Array

LARGEST_CSV = 2**31  # Bytes.
_WORDS = {"": math.nan, "true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_NUMERIC = ("observation", "action", "reward", "probabilities")  # Other columns may hold anything.
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")  # 1,234 may be a thousand or one.


# The header has the columns action and reward, and the latter shows the delimiter.
_HEADER = re.compile(
    r"(?i)(?=.*action)(?:\W*?reward[^\w,;\t|]*|.*?(?=[,;\t|][ \"]*reward\b(?! \w)))([,;\t|])"
)
_OTHER_FORMATS = {
    b"\x89HDF": "HDF5",
    b"PAR1": "Parquet",
    b"\x93NUMPY": "a single .npy array",
    b"\x80": "a pickle, which is never opened",
    b"\x1f\x8b": "compressed with gzip",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
}


def spelt(name: str) -> str:
    """`Observation 0` and `observation[0]` are both `observation_0`."""
    return re.sub(r"\W+", "_", name.lower()).strip("_")


@dataclasses.dataclass
class Table:
    """Columns by name. A CSV's stay text until they are asked for, so others may hold anything."""

    path: Path
    columns: Mapping[str, Array]
    lines: list[int] | None = None  # Of each row, in a CSV.
    delimiter: str = ","

    def refuse(
        self, problem: str, row: int | None = None, column: str = "", error: type = UsageError
    ) -> NoReturn:
        place = "" if row is None else f", line {self.lines[row]}" if self.lines else f", row {row}"
        raise error(f"{self.path}{place}{column and ', column '}{column}: {problem}.")

    def reordered(self, rows: Array) -> Table:
        columns = {name: x[rows] if np.ndim(x) else x for name, x in self.columns.items()}
        lines = self.lines and [self.lines[row] for row in rows]
        return Table(self.path, columns, lines, self.delimiter)

    def numbers(self, name: str) -> Array:
        """An empty cell is NaN."""
        column = self.columns[name]
        if column.dtype.kind in "biuf":
            return column
        if self.lines is None:
            self.refuse(f"expected numbers, not {column.dtype}", column=name)
        values = np.empty(len(column))
        for row, text in enumerate(column):
            text = text.lower().replace("\N{MINUS SIGN}", "-")
            if text in _WORDS:
                values[row] = _WORDS[text]
            elif self._unsure and _GROUPED.fullmatch(text):
                self.refuse(
                    f"{text} may have a decimal mark or a thousands separator, and no other number "
                    "shows which. Save it without thousands separators, or with a fourth decimal",
                    row,
                    name,
                )
            elif _NUMBER.fullmatch(text) and {".": ",", ",": "."}[self._mark] not in text:
                values[row] = float(text.replace(",", "."))
            else:
                self.refuse(
                    f"expected a number like -1{self._mark}5, not {column[row]!r:.40}", row, name
                )
        return values

    def __post_init__(self) -> None:
        """The decimal mark is the first that cannot be a thousands separator."""
        read = (x for name, x in self.columns.items() if name.startswith(_NUMERIC) and self.lines)
        cells = (text for column in read for text in column)
        sure = (
            x
            for x in cells
            if {*x} & {*".,"} and _NUMBER.fullmatch(x.lower()) and not _GROUPED.fullmatch(x)
        )
        first = next(sure, "")
        self._mark = "," if "," in first else "."
        self._unsure = not first and self.delimiter != ","


def read(path: Path) -> Table:
    try:
        if zipfile.is_zipfile(path) or path.suffix.lower() == ".npz":
            return _read_npz(path)
        if path.stat().st_size > LARGEST_CSV:
            raise UsageError(f"{path} is over {LARGEST_CSV / 1e9:.0f} GB. Save it as .npz.")
        with path.open("rb") as file:
            start = file.read(8)
        kind = next((kind for magic, kind in _OTHER_FORMATS.items() if start.startswith(magic)), "")
        if kind or (text := read_text(path)) is None:
            raise UsageError(
                f"{path} is {kind or 'not text'}. Save its columns with numpy.savez, or as CSV."
            )
        return _read_csv(path, text)
    except UsageError:
        raise
    except (OSError, ValueError, EOFError, csv.Error, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or str(error).partition(". ")[0]
        raise UsageError(f"{path} cannot be read as .npz or CSV: {cause}.") from None


def _read_npz(path: Path) -> Table:
    with np.load(path, allow_pickle=False) as archive:
        columns = {spelt(name): archive[name] for name in archive}
    if not all(isinstance(column, np.ndarray) for column in columns.values()):
        raise ValueError("it is another kind of archive; save a spreadsheet as CSV")
    if columns.pop("format_version", 1) > 1:
        raise UsageError(f"{path} is from a newer tfagents_lite. Upgrade to open it.")
    return Table(path, columns)


def _read_csv(path: Path, text: str) -> Table:
    file = io.StringIO(text, newline="")
    found = ((i, _HEADER.match(line), line) for i, line in enumerate(itertools.islice(file, 200)))
    above, match, line = next((one for one in found if one[1]), (0, None, ""))
    if not match:
        raise UsageError(f"{path} has no header line with the columns action and reward.")
    reader = csv.reader(itertools.chain([line], file), delimiter=match[1], skipinitialspace=True)
    header = [spelt(cell) for cell in next(reader)]
    stripped = ([cell.strip() for cell in row] for row in reader)
    rows = ((above + reader.line_num, cells) for cells in stripped if any(cells))
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise UsageError(f"{path} has two columns named {twice[0]}. Remove one.")
    lines, body = [], []
    for number, cells in rows:
        if any(cells[len(header) :]):
            raise UsageError(
                f"{path}, line {number}, column {len(header) + 1}: the header has only "
                f"{len(header)} columns. With decimal commas, separate columns by semicolons."
            )
        if [spelt(cell) for cell in cells[:3]] != header[:3]:  # Joined files repeat their header.
            lines.append(number)
            body.append((cells + [""] * len(header))[: len(header)])
    if not body:
        raise UsageError(f"{path} has a header but no rows.")
    return Table(path, dict(zip(header, np.array(body, object).T, strict=True)), lines, match[1])


def write(path: Path, columns: Mapping[str, Array], as_csv: bool) -> None:
    """A CSV has one column for each entry of an array, and masked values are left empty."""
    if not as_csv:
        with path.open("wb") as file:
            filled = {
                k: np.ma.filled(x, np.nan if x.dtype.kind == "f" else 0) for k, x in columns.items()
            }
            np.savez_compressed(file, allow_pickle=False, format_version=1, **filled)
        return
    flat = {}
    for name, column in columns.items():
        for i, values in enumerate(column.reshape(len(column), -1).T):
            values = values.astype(int) if values.dtype.kind == "b" else values
            flat[f"{name}_{i}" if column.ndim > 1 else name] = np.ma.filled(values.astype(str), "")
    with path.open("w", newline="", encoding="utf-8") as text:
        csv.writer(text, lineterminator="\n").writerows([flat, *zip(*flat.values(), strict=True)])
