"""Fitted Q evaluation, against values that can be worked out."""

import numpy as np
import pytest

import tfagents_lite as tl
from tests.helpers import small
from tfagents_lite import UsageError
from tfagents_lite.engine import estimates
from tfagents_lite.estimation import estimating
from tfagents_lite.estimation.actions import served_actions
from tfagents_lite.estimation.correction import corrected
from tfagents_lite.experiments import curves
from tfagents_lite.serving.signatures import ServingPolicy

STATES, GAMMA = 6, 0.95
RANDOM = np.random.default_rng(1)
MOVES = RANDOM.dirichlet(np.full(STATES, 0.3), (STATES, 3))
PAY = RANDOM.uniform(0, 500, (STATES, 3))
ENDS = np.where(np.arange(STATES) == 5, 0.1, 0.0)  # The chance, on leaving each state.


def exact(chances):
    """From state 0, for a policy's chances [STATES, 3]."""
    moves = np.einsum("sa,sat,s->st", chances, MOVES, 1 - ENDS)
    return np.linalg.solve(np.eye(STATES) - GAMMA * moves, (chances * PAY).sum(1))[0]


def tabular_log(episodes=600, actions=3):
    """Random actions, cut off after 15 steps, when nearly half of the return is still to come."""
    random, rows = np.random.default_rng(0), []
    for episode in range(episodes):
        at = 0
        for _ in range(15):
            action, ended = random.integers(actions), random.random() < ENDS[at]
            following = random.choice(STATES, p=MOVES[at, action])
            rows.append((episode, at, action, PAY[at, action], ended, following))
            at = following
            if ended:
                break
    names = "episode observation action reward terminated next_observation".split()  # noqa: SIM905
    columns = dict(zip(names, np.array(rows).T, strict=True))
    return tl.datasets.load(columns, observation_space="Discrete(6)", action_space="Discrete(3)")


@pytest.mark.slow
def test_it_is_within_five_percent_of_the_exact_value():
    greedy = PAY.argmax(1)
    found = tl.evaluate(lambda at: greedy[at], dataset=tabular_log(), gamma=GAMMA, updates=3000)
    ours, theirs = exact(np.eye(3)[greedy]), exact(np.full((STATES, 3), 1 / 3))
    assert ours > 1.3 * theirs
    assert found.mean_return == pytest.approx(ours, rel=0.05)
    assert found.logged_return == pytest.approx(theirs, rel=0.05)
    assert found.interval[0] < ours < found.interval[1]
    assert found.deviation == pytest.approx(2 / 3, abs=0.02) and found.unusual == 0
    assert found.gain_interval[0] < ours - theirs < found.gain_interval[1] < 1.2 * found.gain
    assert "The policy beats the logged one" in str(found)


@pytest.mark.usefixtures("without_xla")
def test_a_policy_that_leaves_the_logs_gets_no_estimate():
    found = tl.evaluate(lambda at: 2, dataset=tabular_log(40, actions=2), updates=300)
    assert (found.deviation, found.unusual) == (1, 1) and np.isnan(found.mean_return)
    assert "the action 2 where the logs never tried" in str(found)
    with pytest.raises(UsageError, match="takes the action 3, which the arrays never does"):
        tl.evaluate(lambda at: 3, dataset=tabular_log(2))


def walk(action_at):
    """Sixty episodes of 20 steps, whose observation is the step."""
    step, random = np.tile(np.arange(20), 60), np.random.default_rng(0)
    rows = dict(observation=step, reward=random.random(1_200), terminated=step == 19)
    return rows | {"action": action_at(step, random)}


@pytest.mark.slow
def test_an_action_between_two_logged_modes_gets_no_estimate():
    data = walk(lambda step, random: random.choice([-1, 1], 1_200) * random.uniform(0.3, 1, 1_200))
    found = tl.evaluate(lambda x: [0.0], dataset=data)
    assert np.isnan(found.gain) and found.unusual > 0.5 and "actions near [0]" in str(found)
    assert np.isfinite(tl.evaluate(lambda x: [0.7], dataset=data, updates=10).gain)


@pytest.mark.slow
def test_one_untried_action_that_opens_every_episode_gets_no_estimate():
    data = walk(lambda step, random: random.integers(2, size=1_200) * (step > 0))
    found = tl.evaluate(lambda x: 1, dataset=data)
    assert np.isnan(found.gain) and found.unusual == pytest.approx(0.05)
    assert "the action 1" in str(found) and "100% of episodes, typically first at step 1" in str(
        found
    )


def test_the_correction_solves_for_the_values_whatever_the_network_said():
    """In a chain of two states that pay 1 and 3 in turn, with a discount of a half."""
    at = np.arange(400) % 2
    now, following = (np.c_[np.full(400, 50.0), x] for x in (at, 1 - at))
    found = corrected(now, following, 1.0 + 2 * at, np.full(400, 0.5), now[:2], np.array([1.0, 0]))
    assert found.queried == pytest.approx([10 / 3, 14 / 3], abs=0.01)
    assert np.bincount(at, found.weights) == pytest.approx([4 / 3, 2 / 3], 1e-3)


def test_a_sweep_and_a_report_leave_out_an_estimate_that_the_logs_cannot_support():
    sure, withheld = {"eval/estimated_return": 1, "eval/unusual": 0}, {"eval/unusual": 0.05}
    rows = [
        [x | {"step": 1}]
        for x in (sure, withheld, {"eval/estimated_return": 9, "eval/unusual": 0.5})
    ]
    rows.append(rows[0] + rows[1])
    assert curves.usual_metric(rows) == estimates.ESTIMATED
    assert [curves.merit(own).values for own in rows] == [[1], [], [], []]


def test_of_a_runs_own_dataset_only_what_it_held_out_is_used(monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(estimating, "estimate", lambda data, *_: data)
    data, other = tabular_log(20), tabular_log(7)
    agent = small("IQL", None, dataset=data, validation_split=0.25)
    run, held_out = agent.save(tmp_path / "run"), data.split(0.25)[1]
    assert held_out.episodes == 5
    for used in (agent.evaluate(), tl.evaluate(run, dataset=data)):
        assert used.fingerprint == held_out.fingerprint
    assert tl.evaluate(run, dataset=other).episodes == 7 and "All of the arrays" in caplog.text
    with pytest.raises(UsageError, match="Pass it again as dataset="):
        tl.evaluate(run)
    with pytest.raises(UsageError, match="Drop --gif"):
        tl.evaluate(run, dataset=data, gif="a.gif")


def test_newer_logs_may_go_beyond_the_bounds_that_were_inferred(monkeypatch):
    monkeypatch.setattr(estimating, "estimate", lambda data, *_: data)
    log = dict(observation=[1, 2, 3], action=[0.5, 2.5, 1], reward=[1, 2, 3])
    used = small("BC", None, dataset=log).evaluate(dataset=log | {"action": [1, 4.5, 1]})
    assert (used.spaces.actions.low, used.spaces.actions.high) == ((0.5,), (4.5,))


def test_a_recurrent_policy_is_asked_as_if_it_had_lived_the_logs(tmp_path):
    agent = small("DRQN", "CartPole-v1", lstm_size=8, seed=3)

    class Player:
        reset = agent.reset

        def __call__(self, observation, reward):
            return agent.predict(observation, reward)

    data = tl.datasets.load(tl.record(Player(), tmp_path / "log.npz", "CartPole-v1", episodes=4))
    served, states = ServingPolicy(agent), []

    def serve(**inputs):
        states.append((outputs := served(**inputs))["q_values"].numpy()[0])
        return outputs

    chosen = served_actions(serve, served.state_size, data, estimates.EstimateOptions())
    acting = np.flatnonzero(~data.stream.last)
    assert (chosen[acting] == data.stream.action[acting + 1]).all()
    agent.reset()
    for row in range(5):
        agent.predict(data.stream.observation["observation"][row], data.stream.reward[row])
        assert agent._predictors[""].outputs["q_values"] == pytest.approx(states[row], 1e-4)
