"""Checks a Python env's outputs against the spaces that it declared."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from tfagents_lite.core import masks
from tfagents_lite.core.errors import TrainingError, UsageError, log
from tfagents_lite.core.sets import sets_of, stray_link
from tfagents_lite.core.spaces import Field, Spaces, leaves, narrowed
from tfagents_lite.core.types import Array, Step
from tfagents_lite.envs.infos import MOST_INFO

NEW_API = "Port it to Gymnasium's API, or wrap it with the shimmy package."
ENV_FAILURES = (Exception, SystemExit)  # Otherwise an env's `sys.exit()` would look like success.
_NUMBERS = int, np.number
_OLD_RESET = r"reset\(\) got an unexpected keyword argument '(seed|options)'"
_LARGEST = np.finfo(np.float32).max


def failure(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"a call of sys.exit({error.code!r})"
    return f"{type(error).__name__}: {error}"


def cause(error: BaseException) -> BaseException | None:
    """Returns the exception to chain from, or None for a `SystemExit`."""
    return None if isinstance(error, SystemExit) else error


def first_info(env: Any, name: str) -> dict[Any, Any]:
    """Refuses an env or a game written for the old Gym API. Returns the `info` of a reset."""
    old = f"{name} follows the old Gym API"
    try:
        start = env.reset(seed=0)
    except ENV_FAILURES as error:
        if isinstance(error, TypeError) and re.search(_OLD_RESET, str(error)):
            raise UsageError(f"{old}: {error}. {NEW_API}") from None
        message = f"{name} failed in its first reset with {failure(error)}"
        raise TrainingError(message) from cause(error)
    if not (isinstance(start, tuple | list) and len(start) == 2) or np.isscalar(start[1]):
        raise UsageError(f"{old}: reset() must return (observation, info). {NEW_API}")
    try:
        return as_info(start[1])
    except ValueError as error:
        raise UsageError(f"In {name}'s reset(), {error}.") from None


def as_info(info: Any) -> dict[Any, Any]:
    """Converts anything with `items()`, such as a DataFrame row, to a dict. None becomes `{}`."""
    if info is not None and not hasattr(info, "items"):
        raise ValueError(f"info is {info!r:.60}, and must be a dict")
    return {} if info is None else dict(info.items())


def _bounds(field: Field, space: gym.Space | None, size: int) -> list[Array]:
    """Returns a field's lower and upper bounds for a batch, or [] if no value can lie outside. The
    bounds are finite, so that NaN and infinity fail the check."""
    dtype = np.dtype(field.dtype)
    if dtype.kind == "b":
        return []
    limits: Any = np.finfo(narrowed(dtype)) if dtype.kind == "f" else np.iinfo(dtype)
    if field.kind == "category":
        low = np.reshape(field.starts, field.row.shape)
        high = low + np.reshape(field.sizes, field.row.shape) - 1
    else:
        least, most = dtype.type(limits.min), dtype.type(limits.max)
        low = np.maximum(getattr(space, "low", least), least)
        high = np.minimum(getattr(space, "high", most), most)
    if dtype.kind != "f" and low.max() == limits.min and high.min() == limits.max:
        return []
    return [np.full((size, *field.shape), side, dtype) for side in (low, high)]


class FieldCheck:
    """Checks one observation field. A wrong shape, type or category, NaN and infinity are errors. A
    value outside a Box's bounds only gets a warning, since well-known envs give such values and
    nothing here depends on the bounds."""

    def __init__(self, field: Field, space: gym.Space | None, size: int) -> None:
        self.field, self.shape = field, field.shape
        # Whether the env's observation is this field, as it is.
        self.whole = not (
            field.path or field.in_info or field.full_size or field.labels or field.rows
        )
        # This dtype needs no conversion.
        self.dtype = np.dtype(getattr(space, "dtype", field.dtype))
        self._bounds = _bounds(field, None if field.full_size else space, size)

    def fit(self, value: Any) -> Array:
        field, given = self.field, np.asarray(value)
        if given.shape != field.shape:
            declared = field.env_shape
            raise ValueError(f"{field.name} has shape {given.shape}; its space says {declared}")
        if given.dtype == object and not any(isinstance(x, str | None) for x in given.flat):
            with contextlib.suppress(TypeError, ValueError):  # A row of a mixed DataFrame.
                given = np.array(given.tolist())
        if given.dtype.kind not in "biuf":
            raise ValueError(f"{field.name} is {value!r:.60}; its space says {self.dtype} numbers")
        if self.dtype.kind != "f":
            with np.errstate(invalid="ignore"):
                lost = given[given.astype(field.dtype) != given]
            if lost.size:
                raise ValueError(f"{field.name} holds {lost[0]}; its space says {self.dtype}")
        return given

    def check(self, batch: Array, where: Callable[[int], str]) -> None:
        field = self.field
        if not self._bounds:
            return
        inside = (self._bounds[0] <= batch) & (batch <= self._bounds[1])
        if np.count_nonzero(inside) == inside.size:
            return
        if (broken := np.argwhere(~(np.abs(batch) <= _LARGEST))).size:
            raise TrainingError(f"{where(broken[0, 0])} gave a NaN or infinite {field.name}.")
        place = tuple(np.argwhere(~inside)[0])
        value, low, high = (x[place] for x in (batch, *self._bounds))
        found = (
            f"{where(place[0])} gave {value:g} in {field.name}; its space says {low:g} to {high:g}."
        )
        if field.kind == "category":
            raise TrainingError(found)
        log.warning("%s The value is used as it is.", found[0].upper() + found[1:])
        self._bounds = _bounds(field, None, len(batch))


class StepCheck:
    """Checks a batch of `size` steps.

    Args:
        declared: The observation space, for its bounds.
        finds_masks: Whether an action mask may be in `info`.
    """

    def __init__(
        self, spaces: Spaces, declared: gym.Space | None, size: int, finds_masks: bool = True
    ) -> None:
        own = dict(leaves(declared)) if declared is not None else {}
        self.fields = [
            FieldCheck(f, None if f.in_info or f.rows else own.get(f.path), size)
            for f in spaces.fields
        ]
        self._spaces, self._finds_masks, self._seen_keys = spaces, finds_masks, set[Any]()
        self._masked, self._limits_actions = bool(spaces.masks), spaces.limits_actions
        self._watches_rowless = bool(spaces.chosen and spaces.chosen.is_ragged and spaces.masks)
        self._graphs = [own for own in sets_of(spaces.fields) if own.links]

    def __call__(self, step: Step, where: Callable[[int], str]) -> None:
        for check in self.fields:
            check.check(step.observation[check.field.name], where)
        for own in self._graphs:
            if wrong := stray_link(own, step.observation):
                raise TrainingError(f"{where(wrong[0])} gave {wrong[1]}.")
        if not self._limits_actions:
            return
        sizes, allowed = self._spaces.actions.sizes, self._spaces.allowed(step.observation)
        if self._watches_rowless:
            self._warn_of_rowless_actions(step, allowed)
        able = masks.by_choice(allowed, self._spaces.actions) | step.last[:, None]
        if not able.all():
            env, choice = np.argwhere(~able)[0]
            which = f" in choice {choice}" if len(sizes) > 1 else ""
            raise TrainingError(f"{where(env)} allows no action{which}, yet its episode goes on.")

    def _warn_of_rowless_actions(self, step: Step, allowed: Array) -> None:
        given = np.logical_and.reduce([step.observation[f.name] > 0 for f in self._spaces.masks])
        if (rowless := given & ~allowed & ~(step.last | given.all(1))[:, None]).any():
            self._watches_rowless = False
            log.warning(
                "The mask allows action %d, which has no row, so --choose never takes it. For an "
                "action such as waiting, add a row that stands for it.", np.argwhere(rowless)[0, 1],
            )  # fmt: skip

    def refuse_late_mask(self, info: Mapping[Any, Any]) -> None:
        """Rejects an action mask in `info` that the first reset did not give. Such a mask is not
        among the policy's inputs, so the policy could not obey it."""
        if self._masked or not self._finds_masks or self._seen_keys.issuperset(info):
            return
        key, _ = masks.in_info(info, self._spaces.actions)
        if key is not None:
            raise UsageError(
                f"The env gives an action mask, {key}, that its first reset() did not. Give it "
                f"from reset() too, with ones if all is allowed. {masks.WAY_OUT}"
            )
        if len(self._seen_keys) < MOST_INFO:
            self._seen_keys.update(key for key, value in info.items() if value is not None)


def as_reward(reward: Any) -> float:
    if isinstance(reward, _NUMBERS):
        return float(reward)
    if np.size(reward) != 1 or np.asarray(reward).dtype.kind not in "biuf":
        raise ValueError(
            f"the reward is {reward!r:.60}, and must be one number; combine several with --wrappers"
        )
    return float(np.asarray(reward).item())
