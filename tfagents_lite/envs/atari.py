"""Atari through ALE's vector env: 84x84 frames, four emulator frames a step, raw scores."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from tfagents_lite.core.describing import describe
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.run_config import EnvConfig
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.core.types import Array, Step
from tfagents_lite.envs.emulators import Emulators
from tfagents_lite.ops.keys import derive_seed

ENTRY_POINT = "ale_py.env:AtariEnv"
FRAME_SKIP, STACK = 4, 4
FIRE = 1  # The index of the FIRE action, in every game that has it.
SERVE = 2  # Steps to hold FIRE. Sticky actions drop a one-step press once in 256 times.
SHAPES = {"stack": (STACK, 84, 84), "grey": (84, 84, 1), "rgb": (84, 84, 3)}
_FRAMES = "max_num_frames_per_episode"
_ARGUMENTS = (
    "repeat_action_probability",
    "full_action_space",
    _FRAMES,
    "frameskip",
    "maxpool",
    "noop_max",
    "use_fire_reset",
    "mode",
    "difficulty",
)


def shows_frames(target: Any, config: EnvConfig) -> bool:
    """Whether `target` is an Atari id with screen observations. With RAM it is an ordinary env."""
    if getattr(target, "entry_point", "") != ENTRY_POINT:
        return False
    return (target.kwargs | config.env_kwargs).get("obs_type") != "ram"


def _arguments(spec: Any, config: EnvConfig) -> dict[str, Any]:
    # The id's own frame skip and observation type are overridden.
    given = {k: v for k, v in spec.kwargs.items() if k not in ("frameskip", "obs_type")}
    given = {"frameskip": FRAME_SKIP, _FRAMES: 108_000} | given | config.env_kwargs
    if "obs_type" in given:
        raise UsageError('--env_kwargs: obs_type may be "ram". For pictures, use --atari_frames.')
    if unknown := set(given) - {"game", *_ARGUMENTS}:
        raise UsageError(
            f"--env_kwargs: Atari takes {', '.join(_ARGUMENTS)}, but not {unknown.pop()}."
        )
    for name in ("frameskip", _FRAMES):
        if type(given[name]) is not int or not 0 < given[name] < 2**31:
            raise UsageError(f"--env_kwargs: Atari's {name} must be a whole number above 0.")
    if config.max_episode_steps:  # `Atari` enforces this limit, so ALE's must not come first.
        given[_FRAMES] = 2**31 - 1
    return given


class Atari:
    """A batch of one game, with the interface of an `EnvGroup`.

    ALE's own reward clipping hides the score and its `episodic_life` restarts the game, so both
    stay off. A stack's frames from before its episode are zeros.
    """

    cuts = 0

    def __init__(self, spec: Any, config: EnvConfig, size: int, render: bool = False) -> None:
        import ale_py

        arguments = _arguments(spec, config)
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        grey = config.atari_frames != "rgb"
        varied = any(arguments.get(name) is not None for name in ("mode", "difficulty"))
        arguments = {name: value for name, value in arguments.items() if value is not None}
        native = functools.partial(ale_py.AtariVectorEnv, stack_num=1, reward_clipping=False)
        emulators: Any = Emulators if varied else native
        self._ale = emulators(num_envs=size, grayscale=grey, **arguments)
        # The vector env cannot render, so a copy of the first env runs in step at full resolution.
        full = {"grayscale": False, "img_height": 210, "img_width": 160}
        self._renderer = emulators(num_envs=1, **full, **arguments) if render else None
        self._config, self._size = config, size
        self.observation_space = gym.spaces.Box(0, 255, SHAPES[config.atari_frames], np.uint8)
        self.action_space = self._ale.single_action_space
        self.time_limit = config.max_episode_steps or arguments[_FRAMES] // arguments["frameskip"]
        self._lives_seen = [0.0, 0]
        self._serves = config.fire_to_serve and (
            self._ale.has_fire if varied else ale_py.Action.FIRE in self._ale.ale.get_action_set()
        )

    @property
    def spaces(self) -> Spaces:
        stack = STACK if self._config.atari_frames == "stack" else 1
        spaces = describe(self.observation_space, self.action_space, {})
        return dataclasses.replace(spaces, frame_stack=stack)

    def reset(self, seed: int) -> Step:
        self._seed, self._steps = seed, 0
        self._random = np.random.default_rng(seed)
        self._frames = np.zeros((self._size, *SHAPES[self._config.atari_frames]), np.uint8)
        self._age = self._life_age = np.zeros(self._size, int)
        self._last, self._cut = np.ones(self._size, bool), np.zeros(self._size, bool)
        if self._renderer:
            self._screen = self._renderer.reset(seed=seed)[0]
        frames, info = self._ale.reset(seed=seed)
        self._lives = info["lives"]
        return self._arrive(frames, np.zeros(self._size), self._cut, self._cut, info)

    def abandon(self) -> None:
        self._last, self._cut = np.ones(self._size, bool), np.ones(self._size, bool)

    def step(self, actions: Array) -> Step:
        self._steps += 1
        if self._serves:
            actions = np.where(self._life_age < SERVE, FIRE, actions)
        self._ale.send(actions)
        if self._renderer:
            self._screen = self._renderer.step(actions[:1])[0]
        frames, reward, terminated, truncated, info = self._ale.recv()
        if self._cut.any():  # ALE resets the games that it ended; these are the ones we ended.
            frames, info = self._ale.reset(options={"reset_mask": self._cut})
        return self._arrive(frames, reward, terminated, truncated, info)

    def _arrive(
        self, frames: Array, reward: Array, terminated: Array, truncated: Array, info: Any
    ) -> Step:
        first, frames = self._last, frames[:, 0]
        if self._config.flicker:
            frames = frames.copy()
            frames[self._random.random(self._size) < self._config.flicker] = 0
        if self._config.atari_frames == "stack":
            self._frames = np.concatenate([self._frames[:, 1:], frames[:, None]], 1)
            self._frames[first, :-1] = 0
        else:
            self._frames = frames.reshape(self._frames.shape).copy()
        self._age = np.where(first, 0, self._age + 1)
        ended = (terminated | truncated) & ~first
        self._cut = (self._age >= self.time_limit) & ~ended
        self._last = ended | self._cut
        lost = info["lives"] < self._lives
        self._life_age = np.where(first | lost, 0, self._life_age + 1)
        self._lives = info["lives"].copy()
        self._lives_seen[0] += float(self._lives.sum())
        self._lives_seen[1] += self._size
        reward = np.where(first, 0, reward).astype(np.float32)
        terminal = (terminated | (lost & self._config.terminal_on_life_loss)) & ~first
        return Step({"observation": self._frames}, reward, first, self._last, terminal)

    @property
    def lives(self) -> Array:
        return self._lives

    def drain_info(self) -> dict[str, list[float]]:
        seen, self._lives_seen = self._lives_seen, [0.0, 0]
        return {"lives": seen} if seen[1] else {}

    def get_state(self) -> dict[str, Array]:
        return {"seed": np.array(derive_seed(self._seed, self._steps))}

    def replay(self, arrays: Mapping[str, Array]) -> None:
        """Only moves on to a new seed, since ALE cannot seed one episode of a batch."""
        self.reset(int(arrays["seed"]))

    def render(self) -> Array | None:
        return self._screen[0, 0].copy() if self._renderer else None

    def close(self) -> None:
        self._ale.close()
        # Free the emulators: a traced graph may outlive the run, and ALE reports leaks at exit.
        self._ale.ale = self._renderer = None


class SingleAtari(gym.Env):
    """One preprocessed game as a Gymnasium env, for wrappers and for playing a policy."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012

    def __init__(self, spec: Any, config: EnvConfig, render_mode: str | None = None) -> None:
        self._game = Atari(spec, config, 1, render=render_mode is not None)
        self.observation_space = self._game.observation_space
        self.action_space = self._game.action_space
        self.render_mode, self.time_limit = render_mode, self._game.time_limit

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        step = self._game.reset(int(self.np_random.integers(2**30)))
        return step.observation["observation"][0], {"lives": int(self._game.lives[0])}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        step = self._game.step(np.array([action], np.int64))
        last, terminal = bool(step.last[0]), bool(step.terminal[0])
        observation, info = step.observation["observation"][0], {"lives": int(self._game.lives[0])}
        return observation, float(step.reward[0]), last and terminal, last and not terminal, info

    def render(self) -> Any:
        return self._game.render()

    def close(self) -> None:
        self._game.close()
