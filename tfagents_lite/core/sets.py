"""Decides which entries of an observation are sets of rows, and changes their bounds."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.core import masks
from tfagents_lite.core.actions import Path, integers
from tfagents_lite.core.errors import UsageError, suggest
from tfagents_lite.core.readings import Readings, root_named
from tfagents_lite.core.rows import EDGES, NODES, Rows
from tfagents_lite.core.spaces import Field, Spaces

EDGES_PER_NODE = 32  # The automatic bound on a graph's edges, for each node that it may have.
# The names of an entry that marks the real rows. A padding mask may mean either, so it is not one.
_PRESENCE = re.compile(
    r"(?!.*pad)(?:(.*?)s?_)?(?:masks?|present|presence|valid|alive|exists)", re.I
)


class RowSet(NamedTuple):
    """The fields that are the features of one set's rows, and those of its edges if it has any."""

    rows: Rows
    features: tuple[Field, ...]
    links: Field | None = None
    edge_features: tuple[Field, ...] = ()


def sets_of(fields: Sequence[Field]) -> list[RowSet]:
    groups: dict[Path, list[Field]] = {}
    for field in fields:
        if field.rows and field.name != field.rows.present:
            groups.setdefault(field.rows.root, []).append(field)
    found = []
    for root, own in groups.items():
        rows = next(field.rows for field in own if field.rows and field.kind != "mask")
        if rows.form == NODES:
            links, *features = groups[(*root[:-1], EDGES)]
            found.append(RowSet(rows, tuple(own), links, tuple(features)))
        elif rows.form != EDGES:
            found.append(RowSet(rows, tuple(own)))
    return found


def stray_link(graph: RowSet, seen: Mapping[str, Any]) -> tuple[int, str] | None:
    """Finds an edge that ends at no node, in a batch. Returns its graph's index, and the fault."""
    assert graph.links and graph.links.rows
    links, nodes = seen[graph.links.name], np.count_nonzero(seen[graph.rows.present], axis=1)
    wrong = ((links < 0) | (links >= nodes[:, None, None])).any(-1)
    if not (wrong := wrong & (seen[graph.links.rows.present] > 0)).any():
        return None
    i, edge = np.argwhere(wrong)[0]
    return i, f"the edge {links[i, edge].tolist()} in a graph of {nodes[i]} nodes"


def edge_bound(nodes: int, readings: Readings) -> int:
    return readings.max_edges or nodes * min(nodes, EDGES_PER_NODE)


def with_bounds(spaces: Spaces, bounds: Mapping[Path, int]) -> Spaces:
    """Returns the spaces with these numbers of rows, by each set's root."""

    def resized(field: Field) -> Field:
        if not field.rows or field.rows.root not in bounds:
            return field
        return replace(field, shape=(bounds[field.rows.root], *field.shape[1:]))

    actions = spaces.actions
    if spaces.chosen and spaces.chosen.root in bounds:
        actions = replace(actions, sizes=(bounds[spaces.chosen.root],))
    return replace(spaces.changed(resized), actions=actions)


def bounded_like(spaces: Spaces, other: Spaces) -> Spaces:
    """Returns `spaces` with the bounds of `other`, since a policy takes any number of rows."""
    return with_bounds(spaces, {f.rows.root: f.shape[0] for f in other.fields if f.rows})


def sized_for(spaces: Spaces, observations: Sequence[Any], info: Mapping[str, Any]) -> Spaces:
    """Returns the spaces with just the rows that these observations have."""
    bounds: dict[Path, int] = {}
    for field in spaces.fields:
        if not field.rows or field.kind == "presence":
            continue
        if field.in_info:
            given = [x for key, x in info.items() if masks.meaning(key) in ("mask", "maybe")]
            shapes = [np.shape(x)[-1:] for x in given[:1]]
        else:
            shapes = [np.shape(field.find(x, {})) for x in observations]
            shapes = [x if field.rows.is_ragged else x[-len(field.shape) :] for x in shapes]
        root = field.rows.root
        bounds[root] = max([bounds.get(root, 1), *(x[0] for x in shapes if x)])
    return with_bounds(spaces, bounds)


def as_numbers(field: Field) -> Field:
    """Returns a field that was taken for a picture as plain numbers."""
    if field.kind not in ("image", "grid"):
        return field
    plain: dict[str, Any] = {"scale": 1.0, "channels_first": False, "full_size": ()}
    return replace(field, kind="vector", shape=field.env_shape, **plain)


def _as_rows(field: Field, rows: Rows) -> Field:
    """Returns a padded array as rows, which share the widest of their ranges of categories."""
    field = replace(as_numbers(field), rows=rows)
    if not field.sizes:
        return field
    starts, sizes = (np.reshape(x, (field.shape[0], -1)) for x in (field.starts, field.sizes))
    low, high = starts.min(0), (starts + sizes).max(0)
    return replace(field, starts=integers(low), sizes=integers(high - low))


def _presence_among(fields: Sequence[Field], root: Path, count: int, chosen: bool) -> Field | None:
    """Returns the entry that marks the real rows of a padded set, by its name and its shape."""
    inside = [
        f.path[-1] for f in fields if f.path and f.path[: len(root)] == root and len(f.shape) > 1
    ]
    owners = {None, "is", *(str(key).lower().removesuffix("s") for key in (*root[-1:], *inside))}
    found: dict[bool, list[Field]] = {}  # By whether the name says whose rows it marks.
    for field in fields:
        match = (
            field.path and field.path != root and _PRESENCE.fullmatch(str(field.path[-1]).lower())
        )
        is_flags = field.zero_to_one or field.kind == "mask" or set(field.sizes) == {2}
        is_free = field.reading in ("", "mask") and not (field.rows or masks.is_sure(field.path))
        if (
            match
            and match[1] in owners
            and is_flags
            and is_free
            and field.shape == (count,)
            and not (chosen and field.kind == "mask")
        ):
            found.setdefault(match[1] not in (None, "is"), []).append(field)
    if len(best := found.get(True) or found.get(False, [])) > 1:
        raise UsageError(
            f"Both {best[0].name} and {best[1].name} could mark the real rows of a set. Name the "
            """other in --inputs, such as '{"NAME": "raw"}'."""
        )
    return best[0] if best else None


def _padded_set(spaces: Spaces, root: Path, chosen: bool) -> Spaces:
    """Makes a set of the arrays under `root` whose first axis has the set's length."""
    inside = [
        f for f in spaces.fields
        if f.path[: len(root)] == root and f.shape and not f.rows and f.kind != "mask"
    ]  # fmt: skip
    widest = max(inside, key=lambda field: len(field.shape), default=None)
    count = spaces.actions.sizes[0] if chosen else widest and widest.env_shape[0]
    presence = _presence_among(spaces.fields, root, count or 0, chosen)
    members = [f for f in inside if f.env_shape[0] == count and f is not presence]
    marker = presence or (spaces.masks[0] if chosen and spaces.masks else None)
    rows = Rows(root, "padded", "chosen" if chosen else "set", marker.name if marker else "")
    if not members:
        shapes = {f.name: f.env_shape for f in spaces.fields if f.path[: len(root)] == root}
        needs = f"one row for each of the {count} actions" if chosen else "an array of rows"
        flag = "choose" if chosen else "inputs"
        raise UsageError(
            f"--{flag}: {rows.label} must have {needs}, and has the shapes {shapes}. For logs "
            "whose columns are flat, give the shapes with --observation_space or an --env."
        )

    def converted(field: Field) -> Field:
        if field is presence and field.kind == "mask":
            return replace(field, rows=rows)
        if field is presence:
            return replace(field, kind="presence", rows=rows, sizes=(), starts=(), scale=1.0)
        return _as_rows(field, rows) if field in members else field

    return spaces.changed(converted)


def _named_set(spaces: Spaces, name: str, chosen: bool) -> Spaces:
    ragged = [own.rows for own in sets_of(spaces.fields) if own.rows.is_ragged]
    named = [rows for rows in ragged if root_named(name, rows.root) is not None]
    roots = [root_named(name, f.path) for f in spaces.fields if not f.in_info]
    if len(named) > 1 and chosen:
        raise UsageError(f"--choose={name} covers {named[0].label} and {named[1].label}. Name one.")
    if named:
        role = "chosen" if chosen else "set"
        changed = {rows: replace(rows, role=role) for rows in named if rows.role != "chosen"}
        return spaces.changed(lambda f: replace(f, rows=changed.get(f.rows, f.rows)))  # type: ignore[arg-type]
    if (root := next((root for root in roots if root is not None), None)) is None:
        known = sorted({str(f.path[0]) for f in spaces.fields if f.path} | {"observation"})
        raise UsageError(
            f"--{'choose' if chosen else 'inputs'}: the observation has no entry {name!r}."
            f"{suggest(name, known)} Choose from {', '.join(known)}."
        )
    if any(f.rows and f.rows.root == root for f in spaces.fields):
        return spaces  # Logs may record that it is a set.
    return _padded_set(spaces, root, chosen)


def with_sets(spaces: Spaces, readings: Readings) -> Spaces:
    """Makes sets of the entries that `choose` and `inputs` name."""
    if readings.choose and not spaces.chosen:
        spaces = _with_chosen(spaces, readings)
    for name in (name for name, reading in readings.inputs.items() if reading == "set"):
        spaces = _named_set(spaces, name, chosen=False)
    return spaces


def _with_chosen(spaces: Spaces, readings: Readings) -> Spaces:
    actions = spaces.actions
    if actions.kind != "Discrete" or actions.labels:
        raise UsageError(
            f"--choose needs a Discrete action that numbers the rows, and this one is {actions}."
        )
    spaces, count = _named_set(spaces, readings.choose, chosen=True), actions.sizes[0]
    if not (rows := spaces.chosen) or any(f.shape != (count,) for f in spaces.masks):
        raise UsageError(f"--choose needs a set and an action mask of the shape ({count},).")
    bounds = {rows.root: count}
    if rows.form == NODES:
        bounds[(*rows.root[:-1], EDGES)] = edge_bound(count, readings)
    beside = replace(rows, form="padded")  # The mask has an entry for every row.

    def with_mask(field: Field) -> Field:
        if field.kind == "mask":
            return replace(field, rows=beside)
        is_named = field.reading == "mask" or (masks.is_sure(field.path) and not field.reading)
        if field.rows == rows and is_named and field.kind != "presence" and len(field.shape) == 1:
            return replace(field, kind="mask")  # Each row says whether it may be chosen.
        return field

    return with_bounds(spaces.changed(with_mask), bounds)


def suggestion(spaces: Spaces) -> str:
    """Names the flag that would make a set of an entry that looks like one, or returns ""."""
    choices = spaces.actions.sizes[0] if spaces.actions.kind == "Discrete" else 0
    may_choose = choices and not (spaces.chosen or spaces.seats)
    for own in sets_of(spaces.fields):
        label, ways = own.rows.label, []
        if may_choose and own.rows.is_ragged:
            ways.append(f"If the action picks one of its rows, add --choose={label}.")
        if own.rows.role == "ordered":
            ways.append(f"""If its order means nothing, add --inputs='{{"{label}": "set"}}'.""")
        if ways:
            return f"{label} has a varying number of rows. {' '.join(ways)}"
    for field in spaces.fields:
        if field.rows or field.kind != "vector" or len(field.shape) != 2:
            continue
        label = "/".join(map(str, field.path)) or "observation"
        if may_choose and field.shape[0] == choices > 2:
            return (
                f"{label} has a row for each action. If the action picks one, add --choose={label}."
            )
        if any(f.shape == field.shape[:1] and _PRESENCE.fullmatch(f.name) for f in spaces.fields):
            return (
                f"""If {label} is padded rows in no order, add --inputs='{{"{label}": "set"}}'."""
            )
    return ""
