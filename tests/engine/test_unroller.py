"""How many calls a step on a Python env takes, and that pausing between them changes nothing."""

import pytest

from tests.engine.test_stepper import Simulator, without_an_env
from tests.helpers import assert_same, small, state
from tfagents_lite.ops.execution import Traced
from tfagents_lite.testing.probe import Probe

ONE_ROW = dict(eager=False, unroll_length=1, total_steps=40)


@pytest.fixture
def calls(monkeypatch):
    made, real = [], Traced.__call__
    monkeypatch.setattr(Traced, "__call__", lambda *x: made.append(x[0]) or real(*x))
    return made


def test_a_step_by_hand_is_one_call(calls):
    env = Probe("Discrete")
    agent, simulator = without_an_env("DQN", env, **ONE_ROW), Simulator(env)
    simulator.run(agent, 1)
    unroller = agent._session.learner.actors[0].unroller
    before = len(calls), unroller.unrolls
    simulator.run(agent, 20)
    assert len(calls) - before[0] == unroller.unrolls - before[1] >= 20
    assert agent.updates > 10


@pytest.mark.parametrize("name", ["SAC", pytest.param("DDPG", marks=pytest.mark.slow)])
def test_a_decision_made_ahead_is_the_one_made_after_a_pause(name):
    """DDPG's noise is a variable, which a decision that was dropped would have moved."""
    whole, paused = (small(name, Probe("Box"), **ONE_ROW) for _ in range(2))
    whole.fit(verbose=0)
    while paused.steps < whole.steps:
        paused.fit(1, verbose=0)
    assert whole.updates > 10
    assert_same(state(paused), state(whole))
