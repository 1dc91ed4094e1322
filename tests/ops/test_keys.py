import numpy as np
import pytest

from tests.helpers import key
from tfagents_lite.core.lazy import tf
from tfagents_lite.ops import keys


def test_bits_are_splitmix64s():
    # The generator's published first output for seed 0.
    assert int(keys.key(0).numpy()) == 0xE220A8397B1DCDAF


def test_draws_have_the_right_distributions():
    uniform, normal = keys.uniform(key(), [50_000]).numpy(), keys.normal(key(1), [50_000]).numpy()
    assert 0 < uniform.min() < uniform.max() < 1
    assert (uniform.mean(), uniform.var()) == pytest.approx((1 / 2, 1 / 12), abs=0.005)
    assert (normal.mean(), normal.std()) == pytest.approx((0, 1), abs=0.015)
    counts = np.bincount(keys.integers(key(2), [30_000], 3))
    assert counts / 30_000 == pytest.approx([1 / 3] * 3, abs=0.01)
    drawn = keys.categorical(key(3), tf.math.log([[0.1, 0.6, 0.3]] * 30_000))
    assert np.bincount(drawn) / 30_000 == pytest.approx([0.1, 0.6, 0.3], abs=0.01)
    poisson = np.array([keys.poisson(key(i), 4.0) for i in range(600)])
    assert (poisson.mean(), poisson.var()) == pytest.approx((4, 4), abs=0.5)
    assert keys.poisson(key(), 0.0) == 0


def test_forks_are_independent():
    draws = [
        keys.uniform(k, [5000]) for k in (key(), keys.fold_in(key(), 0), keys.fold_in(key(), 1))
    ]
    assert np.abs(np.corrcoef(draws) - np.eye(3)).max() < 0.05


def test_permutations_hold_each_index_once_and_differ():
    orders = keys.permutations(key(), 2, 50).numpy()
    assert (np.sort(orders) == np.arange(50)).all()
    assert (orders[0] != orders[1]).any()


def test_xla_draws_what_eager_mode_draws():
    def draw(k):
        return keys.uniform(keys.fold_in(k, 3), [100])

    np.testing.assert_array_equal(tf.function(draw, jit_compile=True)(key()), draw(key()))
