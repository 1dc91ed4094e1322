"""The user's own Keras optimizer or schedule."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tfagents_lite as tl
from tests import toys
from tests.helpers import ROOT, assert_same, saved, small, state
from tfagents_lite.core.lazy import keras, tf
from tfagents_lite.core.private import as_keras

optimizers, schedules = keras.optimizers, keras.optimizers.schedules


@pytest.mark.parametrize(
    ("make", "compiled"),
    [
        (lambda: optimizers.AdamW(0.01, weight_decay=0.1), True),
        (
            lambda: optimizers.SGD(
                schedules.ExponentialDecay(0.1, 1, 0.5), momentum=0.9, clipnorm=0.1
            ),
            False,
        ),
        (lambda: optimizers.RMSprop(0.01, centered=True), False),
        (lambda: optimizers.Lion(0.01, gradient_accumulation_steps=2), False),
    ],
)
def test_an_update_is_that_optimizer_applied_by_hand(make, compiled):
    given, theirs = make(), make()
    agent = small("A2C", optimizer=given, max_grad_norm=0)
    ours = [w for network in agent.trained for w in network.trainable_weights]
    copies = [keras.Variable(w.numpy()) for w in ours]

    def loss(weights):
        return tf.add_n([tf.reduce_sum(tf.sin(3 * w + 1)) for w in weights])

    def update():
        agent.optimizer.minimize(lambda _: tl.losses.Loss(loss(ours), {}), {})

    update = tf.function(update, jit_compile=True) if compiled else update
    for _ in range(4):
        update()
        with tf.GradientTape() as tape:
            total = loss(copies)
        theirs.apply(tape.gradient(total, copies), copies)
        for mine, other in zip(ours, copies, strict=True):
            assert_allclose(mine, other, atol=1e-6)
    assert int(given.iterations) == int(theirs.iterations) > 0


def test_several_optimizers_are_clones_and_keep_their_slots(tmp_path):
    given = optimizers.AdamW(0.01, beta_1=0.5)
    agent = small("TD3", "Pendulum-v1", optimizer=given, actor_learning_rate=0.002)
    agent.fit(32, verbose=0)
    loaded = tl.load(agent.save(tmp_path))
    assert agent.optimizer.rule.optimizer is given
    for one in (agent, loaded):
        critic, actor = (x.rule.optimizer for x in (one.optimizer, one.actor_optimizer))
        assert (type(actor), actor.beta_1, float(actor.learning_rate)) == (
            type(given),
            0.5,
            pytest.approx(0.002),
        )
        assert (int(critic.iterations), int(actor.iterations)) == (4, 2)
        assert_same(*(dict(enumerate(x.variables)) for x in (critic, given)))
    slower = tl.load(tmp_path, learning_rate=0.003).optimizer.rule.optimizer
    assert float(slower.learning_rate) == pytest.approx(0.003)


class Halving(schedules.LearningRateSchedule):
    def __call__(self, step):
        return 0.5 ** tf.cast(step + 4, tf.float32)

    def get_config(self):
        return {}


def test_a_schedule_counts_updates_and_replaces_the_presets_annealing(tmp_path):
    agent = small("A2C", learning_rate=Halving(), preset="auto", log_every=1)
    assert agent.fit(12, verbose=0).history["train/learning_rate"] == [1 / 16, 1 / 32]
    agent.save(tmp_path)
    with pytest.raises(tl.UsageError, match=r"Halving.*custom_objects="):
        tl.load(tmp_path)
    loaded = tl.load(tmp_path, custom_objects={"Halving": Halving}, eager=True)
    assert loaded.fit(6, verbose=0).history["train/learning_rate"] == [1 / 64]


def test_what_keras_does_not_store_is_asked_for_again(tmp_path):
    def make():
        optimizer = optimizers.AdamW(0.01)
        optimizer.exclude_from_weight_decay(var_names=["bias"])
        return optimizer

    agent = small("SAC", "Pendulum-v1", optimizer=make())
    assert not agent.actor_optimizer.rule.optimizer._use_weight_decay(agent.actor.heads[0].bias)
    agent.save(tmp_path)
    with pytest.raises(tl.UsageError, match="Pass it again as optimizer="):
        tl.load(tmp_path)
    assert_same(state(tl.load(tmp_path, optimizer=make())), state(agent))


@pytest.mark.slow
def test_asynchronous_actors_share_the_optimizer_and_train_the_users_model():
    model, optimizer = toys.dropout_torso((1,)), optimizers.Adam(0.01)
    before = model.get_weights()[0]
    agent = small("A3C", actors=2, network=model, optimizer=optimizer, eager=False)
    agent.fit(60, verbose=0)
    assert int(optimizer.iterations) > 10
    assert (model.get_weights()[0] != before).any()
    np.testing.assert_array_equal(model.get_weights()[0], state(agent)["optimizer/main/weights/0"])


@pytest.mark.parametrize("strategy", ["mirrored", "multi_worker"])
@pytest.mark.thorough
def test_keras_parts_train_under_a_strategy(strategy, tmp_path):
    script = f"""
import keras, tensorflow as tf, tfagents_lite as tl
from tests import toys
halves = [tf.config.LogicalDeviceConfiguration()] * 2
tf.config.set_logical_device_configuration(tf.config.list_physical_devices()[0], halves)
parts = dict(network=toys.dropout_torso((1,)), optimizer=keras.optimizers.Adam(0.01))
tl.train("a2c", toys.Counter, strategy={strategy!r}, logdir={str(tmp_path)!r},
         total_steps=400, eval_episodes=1, **parts)
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)
    tensors = saved(tmp_path)
    assert tensors["optimizer/main/keras/0"] == tensors["optimizer/main/count"] > 0
    assert tensors["weights/network/torso/1"].any(), "the bias has left 0"


def used():
    optimizer = optimizers.Adam()
    optimizer.build([keras.Variable(0.0)])
    return optimizer


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: dict(optimizer=optimizers.Adam), "an instance of a Keras 3 optimizer"),
        (lambda: dict(optimizer=used()), "already trains other weights"),
        (lambda: dict(optimizer=optimizers.Adam(), learning_rate=0.1), "Give learning_rate to it"),
        (lambda: dict(optimizer=optimizers.Adam(), anneal_learning_rate=True), "PolynomialDecay"),
        (lambda: dict(optimizer=optimizers.LossScaleOptimizer(optimizers.Adam())), "float16"),
    ],
)
def test_what_would_be_ignored_is_refused(options, message):
    with pytest.raises(tl.UsageError, match=message):
        small("A2C", **options())


def test_a_plain_variable_is_lent_to_keras_and_not_copied():
    variable = tf.Variable(1.0)
    as_keras(variable).assign(2.0)
    assert variable.numpy() == 2


def test_a_loss_scale_factor_changes_no_update():
    agents = [
        small("A2C", optimizer=optimizers.SGD(0.1, loss_scale_factor=x)) for x in (None, 1024)
    ]
    for agent in agents:
        agent.fit(12, verbose=0)
    for plain, scaled in zip(*(agent.model.get_weights() for agent in agents), strict=True):
        np.testing.assert_allclose(plain, scaled, atol=1e-7)


@pytest.mark.parametrize("stopped", [False, True])
def test_averaged_weights_take_over_at_the_end_of_fit(stopped):
    agent, seen = small("A2C", optimizer=optimizers.SGD(0.1, use_ema=True), log_every=6), []

    def note(epoch, logs):
        seen.append(agent.network.heads[0].bias.numpy())
        agent.model.stop_training = stopped and epoch == 2

    agent.fit(24, callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=note)], verbose=0)
    bias, rule = agent.network.heads[0].bias, agent.optimizer.rule
    place = [weight is bias for weight in rule.weights].index(True)
    np.testing.assert_array_equal(bias, rule.optimizer._model_variables_moving_average[place])
    assert (bias.numpy() != seen[1]).all()


def test_exclusions_from_weight_decay_hold_in_clones_of_the_model():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(3, bias_initializer="ones")])
    optimizer = optimizers.SGD(1e-6, weight_decay=1e5)
    optimizer.exclude_from_weight_decay([model.layers[0].bias])
    agent = small("TD3", env_kwargs={"box": True}, network=model, optimizer=optimizer)
    before = np.abs(model.layers[0].kernel.numpy())
    agent.fit(24, verbose=0)
    for network in (agent.actor, *agent.critics):
        kernel, bias = network.torso.custom.get_weights()
        assert (np.abs(kernel) < 0.95 * before).all() and bias == pytest.approx(1, abs=1e-3)
