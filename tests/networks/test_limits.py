"""The multipliers of limits on cost, and the rewards that agents learn from with them."""

import numpy as np
import pytest

from tfagents_lite import Step, Unroll
from tfagents_lite.core.config import Config
from tfagents_lite.core.lazy import tf
from tfagents_lite.distribute.replicas import Replicas
from tfagents_lite.networks.limits import CostLimits
from tfagents_lite.networks.rewards import RewardNormalizer

REWARDS = [1.0, 3.0, 1.0, 3.0]  # Their standard deviation is 1.


def episode(costs, terminal=False):
    """The last step of one episode, and a whole one of four steps."""
    first, last = np.arange(6) == 1, np.isin(np.arange(6), (0, 5))
    columns = np.float32([0, 0, *REWARDS]), first, last, last & terminal
    seen = {"costs": tf.constant(np.float32([0, 0, *costs])[:, None, None])}
    return Unroll(Step(seen, *(tf.constant(x[:, None]) for x in columns)), {}, ())


def controlled(limit, episodes, freedom=1.0):
    """Returns the estimate and the multiplier after each episode of a run of 240 steps."""
    limits, running, rows = CostLimits({"cost": limit}), tf.Variable(np.zeros((1, 1))), []
    for unroll in map(episode, episodes):
        limits.measure_units(unroll, unroll.after.reward, Replicas())
        row = limits.update(unroll, running, tf.constant(1 / 240), tf.constant(freedom), Replicas())
        rows.append([float(x) for x in row.values()])
    return np.array(rows).T


def test_the_first_step_of_the_controller_is_as_worked_out_by_hand():
    (estimate,), (multiplier,) = controlled(4, [[2, 0, 2, 2]])
    error = (6 - 0.98 * 4) / 4  # One episode has no spread, so the margin is the least.
    assert estimate == pytest.approx(6)
    # The episode is half a window. A usual cost is 2, and the rewards' deviation is 1.
    assert multiplier == pytest.approx((np.exp(error + 0.25 * 0.5 * error) - 0.05) / 2)


def test_it_rises_over_the_limit_and_falls_to_zero_under_it():
    over, under = [[1, 1, 1, 0]] * 5, [[0, 0, 0, 0]] * 60
    _, multipliers = controlled(1, over + under)
    assert (np.diff(multipliers[:5]) > 0).all() and multipliers[-1] == 0
    assert np.ptp(controlled(1, over, freedom=0.0)[1]) == 0, "a held policy winds nothing up"
    assert controlled(0, over)[1][-1] > controlled(0, over)[1][0], "a limit may be 0"


def test_costs_that_vary_between_episodes_get_a_wider_margin():
    steady, varied = [[1, 1, 0, 0]] * 40, [[1, 1, 1, 1], [0, 0, 0, 0]] * 20
    assert controlled(2.3, steady)[1][-1] < 1 < controlled(2.3, varied)[1][-1]


@pytest.mark.parametrize("unit", [1e-3, 1e4])
def test_the_penalty_is_the_same_in_any_unit(unit):
    costs = np.random.default_rng(0).poisson(1.0, (10, 4))
    usual, scaled = controlled(3, costs)[1], controlled(3 * unit, costs * unit)[1]
    np.testing.assert_allclose(scaled * unit, usual, rtol=1e-4)


def test_a_reward_loses_its_cost_times_the_multiplier():
    rewards, unroll = RewardNormalizer(Config(cost_limit=1)), episode([2, 0, 2, 2])
    rewards.update(unroll, tf.Variable([0.0]), Replicas())
    learned = rewards.transitions(unroll.steps).reward.numpy()[1:, 0]
    np.testing.assert_allclose(
        learned, np.subtract(REWARDS, 0.95 / 2 * np.array([2, 0, 2, 2])), 1e-5
    )


def test_centred_values_come_back_as_the_true_returns_also_after_a_termination():
    config = Config(normalize_returns=True, center_returns=True, gamma=0.5)
    rewards, unroll = RewardNormalizer(config), episode([0] * 4, terminal=True)
    rewards.update(unroll, tf.Variable([0.0]), Replicas())
    value = rewards.transitions(unroll.steps).reward.numpy()[1:, 0] @ 0.5 ** np.arange(4)
    assert float(rewards.to_env(value)) == pytest.approx(1 + 1.5 + 0.25 + 0.375)
    assert abs(value) < 0.5
