"""The bit-flipping task of Andrychowicz et al. 2017, which no agent solves without hindsight."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np

from tfagents_lite.core.types import Array


class BitFlip(gym.Env):
    """Each action flips one bit. The reward is -1 per step until the bits match the goal.

    Args:
        bits: The number of bits, which is also the time limit in steps.
    """

    def __init__(self, bits: int = 20) -> None:
        row = gym.spaces.MultiBinary(bits)
        self.observation_space = gym.spaces.Dict(achieved_goal=row, desired_goal=row)
        self.action_space, self._size = gym.spaces.Discrete(bits), bits

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._bits = self._goal = self.np_random.integers(2, size=self._size, dtype=np.int8)
        while (self._bits == self._goal).all():
            self._bits = self.np_random.integers(2, size=self._size, dtype=np.int8)
        self._age = 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._bits[action] ^= 1
        self._age += 1
        done = bool(self.compute_terminated(self._bits, self._goal, {}))
        return self._observe(), done - 1.0, done, self._age == self._size, {"is_success": done}

    def compute_terminated(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Array:
        return (achieved_goal == desired_goal).all(-1)

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Array:
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def _observe(self) -> dict[str, Array]:
        return {"achieved_goal": self._bits.copy(), "desired_goal": self._goal.copy()}
