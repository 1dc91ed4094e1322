"""Gymnasium's interface for envs with goals."""

from __future__ import annotations

import contextlib
from typing import Any

import gymnasium as gym

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.spaces import ACHIEVED, DESIRED
from tfagents_lite.envs.source import EnvSource


def goal_env(source: EnvSource, stack: contextlib.ExitStack) -> Any:
    """Returns an env in this process on which `compute_reward` can be called."""
    env = source.instance
    if isinstance(env, gym.vector.VectorEnv):
        if not isinstance(env.unwrapped, gym.vector.SyncVectorEnv):
            raise UsageError("--her calls one env's compute_reward. Pass an id or a function.")
        return env.unwrapped.envs[0]
    if env is not None:
        return env
    if source.lent or source.size:
        raise UsageError(
            "--her needs an env of its own, to call its compute_reward. Pass an instance, which "
            "serves for that too."
        )
    with source.surroundings():
        env = stack.enter_context(contextlib.closing(source.single()))
        env.reset(seed=0)
    return env


def check(source: EnvSource) -> None:
    """Raises a `UsageError` that lists everything the env lacks for `--her`."""
    fields = {field.name: field for field in source.spaces.fields}
    missing = [
        name.removeprefix("observation_") for name in (ACHIEVED, DESIRED) if name not in fields
    ]
    lacks = [f"a Dict observation with {' and '.join(missing)}"] if missing else []
    if not missing and fields[ACHIEVED].shape != fields[DESIRED].shape:
        lacks.append("an achieved_goal and a desired_goal of one shape")
    with contextlib.ExitStack() as stack:
        if not goal_env(source, stack).has_wrapper_attr("compute_reward"):
            lacks.append("a method compute_reward(achieved_goal, desired_goal, info)")
    if lacks or source.spaces.players or source.spaces.seats:
        raise UsageError(
            f"--her needs a goal env for one player, and {source.config.env} lacks "
            f"{', and '.join(lacks) or 'that'}. Add that, or drop --her."
        )
