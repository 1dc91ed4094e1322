"""Compiled versions of Gymnasium's classic control tasks, from their equations of motion."""

from __future__ import annotations

import math
from typing import Any

import gymnasium as gym
import numpy as np

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Array, Tensor
from tfagents_lite.envs.compiled import CompiledEnv, Random


class _ClassicControl(CompiledEnv):
    """Reuses a Gymnasium env's spaces and rendering. A state is one float32 vector."""

    gym_id: str

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(render_mode)
        self._gym_env: Any = gym.make(self.gym_id, render_mode="rgb_array").unwrapped
        self.observation_space = self._gym_env.observation_space
        self.action_space = self._gym_env.action_space
        self.metadata = self._gym_env.metadata | {"render_modes": ["rgb_array"]}

    def draw(self, state: Any) -> Array:
        self._gym_env.state, self._gym_env.last_u = state.astype(float), None
        return self._gym_env.render()

    def close(self) -> None:
        self._gym_env.close()


def _wrapped(angle: Tensor) -> Tensor:
    return (angle + math.pi) % (2 * math.pi) - math.pi


def _push(action: Tensor) -> Tensor:
    """-1, 0 or 1 for the actions 0, 1 and 2."""
    return tf.cast(action, tf.float32) - 1


class CartPole(_ClassicControl):
    """The frictionless cart-pole of Barto, Sutton and Anderson 1983, in Euler steps of 0.02 s."""

    gym_id = "CartPole-v1"

    def initial(self, batch: int, random: Random) -> Tensor:
        return random.uniform([batch, 4], -0.05, 0.05)

    def transition(self, state: Any, action: Tensor, random: Random) -> tuple[Any, Tensor, Tensor]:
        pole, both, half_length = 0.1, 1.1, 0.5  # kg, kg, m
        _, speed, angle, spin = tf.unstack(state, axis=1)
        sin, cos = tf.sin(angle), tf.cos(angle)
        shove = (tf.where(action == 1, 10.0, -10.0) + pole * half_length * spin**2 * sin) / both
        turn = (9.8 * sin - cos * shove) / (half_length * (4 / 3 - pole * cos**2 / both))
        slide = shove - pole * half_length * turn * cos / both
        state += 0.02 * tf.stack([speed, slide, spin, turn], 1)
        fallen = (tf.abs(state[:, 0]) > 2.4) | (tf.abs(state[:, 2]) > math.radians(12))
        return state, tf.ones_like(speed), fallen


class Pendulum(_ClassicControl):
    """A uniform rod of 1 kg and 1 m under a gravity of 10, upright at angle 0."""

    gym_id = "Pendulum-v1"

    def initial(self, batch: int, random: Random) -> Tensor:
        return random.uniform([batch, 2], -1.0, 1.0) * [math.pi, 1.0]

    def transition(self, state: Any, action: Tensor, random: Random) -> tuple[Any, Tensor, Tensor]:
        angle, spin = tf.unstack(state, axis=1)
        torque = tf.clip_by_value(action[:, 0], -2.0, 2.0)
        cost = _wrapped(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        spin = tf.clip_by_value(spin + 0.05 * (15 * tf.sin(angle) + 3 * torque), -8.0, 8.0)
        return tf.stack([angle + 0.05 * spin, spin], 1), -cost, tf.zeros_like(cost, tf.bool)

    def observe(self, state: Any) -> Tensor:
        angle, spin = tf.unstack(state, axis=1)
        return tf.stack([tf.cos(angle), tf.sin(angle), spin], 1)


class Acrobot(_ClassicControl):
    """Sutton and Barto's two links of unit mass, length and inertia, by RK4 steps of 0.2 s."""

    gym_id = "Acrobot-v1"

    def initial(self, batch: int, random: Random) -> Tensor:
        return random.uniform([batch, 4], -0.1, 0.1)

    @staticmethod
    def _rates(state: Tensor, torque: Tensor) -> Tensor:
        upper, lower, upper_spin, lower_spin = tf.unstack(state, axis=1)
        whole, coupling = 3.5 + tf.cos(lower), 1.25 + 0.5 * tf.cos(lower)  # Mass matrix terms.
        swing = 0.5 * tf.sin(lower)
        on_lower = 4.9 * tf.sin(upper + lower)
        on_upper = (
            on_lower + 14.7 * tf.sin(upper) - swing * lower_spin * (lower_spin + 2 * upper_spin)
        )
        drive = torque + coupling / whole * on_upper - swing * upper_spin**2 - on_lower
        lower_turn = drive / (1.25 - coupling**2 / whole)
        upper_turn = -(coupling * lower_turn + on_upper) / whole
        return tf.stack([upper_spin, lower_spin, upper_turn, lower_turn], 1)

    def transition(self, state: Any, action: Tensor, random: Random) -> tuple[Any, Tensor, Tensor]:
        slopes = [self._rates(state, _push(action))]
        for seconds in (0.1, 0.1, 0.2):
            slopes.append(self._rates(state + seconds * slopes[-1], _push(action)))
        state += 0.2 / 6 * (slopes[0] + 2 * slopes[1] + 2 * slopes[2] + slopes[3])
        fastest = np.array([4, 9], np.float32) * math.pi
        state = tf.concat(
            [_wrapped(state[:, :2]), tf.clip_by_value(state[:, 2:], -fastest, fastest)], 1
        )
        high = -tf.cos(state[:, 0]) - tf.cos(state[:, 0] + state[:, 1]) > 1
        return state, tf.where(high, 0.0, -1.0), high

    def observe(self, state: Any) -> Tensor:
        upper, lower, *spins = tf.unstack(state, axis=1)
        return tf.stack([tf.cos(upper), tf.sin(upper), tf.cos(lower), tf.sin(lower), *spins], 1)


class MountainCar(_ClassicControl):
    """The mountain car task of Moore 1990."""

    gym_id = "MountainCar-v0"

    def initial(self, batch: int, random: Random) -> Tensor:
        return tf.stack([random.uniform([batch], -0.6, -0.4), tf.zeros([batch])], 1)

    def transition(self, state: Any, action: Tensor, random: Random) -> tuple[Any, Tensor, Tensor]:
        place, speed = tf.unstack(state, axis=1)
        speed = tf.clip_by_value(
            speed + 0.001 * _push(action) - 0.0025 * tf.cos(3 * place), -0.07, 0.07
        )
        place = tf.clip_by_value(place + speed, -1.2, 0.6)
        speed = tf.where(place <= -1.2, tf.nn.relu(speed), speed)
        return tf.stack([place, speed], 1), -tf.ones_like(place), (place >= 0.5) & (speed >= 0)
