import numpy as np
import pytest

import tfagents_lite
from tests.helpers import build, logged, train
from tfagents_lite import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.networks.inputs import code, decode
from tfagents_lite.ops.control import take


def test_the_loss_by_hand_and_no_gradient_reaches_the_statistics():
    parts = build("vae", "tests.toys:Counter", num_envs=1, latent_size=2, error_weight=3)
    policy, steps = parts.agent, take(parts.collect().steps, slice(2))
    policy.moments["observation"].mean.assign([0.25])
    policy.moments["observation"].variance.assign([0.25])
    policy.moments["reward"].variance.assign(1.0)
    noise = np.float32([[[1, -2]]])
    with tf.GradientTape() as tape:
        loss = parts.agent.loss(
            {"steps": steps, "noise": noise, "weight": tf.ones([1, 1]), "kl_weight": 0.5}
        )
    mean, log_variance = (
        x.numpy() for x in policy.encode(take(steps, 0).observation, steps.action[1])
    )
    made = policy.decode(mean + np.exp(log_variance / 2) * noise[0])
    # The observation goes from 0 to 1, a change of (1 - 0.25) / 0.5, and the reward is 1.
    errors = (made["observation"][0, 0] - 1.5) ** 2 + (made["reward"][0] - 1) ** 2
    kl = 0.5 * np.sum(mean**2 + np.exp(log_variance) - 1 - log_variance)
    assert float(loss.total) == pytest.approx(float(3 * errors + 0.5 * kl), rel=1e-5)
    trained = {id(v.value) for part in policy.trained for v in part.trainable_weights}
    assert {id(v) for v in tape.watched_variables()} == trained


def test_decoding_undoes_coding():
    parts = build("vae", "tests.toys:Everything", num_envs=1, unroll_length=2)
    seen = take(parts.collect().steps, 1).observation
    for field in parts.agent.fields:
        np.testing.assert_array_equal(
            decode(field, code(field, seen[field.name])), np.float32(seen[field.name])
        )


@pytest.mark.slow
def test_it_learns_cartpole_from_a_recurrent_policys_steps(tmp_path):
    quick = dict(env="lite/CartPole-v1", hidden_sizes=(32,))
    player = train(
        "a2c",
        logdir=tmp_path / "a2c",
        recurrent=True,
        lstm_size=4,
        total_steps=0,
        eager=True,
        **quick,
    )
    run = train(
        "vae",
        logdir=tmp_path / "vae",
        policy=player,
        total_steps=12_000,
        learning_rate=3e-3,
        **quick,
    )
    last = logged(run)[-1]
    assert last["held_out/error"] < last["held_out/error_of_copying"] / 20
    predict = tf.saved_model.load(str(run.export)).signatures["predict"]
    made = predict(observation=tf.zeros([2, 4]), action=tf.constant([0, 1], tf.int64))
    np.testing.assert_allclose(made["observation"][:, 1], [-0.195, 0.195], atol=0.03)
    np.testing.assert_allclose(made["reward"], 1, atol=0.01)
    for use in (tfagents_lite.evaluate, tfagents_lite.load_policy):
        with pytest.raises(UsageError, match="policy"):
            use(run)
    with pytest.raises(UsageError, match="other observations or actions"):
        train("vae", "Pendulum-v1", tmp_path / "other", policy=player)
