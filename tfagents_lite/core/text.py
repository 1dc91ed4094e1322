"""Decodes a text file, as any editor or spreadsheet saves it."""

from __future__ import annotations

import charset_normalizer

_USUAL = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]


def decoded(data: bytes) -> str:
    """By the first of the usual encodings that fits all of it.

    A table of numbers looks like no language, and the library would judge it by that. Samples of
    one letter leave it nothing to judge but whether the whole decodes.
    """
    matches = charset_normalizer.from_bytes(
        data, steps=1, chunk_size=1, threshold=10.0, cp_isolation=_USUAL, preemptive_behaviour=False
    )
    return str(matches.best())
