"""Finds a table's header among the first rows of a file, under any titles."""

from __future__ import annotations

from collections.abc import Iterator

from tfagents_lite.datasets import cells
from tfagents_lite.datasets.columns import Columns, role_of

HEAD = 200  # The number of leading lines searched for the header.


def score(rows: Iterator[list[str]], place: int, columns: Columns) -> tuple[int, ...]:
    """Scores how much the first of `rows`, at index `place` in its file, looks like the header.

    The header is the first row that has the main roles, the columns that the user names, and
    numbers under it. If none has them, error messages use the row with the most words.
    """
    row = [cell.strip() for cell in next(rows, [])]
    found = columns.find(row)
    roles = {role_of(name) for name, heading in found.items() if heading in row}
    count = len(roles & {"observation", "action", "reward"})
    words = [cell for cell in row if cell and not cells.NUMBER.fullmatch(cell.lower())]
    if not count or len(row) < 2:
        return 0, 0, 0, 0, len(words)
    under = next((later for later in rows if any(map(str.strip, later))), [])
    has_numbers = any(cells.NUMBER.fullmatch(cells.plain(cell)) for cell in under)
    lacking = sum(heading not in row for heading in found.values())
    return count, -lacking, has_numbers and 2 * len(under) > len(row), -place, len(words)
