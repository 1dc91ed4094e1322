"""Learning while the envs go on."""

import signal
import threading

import numpy as np
import pytest
from gymnasium import spaces

import tfagents_lite as tl
from tests import games, toys
from tests.helpers import assert_same, resolve, saved, small, state, train
from tfagents_lite.core.config import OverlapConfig
from tfagents_lite.core.lazy import tf
from tfagents_lite.ops import keys
from tfagents_lite.testing.probe import Probe


class Listens(toys.Endless):
    action_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)

    def __init__(self, on_step=lambda count: None):
        self.heard, self.on_step = [], on_step

    def pay(self, action):
        self.heard.append(action.tolist())
        self.on_step(len(self.heard))
        return 0


class Counts(tl.Agent):
    """Its action is the number of unrolls that it has learned from, and a random draw."""

    Config = OverlapConfig

    def build_policy(self):
        self.count = self.add_weight("count", 0.0)

    def build_learner(self):
        pass

    def policy(self, step, state, key):
        draw = 0.0 if key is None else keys.uniform(key, [])
        return tl.Decision(tf.stack([self.count, draw])[None], {}, state)

    def learn(self, unroll, key):
        self.count.assign_add(1)


def heard(env, **options):
    small(Counts, env, unroll_length=2, **options).fit(8, verbose=0)
    return np.array(env.heard).T


@pytest.mark.parametrize("way", [{}, {"eager": False}, {"eager": False, "compile": "graph"}])
def test_acting_lags_by_one_unroll_and_draws_what_it_would_have(way):
    counts, draws = heard(Listens(), overlap=True, **way)
    in_turn, same_draws = heard(Listens())
    assert in_turn.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
    assert counts.tolist() == [0, 0, 0, 0, 1, 1, 2, 2, 3, 3]
    assert draws[:8].tolist() == same_draws.tolist()


def test_the_env_steps_on_its_own_thread_while_learning_is_under_way():
    meeting, threads = threading.Barrier(2, timeout=60), set()

    class Meets(Counts):
        def learn(self, unroll, key):
            met = tf.numpy_function(lambda: np.float32(meeting.wait() >= 0), [], tf.float32)
            self.count.assign_add(tf.reshape(met, []))

    def on_step(count):
        threads.add(threading.current_thread())
        if count > 2 and count % 2 == 0:
            meeting.wait()

    agent = small(Meets, Listens(on_step), unroll_length=2, overlap=True, eager=False)
    agent._trainer.runners.first.actor.jit_learning = False
    agent.fit(6, verbose=0)
    assert (agent.count.numpy(), threads) == (3, {threading.current_thread()})


class Interrupts(Probe):
    steps, at = 0, None

    def step(self, action):
        Interrupts.steps += 1
        if Interrupts.steps == Interrupts.at:
            signal.raise_signal(signal.SIGINT)
        return super().step(action)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dqn", pytest.param("ppo", marks=pytest.mark.slow)])
def test_a_run_that_is_stopped_in_mid_unroll_resumes_exactly(name, tmp_path, monkeypatch):
    options = dict(preset="none", overlap=True, hidden_sizes=(4,), num_envs=1, unroll_length=12)
    options |= dict(total_steps=60, eval_episodes=0, learning_rate=0.1, normalize_observations=True)
    options |= dict(warmup_steps=0, batch_size=4) if name == "dqn" else {}
    env = f"{__name__}:Interrupts"
    whole = train(name, env, tmp_path / "whole", **options)
    monkeypatch.setattr(Interrupts, "steps", 0)
    monkeypatch.setattr(Interrupts, "at", 33)
    with pytest.raises(KeyboardInterrupt):
        train(name, env, tmp_path / "cut", **options)
    (arrays,) = (np.load(x) for x in (tmp_path / "cut").glob("checkpoints/step-[1-9]*/arrays.npz"))
    assert "unfinished_unroll@0/acting/0" in arrays
    train(name, None, tmp_path / "cut")
    assert_same(saved(tmp_path / "cut"), saved(whole.logdir))


@pytest.mark.parametrize(("first", "expected"), [(True, [3, 3]), (False, [2, 2, 2, 2, 3, 3])])
def test_it_can_be_switched_when_a_run_resumes_and_no_step_is_lost(first, expected, tmp_path):
    agent = small(Counts, Listens(), unroll_length=2, overlap=first)
    agent.fit(4, verbose=0)
    env, classes = Listens(), {"Counts": Counts}
    agent = tl.load(agent.save(tmp_path), env, overlap=not first, custom_objects=classes)
    agent.fit(4, verbose=0)
    replayed = 6 if first else 4
    assert [count for count, _ in env.heard[replayed:]] == expected
    assert (agent.steps, agent.count.numpy()) == (8, 4)


@pytest.mark.slow
def test_two_fits_are_one():
    once, twice = (small("DQN", Probe, overlap=True, total_steps=40) for _ in range(2))
    once.fit(40, verbose=0)
    for steps in (13, 27):
        twice.fit(steps, verbose=0)
    assert_same(state(twice), state(once))


def test_what_cannot_overlap_is_refused():
    class Tallies(Counts):
        def explore(self, step, state, key):
            self.metrics.add({"train/acted": 1.0})
            return self.policy(step, state, key)

    with pytest.raises(tl.UsageError, match=r"explore changes a variable.*--nooverlap"):
        small(Tallies, Listens(), overlap=True, eager=False).fit(8, verbose=0)
    with pytest.raises(tl.UsageError, match="already overlap"):
        resolve("acer", "CartPole-v1", overlap=True, actors=2)
    with pytest.raises(tl.UsageError, match=r"turn-based.*--nooverlap"):
        resolve("ppo", games.Nim, overlap=True)
    assert not resolve("impala", games.Nim)[0].config.overlap


@pytest.mark.slow
@pytest.mark.parametrize("name", ["PPO", "DDPG"])  # DDPG's acting changes its noise.
@pytest.mark.cases_in_ci("DDPG")
def test_the_contract_holds(name):
    tl.testing.check_agent(getattr(tl.agents, name), overlap=True)
