"""Which weights a run serves, how they are scored, and what evaluation costs."""

import json

import keras
import numpy as np
import pytest

import tfagents_lite as tl
from tests import games, toys
from tests.helpers import TINY, assert_same, logged, small, train
from tfagents_lite.saving.folder import RunFolder

EVALUATED = TINY | dict(total_steps=48, eval_every=8, eval_episodes=3, learning_rate=0.05)


class Lucky(toys.Toy):
    """Pays by chance alone."""

    def pay(self, action):
        return self.np_random.normal()


class Paid(toys.Toy):
    """Pays `wage` for each step, whatever is done. All its instances count their steps together."""

    steps = 0

    def __init__(self, wage=1.0, limit=5):
        self.wage, self.limit = wage, limit

    def pay(self, action):
        Paid.steps += 1
        return self.wage


class Contrary(toys.Toy):
    """Pays for the action `best`."""

    def __init__(self, best=0):
        self.best = best

    def pay(self, action):
        return float(action == self.best)


def scores(run):
    return [row["eval/return"] for row in logged(run) if "eval/return" in row]


def exported_step(path):
    return json.loads((path / "assets.extra/tfagents_lite.json").read_text())["step"]


@pytest.mark.slow
def test_every_evaluation_plays_the_same_episodes_and_the_reported_score_others(tmp_path):
    run = train("a2c", Lucky, tmp_path / "one", **EVALUATED)
    assert len(scores(run)) >= 5 and len(set(scores(run))) == 1
    assert run.summary["exported_step"] == run.summary["steps"], "a tie goes to the later"
    assert run.summary["eval_mean_return"] != scores(run)[0]
    other = train("ppo", Lucky, tmp_path / "two", **EVALUATED | dict(eval_every=16))
    assert set(scores(other)) == set(scores(run)), "so a sweep's trials are compared fairly"
    assert tl.evaluate(run, episodes=3).mean_return != scores(run)[0]


def test_a_score_is_not_compared_with_one_from_another_test(tmp_path):
    options = EVALUATED | dict(logdir=tmp_path)
    train("a2c", Paid, **options | dict(total_steps=16, eval_env_kwargs={"wage": 100}))
    run = train("a2c", Paid, **options, eval_env_kwargs={"wage": 1})
    assert (run.summary["eval_mean_return"], run.summary["exported_step"]) == (
        5,
        run.summary["steps"],
    )


def test_an_old_score_does_not_stop_a_run_on_another_test(tmp_path):
    options = EVALUATED | dict(logdir=tmp_path, stop_at_return=50)
    first = train("a2c", Paid, **options, eval_env_kwargs={"wage": 100})
    assert first.summary["steps"] < 16
    assert train("a2c", Paid, **options, eval_env_kwargs={"wage": 1}).summary["steps"] >= 48


def test_an_instance_that_the_user_has_changed_is_another_test(tmp_path):
    agent, held_out = small("A2C", Paid, logdir=tmp_path, num_envs=1), Paid(100)
    agent.fit(8, eval_env=held_out, eval_episodes=1, verbose=0)
    held_out.wage = 1
    agent.fit(8, eval_env=held_out, eval_episodes=1, verbose=0)
    summary = RunFolder(tmp_path).read_summary()
    assert (summary["eval_mean_return"], summary["exported_step"]) == (5, agent.steps)


@pytest.mark.slow
def test_earlier_weights_that_are_better_on_the_new_test_stay_the_best(tmp_path):
    """Training teaches action 0, and the second test pays for action 1."""
    agent = small("A2C", Contrary, logdir=tmp_path, num_envs=2, learning_rate=0.1, total_steps=400)
    agent.network.heads[0].bias.assign([0, 2])
    agent.fit(8, eval_episodes=1, verbose=0)
    early = agent.steps
    history = agent.fit(392, eval_episodes=1, eval_env_kwargs={"best": 1}, eval_every=0, verbose=0)
    summary = RunFolder(tmp_path).read_summary()
    assert history.history["eval/return"][-1] == 0
    assert (summary["eval_mean_return"], summary["exported_step"]) == (5, early)
    assert agent.predict([1.0]) == 0, "the live weights are put back"


@pytest.mark.parametrize("by_hand", [False, True])
def test_one_rule_chooses_the_weights_of_fit_export_and_init_from(by_hand, tmp_path):
    agent = small("A2C", env := toys.Counter(), logdir=tmp_path / "run")
    agent.fit(8, eval_env=toys.Counter(), eval_episodes=1, verbose=0)
    if by_hand:
        for _ in range(4):
            agent.act(env.reset()[0])
            agent.observe(*env.step(0)[:2], True)
        agent.save(tmp_path / "run")
    else:
        agent.fit(24, verbose=0)
    folder = RunFolder(tmp_path / "run")
    latest = folder.weights("latest").state["step"]
    assert folder.weights("best").state["step"] < latest
    assert exported_step(folder.newest_export()) == exported_step(tl.export(folder.path)) == latest
    seen = np.float32([[0], [2]])
    assert_same(small("A2C", init_from=folder.path).model(seen), agent.model(seen))


class Hunt(games.Levers):
    """The left player gains twice what the right one loses, and less with every game."""

    played = 0

    def step(self, actions):
        seen, _, *rest = super().step(actions)
        Hunt.played += 1
        return seen, {"left": 2 / Hunt.played, "right": -1 / Hunt.played}, *rest


@pytest.mark.slow
def test_each_rivals_export_is_its_latest(tmp_path):
    run = train("a2c", Hunt, tmp_path, players="independent", **EVALUATED)
    assert scores(run)[0] > scores(run)[-1]
    for player in ("left", "right"):
        assert exported_step(run.export / player / "1") == run.summary["steps"]


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "evaluations"), [(5, 4), (40, 1)])
def test_evaluation_takes_at_most_a_fifth_or_is_done_once(limit, evaluations, tmp_path, capsys):
    Paid.steps = 0
    options = dict(
        total_steps=4000, eval_episodes=10, unroll_length=50, env_kwargs={"limit": limit}
    )
    run = tl.train("a2c", Paid, logdir=tmp_path, **TINY | options | dict(eager=False))
    taken = run.summary["evaluation_steps"]
    assert taken == Paid.steps - run.summary["steps"] and len(scores(run)) == evaluations
    assert taken <= 800 if evaluations > 1 else taken == 10 * limit
    assert "at most 800 more steps" in capsys.readouterr().out


def test_an_env_whose_episode_is_over_takes_no_more_steps():
    class Uneven(Paid):
        def ended(self):
            return self.np_random.random() < 0.3

    agent, Paid.steps = small("A2C", Uneven, env_kwargs={"limit": 50}), 0
    assert sum(agent.evaluate(episodes=33).lengths) == Paid.steps


def test_the_latest_weights_stay_served_until_training_is_evaluated_again(tmp_path):
    def fail(*_):
        raise ZeroDivisionError

    agent = small("A2C", logdir=tmp_path, checkpoint_every=8, eval_episodes=1, eval_every=200)
    agent.fit(8, verbose=0)
    agent.fit(24, eval_episodes=0, verbose=0)
    before, failing = agent.steps, keras.callbacks.LambdaCallback(on_epoch_end=fail)
    with pytest.raises(ZeroDivisionError):
        agent.fit(3200, eval_episodes=1, callbacks=[failing], verbose=0)
    assert RunFolder(tmp_path).weights("auto").state["step"] > before
