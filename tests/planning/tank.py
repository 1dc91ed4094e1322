"""A small control problem with weather, a cost and a known best policy."""

import numpy as np
from gymnasium import spaces

from tests.toys import Toy
from tfagents_lite.core.lazy import tf


class Tank(Toy):
    """A pump moves the level by its action, and the reward is the level. Above 2 it spills, at a
    cost. The rain is random and changes nothing, and the shift alternates."""

    observation_space = spaces.Dict(
        level=spaces.Box(-9, 9, (1,)), rain=spaces.Box(-9, 9, (1,)), shift=spaces.Discrete(2)
    )
    action_space = spaces.Box(-0.5, 0.5, (1,))
    limit = 12

    def observe(self):
        if self.t == 0:
            self.level = self.np_random.uniform(0, 1)
        rain = self.np_random.uniform(-1, 1)
        return {"level": np.float32([self.level]), "rain": np.float32([rain]), "shift": self.t % 2}

    def pay(self, action):
        self.level = float(np.clip(self.level + action[0], 0, 3))
        return self.level

    def info(self):
        return {"cost": float(self.level > 2)}


def hold_at_one(observation):
    return np.clip(1 - observation["level"], -0.5, 0.5)


def moved(observation, action):
    level = tf.clip_by_value(observation["level"] + action, 0, 3)
    return {"level": level, "shift": 1 - observation["shift"]}


def paid(observation, action, following):
    return following["level"]


def spilt(observation, action, following):
    return following["level"][:, 0] > 2
