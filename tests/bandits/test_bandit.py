"""The bandit, from logs, from an env and from a simulator whose rewards come late."""

import json

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfagents_lite as tl
from examples import offers
from tests.helpers import launch, small
from tests.toys import Toy
from tfagents_lite import UsageError

CONTEXTS, ARMS = spaces.Box(-9, 9, (2,)), spaces.Discrete(3, start=1)


def logs(count, best, noise=0.5):
    random = np.random.default_rng(0)
    x, arm = random.normal(size=(count, 2)), random.integers(2, size=count)
    return dict(observation=x, action=arm, reward=(arm == best(x)) + random.normal(0, noise, count))


def by_sign(x):
    return (x[:, 0] > 0).astype(int)


def by_quadrant(x):
    return (x[:, 0] * x[:, 1] > 0).astype(int)


@pytest.mark.slow
@pytest.mark.parametrize(("best", "network"), [(by_quadrant, True), (None, False)])
def test_it_takes_the_network_only_where_that_predicts_held_out_rows_better(best, network):
    data = logs(4_000, best or by_sign)
    if not best:
        data["reward"] = data["action"] * data["observation"][:, 0] + np.random.default_rng(
            1
        ).normal(0, 3, 4_000)
    agent = tl.agents.Bandit(dataset=data)
    history = agent.fit(1_500, verbose=0).history
    probes = np.random.default_rng(2).normal(size=(500, 2))
    assert np.mean(agent.predict(probes) == (best or by_sign)(probes)) > 0.9
    assert history["train/uses_network"][-1] == network


def test_the_networks_loss_is_the_squared_error_of_the_arm_that_was_taken():
    agent, no = small("Bandit", model="neural"), tf.constant([[False, False]])
    step = tl.Step({"observation": tf.constant([[[0.5], [1.0]]])}, no, no, no, no)
    batch = {
        "step": step,
        "action": tf.constant([[1, 0]], tf.int64),
        "weight": tf.constant([[1.0, 0.0]]),
    }
    outputs = agent.network(step, None)[0]
    error = float(outputs["value"][0, 0, 0] + outputs["q"][0, 0, 1]) - 2
    loss = agent.loss(batch | {"reward": tf.constant([[2.0, 99.0]])}).total
    assert float(loss) == pytest.approx(error**2, 1e-5)
    with tf.GradientTape() as tape:
        loss = agent.loss(batch | {"reward": tf.ones([1, 2])}).total
    untaken, acting = tape.gradient(
        loss, [agent.network.heads[0].bias, agent.models.network.heads[0].bias]
    )
    assert untaken[0] == 0 != untaken[1] and acting is None


def test_rewards_may_come_late_and_out_of_order():
    agent = tl.agents.Bandit(observation_space=CONTEXTS, action_space=ARMS, model="linear")
    random, chances = np.random.default_rng(0), []
    for _ in range(8):
        waiting = []
        for x in random.normal(size=(20, 2)):
            waiting.append((x, agent.act(x)))
            chances.append(agent.propensity)
        with pytest.raises(UsageError, match="Several decisions are waiting"):
            agent.observe(x, 1.0)
        for x, arm in reversed(waiting):
            agent.observe(x, float(arm == (3 if x[0] > 0 else 1)), action=arm)
    assert agent.steps == 160 and agent.predict([[2, 0], [-2, 0]]).tolist() == [3, 1]
    assert min(chances) > 0
    assert chances[0] == pytest.approx(1 / 3, abs=0.01) and np.mean(chances[-20:]) > 0.7
    with pytest.raises(UsageError, match="the action 0 is not in"):
        agent.observe(x, 1.0, action=0)


@pytest.mark.slow
def test_an_export_explores_with_the_chances_that_it_returns_and_its_logs_are_evaluated(tmp_path):
    given = dict(logdir=tmp_path / "run", epsilon=0.25, eval_episodes=0, progress=False)
    run = tl.train("bandit", offers.Offers, total_steps=300, **given)
    policy, visitor = tl.load_policy(run, explore=True), np.float32([30, 100, 5, 1])
    taken = policy(np.tile(visitor, (4_000, 1)))
    shares = np.bincount(taken, minlength=5) / 4_000
    np.testing.assert_allclose(policy.outputs["propensity"], shares[taken], atol=0.03)
    assert policy.outputs["propensity"].min() >= 0.05 - 1e-6
    recorded = tl.record(run, tmp_path / "own.csv", episodes=400, explore=True)
    found = tl.evaluate(run, dataset=recorded)
    assert found.one_step and not found.fitted_propensities and np.isfinite(found.gain)
    assert (
        tl.export(run, output=tmp_path / "served", onnx=True, litert=True) / "policy.onnx"
    ).exists()


class Shelf(Toy):
    """Items with features of their own. One pays if its first number has the visitor's sign."""

    limit = 1

    def __init__(self, items=4):
        self.action_space = spaces.Discrete(items)
        rows = spaces.Sequence(CONTEXTS, stack=True)
        self.observation_space = spaces.Dict(items=rows, taste=spaces.Box(-1, 1, (1,)))

    def observe(self):
        items = self.np_random.normal(size=(self.action_space.n, 2)).astype("f")
        self.seen = {"items": items, "taste": self.np_random.choice([-1, 1], 1).astype("f")}
        return self.seen

    def pay(self, action):
        return float(self.seen["items"][action, 0] * self.seen["taste"][0])


@pytest.mark.slow
@pytest.mark.parametrize("model", ["auto", "neural"])
@pytest.mark.cases_in_ci("auto")
def test_arms_with_features_need_no_retraining_for_new_ones(model):
    agent = tl.agents.Bandit(Shelf, choose="items", model=model, eval_episodes=0)
    agent.fit(200 if model == "auto" else 2_000, verbose=0)
    items = np.c_[np.linspace(-2, 2, 9), np.zeros(9)]
    assert [agent.predict({"items": items, "taste": [x]}) for x in (-1, 1)] == [0, 8]


@pytest.mark.slow
@pytest.mark.usefixtures("without_xla")
def test_text_masks_and_untried_arms_with_a_users_model():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"city": random.choice(["Oslo", "Rome"], 300), "action": random.integers(2, size=300)}
    )
    frame["reward"] = ((frame.city == "Rome") == frame.action) - 5.0
    frame[[f"action_mask_{i}" for i in range(3)]] = 1
    model = keras.Sequential([keras.layers.Dense(8, "tanh")])
    agent = tl.agents.Bandit(dataset=frame, columns={"observation": "city"}, network=model)
    agent.fit(3, verbose=0)
    masks = [1, 1, 1], [1, 0, 1], [0, 0, 1]
    assert [agent.predict("Rome", info={"action_mask": np.array(x)}) for x in masks] == [1, 0, 2]


def test_other_agents_say_what_such_logs_look_like(caplog):
    data = offers.logs(400)
    small("BC", None, dataset=data, columns=offers.COLUMNS)
    assert "looks like one-step decisions" in caplog.text and "train_bandit" in caplog.text
    caplog.clear()
    small("BC", None, dataset=data.assign(age=data.age.cumsum()), columns=offers.COLUMNS)
    assert "one-step" not in caplog.text


def test_prefilling_from_one_step_logs_says_what_they_look_like(caplog, tmp_path):
    random = np.random.default_rng(0)
    rows = {"observation": random.random(400), "action": random.integers(2, size=400), "reward": 1}
    pd.DataFrame(rows).to_csv(path := tmp_path / "logs.csv", index=False)
    small("DQN", prefill=str(path)).fit(2, verbose=0)
    assert "looks like one-step decisions" in caplog.text


@pytest.mark.slow
def test_a_file_like_the_open_bandit_datasets_trains_and_is_evaluated_by_a_command_each(tmp_path):
    random, count = np.random.default_rng(0), 10_000
    hashes = [f"{x:032x}" for x in random.integers(2**63, size=5).tolist()]
    user, item = random.integers(5, size=(2, count)), random.integers(20, size=count)
    frame = pd.DataFrame(
        {
            "timestamp": pd.date_range("2019-11-24", periods=count, freq="997ms", tz="UTC"),
            "item_id": item,
            "position": random.integers(1, 4, count),
            "click": (random.random(count) < 0.01 + 0.3 * (item == user[0])).astype(int),
            "propensity_score": 0.05,
        }
        | {f"user_feature_{i}": np.array(hashes)[x] for i, x in enumerate(user)}
    )
    frame.to_csv(path := tmp_path / "all.csv")
    columns = json.dumps(
        {"observation": ["user_feature_*", "position"], "action": "item_id", "reward": "click"}
    )
    run = f"--logdir={tmp_path / 'run'}"
    commands = [
        ("train_bandit", f"--dataset={path}", f"--columns={columns}", "--total_steps=500"),
        ("evaluate",),
    ]
    for command, *flags in commands:
        said, _ = (child := launch(command, run, *flags)).communicate()
        assert child.returncode == 0, said
    assert "The policy beats the logged one" in said and "were fitted" not in said


@pytest.mark.usefixtures("without_xla")
def test_a_gap_among_the_ids_is_never_explored_and_a_new_category_is_left_out(caplog):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"observation": random.choice(["a", "b"], 400), "action": random.choice([1, 3], 400)}
    )
    frame = frame.assign(reward=random.random(400), propensity=0.5)
    agent = tl.agents.Bandit(dataset=frame, model="linear", epsilon=0.5)
    agent.fit(1, verbose=0)
    assert agent.policy_distribution("a").probs_parameter()[0, 1] == 0
    frame.loc[:2, "observation"] = "c"
    assert agent.evaluate(dataset=frame).steps == 397 and "3 rows are left out" in caplog.text


def test_the_propensity_allows_for_a_baseline_that_takes_most_decisions():
    given = dict(observation_space=CONTEXTS, action_space=ARMS, baseline=lambda x: 2, eager=True)
    agent, chances = tl.agents.Bandit(model="linear", **given), {}
    for _ in range(3):
        arm = agent.act([0, 0])
        chances[arm] = agent.propensity
        agent.reset()
    assert 0.8 < chances[2] < 1
