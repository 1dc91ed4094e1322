import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.helpers import gradients
from tfagents_lite import UsageError, losses
from tfagents_lite.core.lazy import tf
from tfagents_lite.losses import auxiliary, distributional, policy, value


def f(x):
    return tf.constant(x, tf.float32)


def test_value_losses_by_hand():
    assert_allclose(value.squared_error(f([1, -2]), f([3, 1])), [4, 9])
    assert_allclose(value.huber(f([0.5, -3]), f([0, 0])), [0.125, 2.5])
    # The second prediction moved 2 from the old one, and only 0.5 of that counts.
    assert_allclose(
        value.clipped_squared_error(f([0.25, 2]), f([3, 3]), f([0, 0]), 0.5), [7.5625, 6.25]
    )


@pytest.mark.parametrize(
    "loss",
    [
        value.squared_error,
        value.huber,
        policy.policy_gradient,
        policy.follow,
        distributional.cross_entropy,
        lambda x, y: value.clipped_squared_error(x, y, y, 5.0),
        lambda x, y: policy.clipped_surrogate(x, y, 0.9),
        lambda x, y: distributional.quantile_loss(x, y, 1.0),
        lambda x, y: distributional.quantile_loss(x, y, 0.0),
    ],
)
def test_gradient_reaches_the_prediction_and_not_the_target(loss):
    prediction, target = gradients(loss, [0.5, 1.2], [0.9, 0.1])
    assert prediction.all()
    assert not target.any()


def test_policy_losses_by_hand():
    assert_allclose(policy.policy_gradient(f([-0.5]), f([2])), [1])
    ratio, advantage = [1.5, 1.5, 0.5, 0.5], [1, -1, 1, -1]
    assert_allclose(policy.clipped_surrogate(f(ratio), f(advantage), 0.2), [-1.2, 1.5, -0.5, 0.8])
    slope, _ = gradients(lambda r, a: policy.clipped_surrogate(r, a, 0.2), ratio, advantage)
    assert_allclose(slope, [0, 1, -1, 0])


def test_acer_direction_by_hand():
    # Ratios 8 and 2/9, V = 1.4, c = 2. Action 0: 2 * (3 - 1.4) / 0.8 + (1 - 2/8) * (1 - 1.4).
    probs, behaviour, q = f([0.8, 0.2]), f([0.1, 0.9]), f([1, 3])
    assert_allclose(
        policy.acer_direction(probs, behaviour, tf.constant(0), q, f(3), 2.0), [3.7, 0], atol=1e-5
    )
    # Action 1 is not truncated, and action 0 is still corrected for.
    found = policy.acer_direction(probs, behaviour, tf.constant(1), q, f(3), 2.0)
    assert_allclose(found, [-0.3, 2 / 9 * 1.6 / 0.2], atol=1e-5)


def test_acer_direction_is_unbiased_whatever_the_truncation():
    probs, behaviour, q = f([0.7, 0.2, 0.1]), f([0.1, 0.3, 0.6]), f([1, 4, -2])
    each = [policy.acer_direction(probs, behaviour, tf.constant(a), q, q[a], 1.5) for a in range(3)]
    assert_allclose(behaviour.numpy() @ np.array(each), q - np.dot(probs, q), atol=1e-5)


def test_trust_region_projects_each_sample_on_its_own():
    probs, average = f([[0.5, 0.5]] * 2), f([[1, 0]] * 2)  # KL(average || probs) has slope (-2, 0).
    found = policy.trust_region(f([[-3, 1], [3, 1]]), probs, average, 1.0)
    assert_allclose(found, [[-0.5, 1], [3, 1]], atol=1e-6)


@pytest.mark.parametrize(("reward", "atom"), [(0, 25), (10, 50), (100, 50), (-100, 0)])
def test_a_terminal_reward_puts_all_mass_on_one_atom(reward, atom):
    support = np.linspace(-10, 10, 51, dtype="f4")
    found = distributional.categorical_projection(f([reward] * 51), f([1 / 51] * 51), support)
    assert_allclose(found, np.eye(51)[atom], atol=1e-5)


def test_distributional_losses_by_hand():
    support = np.array([0, 1, 2], "f4")
    found = distributional.categorical_projection(f([0.25, 1, 1.5]), f([0.4, 0.2, 0.4]), support)
    assert_allclose(found, [0.3, 0.5, 0.2], atol=1e-6)
    entropy = distributional.cross_entropy(f(np.log([0.25, 0.75])), f([0.5, 0.5]))
    assert_allclose(entropy, -0.5 * np.log(0.25 * 0.75), rtol=1e-6)
    # Midpoints 0.25 and 0.75. The errors are 0.5 and 3 for the first, then -0.5 and 2.
    quantiles, targets = f([0, 1]), f([0.5, 3])
    plain = (0.25 * 0.5 + 0.25 * 3 + 0.25 * 0.5 + 0.75 * 2) / 2
    huber = (0.25 * 0.125 + 0.25 * 2.5 + 0.25 * 0.125 + 0.75 * 1.5) / 2
    assert_allclose(distributional.quantile_loss(quantiles, targets, 0.0), plain)
    assert_allclose(distributional.quantile_loss(quantiles, targets, 1.0), huber)


def test_pixel_change_averages_the_central_cells():
    frames = np.random.default_rng(0).random((3, 2, 84, 84, 3), "f4")
    change = np.abs(np.diff(frames, axis=0))[:, :, 2:82, 2:82]
    expected = change.reshape(2, 2, 20, 4, 20, 4, 3).mean((3, 5, 6))
    assert_allclose(auxiliary.pixel_change(f(frames)), expected, rtol=1e-5)
    small = f(np.arange(2).reshape(2, 1, 1, 1, 1) * np.ones((7, 7, 3)))
    assert_allclose(auxiliary.pixel_change(small), np.ones((1, 1, 20, 20)))


def test_pixel_control_trains_only_the_taken_action():
    q, target, action = np.ones((1, 1, 20, 20, 2)), np.full((1, 1, 20, 20), 3), tf.constant([[1]])
    assert_allclose(auxiliary.pixel_control(f(q), action, f(target)), [[1600]])
    on_q, on_target = gradients(lambda q, t: auxiliary.pixel_control(q, action, t), q, target)
    assert on_q[..., 1].all()
    assert not on_q[..., 0].any()
    assert not on_target.any()


def test_reward_classes_are_zero_positive_negative():
    found = auxiliary.reward_prediction(f(np.log([[0.5, 0.3, 0.2]] * 3)), f([0, 0.01, -7]))
    assert_allclose(np.exp(-found), [0.5, 0.3, 0.2], rtol=1e-5)


@pytest.mark.parametrize(
    "call",
    [
        lambda z: value.squared_error(z(4, 1), z(4)),
        lambda z: value.huber(z(4), z(1)),
        lambda z: value.clipped_squared_error(z(4), z(4), z(4, 1), 0.1),
        lambda z: value.select(z(4, 2), tf.zeros([4, 1], tf.int64)),
        lambda z: policy.policy_gradient(z(2, 4), z(4)),
        lambda z: policy.clipped_surrogate(z(4), z(4, 1), 0.1),
        lambda z: policy.acer_direction(z(4, 2), z(4, 2), z(4), z(4, 2), z(4, 1), 1.0),
        lambda z: policy.trust_region(z(4, 2), z(4, 2), z(2), 1.0),
        lambda z: distributional.cross_entropy(z(4, 2), z(1, 2)),
        lambda z: distributional.quantile_loss(z(4, 2), z(2), 1.0),
        lambda z: distributional.categorical_projection(z(4, 2), z(4, 3), np.arange(3.0)),
        lambda z: auxiliary.pixel_control(z(1, 1, 20, 20, 2), z(1, 1), z(1, 1, 20, 1)),
        lambda z: auxiliary.reward_prediction(z(4, 2), z(4)),
        lambda z: losses.lambda_returns(losses.Transitions(*[z(3, 2)] * 3), z(3, 2)),
        lambda z: losses.retrace(losses.Transitions(*[z(3, 2)] * 3), z(3, 2), z(4, 2), z(3, 1)),
        lambda z: losses.n_step_returns(losses.Transitions(z(3, 2), z(3), z(3, 2)), 2),
        lambda z: losses.weighted_sums({"loss/q": z(4, 1)}, z(4)),
    ],
)
def test_a_shape_that_would_broadcast_is_refused(call):
    with pytest.raises(UsageError, match=r"takes .*\], and got "):
        call(lambda *shape: tf.zeros(shape))
