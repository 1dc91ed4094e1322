"""Takes arrays out of a table of logs, in the shapes of their spaces, and checks their values."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tfagents_lite.core.actions import Actions
from tfagents_lite.core.spaces import Field, Spaces
from tfagents_lite.core.text import abridged
from tfagents_lite.core.types import Array
from tfagents_lite.datasets import cells
from tfagents_lite.datasets.columns import spelt
from tfagents_lite.datasets.tables import Misfit, Table, lacks

_BLOCK = 2**18  # The number of values that are validated at a time.


def parts_of(table: Table, name: str, shape: tuple[int, ...]) -> dict[str, Array]:
    """The columns that make up an array, each as [rows, entries]."""
    size, columns = math.prod(shape), table.columns
    if name in columns:
        found = columns[name].shape[1:]
        if found != (size,) and _squeezed(found) != _squeezed(shape):
            problem = f"its rows have the shape {found}, and this env needs {shape}"
            table.refuse(problem, None, name, Misfit)
        return {name: columns[name].reshape(table.rows, -1)}
    parts, width = dict[str, Array](), 0
    while (part := f"{name}_{len(parts)}") in columns:
        parts[part] = columns[part].reshape(table.rows, -1)
        if (width := width + parts[part].shape[1]) > size:
            table.refuse(f"this env's {name} has only {size} entries", None, part, Misfit)
    if width < size:
        missing = part if parts or shape else name
        lacks(table.sources[0], missing, list(map(table.heading, parts)), Misfit)
    return parts


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [n for n in shape if n != 1]


def require(table: Table, good: Array, name: str, x: Array, expected: str, start: int = 0) -> None:
    if not good.all():
        place = np.unravel_index(good.argmin(), good.shape)
        found = "an empty cell" if np.isnan(x[place]) else f"{x[place]:.12g}"
        table.refuse(f"expected {expected}, not {found}", start + int(place[0]), name, Misfit)


def _limits(space: Field | Actions) -> tuple[Array, Array, str]:
    dtype, size = np.dtype(space.dtype), math.prod(space.shape)
    if space.sizes:
        low, high = np.array(space.starts), np.add(space.starts, space.sizes) - 1
        expected = f"a whole number from {low.min()} to {high.max()}"
        return np.resize(low, size), np.resize(high, size), expected  # A set's rows share them.
    if isinstance(space, Actions) and space.bounded and space.kind == "Box":
        low, high = np.array(space.low), np.array(space.high)
        slack = 1e-4 * (high - low)  # For rounding in the file.
        return low - slack, high + slack, f"a number from {low.min():.3g} to {high.max():.3g}"
    if dtype.kind == "f":
        largest = float(min(np.finfo(dtype).max, np.finfo("f4").max))
        return np.full(size, -largest), np.full(size, largest), "a finite number"
    binary = dtype.kind == "b" or space.kind == "MultiBinary"
    least, most = (0, 1) if binary else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    expected = "0 or 1" if binary else f"a whole number that fits {dtype}"
    return np.full(size, float(least)), np.full(size, float(most)), expected


def _places(table: Table, name: str, labels: tuple[Any, ...]) -> tuple[str, Array, Array, Any]:
    """Returns a categorical column's name, each row's index into `labels` or else -1, and the
    column as codes with their texts."""
    part = next(iter(parts_of(table, name, ())))
    x = table.columns[part].reshape(-1)
    if part in table.texts:
        codes, texts = np.nan_to_num(x, nan=-1).astype(int), table.texts[part]
    else:
        codes, texts = cells.texts(x)
    known = {str(label): place for place, label in enumerate(labels)}
    return part, np.array([*(known.get(text, -1) for text in texts), -1])[codes], codes, texts


def has_new_category(table: Table, field: Field) -> Array:
    """Marks the rows whose value is none of the field's categories, and is not empty."""
    _, places, codes, _ = _places(table, spelt(field.name), field.labels)
    return (places < 0) & (codes >= 0)


def _label_indices(table: Table, name: str, labels: tuple[Any, ...], needed: Array | None) -> Array:
    """Removes a categorical column from the table, and returns its indices into `labels`."""
    part, places, codes, texts = _places(table, name, labels)
    del table.columns[part]
    if (unknown := (places < 0) & (True if needed is None else needed)).any():
        row = int(unknown.argmax())
        found = "an empty cell" if codes[row] < 0 else repr(texts[codes[row]])[:40]
        table.refuse(f"expected one of {abridged(labels)}, not {found}", row, part, Misfit)
    return places.clip(0)


def values_of(
    table: Table, name: str, space: Field | Actions, needed: Array | None = None
) -> Array:
    """Takes an array out of the table, in the space's shape and dtype. Rows that are not `needed`
    get a valid stand-in."""
    name = spelt(name)
    if space.labels:
        return _label_indices(table, name, space.labels, needed)
    if isinstance(space, Field) and space.full_size and name in table.columns:
        table.columns[name] = space.shrunk(table.columns[name])
    parts, dtype, at = parts_of(table, name, space.shape), np.dtype(space.dtype), 0
    whole = np.empty((table.rows, math.prod(space.shape)), dtype)
    *limits, expected = _limits(space)
    for part in list(parts):
        if part in table.texts:
            row = int(np.isfinite(table.columns[part]).argmax())
            text = table.texts[part][int(np.nan_to_num(table.columns[part][row]))]
            table.refuse(f"expected a number, not {text!r:.40}", row, part, Misfit)
        column, own = parts.pop(part), table.columns.pop(part)
        places, at = slice(at, at + column.shape[1]), at + column.shape[1]
        if own.dtype == dtype == np.uint8 and isinstance(space, Field) and not space.sizes:
            whole[:, places] = column  # Frames: many, and all valid.
            continue
        low, high = (side[places] for side in limits)
        stand_in = np.clip(0, *(low, high) if dtype.kind == "f" else (np.ceil(low), np.floor(high)))
        for start in range(0, table.rows, count := max(_BLOCK // column.shape[1], 1)):
            x = column[(rows := slice(start, start + count))].astype(float)
            x = x if needed is None else np.where(needed[rows, None], x, stand_in)
            good = (low <= x) & (x <= high) & ((dtype.kind == "f") or (x == np.round(x)))
            require(table, good, part, x, expected, start)
            whole[rows, places] = x
    return whole.reshape(-1, *space.shape)


def fit_bounds(table: Table, spaces: Spaces) -> None:
    """Pads or crops the arrays of a Sequence or a Graph that was logged with another bound."""
    for field in (field for field in spaces.fields if field.is_ragged):
        x, bound = table.columns.get(name := spelt(field.name)), field.shape[0]
        if x is None or x.ndim != 1 + len(field.shape) or x.shape[1] == bound:
            continue
        if field.marks_rows and (beyond := x[:, bound:].any(1)).any():
            problem = f"it has over {bound:,} rows. Raise --max_rows or --max_edges"
            table.refuse(problem, int(beyond.argmax()), name, Misfit)
        filler = field.filler[x.shape[1] :]
        table.columns[name] = np.hstack(
            [x[:, :bound], np.broadcast_to(filler, (len(x), *filler.shape))]
        )
