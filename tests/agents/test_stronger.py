"""The losses of TQC, PQN, Rainbow and recurrent critics, against values worked out by hand."""

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

from tests.agents.test_details import PLAIN, at, continuous, filled, fix, reached
from tests.helpers import build, key, resolve, small
from tests.toys import BestAtFourTwo
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.ops.control import take


def test_tqc_drops_the_highest_pooled_quantiles_and_its_actor_climbs_the_mean():
    parts, batch = continuous("tqc", quantiles=2, dropped_quantiles=1, kappa=0, temperature=0.5)
    fix(parts, "actor/action", [0.0, 0.0])
    predicted = {"critic_0": [1.0, 20.0], "critic_1": [7.0, 8.0]}
    targets = {"target_critic_0": [6.0, 5.0], "target_critic_1": [9.0, 7.0]}  # Both go from one.
    for head, quantiles in (predicted | targets).items():
        fix(parts, f"{head}/q", quantiles)
    noise = np.array([0.3, -0.6])
    log_prob = -0.5 * noise**2 - 0.5 * np.log(2 * np.pi) - np.log(1 - np.tanh(noise) ** 2)
    expected = 0
    for reward, bonus in zip([2, 3], -0.5 * log_prob, strict=True):
        for target in reward + 0.9 * (np.array([5, 6]) + bonus):
            for quantiles in predicted.values():
                for tau, quantile in zip([0.25, 0.75], quantiles, strict=True):
                    expected += abs(tau - (target < quantile)) * abs(target - quantile) / 8

    def loss():
        return parts.agent.critic_loss(batch).total

    assert loss().numpy() == pytest.approx(expected, rel=1e-5)
    assert reached(parts, loss) == {"critic_0/q", "critic_1/q"}
    climbed = parts.agent.actor_loss(batch).metrics["loss/actor"]
    assert climbed.numpy() == pytest.approx(np.mean(0.5 * log_prob) - 9, rel=1e-5)


def test_sacs_categorical_target_is_the_lower_critics_distribution_with_the_entropy_bonus():
    parts, batch = continuous("sac", atoms=3, normalize_returns=True, temperature=0.5)
    fix(parts, "actor/action", [0.0, 0.0])
    chances = {"critic_0": [0.5, 0.3, 0.2], "critic_1": [0.1, 0.1, 0.8]}
    targets = {"target_critic_0": [0.2, 0.2, 0.6], "target_critic_1": [0.3, 0.6, 0.1]}
    for head, each in (chances | targets).items():
        fix(parts, f"{head}/q", np.log(each))
    noise, atoms = np.array([0.3, -0.6]), np.array([-5, 0, 5])
    log_prob = -0.5 * noise**2 - 0.5 * np.log(2 * np.pi) - np.log(1 - np.tanh(noise) ** 2)
    expected = 0
    for reward, bonus in zip(batch["reward"].numpy()[0], -0.5 * log_prob, strict=True):
        points = np.clip(reward + 0.9 * (atoms + bonus), -5, 5)
        wanted = np.maximum(1 - np.abs(atoms[:, None] - points) / 5, 0) @ targets["target_critic_1"]
        expected -= sum(wanted @ np.log(each) for each in chances.values()) / 2

    def loss():
        return parts.agent.critic_loss(batch).total

    assert loss().numpy() == pytest.approx(expected, rel=1e-5)
    assert reached(parts, loss) == {"critic_0/q", "critic_1/q"}
    climbed = parts.agent.actor_loss(batch).metrics["loss/actor"]
    assert climbed.numpy() == pytest.approx(np.mean(0.5 * log_prob) + 1.5, rel=1e-5)


def test_batch_normalized_critics_see_both_kinds_of_pair_and_keep_unit_weights():
    parts, batch = continuous("sac", batch_norm=True)
    agent, action = parts.agent, batch["action"]
    one, other = (agent._returns_beside(agent.critics, batch, x)[0] for x in (action, action + 1))
    assert not np.allclose(one, other)
    agent.update(batch, key())
    (layer,), (plain,) = agent.critics[0].torso.hidden, agent.actor.torso.hidden
    assert_allclose(np.linalg.norm(layer.kernel, axis=0), 1, rtol=1e-5)
    assert plain.normalization is None


@pytest.mark.parametrize(
    ("env", "given", "stronger"),
    [
        ("Hopper-v5", {}, True),
        ("Pendulum-v1", {}, False),
        ("Pendulum-v1", {"preset": "large"}, True),
        ("Hopper-v5", {"recurrent": True}, False),
        ("Hopper-v5", {"normalize_returns": False}, False),
    ],
)
def test_sac_has_categorical_critics_for_large_problems(env, given, stronger):
    assert resolve("sac", env, **given)[0].config.categorical == stronger


def test_an_override_of_sacs_target_may_change_the_batch():
    parts, batch = continuous("sac")
    known = batch | {"following": parts.agent._following(batch)}
    other = {"next_noise": batch["next_noise"] + 1}
    assert_allclose(*(parts.agent.next_value(x | other) for x in (known, batch)))


def test_tqc_must_keep_a_quantile():
    with pytest.raises(UsageError, match="dropped_quantiles must be below"):
        build("tqc", quantiles=2)


@pytest.mark.parametrize("preset", ["none", "tf1"])
def test_a_scalar_critics_priority_is_its_error(preset):
    parts, batch = continuous("ddpg", preset=preset)
    fix(parts, "critic_0/q", [10.0])
    fix(parts, "target_critic_0/q", [5.0])
    errors = 10 - (np.array([2, 3]) + 0.9 * 5)
    assert_allclose(parts.agent.critic_loss(batch).per_sample, errors, rtol=1e-5)


def test_c51s_priority_is_the_kl_divergence():
    parts = filled("c51", atoms=3, min_return=0, max_return=8)
    fix(parts, "network/q", [0.0] * 6)
    batch = parts.agent.sample(at(0), tf.ones([1])) | {"discount": tf.zeros([1, 1])}
    loss = parts.agent.loss(batch)  # A reward of 2 falls halfway between two atoms.
    assert_allclose([loss.total, loss.per_sample[0]], np.log([3, 1.5]), rtol=1e-5)


@pytest.mark.parametrize(
    ("given", "ends"),
    [({}, [-1, 9]), ({"min_return": 0}, [0, 9]), ({"max_return": -4}, [-5, -4])],
)
def test_c51s_support_reaches_past_the_returns_seen(given, ends):
    options = PLAIN | dict(gamma=1, unroll_length=6, atoms=5) | given
    parts = build("c51", "tests.toys:Toy", max_episode_steps=2, **options)
    for _ in range(2):  # Four steps each, and the sum runs on through the time limits.
        parts.handed.update_around(parts.collect(), lambda: None)
    assert_allclose(parts.agent.support, np.linspace(*ends, 5), atol=1e-6)


def test_pqn_loss_by_hand_from_the_values_seen_while_acting():
    options = PLAIN | dict(unroll_length=4, q_lambda=0.5, epochs=1)
    parts = build("pqn", "tests.toys:Counter", **options)
    fix(parts, "network/q", [2.0, 4.0])
    unroll = parts.collect()
    fix(parts, "network/q", [1.0, 1.0])
    parts.agent.learn(unroll, key())
    last = 3 + 0.9 * 4
    middle = 2 + 0.9 * (0.5 * last + 0.5 * 4)
    targets = np.array([1 + 0.9 * (0.5 * middle + 0.5 * 4), middle, last])
    assert parts.metrics()["loss/q"] == pytest.approx(np.mean((targets - 1) ** 2), rel=1e-5)
    assert not reached(parts, lambda: tf.reduce_sum(parts.agent.targets(unroll)))


def test_pqn_neither_takes_nor_bootstraps_from_a_masked_action():
    parts = build("pqn", "tests.toys:PaysForMinusOne", **PLAIN | dict(q_lambda=0, unroll_length=4))
    fix(parts, "network/q", [1.0, 1.0, 100.0])
    unroll = parts.collect()
    assert_allclose(parts.agent.targets(unroll), unroll.after.reward + 0.9, rtol=1e-6)


def test_noise_is_factorized_starts_at_its_size_and_is_off_in_the_greedy_policy():
    parts = build("dqn", "CartPole-v1", **PLAIN | dict(noisy=True, hidden_sizes=(16,)))
    head, x = parts.agent.network.heads[0], np.eye(17, 16, dtype="f4")
    changes = np.array([head(x, key(i)) - head(x) for i in range(300)])
    weights = changes[:, :16] - changes[:, 16:]  # The last row has only the bias.
    assert np.linalg.matrix_rank(weights[0], 1e-5) == 1
    # Each factor's square has the mean of a normal draw's size.
    assert weights.std() == pytest.approx(0.5 / 4 * np.sqrt(2 / np.pi), rel=0.08)
    step = take(parts.collect().steps, 0)
    q = parts.agent.policy(step, None, None).outputs["q_values"]
    assert_allclose(q, parts.agent.network(take(step, None), None)[0]["q"][0])


def test_noisy_layers_explore_with_no_epsilon_and_learn_their_noise():
    parts = filled("rainbow", epsilon_start=0, epsilon_end=0, warmup_steps=0, n_step=1)
    fix(parts, "network/q", [0.0] * 102)
    step = take(parts.collect().steps, 1)
    assert {int(parts.agent.explore(step, None, key(i)).action[0]) for i in range(20)} == {0, 1}
    before = parts.weights()
    parts.agent.learn(parts.collect(), key())
    assert (parts.weights()["weights/network/q/2"] != before["weights/network/q/2"]).any()


@pytest.mark.parametrize("name", ["td3", "sac"])
def test_recurrent_critics_learn_from_what_they_remembered_while_acting(name):
    options = dict(recurrent=True, lstm_size=3, sequence_length=2, burn_in=1, n_step=2)
    parts = build(
        name, "tests.toys:Counter", env_kwargs={"box": True}, unroll_length=8, **PLAIN | options
    )
    agent, unroll = parts.agent, parts.collect()
    agent.learn(unroll, key())  # It only stores.
    batch = agent.sample(at(2), tf.ones([1]))  # Steps 3 (burn-in), then 0 and 1, then 2 and 3.
    for seen, times in ((batch["step"], (4, 5)), (batch["next"], (6, 7))):
        replayed = agent.q_values(agent.critics, seen, batch["action"])
        for row, t in enumerate(times):
            acting, _ = agent.arrive(take(unroll.steps, t), unroll.states[t])
            alone = agent.q_values(agent.critics, acting, batch["action"][row : row + 1])
            assert_allclose(replayed[:, row], alone[:, 0], atol=1e-6)
    batch |= dict.fromkeys(("noise", "next_noise"), tf.zeros([2, 1, 1]))
    trained = {f"critic_{i}/{part}" for i in (0, 1) for part in ("lstm", "torso", "q")}
    assert reached(parts, lambda: agent.critic_loss(batch).total) == trained


@pytest.mark.parametrize(
    ("options", "bound"), [({}, 0.01 / 4), ({"initializer": "uniform"}, 1 / 4)]
)
def test_fan_in_starts_a_policy_small(options, bound):
    given = PLAIN | dict(initializer="fan_in", hidden_sizes=(16,)) | options
    weights = build("a2c", "CartPole-v1", **given).weights()
    assert 0.7 * bound < np.abs(weights["weights/network/policy/0"]).max() <= bound
    assert np.abs(weights["weights/critic/value/0"]).max() > 0.7 / 4


def test_batch_normalized_critics_take_one_more_sensor(tmp_path):
    class Wider(BestAtFourTwo):
        observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)

        def observe(self):
            return np.float32([1, 5])

    agent = small("SAC", BestAtFourTwo, batch_norm=True)
    agent.fit(8, verbose=0)
    wider = small("SAC", Wider, init_from=agent.save(tmp_path))
    before, after = agent.model(np.float32([[1]])), wider.model(np.float32([[1, 5]]))
    assert_allclose(after["value"], before["value"], rtol=1e-5)
