"""Finds action masks under the various names that envs use, and converts them to one flat form."""

from __future__ import annotations

import dataclasses
import functools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfagents_lite.core import factors
from tfagents_lite.core.actions import Actions
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Array, Tensor

MASK = "action_mask"
# The env methods or attributes that may give a mask. The first is sb3-contrib's convention.
ATTRIBUTES = ("action_masks", MASK, "get_action_masks", "get_action_mask", "valid_action_mask")
WAY_OUT = (
    """If it is no action mask, add --inputs='{"NAME": "raw"}' for an entry of the observation, """
    """or --inputs='{"action_mask": "ignored"}' for anything outside it."""
)
_LEGAL = "(valid|legal|avail|available|allowed)_?"
_NAMES = {
    "mask": f"({_LEGAL})?(action|move)s?_?masks?",
    "legal": f"{_LEGAL}(actions|moves)",  # These may also be a list of the actions.
    "maybe": f"({_LEGAL})?masks?",  # These count as masks only if they fit the actions.
}


@functools.lru_cache(maxsize=4096)
def meaning(key: Any) -> str:
    """Returns the key of `_NAMES` whose pattern matches this name, or "" if none does."""
    return next((k for k, pattern in _NAMES.items() if re.fullmatch(pattern, str(key), re.I)), "")


def is_sure(path: tuple[Any, ...]) -> bool:
    """Whether some key in `path` has a name that can only mean an action mask."""
    return any(meaning(key) in ("mask", "legal") for key in path)


def _joined(value: Any, actions: Actions) -> Array:
    """Flattens a mask into one array.

    In Gymnasium's form a mask has one array per discrete action, nested like the action space.
    """
    if not actions.sizes:
        return np.zeros(0, bool)
    if value is None:
        return np.ones(sum(actions.sizes), bool)
    if isinstance(value, Mapping):
        if value.keys() - actions.keys:
            raise ValueError("it has other keys than the actions")
        value = [value.get(key) for key in actions.keys]
    if not isinstance(value, tuple | list) or all(map(np.isscalar, value)):
        return np.ravel(value)
    if actions.parts and len(value) == len(actions.parts):
        return np.concatenate(list(map(_joined, value, actions.parts)))
    sizes = actions.sizes if len(value) == len(actions.sizes) else [1] * len(value)
    return np.concatenate(
        [_joined(x, Actions("", (), "", (n,))) for x, n in zip(value, sizes, strict=True)]
    )


def _flat(value: Any, actions: Actions, may_list: bool) -> Array | None:
    count = actions.mask_size
    try:
        mask = _joined(value, actions)
    except ValueError:
        return None
    if mask.dtype.kind not in "biuf" or not count:
        return None
    if may_list and not mask.size:
        return np.zeros(count, bool)
    binary = mask.size == count and np.isin(mask, (0, 1)).all()
    if not may_list or mask.dtype.kind in "bf" or (binary and count > 2):
        return mask if mask.size == count else None
    every = np.arange(count) + sum(actions.starts)
    listed = actions.kind == "Discrete" and count > 2 and np.isin(mask, every).all()
    return np.isin(every, mask) if listed else None  # Of two actions, [0, 1] could be either.


def laid_out(actions: Actions, shapes: Sequence[tuple[int, ...]]) -> Actions:
    """Returns the actions with the `mask_rows` that a mask of these `shapes` implies.

    A choice's mask may have a row for each value of the choice before it. For two choices, that
    table is enough by itself.
    """
    sizes = actions.sizes
    if sum(map(math.prod, shapes)) == sum(sizes):
        return actions
    if len(sizes) == 2 and list(shapes) == [sizes]:
        return dataclasses.replace(actions, mask_rows=(0, sizes[0]))
    fits = [x in ((n,), (m, n)) for x, m, n in zip(shapes, (0, *sizes), sizes, strict=False)]
    if len(shapes) != len(sizes) or not all(fits):
        return actions
    return dataclasses.replace(actions, mask_rows=tuple(math.prod(x[:-1]) for x in shapes))


def shapes_in_info(info: Mapping[Any, Any], actions: Actions) -> list[tuple[int, ...]]:
    """Returns the shape of each array of the action mask in `info`."""
    value = next((x for key, x in info.items() if meaning(key) == "mask" and x is not None), ())
    if isinstance(value, Mapping):
        parts = zip(actions.keys, actions.parts, strict=True)
        value = [value.get(key) for key, part in parts if part.sizes]
    whole = np.shape(value) if isinstance(value, np.ndarray) else None
    try:
        shapes = [whole] if whole is not None else [np.shape(x) for x in value]
    except (TypeError, ValueError):
        return []
    if len(shapes) == len(actions.sizes):  # None allows every value of its choice.
        shapes = [shape or (size,) for shape, size in zip(shapes, actions.sizes, strict=True)]
    is_table = len(actions.sizes) == 2 and shapes == [actions.sizes[1:]] * actions.sizes[0]
    return [actions.sizes] if is_table else shapes


def misfit(where: str, shape: Any, actions: Actions) -> UsageError:
    if not actions.sizes:
        return UsageError(
            f"Action masks work with Discrete and MultiDiscrete actions, not {actions.kind}, and "
            f"the env gives {where}. Rename it."
        )
    tables = "A later choice may instead have a row for each value of the one before it. "
    tables = tables if len(actions.sizes) > 1 else ""
    return UsageError(
        f"The action mask {where} has shape {shape}; it needs true or false for each of the "
        f"{actions.mask_size} actions of {actions}. {tables}{WAY_OUT}"
    )


def in_info(info: Mapping[Any, Any], actions: Actions) -> tuple[Any, Array]:
    """Returns the action mask's key in `info` and the flattened mask, or (None, None)."""
    keys = [MASK] if MASK in info else [key for key in info if meaning(key)]
    for key in sorted(keys, key=lambda key: meaning(key) == "maybe"):
        if (value := info[key]) is None or (meaning(key) != "mask" and np.isscalar(value)):
            continue
        mask = _flat(value, actions, meaning(key) == "legal")
        if meaning(key) != "maybe" and mask is None:
            raise misfit(f"info[{key!r}]", np.shape(np.array(value, object)), actions)
        if meaning(key) != "maybe" or (mask is not None and np.isin(mask, (0, 1)).all()):
            return key, mask
    return None, None


def by_choice(allowed: Array, actions: Actions) -> Array:
    """Returns [..., len(sizes)]: whether each discrete sub-action has any allowed value."""
    if actions.mask_rows:
        return np.stack([table.any((-2, -1)) for table in actions.mask_tables(allowed)], -1)
    return np.logical_or.reduceat(allowed, np.cumsum((0, *actions.sizes[:-1])), -1)


def for_outputs(allowed: Tensor, actions: Actions) -> Tensor:
    """Expands a mask over the discrete actions to one entry for each output of the policy.

    An episode's last step may allow no action, and is then valued as if it allowed all of them.
    """
    if actions.dependent:
        own, tables = actions.mask_tables(allowed), []
        for factor in factors.factors(actions):
            table = own.pop(0) if factor.is_choice else allowed[..., :1, None]
            table |= ~tf.reduce_any(table, -1, keepdims=True)
            tables.append(table | np.zeros((factor.rows, factor.outputs), bool))
        return factors.joined(tables)
    if len(actions.sizes) == 1:
        allowed |= ~tf.reduce_any(allowed, -1, keepdims=True)
    else:
        owner = np.repeat(np.arange(len(actions.sizes)), actions.sizes)
        members = np.eye(len(actions.sizes), dtype=np.float32)[owner]
        counts = tf.tensordot(tf.cast(allowed, tf.float32), members, 1)
        allowed |= tf.gather(counts, owner, axis=-1) == 0
    if not actions.parts:
        return allowed
    leaves = actions.entries.values()
    chosen = np.concatenate([np.full(sum(x.sizes) or x.width, bool(x.sizes)) for x in leaves])
    return tf.gather(allowed, (np.cumsum(chosen) - 1).clip(0), axis=-1) | ~chosen
