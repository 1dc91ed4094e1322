import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import tfagents_lite as tl
from tests.helpers import small
from tests.toys import Toy
from tfagents_lite.core.config import Config
from tfagents_lite.core.describing import describe
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Step, Unroll
from tfagents_lite.distribute.replicas import Replicas
from tfagents_lite.networks.inputs import ObservationEncoder
from tfagents_lite.networks.moments import RunningMeanStd
from tfagents_lite.networks.rewards import RewardNormalizer

SAMPLE = np.random.default_rng(0).normal(size=(64, 1))


@given(st.floats(-9, 9), st.floats(-100, 100))
def test_standardized_values_are_the_same_in_any_units(exponent, offset):
    moments, x = RunningMeanStd((1,)), np.float32((SAMPLE + offset) * 10**exponent)
    for part in np.split(x, [1, 2, 40]):
        moments.update(part, 1.0, lambda sums: sums)
    assert_allclose(moments.standardize(x), (SAMPLE - SAMPLE.mean()) / SAMPLE.std(), atol=1e-3)


def test_an_entry_that_has_never_varied_is_ignored():
    moments = RunningMeanStd((2,))
    assert not moments.standardize([5.0, 5.0]).numpy().any()
    moments.update(np.float32([[7, 0], [7, 2]]), 1.0, lambda sums: sums)
    assert_allclose(moments.standardize([8.0, 3.0]), [0, 2])


@pytest.mark.parametrize(("dtype", "spread"), [(np.float32, 1), (np.uint8, 0.29)])
def test_an_image_is_standardized_unless_it_is_of_bytes(dtype, spread):
    space = gym.spaces.Box(0, 255 if dtype == np.uint8 else 1e6, (40, 40, 3), dtype, seed=0)
    spaces = describe(space, gym.spaces.Discrete(2), {})
    inputs = ObservationEncoder(spaces, Config(normalize_observations=True), {})
    inputs.update(seen := {"observation": space.sample()[None]}, Replicas())
    assert np.std(inputs(seen)["observation"]) == pytest.approx(spread, abs=0.01)


def followed(rewards, ends=(), terminal=False):
    """A normalizer that has seen one env's rewards, and those steps."""
    last = np.isin(np.arange(len(rewards) + 1), ends)[:, None]
    steps = Step({}, np.float32([0, *rewards])[:, None], np.roll(last, 1), last, last & terminal)
    normalizer = RewardNormalizer(Config(normalize_returns=True, gamma=0.5))
    steps = tf.nest.map_structure(tf.constant, steps)
    normalizer.update(Unroll(steps, {}, ()), tf.Variable([0.0]), Replicas())
    return normalizer, steps


@pytest.mark.parametrize(("terminal", "returns"), [(True, [-8, 4, 8]), (False, [-8, 4, 10])])
def test_returns_run_through_a_time_limit_and_not_through_an_ending(terminal, returns):
    normalizer, _ = followed([-8, 8, 99, 8], ends=[2], terminal=terminal)
    assert float(normalizer.to_env(1.0)) == pytest.approx(np.std(returns))
    ends = [float(normalizer.to_env(x)) for x in normalizer.return_range()]
    assert ends == pytest.approx([-8, returns[-1]])


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_a_rare_large_reward_keeps_its_worth_beside_the_small_ones(unit):
    normalizer, steps = followed([unit] * 400 + [1000 * unit])
    reward = normalizer.transitions(steps).reward.numpy().ravel()
    assert reward[-1] / reward[0] == pytest.approx(1000)
    assert reward[-1] == pytest.approx(5, rel=0.01)


def test_every_agents_automatic_preset_normalizes_and_a_users_too():
    class Mine(tl.agents.A2C):
        presets = {}  # noqa: RUF012

    for preset, expected in (("auto", True), ("none", False)):
        config = small(Mine, Toy, preset=preset).config
        assert config.normalize_observations == config.normalize_returns == expected
