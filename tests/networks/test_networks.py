import functools

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from scipy import stats

from tests.helpers import build, key
from tfagents_lite import UsageError
from tfagents_lite.core.describing import describe
from tfagents_lite.core.lazy import keras, tf
from tfagents_lite.networks.distributions import Distribution, squashed_normal
from tfagents_lite.networks.inputs import as_picture
from tfagents_lite.networks.lstm import LSTM
from tfagents_lite.networks.moments import RunningMeanStd


def test_lstm_and_its_gradient_match_a_keras_cell():
    random = np.random.default_rng(0)
    x, state = (tf.constant(random.normal(size=s), tf.float32) for s in ((5, 3, 2), (3, 8)))
    first = tf.constant(random.random((5, 3)) < 0.3)
    ours, cell = LSTM(4, 2), keras.layers.LSTMCell(4)
    cell.build((None, 2))

    def reordered(weight):  # Keras has the forget gate before the candidate.
        return np.asarray(weight)[..., [*range(4), *range(8, 12), *range(4, 8), *range(12, 16)]]

    cell.set_weights(
        [reordered(ours.kernel), reordered(ours.recurrent_kernel), np.repeat([0, 1, 0, 0], 4)]
    )
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([x, state])
        outputs, final = ours(x, first, state)
        (c, h), steps = tf.split(state, 2, -1), []
        for t in range(5):
            keep = 1 - tf.cast(first[t], tf.float32)[:, None]
            _, (h, c) = cell(x[t], [h * keep, c * keep])
            steps.append(h)
        found = tf.reduce_sum(outputs**2) + tf.reduce_sum(final)
        expected = tf.reduce_sum(tf.stack(steps) ** 2) + tf.reduce_sum(c + h)
    assert_allclose(outputs, steps, atol=1e-6)
    mine, theirs = (
        tape.gradient(found, [x, state, *ours.weights]),
        tape.gradient(expected, [x, state, *cell.weights]),
    )
    for a, b in zip([*mine[:2], *map(reordered, mine[2:])], theirs, strict=True):
        assert_allclose(a, b, atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "torso", "first_kernel"),
    [
        ((4, 84, 84), "auto", (8, 8, 4, 32)),
        ((84, 84, 4), "auto", (8, 8, 4, 32)),
        ((84, 84), "auto", (8, 8, 1, 32)),
        ((2, 120, 160, 3), "auto", (8, 8, 6, 32)),
        ((4, 3, 100, 100), "auto", (8, 8, 12, 32)),
        ((7, 7, 3), "auto", (2, 2, 3, 16)),
        ((8, 8, 12), "auto", (2, 2, 12, 16)),
        ((84, 84, 3), "resnet", (3, 3, 3, 16)),
        ((30, 5), "conv1d", (5, 5, 32)),
        ((7, 7, 3), "mlp", (147, 64)),
    ],
)
def test_each_shape_is_convolved_over_the_right_axes(shape, torso, first_kernel):
    options = {
        "torso": torso,
        "preset": "none",
        "num_envs": 2,
        "unroll_length": 2,
        "initializer": "fan_in",
    }
    parts = build("a2c", "tests.toys:Shaped", env_kwargs={"shape": shape}, **options)
    before = parts.weights()["weights/network/torso/0"]
    assert before.shape == first_kernel
    unroll = parts.collect()
    parts.agent.learn(unroll, key())
    # RMSProp's first step is at most the rate times the clipped gradient, and a little more.
    assert 0 < np.abs(parts.weights()["weights/network/torso/0"] - before).max() < 7e-4 * 0.51

    # What a unit sees must be near it, whatever the order of the env's axes.
    field, torso = parts.agent.spaces.fields[0], parts.agent.network.torso
    if torso.convolutions:
        blank = np.zeros((1, *field.shape), field.dtype)
        corner = blank.copy()
        corner[(0,) * corner.ndim] = 255
        coded = (parts.agent.inputs({field.name: x})[field.name] for x in (blank, corner))
        changed = np.abs(np.subtract(*map(torso.convolutions[0], coded)))[0].sum(-1) > 0
        assert changed.flat[0] and not changed.flat[-1]


def test_channels_first_pixels_stay_where_they_are():
    field = describe(spaces.Box(0, 255, (2, 40, 50), np.uint8), spaces.Discrete(2), {}).fields[0]
    image = np.zeros((1, 2, 40, 50), np.uint8)
    image[0, 1, 3, 7] = 255
    picture = as_picture(field, image).numpy()
    assert picture[0, 3, 7, 1] == pytest.approx(1) == picture.sum()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"torso": "resnet"}, "needs images"),
        ({"network": lambda: "model"}, "must return a Keras"),
        ({"network": lambda: keras.layers.Conv2D(1, 3)}, "cannot read a batch of shape"),
        ({"network": lambda shape: keras.Input({"a": shape})}, "could not be built for the shape"),
        ({"network": functools.cache(lambda: keras.layers.Dense(2))}, "a new model at each call"),
        ({"network": "tests.toys:dropout_tors"}, "Did you mean dropout_torso"),
    ],
)
def test_a_network_that_does_not_fit_is_refused(options, message):
    with pytest.raises(UsageError, match=message):
        build("ppo", "tests.toys:Toy", **options)


def test_moments_stay_accurate_far_from_zero():
    data = (1000 + 0.1 * np.random.default_rng(0).normal(size=(300, 2))).astype("f4")
    moments = RunningMeanStd((2,))
    for batch in np.split(data, [1, 2, 100]):
        moments.update(tf.constant(batch), 1.0, lambda x: x)
    assert_allclose(moments.mean, data.mean(0, np.float64), rtol=1e-6)
    assert_allclose(moments.variance, data.var(0, np.float64), rtol=0.05)


def test_returns_are_normalized_by_their_spread_within_episodes():
    parts = build(
        "a2c",
        "tests.toys:Counter",
        env_kwargs={"terminates": True},
        gamma=0.5,
        num_envs=1,
        unroll_length=8,
    )
    unroll, rewards = parts.collect(), parts.agent.rewards
    rewards.update(unroll, tf.Variable([0.0]), parts.agent.replicas)
    spread = np.std([1, 2.5, 4.25])
    assert_allclose(
        rewards.transitions(unroll.steps).reward[:3, 0], np.array([1, 2, 3]) / spread, rtol=1e-5
    )
    assert_allclose(rewards.to_env(tf.ones([])), spread, rtol=1e-5)


@pytest.mark.parametrize(
    ("space", "parameters", "action", "probability", "entropy"),
    [
        (spaces.Discrete(2), np.log([0.25, 0.75]), 1, 0.75, 0.5623),
        (spaces.MultiDiscrete([2, 3]), np.log([1, 3, 1, 1, 1]), [1, 2], 0.25, 0.5623 + np.log(3)),
        (spaces.MultiBinary(2), [np.log(3), 0], [1, 0], 0.375, 0.5623 + np.log(2)),
        (spaces.Box(-1, 1, (1,)), [1, np.log(2)], [3.0], 0.24197 / 2, 1.41894 + np.log(2)),
    ],
)
def test_distributions_by_hand(space, parameters, action, probability, entropy):
    actions = describe(spaces.Discrete(2), space, {}).actions
    distribution = Distribution(actions, tf.constant([parameters] * 20_000, tf.float32))
    assert np.exp(distribution.log_prob(tf.constant(action))[0]) == pytest.approx(
        probability, abs=1e-4
    )
    assert distribution.entropy()[0].numpy() == pytest.approx(entropy, abs=1e-4)
    sampled = distribution.log_prob(distribution.choose(key()))
    assert -np.mean(sampled) == pytest.approx(entropy, abs=0.02)


def test_a_logit_of_minus_infinity_has_no_part_in_the_entropy_or_its_gradient():
    actions = describe(spaces.Discrete(2), spaces.Discrete(3), {}).actions
    logits = tf.Variable([0.0, 0.0, -np.inf])
    with tf.GradientTape() as tape:
        entropy = Distribution(actions, logits).entropy()
    assert_allclose(entropy, np.log(2), rtol=1e-6)
    assert_allclose(tape.gradient(entropy, logits), 0, atol=1e-6)
    assert_allclose(Distribution(actions, logits).log_prob([0, 1]), [-np.log(2)] * 2, rtol=1e-6)


def test_normalizing_steady_returns_does_not_clip_them():
    parts = build("a2c", "tests.toys:Toy", max_episode_steps=1, num_envs=1)
    unroll, rewards = parts.collect(), parts.agent.rewards
    rewards.update(unroll, tf.Variable([0.0]), parts.agent.replicas)
    assert_allclose(rewards.to_env(rewards.transitions(unroll.steps).reward[0]), [1])


def test_squashed_normal_follows_the_change_of_variables():
    mean, log_deviation, noise = tf.constant([[0.3, -1.0], [-0.5, 0.2], [1.0, 0.4]])
    action, log_prob = squashed_normal(mean, log_deviation, noise)
    density = stats.norm(mean, np.exp(log_deviation)).pdf(np.arctanh(action)) / (1 - action**2)
    assert_allclose(log_prob, np.log(density).sum(), rtol=1e-5)
