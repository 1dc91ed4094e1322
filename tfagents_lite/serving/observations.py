"""Turns observations, as an env gives them, into the checked arrays that a policy takes."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfagents_lite.core import masks, sets
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.spaces import Field, Spaces
from tfagents_lite.core.types import Array


def as_inputs(
    spaces: Spaces, observation: Any, info: Mapping[str, Any]
) -> tuple[dict[str, Array], bool]:
    """Returns a batch of each field, and whether `observation` was one and not a batch.

    Observations with a Sequence or a Graph cannot be stacked, so a batch of them is a list.
    """
    if not spaces.has_sets:
        return _arrays(spaces, [observation], info)
    try:
        return _with_sets(spaces, [observation], info)
    except (UsageError, ValueError) as error:
        if any(f.is_ragged for f in spaces.fields) and isinstance(observation, list | np.ndarray):
            with contextlib.suppress(UsageError, ValueError):
                return _with_sets(spaces, list(observation), info)[0], False
        raise UsageError(str(error)) from None


def _with_sets(
    spaces: Spaces, observations: Sequence[Any], info: Mapping[str, Any]
) -> tuple[dict[str, Array], bool]:
    spaces = sets.sized_for(spaces, observations, info)
    inputs, single = _arrays(spaces, observations, info)
    for graph in (own for own in sets.sets_of(spaces.fields) if own.links):
        if wrong := sets.stray_link(graph, inputs):
            raise UsageError(f"The observation has {wrong[1]}.")
    allowed = spaces.allowed(inputs)
    if spaces.chosen and allowed is not None and not allowed.any(1).all():
        raise UsageError(f"{spaces.chosen.label} has no row that may be chosen.")
    return inputs, single


def _arrays(
    spaces: Spaces, observations: Sequence[Any], info: Mapping[str, Any]
) -> tuple[dict[str, Array], bool]:
    inputs, single = {}, False
    for field in spaces.fields:
        if field.in_info:
            given = _mask(spaces, info)
        else:
            each = [field.read(observation, {}) for observation in observations]
            given = each[0] if len(each) == 1 else each
        value = _checked(field, given)
        single = value.shape == field.shape
        if not single and value.shape[1:] != field.shape:
            raise UsageError(
                f"The policy takes {field.name} with shape {field.env_shape}, not "
                f"{value.shape}. If the run has wrappers, tfagents_lite.make_env applies them."
            )
        inputs[field.name] = value.reshape(-1, *field.shape)
        _check_range(field, inputs[field.name])
    return inputs, single


def _mask(spaces: Spaces, info: Mapping[str, Any]) -> Array:
    given: Any = info.get(masks.MASK)
    with contextlib.suppress(ValueError):  # Its parts may differ in length.
        if np.shape(given)[1:] == spaces.masks[0].shape:  # A batch.
            return given
        if spaces.actions.mask_rows and np.shape(given)[1:] == spaces.actions.sizes:
            return np.reshape(given, (len(given), -1))
    if (mask := masks.in_info(info, spaces.actions)[1]) is None:
        raise UsageError(
            "This policy needs the env's action mask: pass info=info, or "
            'info={"action_mask": env.action_masks()}.'
        )
    return mask


def _refuse_entry(field: Field, values: Array, bad: Array, why: str) -> None:
    if bad.any():
        place = np.argwhere(bad)[0].tolist()
        raise UsageError(f"{field.name}{place or ''} is {values[tuple(place)]}, and {why}.")


def _checked(field: Field, given: Any) -> Array:
    """Casts an observation to its field's dtype, refusing values that a network would misread."""
    try:
        given = np.asarray(given)
        with np.errstate(invalid="ignore", over="ignore"):
            given = np.array(given.tolist()) if given.dtype == object else given
            value = (given.astype(float) if given.dtype == object else given).astype(field.dtype)
    except (TypeError, ValueError):
        fix = "reset() gives an observation and an info: pass only the first."
        if isinstance(given, np.ndarray) and given.dtype.kind == "U":
            fix = "Give yes and no as 1 and 0, as they were read from logs."
        raise UsageError(f"{field.name} is no array of numbers. {fix}") from None
    if value.dtype.kind == "f":
        _refuse_entry(field, given, ~(np.abs(value) <= np.finfo("f4").max), "must be finite")
    elif given.dtype != value.dtype:
        _refuse_entry(field, given, value != given, f"the policy takes {field.dtype}")
    return value


def _check_range(field: Field, batch: Array) -> None:
    if field.kind == "category":
        values = batch.reshape(-1, len(field.sizes))
        counted = values.astype(np.int64) - field.starts
        outside = (counted < 0) | (counted >= field.sizes)
        _refuse_entry(field, values.squeeze(), outside.squeeze(), "is outside its space")
