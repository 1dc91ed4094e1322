"""The doubly robust estimate, and when logs of one-step decisions cannot support it."""

import numpy as np
import pytest

import tfagents_lite as tl
from tfagents_lite import UsageError
from tfagents_lite.engine.estimates import Mean
from tfagents_lite.estimation import doubly_robust


def logs(count=600, chances=(0.7, 0.3, 0.0), **changes):
    """Arm 1 pays the context more than arm 0 does. With a context below 0, only arm 0 is taken."""
    random = np.random.default_rng(0)
    x = random.normal(size=count)
    arm = np.where(x < 0, 0, random.choice(3, count, p=chances))
    reward = 10 + arm * x + random.normal(0, 0.1, count)
    rows = dict(
        observation=x,
        action=arm,
        reward=reward,
        propensity=np.where(x < 0, 1, np.take(chances, arm)),
    )
    return {name: x for name, x in (rows | changes).items() if x is not None}


def loaded(rows):
    return tl.datasets.load(rows, {"one_step": True}, action_space="Discrete(3)")


def when_positive(x):
    return int(x > 0)


def test_the_figures_are_those_of_the_formulas(monkeypatch):
    rows = logs()
    theirs, ours = model = np.random.default_rng(1).normal(10, 1, (2, 600))
    monkeypatch.setattr(doubly_robust, "predicted_rewards", lambda *_: model)
    found = tl.evaluate(when_positive, dataset=rows)
    weight, reward = (
        ((rows["observation"] > 0) == rows["action"]) / rows["propensity"],
        rows["reward"],
    )
    gains = ours + weight * (reward - theirs) - reward
    assert found.gain == pytest.approx(gains.mean(), abs=1e-4)
    assert np.ptp(found.gain_interval) == pytest.approx(
        2 * 1.964 * gains.std(ddof=1) / 600**0.5, 1e-2
    )
    assert found.ips_gain == pytest.approx(np.mean((weight - 1) * reward), abs=1e-4)
    assert found.effective_samples == pytest.approx(weight.sum() ** 2 / (weight**2).sum(), 1e-4)


@pytest.mark.usefixtures("without_xla")
@pytest.mark.parametrize("fitted", [False, True])
def test_it_finds_the_gain_far_more_closely_than_ips(fitted):
    found = tl.evaluate(
        when_positive, dataset=loaded(logs(**{"propensity": None} if fitted else {}))
    )
    assert found.gain_interval[0] < 0.7 / np.sqrt(2 * np.pi) < found.gain_interval[1]
    assert np.ptp(found.gain_interval) < np.ptp(found.ips_interval) / 5
    assert found.fitted_propensities == ("were fitted" in str(found)) == fitted


@pytest.mark.parametrize(
    ("policy", "changes", "cause"),
    [
        (lambda x: 2 * int(x > 1), {}, "the action 2 where the logs never tried"),
        (lambda x: 1, {}, "the action 1 where the logs never tried"),
        (lambda x: 0, {"propensity": np.full(600, 0.2)}, "should average 1"),
        (
            lambda x: 1,
            {"action": np.arange(600) < 4, "propensity": np.full(600, 0.01)},
            "too seldom",
        ),
    ],
)
def test_where_the_logs_cannot_say_there_is_no_estimate(policy, changes, cause):
    found = tl.evaluate(policy, dataset=loaded(logs(**changes)))
    assert np.isnan([found.gain, found.mean_return, *found.gain_interval]).all()
    assert cause in str(found) and "eval/estimated_return" not in found.metrics()


def test_rare_rewards_that_all_miss_the_policys_rows_do_not_make_it_sure():
    arm = np.arange(4_000) % 40
    rows = dict(observation=np.zeros(4_000), action=arm, propensity=np.full(4_000, 1 / 40))
    found = tl.evaluate(lambda x: 0, dataset=rows | {"reward": (np.arange(4_000) % 200 == 1) * 1.0})
    assert found.gain_interval[0] < 0 < found.gain_interval[1]


def test_a_propensity_is_a_chance():
    with pytest.raises(UsageError, match=r"propensity.*at most 1, not 30"):
        tl.datasets.load(logs(propensity=np.full(600, 30.0)))


def test_a_chance_of_next_to_nothing_is_no_support():
    rows = logs(propensity=None)
    rare = np.where(rows["observation"] < 0, 1e-9, 0.3)
    found = tl.evaluate(
        lambda x: 1, dataset=loaded(rows | {"probabilities": np.c_[1 - rare, rare, 0 * rare]})
    )
    assert "the action 1 where the logs never tried" in found.unsupported


def test_a_few_untried_rows_are_named_beside_the_estimate():
    found = tl.evaluate(lambda x: 2 * int(x > 2), dataset=loaded(logs()))
    assert np.isfinite(found.gain) and "the action 2 where the logs never tried" in str(found)


@pytest.mark.slow
def test_fitted_propensities_do_not_memorize_a_small_log():
    random = np.random.default_rng(0)
    x, arm = random.normal(size=(400, 10)), random.integers(3, size=400)
    found = tl.evaluate(
        lambda x: 0, dataset=loaded(dict(observation=x, action=arm, reward=x[:, 0] + (arm == 0)))
    )
    assert found.gain_interval[0] < 2 / 3 < found.gain_interval[1] and found.effective_samples > 100


@pytest.mark.parametrize("arms", [[1000, 5000, 90_000], [9.99, 14.99, 20.0]])
def test_ids_and_prices_are_arms_and_a_column_of_endings_keeps_the_propensities(arms):
    rows = logs()
    rows["action"] = np.take(arms, rows["action"])
    found = tl.evaluate(lambda x: arms[int(x > 0)], dataset=rows)
    assert found.gain == pytest.approx(0.28, abs=0.05)
    assert tl.datasets.load(logs(terminated=np.ones(600))).propensity is not None


def test_a_missing_reward_is_refused_and_a_propensity_in_episodes_is_left_alone():
    with pytest.raises(UsageError, match="reward"):
        loaded(logs(reward=np.where(np.arange(600) % 2, 1, np.nan)))
    episodes = logs(episode=np.arange(600) // 6, propensity=np.full(600, 70), reward=np.ones(600))
    assert tl.datasets.load(episodes).episodes == 100


def test_the_interval_of_rare_large_values_reaches_further_up():
    values = np.repeat([0.0, 10.0], [975, 25])  # Its mean has a skewness of 0.192.
    mean, error = Mean.of_values(values), values.std(ddof=1) / 1000**0.5
    assert (np.array(mean.interval) - 0.25) / error == pytest.approx([-1.73, 2.33], abs=0.01)
