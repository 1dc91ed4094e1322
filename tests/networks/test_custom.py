"""The user's own Keras model as the torso."""

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose

import tfagents_lite as tl
from tests import toys
from tests.helpers import assert_same, small, state
from tfagents_lite.core.lazy import keras

layers = keras.layers


def sequential(**more):
    return keras.Sequential([layers.Dense(5, "tanh", **more), layers.Dense(3)])


class Subclassed(keras.Model):
    def __init__(self, units=3, **more):
        super().__init__(**more)
        self.first, self.norm = layers.Dense(units), layers.BatchNormalization()

    def call(self, x, training=False):
        return self.norm(self.first(x), training=training)


class OnABackbone(keras.Model):
    """Keras cannot write its config."""

    def __init__(self, backbone):
        super().__init__()
        self.backbone, self.top = backbone, layers.Dense(3)

    def call(self, x):
        return self.top(self.backbone(x))


def with_a_lambda():
    x = keras.Input((1,))
    return keras.Model(x, layers.Dense(3)(layers.Lambda(lambda x: 2 * x)(x) + 1))


def weights(model):
    return np.concatenate([np.ravel(w) for w in model.get_weights()])


@pytest.mark.parametrize(
    ("make", "again"),
    [
        (sequential, None),
        (Subclassed, "custom_objects="),
        (with_a_lambda, "network="),
        (lambda: OnABackbone(sequential()), "network="),
    ],
)
def test_that_very_model_is_trained_cloned_and_stored(make, again, tmp_path):
    model = make()
    agent = small("DQN", network=model)
    online, target = agent.network.torso.custom, agent.target_network.torso.custom
    before = weights(model)
    assert online is model is not target
    agent.fit(12, verbose=0)
    assert (weights(model) != before).any()
    np.testing.assert_array_equal(weights(target), before)

    agent.save(tmp_path)
    assert not any(b"__lambda__" in path.read_bytes() for path in tmp_path.glob("*.json"))
    given = {}
    if again:
        with pytest.raises(tl.UsageError, match=again):
            tl.load(tmp_path)
        given = (
            {"network": make()}
            if again == "network="
            else {"custom_objects": {"Subclassed": Subclassed}}
        )
    loaded = tl.load(tmp_path, **given)
    assert_same(state(loaded), state(agent))
    assert_same(loaded.model(np.ones((1, 1))), agent.model(np.ones((1, 1))))


def test_a_frozen_pretrained_part_stays_as_it_is_in_every_copy(tmp_path):
    model = Subclassed()
    model(np.ones((1, 1)))
    model.norm.trainable = False  # Its config does not hold this.
    pretrained = [np.full(3, i + 2.0) for i in range(4)]
    model.norm.set_weights(pretrained)
    agent = small("PPO", network=model, epochs=1)
    loaded = tl.load(agent.save(tmp_path), custom_objects={"Subclassed": Subclassed}, eager=True)
    for one in (agent, loaded):
        one.fit(6, verbose=0)
        for network in (one.network, one.critic):
            assert_allclose(network.torso.custom.norm.get_weights(), pretrained)
    trained = weights(model)
    agent.export(tmp_path / "served")
    np.testing.assert_array_equal(weights(model), trained)
    model.norm.trainable = True
    with pytest.raises(tl.UsageError, match="frozen or unfrozen"):
        agent.fit(6)


@pytest.mark.slow
@pytest.mark.parametrize("eager", [True, False])
def test_regularizers_and_constraints_count(eager):
    def first_update(**more):
        model = keras.Sequential(
            [layers.Dense(3, kernel_initializer=keras.initializers.Constant(0.5), **more)]
        )
        options = dict(
            optimizer=keras.optimizers.SGD(0.1), max_grad_norm=0, shared_torso=True, eager=eager
        )
        history = small("A2C", network=model, **options).fit(6, verbose=0).history
        return model.get_weights()[0], history

    plain, _ = first_update()
    decayed, history = first_update(kernel_regularizer=keras.regularizers.L2(0.2))
    assert_allclose(decayed, plain - 0.1 * 2 * 0.2 * 0.5, atol=1e-6)
    assert history["loss/regularization"] == pytest.approx([0.2 * 3 * 0.25])
    if eager:
        assert (first_update(activity_regularizer="l2")[0] < plain).all()
        for optimizer in ("adam", keras.optimizers.SGD()):
            model = sequential(kernel_constraint=keras.constraints.UnitNorm(axis=1))
            small("A2C", network=model, optimizer=optimizer).fit(6, verbose=0)
            assert np.linalg.norm(model.get_weights()[0]) == pytest.approx(1, abs=1e-5)


def test_dropout_and_batch_statistics_are_on_only_while_learning():
    model = toys.dropout_torso((1,))
    agent = small("A2C", network=model)
    agent.fit(6, verbose=0)
    mean = model.layers[-1].moving_mean.numpy()
    assert_same(*(agent.model(np.ones((1, 1))) for _ in range(2)))
    assert mean.any() and (model.layers[-1].moving_mean.numpy() == mean).all()


SPACES = dict(
    observation_space=gym.spaces.Dict(a=gym.spaces.Box(0, 9, (1,)), b=gym.spaces.Box(0, 9, (1,))),
    action_space=gym.spaces.Discrete(2),
)


def difference(first, second, as_dict=False):
    x, y = keras.Input((1,), name=first), keras.Input((1,), name=second)
    return keras.Model({"b": x, "a": y} if as_dict else [x, y], x - y)


class ByKey(keras.Model):
    def call(self, inputs):
        return inputs["b"] - inputs["a"]


@pytest.mark.parametrize(
    "make",
    [
        lambda: difference("b", "a"),
        lambda: difference("observation_b", "observation_a"),
        lambda: difference("b", "a", True),
        ByKey,
    ],
)
def test_several_inputs_are_matched_by_name(make):
    agent = small("DQN", None, network=make(), **SPACES)
    features = agent.network.torso.encode(
        agent.inputs({"observation_a": [2.0], "observation_b": [7.0]})
    )
    assert_allclose(features, [[5]])


def two_outputs():
    x = keras.Input((1,))
    return keras.Model(x, [layers.Dense(2)(x), layers.Dense(1)(x)])


@pytest.mark.parametrize(
    ("make", "spaces", "message"),
    [
        (lambda: difference("x", "y"), SPACES, "Name each keras.Input after its entry"),
        (sequential, SPACES, "Sequential model takes one input"),
        (two_outputs, {}, r"one tensor of features.*\[2, 2\]"),
        (lambda: toys.dropout_torso((9,)), {}, r"cannot read a batch of shape \(1,\)"),
    ],
)
def test_a_mismatch_is_named(make, spaces, message):
    with pytest.raises(tl.UsageError, match=message):
        small("DQN", None if spaces else "tests.toys:Counter", network=make(), **spaces)


def test_a_whole_policy_and_an_unread_entry_are_announced(caplog):
    x = keras.Input((1,), name="a")
    small("DQN", None, network=keras.Model(x, layers.Dense(2)(x)), **SPACES)
    assert "leave out the last layer" in caplog.text
    assert "no input for observation_b" in caplog.text
