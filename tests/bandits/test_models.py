"""The bandit's regression and its chances, against slow NumPy versions."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tfagents_lite.bandits import chances, regression


def rows(count, effect):
    """Three arms whose rewards share a slope, and differ by `effect` times another."""
    random = np.random.default_rng(0)
    x, arm = np.c_[np.ones(count), random.normal(size=(count, 2))], random.integers(3, size=count)
    reward = 5 + x[:, 1] + effect * (arm - 1) * x[:, 2] + random.normal(size=count)
    return x.astype("f"), reward.astype("f"), arm


def test_the_first_round_is_one_ridge_regression_on_shared_and_own_weights(monkeypatch):
    monkeypatch.setattr(regression, "ROUNDS", 1)
    x, reward, arm = rows(60, 1.0)
    found = regression.fit(regression.sums_by_group(x, reward, arm, 3))
    design = np.hstack([x, *(x * (arm == k)[:, None] for k in range(3))]).astype(float)
    own = 1 / (regression.FIRST_SHARE * np.array([1, 0.5, 0.5]))
    ridge = np.diag(np.concatenate([own * [1e-6, 1, 1], own, own, own]))
    weights = np.linalg.solve(design.T @ design + ridge, design.T @ reward).reshape(4, 3)
    np.testing.assert_allclose(found.weights, weights[0] + weights[1:], 1e-4)


def test_arms_differ_only_as_far_as_the_rewards_show():
    def spread(effect):
        found = regression.fit(regression.sums_by_group(*rows(3_000, effect), 3))
        assert float(found.noise) == pytest.approx(1, abs=0.1)
        return np.ptp(found.weights[:, 2])

    assert spread(0.0) < 0.15 and spread(1.0) == pytest.approx(2, abs=0.15)


def test_rows_of_no_group_are_left_out_of_the_squared_error():
    x, reward, arm = rows(20, 1.0)
    arm[:5], weights = -1, np.arange(9.0).reshape(3, 3)
    error = regression.squared_error(regression.sums_by_group(x, reward, arm, 3), weights)
    assert float(error) == pytest.approx(
        np.sum(((x * weights[arm]).sum(1) - reward)[5:] ** 2), 1e-5
    )


@given(seed=st.integers(0, 999), scale=st.sampled_from([1e-3, 1, 30]))
def test_thompsons_chances_are_those_of_drawing(seed, scale):
    random = np.random.default_rng(seed)
    means, deviations = random.normal(size=4), scale * random.uniform(0.3, 1, 4)
    allowed = np.append(random.random(3) < 0.7, True)
    draws = np.where(allowed, random.normal(means, deviations, (20_000, 4)), -np.inf)
    given = (tf.constant(x[None], tf.float32) for x in (means, deviations))
    found = chances.of_highest_draw(*given, tf.constant(allowed[None])).numpy()[0]
    np.testing.assert_allclose(found, np.bincount(draws.argmax(1), minlength=4) / 20_000, atol=0.03)
    assert found.sum() == pytest.approx(1) and not found[~allowed].any()
