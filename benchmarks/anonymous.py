"""Known tasks under a name that no preset knows, and in any units.

`--env=benchmarks.anonymous:task --env_kwargs='{"name": "Hopper-v5"}'`
"""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers

import tfagents_lite as tl
from benchmarks import tasks
from tfagents_lite.envs import registry

# Of each observation entry, under random play.
SPREADS = {
    "lite/CartPole-v1": (0.1, 0.55, 0.09, 0.8),
    "lite/Pendulum-v1": (0.65, 0.65, 3.5),
    "shop": (50.0,),
    "shop-box": (50.0,),
}


def _shop(box: bool) -> gym.Env:
    """With `box`, an order is any number of units, which is rounded to whole cases."""
    from examples.inventory import CASE, Shop

    if not box:
        return Shop()
    units = spaces.Box(0, 6 * CASE, (1,), np.float32)
    return wrappers.TransformAction(Shop(), lambda x: round(float(x[0]) / CASE), units)


def _with_noise(env: gym.Env, count: int) -> gym.Env:
    """With so many more numbers in its observation, which are pure noise."""
    space = spaces.Box(-np.inf, np.inf, (env.observation_space.shape[0] + count,), np.float32)

    def seen(x: Any) -> Any:
        return np.float32([*x, *env.np_random.normal(size=count)])

    return wrappers.TransformObservation(env, seen, space)


def _made(name: str, **settings: Any) -> gym.Env:
    if name in ("Cue", "Offers"):
        return getattr(tasks, name)(**settings)
    if name.startswith("shop"):
        return _shop(name == "shop-box")
    return gym.make(registry.find(name), disable_env_checker=True)


class _Converted(tl.CompiledEnv):
    """A compiled env whose observations and rewards pass through functions."""

    def __init__(self, env: Any, space: gym.Space, seen: Any, pay: float) -> None:
        super().__init__()
        self._env, self._seen, self._pay = env, seen, pay
        self.observation_space, self.action_space = space, env.action_space

    def initial(self, batch: int, random: Any) -> Any:
        return self._env.initial(batch, random)

    def transition(self, state: Any, action: Any, random: Any) -> Any:
        state, reward, ended = self._env.transition(state, action, random)
        return state, self._pay * reward, ended

    def observe(self, state: Any) -> Any:
        return self._seen(self._env.observe(state))


def task(
    name: str,
    units: int | None = None,
    pay: float = 1.0,
    keep: int | None = None,
    noise: int = 0,
    **settings: Any,
) -> gym.Env:
    """Makes the task.

    Args:
        name: An id, or `shop` or `shop-box` for the inventory example, or `Cue` or `Offers`.
        units: Seeds a factor from 1e-3 to 1e4 for each observation entry, and an offset of up to
            100 times its spread.
        pay: Multiplies rewards.
        keep: Shows only so many of the first entries.
        noise: Adds so many entries of pure noise.
        **settings: Those of `Cue` or `Offers`.
    """
    env = _with_noise(_made(name), noise) if noise else _made(name, **settings)
    if units is None and keep is None and pay == 1:
        return env
    spread = np.float32(SPREADS[name][:keep])
    factor, offset = np.ones_like(spread), np.zeros_like(spread)
    if units is not None:
        draw = np.random.default_rng(units).uniform
        factor = np.float32(10 ** draw(-3, 4, len(spread)))
        offset = np.float32(draw(-100, 100, len(spread))) * spread
    space = spaces.Box(-np.inf, np.inf, spread.shape, np.float32)

    def seen(x: Any) -> Any:
        return (x[..., : len(spread)] + offset) * factor

    if isinstance(env.unwrapped, tl.CompiledEnv):
        limit = gym.spec(name).max_episode_steps
        return wrappers.TimeLimit(_Converted(env.unwrapped, space, seen, pay), limit)
    space = spaces.Dict(dict(env.observation_space) | {"stock": space})
    env = wrappers.TransformObservation(env, lambda x: x | {"stock": seen(x["stock"])}, space)
    return wrappers.TransformReward(env, lambda reward: pay * reward)
