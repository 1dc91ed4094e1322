"""A plain function as the policy."""

import gymnasium as gym
import numpy as np
import pytest

import tfagents_lite as tl
from tests import toys
from tests.helpers import small
from tfagents_lite.core.lazy import tf


@pytest.mark.parametrize("env", [lambda: "CartPole-v1", lambda: gym.make("CartPole-v1")])
def test_a_function_meets_the_episodes_that_an_agent_does(env):
    agent, options = small("A2C", "CartPole-v1"), dict(episodes=3, seed=4)
    assert tl.evaluate(lambda x: agent.predict(x), env(), **options) == tl.evaluate(
        agent, env(), **options
    )


def test_it_gets_info_by_name_and_is_cut_at_a_limit(tmp_path):
    def first_allowed(observation, info):
        return np.argmax(info["action_mask"]) - 1

    assert tl.evaluate(first_allowed, toys.PaysForMinusOne, episodes=1).returns == (5,)
    assert tl.evaluate(lambda _: 0, toys.Endless(), episodes=1, max_episode_steps=7).lengths == (7,)
    tl.evaluate(lambda _: 0, "lite/Recall-v0", episodes=1, gif=tmp_path / "none.gif")
    tl.evaluate(lambda _: 1, "CartPole-v1", episodes=1, gif=tmp_path / "fall.gif")
    assert (tmp_path / "fall.gif").read_bytes().startswith(b"GIF")


@pytest.mark.parametrize("name", ["log.csv", "log.npz"])
def test_its_recording_prefills_replay(name, tmp_path):
    path = tl.record(lambda x: int(x[0]) % 2, tmp_path / name, env=toys.Counter, episodes=2)
    agent = small("DQN", toys.Counter(), prefill=path)
    agent.fit(0, verbose=0)
    steps = agent.replay.steps(tl.replay.Position(*tf.zeros([2], tf.int64)).window(8))
    assert steps.reward.numpy().tolist() == [0, 1, 2, 3] * 2
    assert steps.action.numpy().reshape(2, 4)[:, 1:].tolist() == [[0, 1, 0]] * 2


@pytest.mark.parametrize(
    ("function", "env", "message"),
    [
        (lambda _: 0, None, "needs an env"),
        (lambda _: 0.5, "CartPole-v1", r"0.5, which is not in Discrete\(2\)"),
        (lambda _: None, "CartPole-v1", "None, which is not in"),
        (lambda _: 3, "Pendulum-v1", "not in Box"),
    ],
)
def test_a_function_that_does_not_fit_is_named(function, env, message):
    with pytest.raises(tl.UsageError, match=message):
        tl.evaluate(function, env)
