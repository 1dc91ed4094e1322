"""Joins the columns that matter, from any number of sources, into one table of numbers."""

from __future__ import annotations

import collections
import contextlib
import csv
import os
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from tfagents_lite.core.errors import UsageError, log, suggest
from tfagents_lite.core.hardware import available_memory
from tfagents_lite.core.text import encoding_of
from tfagents_lite.core.types import Array
from tfagents_lite.datasets import minari_files
from tfagents_lite.datasets.columns import LABELS, STEP, Columns, natural, role_of, spelt
from tfagents_lite.datasets.csv_files import Csv
from tfagents_lite.datasets.sources import Arrays, Frame, Npz, Parquet, Source

COPIES = 3  # Of the data, at the most, while it is loaded and handed to TensorFlow.
_SUFFIXES = (".npz", ".csv", ".tsv", ".parquet", ".pq")
_OTHER_FORMATS = {
    b"\x89HDF": "HDF5",
    b"\x93NUMPY": "a single .npy array",
    b"\x80": "a pickle, which is never opened",
    b"\x1f\x8b": "compressed with gzip",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
}


class Misfit(UsageError):
    """The log's columns are not those of the spaces."""


@contextlib.contextmanager
def _reading(name: Any) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except (
        OSError,
        ValueError,
        KeyError,
        EOFError,
        csv.Error,
        zipfile.BadZipFile,
        zlib.error,
    ) as e:
        cause = getattr(e, "strerror", None) or str(e).strip().partition(". ")[0].rstrip(".")
        raise UsageError(f"{name} cannot be read: {cause}.") from None


def _file(path: Path, columns: Columns) -> Source:
    with _reading(path):
        with path.open("rb") as file:
            start = file.read(8)
        if start.startswith(b"PAR1"):
            return Parquet(path)
        if start.startswith(b"PK\3\4") or path.suffix.lower() == ".npz":
            return Npz(path)
        kind = next((kind for magic, kind in _OTHER_FORMATS.items() if start.startswith(magic)), "")
        if kind or not (encoding := encoding_of(path)):
            raise UsageError(
                f"{path} is {kind or 'not text'}. Save its columns with numpy.savez, or as CSV or "
                "Parquet."
            )
        return Csv(path, encoding, columns)


def _files_in(folder: Path) -> list[Path]:
    shown = [
        path
        for path in sorted(folder.rglob("*"), key=lambda path: natural(path.as_posix()))
        if path.is_file() and not any(x[0] in "._~" for x in path.relative_to(folder).parts)
    ]
    logs = [path for path in shown if path.suffix.lower() in _SUFFIXES]
    if not logs:
        raise UsageError(f"{folder} holds no file that ends in {', '.join(_SUFFIXES)}.")
    if others := [path.name for path in shown if path not in logs]:
        more = f" and {len(others) - 3} more" * (len(others) > 3)
        log.warning("In %s, these are passed over: %s%s.", folder, ", ".join(others[:3]), more)
    return logs


def sources(given: Any, columns: Columns) -> list[Source]:
    """Opens what `--dataset` takes, as far as its headings."""
    if isinstance(given, Source):
        return [given]
    if isinstance(given, Mapping):
        return [Arrays("the arrays", given)]
    if isinstance(given, getattr(sys.modules.get("pandas"), "DataFrame", ())):
        return [Frame(given)]
    with _reading(given):
        if isinstance(given, getattr(sys.modules.get("minari"), "MinariDataset", ())) or (
            isinstance(given, str) and given.startswith(minari_files.PREFIX)
        ):
            return [minari_files.Minari(given)]
        if not isinstance(given, str | os.PathLike):
            raise UsageError(
                "A dataset is a path, minari:ID, a pandas DataFrame or a dict of arrays, not a "
                f"{type(given).__name__}."
            )
        if minari_files.holds_one(path := Path(given).expanduser()):
            return [minari_files.Minari(path)]
    return [_file(file, columns) for file in (_files_in(path) if path.is_dir() else [path])]


class Table:
    """Columns under our own names. A label is a code, and -1 where its cell is empty.

    Args:
        wanted: Says of each of our names whether its column is read.
    """

    def __init__(
        self, name: str, opened: Sequence[Source], columns: Columns, wanted: Callable[[str], bool]
    ) -> None:
        self.name, self.sources, self.given = name, opened, columns.given
        self._headings = [_headings(source, columns, wanted) for source in opened]
        self._check_sources()
        self.unordered = ""  # Why a column that seems to hold steps is not used.
        self._codes: dict[str, dict[str, int]] = collections.defaultdict(dict)
        pieces: dict[str, list[Array]] = {name: [] for name in self._headings[0]}
        self.starts = [0]  # The first row of each source, and then the end.
        for source, headings in zip(opened, self._headings, strict=True):
            rows = 0
            with _reading(source.name):
                for stretch in self._stretches(source, headings):
                    for ours, x in stretch.items():
                        pieces[ours].append(x)
                    rows += len(x)
            self.starts.append(self.starts[-1] + rows)
        if not (rows := self.starts[-1]):
            raise UsageError(f"{name} has a header but no rows.")
        self.rows = rows
        self.columns = {ours: self._joined(ours, pieces.pop(ours)) for ours in list(pieces)}

    def _check_sources(self) -> None:
        first, size = self._headings[0], 0.0
        for source, headings in zip(self.sources, self._headings, strict=True):
            for ours in sorted(first.keys() ^ headings.keys()):
                lacking, other = (source, self.sources[0])[:: 1 if ours in first else -1]
                lacking.refuse(f"it has no column {(first | headings)[ours]}, as {other.name} has")
            for ours in (x for x in first if role_of(x) in self.given):
                if spelt(headings[ours]) != spelt(first[ours]):
                    source.refuse(f"it has {headings[ours]} where another file has {first[ours]}")
            size += source.size(list(headings.values()))
        if COPIES * size > available_memory():
            raise UsageError(
                f"{self.name} holds about {size / 1e9:,.1f} GB of numbers, and loading takes up to "
                f"{COPIES} times that. This machine has {available_memory() / 1e9:,.1f} GB. Use "
                "fewer rows or columns."
            )

    def _stretches(self, source: Source, headings: Mapping[str, str]) -> Iterator[dict[str, Array]]:
        others = {ours for ours in headings if role_of(ours) in (*LABELS, STEP)}
        numeric = [heading for ours, heading in headings.items() if ours not in others]
        for read in source.read(numeric, [headings[ours] for ours in others]):
            found, rows = {}, len(read[numeric[0]])
            for ours, heading in headings.items():
                x = read[heading]
                guessed = ours in others and role_of(ours) not in self.given
                if ours in others and (not np.ndim(x) or (guessed and np.size(x) != rows)):
                    x = np.full(rows, np.nan if np.ndim(x) or ours == STEP else x)  # Not by row.
                if len(x) != rows:
                    source.refuse(f"it has {len(x)} rows, and {numeric[0]} {rows}", None, heading)
                if ours == STEP:
                    x = self._times(x, source, heading)
                elif ours in others:
                    x = self._coded(ours, x)
                elif x.dtype == np.float64:
                    with np.errstate(over="ignore"):
                        x = x.astype(np.float32)
                found[ours] = x
            del read
            yield found

    def _coded(self, ours: str, labels: Any) -> Array:
        import pandas as pd

        codes, distinct = pd.factorize(labels.ravel() if isinstance(labels, np.ndarray) else labels)
        known = self._codes[ours]
        texts = (str(label).strip().removesuffix(".0") for label in distinct)
        own = [
            known.setdefault(text, len(known)) if text not in ("", "nan") else -1 for text in texts
        ]
        return np.array([*own, -1], np.int32)[codes]

    def _times(self, x: Any, source: Source, heading: str) -> Array:
        """Numbers, or the seconds of dates and times. NaN where there is neither."""
        import pandas as pd

        x = pd.Series(x.ravel() if isinstance(x, np.ndarray) else x)
        x = x.dt.to_timestamp() if isinstance(x.dtype, pd.PeriodDtype) else x
        if x.dtype.kind == "m":
            return x.dt.total_seconds().to_numpy()
        with contextlib.suppress(ValueError, TypeError):
            if x.dtype.kind != "M":
                numbers = x.astype(float).to_numpy()
                # A fraction under such a name is as likely to be the length of a step.
                counts = STEP in self.given or not (numbers % 1 > 0).any()
                return numbers if counts else np.full(len(x), np.nan)
        dates = pd.to_datetime(x, format="ISO8601", utc=True, errors="coerce")
        if (odd := x[dates.isna() & x.notna()]).size:
            found = f"expected a number, or a date like 2024-12-31 23:59, not {odd.iloc[0]!r:.40}"
            if STEP in self.given:
                source.refuse(found, None, heading)
            self.unordered = f"Rows are taken in their order, since in {heading} it {found}."
            return np.full(len(x), np.nan)
        return (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()

    def _joined(self, ours: str, pieces: list[Array]) -> Array:
        if len(shapes := {x.shape[1:] for x in pieces if len(x)}) > 1:
            self.refuse(f"its rows differ in shape: {sorted(shapes)}", name=ours)
        return pieces[0] if len(pieces) == 1 else np.concatenate([x for x in pieces if len(x)])

    def heading(self, name: str) -> str:
        return self._headings[0].get(name, name)

    def refuse(
        self, problem: str, row: int | None = None, name: str = "", error: type = UsageError
    ) -> NoReturn:
        if row is None:
            raise error(f"{self.name}{name and ', column '}{self.heading(name)}: {problem}.")
        i = int(np.searchsorted(self.starts, row, "right")) - 1
        self.sources[i].refuse(
            problem, row - self.starts[i], self._headings[i].get(name, ""), error
        )


def lacks(source: Source, name: str, taken: Any = (), error: type = UsageError) -> NoReturn:
    """Refuses a source for a missing column, and says what it has."""
    others = [heading for heading in source.headings if heading and heading not in taken]
    listed = ", ".join(others[:12]) + ", ..." * (len(others) > 12)
    source.refuse(
        f"it has no column {name}.{suggest(name, others)}"
        + f" Its {'other ' * bool(taken)}columns are {listed}." * bool(others)
        + """ Say which is which, like --columns='{"observation": ["stock", "day"], "action": """
        """"order", "reward": "profit"}'""",
        error=error,
    )


def _headings(source: Source, columns: Columns, wanted: Callable[[str], bool]) -> dict[str, str]:
    found = {ours: x for ours, x in columns.find(source.headings).items() if wanted(ours)}
    counts = collections.Counter(map(spelt, source.headings))
    for heading in found.values():
        if heading not in source.headings:
            lacks(source, heading)
        if counts[spelt(heading)] > 1:
            raise UsageError(f"{source.name} has two columns named {heading}. Remove one.")
    for role in ("action", "observation"):
        if role not in map(role_of, columns.find(source.headings)):
            lacks(source, role, found.values(), Misfit)
    return found
