"""Each agent's whole loss against a NumPy version, and the traps of public implementations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.helpers import build, key
from tfagents_lite.core.lazy import tf
from tfagents_lite.ops.control import take
from tfagents_lite.replay.buffer import Position

PLAIN = dict(preset="none", gamma=0.9, num_envs=1, hidden_sizes=(4,))


def at(*rows):
    return Position(tf.constant(rows, tf.int64), tf.zeros(len(rows), tf.int64))


def fix(parts, head, biases):
    """Makes a head give the same numbers whatever it sees."""
    kernel = parts.variables[f"weights/{head}/0"]
    kernel.assign(tf.zeros_like(kernel))
    parts.variables[f"weights/{head}/1"].assign(biases)


def reached(parts, loss):
    """The names of the networks and heads that the loss's gradient reaches."""
    weights = {k: v for k, v in parts.variables.items() if k.startswith("weights/")}
    with tf.GradientTape() as tape:
        total = loss()
    found = tape.gradient(total, weights, unconnected_gradients="zero")
    return {
        name.removeprefix("weights/").rsplit("/", 1)[0] for name, g in found.items() if np.any(g)
    }


def filled(name, env="tests.toys:Counter", env_kwargs=None, **options):
    """An agent whose replay holds the counter's steps 1, 2, 3, 0, 1, 2, 3, 0."""
    parts = build(name, env, env_kwargs=env_kwargs or {}, **PLAIN | {"unroll_length": 8} | options)
    parts.agent.learn(parts.collect(), key())
    return parts


def test_a2c_loss_by_hand():
    parts = build("a2c", "tests.toys:Counter", unroll_length=4, entropy_weight=0.1, **PLAIN)
    fix(parts, "network/policy", [0.0, 0.0])
    fix(parts, "critic/value", [2.0])
    parts.agent.learn(parts.collect(), key())
    advantage = (
        np.array([1 + 0.9 * 2 + 0.81 * 3 + 0.729 * 2, 2 + 0.9 * 3 + 0.81 * 2, 3 + 0.9 * 2]) - 2
    )
    expected = np.log(2) * advantage.mean() + 0.5 * np.mean(advantage**2) - 0.1 * np.log(2)
    assert parts.metrics()["loss/total"] == pytest.approx(expected, rel=1e-5)


def acted_by_older_weights(name, **options):
    """Three steps by an even policy, and how much likelier each action is under the new one."""
    parts = build(name, "tests.toys:Counter", unroll_length=4, overlap=True, **PLAIN, **options)
    fix(parts, "network/policy", [0.0, 0.0])
    unroll = parts.collect()
    action = tf.constant([[0], [1], [0], [1], [0]], tf.int64)
    fix(parts, "network/policy", np.log([0.8, 0.2]))
    fix(parts, "critic/value", [2.0])
    return parts, unroll._replace(steps=unroll.steps._replace(action=action)), [0.4, 1.6, 0.4]


def test_impala_loss_by_hand():
    parts, unroll, _ = acted_by_older_weights("impala", entropy_weight=0)
    parts.agent.learn(unroll, key())
    last = 0.4 * (3 + 0.9 * 2 - 2)
    middle = 2 + 0.9 * 2 - 2 + 0.9 * last
    advantage = np.array([0.4 * (1 + 0.9 * 2 - 2 + 0.9 * middle), middle, last])
    expected = np.mean(-np.log([0.2, 0.8, 0.2]) * advantage + 0.5 * advantage**2)
    assert parts.metrics()["loss/total"] == pytest.approx(expected, rel=1e-5)
    assert parts.metrics()["train/importance_weight"] == pytest.approx(0.6)


def test_overlapped_ppo_clips_around_the_new_weights_and_corrects_for_the_old():
    parts, unroll, ratio = acted_by_older_weights("ppo", gae_lambda=0, normalize_advantages=False)
    data = parts.agent.prepare(unroll)
    assert_allclose(data["log_prob"][0, :3], np.log([0.2, 0.8, 0.2]), rtol=1e-5)
    assert_allclose(data["advantage"][0, :3], (np.arange(1, 4) - 0.2) * ratio, rtol=1e-5)


@pytest.mark.parametrize("name", ["a2c", "impala", "ppo", "unreal", "acer"])
def test_the_policy_loss_does_not_train_the_value(name):
    extra = {
        "unreal": {"value_replay": False, "reward_prediction": False},
        "acer": {"on_policy_only": True},
    }
    parts = build(
        name, "tests.toys:Counter", value_weight=0, unroll_length=6, **PLAIN, **extra.get(name, {})
    )
    before = parts.weights()
    parts.agent.learn(parts.collect(), key())
    moved = {
        name.split("/")[2]
        for name, weight in parts.weights().items()
        if (weight != before[name]).any()
    }
    assert "policy" in moved
    assert not moved & {"value", "q"}


def test_recurrent_ppo_starts_with_every_ratio_at_one():
    parts = build("ppo", "tests.toys:Everything", recurrent=True, unroll_length=25, num_envs=2)
    unroll = parts.collect()
    data = parts.agent.prepare(unroll)
    predicted, _ = parts.agent.forward(data["steps"], data["state"][0])
    assert unroll.steps.first[1:].numpy().any()
    assert_allclose(
        parts.agent.distribution(predicted.parameters).log_prob(data["action"]),
        data["log_prob"],
        atol=1e-6,
    )
    assert_allclose(predicted.value, data["value"], atol=1e-5)


def test_ppo_splits_65_steps_into_two_sound_minibatches():
    parts = build("ppo", "CartPole-v1", unroll_length=65, batch_size=64, epochs=1, **PLAIN)
    parts.agent.learn(parts.collect(), key())
    assert parts.agent.clock.updates.numpy() == 2
    assert np.isfinite(parts.metrics()["loss/total"])
    assert parts.metrics()["train/gradient_norm"] > 0


@pytest.mark.parametrize(("kl_stop", "updates"), [(0, 10), (1e-6, 2)])
def test_ppo_stops_at_its_kl_limit(kl_stop, updates):
    parts = build(
        "ppo",
        "CartPole-v1",
        unroll_length=32,
        epochs=10,
        learning_rate=0.05,
        kl_stop=kl_stop,
        **PLAIN,
    )
    parts.agent.learn(parts.collect(), key())
    assert parts.agent.clock.updates.numpy() == updates


def test_acer_moves_its_average_and_bootstraps_from_the_last_observation():
    parts = build(
        "acer", "tests.toys:Counter", unroll_length=1, recurrent=False, on_policy_only=True, **PLAIN
    )
    unroll, before = parts.collect(), parts.weights()
    logits, q, _ = parts.agent.forward(parts.agent.network, unroll.steps, None)
    target = 1 + 0.9 * np.dot(tf.nn.softmax(logits[1, 0]), q[1, 0])
    parts.agent.learn(unroll, key())
    error = target - q[0, 0, unroll.steps.action[1, 0]].numpy()
    assert parts.metrics()["loss/value"] == pytest.approx(error**2, rel=1e-4)
    after = parts.weights()
    expected = 0.99 * before["weights/network/policy/1"] + 0.01 * after["weights/network/policy/1"]
    assert expected.any()
    assert_allclose(after["weights/average/policy/1"], expected, rtol=1e-4)


def test_n_step_stops_at_a_time_limit_also_across_the_write_position():
    parts = build(
        "dqn",
        "tests.toys:Toy",
        n_step=3,
        max_episode_steps=2,
        unroll_length=3,
        replay_capacity=7,
        **PLAIN,
    )
    for _ in range(4):  # Rows 5 and 8 start episodes; replay wraps at row 7.
        parts.agent.learn(parts.collect(), key())
    batch = parts.agent.sample(at(5, 7), tf.ones([2]))
    assert_allclose([batch["reward"][0, 0], batch["discount"][0, 0]], [1.9, 0.81], rtol=1e-6)
    assert batch["next"].last[0, 0]
    assert batch["valid"].numpy().tolist() == [[1, 0]]


@pytest.mark.parametrize(("double", "bootstrap"), [(False, 7), (True, 5)])
def test_dqn_targets_and_priorities_by_hand(double, bootstrap):
    parts = filled("dqn", double=double, loss="squared")
    fix(parts, "network/q", [2.0, 1.0])
    fix(parts, "target/q", [5.0, 7.0])
    batch = parts.agent.sample(at(0, 1), tf.constant([1, 1 / 3]))
    errors = np.array([2, 3]) + 0.9 * bootstrap - np.array([2, 1])[batch["action"][0]]
    loss = parts.agent.loss(batch)
    assert_allclose(loss.per_sample, np.abs(errors), rtol=1e-5)
    assert_allclose(loss.total, (errors[0] ** 2 + errors[1] ** 2 / 3) / 2, rtol=1e-5)


def test_losses_one_and_nine_with_weights_one_and_a_third_give_two():
    parts = filled("dqn", loss="squared")
    fix(parts, "network/q", [0.0, 0.0])
    batch = parts.agent.sample(at(3, 1), tf.constant([1, 1 / 3]))
    assert parts.agent.loss(batch | {"discount": tf.zeros([1, 2])}).total.numpy() == pytest.approx(
        2
    )


@pytest.mark.parametrize("double", [False, True])
def test_a_masked_action_is_never_bootstrapped_from(double):
    parts = filled("dqn", "tests.toys:PaysForMinusOne", double=double, loss="squared")
    fix(parts, "network/q", [0.0, 0.0, 100.0])
    fix(parts, "target/q", [1.0, 1.0, 100.0])
    batch = parts.agent.sample(at(0), tf.ones([1]))
    assert_allclose(parts.agent.loss(batch).total, (batch["reward"][0, 0] + 0.9) ** 2, rtol=1e-5)


def test_dueling_subtracts_the_mean_advantage():
    parts = filled("dqn", dueling=True)
    fix(parts, "network/q", [1.0, 3.0])
    fix(parts, "network/value", [10.0])
    assert_allclose(
        parts.agent.policy(take(parts.collect().steps, 0), None, None).outputs["q_values"],
        [[9, 11]],
    )


@pytest.mark.parametrize("name", ["dqn", "c51", "qrdqn"])
def test_no_gradient_reaches_the_target_network(name):
    parts = filled(name, double=True)
    batch = parts.agent.sample(at(0, 1), tf.ones([2]))
    assert reached(parts, lambda: parts.agent.loss(batch).total) == {
        "network/torso",
        "network/q",
    }


@pytest.mark.parametrize(("period", "rate", "share"), [(2, 1, 0), (1, 1, 1), (1, 0.25, 0.25)])
def test_hard_and_soft_targets(period, rate, share):
    options = {"target_period": period, "target_rate": rate, "learning_rate": 0.1}
    before, after = (filled("dqn", warmup_steps=n, **options).weights() for n in (99, 0))
    moved = after["weights/network/q/1"] - before["weights/network/q/1"]
    assert moved.any()
    assert_allclose(
        after["weights/target/q/1"] - before["weights/target/q/1"], share * moved, atol=1e-6
    )


@pytest.mark.parametrize(
    ("options", "halfway", "share"),
    [
        ({"epsilon_end": 0.25}, 0.625, 0.125),
        ({"epsilon_end": 0.25, "exploration_decay": "exponential"}, 0.5, 0.125),
        ({"exploration": "boltzmann", "temperature_end": 0.5}, 0.75, 1 / (1 + np.e**2)),
    ],
)
def test_exploration(options, halfway, share):
    parts = filled("dqn", exploration_fraction=0.5, **options)
    fix(parts, "network/q", [1.0, 0.0])
    assert parts.agent.exploration_rate(tf.constant(0.25)).numpy() == pytest.approx(halfway)
    step = parts.source.batch(3000).reset(0)
    draws = [parts.agent.policy(step, None, key(i)).action.numpy() for i in range(2)]
    assert draws[0].mean() == pytest.approx(share, abs=0.02)
    assert (draws[0] != draws[1]).any()


def test_random_actions_can_come_in_runs_and_stay_masked():
    options = PLAIN | {"num_envs": 500, "unroll_length": 4, "epsilon_repeat": 0.8}
    action = build("dqn", "tests.toys:PaysForMinusOne", **options).collect().steps.action.numpy()
    assert action[1].mean() == pytest.approx(0.5, abs=0.07)
    assert np.mean(action[2:] == action[1:-1]) == pytest.approx(0.9, abs=0.03)


def test_drqn_advances_its_state_while_exploring_and_burns_in_without_gradient():
    parts = filled(
        "drqn", sequence_length=2, burn_in=2, n_step=2, lstm_size=3, batch_size=1, loss="squared"
    )
    unroll, policy = parts.collect(), parts.agent
    q, state = policy.forward(policy.network, take(unroll.steps, slice(-1)), unroll.states[0])
    assert_allclose(unroll.states[-1], state, atol=1e-6)
    # From row 1, the counter shows 2, 3 (burn-in), 0, 1 (learned), 2, 3.
    batch = parts.agent.sample(at(1), tf.ones([1]))
    assert_allclose(batch["state"][0], unroll.states[2])
    q = q.numpy()[4:, 0, :, 0]
    targets = np.array([1 + 0.9 * 2, 2 + 0.9 * 3]) + 0.81 * q[2:].max(1)
    expected = np.mean((targets - q[[0, 1], batch["action"][:, 0]]) ** 2)
    assert parts.agent.loss(batch).total.numpy() == pytest.approx(expected, rel=1e-4)
    seen = tf.Variable(parts.agent.sample(at(3), tf.ones([1]))["steps"].observation["observation"])
    with tf.GradientTape() as tape:
        batch = parts.agent.sample(at(3), tf.ones([1]))
        total = parts.agent.loss(
            batch | {"steps": batch["steps"]._replace(observation={"observation": seen})}
        ).total
    assert tape.gradient(total, seen).numpy().ravel().astype(bool).tolist()[:3] == [
        False,
        False,
        True,
    ]


def continuous(name, **options):
    parts = filled(name, env_kwargs={"box": True}, hidden_sizes=(16,), **options)
    noise = tf.constant([[[0.3], [-0.6]]])
    return parts, parts.agent.sample(at(0, 1), tf.ones([2])) | {
        "noise": noise,
        "next_noise": noise,
    }


def test_td3_bootstraps_from_the_lower_target_critic():
    parts, batch = continuous("td3")
    for head, q in {
        "critic_0": 1.0,
        "critic_1": 2.0,
        "target_critic_0": 7.0,
        "target_critic_1": 5.0,
    }.items():
        fix(parts, f"{head}/q", [q])

    def loss():
        return parts.agent.critic_loss(batch).total

    targets = np.array([2, 3]) + 0.9 * 5
    assert loss().numpy() == pytest.approx(np.mean((targets - 1) ** 2 + (targets - 2) ** 2))
    assert reached(parts, loss) == {"critic_0/q", "critic_1/q"}


def test_td3_delays_its_actor():
    handed = filled("td3", env_kwargs={"box": True}, warmup_steps=0, updates_per_unroll=5).handed
    assert [optimizer.rule.count.numpy() for optimizer in handed.optimizers] == [5, 2]


def test_ddpg_values_the_actors_action_and_not_the_replayed_one():
    parts, batch = continuous("ddpg")
    own = parts.agent.q_values(
        parts.agent.critics, batch["step"], parts.agent.choose(parts.agent.actor, batch["step"])
    )
    loss = parts.agent.actor_loss(batch | {"action": batch["action"] * np.nan})
    assert loss.total.numpy() == pytest.approx(-np.mean(own))


def test_ou_noise_persists_within_an_episode_and_resets_with_it():
    parts = build(
        "ddpg",
        "tests.toys:Counter",
        env_kwargs={"box": True},
        **PLAIN | {"num_envs": 2000, "unroll_length": 5, "random_warmup": False},
    )
    fix(parts, "actor/action", [0.0])
    noise = parts.collect().steps.action.numpy()[1:, :, 0]
    assert noise[[0, 1, 4]].std(1) == pytest.approx([0.2, 0.2 * np.hypot(1, 0.85), 0.2], rel=0.05)
    assert abs(np.corrcoef(noise[3], noise[4])[0, 1]) < 0.07


def test_sac_losses_by_hand():
    parts, batch = continuous("sac", temperature=0.5)
    fix(parts, "actor/action", [0.0, 0.0])
    for head, q in {
        "critic_0": 1.0,
        "critic_1": 2.0,
        "target_critic_0": 7.0,
        "target_critic_1": 5.0,
    }.items():
        fix(parts, f"{head}/q", [q])
    noise = np.array([0.3, -0.6])
    log_prob = -0.5 * noise**2 - 0.5 * np.log(2 * np.pi) - np.log(1 - np.tanh(noise) ** 2)
    assert_allclose(parts.agent.next_value(batch)[0], 5 - 0.5 * log_prob, rtol=1e-5)
    terms = parts.agent.actor_loss(batch).metrics
    assert terms["loss/actor"].numpy() == pytest.approx(np.mean(0.5 * log_prob - 1), rel=1e-5)
    assert terms["loss/temperature"].numpy() == pytest.approx(
        np.log(0.5) * np.mean(1 - log_prob), rel=1e-5
    )

    def term(name):
        return reached(parts, lambda: parts.agent.actor_loss(batch).metrics[f"loss/{name}"])

    assert term("temperature") == {"log_temperature"}
    assert "log_temperature" not in term("actor")


def test_c51_adds_the_error_of_its_mean_at_the_given_weight():
    def loss(weight):
        agent = build(
            "c51", "tests.toys:Counter", atoms=3, min_return=0, max_return=2, mean_weight=weight
        ).agent
        even = tf.zeros([1, 1, 3])  # Its mean is 1, and the target's is 1.5.
        return float(agent.td_loss(even, tf.ones([1, 1]), tf.fill([1, 1], 0.5), even)[0, 0])

    assert loss(0) == pytest.approx(np.log(3))
    assert loss(8) == pytest.approx(np.log(3) + 8 * 0.5 * 0.5**2)
