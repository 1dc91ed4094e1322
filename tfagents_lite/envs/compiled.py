"""Envs written as TensorFlow functions, which XLA compiles into the training loop."""

from __future__ import annotations

import abc
import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from tfagents_lite.core.actions import Actions
from tfagents_lite.core.lazy import silenced, tf
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.core.types import Array, Key, Packed, Step, Tensor
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import expand_like, take, tree_map, while_loop

_LONGEST_CHAIN = 4


class Random:
    """Random draws for a compiled env. Each call gives new numbers."""

    def __init__(self, key: Key) -> None:
        self._key, self._draws = key, 0

    def _next(self) -> Key:
        """Each key is derived from the one before. XLA's time to compile such a chain grows
        exponentially with its length, so the later keys are derived in a loop."""
        self._draws += 1
        if self._draws <= _LONGEST_CHAIN:
            self._key = keys.fold_in(self._key, 0)
            return self._key
        start = tf.constant(self._draws - _LONGEST_CHAIN), self._key
        return while_loop(lambda n, _: n > 0, lambda n, k: (n - 1, keys.fold_in(k, 0)), start)[1]

    def uniform(self, shape: Sequence[int], low: Any = 0.0, high: Any = 1.0) -> Tensor:
        return keys.uniform(self._next(), shape, low, high)

    def normal(self, shape: Sequence[int]) -> Tensor:
        return keys.normal(self._next(), shape)

    def integers(self, shape: Sequence[int], high: Any) -> Tensor:
        """Returns uniform int64 samples in [0, high)."""
        return keys.integers(self._next(), shape, high)


class CompiledEnv(gym.Env, abc.ABC):
    """A Gymnasium env defined by three pure functions over a batch of states.

    A state is a tensor, or a nest of tensors, with the batch first. Set `observation_space` and
    `action_space` as usual, and give the time limit to `gymnasium.register`.

    Args:
        render_mode: Gymnasium's render mode, "rgb_array" or None.

    Example:
        >>> class Walk(tl.CompiledEnv):
        ...     observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))
        ...     action_space = gym.spaces.Discrete(2)
        ...
        ...     def initial(self, batch, random):
        ...         return tf.zeros([batch, 1])
        ...
        ...     def transition(self, state, action, random):
        ...         state += tf.cast(action, tf.float32)[:, None]
        ...         return state, -tf.ones_like(state[:, 0]), state[:, 0] >= 3
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode

    @abc.abstractmethod
    def initial(self, batch: int, random: Random) -> Any:
        """The states in which `batch` new episodes start."""

    @abc.abstractmethod
    def transition(self, state: Any, action: Tensor, random: Random) -> tuple[Any, Tensor, Tensor]:
        """The next states, the rewards [B], and whether each episode terminated [B]."""

    def observe(self, state: Any) -> Any:
        """Returns the observations of a batch of states. By default, the states themselves."""
        return state

    def draw(self, state: Any) -> Array | None:
        """An RGB picture of one state, given as NumPy arrays with no batch axis."""
        return None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = self.initial(1, Random(keys.key(self._draw_seed())))
        return _single(self.observe(self._state)), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        action = self._actions.for_env(self._actions.flat(action)[None])
        self._state, *shown = self._advance(self._state, action, self._draw_seed())
        observation, reward, terminated = _single(shown)
        return observation, float(reward), bool(terminated), False, {}

    def render(self) -> Any:
        return self.draw(_single(self._state))

    def _draw_seed(self) -> Array:
        return np.asarray(self.np_random.integers(2**62))

    @functools.cached_property
    def _actions(self) -> Actions:
        return Actions.of(self.action_space)

    @functools.cached_property
    def _advance(self) -> Any:
        def advance(state: Any, action: Tensor, seed: Tensor) -> Any:
            state, reward, terminated = self.transition(state, action, Random(keys.key(seed)))
            return state, self.observe(state), reward, terminated

        return tf.function(advance, autograph=False)


def _single(batch: Any) -> Any:
    return tree_map(lambda x: np.array(x)[0], batch)


class CompiledBatch:
    """Runs a batch of one `CompiledEnv` in variables, with resets and a time limit."""

    compiled = True
    surroundings: Any = contextlib.nullcontext()

    def __init__(self, env: Any, spaces: Spaces, size: int, time_limit: int | None) -> None:
        self.close, env = env.close, env.unwrapped
        self._env, self._spaces, self._size = env, spaces, size
        self._time_limit = time_limit or 2**62
        self._state = tree_map(tf.Variable, env.initial(size, Random(keys.key(0))))
        self._key = tf.Variable(keys.key(0))
        self._age = tf.Variable(tf.zeros([size], tf.int64))  # -1 once the episode has ended.
        self.variables = {"key": self._key, "age": self._age} | {
            f"state/{i}": variable for i, variable in enumerate(tf.nest.flatten(self._state))
        }

    def reset(self, seed: int) -> Step:
        self._key.assign(keys.key(seed))
        state = self._env.initial(self._size, Random(keys.fold_in(self._key, 1)))
        no = tf.zeros([self._size], tf.bool)
        return self._arrive(state, tf.zeros([self._size]), no, tf.zeros_like(self._age))

    def step(self, action: Tensor) -> Step:
        key = keys.fold_in(self._key, 0)
        self._key.assign(key)
        random = Random(keys.fold_in(key, 1))
        before = tree_map(tf.convert_to_tensor, self._state)
        actions = self._spaces.actions
        action = actions.for_env(action) if actions.parts else action
        moved, reward, terminated = self._env.transition(before, action, random)
        age = self._age + 1
        first = age == 0
        fresh = self._env.initial(self._size, random)
        state = tree_map(lambda new, old: tf.where(expand_like(first, new), new, old), fresh, moved)
        reward = tf.where(first, 0.0, tf.cast(reward, tf.float32))
        return self._arrive(state, reward, terminated & ~first, age)

    def packed_step(self, action: Tensor) -> Packed:
        return self.step(action).packed()

    def _arrive(self, state: Any, reward: Tensor, terminal: Tensor, age: Tensor) -> Step:
        last = terminal | (age >= self._time_limit)
        tree_map(lambda variable, value: variable.assign(value), self._state, state)
        self._age.assign(tf.where(last, tf.constant(-1, tf.int64), age))
        seen = self._env.observe(state)
        observation = {
            f.name: tf.ensure_shape(tf.cast(f.read(seen, {}), f.dtype), [self._size, *f.shape])
            for f in self._spaces.fields
        }
        return Step(observation, reward, age == 0, last, terminal)

    def get_state(self) -> dict[str, Array]:
        return {}

    def rejoin(self, step: Step, saved: Mapping[str, Array]) -> bool:
        ours = {name: tuple(variable.shape) for name, variable in self.variables.items()}
        if ours != {name: np.shape(value) for name, value in saved.items()}:
            return False
        for name, variable in self.variables.items():
            variable.assign(saved[name])
        return True

    def abandon(self) -> None:
        self._age.assign(-tf.ones_like(self._age))

    def render(self) -> Array | None:
        with silenced():  # SDL complains when there is no display.
            return self._env.draw(take(tree_map(lambda v: v.numpy(), self._state), 0))

    def drain_info(self) -> dict[str, float]:
        return {}
