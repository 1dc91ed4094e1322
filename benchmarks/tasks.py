"""Tasks whose best policy is known, and an opponent for Connect Four. No preset knows them."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import tfagents_lite as tl
from tfagents_lite.core.lazy import tf


class _Rounds(gym.Env):
    """Ten rounds, each of which is drawn anew."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._round = 0
        return self._draw(), {}

    def step(self, action: Any) -> Any:
        reward, self._round = self._pay(action), self._round + 1
        return self._draw(), float(reward), False, self._round == 10, {}


class Orders(_Rounds):
    """Choose one of four suppliers, and how much to order. A unit that is in demand sells for 5."""

    observation_space = spaces.Dict(demand=spaces.Box(5, 45, (1,)), prices=spaces.Box(1, 3, (4,)))
    action_space = spaces.Tuple([spaces.Discrete(4), spaces.Box(0, 50, (1,))])

    def _draw(self) -> Any:
        draw = self.np_random.uniform
        self._seen = {"demand": np.float32(draw(5, 45, 1)), "prices": np.float32(draw(1, 3, 4))}
        return self._seen

    def _pay(self, action: Any) -> float:
        supplier, (amount,) = action
        return 5 * min(amount, self._seen["demand"][0]) - self._seen["prices"][supplier] * amount

    @staticmethod
    def best(seen: Any) -> Any:
        return seen["prices"].argmin(), seen["demand"]


class Jobs(_Rounds):
    """Each of three machines takes one of five jobs, and earns its worth. Some are not open to it,
    which only `action_masks` tells, and taking one of those is an error."""

    observation_space = spaces.Box(0, 1, (15,))
    action_space = spaces.MultiDiscrete([5, 5, 5])

    def _draw(self) -> Any:
        self._worth = self.np_random.random((3, 5), np.float32)
        self._open = self.np_random.random((3, 5)) < 0.5
        self._open[range(3), self.np_random.integers(5, size=3)] = True
        return self._worth.ravel()

    def action_masks(self) -> Any:
        return self._open.ravel()

    def _pay(self, action: Any) -> float:
        if not self._open[range(3), action].all():
            raise ValueError(f"{action} is masked")
        return self._worth[range(3), action].sum()

    @staticmethod
    def best(seen: Any, info: Any) -> Any:
        return np.where(info["action_mask"], seen, -1).reshape(3, 5).argmax(1)


class Cue(tl.CompiledEnv):
    """The first number names the action that pays 1, and the others are pure noise. An episode ends
    after ten steps, which no number shows.

    Args:
        noisy_inputs: How many numbers are noise.
        reward_noise: The deviation of the noise in each reward.
        box: Whether the action is a Box, whose sign is then the answer.
    """

    def __init__(self, noisy_inputs: int = 4, reward_noise: float = 0.0, box: bool = False) -> None:
        super().__init__()
        self._noisy_inputs, self._reward_noise, self._box = noisy_inputs, reward_noise, box
        self.observation_space = spaces.Box(-np.inf, np.inf, (1 + noisy_inputs,), np.float32)
        self.action_space = spaces.Box(-1, 1, (1,)) if box else spaces.Discrete(2)

    def _draw(self, batch: int, random: Any) -> Any:
        cue = tf.cast(random.integers([batch, 1], 2), tf.float32)
        return tf.concat([cue, random.normal([batch, self._noisy_inputs])], 1)

    def initial(self, batch: int, random: Any) -> Any:
        return self._draw(batch, random), tf.zeros([batch], tf.int64)

    def transition(self, state: Any, action: Any, random: Any) -> Any:
        seen, time = state
        answer = tf.cast(action[:, 0] > 0 if self._box else action, tf.float32)
        reward = tf.cast(answer == seen[:, 0], tf.float32)
        reward += self._reward_noise * random.normal(time.shape)
        return (self._draw(time.shape[0], random), time + 1), reward, time == 9

    def observe(self, state: Any) -> Any:
        return state[0]


class Offers(_Rounds):
    """One of three offers pays a noisy sum of 12 numbers, each of which matters a little."""

    observation_space = spaces.Box(-np.inf, np.inf, (12,))
    action_space = spaces.Discrete(3)
    _WORTH = np.random.default_rng(0).normal(size=(3, 12)) / 12**0.5

    def __init__(self, reward_noise: float = 1.0) -> None:
        self._reward_noise = reward_noise

    def _draw(self) -> Any:
        self._seen = np.float32(self.np_random.normal(size=12))
        return self._seen

    def _pay(self, action: Any) -> float:
        return self._WORTH[action] @ self._seen + self._reward_noise * self.np_random.normal()

    @classmethod
    def best(cls, seen: Any) -> Any:
        return (cls._WORTH @ seen).argmax()


_FOURS = np.array(
    [
        [7 * (row + i * down) + column + i * right for i in range(4)]
        for down, right in ((0, 1), (1, 0), (1, 1), (1, -1))
        for row in range(6 - 3 * down)
        for column in range(7)
        if 0 <= column + 3 * right < 7
    ]
)
_luck = np.random.default_rng(0)


def takes_and_blocks(seen: Any) -> int:
    """In Connect Four: takes a win in one, or else blocks one, or else moves at random."""
    board, legal = seen["observation"], np.flatnonzero(seen["action_mask"])
    landing = 7 * (5 - board.sum((0, 2))) + np.arange(7)
    for player in (0, 1):
        nearly = _FOURS[board[..., player].ravel()[_FOURS].sum(1) == 3]
        if (urgent := legal[np.isin(landing[legal], nearly)]).size:
            return int(_luck.choice(urgent))
    return int(_luck.choice(legal))
