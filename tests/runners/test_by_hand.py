"""`act` and `observe`, for a simulator that calls the agent."""

import numpy as np
import pytest

import tfagents_lite as tl
from tests import toys
from tests.helpers import assert_same, logged, small, state
from tfagents_lite.core.lazy import tf
from tfagents_lite.ops.keys import derive_seed
from tfagents_lite.testing.probe import Probe


def without_an_env(name, env, **options):
    return small(
        name,
        None,
        observation_space=env.observation_space,
        action_space=env.action_space,
        **options,
    )


class Simulator:
    """Plays the episodes that `fit` would."""

    def __init__(self, env):
        self.env, self.episodes, self.observation = env, 0, None

    def run(self, agent, steps):
        for _ in range(steps):
            if self.observation is None:
                self.observation, _ = self.env.reset(
                    seed=derive_seed(derive_seed(0, 0, 0), 0, self.episodes)
                )
                self.episodes += 1
            result = self.env.step(agent.act(self.observation))
            agent.observe(*result)
            self.observation = None if result[2] or result[3] else result[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("DQN", {}),
        pytest.param("PPO", {"recurrent": True, "lstm_size": 4}, marks=pytest.mark.slow),
        pytest.param("SAC", {"compile": "graph"}, marks=pytest.mark.slow),
    ],
)
def test_it_learns_what_fit_does_also_across_a_save_in_mid_unroll(name, options, tmp_path):
    options = options | dict(eager=False, total_steps=40, optimizer_epsilon=1e-3)
    env = Probe("Box" if name == "SAC" else "Discrete")
    fitted = small(name, env, **options)
    fitted.fit(verbose=0)
    agent, simulator = without_an_env(name, env, **options), Simulator(env)
    simulator.run(agent, 11)
    assert agent._trainer.runners.pending_steps
    agent = tl.load(agent.save(tmp_path))
    assert agent.steps == 11
    while agent.updates < fitted.updates:
        simulator.run(agent, 1)
    assert_same(state(agent), state(fitted), atol=1e-5)


def test_an_abandoned_episode_is_cut_and_not_joined_to_the_next(caplog):
    agent = without_an_env("DQN", toys.Toy(), unroll_length=1, warmup_steps=99)
    for before, after in ((1, 2), (5, 6)):
        agent.act([before])
        agent.observe([after], 1, False)
    assert "a new episode starts" in caplog.text
    agent.act([6])
    agent.reset()
    agent.act([6])
    steps = agent.replay.steps(tl.replay.Position(*tf.zeros([2], tf.int64)).window(4))
    assert steps.observation["observation"].numpy().ravel().tolist() == [2, 5, 6, 6]
    assert (steps.last.numpy().tolist(), steps.first.numpy().tolist()) == (
        [1, 0, 1, 0],
        [0, 1, 0, 1],
    )
    assert not np.any(steps.terminal)


def test_with_a_logdir_it_logs_and_saves(tmp_path):
    env = toys.Counter()
    agent = without_an_env("A2C", env, logdir=tmp_path, log_every=6, checkpoint_every=12)
    Simulator(env).run(agent, 16)
    assert [
        (row["step"], row["episode/return"], "info/depth" in row) for row in logged(tmp_path)
    ] == [(6, 6, True), (12, 6, True)]
    assert without_an_env("A2C", env, logdir=tmp_path).steps == 12


def test_a_mask_in_info_is_obeyed_and_fit_can_follow():
    env = toys.PaysForMinusOne()
    agent, (observation, info) = small("DQN", env), env.reset()
    action = agent.act(observation, info)
    for _ in range(3):
        agent.observe(*env.step(action))
        action = agent.act(observation)
    agent.fit(8, verbose=0)
    assert agent.steps >= 11


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda a: a.observe([0], 1, False), "Call act"),
        (lambda a: [a.act([0]), a.act([0])], "followed by observe"),
        (lambda a: a.act([0, 0]), r"shape \(2,\); its space says \(1,\)"),
        (lambda a: a.act([np.nan]), "NaN"),
        (lambda a: [a.act([0]), a.observe([0], np.inf, False)], "must be finite"),
        (lambda a: a.act([0], {"action_mask": [1, 0]}), "Put it in the observation"),
        (lambda a: a.fit(5), "has no env"),
        (lambda _: tl.agents.DQN(observation_space=toys.Toy.observation_space), "Give both"),
    ],
)
def test_misuse_is_named(use, message):
    with pytest.raises(tl.UsageError, match=message):
        use(without_an_env("DQN", toys.Toy()))
