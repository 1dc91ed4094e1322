"""Tiny envs with known answers. Tests name them as `tests.toys:Name`."""

import ctypes
import os
import subprocess
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import tfagents_lite
from tfagents_lite.core.lazy import keras, tf


class Toy(gym.Env):
    """Counts its steps, and is cut off after `limit` of them."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)
    action_space = spaces.Discrete(2)
    limit = 5

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), self.info()

    def step(self, action):
        assert self.action_space.contains(action), action
        reward = self.pay(action)
        self.t += 1
        return self.observe(), reward, self.ended(), self.t >= self.limit, self.info()

    def observe(self):
        return np.ones(1, np.float32)

    def pay(self, action):
        return 1

    def ended(self):
        return False

    def info(self):
        return {}


class Counter(Toy):
    """Shows 0, 1, 2, 3, and pays what it then shows."""

    limit = 3

    def __init__(self, terminates=False, box=False):
        self.terminates = terminates
        if box:
            self.action_space = spaces.Box(-1, 1, (1,))

    def observe(self):
        return np.array([self.t], np.float64)

    def pay(self, action):
        return np.float64(self.t + 1)

    def ended(self):
        return np.bool_(self.terminates and self.t == 3)

    def info(self):
        return {"depth": self.t, "nested": {"flag": True}, "word": "skipped"}


class PaysForMinusOne(Toy):
    """Action 1 would pay most, and is masked. The best return, at gamma 0.9, is 10."""

    action_space = spaces.Discrete(3, start=-1)

    def pay(self, action):
        assert action != 1, "a masked action was taken"
        return float(action == -1)

    def info(self):
        return {"action_mask": np.array([1, 1, 0], np.int8)}


class BestAtFourTwo(Toy):
    action_space = spaces.Box(np.array([0.0, -1]), np.array([5.0, 3]), dtype=np.float64)

    def pay(self, action):
        assert action.dtype == np.float64
        return 1 - 0.25 * np.sum((action - [4, 2]) ** 2)


class Echo(Toy):
    """Shows a number at first, and two steps later charges for the action's distance from it."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.Box(-2, 2, (1,))

    def observe(self):
        if self.t == 0:
            self.number = self.np_random.uniform(-1, 1)
        return np.float32([self.number * (self.t == 0), self.t])

    def pay(self, action):
        return -abs(action[0] - self.number) * (self.t == 2)

    def ended(self):
        return self.t == 3


class Choices(Toy):
    """Pays for one particular action of any space."""

    def __init__(self, kind):
        self.action_space, self.best = {
            "MultiDiscrete": (spaces.MultiDiscrete([2, 4], start=[1, -2]), [2, -1]),
            "MultiBinary": (spaces.MultiBinary(3), [1, 0, 1]),
            "Unbounded": (spaces.Box(-np.inf, np.inf, (2,)), [1.5, -2]),
        }[kind]

    def pay(self, action):
        return -np.abs(action - self.best).sum()


class Everything(Toy):
    """Every kind of observation at once, drawn at random, in episodes of random length."""

    limit = 9

    def __init__(self, box=False):
        inner = spaces.Tuple([spaces.Discrete(3, start=5), spaces.MultiBinary(2)])
        self.observation_space = spaces.Dict(
            far=spaces.Box(990, 1010, (2,), np.float64),
            grid=spaces.Box(0, 9, (5, 5, 2), np.uint8),
            image=spaces.Box(0, 255, (2, 36, 36), np.uint8),
            pair=spaces.Dict(inner=inner, dice=spaces.MultiDiscrete([2, 6])),
            mission=spaces.Text(5),
        )
        if not box:
            entries = dict(self.observation_space.spaces, action_mask=spaces.MultiBinary(3))
            self.observation_space = spaces.Dict(**entries)
        self.action_space = spaces.Box(0, 5, (2, 1)) if box else spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return super().reset(seed=seed)

    def observe(self):
        self.seen = self.observation_space.sample()
        if "action_mask" in self.seen:
            self.seen["action_mask"][self.np_random.integers(3)] = 1
        return self.seen

    def pay(self, action):
        assert np.ndim(action) or self.seen["action_mask"][action + 1], "a masked action was taken"
        return float(np.sum(action)) * self.np_random.integers(2)

    def ended(self):
        return self.np_random.random() < 0.1


class Spot(Toy):
    """A small, dim spot on a bright and busy background. It pays to name the side that it is on."""

    observation_space = spaces.Box(0, 255, (40, 40, 3), np.uint8)
    background = np.random.default_rng(0).integers(120, 200, (40, 40, 3), np.uint8)

    def __init__(self, box=False):
        self.action_space = spaces.Box(-1, 1, (1,)) if box else spaces.Discrete(2)

    def observe(self):
        self.side, picture = self.np_random.integers(2), self.background.copy()
        column = 4 + 28 * self.side + self.np_random.integers(2)
        picture[37:, column : column + 3] += 50
        return picture

    def pay(self, action):
        return float((np.sum(action) > 0) == self.side)


class TwoPeaks(Toy):
    """One step that pays -4 with probability 0.3, and else 4."""

    def pay(self, action):
        return -4 if self.np_random.random() < 0.3 else 4

    def ended(self):
        return True


class Shaped(Toy):
    def __init__(self, shape, dtype="uint8", high=255):
        self.observation_space = spaces.Box(0, high, shape, dtype)

    def observe(self):
        return self.observation_space.sample()


class Faulty(Toy):
    """Goes wrong at step 50 of an episode."""

    limit = 100

    def __init__(self, fault):
        self.fault = fault

    def pay(self, action):
        if self.t == 49 and self.fault == "raise":
            raise KeyError("the env's own bug")
        if self.t >= 49 and self.fault == "slow":
            time.sleep(0.5)
        return {"nan": np.nan, "huge": 1e30}.get(self.fault, 1) if self.t == 49 else 1

    def observe(self):
        return np.ones(2 if self.t == 50 and self.fault == "shape" else 1, np.float32)


class CompiledFault(tfagents_lite.CompiledEnv):
    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def initial(self, batch, random):
        return tf.zeros([batch, 1])

    def transition(self, state, action, random):
        return state + 1, tf.where(state[:, 0] == 49, np.nan, 1.0), state[:, 0] < 0


class Endless(Toy):
    limit = np.inf


class ShortOrLong(Toy):
    """Every other instance has episodes of 1 step, and the rest of 100."""

    made = 0

    def __init__(self):
        ShortOrLong.made += 1
        self.limit = 1 if ShortOrLong.made % 2 else 100


class Unseedable(Toy):
    limit = 50

    def observe(self):
        return np.frombuffer(os.urandom(4), np.uint32).astype(np.float32) / 2**32


class OldReset(Toy):
    def reset(self):
        return np.ones(1)


class OldStep(Toy):
    def step(self, action):
        return np.ones(1), 0.0, False, {}


def dropout_torso(shape):
    layers = [keras.layers.Dense(7), keras.layers.Dropout(0.3), keras.layers.BatchNormalization()]
    return keras.Sequential([keras.Input(shape), *layers])


class Hanging(Toy):
    """After some steps it makes the file `sign`, and never returns."""

    def __init__(self, how, sign):
        self.how, self.sign, self.steps = how, Path(sign), 0

    def pay(self, action):
        self.steps += 1
        if self.steps > 30 and self.how == "program":
            helper = subprocess.Popen(["sleep", "600"])
            self.sign.touch()
            helper.wait()
        elif self.steps > 30:
            self.sign.touch()
            if self.how == "native":  # No signal ends the wait for a lock that we hold.
                libc, lock = ctypes.CDLL(None), ctypes.create_string_buffer(64)
                libc.pthread_mutex_lock(lock), libc.pthread_mutex_lock(lock)
            time.sleep(600)
        return 1


class Camera(Toy):
    """A 100x120 picture whose brighter half names the action that pays."""

    observation_space = spaces.Box(0, 255, (100, 120, 3), np.uint8)

    def observe(self):
        self.side = int(self.np_random.integers(2))
        picture = np.zeros((100, 120, 3), np.uint8) + self.np_random.integers(60, dtype=np.uint8)
        picture[:, 60 * self.side : 60 * self.side + 60] += 150
        return picture

    def pay(self, action):
        return float(action == self.side)


class Lookalikes(Toy):
    """Entries that look like an action mask and like a picture, and a method that is no mask."""

    observation_space = spaces.Dict(
        mask=spaces.MultiBinary(2),
        heat=spaces.Box(0, 50, (36, 37)),
        level=spaces.Box(0, 255, (2,), np.uint8),
    )

    def observe(self):
        level = np.uint8([self.t, 200])
        return dict(mask=np.int8([0, 0]), heat=np.full((36, 37), self.t, "f4"), level=level)

    def action_masks(self):
        return "not a mask"


class Offers(Toy):
    """Each step offers a sum from 0 to 1. Taking it costs `unit`, and luck adds to every reward."""

    observation_space, limit = spaces.Box(0, 1, (1,), np.float32), 20

    def __init__(self, unit=1.0):
        self.unit, self.taken = unit, 0

    def observe(self):
        self.offer = self.np_random.random(1, np.float32)
        return self.offer

    def pay(self, action):
        self.taken = int(action)
        return self.taken * float(self.offer[0]) + self.np_random.normal(0, 0.2)

    def info(self):
        return {"cost": self.unit * self.taken}


def take_small_offers(observation):
    """Earns 0.4 in an episode of `Offers`, at a cost of 4. The best at that cost earns 3.6."""
    return int(observation[0] < 0.2)
