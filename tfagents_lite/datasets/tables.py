"""Joins the columns that matter, from any number of sources, into one table."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tfagents_lite.core.errors import UsageError, suggest
from tfagents_lite.core.hardware import available_memory
from tfagents_lite.core.text import abridged
from tfagents_lite.core.types import Array
from tfagents_lite.datasets import cells, repeats, times
from tfagents_lite.datasets.columns import CLOCK, LABELS, STEP, Columns, role_of, spelt
from tfagents_lite.datasets.opening import reading
from tfagents_lite.datasets.sources import Source, Wanted

COPIES = 3  # The peak number of copies of the data while it is loaded and handed to TensorFlow.
_MAY_BE_TEXT = ("observation", "next_observation", "action", STEP)


class Misfit(UsageError):
    """The log's columns do not match the spaces."""


class _Coded(NamedTuple):
    """A chunk of a text column, as integer codes."""

    codes: Array


class Table:
    """A log's columns as numeric arrays under canonical names, in their saved precision.

    Text is stored as codes. An empty cell is -1 in an episode or env label, and NaN in other text.

    Args:
        wanted: Given a canonical name, returns whether to read that column.
        is_text: Given a canonical name and a heading, returns whether the column is categorical.

    Attributes:
        texts: For each column of text but the labels, the text of each code.
        repeats: How many rows were left out as copies of others.
    """

    def __init__(
        self,
        name: str,
        opened: Sequence[Source],
        columns: Columns,
        wanted: Callable[[str], bool],
        is_text: Callable[[str, str], bool],
    ) -> None:
        self._is_text = is_text
        self.name, self.sources, self.named, self.given = name, opened, columns, columns.given
        self._headings = [_headings(source, columns, wanted) for source in opened]
        if not all(CLOCK in headings for headings in self._headings):
            self._headings = [{k: x for k, x in h.items() if k != CLOCK} for h in self._headings]
        self._check_sources()
        self.unordered = ""  # Why a column that seems to hold steps is not used.
        self._codes: dict[str, dict[str, int]] = collections.defaultdict(dict)
        self._odd_time: Any = None  # A step value that is no date or is ambiguous, for messages.
        pieces: dict[str, list[Any]] = {name: [] for name in self._headings[0]}
        self.starts = [0]  # The first row of each source, and then the end.
        for source, headings in zip(opened, self._headings, strict=True):
            rows = 0
            with reading(source.name):
                for chunk in self._chunks(source, headings):
                    for ours, x in chunk.items():
                        pieces[ours].append(x)
                    rows += len(x.codes if isinstance(x, _Coded) else x)
            self.starts.append(self.starts[-1] + rows)
        if not (rows := self.starts[-1]):
            raise UsageError(f"{name} has a header but no rows.")
        self.rows, self.texts = rows, dict[str, list[str]]()
        self._saved_starts, self._saved_rows = self.starts, np.zeros(0, int)
        self.columns = {ours: self._joined(ours, pieces.pop(ours)) for ours in list(pieces)}
        self.repeats = self._drop(repeats.repeated(self.columns, self.starts))

    def _drop(self, rows: Array) -> int:
        if count := int(rows.sum()):
            self._saved_rows = kept = np.flatnonzero(~rows)
            self.columns = {name: x[kept] for name, x in self.columns.items()}
            self.rows, self.starts = len(kept), np.searchsorted(kept, self.starts).tolist()
        return count

    def _check_sources(self) -> None:
        first, size = self._headings[0], 0.0
        for source, headings in zip(self.sources, self._headings, strict=True):
            name = min(first.keys() ^ headings.keys(), default=None)
            if name in first:
                source.refuse(f"it has no column {first[name]}, as {self.sources[0].name} has")
            if name in headings:
                self.sources[0].refuse(f"it has no column {headings[name]}, as {source.name} has")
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

    def _chunks(self, source: Source, headings: Mapping[str, str]) -> Iterator[dict[str, Any]]:
        as_saved = [ours for ours in headings if role_of(ours) in (*LABELS, CLOCK)]
        # A column that is merely named step may hold anything, such as one number per file.
        as_saved += [STEP] if STEP in headings and not source.has_gaps else []
        values = [x for x in headings if role_of(x) in _MAY_BE_TEXT and x not in as_saved]
        numbers = [ours for ours in headings if ours not in (*as_saved, *values)]
        texts = [ours for ours in values if self._is_text(ours, headings[ours])]
        wanted = Wanted(
            *([headings[ours] for ours in some] for some in (numbers, values, as_saved, texts))
        )
        first = next(headings[x] for x in values if role_of(x) == "observation")
        for read in source.read(wanted):
            found, rows = {}, len(read.values[first])
            for ours, heading in headings.items():
                x = (read.as_saved if ours in as_saved else read.values)[heading]
                guessed = role_of(ours) not in self.given
                if ours in as_saved and (not np.ndim(x) or (guessed and np.size(x) != rows)):
                    # One label for the whole source.
                    is_label = role_of(ours) in LABELS and not np.ndim(x)
                    x = np.full(rows, x if is_label else np.nan)
                if len(x) != rows:
                    source.refuse(f"it has {len(x)} rows, and {first} {rows}", None, heading)
                found[ours] = self._converted(ours, x)
            del read
            yield found

    def _converted(self, ours: str, x: Any) -> Any:
        if ours in (STEP, CLOCK):
            return self._times(ours, x)
        if role_of(ours) in LABELS:
            return self._coded(ours, x)
        return x if isinstance(x, np.ndarray) else _Coded(self._coded(ours, x))

    def _coded(self, ours: str, column: Any) -> Array:
        (codes, texts), known = cells.texts(column), self._codes[ours]
        texts = list(map(cells.tidy, texts)) if role_of(ours) in LABELS else texts
        own = [known.setdefault(text, len(known)) for text in texts]
        if role_of(ours) in LABELS:
            own = [-1 if text == "nan" else code for text, code in zip(texts, own, strict=True)]
        return np.array([*own, -1], np.int32)[codes]

    def _times(self, ours: str, x: Any) -> Array:
        """Parses times as [rows], or as [rows, 2] if day-first and month-first readings differ."""
        import pandas as pd

        if x.dtype.kind in "OUT" and not cells.holds_text(pd.Series(np.ravel(x[:1000]))):
            x = pd.to_numeric(pd.Series(np.ravel(x)), errors="coerce")
        both = times.readings(x, self.named.date_format)
        differ = (both[:, 0] != both[:, 1]) & ~np.isnan(both[:, 0])
        if ours == STEP and (odd := np.isinf(both).all(1)).any():
            self._odd_time = np.ravel(x)[odd.argmax()]
        elif ours == STEP and differ.any() and self._odd_time is None:
            self._odd_time = np.ravel(x)[differ.argmax()]
        return both if differ.any() else both[:, 0]

    def _joined_times(self, ours: str, pieces: list[Array]) -> Array:
        width = max(x.ndim for x in pieces)
        both = np.vstack([np.broadcast_to(x.reshape(len(x), -1), (len(x), width)) for x in pieces])
        possible = [x for x in both.T if not np.isinf(x).any()]
        if len(possible) > 1 and ours == CLOCK:  # Take the reading that goes back least often.
            possible = [min(possible, key=lambda x: (np.diff(x) < 0).sum())]
        if len(possible) > 1:
            self.refuse(
                f"{self._odd_time} may have its day or its month first, and no other date shows "
                """which. Add "date_format": "%d/%m/%Y" or the like to --columns, or save dates """
                "like 2024-12-31",
                name=ours,
            )
        nothing = np.full(len(both), np.nan)
        if not possible and ours == STEP:
            why = f"expected a number, or a date like 2024-12-31 23:59, not {self._odd_time!r:.40}"
            if STEP in self.given:
                self.refuse(why, name=ours)
            heading = self.heading(ours)
            self.unordered = f"Rows are taken in their order, since in {heading} it {why}."
        if not possible:
            return nothing
        # If the step column was only guessed, small fractional values may well be durations.
        fractions = (possible[0] % 1 > 0).any() and np.nanmax(possible[0]) < 1e8
        if ours == STEP and STEP not in self.given and fractions:
            return nothing
        return times.without_calendar_gaps(possible[0])

    def _joined(self, ours: str, pieces: list[Any]) -> Array:
        if any(isinstance(x, _Coded) for x in pieces):  # Another file may have only digits there.
            each = [x.codes if isinstance(x, _Coded) else self._coded(ours, x) for x in pieces]
            self.texts[ours], codes = list(self._codes[ours]), np.concatenate(each)
            return np.where(codes < 0, np.nan, codes)
        pieces = [x for x in pieces if len(x)]
        if ours in (STEP, CLOCK):
            return self._joined_times(ours, pieces)
        if len(shapes := {x.shape[1:] for x in pieces}) > 1:
            self.refuse(f"its rows differ in shape: {sorted(shapes)}", name=ours)
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def names(self, *roles: str) -> list[str]:
        """Returns the canonical names of the columns that have one of these roles."""
        return [name for name in self.columns if role_of(name) in roles]

    def heading(self, name: str) -> str:
        return self._headings[0].get(name, name)

    def refuse(
        self, problem: str, row: int | None = None, name: str = "", error: type = UsageError
    ) -> NoReturn:
        if row is None:
            column = f", column {self.heading(name)}" if name else ""
            raise error(f"{self.name}{column}: {problem}.")
        row = int(self._saved_rows[row]) if len(self._saved_rows) else row
        i = int(np.searchsorted(self._saved_starts, row, "right")) - 1
        heading = self._headings[i].get(name, "")
        self.sources[i].refuse(problem, row - self._saved_starts[i], heading, error)


def lacks(source: Source, name: str, taken: Any = (), error: type = UsageError) -> NoReturn:
    """Refuses a source for a missing column, and says what it has."""
    others = [heading for heading in source.headings if heading and heading not in taken]
    listed = f" Its {'other ' if taken else ''}columns are {abridged(others)}." if others else ""
    source.refuse(
        f"it has no column {name}.{suggest(name, others)}{listed} "
        """Say which is which, like --columns='{"observation": ["stock", "day"], "action": """
        """"order", "reward": "profit"}'""",
        error=error,
    )


def _headings(source: Source, columns: Columns, wanted: Callable[[str], bool]) -> dict[str, str]:
    found = {ours: x for ours, x in columns.find(source.headings).items() if wanted(ours)}
    for ours, heading in found.items():
        if heading not in source.headings:
            lacks(source, heading)
        if ours != CLOCK and len(twins := columns.twins(heading, source.headings)) > 1:
            fix = "Remove one" if len(set(twins)) == 1 else "Name one exactly in --columns"
            raise UsageError(
                f"{source.name} has two columns named {' and '.join(dict.fromkeys(twins))}. {fix}."
            )
    for role in ("action", "observation"):
        if role not in map(role_of, columns.find(source.headings)):
            lacks(source, role, [x for ours, x in found.items() if ours != CLOCK], Misfit)
    return found
