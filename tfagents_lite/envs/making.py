"""Makes one env from its options, with all its wrappers."""

from __future__ import annotations

import contextlib
import functools
import sys
import warnings
from typing import Any

import gymnasium as gym

from tfagents_lite.core.arguments import Arguments
from tfagents_lite.core.errors import TrainingError, UsageError
from tfagents_lite.core.hangs import calls_env
from tfagents_lite.core.imports import install_hint, searching_current_folder
from tfagents_lite.core.run_config import EnvConfig
from tfagents_lite.envs import atari, games, registry, turns, wrappers
from tfagents_lite.envs.checks import NEW_API, failure

_LANDER = "gymnasium.envs.box2d.lunar_lander:LunarLander"


def entry_point(target: Any) -> str:
    return str(getattr(target, "entry_point", ""))


def layers(env: gym.Env) -> list[Any]:
    """The wrappers around an env, innermost first."""
    return [*layers(env.env), env] if isinstance(env, gym.Wrapper) else []


def _limited(env: gym.Env, limit: int) -> gym.Env:
    """Replaces the env's time limit with `limit`, as `gymnasium.make` would."""
    borrowed = False
    for layer in reversed(layers(env)):
        borrowed |= isinstance(layer, wrappers.Borrowed)
        if isinstance(layer, gym.wrappers.TimeLimit) and not borrowed:
            layer._max_episode_steps = sys.maxsize
        elif isinstance(layer, gym.wrappers.TimeLimit) and layer._max_episode_steps < limit:
            raise UsageError(
                f"This instance has its own time limit of {layer._max_episode_steps}. Make it with "
                f"gymnasium.make(..., max_episode_steps={limit})."
            )
    return gym.wrappers.TimeLimit(env, limit)


def is_doom(target: Any) -> bool:
    return entry_point(target).startswith("vizdoom")


def _bare_env(config: EnvConfig, target: Any, render: bool) -> Any:
    make, kwargs = target, Arguments.of(config.env_kwargs).for_env()
    if isinstance(target, gym.envs.registration.EnvSpec):
        limit = config.max_episode_steps
        make = functools.partial(gym.make, target, limit, disable_env_checker=True)
    if is_doom(target):
        kwargs.setdefault("frame_skip", 4)
    if render:  # An env may reject the render mode with any error. It then gets no animation.
        with contextlib.suppress(Exception), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            env = make(**{"render_mode": "rgb_array"} | kwargs)
            lander = entry_point(target) == _LANDER and "render_mode" not in kwargs
            return wrappers.ExhaustOnDemand(env) if lander else env
    return make(**kwargs)


def _made(config: EnvConfig, target: Any, render: bool) -> Any:
    try:
        return _bare_env(config, target, render)
    except (gym.error.DependencyNotInstalled, ImportError) as error:
        extra = next((x for x in ("box2d", "mujoco") if f".{x}." in entry_point(target)), None)
        missing = isinstance(error, gym.error.DependencyNotInstalled | ModuleNotFoundError)
        if extra and missing and "mujoco_py" not in str(error):  # No extra installs mujoco_py.
            message = f"needs the {extra} extra. {install_hint(extra)}"
        else:
            message = f"cannot be loaded.{registry.newest(config.env)} It says: {error}"
        raise UsageError(f"--env={config.env} {message}") from None
    except TypeError as error:
        old = "gymnasium.Env" in str(error)  # Gymnasium's error for a class from the old Gym.
        fix = NEW_API if old else "Check --env_kwargs and its constructor."
        raise UsageError(f"--env={config.env} could not be made: {error}. {fix}") from None
    except SystemExit as error:
        raise TrainingError(f"{config.env} could not be made: {failure(error)}") from None


@searching_current_folder()
@calls_env
def make_single(config: EnvConfig, target: Any = None, render: bool = False) -> gym.Env:
    """Makes the env with its wrappers. `target` is its spec or function, if that is known."""
    target = target or registry.find(config.env)
    if atari.shows_frames(target, config):
        game = atari.SingleAtari(target, config, "rgb_array" if render else None)
        return wrappers.apply(game, config.wrappers)
    env, limit = _made(config, target, render), config.max_episode_steps
    if games.is_game(env) and config.flicker:
        raise UsageError("--flicker does not work with several players.")
    if games.takes_turns(env):
        env = turns.TurnAdapter(wrappers.apply(env, config.wrappers), limit)
    elif games.is_game(env):
        env = games.ParallelEnvAdapter(wrappers.apply(env, config.wrappers), config.readings)
        return _limited(env, limit) if limit else env
    elif isinstance(env, gym.Env):
        env = _limited(env, limit) if limit and callable(target) else env
        if is_doom(target):
            env = (wrappers.ScreenAndHealth if config.doom_health else wrappers.Screen)(env)
        env = wrappers.apply(env, config.wrappers)
    else:
        raise UsageError(f"--env={config.env} did not give a gymnasium.Env. {NEW_API}")
    return wrappers.Flicker(env, config.flicker) if config.flicker else env
