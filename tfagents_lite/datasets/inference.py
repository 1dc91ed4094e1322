"""Parses a log's spaces from the user's text, or infers them from its columns."""

from __future__ import annotations

import ast
import collections
import dataclasses
import json
import math
import re
import shlex
import warnings
from collections.abc import Collection
from typing import Any

import gymnasium as gym
import numpy as np

from tfagents_lite.core.actions import Path, tensor_name
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.masks import MASK
from tfagents_lite.core.readings import Readings
from tfagents_lite.core.spaces import Field, joined
from tfagents_lite.core.types import Array
from tfagents_lite.datasets import cells
from tfagents_lite.datasets.action_order import columns_by_action, in_column_order
from tfagents_lite.datasets.columns import closest, natural, role_of
from tfagents_lite.datasets.tables import Table, lacks

MOST_CHOICES, MOST_IDS = 256, 4096
MOST_CODES = 32  # Widely spaced integer actions are categories up to this many, else quantities.
_DATE = re.compile(r"\d+[./-]\d+[./-]\d+|\d+:\d\d")
_AMOUNT = re.compile(r"\W{0,2}\s?[-+]?\d[\d.,\s]*(\W|\s\w{1,3})?")  # Such as $5, 12% or 3 kg.
_WHOLE = re.compile(r"0|-?[1-9]\d{0,17}")  # Only these keep their spelling as an int64.
_SPACES = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple")


@dataclasses.dataclass
class Described:
    """Facts about a log's observation entries that a Gymnasium space cannot express."""

    labels: dict[Path, list[Any]] = dataclasses.field(default_factory=dict)
    flags: set[Path] = dataclasses.field(default_factory=set)  # Arrays of only 0 and 1.
    readings: dict[str, str] = dataclasses.field(default_factory=dict)  # Keyed by input name.
    columns: dict[Path, list[str]] = dataclasses.field(default_factory=dict)  # Column headings.

    def apply(self, field: Field) -> Field:
        if field.in_info:
            return field
        labels, flags = tuple(self.labels.get(field.path, ())), field.path in self.flags
        flags, columns = flags or field.zero_to_one, tuple(self.columns.get(field.path, ()))
        return dataclasses.replace(field, labels=labels, zero_to_one=flags, columns=columns)


def parse_space(text: Any, flag: str) -> gym.Space | None:
    """Reads a space as Python writes it, such as `Box(0, 120, [1])`. Nothing is evaluated."""

    def read(node: Any) -> Any:
        if isinstance(node, ast.Call) and (name := ast.unparse(node.func)) in _SPACES:
            args = list(map(read, node.args))
            kwargs = {str(x.arg): read(x.value) for x in node.keywords}
            if name == "Box":
                args[:2] = [np.array(x, np.float32) if isinstance(x, list) else x for x in args[:2]]
            return getattr(gym.spaces, name)(*[args] if name == "Tuple" else args, **kwargs)
        word = ast.unparse(node)
        if word in ("inf", "-inf"):
            return float(word)
        return word if re.fullmatch(r"(float|u?int)\d+", word) else ast.literal_eval(node)

    if isinstance(text, gym.Space):
        return text
    if not text:
        return None
    try:
        space = read(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, TypeError, AssertionError, AttributeError):
        space = None
    if not isinstance(space, gym.Space):
        raise UsageError(
            f"--{flag}={text}: write a space like Discrete(7), Box(0, 120, [1]) or "
            "Dict(stock=Box(0, 200, [1]), day=Discrete(7))."
        )
    return space


def _entries(table: Table, role: str, keys: Collection[str] = ()) -> dict[str, tuple[int, ...]]:
    """The shape of each array that has this role. Numbered columns are one vector."""
    own = {name: table.columns[name] for name in table.names(role)}
    shapes: dict[str, tuple[int, ...]] = {}
    for name, x in own.items():
        stem, _, number = name.rpartition("_")
        if number.isdecimal() and name not in keys and f"{stem}_0" in own:
            numbered = [own[k] for k in own if re.fullmatch(rf"{stem}_\d+", k) and k not in keys]
            if int(number) >= 1000 * len(numbered):
                table.refuse(
                    f"it is numbered like a part of {stem}, but far beyond the others. Rename it, "
                    "or name the columns with --columns",
                    name=name,
                )
            width = sum(math.prod(part.shape[1:]) for part in numbered)
            shapes[stem] = (max(int(number) + 1, width, *shapes.get(stem, ())),)
        else:
            shapes[name] = x.shape[1:]
    return shapes


def _labels(table: Table, name: str, rows: Array | None = None, sure: bool = False) -> list[Any]:
    """Returns a column's categories: those in `rows` if given, and otherwise those in all rows and
    in the matching next-observation column.

    Args:
        sure: Whether the user has said that the column holds categories.
    """
    found: set[Any] = set()
    for part in [name] if rows is not None else {name, f"next_{name}"} & table.columns.keys():
        x = table.columns[part].reshape(-1)
        values = np.unique(x[np.isfinite(x) & (True if rows is None else rows)])
        if part in table.texts:
            found |= {table.texts[part][int(code)] for code in values}
        else:
            found |= {int(v) if v == round(v) else str(v) for v in values.tolist()}
    if all(_WHOLE.fullmatch(str(label)) for label in found):
        return sorted(set(map(int, found)))
    labels = sorted(set(map(str, found)))
    if not sure:
        _refuse_odd_text(table, name, labels)
    return labels


def _refuse_odd_text(table: Table, name: str, labels: list[str]) -> None:
    """Rejects text that is unlikely to be categories: dates, amounts, mostly unique values, or two
    spellings of one word."""
    way_out = ""
    if role_of(name) == "observation":
        inputs = json.dumps({table.heading(name): "category"}, ensure_ascii=False)
        way_out = f". If it does hold categories, add --inputs={shlex.quote(inputs)}"
    cases = collections.Counter(map(cells.folded, labels))
    alike = [label for label in labels if cases[cells.folded(label)] > 1]
    many, problem = len(labels) > MOST_CODES, ""
    if sum(bool(_DATE.match(label)) for label in labels) > len(labels) / 2:
        problem = f"it holds dates or times, such as {labels[0]!r:.40}. Turn them into numbers"
    elif many and sum(bool(_AMOUNT.fullmatch(label)) for label in labels) > len(labels) / 2:
        problem = f"it holds amounts as text, such as {labels[0]!r:.40}. Save them as plain numbers"
    elif len(labels) > max(MOST_CHOICES, table.rows / 2):
        problem = "its text seldom repeats, so nothing could be learned from it. Leave it out"
    elif alike:
        twin = next(x for x in alike[1:] if cells.folded(x) == cells.folded(alike[0]))
        shown = ascii if cells.tidy(twin) == cells.tidy(alike[0]) else repr
        both = f"{shown(alike[0]):.40} and {shown(twin):.40}"
        problem = f"it has both {both}. Spell each category in one way"
    if problem:
        table.refuse(problem + way_out, name=name)


def _needs_float64(x: Array) -> bool:
    """Whether float32 would merge distinct values, such as large ids or timestamps."""
    if x.dtype.itemsize < 4 or x.dtype == np.float32:
        return False
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # A column may be empty.
        x = x.reshape(len(x), -1)
        low, high = (np.asarray(side(x, 0), float) for side in (np.nanmin, np.nanmax))
        largest = np.maximum(-low, high)
        return bool(((high > low) & ((largest > 2**24) | (largest > 1e4 * (high - low)))).any())


def observation_space(table: Table, readings: Readings) -> tuple[gym.Space, Described]:
    """Infers the observation space, and a `Described` with further facts about its entries. An
    entry is an unbounded Box, a uint8 image or a category.

    A vector with categories among its columns becomes a Tuple, with an entry for each column.
    """
    keys = table.named.keys
    shapes, found, described = _entries(table, "observation", keys), dict[Any, Any](), Described()
    if "observation" in shapes and len(shapes) > 1:
        other = next(name for name in shapes if name != "observation")
        table.refuse(
            "is it part of the observation? Name the observation's columns with --columns",
            name=other,
        )

    def add(path: Path, parts: list[str], shape: tuple[int, ...], reading: str) -> None:
        columns = [table.columns[part] for part in parts]
        described.readings[tensor_name("observation", *path)] = reading
        if all(x.ndim == 1 for x in columns) and all(isinstance(key, int) for key in path):
            described.columns[path] = list(map(table.heading, parts))
        if len(parts) == 1 and not shape and (parts[0] in table.texts or reading == "category"):
            described.labels[path] = _labels(table, parts[0], sure=reading == "category")
            found[path] = gym.spaces.Discrete(max(len(described.labels[path]), 1))
        elif columns[0].dtype == np.uint8 and len(shape) > 1:
            found[path] = gym.spaces.Box(0, 255, shape, np.uint8)
        else:
            flags = shape and all(
                np.isin(x[:1000], (0, 1)).all() and np.isin(x, (0, 1)).all() for x in columns
            )
            dtype = np.float64 if any(map(_needs_float64, columns)) else np.float32
            found[path] = gym.spaces.Box(-np.inf, np.inf, shape, dtype)
            described.flags |= {path} if flags else set()

    for name, shape in shapes.items():
        key = name.removeprefix("observation").lstrip("_")
        path: Path = (keys.get(name, key),) if key else ()
        parts = [x for x in table.columns if x == name or re.fullmatch(rf"{name}_\d+", x)]
        parts = [name] if name in parts else sorted(set(parts) - set(keys), key=natural)
        said = [said_of(table.heading(part), readings) for part in parts]
        if name in table.columns or not (any(said) or table.texts.keys() & set(parts)):
            add(path, parts, shape, said[0] or readings.of(path))
            continue
        for i, (part, reading) in enumerate(zip(parts, said, strict=True)):
            if part != f"{name}_{i}":
                lacks(table.sources[0], f"{name}_{i}")
            entry = (*path, i)
            add(entry, [part], table.columns[part].shape[1:], reading or readings.of(entry))
    headings = list(map(table.heading, table.names("observation")))
    readings.refuse_unknown(found, [x for x in readings.inputs if closest(x, headings)])
    return joined(found), described


def said_of(heading: str, readings: Readings) -> str:
    """Returns the `inputs` override for the column with this heading, or ""."""
    return next((how for x, how in readings.inputs.items() if closest(x, [heading])), "")


def mask_info(table: Table) -> dict[str, Array]:
    """Returns a stand-in for a reset's `info`, with an all-ones action mask if the log has one."""
    return {name: np.ones(shape, np.int8) for name, shape in _entries(table, MASK).items()}


def action_labels(table: Table, acted: Array, kinds: Collection[str]) -> tuple[Any, ...]:
    """Returns the names or codes in a single action column, or (). Integers count as codes if they
    are few and skip most of their range, whose unused values would otherwise become actions."""
    names = table.names("action")
    if len(names) != 1 or table.columns[names[0]].size != table.rows:
        return ()
    if names[0] in table.texts:
        return in_column_order(table, names[0], _labels(table, names[0], acted), acted)
    x = table.columns[names[0]].reshape(-1)[acted]
    if (
        "Box" not in kinds
        and np.isfinite(x).all()
        and not (x % 1).any()
        and len(x)
        and np.ptp(x) >= MOST_CHOICES
    ):
        ids = np.unique(x)  # Such as those of items, for an agent that cannot take a quantity.
        return (
            tuple(map(int, ids))
            if len(ids) <= max(MOST_CHOICES, len(x) / 10) and len(ids) <= MOST_IDS
            else ()
        )
    if (
        "Box" not in kinds
        and np.isfinite(x).all()
        and (x % 1).any()
        and len(np.unique(x)) <= MOST_CODES
    ):
        return tuple(sorted(cells.texts(x)[1], key=float))  # Such as a few prices.
    if "Discrete" not in kinds or len(np.unique(x[:1000])) > MOST_CODES:
        return ()
    if not len(codes := np.unique(x)) or not np.isfinite(codes).all() or (codes % 1).any():
        return ()
    if count := len(columns_by_action(table)):
        are_places = codes[-1] < min(codes[0], 0) + count
        return () if are_places else in_column_order(table, names[0], list(map(int, codes)), acted)
    sparse = len(codes) <= MOST_CODES and 2 * len(codes) < float(codes[-1]) - float(codes[0])
    return tuple(map(int, codes)) if sparse else ()


def action_space(table: Table, acted: Array, kinds: Collection[str]) -> gym.Space:
    """Infers the action space. One integer column is Discrete, if `kinds` allows that. Anything
    else is a Box that spans the logged range."""
    if (shape := _entries(table, "action").get("action")) is None:
        table.refuse("its action has several parts. Give --action_space, or an --env")
    names = ["action"] if "action" in table.columns else sorted(table.names("action"), key=natural)
    lows, highs, whole = [], [], True
    for name in names:
        x = table.columns[name].reshape(table.rows, -1)
        known = acted[:, None] & np.isfinite(x)
        x = x.astype(float)
        lows += x.min(0, where=known, initial=np.inf).tolist()
        highs += x.max(0, where=known, initial=-np.inf).tolist()
        whole &= bool((x == np.round(x)).all(where=known))
    if len(lows) != math.prod(shape):
        table.refuse(f"its actions must be numbered from action_0 to action_{shape[0] - 1}")
    low, high = (np.nan_to_num(side, posinf=0, neginf=0) for side in (lows, highs))
    masks = [x for role in (MASK, "observation") for x in _entries(table, role).items()]
    counts = [n[0] for name, n in masks if name.endswith(MASK) and len(n) == 1]
    counts += [n[0] for n in _entries(table, "probabilities").values() if len(n) == 1]
    if whole and len(low) == 1 and "Discrete" in kinds:
        if counts and (start := min(int(low[0]), 0)) + counts[0] > high[0]:
            return gym.spaces.Discrete(counts[0], start=start)
        if high[0] - low[0] < MOST_CHOICES:
            return gym.spaces.Discrete(int(high[0] - low[0]) + 1, start=int(low[0]))
    dtype: Any = np.int64 if whole and np.abs([low, high]).max() < 2**53 else np.float32
    if dtype == np.float32 and any(_needs_float64(table.columns[name]) for name in names):
        dtype = np.float64
    low, high = (side.astype(dtype).reshape(shape or 1) for side in (low, high))
    return gym.spaces.Box(low, high, dtype=dtype)
