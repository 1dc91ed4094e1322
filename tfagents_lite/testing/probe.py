"""The env that the contract test uses, unless it is given another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from tfagents_lite.core.actions import Actions
from tfagents_lite.core.types import Array


class Probe(gym.Env):
    """Short episodes of random numbers, which end both by termination and by a time limit.

    Args:
        kind: The kind of action space.
        units: Scale factors for the three observation entries, and then for the reward.
    """

    def __init__(self, kind: str = "Discrete", units: Sequence[float] = (1, 1, 1, 1)) -> None:
        self._factors, self._pay = np.array(units[:3], np.float32), units[3]
        self.observation_space = gym.spaces.Box(-5 * self._factors, 5 * self._factors)
        self.action_space = {
            "Discrete": gym.spaces.Discrete(3, start=-1),
            "MultiDiscrete": gym.spaces.MultiDiscrete([2, 3]),
            "MultiBinary": gym.spaces.MultiBinary(2),
            "Box": gym.spaces.Box(0, 5, (2,), np.float32),
            "Tuple": gym.spaces.Tuple([gym.spaces.Discrete(3), gym.spaces.Box(0, 5, (2,))]),
            "Dict": gym.spaces.Dict(a=gym.spaces.MultiDiscrete([2, 3]), b=gym.spaces.Box(0, 5)),
        }[kind]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._age = 0
        return self._draw(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self.action_space.contains(action):
            raise ValueError(f"{action!r} is not in {self.action_space}")
        self._age += 1
        reward = float(Actions.of(self.action_space).flat(action).sum() + self.np_random.normal())
        return (
            self._draw(),
            self._pay * reward,
            bool(self.np_random.random() < 0.15),
            self._age == 4,
            {},
        )

    def _draw(self) -> Array:
        return self._factors * self.np_random.uniform(-5, 5, 3).astype(np.float32)
