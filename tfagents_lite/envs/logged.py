"""Lets a policy whose spaces were inferred from logs act in the env that they came from."""

from __future__ import annotations

import math
from typing import Any

import gymnasium as gym
import numpy as np

from tfagents_lite.core.actions import Actions
from tfagents_lite.core.spaces import Field, Spaces, joined


def _range(actions: Actions) -> tuple[Any, Any]:
    if actions.labels:
        return min(actions.labels), max(actions.labels)
    if actions.sizes:
        return np.array(actions.starts), np.add(actions.starts, actions.sizes) - 1
    return (0, 1) if actions.kind == "MultiBinary" else actions._ranges()[:2]


def can_act_in(logged: Spaces, env: Spaces) -> bool:
    """Whether a policy with the `logged` spaces can act in an env with the `env` spaces. The
    observation entries must match in size, and the env must accept every action of the policy."""

    def entries(spaces: Spaces) -> dict[Any, Any]:
        return {f.path or f.name: (math.prod(f.env_shape), f.kind == "mask") for f in spaces.fields}

    ours, theirs = logged.actions, env.actions
    if entries(logged) != entries(env) or env.players or env.seats or env.frame_stack > 1:
        return False
    if logged.has_sets or env.has_sets:
        return False
    if any(isinstance(label, str) for label in ours.labels):
        return False
    if ours == theirs:
        return True
    if ours.parts or theirs.parts or ours.width != theirs.width or env.masks:
        return False
    (low, high), (least, most) = _range(ours), _range(theirs)
    whole = "float" in theirs.dtype or "float" not in ours.dtype
    return whole and bool(
        np.all((np.float32(low) >= np.float32(least)) & (np.float32(high) <= np.float32(most)))
    )


def _space(field: Field) -> gym.Space:
    if field.kind == "category":
        sizes, starts = (np.reshape(x, field.shape) for x in (field.sizes, field.starts))
        return gym.spaces.MultiDiscrete(sizes, field.dtype, start=starts)
    dtype: Any = np.dtype(field.dtype)
    limits: Any = np.iinfo(dtype) if dtype.kind in "iu" else None
    low, high = (limits.min, limits.max) if limits else (-np.inf, np.inf)
    low, high = (0, 1) if dtype.kind == "b" else (low, high)
    return gym.spaces.Box(low, high, field.shape, dtype)


class AsLogged(gym.Wrapper):
    """Presents an env in the shapes and dtypes of `spaces`, which must satisfy `can_act_in`."""

    def __init__(self, env: gym.Env, spaces: Spaces) -> None:
        super().__init__(env)
        self._spaces, self._actions = spaces, Actions.of(env.action_space)
        self._fields = [field for field in spaces.fields if not field.in_info]
        self.observation_space = joined({f.path: _space(f) for f in self._fields})

    def _seen(self, observation: Any) -> Any:
        own = {f.name: np.reshape(f.read(observation, {}), f.shape) for f in self._fields}
        return self._spaces.as_observed(own)

    def reset(self, **keywords: Any) -> Any:
        observation, info = self.env.reset(**keywords)
        return self._seen(observation), info

    def step(self, action: Any) -> Any:
        observation, *rest = self.env.step(self._actions.for_env(self._actions.flat(action)))
        return self._seen(observation), *rest
