"""Reads a text file, as any editor or spreadsheet saves it."""

from __future__ import annotations

from pathlib import Path

import charset_normalizer


def encoding_of(path: Path) -> str | None:
    """Judged by the file's start. None if it is not text."""
    with path.open("rb") as file:
        start = file.read(2**20)
        whole = not file.read(1)
    start = start if whole else start.rstrip(bytes(range(128, 256)))  # Half a letter.
    usual = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
    fitting = charset_normalizer.from_bytes(start, threshold=1.0, cp_isolation=usual)
    found = min(fitting, key=lambda match: "utf_8" not in match.could_be_from_charset, default=None)
    if found is None or "\0" in str(found):
        return None
    return "utf_8_sig" if "utf_8" in found.could_be_from_charset else found.encoding


def read_text(path: Path) -> str | None:
    """None if it is not text."""
    return (encoding := encoding_of(path)) and path.read_text(encoding, "backslashreplace")
