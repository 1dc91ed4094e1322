"""How many launches steps on a Python env take, and that pausing between them changes nothing."""

import keras
import numpy as np
import pytest

from tests import toys
from tests.helpers import assert_same, small, state
from tests.runners.test_by_hand import Simulator, without_an_env
from tfagents_lite.ops import resident
from tfagents_lite.ops.execution import Traced
from tfagents_lite.testing.probe import Probe

ONE_ROW = dict(eager=False, unroll_length=1, total_steps=40)


@pytest.fixture
def launches(monkeypatch):
    made, real = [], Traced.__call__
    monkeypatch.setattr(Traced, "__call__", lambda *x: made.append(x[0]) or real(*x))
    return made


def test_steps_by_hand_share_one_launch(launches, monkeypatch):
    env = Probe("Discrete")
    agent = without_an_env("DQN", env, **ONE_ROW, log_every=1000)
    (simulator := Simulator(env)).run(agent, 2)
    agent._trainer.runners.settle()
    monkeypatch.setattr(resident, "PATIENCE", 60)
    monkeypatch.setattr(resident, "LONGEST_STAY", 60)
    simulator.run(agent, 10)  # Past any waits that were to be skipped.
    before = len(launches)
    simulator.run(agent, 20)
    during = len(launches) - before
    agent._trainer.runners.settle()
    assert during == 0 and agent.updates > 10


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SAC", pytest.param("DDPG", marks=pytest.mark.slow)])
def test_a_pause_after_every_step_changes_nothing(name):
    """DDPG's noise is a variable that acting changes."""
    whole, paused = (small(name, Probe("Box"), **ONE_ROW) for _ in range(2))
    whole.fit(verbose=0)
    while paused.steps < whole.steps:
        paused.fit(1, verbose=0)
    assert whole.updates > 10
    assert_same(state(paused), state(whole))


def test_weights_that_are_set_in_mid_episode_make_the_very_next_action():
    env, greedy = Probe("Discrete"), dict(epsilon_start=0, epsilon_end=0, random_warmup=False)
    agent = without_an_env("DQN", env, **ONE_ROW, **greedy, dueling=False)
    bias = [x for x in agent.model.weights if x.shape == (env.action_space.n,)][-1]
    observation, _ = env.reset(seed=0)
    for wanted in (0, 1, 0, 1):
        bias.assign(100 * np.eye(*bias.shape)[wanted])
        assert agent.act(observation) == env.action_space.start + wanted
        agent.observe(observation, 0.0, False)


def test_an_env_may_use_the_network_that_is_being_trained():
    network, seen = keras.Sequential([keras.layers.Dense(4, "tanh")]), []

    class Curious(toys.Toy):
        def pay(self, action):
            seen.extend(x.numpy().sum() for x in network.weights[1:])
            return float(action)

    agent = small("A2C", Curious(), network=network, eager=False, unroll_length=2)
    seen.clear()
    agent.fit(20, verbose=0)
    assert len(set(seen)) >= agent.updates > 5


@pytest.mark.slow
def test_where_xla_cannot_call_python_the_same_is_learned(monkeypatch):
    staying = small("DQN", Probe("Discrete"), **ONE_ROW)
    staying.fit(verbose=0)
    monkeypatch.setattr(resident, "available", lambda: False)
    launched = small("DQN", Probe("Discrete"), **ONE_ROW)
    launched.fit(verbose=0)
    shared = [x._trainer.runners.first.unroller.programs.shared for x in (staying, launched)]
    assert shared[0] and not shared[1] and launched.updates > 10
    for ours, theirs in zip(staying.model.weights, launched.model.weights, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
