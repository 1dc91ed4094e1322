"""The agents that learn from logs: their losses, their runs, and going on from one online."""

import json
import shutil

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import tfagents_lite as tl
from tests.helpers import assert_same, gradients, logged, saved, small, state, train
from tfagents_lite import UsageError
from tfagents_lite.cli import commands
from tfagents_lite.core.actions import Actions
from tfagents_lite.core.lazy import tf
from tfagents_lite.replay import Position

QUICK = dict(hidden_sizes=(4,), batch_size=8, eager=True, total_steps=4)
NAMES = {"observation": {"stock": "units", "weekday": "day"}, "action": "order", "reward": "profit"}
SHOP = "examples.inventory:Shop"


def random_log(box=False, rows=60, seed=0):
    random = np.random.default_rng(seed)
    action = random.uniform(2, 6, (rows, 2)) if box else random.integers(3, size=rows)
    log = dict(observation=random.normal(size=(rows, 3)), action=action)
    return log | dict(reward=random.normal(size=rows), terminated=np.arange(rows) % 5 == 4)


def shop_log(path):
    days = np.arange(120)
    table = dict(units=days * 7 % 90, day=days % 7, order=days % 4 + 1, profit=days % 9 * 100.0)
    pd.DataFrame(table | {"episode": days // 10}).to_csv(path, index=False)
    return path


def drawn(name, box=False, **options):
    """An agent after a few updates, a batch of all its steps, and that batch's mean."""
    agent = small(name, None, dataset=random_log(box), validation_split=0, **options)
    agent.fit(3, verbose=0)
    rows = tf.range(agent.replay.rows - 1, dtype=tf.int64)
    batch = agent.sample(Position(rows, 0 * rows), tf.ones(len(rows)))
    return agent, batch, lambda x: np.ravel(x)[batch["valid"].numpy()[0] > 0].mean()


def output(network, steps, head, action=None):
    return network(steps, None, action)[0][head].numpy()[0]


def log_softmax(x):
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


def taken(values, batch):
    return np.take_along_axis(values, batch["action"].numpy().T, 1)[:, 0]


def reached(loss, networks):
    with tf.GradientTape(persistent=True) as tape:
        total = loss()
    each = (tape.gradient(total, network.trainable_variables) for network in networks)
    return [any(g is not None and np.any(g) for g in own) for own in each]


def test_the_two_new_losses_by_hand():
    def expectile(prediction, target):
        return tl.losses.expectile_loss(prediction, target, 0.9)

    assert expectile(tf.ones(2), tf.constant([3.0, -1.0])).numpy() == pytest.approx([3.6, 0.4])
    assert np.array(gradients(expectile, [1], [3])).ravel() == pytest.approx([-3.6, 0])
    q = 2 * tf.math.log([1.0, 3.0])
    assert float(tl.losses.conservative_gap(q, tf.constant(0), 2.0)) == pytest.approx(2 * np.log(4))


@pytest.mark.parametrize("box", [False, True])
def test_cloning_is_the_likelihood_of_the_logged_actions(box):
    agent, batch, mean = drawn("BC", box)
    parameters = output(agent.network, batch["step"], "policy")
    if box:
        spread = agent.log_deviation.numpy()
        away = (batch["action"][0] - parameters) / np.exp(spread)
        logged = batch["action"][0].numpy()
        density = norm.logpdf(away) - spread
        beyond = norm.logcdf(-np.sign(logged) * away)
        at_bound = np.abs(logged) > 0.999999
        assert at_bound.sum() >= 4
        expected = -np.where(at_bound, beyond, density).sum(1)
    else:
        expected = -taken(log_softmax(parameters), batch)
    assert float(agent.loss(batch).total) == pytest.approx(mean(expected), rel=1e-5)


@pytest.mark.parametrize("mean", [-3.0, 0.1, 0.9, 40.0])
def test_an_action_at_its_bound_stands_for_all_beyond_it(mean):
    actions = Actions.of(gym.spaces.Box(0, np.inf, (1,)))
    parameters = tf.Variable([[mean, np.log(0.1)]], dtype=tf.float32)
    with tf.GradientTape() as tape:
        found = tl.networks.Distribution(actions, parameters).log_prob([[0.0]], clipped=True)
    assert float(found[0]) == pytest.approx(norm.logcdf(-mean / 0.1), rel=1e-4, abs=1e-6)
    assert -np.inf < tape.gradient(found, parameters)[0, 0] <= 0


def test_iql_against_numpy_and_where_its_gradients_go():
    agent, batch, mean = drawn("IQL", expectile=0.8, beta=1.5, max_weight=3, gamma=0.9)
    now, following = (output(agent.critic, batch[k], "value")[:, 0] for k in ("step", "next"))
    q, old = (
        np.array([taken(output(one, batch["step"], "q"), batch) for one in twins])
        for twins in (agent.q_networks, agent.target_q_networks)
    )
    gain = old.min(0) - now
    weight = np.minimum(np.exp(1.5 * gain / np.sqrt(mean(gain**2))), 3)
    log_prob = taken(log_softmax(output(agent.network, batch["step"], "policy")), batch)
    expected = {
        "loss/value": np.abs(0.8 - (gain < 0)) * gain**2,
        "loss/q": np.sum((batch["reward"] + batch["discount"] * following - q) ** 2, 0),
        "loss/policy": -weight * log_prob,
    }
    networks = [agent.critic, agent.q_networks[1], agent.network, agent.target_q_networks[0]]
    assert weight.max() == 3 and np.unique(batch["discount"]).tolist() == pytest.approx([0, 0.9])
    for i, (name, rows) in enumerate(expected.items()):

        def term(name=name):
            return agent.loss(batch | agent.targets(batch)).metrics[name]

        assert float(term()) == pytest.approx(mean(rows), rel=1e-4)
        assert reached(term, networks) == [j == i for j in range(4)]


def test_cql_against_numpy():
    agent, batch, mean = drawn("CQL", conservative_weight=0.3, conservative_temperature=0.5)
    q, chooser = (output(agent.network, batch[k], "q") for k in ("step", "next"))
    old = output(agent.target_network, batch["next"], "q")
    target = batch["reward"] + batch["discount"] * old[np.arange(len(old)), chooser.argmax(1)]
    error = np.abs(taken(q, batch) - target)
    gap = 0.5 * np.log(np.exp(q / 0.5).sum(1)) - taken(q, batch)
    td, recent = np.where(error < 1, error**2 / 2, error - 0.5), float(agent.recent_td_loss)
    batch["td_spread"] = np.sqrt(2 * recent, dtype=np.float32)
    expected = td + 0.3 * batch["td_spread"] * gap
    assert float(agent.loss(batch).total) == pytest.approx(mean(expected), rel=1e-5)
    networks = [agent.network, agent.target_network]
    assert reached(lambda: agent.loss(batch).total, networks) == [True, False]
    assert recent > 0 and float(agent._minimize(batch).total) == pytest.approx(mean(expected), 1e-5)
    assert float(agent.recent_td_loss) == pytest.approx(0.99 * recent + 0.01 * mean(td), 1e-5)


def test_td3bc_against_numpy(monkeypatch):
    agent, batch, mean = drawn("TD3BC", box=True, alpha=2.0, actor_delay=1)
    action = np.tanh(output(agent.actor, batch["step"], "action"))
    q = output(agent.critics[0], batch["step"], "q", tf.constant(action[None]))
    expected = mean(np.mean((action - batch["action"][0]) ** 2, 1)) - 2 * mean(q) / mean(abs(q))
    seen = []
    monkeypatch.setattr(agent.actor_optimizer, "minimize", lambda loss, x: seen.append(loss(x)))
    agent.update_actor(batch)
    assert float(seen[0].total) == pytest.approx(expected, rel=1e-4)


def test_normalizers_are_fitted_to_the_training_part_as_they_would_be_online():
    log = random_log() | {"truncated": np.arange(60) == 21}
    options = dict(normalize_observations=True, normalize_returns=True, gamma=0.8)
    agent = small("IQL", None, dataset=log, **options)
    agent.fit(2, verbose=0)
    steps, running, returns = tl.datasets.load(log).split(0.2)[0].stream, 0, []
    for reward, terminal in zip(*(x[~steps.first] for x in steps[1:5:3]), strict=True):
        returns.append(0.8 * running + reward)
        running = 0 if terminal else returns[-1]
    assert float(agent.rewards.to_env(1.0)) == pytest.approx(np.std(returns), rel=1e-5)
    coded = agent.inputs(steps.observation)["observation"].numpy()
    assert np.array([coded.mean(0), coded.std(0) - 1]) == pytest.approx(0, abs=1e-5)


@pytest.mark.slow
def test_a_command_trains_without_an_env_and_resumes_exactly(tmp_path, capsys):
    path, whole, broken = shop_log(tmp_path / "log.csv"), tmp_path / "whole", tmp_path / "broken"
    given = dict(dataset=path, columns=json.dumps(NAMES), total_steps=30, hidden_sizes=4)
    given |= dict(checkpoint_every=10, log_every=5, compile="graph")
    for progress in tl.training("cql", logdir=whole, **given):
        if progress.steps >= 15 and not broken.exists():
            shutil.copytree(whole, broken)
    assert (progress.steps, progress.updates) == (30, 30)
    moved = path.rename(tmp_path / "moved.csv")
    assert commands.run("train_cql", [f"--logdir={broken}", f"--dataset={moved}"]) == 0
    out = capsys.readouterr().out
    assert "12 episodes and 108 steps" in out and "inferred" in out and "--dataset=" in out
    assert_same(saved(broken), saved(whole))
    assert [row["step"] for row in logged(broken)] == [5, 10, 15, 20, 25, 30]

    moved.write_text(moved.read_text().replace("800.0", "801.0"))
    with pytest.raises(UsageError, match=r"--dataset=.*moved.csv has changed"):
        train("cql", None, broken, total_steps=40)
    seen = {"stock": 30, "weekday": 3}
    assert tl.load(whole).predict(seen) == tl.load_policy(whole)(seen) in range(1, 5)
    assert len(tl.evaluate(whole, SHOP, episodes=2).returns) == 2
    with pytest.raises(UsageError, match=r"inferred from logs. Train it with this --env"):
        tl.evaluate(whole, "CartPole-v1")


def test_with_an_env_it_has_its_spaces_and_is_evaluated_there(tmp_path):
    from examples.inventory import Shop

    path = shop_log(tmp_path / "log.csv")
    agent = tl.agents.BC(Shop(), dataset=path, columns=NAMES, eval_episodes=1, **QUICK)
    assert agent.spaces.actions.sizes == (7,) and agent.spaces.fields[1].kind == "category"
    assert np.isfinite(agent.fit(verbose=0).history["eval/return"][-1])


@pytest.mark.parametrize(
    ("offline", "online"), [("BC", "PPO"), ("IQL", "A2C"), ("CQL", "DQN"), ("TD3BC", "TD3")]
)
@pytest.mark.usefixtures("without_xla")
def test_an_online_agent_goes_on_from_its_policy(offline, online, tmp_path):
    path = shop_log(tmp_path / "log.csv")
    first = getattr(tl.agents, offline)(dataset=path, columns=NAMES, **QUICK)
    first.fit(verbose=0)
    run = first.save(tmp_path / "run")
    second = getattr(tl.agents, online)(
        SHOP, init_from=run, eager=True, eval_episodes=0, num_envs=1, unroll_length=4
    )
    ours, theirs = state(first), state(second)
    shared = [name for name in ours if name.startswith("weights/") and name in theirs]
    assert len(shared) > 8 and all(
        (ours[name] == theirs[name]).all() for name in shared if "target" not in name
    )
    seen = {"stock": np.arange(0, 90, 9), "weekday": np.arange(10) % 7}
    assert (first.predict(seen) == second.predict(seen)).all()
    assert not vars(second.config).get("random_warmup")
    second.fit(4, verbose=0)
    with pytest.raises(UsageError, match=f"Go on with .*train_{online.lower()}"):
        tl.agents.PQN(SHOP, init_from=run)


@pytest.mark.parametrize(
    ("agent", "options", "message"),
    [
        ("IQL", {}, "Name them with --dataset"),
        ("DQN", dict(dataset="log.csv"), "needs an env. .* train_iql, .* --prefill"),
        ("CQL", dict(dataset=random_log(box=True)), "can serve these logs: bc, iql, mpc, td3bc"),
        ("IQL", dict(dataset=random_log() | {"reward": np.zeros(60)}), "Every reward .* is 0"),
        (
            "BC",
            dict(dataset=random_log(), env="CartPole-v1"),
            "expected a whole number from 0 to 1",
        ),
        ("BC", dict(dataset=random_log(), action_space=gym.spaces.Discrete(2)), "from 0 to 1"),
    ],
)
def test_what_cannot_work_is_refused(agent, options, message):
    with pytest.raises(UsageError, match=message):
        getattr(tl.agents, agent)(**options)


def test_cloning_needs_no_rewards():
    log = {name: x for name, x in random_log().items() if name != "reward"}
    assert tl.agents.BC(dataset=log, **QUICK).fit(verbose=0).history["loss/policy"][-1] > 0
    with pytest.raises(UsageError, match="no column reward"):
        tl.agents.IQL(dataset=log)


def detour_log(box):
    """At the first of two steps, most of the logs take 1 now and forgo 3 later. Nobody has ever
    gone beyond 0.8 of the way."""
    random, count = np.random.default_rng(0), 600
    patient = random.random(count) < 0.3
    first = np.where(patient, 0.8, 0.0) + random.uniform(-0.1, 0, count) if box else patient
    steps = [
        (np.zeros(count), first, 1000.0 * ~patient, np.zeros(count)),
        (
            1.0 + patient,
            random.uniform(-0.1, 0.8, count) if box else random.integers(2, size=count),
            3000.0 * patient,
            np.ones(count),
        ),
    ]
    names = ("observation", "action", "reward", "terminated")
    return {k: np.stack(x, 1).ravel() for k, x in zip(names, zip(*steps, strict=True), strict=True)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "box", "patient"),
    [
        ("BC", False, False),
        ("CQL", False, True),
        ("IQL", False, True),
        ("IQL", True, True),
        ("TD3BC", True, True),
    ],
)
def test_it_learns_the_better_habit_where_cloning_keeps_the_commoner(agent, box, patient):
    learner = getattr(tl.agents, agent)(dataset=detour_log(box), hidden_sizes=(32, 32))
    learner.fit(1500, verbose=0)
    assert (float(np.squeeze(learner.predict(0.0))) > 0.55) == patient


@pytest.mark.thorough
def test_a_sweep_without_an_env_is_ranked_by_the_estimate(tmp_path):
    np.savez(tmp_path / "log.npz", **detour_log(False))
    given = dict(dataset=tmp_path / "log.npz", total_steps=1500, hidden_sizes=(32, 32), seeds=[0])
    best = tl.sweep("iql", grid={"beta": [0, 3]}, logdir=tmp_path / "sweep", **given)
    assert best.best_options["beta"] == 3 and best.trials[0].score == pytest.approx(2970, rel=0.05)
    assert "eval/estimated_return" in tl.report(best, output=tmp_path / "report").read_text()
