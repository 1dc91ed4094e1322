"""Reads CSV as people save it, a stretch of rows at a time."""

from __future__ import annotations

import csv
import itertools
import math
import operator
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.types import Array
from tfagents_lite.datasets.columns import Columns, role_of, spelt
from tfagents_lite.datasets.sources import Source

_HEAD = 200  # Lines, among which the header is.
_CELLS = 2**20  # In a stretch.
_WORDS = {"": math.nan, "true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")  # 1,234 may be a thousand or one.
_NO_MARK = "\x01"  # With it, pandas leaves whatever has a point or a comma as text.


class Csv(Source):
    def __init__(self, path: Path, encoding: str, columns: Columns) -> None:
        self.name, self._path, self._encoding = str(path), path, encoding
        with self._open() as file:
            head = list(itertools.islice(file, _HEAD))

        def likeness(candidate: tuple[int, str]) -> tuple[int, ...]:
            """The header is the first line with the main roles. Words show the delimiter."""
            cells = _cells(head[candidate[0]], candidate[1])
            found = columns.find(cells).items()
            roles = {role_of(name) for name, heading in found if heading in cells}
            count = len(roles & {"observation", "action", "reward"}) * (len(cells) > 1)
            words = [x for x in cells if x and not _NUMBER.fullmatch(x.lower())]
            return count, -candidate[0] * bool(count), len(words)

        candidates = itertools.product(range(len(head)), ",;\t|")
        self._above, self._delimiter = max(candidates, key=likeness, default=(0, ","))
        self.headings = _cells(head[self._above], self._delimiter) if head else []
        body = head[self._above + 1 :]
        self._width = len(self.headings)  # Of the longest line, once it is read.
        self._rows = path.stat().st_size * len(body) / max(sum(map(len, body)), 1)
        self._skipped: list[int] = []  # The records that are no rows.

    def _open(self) -> IO[str]:
        return self._path.open(encoding=self._encoding, errors="backslashreplace")

    def size(self, headings: Sequence[str]) -> float:
        return 4 * self._rows * len(headings)

    def _stretches(self, mark: str, texts: Sequence[int]) -> Iterator[Any]:
        """DataFrames whose columns are numbered, and whose index counts records."""
        import pandas as pd

        with self._open() as file, warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.ParserWarning)
            for _ in range(self._above + 1):
                file.readline()
            try:
                yield from pd.read_csv(
                    file, sep=self._delimiter, names=range(self._width), index_col=False,
                    decimal=mark, dtype=dict.fromkeys(texts, object), keep_default_na=False,
                    na_values=[""], skipinitialspace=True, skip_blank_lines=False,
                    low_memory=False, chunksize=max(_CELLS // self._width, 1),
                )  # fmt: skip
            except pd.errors.ParserError as error:
                if not (long := re.search(r"fields in line (\d+)", str(error))):
                    raise
                self._refuse_long(int(long[1]) - 1)

    def _refuse_long(self, record: int) -> None:
        width = len(self.headings)
        raise UsageError(
            f"{self.name}, {self._line(record)}, column {width + 1}: the header has only {width} "
            "columns. With decimal commas, separate columns by semicolons."
        )

    def _decimal_mark(self, places: Sequence[int]) -> str:
        """That of the first number in which it cannot be a thousands separator."""
        for stretch in self._stretches(_NO_MARK, ()):
            texts = (stretch[i].dropna() for i in places if stretch[i].dtype.kind not in "biuf")
            for text in (_plain(x) for column in texts for x in column.unique()):
                if {*text} & {*".,"} and _NUMBER.fullmatch(text) and not _GROUPED.fullmatch(text):
                    return "," if "," in text else "."
        return "." if self._delimiter == "," else _NO_MARK

    def read(self, numeric: Sequence[str], others: Sequence[str]) -> Iterator[dict[str, Any]]:
        place = self.headings.index
        with self._open() as file:
            counts = map(operator.methodcaller("count", self._delimiter), file)
            self._width = 1 + max(counts)
        mark = self._decimal_mark(list(map(place, numeric)))
        for stretch in self._stretches(mark, [place(h) for h in others if h not in numeric]):
            filled = stretch.notna().to_numpy()
            if (long := filled[:, len(self.headings) :].any(1)).any():
                self._refuse_long(stretch.index[long.argmax()])
            kept = filled.any(1) & ~self._is_header(stretch, place(numeric[0]))
            if not kept.all():
                self._skipped += stretch.index[~kept].tolist()
                stretch = stretch[kept]
            found = {heading: stretch[place(heading)] for heading in others}
            yield found | {h: self._parsed(stretch[place(h)], h, mark) for h in numeric}

    def _is_header(self, stretch: Any, place: int) -> Any:
        """Joined files repeat theirs."""
        if (column := stretch[place]).dtype.kind in "biuf":
            return np.False_
        same = [x for x in column.dropna().unique() if spelt(x) == spelt(self.headings[place])]
        found, header = np.array(column.isin(same)), list(map(spelt, self.headings))
        for row in np.flatnonzero(found):
            cells = stretch.iloc[row, : len(header)].fillna("")
            found[row] = list(map(spelt, cells)) == header
        return found

    def _parsed(self, column: Any, heading: str, mark: str) -> Array:
        if column.dtype.kind not in "biuf":
            codes, texts = column.factorize()
            values = [_number(_plain(text), mark) for text in texts]
            for code in (i for i, value in enumerate(values) if value is None):
                line, text = self._line(column.index[(codes == code).argmax()]), texts[code]
                problem = (
                    f"expected a number like -1{mark.strip(_NO_MARK) or '.'}5, not {text!r:.40}"
                )
                if mark == _NO_MARK and _GROUPED.fullmatch(_plain(text)):
                    problem = (
                        f"{text} may have a decimal mark or a thousands separator, and no other "
                        "number shows which. Save it without thousands separators, or with a "
                        "fourth decimal"
                    )
                raise UsageError(f"{self.name}, {line}, column {heading}: {problem}.")
            column = np.array([*values, math.nan])[codes]
        with np.errstate(over="ignore"):
            return np.array(column, np.float32)

    def place(self, row: int) -> str:
        for skipped in self._skipped:
            row += skipped <= row
        return self._line(row)

    def _line(self, record: int) -> str:
        """A quoted cell may hold line breaks, so the file is read again."""
        with self._open() as file:
            body = itertools.islice(file, self._above + 1, None)
            reader = csv.reader(body, delimiter=self._delimiter, skipinitialspace=True)
            next(itertools.islice(reader, record, None), None)
            return f"line {self._above + 1 + reader.line_num}"


def _cells(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _plain(cell: Any) -> str:
    return str(cell).strip().lower().replace("\N{MINUS SIGN}", "-")


def _number(text: str, mark: str) -> float | None:
    if text in _WORDS:
        return _WORDS[text]
    if _NUMBER.fullmatch(text) and not ({*text} & {*".,"}) - {mark}:
        return float(text.replace(",", "."))
    return None
