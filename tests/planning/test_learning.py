"""MPC learns from an env and from logs, and its export plans."""

import numpy as np
import pytest
from gymnasium import spaces

import tfagents_lite as tl
from tests.helpers import assert_same, charted, logged, small, state, train
from tests.planning import tank
from tests.toys import Toy
from tfagents_lite.core.lazy import tf
from tfagents_lite.planning import influence

pytestmark = pytest.mark.slow

QUICK = dict(horizon=3, candidates=18, rounds=2, hidden_sizes=(32,), batch_size=32, gamma=0.9)


def test_it_beats_a_rule_within_the_limit_and_its_export_predicts(tmp_path):
    options = QUICK | dict(baseline=tank.hold_at_one, cost_limit=1, total_steps=2_000)
    run = train("mpc", tank.Tank, tmp_path, **options)
    result = tl.evaluate(run, baseline=tank.hold_at_one, episodes=20)
    assert result.gain > 7 and result.keeps_limit  # The best policy gains about 10.

    rows = logged(tmp_path)
    assert rows[0]["info/cost"] == 0  # It starts near the rule.
    last = [row for row in rows if "held_out/horizon_error" in row][-1]
    assert last["held_out/horizon_error"] < last["held_out/horizon_error_of_copying"] / 2
    assert charted(tmp_path, "model/real_and_predicted")
    level, rain = tl.load(run).planner.influence.agreement.numpy().max(0)[:2]
    assert rain < influence.REAL < level

    seen = dict(
        observation_level=[[1.0]], observation_rain=[[0.0]], observation_shift=np.int64([0])
    )
    given = {k: tf.constant(x) for k, x in (seen | {"actions": [[[0.4]] * 3 + [[-0.5]]]}).items()}
    made = tf.saved_model.load(str(run.export)).signatures["predict"](**given)
    for name in ("observation_level", "reward"):
        assert np.ravel(made[name]) == pytest.approx([1.4, 1.8, 2.2, 1.7], abs=0.12)
    assert np.round(made["info_cost"]).tolist() == [[0, 0, 1, 0]]
    assert made["observation_shift"].numpy().tolist() == [[1, 0, 1, 0]]


def test_from_logs_it_keeps_the_limit_and_resumes_exactly(tmp_path):
    draw = np.random.default_rng(0)
    logs = tl.record(
        lambda _: draw.uniform(-0.4, 0.5, 1), tmp_path / "a.csv", tank.Tank, episodes=150
    )
    options = QUICK | dict(dataset=logs, cost_limit=1, total_steps=2_000, eval_episodes=0)
    agent = tl.agents.MPC(tank.Tank, **options)
    agent.fit(1_900, verbose=0)
    loaded = tl.load(agent.save(tmp_path / "saved"))
    for one in (agent, loaded):
        one.fit(verbose=0)
    assert_same(state(loaded), state(agent))
    result = agent.evaluate(episodes=20)
    assert result.mean_return > 18 and result.keeps_limit  # The logs return about 10.


def test_from_logs_it_takes_no_action_that_they_lack(tmp_path):
    """The reward rises with the dose, and no dose above 2 was ever given."""
    dose = np.random.default_rng(0).integers(3, size=600)
    rows = dict(observation=np.arange(600) % 7 / 7, action=dose, reward=dose - 9.0)
    agent = tl.agents.MPC(dataset=rows, action_space="Discrete(5)", caution=0, **QUICK)
    agent.fit(400, verbose=0)
    assert agent.predict(np.arange(7) / 7).tolist() == [2] * 7


class Detour(Toy):
    """Waiting pays 0.1. Action 1 costs 0.1 and unlocks action 2, which pays 1 and locks again."""

    observation_space, action_space, limit = spaces.Discrete(2), spaces.Discrete(3), 10

    def observe(self):
        self.unlocked = self.t > 0 and self.unlocked
        return int(self.unlocked)

    def pay(self, action):
        assert action != 2 or self.unlocked, "a masked action was taken"
        self.unlocked = action == 1
        return [0.1, -0.1, 1.0][action]

    def info(self):
        return {"action_mask": np.int8([1, 1, self.unlocked])}


def test_it_plans_around_masks_and_every_format_holds_the_planner(tmp_path):
    import onnxruntime

    agent = tl.agents.MPC(Detour, **QUICK)
    agent.fit(600, verbose=0, eval_episodes=0)
    assert agent.evaluate(episodes=1).mean_return == pytest.approx(4.5)
    path = agent.export(tmp_path, litert=True, onnx=True)
    inputs = dict(
        observation=np.int64([0]), action_mask=np.int8([[1, 1, 0]]), reward=np.float32([0]),
        state=np.zeros((1, agent.state_size + 1), "f"),
    )  # fmt: skip
    specs = tf.saved_model.load(str(path)).signatures["serving_default"].structured_input_signature
    inputs = {k: x.astype(specs[1][k].dtype.as_numpy_dtype) for k, x in inputs.items()}
    lite = tf.lite.Interpreter(str(path / "policy.tflite")).get_signature_runner()(**inputs)
    (action,) = onnxruntime.InferenceSession(path / "policy.onnx").run(["action"], inputs)
    assert lite["action"].tolist() == action.tolist() == [1]


class Lottery(Toy):
    limit = 20

    def observe(self):
        return np.float32(self.np_random.normal(size=1))

    def pay(self, action):
        return self.np_random.normal()


def test_a_model_that_predicts_nothing_is_called_too_poor(caplog):
    agent = small("MPC", Lottery, eager=False, **QUICK | dict(updates_per_step=1, batch_size=8))
    agent.fit(600, verbose=0)
    assert caplog.text.count("too poor to plan in") == 1


@pytest.mark.thorough
def test_a_sweep_ranks_planners(tmp_path):
    options = QUICK | dict(total_steps=400, eval_episodes=3, seeds=(0,), jobs=1)
    grid = {"learning_rate": [0.0, 0.003]}
    result = tl.sweep("mpc", "tests.planning.tank:Tank", logdir=tmp_path, grid=grid, **options)
    assert result.best_options["learning_rate"] == 0.003
