"""The statistics that standardize observations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfagents_lite.core.lazy import tf
from tfagents_lite.distribute.replicas import Replicas
from tfagents_lite.networks.statistics import ObservationStatistics


def fitted(values, batch):
    statistics, values = ObservationStatistics((1,)), np.reshape(values, (-1, 1))
    update = tf.function(lambda x: statistics.update(x, Replicas()), reduce_retracing=True)
    for start in range(0, len(values), batch):
        update(tf.constant(values[start : start + batch]))
    return statistics


def read(statistics, *values, dtype="float32"):
    return statistics.standardize(tf.constant(np.array(values, dtype)[:, None])).numpy().ravel()


@given(st.integers(0, 99), st.sampled_from([16, 50, 200]))
def test_without_outliers_they_are_the_mean_and_variance(seed, batch):
    values = np.float32(np.random.default_rng(seed).normal(7, 3, 200))
    expected = (np.float32([1, 9]) - values.mean()) / values.std()
    np.testing.assert_allclose(read(fitted(values, batch), 1, 9), expected, rtol=1e-4)


@pytest.mark.parametrize("outlier", [99999, -99999, 3e38])
@pytest.mark.parametrize(("place", "batch"), [(0, 1), (1, 1), (3, 500), (700, 4)])
def test_one_outlier_changes_little_wherever_it_comes(outlier, place, batch):
    values = np.float32(np.random.default_rng(0).integers(2, size=1000))
    values[place] = outlier
    statistics = fitted(values, batch)
    np.testing.assert_allclose(read(statistics, 0, 1), [-1, 1], atol=0.15)
    assert all(np.isfinite(x.numpy()).all() for x in statistics.variables.values())


def test_a_sensor_that_sticks_at_the_start_or_fails_now_and_then_is_survived():
    values = np.float32(np.random.default_rng(0).normal(size=4000))
    values[:5], values[1000::500] = -9999, 1e6 + np.arange(6)
    np.testing.assert_allclose(read(fitted(values, 8), -1, 1), [-1, 1], atol=0.2)


def test_a_real_change_of_scale_is_followed():
    random = np.random.default_rng(0)
    values = np.float32([*random.normal(0, 1, 2000), *random.normal(0, 1000, 2000)])
    assert read(fitted(values, 8), values.std())[0] == pytest.approx(1, abs=0.2)


def test_a_rare_flag_is_no_outlier():
    values = np.float32(np.arange(3000) % 500 == 1)
    zero, one = read(fitted(values, 8), 0, 1)
    assert abs(zero) < 0.1 and one == 10


def test_an_entry_that_starts_to_vary_late_fades_in():
    steady = [5.0] * 5000
    assert read(fitted(np.float32(steady), 100), 5.01) == 0
    assert 0 < read(fitted(np.float32(steady + [5.01] * 100), 100), 5.01) < 0.2
    assert read(fitted(np.float32(steady + [5.01] * 5000), 100), 5.01) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("dtype", ["float64", "int64"])
def test_wide_numbers_are_centred_before_they_are_narrowed(dtype):
    times = np.array(1_800_000_007 + 30 * (np.arange(100) % 2), dtype)
    np.testing.assert_allclose(read(fitted(times, 10), *times[:2], dtype=dtype), [-1, 1], atol=1e-5)
