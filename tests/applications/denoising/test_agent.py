import os

import cv2
import numpy as np
import pytest
from scipy.special import log_softmax

from tests.helpers import build, key, launch
from tfagents_lite.applications.denoising import filters
from tfagents_lite.applications.denoising.variations import varied
from tfagents_lite.core.lazy import tf
from tfagents_lite.envs.compiled import Random
from tfagents_lite.ops.control import allow_jit

SMALL = dict(preset="none", crop=8, channels=2, num_envs=2, reward_map_size=3, show_filters=False)


def slow_loss(parts, unroll, length, scale):
    """The paper's loss, a column and a step at a time, with a mean reward of 0.5."""
    policy, network, steps = parts.agent, parts.agent.network, unroll.steps
    image, clean = (steps.observation[f"observation_{x}"].numpy() for x in ("image", "clean"))
    error = ((image - clean) ** 2)[..., 0]
    kernel = np.pad([[1.0]], 1) + parts.agent.kernel.numpy() / 9
    estimates = list(map(policy.estimate, steps.observation["observation_noisy"]))
    features = [
        network.features(policy.encode(x, x, e)[0]) for x, e in zip(image, estimates, strict=True)
    ]
    critic, miss = np.array([network.values(x) for x, _ in features]), 20 * (image - clean)[..., 0]
    informed = parts.agent.config.informed_critic
    values = critic[..., 0] + (critic[..., 1] * miss if informed else 0)
    total = 0
    for b in range(2):
        later = values[length][b]
        for t in reversed(range(length)):
            later = cv2.filter2D(later, -1, kernel, borderType=cv2.BORDER_CONSTANT)
            going = not steps.last[t + 1, b]
            later = 255 * (error[t, b] - error[t + 1, b]) - 0.5 + 0.95 * going * later
            if unroll.valid[t, b]:
                hidden = policy.hidden(unroll.states[t], steps.first[t])
                logits, hidden = network.decide(features[t][1], hidden)
                if guide := parts.agent.config.guide:
                    guess = network.guess(np.concatenate([features[t][1], hidden], -1)).numpy()
                    guess += 0 if estimates[t] is None else 20 * (image[t] - estimates[t].numpy())
                    believed, made = image[t] - guess / 20, filters.outcomes(tf.constant(image[t]))
                    logits += guide * 255 * ((image[t] - believed) ** 2 - (made - believed) ** 2)
                    total += np.mean((guess[b, ..., 0] - miss[t, b]) ** 2)
                logs = log_softmax(logits[b], -1)
                taken = np.take_along_axis(
                    logs, steps.action[t + 1, b].numpy().reshape(8, 8, 1), -1
                )
                advantage, entropy = later - values[t][b], -(np.exp(logs) * logs).sum(-1)
                total += np.mean(
                    2 * (-taken[..., 0] * advantage - 0.1 * entropy) + 0.25 * advantage**2
                )
                total += np.mean((critic[t, b, ..., 2] - miss[t, b]) ** 2) if informed else 0
    return scale * total / 2


@pytest.mark.parametrize(
    ("options", "length", "scale"),
    [
        (dict(), 5, 1),
        (dict(guide=3), 5, 1),
        (dict(guide=3, estimator_channels=2), 5, 1),
        (dict(informed_critic=False, shortcuts=False), 5, 1),
        (dict(unroll_length=3, divide_by_unroll_length=True), 3, 1 / 3),
        (dict(unroll_length=8, rescale_short_unrolls=True), 8, 8 / 7),
    ],
)
def test_the_loss_matches_the_papers(options, length, scale):
    parts = build("pixel_a3c", policy_weight=2, **SMALL | options)
    parts.agent.kernel.assign(np.arange(9, dtype="f4").reshape(3, 3) / 9)
    unroll = parts.collect()
    loss = parts.agent.loss(parts.agent.prepare(unroll) | {"entropy_weight": 0.1, "baseline": 0.5})
    assert float(loss.total) == pytest.approx(slow_loss(parts, unroll, length, scale), rel=1e-4)


def test_only_the_value_loss_trains_the_kernel_and_the_value_branch():
    parts = build("pixel_a3c", average_reward=True, **SMALL)
    agent, unroll = parts.agent, parts.collect()
    with tf.GradientTape(persistent=True) as tape:
        terms = agent.loss(agent.prepare(unroll) | {"entropy_weight": 0.0, "baseline": 0.0}).metrics
    watched = [agent.kernel, parts.agent.network.value_head.kernel.value]
    for term, flows in (("loss/policy", False), ("loss/value", True)):
        found = tape.gradient(terms[term], watched, unconnected_gradients="zero")
        assert [bool(np.any(gradient)) for gradient in found] == [flows] * 2
    agent.learn(unroll, key())
    assert agent.average_reward.numpy() == pytest.approx(
        0.01 * float(terms["train/advantage"]), rel=1e-4
    )


@pytest.mark.slow
def test_only_its_own_error_trains_the_guide_eager_or_compiled():
    parts = build("pixel_a3c", guide=100, **SMALL)
    batch, network = parts.agent.prepare(parts.collect()), parts.agent.network

    def gradients(term):
        with allow_jit(not tf.executing_eagerly()), tf.GradientTape() as tape:
            loss = parts.agent.loss(batch | {"entropy_weight": 0.1, "baseline": 0.0})
        biases = [network.guess.bias.value, network.logits.bias.value]
        return tape.gradient(loss.metrics.get(term, loss.total), biases, None, "zero")

    assert [bool(np.any(x)) for x in gradients("loss/guide")] == [True, False]
    assert [bool(np.any(x)) for x in gradients("loss/policy")] == [False, True]
    for compiled, eager in zip(tf.function(gradients)("all"), gradients("all"), strict=True):
        np.testing.assert_allclose(compiled, eager, rtol=1e-3, atol=1e-5)


def test_the_estimator_learns_from_its_squared_error_and_not_from_the_policy():
    parts = build("pixel_a3c", guide=3, estimator_channels=2, **SMALL)
    agent, (noisy, clean) = parts.agent, np.random.default_rng(0).random((2, 1, 2, 7, 9, 1), "f4")
    loss = agent.estimator_loss(dict(noisy=noisy, clean=clean, weight=tf.fill([1, 2], 0.5)))
    error = np.mean((agent.estimate(noisy[0]) - clean[0]) ** 2)
    assert float(loss.total) == pytest.approx(400 * error, rel=1e-4)
    with tf.GradientTape() as tape:
        total = agent.loss(agent.prepare(parts.collect())).total
    assert not any(map(np.any, tape.gradient(total, agent.estimator.trainable_weights)))


def test_the_averaged_estimate_of_a_mirror_image_is_the_mirror_image():
    estimator = build("pixel_a3c", estimator_channels=2, **SMALL).agent.estimator
    noisy = np.random.default_rng(0).random((2, 5, 3, 1), "f4")
    np.testing.assert_allclose(
        estimator.averaged(noisy[:, ::-1]), estimator.averaged(noisy)[:, ::-1], atol=1e-6
    )


def test_varied_crops_stay_in_range_and_have_greys_and_edges_that_were_not_there():
    flat = tf.ones([64, 16, 16, 1]) * np.linspace(0.1, 0.4, 64, dtype="f4")[:, None, None, None]
    made = varied(flat, Random(key())).numpy()
    assert made.min() >= 0 and 0.7 < made.max() <= 1
    assert 0.3 < np.mean(made.std((1, 2, 3)) > 1e-4) < 0.7


@pytest.mark.thorough
def test_it_trains_on_a_cpu_without_onednn(tmp_path):
    flags = ["--preset=none", "--crop=8", "--channels=2", "--num_envs=2", "--total_steps=10"]
    plain = os.environ | {"TF_ENABLE_ONEDNN_OPTS": "0"}
    process = launch("train_pixel_a3c", *flags, f"--logdir={tmp_path}", env=plain)
    said = process.communicate()
    assert process.returncode == 0, said
