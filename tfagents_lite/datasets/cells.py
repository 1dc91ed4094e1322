"""Parses a log's cells: numbers in various regional formats, or text."""

from __future__ import annotations

import math
import re
import unicodedata
from typing import Any

import numpy as np

from tfagents_lite.core.types import Array

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")
NO_MARK = "\x01"  # As the decimal mark, makes pandas keep cells with a point or comma as text.
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?")
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")  # 1,234 may be a thousand or one.
_FLAGS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([ .,'])\d{3}(?:\1\d{3})*(?:(?!\1)([.,])\d+)?")
_SEPARATED = re.compile(r"[-+]?\d{1,3}([ .,']\d{3})+([.,]\d+)?|[-+]?inf(inity)?")


def plain(cell: Any) -> str:
    return tidy(str(cell)).lower().replace("\N{MINUS SIGN}", "-")


def tidy(text: str) -> str:
    """Normalizes whitespace and the Unicode encoding of accents."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def folded(text: str) -> str:
    """Returns a key that is equal for texts that are probably two spellings of one word."""
    return unicodedata.normalize("NFKC", tidy(text)).casefold().rstrip(".")


def mark_shown_by(text: str) -> str | None:
    """The decimal mark of the file that a `plain` cell is from, if the cell leaves no doubt."""
    if GROUPED.fullmatch(text):
        return None
    if grouped := _THOUSANDS.fullmatch(text):
        return grouped[2] or {".": ",", ",": "."}.get(grouped[1])
    return next((mark for mark in ".," if mark in text), None) if NUMBER.fullmatch(text) else None


def number(text: str, mark: str) -> float | None:
    """The value of a `plain` cell, which is NaN if it is empty. None if it is no number."""
    if text in MISSING or text in _FLAGS:
        return _FLAGS.get(text, math.nan)
    grouped = _THOUSANDS.fullmatch(text)
    if grouped and grouped[1] != mark and not GROUPED.fullmatch(text):
        text = text.replace(grouped[1], "")
    if NUMBER.fullmatch(text) and not ({*text} & {*".,"}) - {mark}:
        return float(text.replace(",", "."))
    return None


def holds_text(column: Any) -> bool:
    """Whether a pandas Series holds words, and not numbers with a few mistakes among them."""
    numbers = words = flags = 0
    for cell, count in column.value_counts().items():
        text = plain(cell)
        if NUMBER.fullmatch(text) or _SEPARATED.fullmatch(text):
            numbers += count
        elif text in _FLAGS:
            flags += count
        elif text not in MISSING:
            words += count
    return words > numbers and words > 0.05 * flags


def texts(column: Any) -> tuple[Array, list[str]]:
    """Returns an integer code for each cell (-1 if it is empty), and the text of each code.

    A whole number has the same text whether it was saved as an integer, a float or a word.
    """
    import pandas as pd

    codes, distinct = pd.factorize(column.ravel() if isinstance(column, np.ndarray) else column)
    found = [cell.decode(errors="replace") if type(cell) is bytes else cell for cell in distinct]
    names = [re.sub(r"^(-?\d+)\.0$", r"\1", str(cell).strip()) for cell in found]
    empty = np.array([not name for name in names] + [True])
    return np.where(empty[codes], -1, codes), names
