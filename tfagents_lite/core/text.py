"""Reads a text file, as any editor or spreadsheet saves it."""

from __future__ import annotations

from pathlib import Path

import charset_normalizer


def read_text(path: Path) -> str | None:
    """None if it is not text."""
    usual = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
    found = charset_normalizer.from_path(path, threshold=1.0, cp_isolation=usual).best()
    return None if found is None or "\0" in str(found) else str(found)
