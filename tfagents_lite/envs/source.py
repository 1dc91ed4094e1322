"""Turns env options into envs: one for a person to step, or a batch for the loop."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium as gym

from tfagents_lite.core.config import EnvConfig
from tfagents_lite.core.errors import UsageError, log
from tfagents_lite.core.imports import install_hint, searching_current_folder
from tfagents_lite.core.spaces import describe, texts
from tfagents_lite.core.types import Env
from tfagents_lite.envs import atari, games, registry, wrappers
from tfagents_lite.envs.checks import NEW_API, first_info
from tfagents_lite.envs.compiled import CompiledBatch, CompiledEnv
from tfagents_lite.envs.group import EnvGroup
from tfagents_lite.envs.host import HostEnv
from tfagents_lite.envs.workers import EnvWorkers

Maker = Callable[..., gym.Env]
_HARMLESS = (
    gym.wrappers.TimeLimit,
    gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker,
    wrappers.Borrowed,
)


def _entry_point(target: Any) -> str:
    return str(getattr(target, "entry_point", ""))


def _bare_env(config: EnvConfig, target: Any, render: bool) -> gym.Env:
    make, kwargs = target, dict(config.env_kwargs)
    if registered := isinstance(target, gym.envs.registration.EnvSpec):
        limit = config.max_episode_steps
        make = functools.partial(gym.make, target, limit, disable_env_checker=True)
    if _entry_point(target).startswith("vizdoom"):
        kwargs.setdefault("frame_skip", 4)
    env = None
    if render:  # Envs refuse a render mode in every way, and then do without an animation.
        with contextlib.suppress(Exception), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            env = make(**{"render_mode": "rgb_array"} | kwargs)
    env = make(**kwargs) if env is None else env
    if registered:
        return env
    if games.is_game(env):
        env = games.ParallelEnvAdapter(games.shrunk(wrappers.apply(env, config.wrappers)))
    if not isinstance(env, gym.Env):
        raise UsageError(f"--env={config.env} did not give a gymnasium.Env. {NEW_API}")
    return gym.wrappers.TimeLimit(env, limit) if (limit := config.max_episode_steps) else env


@searching_current_folder()
def make_single(config: EnvConfig, maker: Maker | None = None, render: bool = False) -> gym.Env:
    """One env with all its wrappers, as the policy sees it."""
    target = maker or registry.find(config.env)
    if _entry_point(target) == atari.ENTRY_POINT:
        game = atari.SingleAtari(target, config, "rgb_array" if render else None)
        return wrappers.apply(game, config.wrappers)
    try:
        env = _bare_env(config, target, render)
    except (gym.error.DependencyNotInstalled, ImportError) as error:
        extra = next((x for x in ("box2d", "mujoco") if f".{x}." in _entry_point(target)), None)
        if extra and isinstance(error, gym.error.DependencyNotInstalled | ModuleNotFoundError):
            message = f"needs the {extra} extra. {install_hint(extra)}"
        else:
            message = f"cannot be loaded.{registry.newest(config.env)} It says: {error}"
        raise UsageError(f"--env={config.env} {message}") from None
    except TypeError as error:
        fix = "Check --env_kwargs." if config.env_kwargs or "argument" in str(error) else NEW_API
        raise UsageError(f"--env={config.env} could not be made: {error}. {fix}") from None
    if _entry_point(target).startswith("vizdoom"):
        env = wrappers.Screen(env)
    if isinstance(env.unwrapped, games.ParallelEnvAdapter):
        if config.flicker:
            raise UsageError("--flicker does not work with several players.")
        return env
    env = wrappers.apply(env, config.wrappers)
    if wrappers.Shrinker(env.observation_space).needed:
        env = wrappers.Resize(env)
    return wrappers.Flicker(env, config.flicker) if config.flicker else env


def _layers(env: gym.Env) -> list[Any]:
    """The wrappers around an env, innermost first."""
    return [*_layers(env.env), env] if isinstance(env, gym.Wrapper) else []


class EnvSource:
    """Looks at an env once, then makes batches of it."""

    maker: Maker | None = None  # The user's function, if it is not found by `config.env`.
    size: int | None = None  # The number of envs, if that is not ours to choose.
    instance: Any = None  # The user's own object, if there is one.

    def __init__(self, config: EnvConfig, maker: Maker | None = None) -> None:
        self.config, self.maker = config, maker
        self._target = maker or registry.find(config.env)
        self.atari = _entry_point(self._target) == atari.ENTRY_POINT
        self.name = getattr(self._target, "id", config.env).removeprefix("lite/")
        self.compiled, self.wrappers, self.fps = False, ["Atari"], 15
        self.left_out: list[str] = []
        if self.atari and not config.wrappers:
            with contextlib.closing(atari.Atari(self._target, config, 1)) as game:
                self.spaces, self.time_limit = game.spaces, game.time_limit
            return
        with contextlib.closing(make_single(config, maker)) as env:
            layers = _layers(env)
            limits = [w._max_episode_steps for w in layers if isinstance(w, gym.wrappers.TimeLimit)]
            if isinstance(env.unwrapped, atari.SingleAtari):
                limits.append(env.unwrapped.time_limit)
            self.time_limit = min(limits, default=None)
            self.wrappers = [type(w).__name__ for w in layers if not isinstance(w, _HARMLESS)]
            self.compiled = isinstance(env.unwrapped, CompiledEnv) and not self.wrappers
            self.fps = env.metadata.get("render_fps") or 30
            if isinstance(env.unwrapped, games.ParallelEnvAdapter):
                adapter = env.unwrapped
                self.spaces, self.wrappers = adapter.spaces, adapter.wrappers
                self.left_out = adapter.left_out
                return
            # Trying a compiled env would start TensorFlow before its threads are set.
            info = {} if isinstance(env.unwrapped, CompiledEnv) else first_info(env, config.env)
            self.spaces = describe(env.observation_space, env.action_space, info)
            self.left_out = texts(env.observation_space)

    def single(self, render: bool = False) -> gym.Env:
        return make_single(self.config, self.maker, render)

    def announce(self) -> None:
        if self.atari and self.config.wrappers:
            log.warning("With --wrappers, lost lives are not terminal and stacks are stored whole.")
        for name, flag in (
            ("NormalizeObservation", "observations"),
            ("NormalizeReward", "returns"),
        ):
            if name in self.wrappers:
                log.warning(
                    "%s's statistics reach neither checkpoints, evaluation nor the export. Use "
                    "--normalize_%s instead.", name, flag,
                )  # fmt: skip
        if self.left_out:
            log.warning("Text in the observation is left out: %s.", ", ".join(self.left_out))

    def batch(self, size: int, render: bool = False) -> Env:
        """With `render` the first env can be drawn. A render mode can slow an env many times over,
        even if nothing is drawn: LunarLander then simulates its exhaust."""
        config, maker = self.config, self.maker

        def make(index: int) -> gym.Env:
            return make_single(config, maker, render and index == 0)

        envs: Any
        if self.compiled:
            return CompiledBatch(make(0), self.spaces, size, self.time_limit)
        if self.atari and not self.config.wrappers:
            envs = atari.Atari(self._target, self.config, size, render=render)
        elif self.config.env_workers:
            envs = EnvWorkers(make, self.spaces, size, self.config.env_workers)
        else:
            envs = EnvGroup(make, self.spaces, range(size))
        return HostEnv(envs)
