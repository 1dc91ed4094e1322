"""A log's spaces: as the user writes them, or as its columns suggest."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Collection, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.masks import MASK
from tfagents_lite.core.spaces import joined
from tfagents_lite.core.types import Array
from tfagents_lite.datasets.columns import natural, role_of
from tfagents_lite.datasets.tables import Table

MOST_CHOICES = 256
_SPACES = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple")


def parse_space(text: Any, flag: str) -> gym.Space | None:
    """Reads a space as Python writes it, such as `Box(0, 120, [1])`. Nothing is evaluated."""

    def read(node: Any) -> Any:
        if isinstance(node, ast.Call) and (name := ast.unparse(node.func)) in _SPACES:
            args, kwargs = (
                list(map(read, node.args)),
                {str(x.arg): read(x.value) for x in node.keywords},
            )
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
    own = {name: x for name, x in table.columns.items() if role_of(name) == role}
    shapes: dict[str, tuple[int, ...]] = {}
    for name, x in own.items():
        stem, _, number = name.rpartition("_")
        if number.isdecimal() and name not in keys and f"{stem}_0" in own:
            numbered = [own[k] for k in own if re.fullmatch(rf"{stem}_\d+", k) and k not in keys]
            width = sum(math.prod(part.shape[1:]) for part in numbered)
            shapes[stem] = (max(int(number) + 1, width, *shapes.get(stem, ())),)
        else:
            shapes[name] = x.shape[1:]
    return shapes


def observation_space(table: Table, keys: Mapping[str, str]) -> gym.Space:
    """Numbers without bounds, or pictures of bytes. `keys` spells a Dict's."""
    shapes, found = _entries(table, "observation", keys), dict[Any, gym.Space]()
    if "observation" in shapes and len(shapes) > 1:
        other = next(name for name in shapes if name != "observation")
        table.refuse(
            "is it part of the observation? Name the observation's columns with --columns",
            name=other,
        )
    for name, shape in shapes.items():
        key, column = name.removeprefix("observation").lstrip("_"), table.columns.get(name)
        of_bytes = column is not None and column.dtype == np.uint8 and len(shape) > 1
        box: Any = (0, 255, shape, np.uint8) if of_bytes else (-np.inf, np.inf, shape)
        space = gym.spaces.Box(*box)
        found[(keys.get(name, key),) if key else ()] = space
    return joined(found)


def mask_info(table: Table) -> dict[str, Array]:
    """What a reset's `info` would have shown."""
    return {name: np.ones(shape, np.int8) for name, shape in _entries(table, MASK).items()}


def action_space(table: Table, acted: Array, kinds: Collection[str]) -> gym.Space:
    """One column of whole numbers is a choice, if `kinds` allows it. All else is a Box as wide as
    what was logged."""
    if (shape := _entries(table, "action").get("action")) is None:
        table.refuse("its action has several parts. Give --action_space, or an --env")
    names = sorted((name for name in table.columns if role_of(name) == "action"), key=natural)
    names = ["action"] if "action" in names else names
    lows, highs, whole = [], [], True
    for name in names:
        x = table.columns[name].reshape(table.rows, -1)
        known = acted[:, None] & np.isfinite(x)
        x = x.astype(np.float32) if x.dtype.kind != "f" else x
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
    dtype: Any = np.int64 if whole and np.abs([low, high]).max() < 2**31 else np.float32
    low, high = (side.astype(dtype).reshape(shape or 1) for side in (low, high))
    return gym.spaces.Box(low, high, dtype=dtype)
