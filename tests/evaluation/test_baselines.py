"""Evaluation's `info`, costs, and gain over a baseline."""

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

import tfagents_lite as tl
from tests.helpers import TINY, logged, small, train
from tfagents_lite.cli import commands


class Weather(gym.Env):
    """Each episode has its own luck and length. Action 1 costs 2, and earns 1 on average."""

    observation_space, action_space = gym.spaces.Box(0, 9, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.luck, self.left = self.np_random.normal(0, 1000), self.np_random.integers(1, 6)
        return np.float32([self.left]), {"cost": 99}

    def step(self, action):
        self.left -= 1
        info = {"cost": 2.0 * action, "left": self.left, "meter": {"on": bool(action)}, "text": "a"}
        reward = self.luck + action * self.np_random.exponential()
        return np.float32([self.left]), reward, self.left == 0, False, info


def never(observation):
    return 0


def always(observation):
    return 1


def agent_that_always_acts(env=Weather, **options):
    agent = small("A2C", env, **options)
    agent.network.heads[0].bias.assign([0, 99])
    return agent


@pytest.mark.parametrize("kind", ["envs", "vector", "function"])
def test_info_and_costs_are_those_of_the_counted_steps(kind):
    policy = always if kind == "function" else agent_that_always_acts()
    env = gym.vector.SyncVectorEnv([Weather] * 4) if kind == "vector" else Weather
    result = tl.evaluate(policy, env, episodes=35)
    assert result.sums["cost"] == tuple(2.0 * length for length in result.lengths)
    assert result.mean_cost == pytest.approx(2 * result.mean_length)
    left = np.mean([n for length in result.lengths for n in range(length)])
    assert result.info == pytest.approx({"cost": 2, "left": left, "meter/on": 1})


def test_an_env_without_a_cost_has_none_and_a_cost_that_is_no_number_is_not_hidden():
    class Vague(Weather):
        def step(self, action):
            return *super().step(action)[:4], {"cost": [1, 2]}

    plain = tl.evaluate(never, "CartPole-v1", episodes=2)
    assert (plain.mean_cost, plain.gain, plain.gain_interval, plain.info) == (None, None, None, {})
    vague = tl.evaluate(never, Vague, episodes=2, cost_limit=5)
    assert np.isnan(vague.mean_cost) and not vague.keeps_limit
    assert "could not be checked" in str(vague)


def test_each_limit_is_judged_on_the_mean_episode():
    result = tl.evaluate(always, Weather, episodes=30, cost_limit={"cost": 4, "meter/on": 6})
    length = result.mean_length
    assert result.mean_costs == pytest.approx({"cost": 2 * length, "meter/on": length})
    assert result.excess == pytest.approx(2 * length / 4 - 1) and result.keeps_limit is False
    assert "breaks the limit of 4 on cost" in str(result)
    assert "keeps the limit of 6 on meter/on" in str(result)
    assert tl.evaluate(never, Weather, episodes=2, cost_limit=0).keeps_limit


def test_a_function_meets_a_policys_episodes_on_a_compiled_env_too():
    agent = small("A2C", "CartPole-v1")
    agent.network.heads[0].bias.assign([0, 99])
    assert agent.evaluate(episodes=8, baseline=always).gain_interval == (0, 0)


def test_the_gain_is_paired_by_episode():
    result = agent_that_always_acts().evaluate(episodes=40, baseline=never)
    assert result.lengths == result.baseline.lengths and result.baseline.mean_cost == 0
    expected = stats.ttest_rel(result.returns, result.baseline.returns).confidence_interval()
    assert result.gain_interval == pytest.approx(tuple(expected))
    assert np.ptp(result.gain_interval) < 2 and np.ptp(result.interval) > 1000, "luck cancels"
    assert "The policy beats the baseline" in str(result)
    assert "is worse than the baseline" in str(tl.evaluate(never, Weather, baseline=always))
    assert "cannot tell" in str(tl.evaluate(never, Weather, baseline=never))


def test_the_interval_covers_the_true_gain():
    results = (
        tl.evaluate(always, Weather, baseline=never, episodes=24, seed=i) for i in range(100)
    )
    assert sum(low < 3 < high for low, high in (x.gain_interval for x in results)) >= 90


def test_a_baseline_may_be_an_agent_a_run_an_export_or_a_name(tmp_path, capsys):
    run = train("a2c", Weather, tmp_path, **TINY | {"eval_episodes": 2})
    assert {"eval/cost", "eval/info/left", "eval/info/meter/on"} <= logged(run)[-1].keys()
    for baseline in (run, run.export, tl.load(run, Weather)):
        assert tl.evaluate(run, Weather, baseline=baseline, episodes=3).gain_interval == (0, 0)
    words = [f"--logdir={tmp_path}", f"--env={__name__}:Weather", f"--baseline={__name__}:never"]
    assert commands.run("evaluate", words) == 0
    assert "a gain of" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("baseline", "message"),
    [
        ("no-such-run", "expected a run, an export or module:function"),
        (3, "a function, a run or an agent, not 3"),
        (lambda observation: 7, "gave 7, which is not in Discrete"),
    ],
)
def test_a_wrong_baseline_is_named(baseline, message):
    with pytest.raises(tl.UsageError, match=message):
        tl.evaluate(never, Weather, baseline=baseline)


def test_a_baseline_for_other_spaces_is_refused():
    with pytest.raises(tl.UsageError, match="other observations or actions"):
        tl.evaluate(never, Weather, baseline=small("A2C", "CartPole-v1"))
