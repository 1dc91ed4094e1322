"""`lite/Recall-v0`: a task that only a policy with memory can solve."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Tensor
from tfagents_lite.envs.compiled import CompiledEnv, Random


class Recall(CompiledEnv):
    """The first observation shows one of two cues. Naming it `delay` steps later pays 1.

    An observation is [cue 0, cue 1, answer now]. A random policy's mean return is 0.5.
    """

    metadata = {"render_modes": []}  # noqa: RUF012

    def __init__(self, delay: int = 10) -> None:
        super().__init__()
        self._delay = delay
        self.observation_space = gym.spaces.Box(0, 1, (3,), np.float32)
        self.action_space = gym.spaces.Discrete(2)

    def initial(self, batch: int, random: Random) -> Any:
        return random.integers([batch], 2), tf.zeros([batch], tf.int64)

    def transition(self, state: Any, action: Tensor, random: Random) -> tuple[Any, Tensor, Tensor]:
        cue, time = state
        asked = time == self._delay
        return (cue, time + 1), tf.cast(asked & (action == cue), tf.float32), asked

    def observe(self, state: Any) -> Tensor:
        cue, time = state
        lit = [(time == 0) & (cue == 0), (time == 0) & (cue == 1), time == self._delay]
        return tf.cast(tf.stack(lit, -1), tf.float32)
