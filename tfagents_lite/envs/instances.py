"""Envs that the user has made: one instance, a `VectorEnv`, or only a pair of spaces."""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from tfagents_lite.core.describing import describe
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.imports import name_of
from tfagents_lite.core.masks import MASK
from tfagents_lite.core.run_config import EnvConfig
from tfagents_lite.core.spaces import Spaces, paths, texts
from tfagents_lite.envs import games, wrappers
from tfagents_lite.envs.checks import first_info
from tfagents_lite.envs.making import layers
from tfagents_lite.envs.source import EnvSource
from tfagents_lite.envs.vector import VectorEnvAdapter, mask_attribute, unbatched

SPACES_ONLY = "<spaces>"
ALREADY_WRAPPED: weakref.WeakSet = weakref.WeakSet()  # Envs returned by `make_env`.


class SpacePair(NamedTuple):
    """The spaces of an external simulator, which calls the agent instead of being stepped."""

    observation_space: gym.Space
    action_space: gym.Space


def is_instance(env: Any) -> bool:
    return not isinstance(env, type) and hasattr(env, "reset") and hasattr(env, "step")


def is_made(env: Any) -> bool:
    """Whether `env` is an instance or a `SpacePair`, rather than an id, class or function."""
    return isinstance(env, SpacePair) or is_instance(env)


def label(env: Any) -> str:
    """The value of `--env` for anything that may be given as an env."""
    if isinstance(env, SpacePair):
        return SPACES_ONLY
    if is_instance(env):
        return f"<{_id(env) or type(getattr(env, 'unwrapped', env)).__name__} instance>"
    return name_of(env) if callable(env) else env


def _id(env: Any) -> str:
    members = getattr(getattr(env, "unwrapped", None), "envs", ())  # A SyncVectorEnv's sub-envs.
    first = members[0] if isinstance(env, gym.vector.VectorEnv) and members else env
    return getattr(getattr(env, "spec", None) or getattr(first, "spec", None), "id", "")


def replaced(config: EnvConfig, env: Any) -> dict[str, Any]:
    """Returns the option changes that replace a run's env with `env`."""
    changes: dict[str, Any] = {"env": label(env)}
    new, old = (name.strip("<>").rpartition(":")[2] for name in (changes["env"], config.env))
    if is_made(env) or new != old:  # Code that has only moved to another module keeps them.
        changes["env_kwargs"] = {}
    if is_made(env):
        changes["env_workers"] = 0
        if isinstance(env, SpacePair | gym.vector.VectorEnv) or env in ALREADY_WRAPPED:
            changes |= {"wrappers": "", "max_episode_steps": None, "flicker": 0.0}
    return changes


def source_for(config: EnvConfig, env: Any = None) -> EnvSource:
    """Returns the `EnvSource` for `env`, or for `config.env` if no env object is given."""
    if isinstance(env, SpacePair):
        return SpacesSource(config, env)
    if isinstance(env, gym.vector.VectorEnv):
        return VectorSource(config, env)
    if is_instance(env):
        return InstanceSource(config, env)
    return EnvSource(config, env if callable(env) else None)


def _refuse(config: EnvConfig, names: str, what: str) -> None:
    for name in names.split():
        if getattr(config, name):
            raise UsageError(
                f"--{name} does not work with {what}. Drop it, or pass an id or a function."
            )


def fingerprint(env: Any) -> list[Any]:
    """Summarizes an env's attributes, to detect whether other code has stepped or reset it."""

    def mark(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return hash(value.tobytes()) if value.size < 2**16 else id(value)
        if isinstance(value, np.random.Generator):
            return repr(value.bit_generator.state)
        if isinstance(value, list | dict | set):
            return id(value), len(value)
        return repr(value) if isinstance(value, int | float | str | np.generic) else id(value)

    own = vars(env)
    inner = [own["env"]] if is_instance(own.get("env")) else []
    inner += own.get("envs", []) if isinstance(env, gym.vector.SyncVectorEnv) else []
    return [*map(mark, own.values()), *map(fingerprint, inner)]


class InstanceSource(EnvSource):
    """The source for one env instance from the user, which is never copied or closed."""

    size, lent = 1, True

    def __init__(self, config: EnvConfig, env: Any) -> None:
        _refuse(config, "env_kwargs env_workers", "an env instance")
        lend = wrappers.Borrowed if isinstance(env, gym.Env) else games.borrowed
        known = isinstance(env, gym.Env) or games.is_game(env)
        super().__init__(config, lambda **_: lend(env) if known else env)
        self.instance, self.name = env, _id(env).removeprefix("lite/")


class VectorSource(EnvSource):
    lent = True

    def __init__(self, config: EnvConfig, env: Any) -> None:
        _refuse(config, "env_kwargs env_workers wrappers max_episode_steps flicker", "a VectorEnv")
        self.config, self.instance, self.size = config, env, env.num_envs
        self.name, self.fps = _id(env), env.metadata.get("render_fps") or 30
        observations, actions = env.single_observation_space, env.single_action_space
        self.time_limit = getattr(env.spec, "max_episode_steps", None)
        around, readings = list[Any](), config.readings
        while isinstance(env, gym.vector.VectorWrapper):
            around, env = [env, *around], env.env
        self.wrappers = [type(layer).__name__ for layer in around]
        inside = layers(env.envs[0]) if isinstance(env, gym.vector.SyncVectorEnv) else []
        self.adapting = wrappers.adapting(around + inside)
        with self.surroundings():
            info = unbatched(first_info(self.instance, config.env), 0)
            self._set_spaces(describe(observations, actions, info, readings), info)
            if readings.finds_masks and not self._mask_is_sure and (name := mask_attribute(env)):
                self.mask_attribute = name
                self.spaces = describe(observations, actions, {MASK: env.call(name)[0]}, readings)
        readings.refuse_unknown(paths(observations))
        self.left_out = texts(observations)
        self._group(self.size, False, 0, None)  # Raises if the VectorEnv cannot be stepped.

    def adopt(self, spaces: Spaces) -> bool:
        return False

    def single(self, render: bool = False) -> gym.Env:
        raise UsageError(
            "A function plays one env at a time. Pass an id or one env, not a VectorEnv."
        )

    def _group(self, size: Any, render: bool, seed: int, opponent: Any) -> Any:
        return VectorEnvAdapter(
            self.instance, self.spaces, self.mask_attribute, self.config.readings.finds_masks
        )


class SpacesSource(EnvSource):
    size, lent = 1, True

    def __init__(self, config: EnvConfig, pair: SpacePair) -> None:
        _refuse(config, "env_kwargs env_workers wrappers max_episode_steps flicker", "spaces alone")
        if not all(isinstance(space, gym.Space) for space in pair):
            raise UsageError("Give both observation_space and action_space, as Gymnasium spaces.")
        self.config, self.wrappers = config, []
        config.readings.refuse_unknown(paths(pair.observation_space))
        self.spaces = describe(*pair, {}, config.readings)
        self.left_out = texts(pair.observation_space)

    def adopt(self, spaces: Spaces) -> bool:
        return False


class NoEnv(EnvSource):
    """The source for an offline agent that has no evaluation env."""

    lent = True

    def __init__(self, config: EnvConfig, spaces: Spaces) -> None:
        _refuse(config, "env_kwargs wrappers max_episode_steps flicker", "logs alone")
        self.config, self.spaces = config, spaces
        self.wrappers, self.left_out = [], []
