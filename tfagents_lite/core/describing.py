"""Decides how a policy reads each entry of an observation, from its space and from `inputs`."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from tfagents_lite.core import masks, pictures, sets
from tfagents_lite.core.actions import Actions, Path, choices, integers, tensor_name
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.factors import output_count
from tfagents_lite.core.masks import MASK
from tfagents_lite.core.readings import Readings
from tfagents_lite.core.rows import EDGES, LINKS, NODES, Rows
from tfagents_lite.core.spaces import (
    MOST_NUMBERS,
    Field,
    Spaces,
    is_text,
    leaves,
    narrowed,
    row_leaves,
)

MOST_ENTRIES = 1000  # The limit on entries in an observation's Dicts and Tuples.


def _as_box(name: str, space: gym.Space) -> gym.spaces.Box:
    if isinstance(space, gym.spaces.MultiBinary):
        return gym.spaces.Box(0, 1, space.shape, np.int8)
    if not isinstance(space, gym.spaces.Box):
        raise UsageError(
            f"{name} is a {type(space).__name__} space, which no network here can read. Use "
            "--wrappers to turn it into a Box, Discrete, MultiDiscrete or MultiBinary, or a "
            "Dict, Tuple, Sequence or Graph of those."
        )
    return space


def _as_choices(name: str, box: gym.spaces.Box) -> dict[str, Any]:
    """Returns the `sizes` and `starts` of a Box that the user has declared categorical."""
    if box.dtype.kind not in "biu" or not box.is_bounded():
        raise UsageError(
            f"--inputs: {name} can be a category only if its space is of whole numbers with "
            f"bounds, and it is {box}. Declare it as Discrete or MultiDiscrete."
        )
    low, high = integers(box.low), integers(box.high)
    return {"sizes": tuple(b - a + 1 for a, b in zip(low, high, strict=True)), "starts": low}


def _field(path: Path, space: gym.Space, readings: Readings) -> Field:
    name, reading = tensor_name("observation", *path), readings.of(path)
    if isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
        kind, own = "category", choices(space)
    elif reading == "category":
        kind, own = "category", _as_choices(name, space := _as_box(name, space))
    else:
        kind, first = pictures.layout(space := _as_box(name, space), path, reading)
        top = float(space.high.max(initial=0))
        of_bytes = space.dtype == np.uint8 and space.high.min(initial=255) == 255
        scaled = reading != "raw" and (kind != "vector" or (of_bytes and not reading))
        own = {
            "scale": top if scaled and 0 < top <= 65535 else 1.0,
            "channels_first": first,
            "zero_to_one": bool(space.low.min(initial=0) >= 0 and top == 1),
        }
    if reading == "image" and kind not in ("image", "grid"):
        raise UsageError(
            f"--inputs: {name} cannot be an image, since its space is {space}. An image is a Box "
            "of rank 2 to 4, with at least 3 rows and columns."
        )
    dtype = np.dtype(space.dtype).name
    field = Field(name, path, integers(space.shape), dtype, kind, reading=reading, **own)
    if kind == "image" and 0 < readings.image_size < max(field.size) and not masks.is_sure(path):
        shape = pictures.with_size(field.shape, field.height_axis, (readings.image_size,) * 2)
        return dataclasses.replace(field, shape=shape, full_size=field.size)
    return field


def _row_fields(own: list[tuple[Path, Any]], rows: Rows, bound: int, how: Readings) -> list[Field]:
    """Returns a padded field for each leaf of a row that the policy reads."""
    each = (sets.as_numbers(_field(path, x, how)) for path, x in own if _is_read(path, x, how))
    return [dataclasses.replace(f, shape=(bound, *f.shape), rows=rows) for f in each]


def _presence(first: Field) -> Field:
    """Returns the field that marks the real rows, which are counted in the set's `first` field."""
    assert first.rows
    shape = first.shape[:1]
    return Field(first.rows.present, first.path, shape, "int8", "presence", rows=first.rows)


def _set_fields(path: Path, space: Any, readings: Readings) -> list[Field]:
    """Returns the fields of a Sequence or a Graph."""

    def rows(form: str, role: str, *key: str) -> Rows:
        return Rows((*path, *key), form, role, tensor_name("observation", *path, *key, "mask"))

    inner, bound = row_leaves(space, path), readings.max_rows
    if isinstance(space, gym.spaces.Sequence):
        form = "stacked" if space.stack else "tuple"
        found = _row_fields(inner, rows(form, "ordered"), bound, readings)
        return [*found, _presence(found[0])] if found else []
    of_nodes = [leaf for leaf in inner if leaf[0][len(path)] == NODES]
    if not (nodes := _row_fields(of_nodes, rows(NODES, "set", NODES), bound, readings)):
        return []
    edges, most = rows(EDGES, "set", EDGES), sets.edge_bound(bound, readings)
    name = tensor_name("observation", *path, LINKS)
    links = Field(name, (*path, LINKS), (most, 2), "int32", "links", rows=edges)
    features = _row_fields(inner[len(of_nodes) :], edges, most, readings)
    return [*nodes, _presence(nodes[0]), links, *features, _presence(links)]


def _is_read(path: Path, space: gym.Space, readings: Readings) -> bool:
    return not is_text(space) and readings.of(path) != "ignored"


def fields_of(observations: gym.Space, readings: Readings) -> list[Field]:
    """The entries that a policy reads, before any of them is taken for the action mask."""
    found = []
    for path, space in leaves(observations):
        if isinstance(space, gym.spaces.Sequence | gym.spaces.Graph):
            found += _set_fields(path, space, readings)
        elif _is_read(path, space, readings):
            found.append(_field(path, space, readings))
    return found


def arranged(spaces: Spaces, readings: Readings) -> Spaces:
    """Applies the options that make sets of entries, and make an action's parts dependent."""
    actions = spaces.actions
    if readings.dependent_actions or actions.mask_rows:
        actions = dataclasses.replace(actions, dependent=True)
        if output_count(actions) == output_count(dataclasses.replace(actions, dependent=False)):
            raise UsageError(f"--dependent_actions: in {actions} no part comes after a choice.")
        if output_count(actions) > MOST_NUMBERS:
            raise UsageError(f"The parts of {actions} are too large to depend on each other.")
    return sets.with_sets(dataclasses.replace(spaces, actions=actions), readings)


def _fits(fields: list[Field], actions: Actions) -> bool:
    """Whether these fields have the shapes of an action mask."""
    shapes = [field.shape for field in fields]
    return all(shapes) and sum(map(math.prod, shapes)) == masks.laid_out(actions, shapes).mask_size


def _observed_masks(fields: list[Field], observations: gym.Space, actions: Actions) -> list[Field]:
    """Returns the fields that make up the action mask, in the order of the actions they mask."""
    if chosen := [field for field in fields if field.reading == "mask" and not field.rows]:
        size = sum(math.prod(field.shape) for field in chosen)
        if not _fits(chosen, actions):
            raise masks.misfit(chosen[0].name, (size,), actions)
        return chosen
    named: dict[Path, list[Field]] = {}  # Keyed by the path up to the first mask-like name.
    for field in fields:
        ends = [i for i, key in enumerate(field.path, 1) if masks.meaning(key)]
        if ends and not (field.reading or field.rows):
            named.setdefault(field.path[: ends[0]], []).append(field)
    declared, order = dict(leaves(observations)), [path for path, _ in actions.leaves()]
    for root in sorted(named, key=lambda p: (p[-1] != MASK, masks.meaning(p[-1]) != "mask")):
        found, sure = named[root], masks.meaning(root[-1]) != "maybe"
        size = sum(math.prod(field.shape) for field in found)
        binary = all(
            np.max(getattr(declared[f.path], "high", max(f.sizes or [2]) - 1)) <= 1 for f in found
        )

        def place(field: Field, depth: int = len(root)) -> int:
            own = (i for i, p in enumerate(order) if field.path[depth : depth + len(p)] == p)
            return next(own, 0)

        found = sorted(found, key=place)
        fits = _fits(found, actions) and (sure or size == sum(actions.sizes))
        if fits and (binary or masks.meaning(root[-1]) == "mask"):
            return found
        if sure:
            shape = found[0].shape if len(found) == 1 else (size,)
            raise masks.misfit(tensor_name("observation", *root), shape, actions)
    return []


def describe(
    observations: gym.Space,
    action_space: gym.Space,
    info: Mapping[str, Any],
    readings: Readings = Readings(),  # noqa: B008
) -> Spaces:
    """Reads an env's spaces. `info` is from a reset, and may hold an action mask."""
    actions = Actions.of(action_space)
    fields = fields_of(observations, readings)
    info = info if readings.finds_masks else {}
    if not fields:
        raise UsageError("The observation holds no numbers. Encode its text with --wrappers.")
    if len(fields) > MOST_ENTRIES:
        raise UsageError(f"The observation has over {MOST_ENTRIES:,} entries. Join them in a Box.")
    parts: dict[str, Any] = {"The action": actions} | {field.name: field for field in fields}
    for name, part in parts.items():
        numbers = sum(part.sizes) or math.prod(part.shape)
        if not 0 < numbers <= MOST_NUMBERS:
            raise UsageError(
                f"{name} comes to {numbers:,} numbers, and must be 1 to {MOST_NUMBERS:,}. Change "
                "the space, or reshape it with --wrappers."
            )
    names = [field.name.lower() for field in fields]  # TensorFlow ignores case in names.
    if twice := {name for name in names if names.count(name) > 1}:
        raise UsageError(f"Two observation entries would both be {twice.pop()}. Rename one.")
    observed = _observed_masks(fields, observations, actions)
    shapes = [field.shape for field in observed] or masks.shapes_in_info(info, actions)
    actions = masks.laid_out(actions, shapes)
    if observed and not (observed[0].reading or masks.is_sure(observed[0].path)):
        key = masks.in_info(info, actions)[0]
        observed = [] if masks.is_sure((key,)) else observed
    places = [i for i, field in enumerate(fields) if field in observed]
    for i, field in zip(places, observed, strict=True):
        fields[i] = dataclasses.replace(field, kind="mask", scale=1.0, dtype=narrowed(field.dtype))
    if not observed and (mask := masks.in_info(info, actions)[1]) is not None:
        fields.append(Field(MASK, (), mask.shape, narrowed(mask.dtype), "mask"))
    return arranged(Spaces(tuple(fields), actions), readings)
