"""Envs that the user has made: an instance or a `VectorEnv`."""

import contextlib
import functools
import sqlite3

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose

import tfagents_lite as tl
from tests import toys
from tests.helpers import assert_same, build, small, state
from tfagents_lite.runners.compiled import collect


class Watched(toys.Counter):
    """It cannot be copied, and works only on the thread that made it."""

    def __init__(self):
        super().__init__()
        self.database, self.calls, self.closed = sqlite3.connect(":memory:"), 0, False

    def step(self, action):
        self.database.execute("select 1")
        self.calls += 1
        return super().step(action)

    def close(self):
        self.closed = True


def test_an_instance_is_one_env_and_is_never_copied_closed_or_evaluated_on():
    env = Watched()
    agent = small(
        "A2C", env, eager=False, compile="graph", unroll_length=5, eval_episodes=3, eval_every=1
    )
    for _ in range(2):
        assert "eval/return" not in agent.fit(7, verbose=0).history
    assert env.calls == agent.steps
    assert agent.evaluate(episodes=2).returns == (6, 6)
    with pytest.raises(tl.UsageError, match="being trained on"):
        agent.fit(1, eval_env=env)
    agent.close()
    assert not env.closed


@pytest.mark.parametrize(("name", "batch"), [("PPO", 1024), ("A2C", 64), ("DQN", 4), ("A3C", 64)])
def test_presets_keep_their_batch_size(name, batch):
    config = getattr(tl.agents, name)(gym.make("CartPole-v1")).config
    assert (config.num_envs, config.unroll_length, config.normalize_returns) == (1, batch, True)


def test_a_wide_vector_env_keeps_the_updates_for_each_step():
    assert tl.agents.SAC(gym.make_vec("Pendulum-v1", 4)).config.updates_per_unroll == 4


def test_recurrent_ppo_cuts_one_envs_unroll_into_sequences():
    parts = build(
        "ppo",
        gym.make("CartPole-v1"),
        recurrent=True,
        lstm_size=4,
        preset="none",
        unroll_length=12,
        sequence_length=4,
    )
    data = parts.agent.prepare(parts.collect())
    predicted, _ = parts.agent.forward(data["steps"], data["state"][0])
    assert predicted.value.shape == (4, 3)
    assert_allclose(predicted.value, data["value"], atol=1e-5)


def test_using_the_instance_between_fits_changes_nothing():
    envs = [gym.make("CartPole-v1") for _ in range(2)]
    agents = [small("A2C", env, total_steps=16) for env in envs]
    for agent in agents:
        agent.fit(7, verbose=0)
    envs[0].reset(seed=99)
    envs[0].step(0)
    for agent in agents:
        agent.fit(9, verbose=0)
    assert_same(*map(state, agents))


class Masked(toys.Counter):
    """The allowed action changes at every step, and episodes differ in length."""

    def __init__(self, limit, terminates):
        super().__init__(terminates)
        self.limit = limit

    def pay(self, action):
        assert action == self.t % 2
        return super().pay(action)

    def info(self):
        return {"action_mask": np.eye(2, dtype=np.int8)[self.t % 2], "depth": self.t}


def stream(env):
    agent = small("A2C", env, unroll_length=9)
    with contextlib.closing(agent._trainer.source.batch(2)) as envs:
        actor = agent._trainer.runners.first.actor
        actor.start(envs.reset(0))
        return collect(actor, envs).steps, envs.drain_info()


@pytest.mark.parametrize("mode", gym.vector.AutoresetMode)
@pytest.mark.parametrize(
    "kind",
    [gym.vector.SyncVectorEnv, pytest.param(gym.vector.AsyncVectorEnv, marks=pytest.mark.slow)],
)
def test_every_autoreset_mode_gives_the_same_steps(kind, mode):
    makers = [functools.partial(Masked, 2, False), functools.partial(Masked, 9, True)]
    with contextlib.closing(kind(makers, autoreset_mode=mode)) as env:
        steps, info = stream(env)
        assert not env.closed
    counts = np.array([np.arange(10) % 3, np.arange(10) % 4]).T
    np.testing.assert_array_equal(steps.observation["observation"][..., 0], counts)
    np.testing.assert_array_equal(steps.observation["action_mask"][..., 1], counts % 2)
    np.testing.assert_array_equal(steps.reward, counts)
    np.testing.assert_array_equal(steps.first, counts == 0)
    np.testing.assert_array_equal(steps.last, counts == [2, 3])
    np.testing.assert_array_equal(steps.terminal, counts == [-1, 3])
    assert info["depth"] == pytest.approx(counts[counts > 0].mean())


def test_a_vector_env_that_ignores_reset_mask_is_refused():
    class Careless(gym.vector.SyncVectorEnv):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=seed)

    makers = [functools.partial(Masked, limit, False) for limit in (2, 9)]
    with pytest.raises(tl.UsageError, match=r"reset_mask.*NEXT_STEP"):
        stream(Careless(makers, autoreset_mode="SameStep"))


def test_gymnasiums_own_vector_cartpole_trains_and_evaluates():
    agent = small("PPO", gym.make_vec("CartPole-v1", 3), epochs=1)
    agent.fit(12, verbose=0)
    assert len(agent.evaluate(episodes=4).returns) == 4


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: small("A2C", toys.Toy(), env_workers=2), "env_workers does not work"),
        (lambda: small("A3C", toys.Toy(), actors=2), "--actors is 1"),
        (lambda: small("A2C", gym.make_vec("CartPole-v1", 2), num_envs=3), "--num_envs is 2"),
        (lambda: small("A2C", gym.make_vec("CartPole-v1", 2), wrappers="Keep(0)"), "a VectorEnv"),
        (lambda: tl.sweep("a2c", toys.Toy(), logdir="nowhere"), "makes its own envs"),
    ],
)
def test_what_needs_a_copy_is_refused(use, message):
    with pytest.raises(tl.UsageError, match=message):
        use()
