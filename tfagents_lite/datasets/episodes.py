"""Reads a table of logged steps as the stream that the loop would have seen."""

from __future__ import annotations

import difflib
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfagents_lite.core.actions import Actions
from tfagents_lite.core.errors import UsageError, log
from tfagents_lite.core.spaces import Field, Spaces
from tfagents_lite.core.types import Array, Step
from tfagents_lite.datasets import grouping, tables


class Logged(NamedTuple):
    steps: Step  # [N], with actions in the env's units.
    behaviour: Array | None  # [N, A]: the probabilities that the action was drawn from.


class Misfit(UsageError):
    """The file's columns are not those of the env."""


class _Reader:
    """Gives a table's columns in the shapes asked for, and refuses a bad value by its place."""

    def __init__(self, table: tables.Table) -> None:
        self.table = table
        self.rows = len(np.atleast_1d(table.columns.get("reward", ())))

    def has(self, name: str) -> bool:
        return not {name, f"{name}_0"}.isdisjoint(self.table.columns)

    def get(self, name: str, shape: tuple[int, ...] = ()) -> Array:
        """[rows, entries]."""
        table, name, size = self.table, tables.spelt(name), math.prod(shape)
        parts = (
            [name] if name in table.columns or not shape else [f"{name}_{i}" for i in range(size)]
        )
        if missing := [part for part in parts if part not in table.columns]:
            near = difflib.get_close_matches(missing[0], table.columns.keys() - parts, 1, 0.8)
            table.refuse(
                f"it has no column {missing[0]}" + "".join(f", only {x}" for x in near),
                error=Misfit,
            )
        if len(parts) == size and f"{name}_{size}" in table.columns:
            table.refuse(
                f"this env's {name} has only {size} entries", None, f"{name}_{size}", Misfit
            )
        values = [table.numbers(part) for part in parts]
        expected = (self.rows, *shape) if parts == [name] else (self.rows,)
        for part, x in zip(parts, values, strict=True):
            if np.squeeze(x).shape != tuple(n for n in expected if n != 1):
                table.refuse(
                    f"its shape is {x.shape}, and this env needs {expected}", None, part, Misfit
                )
        flat = [x.reshape(self.rows, -1) for x in values]
        return flat[0] if len(flat) == 1 else np.hstack(flat)

    def require(self, good: Array, name: str, values: Array, expected: str) -> None:
        if not good.all():
            row, entry = np.argwhere(~good)[0]
            name, value = tables.spelt(name), values[row, entry]
            column = name if name in self.table.columns else f"{name}_{entry}"
            found = "an empty cell" if np.isnan(value) else f"{value:g}"
            self.table.refuse(f"expected {expected}, not {found}", row, column, Misfit)

    def values(self, name: str, space: Field | Actions, needed: Array) -> Array:
        """In the space's shape and dtype. Rows that are not `needed` get a valid stand-in."""
        x, dtype = self.get(name, space.shape), np.dtype(space.dtype)
        if x.dtype == dtype == np.uint8 and not space.sizes and isinstance(space, Field):
            return x.reshape(-1, *space.shape)  # Frames: many, and all valid.
        limits = (
            np.finfo(dtype)
            if dtype.kind == "f"
            else np.iinfo(np.uint8 if dtype.kind == "b" else dtype)
        )
        low, high = np.full(x.shape[1], float(limits.min)), np.full(x.shape[1], float(limits.max))
        expected = "a finite number" if dtype.kind == "f" else f"a whole number that fits {dtype}"
        if space.sizes:
            low, high = np.array(space.starts), np.add(space.starts, space.sizes) - 1
            expected = f"a whole number from {low.min()} to {high.max()}"
        elif isinstance(space, Actions) and space.bounded and space.kind == "Box":
            low, high = np.array(space.low), np.array(space.high)
            slack = 1e-4 * (high - low)  # For rounding in the file.
            low, high = low - slack, high + slack
            expected = f"a number from {low.min():.3g} to {high.max():.3g}"
        good = (low <= x) & (x <= high) & ((dtype.kind == "f") | (x == np.round(x.astype(float))))
        self.require(good | ~needed[:, None], name, x, expected)
        return (
            np.where(needed[:, None], x, np.clip(0, low, high))
            .astype(dtype)
            .reshape(-1, *space.shape)
        )

    def flag(self, name: str, needed: Array) -> Array:
        x = self.get(name)
        self.require((x == 0) | (x == 1) | ~needed[:, None], name, x, "0 or 1")
        return (x[:, 0] == 1) & needed


def _moves(reader: _Reader, spaces: Spaces) -> tuple[Array, Array, Array, Array]:
    """Each row's reward, and whether it has an action, terminates, or ends in either way."""
    reward = reader.get("reward")
    acted = ~np.isnan(reward[:, 0])
    if reader.table.lines:  # In a CSV, only a row with no action either is a closing row.
        acted |= ~np.isnan(reader.get("action", spaces.actions.shape)).all(1)
    finite = np.abs(reward) < np.finfo("f4").max
    reader.require(finite | ~acted[:, None], "reward", reward, "a finite number")
    terminated = reader.flag("terminated", acted)
    ended = terminated | (reader.has("truncated") and reader.flag("truncated", acted))
    return reward, acted, terminated, ended


def read(path: Path, spaces: Spaces) -> Logged:
    reader = _Reader(tables.read(path))
    moves = _moves(reader, spaces)
    order = grouping.order(reader.table, moves[3] | ~moves[1])
    if (np.diff(order) < 0).any():
        log.info("%s has several envs' rows in turn, and each env's are put together.", path)
        reader = _Reader(reader.table.reordered(order))
    reward, acted, terminated, ended = (x[order] for x in moves)
    table, everywhere = reader.table, np.ones(reader.rows, bool)
    action = reader.values("action", spaces.actions, acted)
    observation = {f.name: reader.values(f.name, f, everywhere) for f in spaces.fields}

    # A row leads on to the next, unless that one is in another episode.
    closed = np.append(~acted[1:], False)
    leads_on = acted & (closed | ~ended) & (np.arange(reader.rows) < reader.rows - 1)
    leads_on[:-1] &= grouping.same_episode(table, reader.rows) | closed[:-1]
    grouping.check_steps(table, leads_on & ~closed)
    starts = np.append(True, ~leads_on[:-1])
    if (orphans := starts & ~acted).any():
        table.refuse(
            "a row without an action and a reward must close an episode",
            int(orphans.argmax()),
            "reward",
        )
    if not (leads_on | terminated).any():
        table.refuse("it holds no whole transition")

    if dropped := int((acted & ~leads_on & ~terminated).sum()):
        log.warning(
            "%s: %s of %s steps are dropped, since the observation that followed each is missing. "
            "End an episode that is cut off with a row for its last observation.",
            path, f"{dropped:,}", f"{acted.sum():,}",
        )  # fmt: skip
    # Nothing is bootstrapped after a termination, so its own observation can stand in for the last.
    row = np.repeat(np.arange(reader.rows), 1 + (terminated & ~leads_on))
    stand_in = np.append(False, row[1:] == row[:-1])
    first = starts[row] & ~stand_in
    cause = np.where(stand_in, row, np.maximum(row - 1, 0))  # The row whose action led here.
    cause[first] = row[first]
    steps = Step(
        observation={k: x[row] if stand_in.any() else x for k, x in observation.items()},
        reward=np.where(first, 0, reward[cause, 0]).astype(np.float32),
        first=first,
        last=np.append(first[1:], True),
        terminal=terminated[cause] & ~first,
        action=action[cause],
    )
    behaviour = _behaviour(reader, spaces.actions, action, acted)
    return Logged(steps, None if behaviour is None else behaviour[cause])


def _behaviour(reader: _Reader, actions: Actions, action: Array, acted: Array) -> Array | None:
    if actions.kind != "Discrete" or not reader.has("probabilities"):
        return None
    x, idle = reader.get("probabilities", actions.sizes), ~acted[:, None]
    reader.require(((x >= 0) & (x <= 1)) | idle, "probabilities", x, "a number from 0 to 1")
    taken = np.arange(x.shape[1]) == action[:, None] - actions.starts[0]
    reader.require((x > 0) | ~taken | idle, "probabilities", x, "more than 0 for the action taken")
    total = x.sum(1, keepdims=True)
    reader.require(
        (abs(total - 1) < 0.02) | idle, "probabilities", total, "probabilities that sum to 1"
    )
    return np.where(idle, 0, x).astype(np.float32)
