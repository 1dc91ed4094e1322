"""A worker that takes over from a lost one. `tests/distribute/test_ray.py` has a real cluster."""

import contextlib

import cloudpickle
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import resolve, small
from tests.toys import Toy
from tfagents_lite.core import cluster
from tfagents_lite.core.children import Lost, checked
from tfagents_lite.core.errors import TrainingError
from tfagents_lite.envs import ray_workers, wire
from tfagents_lite.envs.group import EnvGroup


class Walk(Toy):
    """A seeded random walk. Unless it is `repeatable`, the noise is from the operating system."""

    def __init__(self, repeatable=True):
        self.repeatable = repeatable

    def observe(self):
        noise = (self.np_random if self.repeatable else np.random.default_rng()).normal()
        self.place = noise + (self.place if self.t else 0)
        return np.float32([self.place])

    def pay(self, action):
        self.place += action
        return self.place

    def info(self):
        return {"place": self.place, "success": self.place > 0}


class Here:
    """Stands in for `cluster.Remote`. The calls in `fatal`, counted from 1, lose the instance."""

    def __init__(self, kind, cores):
        self.kind, self.served, self.fatal, self.calls = kind, kind(), (), 0

    def send(self, method, *arguments):
        self.reply = getattr(self.served, method)(*cloudpickle.loads(cloudpickle.dumps(arguments)))

    def receive(self):
        self.calls += 1
        if self.calls in self.fatal:
            self.served = self.kind()
            raise Lost
        return cloudpickle.loads(cloudpickle.dumps(self.reply))


class Build:
    """Stands in for a `Parcel`, which takes long to make."""

    def __init__(self, repeatable):
        self.spaces, self.repeatable = resolve("ppo", f"{__name__}:Walk")[1].spaces, repeatable

    def open(self):
        return lambda indices: EnvGroup(lambda _: Walk(self.repeatable), self.spaces, indices)


def answers(calls, fatal=(), repeatable=True):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cluster, "Remote", Here)
        patch.setattr(ray_workers, "CALLS_PER_SNAPSHOT", 3)
        worker, found = ray_workers.RayWorker(Build(repeatable), range(2, 4), 0), []
        worker.remote.fatal = fatal
        for call in [("reset", (7,)), *calls]:
            worker.send(call)
            found.append(checked(worker.receive()))
    return found


def step(action=1, among=None):
    return "step", (wire.raw(np.array([action, 0])), among and np.array(among))


CALLS = st.sampled_from(
    [step(0), step(1), step(1, [True, False]), ("drain_info", ()), ("abandon", ()), ("infos", ())]
)


@given(st.lists(CALLS, min_size=20, max_size=20), st.sets(st.integers(1, 20), max_size=3))
def test_lost_workers_change_no_answer(calls, fatal):
    calls = [*calls, step(), ("drain_info", ()), ("successes", ()), ("get_state", ())]
    np.testing.assert_equal(answers(calls, fatal), answers(calls))


@pytest.mark.parametrize("lost_at", [3, 5])  # Before the first snapshot, and after it.
def test_episodes_that_cannot_be_repeated_are_truncated(lost_at, caplog):
    found = answers([step()] * 5, {lost_at}, repeatable=False)
    before, cut, after = (wire.joined_step([x]) for x in found[lost_at - 2 : lost_at + 1])
    np.testing.assert_equal(cut.observation, before.observation)
    assert cut.last.all() and not (cut.terminal.any() or cut.reward.any()) and after.first.all()
    assert "cut short" in caplog.text


def test_a_worker_that_always_dies_is_given_up():
    with pytest.raises(TrainingError, match="env 2 died each time"):
        answers([step()], range(2, 100))


def test_an_evaluation_whose_episodes_were_cut_is_played_again(monkeypatch):
    class Fragile(Here):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.fatal = {6}

    monkeypatch.setattr(cluster, "Remote", Fragile)
    monkeypatch.setattr(cluster, "joined", lambda *_, **__: contextlib.nullcontext())
    monkeypatch.setattr(cluster, "cores_by_node", lambda: [1])
    monkeypatch.setattr(cluster, "close", lambda *_: None)
    given = dict(env_kwargs={"repeatable": False}, env_workers=1, ray="auto")
    agent = small("A2C", f"{__name__}:Walk", **given)
    assert agent.evaluate(episodes=2).lengths == (5, 5)
