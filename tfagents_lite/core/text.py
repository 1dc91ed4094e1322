"""Decodes text files, and writes lists and numbers for messages."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import charset_normalizer

_USUAL = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]


def decoded(data: bytes) -> str:
    """Decodes bytes with the first common encoding that can decode all of them.

    charset_normalizer ranks encodings by how much the text resembles a language, which a table of
    numbers does not. With one-character samples, it checks only whether the whole input decodes.
    """
    matches = charset_normalizer.from_bytes(
        data, steps=1, chunk_size=1, threshold=10.0, cp_isolation=_USUAL, preemptive_behaviour=False
    )
    return str(matches.best())


def abridged(items: Sequence[object], most: int = 12) -> str:
    """Joins the first `most` items with commas, and ends with "..." if there are more."""
    return ", ".join(map(str, [*items[:most], "..."] if len(items) > most else items))


def amount(x: Any) -> str:
    """Writes a return with four digits or more, and without an exponent unless it is huge."""
    return f"{x:,.0f}" if 1e3 <= abs(x) < 1e12 else f"{x:.4g}"
