"""The presets for pictures, and what they do to a picture."""

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose

import tfagents_lite as tl
from tests.helpers import build, resolve
from tfagents_lite.core.config import Config
from tfagents_lite.core.describing import describe
from tfagents_lite.core.lazy import keras
from tfagents_lite.distribute.replicas import Replicas
from tfagents_lite.networks.inputs import ObservationEncoder

SPOT = "tests.toys:Spot"
REPLAYING = dict(total_steps=2500, warmup_steps=300)
BUDGETS = {
    "a2c": dict(total_steps=6000),
    "acer": dict(total_steps=3000, warmup_steps=300),
    "dqn": dict(REPLAYING, total_steps=6000),
    "drqn": dict(REPLAYING, total_steps=4000),
    "impala": dict(total_steps=8000),
    "ppo": dict(total_steps=4000),
    "pqn": dict(total_steps=12_000),
    "sac": dict(REPLAYING, total_steps=1200, env_kwargs={"box": True}),
    "unreal": dict(total_steps=16_000),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", BUDGETS)
@pytest.mark.cases_in_ci("ppo", "dqn")
def test_the_preset_finds_a_dim_spot_on_a_busy_background(name):
    agent = getattr(tl.agents, name.upper())(SPOT, gamma=0.0, eval_episodes=0, **BUDGETS[name])
    agent.fit(verbose=0)
    assert agent.evaluate(episodes=20).mean_return > 4.7  # Of 5. Guessing gives 2.5.


@pytest.mark.parametrize("side", [36, 41, 84])
def test_the_light_torso_sees_every_corner(side):
    shape = {"shape": (side, side, 3)}
    (layers,) = build("a2c", "tests.toys:Shaped", env_kwargs=shape).agent.network.torso.convolutions
    pictures = np.zeros((4, side, side, 3), np.float32)
    pictures[range(4), [0, 0, -1, -1], [0, -1, 0, -1]] = 1
    assert layers.weights[0].shape == (6, 6, 3, 32)
    assert np.any(layers(pictures), (1, 2, 3)).all()


def test_a_users_own_model_gets_pictures_as_they_are_unless_they_ask():
    model = keras.Sequential([keras.layers.Flatten()])
    assert resolve("dqn", SPOT)[0].config.center_images
    assert not resolve("dqn", SPOT, network=model)[0].config.center_images
    assert resolve("dqn", SPOT, network=model, center_images=True)[0].config.center_images


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (dict(flicker=0.5), [-0.4, 0, 0.4]),
        ({}, [0, -0.8, 0.8]),  # A picture may be black in earnest.
    ],
)
def test_a_frame_that_flicker_blanked_is_not_centred_nor_part_of_the_mean(options, expected):
    spaces = describe(gym.spaces.Box(0, 255, (36, 36, 1), np.uint8), gym.spaces.Discrete(2), {})
    inputs = ObservationEncoder(spaces, Config(center_images=True, **options), {})
    seen = {"observation": np.uint8([51, 0, 102]).repeat(36 * 36).reshape(3, 36, 36, 1)}
    inputs.update(seen, Replicas())
    assert_allclose(inputs(seen)["observation"][:, 0, 0, 0], expected, atol=1e-6)
