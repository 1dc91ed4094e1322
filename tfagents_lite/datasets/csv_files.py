"""Reads CSV files in chunks of rows, detecting the header, delimiter and decimal mark."""

from __future__ import annotations

import contextlib
import csv
import io
import itertools
import operator
import re
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import IO, Any, NoReturn

import numpy as np

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.text import decoded
from tfagents_lite.datasets import cells, headers
from tfagents_lite.datasets.columns import Columns, spelt
from tfagents_lite.datasets.sources import Chunk, Source, Wanted

_CELLS = 2**20  # The number of cells in one chunk of rows.


class Csv(Source):
    """A CSV file. It is decoded on each use, so only one file of a folder is in memory at a time.

    Args:
        contents: Gives the file's bytes.
    """

    def __init__(self, name: str, contents: Callable[[], bytes], columns: Columns) -> None:
        self.name, self._contents = name, contents
        data = self._utf8()
        head, size = list(itertools.islice(_lines(data), headers.HEAD)), len(data)
        if any("\0" in line for line in head):
            raise UsageError(f"{name} is not text. Save its columns as CSV, Parquet or .npz.")

        def score(candidate: tuple[int, str]) -> tuple[int, ...]:
            start, delimiter = candidate
            return headers.score(_records(head[start:], delimiter), start, columns)

        candidates = itertools.product(range(len(head)), ",;\t|")
        start, self._delimiter = max(candidates, key=score, default=(0, ","))
        records = _records(head[start:], self._delimiter)
        self.headings = [cell.strip() for cell in next(records, [])]
        self._skiprows = start + records.line_num  # The number of lines through the header.
        body = head[self._skiprows :]
        self._width = len(self.headings)  # The longest line's cell count, once the file is read.
        self._size, self._rows = size, size * len(body) / max(sum(map(len, body)), 1)
        self._skipped: list[int] = []  # Indices of blank records and repeated headers.

    def _utf8(self) -> bytes:
        return decoded(self._contents()).encode()

    def size(self, headings: Sequence[str]) -> float:
        return max(8 * self._rows * len(headings), self._size)

    def _chunks(self, data: bytes, mark: str, texts: Iterable[int]) -> Generator:
        """Yields chunks as DataFrames with numbered columns, indexed by record number."""
        import pandas as pd

        with _lines(data, self._skiprows) as file, warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.ParserWarning)
            try:
                yield from pd.read_csv(
                    file, sep=self._delimiter, names=range(self._width), index_col=False,
                    decimal=mark, dtype=dict.fromkeys(texts, object), keep_default_na=False,
                    na_values=[""], skipinitialspace=True, skip_blank_lines=False,
                    low_memory=False, chunksize=max(_CELLS // self._width, 1),
                )  # fmt: skip
            except pd.errors.ParserError as error:
                if long := re.search(r"fields in line (\d+)", str(error)):
                    self._refuse_long(int(long[1]) - 1)
                raise

    def _refuse_long(self, record: int) -> NoReturn:
        width = len(self.headings)
        raise UsageError(
            f"{self.name}, {self._line(record)}, column {width + 1}: the header has only {width} "
            "columns. With decimal commas, separate columns by semicolons."
        )

    def _refuse_open_quotes(self, data: bytes) -> None:
        """Rejects an unclosed quote, which would make the following rows part of its cell."""
        records = _records(itertools.chain(_lines(data, self._skiprows), ["\n"]), self._delimiter)
        start, width = self._skiprows + 1, len(self.headings)
        try:
            for record in records:
                inner = (line for cell in record for line in cell.split("\n")[1:])
                swallowed = any(line.count(self._delimiter) >= width - 1 for line in inner)
                spanned = self._skiprows + records.line_num - start
                if spanned and (swallowed or len(record) != width or record[-1].endswith("\n\n")):
                    raise csv.Error
                start += spanned + 1
        except csv.Error:  # Also for a cell past its limit on size.
            raise UsageError(
                f'{self.name}, line {start}: a quote (") opens there, and takes the rows after '
                'it for its text. Remove it, or quote the whole cell and write it as "".'
            ) from None

    def _decimal_mark(self, data: bytes, places: Sequence[int]) -> str:
        """Returns the decimal mark, from the first number in which it is unambiguous."""
        for chunk in self._chunks(data, cells.NO_MARK, ()):
            texts = (chunk[i].dropna() for i in places if chunk[i].dtype.kind not in "biuf")
            for text in (cells.plain(x) for column in texts for x in column.unique()):
                if mark := cells.mark_shown_by(text):
                    return mark
        return "." if self._delimiter == "," else cells.NO_MARK

    def _text_columns(self, data: bytes, wanted: Wanted) -> list[str]:
        """Returns the headings of text columns, judged by the first chunk. Those columns are never
        parsed as numbers."""
        with contextlib.closing(self._chunks(data, ".", range(self._width))) as chunks:
            first = next(chunks, None)
        if first is None:
            return []
        rows = first[~self._is_header(first, 0)].iloc[:10_000]
        return [x for x in wanted.values if wanted.is_text(x, rows[self.headings.index(x)])]

    def read(self, wanted: Wanted) -> Iterator[Chunk]:
        data, place = self._utf8(), self.headings.index
        if b'"' in data:
            self._refuse_open_quotes(data)
        counts = map(operator.methodcaller("count", self._delimiter), _lines(data))
        self._width = max(1 + max(counts), len(self.headings))
        words = self._text_columns(data, wanted)
        numeric = [x for x in wanted.typed if x not in words]
        mark = self._decimal_mark(data, list(map(place, numeric)))
        for chunk in self._chunks(data, mark, map(place, [*words, *wanted.as_saved])):
            filled = chunk.notna().to_numpy()
            if (long := filled[:, len(self.headings) :].any(1)).any():
                self._refuse_long(chunk.index[long.argmax()])
            kept = filled.any(1) & ~self._is_header(chunk, place([*numeric, *words][0]))
            if not kept.all():
                self._skipped += chunk.index[~kept].tolist()
                chunk = chunk[kept]
            values = {x: self._parsed(chunk[place(x)], x, mark) for x in numeric}
            values |= {x: chunk[place(x)] for x in words}
            yield Chunk(values, {x: chunk[place(x)] for x in wanted.as_saved})

    def _is_header(self, chunk: Any, place: int) -> Any:
        """Marks the rows that repeat the header, as happens in concatenated files."""
        if (column := chunk[place]).dtype.kind in "biuf":
            return np.zeros(len(chunk), bool)
        same = [x for x in column.dropna().unique() if spelt(x) == spelt(self.headings[place])]
        found, header = np.array(column.isin(same)), list(map(spelt, self.headings))
        for row in np.flatnonzero(found):
            found[row] = list(map(spelt, chunk.iloc[row, : len(header)].fillna(""))) == header
        return found

    def _parsed(self, column: Any, heading: str, mark: str) -> Any:
        if column.dtype.kind in "biuf":
            return column.to_numpy()
        return self.numbers_in(column, heading, mark, lambda row: self._line(column.index[row]))

    def place(self, row: int) -> str:
        for skipped in self._skipped:
            row += skipped <= row
        return self._line(row)

    def _line(self, record: int) -> str:
        """Returns a record's line. The file is reread, since a quoted cell may span lines."""
        records = _records(_lines(self._utf8(), self._skiprows), self._delimiter)
        next(itertools.islice(records, record, None), None)
        return f"line {self._skiprows + records.line_num}"


def _lines(data: bytes, skipped: int = 0) -> IO[str]:
    file = io.TextIOWrapper(io.BytesIO(data), "utf-8")
    for _ in range(skipped):
        file.readline()
    return file


def _records(lines: Any, delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
