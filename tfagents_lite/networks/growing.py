"""Fits a trained policy's weights to an env with more sensors or more actions.

Every row and column that depends on the spaces gets a label, and weights move by their labels. New
inputs get weights of 0, and a new choice the mean of the old ones, so the policy acts as it did.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.core.actions import Actions
from tfagents_lite.core.spaces import Field, Spaces
from tfagents_lite.core.types import Array, Variable
from tfagents_lite.networks.network import Network

Labels = Sequence[tuple[Any, ...]]


class BuiltPolicy(NamedTuple):
    spaces: Spaces
    layers: Sequence[Any]
    variables: Mapping[str, Variable]  # By checkpoint name.


def _number_labels(field: Field) -> Labels:
    return [(field.name, *place) for place in np.ndindex(field.shape or (1,))]


def _field_labels(field: Field, width: int) -> Labels:
    """Labels the `width` columns that a torso makes of a field."""
    if field.kind == "category" and width == sum(field.sizes):
        each = enumerate(zip(field.starts, field.sizes, strict=True))
        return [(field.name, i, "=", start + n) for i, (start, size) in each for n in range(size)]
    if field.kind in ("image", "grid") or width != math.prod(field.shape):
        return [(field.name, field.shape, i) for i in range(width)]
    return _number_labels(field)


def _action_labels(actions: Actions) -> Labels:
    """Labels a policy's outputs: (entry, part, "=", choice), or (entry, number) for the others."""
    found: list[tuple[Any, ...]] = []
    for name, leaf in actions.entries.items():
        for part, (start, size) in enumerate(zip(leaf.starts, leaf.sizes, strict=True)):
            found += [(name, part, "=", start + n) for n in range(size)]
        found += [] if leaf.sizes else [(name, i) for i in range(leaf.width)]
    return found


def _row_labels(network: Network, spaces: Spaces) -> Iterator[tuple[Any, Labels]]:
    """Yields the layers that read the observation or an action, with a label for each row."""
    torso, fields = network.torso, {field.name: field for field in spaces.fields}
    action = [("action", *label) for label in _action_labels(spaces.actions)]
    seen: list[tuple[Any, ...]] = [("features", i) for i in range(torso.encoded_width)]
    action = [("action",)] if spaces.chosen else action
    if torso.custom is None:
        widths = ((fields[name], math.prod(shape)) for name, shape in torso._encoded_shapes)
        seen = [label for field, width in widths for label in _field_labels(field, width)]
        seen += [("pooled", i) for i in range(torso.encoded_width - len(seen))]
    memory = [("memory", i) for i in range(network.state_size // 2) if network._lstm_first]
    dense = [*seen, *memory, *(action if network._takes_action else ())]
    if network.lstm:
        hidden = [("hidden", i) for i in range(torso.width)] if torso.hidden else dense
        yield network.lstm, [*(seen if network._lstm_first else hidden), *action, ("reward",)]
    if torso.hidden or network._lstm_first or not network.lstm:
        yield from ((layer, dense) for layer in list(torso.hidden)[:1] or network.whole_heads)


def _head_labels(size: int, actions: Actions) -> Labels:
    """Labels a head that gives a fixed count of numbers for each of the policy's outputs."""
    labels = _action_labels(actions)
    each = range(size // len(labels))
    if actions.kind == "Discrete":  # Such as the quantiles of each action's return.
        return [(*label[:2], i, *label[2:]) for label in labels for i in each]
    return [(*label[:2], i, *label[2:]) for i in each for label in labels]


def _moved(old: Array, axis: int, theirs: Labels, ours: Labels, new: Any = 0.0) -> Array:
    """Rearranges `old` along `axis` from their labels to ours. Entries that they lack are taken
    from `new`, except that a new output for a choice is the mean of the other choices'."""
    old, places = np.moveaxis(old, axis, 0), {label: i for i, label in enumerate(theirs)}
    grown = np.zeros((len(ours), *old.shape[1:]), old.dtype)
    grown += np.moveaxis(new, axis, 0) if np.ndim(new) else new
    for i, label in enumerate(ours):
        if label in places:
            grown[i] = old[places[label]]
        elif axis == -1 and (rivals := [j for x, j in places.items() if x[:-1] == label[:-1]]):
            grown[i] = old[rivals].mean(0) if "=" in label else grown[i]
    return np.moveaxis(grown, 0, axis)


def _kernels(layer: Any) -> list[Variable]:
    parts = (layer.linear, layer.sigma) if hasattr(layer, "linear") else (layer,)
    return [part.kernel.value for part in parts if part]


def additions(old: Spaces, new: Spaces) -> list[str] | None:
    """Names the inputs and actions that `new` adds to `old`, or None if it differs otherwise."""

    def labels(spaces: Spaces) -> dict[Any, None]:
        found = list(_action_labels(spaces.actions))
        for field in (field for field in spaces.fields if not field.in_info):
            found += _field_labels(field, sum(field.sizes) or math.prod(field.shape))
        return dict.fromkeys(found)

    theirs, ours = labels(old), labels(new)
    fixed = [[f for f in x.fields if f.kind in ("image", "grid") or f.rows] for x in (old, new)]
    if old.players or theirs.keys() - ours.keys() or fixed[0] != fixed[1]:
        return None
    if old.actions != new.actions and (old.actions.dependent or new.actions.dependent):
        return None
    known = {label[0] for label in theirs}

    def name(entry: str, *place: Any) -> str:
        if entry not in known:
            return entry
        if "=" in place:
            return f"{entry}{f'[{place[0]}]' if place[0] else ''} = {place[-1]}"
        return f"{entry}{list(place)}"

    return list(dict.fromkeys(name(*label) for label in ours if label not in theirs))


def grown_weights(old: BuiltPolicy, new: BuiltPolicy) -> dict[str, Array]:
    """Returns the old policy's weights in the new one's shapes."""
    (before, old_layers, theirs), (after, new_layers, ours) = old, new
    weights = {name: variable.numpy() for name, variable in theirs.items()}
    names = {id(variable): name for name, variable in ours.items()}
    for source, target in zip(old_layers, new_layers, strict=True):
        if not isinstance(target, Network):
            continue
        rows = zip(_row_labels(source, before), _row_labels(target, after), strict=True)
        for (_, was), (layer, now) in rows:
            for name in (names[id(kernel)] for kernel in _kernels(layer)):
                weights[name] = _moved(weights[name], 0, was, now)
            if target.torso.input_norm:  # Such a network has no LSTM, so this is its first layer.
                for variable in target.torso.input_norm.variables:
                    name = names[id(variable.value)]
                    weights[name] = _moved(weights[name], 0, was, now, variable.numpy())
        for earlier, head in zip(source.heads, target.heads, strict=True):
            if earlier.units != head.units:
                was, now = (
                    _head_labels(earlier.units, before.actions),
                    _head_labels(head.units, after.actions),
                )
                for name in (names[id(variable.value)] for variable in head.variables):
                    weights[name] = _moved(weights[name], -1, was, now)
    if (name := "weights/log_deviation") in ours:
        was, now = (
            [(k, i) for k, x in spaces.actions.entries.items() for i in range(x.box_width)]
            for spaces in (before, after)
        )
        weights[name] = _moved(weights.get(name, np.zeros(0, "f")), 0, was, now, ours[name].numpy())
    for name, variable in ours.items():
        if name.startswith("weights/inputs/"):
            weights[name] = _padded(weights.get(name), variable.numpy())
    return weights


def _padded(old: Array | None, new: Array) -> Array:
    """Returns `new` with `old` in its first corner. The added entries' statistics start afresh."""
    if old is None:
        return new
    new = np.array(new)
    new[tuple(map(slice, np.shape(old)))] = old
    return new
