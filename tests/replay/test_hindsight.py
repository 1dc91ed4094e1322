"""Hindsight replay: which goals it gives, what they pay, and what it refuses."""

import gymnasium as gym
import numpy as np
import pytest

import tfagents_lite as tl
from tests.helpers import assert_same, small, state
from tfagents_lite import UsageError
from tfagents_lite.core.spaces import ACHIEVED, DESIRED


class Stamped(gym.Env):
    """What it achieves is its episode's stamp and the step. Its own goal is never reached, and an
    episode ends by a time limit or by a crash."""

    observation_space = gym.spaces.Dict(
        dict.fromkeys(("achieved_goal", "desired_goal"), gym.spaces.Box(-1, 1e6, (2,)))
    )
    action_space = gym.spaces.Discrete(2)

    def __init__(self, box=False, longest=7, bonus=0.0):
        self.longest, self.bonus = longest, bonus
        self.action_space = gym.spaces.Box(-1, 1, (1,)) if box else self.action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.now = np.float32([self.np_random.integers(10**6), 0])
        self.length = self.np_random.integers(self.longest // 2, self.longest)
        return self._seen(), {}

    def step(self, action):
        self.now = self.now + np.float32([0, 1])
        seen, over = self._seen(), self.now[1] == self.length
        reward = self.compute_reward(self.now, seen["desired_goal"], {}) + self.bonus
        return seen, reward, over and self.now[0] % 2, over, {"is_success": self.now[0] % 4 == 0}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return float(achieved_goal[1] - desired_goal[1])  # For one goal only.

    def _seen(self):
        return {"achieved_goal": self.now, "desired_goal": np.float32([-1, -1])}


class Ending(Stamped):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(-1)


def batches(agent, steps):
    """Of valid transitions: achieved, goal, next achieved, next goal, reward and discount."""
    seen = []

    def update(batch, key):
        both = [
            batch[k].observation[name] for k in ("step", "next") for name in (ACHIEVED, DESIRED)
        ]
        valid = batch["valid"].numpy() > 0
        seen.append([x.numpy()[valid] for x in (*both, batch["reward"], batch["discount"])])
        return batch["reward"][0] * 0 + 1

    agent.update = update
    history = agent.fit(steps, verbose=0).history
    return [np.concatenate(column) for column in zip(*seen, strict=True)], history


@pytest.mark.parametrize(
    ("name", "env", "options"),
    [
        ("DQN", Stamped, dict(num_envs=3, n_step=3)),
        ("SAC", Ending, dict(num_envs=2, env_kwargs={"box": True}, prioritized=True)),
    ],
)
def test_every_goal_was_achieved_later_in_the_same_episode(name, env, options):
    agent = small(name, env, her=True, replay_capacity=60, batch_size=64, gamma=0.5, **options)
    (now, goal, later, next_goal, reward, discount), history = batches(agent, 160)
    swapped = goal[:, 0] >= 0
    assert 0.5 < swapped.mean() < 0.8 and (goal == next_goal).all()
    assert (later - now)[~swapped, 1].max() == agent.config.n_step
    now, goal, later, reward, discount = (x[swapped] for x in (now, goal, later, reward, discount))
    assert (goal[:, 0] == now[:, 0]).all() and (later - now == [0, 1]).all()
    assert set(goal[:, 1] - now[:, 1]) == {1, 2, 3, 4, 5, 6}
    assert (reward == later[:, 1] - goal[:, 1]).all()
    assert (discount[reward < 0] == 0.5).all()
    stays = discount[(reward == 0) & (now[:, 0] % 2 == 0)]
    assert set(stays) == {0 if env is Ending else 0.5} and 0 in discount
    assert 0 < np.nanmean(history["episode/success_rate"]) < 0.6


def test_an_episode_that_goes_on_and_on_is_relabelled_as_it_goes(monkeypatch):
    monkeypatch.setattr("tfagents_lite.replay.relabelling.FURTHEST", 10)
    (now, goal, *_), _ = batches(small("DQN", Stamped(longest=10**6), her=True), 60)
    ahead = (goal - now)[goal[:, 0] >= 0, 1]
    assert ahead.min() >= 1 and 5 < ahead.max() <= 10


@pytest.mark.slow
def test_it_resumes_exactly_and_evaluation_counts_successes(tmp_path):
    given = dict(her=True, env_kwargs={"bits": 2}, normalize_observations=True)
    agent = small("DQN", "lite/BitFlip-v0", total_steps=100, **given)
    agent.fit(24, verbose=0)
    loaded = tl.load(agent.save(tmp_path / "run"), eager=True)
    for one in (agent, loaded):
        one.fit(24, verbose=0)
    assert_same(state(loaded), state(agent))
    result = agent.evaluate(episodes=40)
    assert 0 < result.success_rate == np.mean(np.add(result.returns, result.lengths)) < 1
    assert "Success rate" in str(result)


def test_a_goal_that_never_varies_does_not_hide_the_relabelled_ones():
    agent = small("DQN", Stamped(), her=True, normalize_observations=True)
    agent.fit(12, verbose=0)
    goals = np.float32([[0, 1], [0, 2]])
    assert np.ptp(agent.inputs({ACHIEVED: goals, DESIRED: goals})[DESIRED][:, 1]) > 0


def test_what_is_no_goal_env_is_refused_with_what_it_lacks():
    lacks = "lacks a Dict observation with achieved_goal and desired_goal, and a method compute_rew"
    with pytest.raises(UsageError, match=lacks):
        tl.agents.DQN("CartPole-v1", her=True)
    with pytest.raises(UsageError, match="LSTM"):
        tl.agents.DRQN(Stamped, her=True)
    with pytest.raises(UsageError, match=r"paid \d.5 where its compute_reward gives \d\."):
        small("DQN", Stamped(bonus=0.5), her=True).fit(40, verbose=0)


@pytest.mark.slow
def test_dqn_learns_to_flip_ten_bits():
    agent = tl.agents.DQN("lite/BitFlip-v0", env_kwargs={"bits": 10}, her=True, eval_episodes=0)
    agent.fit(10_000, verbose=0)
    assert agent.evaluate().success_rate > 0.9


class Bumping(Stamped):
    """Its reward also depends on the `info` of the step."""

    def step(self, action):
        self.now = self.now + np.float32([0, 1])
        seen, info = self._seen(), {"bumped": np.array([self.now[1] % 2]), "wall": "north"}
        reward = self.compute_reward(self.now, seen["desired_goal"], info)
        return seen, reward, False, self.now[1] == self.length, info

    def compute_reward(self, achieved_goal, desired_goal, info):
        return float(achieved_goal[1] - desired_goal[1] - 100 * info.get("bumped", [0])[0])


@pytest.mark.parametrize("options", [{}, pytest.param({"env_workers": 2}, marks=pytest.mark.slow)])
def test_compute_reward_gets_the_steps_own_info_also_after_loading(options, tmp_path):
    agent = small("DQN", Bumping, her=True, num_envs=2, batch_size=32, her_share=1, **options)
    agent.fit(13, verbose=0)
    agent = tl.load(agent.save(tmp_path), eager=True)
    (_, goal, reached, _, reward, _), _ = batches(agent, 60)
    assert (goal[:, 0] >= 0).mean() > 0.5
    np.testing.assert_array_equal(reward, reached[:, 1] - goal[:, 1] - 100 * (reached[:, 1] % 2))
