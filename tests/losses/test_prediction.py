import numpy as np
import pytest

from tests.helpers import gradients
from tfagents_lite.losses.prediction import gaussian_error, prediction_error


def test_numbers_have_a_squared_error_and_categories_a_cross_entropy():
    assert prediction_error(np.float32([[1, 2]]), np.float32([[0, 4]])).numpy() == [5]
    logits, codes = np.log(np.float32([[1, 3, 1, 1, 2]])), np.float32([[0, 1, 1, 0, 0]])
    assert prediction_error(logits, codes, (2, 3)).numpy() == pytest.approx(-np.log(3 / 4 * 1 / 4))


def test_the_gaussian_error_weighs_by_a_deviation_that_passes_no_gradient():
    mean, noise, target = [[3.0]], [[np.log(4.0)]], [[0.0]]  # The floor hardly moves this variance.
    value = gaussian_error(*np.float32([mean, noise, target]))
    assert value.numpy() == pytest.approx(2 * (9 / 4 + np.log(4)), rel=1e-3)
    by_mean, by_noise, _ = gradients(gaussian_error, mean, noise, target)
    assert (by_mean.item(), by_noise.item()) == pytest.approx((3, 2 * (1 - 9 / 4)), rel=3e-3)


def test_an_exact_entry_has_a_bounded_weight():
    by_mean, *_ = gradients(gaussian_error, [[1.0]], [[-50.0]], [[0.0]])
    assert by_mean.item() == pytest.approx(2 * np.exp(3), rel=1e-4)
