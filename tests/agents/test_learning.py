"""Every agent learns a task whose answer is known, as judged by its export."""

import numpy as np
import pytest

import tfagents_lite
from tests.helpers import resolve, train
from tfagents_lite.core.lazy import tf
from tfagents_lite.settings import registry

pytestmark = pytest.mark.slow

FAST = dict(
    preset="none",
    gamma=0.9,
    hidden_sizes=(32,),
    optimizer="adam",
    learning_rate=0.01,
    anneal_learning_rate=True,
    eval_episodes=0,
    checkpoint_every=0,
)
ON_POLICY = dict(FAST, total_steps=12_000, num_envs=4, unroll_length=6, entropy_weight=0)
OFF_POLICY = dict(FAST, total_steps=2_500, warmup_steps=200, batch_size=32, n_step=2)
Q = dict(OFF_POLICY, target_period=10, epsilon_end=0)
DISCRETE = {
    "unreal": dict(ON_POLICY, lstm_size=16, warmup_steps=100),
    "a2c": ON_POLICY,
    "a3c": dict(ON_POLICY, actors=2),
    "impala": ON_POLICY,
    "ppo": dict(ON_POLICY, epochs=2),
    "acer": dict(ON_POLICY, recurrent=False, replay_ratio=1),
    "dqn": dict(Q, double=True, dueling=True, prioritized=True),
    "c51": dict(Q, min_return=0, max_return=20),
    "rainbow": dict(Q, normalize_returns=True),
    "pqn": dict(FAST, total_steps=12_000, num_envs=4, unroll_length=6, epsilon_end=0),
    "qrdqn": dict(Q, quantiles=8),
    "drqn": dict(Q, lstm_size=16, unroll_length=2, sequence_length=4, batch_size=8),
}
CONTINUOUS = {
    "ppo": dict(ON_POLICY, unroll_length=32, total_steps=30_000, batch_size=64),
    "ddpg": dict(
        OFF_POLICY, n_step=1, target_rate=0.1, total_steps=4_000, actor_learning_rate=1e-3
    ),
    "td3": dict(
        OFF_POLICY,
        n_step=1,
        target_rate=0.1,
        total_steps=4_000,
        actor_learning_rate=1e-3,
        target_noise=0.02,
    ),
    "sac": dict(
        OFF_POLICY,
        n_step=1,
        target_rate=0.1,
        total_steps=4_000,
        temperature=0.01,
        learn_temperature=False,
    ),
}
CONTINUOUS["tqc"] = dict(CONTINUOUS["sac"], quantiles=8, dropped_quantiles=1)


def test_every_agent_has_a_learning_test():
    elsewhere = ("pixel_a3c", "vae")  # In tests/applications.
    elsewhere += ("mpc",)  # In tests/planning.
    elsewhere += ("bandit",)  # In tests/bandits.
    elsewhere += ("bc", "cql", "iql", "td3bc")  # In test_offline.py.
    assert sorted({*DISCRETE, *CONTINUOUS, *elsewhere}) == registry.names()


@pytest.mark.parametrize("name", DISCRETE)
def test_finds_the_paid_action_and_bootstraps_through_time_limits(name, tmp_path):
    run = train(name, "tests.toys:PaysForMinusOne", tmp_path, **DISCRETE[name])
    policy = tfagents_lite.load_policy(run)
    assert policy([1.0], info={"action_mask": [1, 1, 0]}) == -1
    assert policy.outputs["value"] == pytest.approx(10, abs=0.6)
    assert policy([1.0], info={"action_mask": [0, 1, 0]}) == 0
    assert tfagents_lite.evaluate(run, episodes=2).mean_return == 5


def test_policy_replay_finds_the_paid_action_among_those_allowed(tmp_path):
    options = DISCRETE["unreal"] | dict(policy_replay=3, total_steps=6000)
    policy = tfagents_lite.load_policy(
        train("unreal", "tests.toys:PaysForMinusOne", tmp_path, **options)
    )
    assert policy([1.0], info={"action_mask": [1, 1, 0]}) == -1
    assert policy.outputs["value"] == pytest.approx(10, abs=0.6)


@pytest.mark.parametrize("name", CONTINUOUS)
def test_finds_the_best_point_of_a_lopsided_box(name, tmp_path):
    policy = tfagents_lite.load_policy(
        train(name, "tests.toys:BestAtFourTwo", tmp_path, **CONTINUOUS[name])
    )
    action = policy([1.0])
    assert action.dtype == np.float64
    assert action == pytest.approx([4, 2], abs=0.4)
    assert policy.outputs["value"] == pytest.approx(10, abs=1)


@pytest.mark.parametrize(
    ("name", "kind", "best"),
    [
        ("a2c", "MultiDiscrete", [2, -1]),
        ("unreal", "MultiBinary", [1, 0, 1]),
        ("ppo", "Unbounded", [1.5, -2]),
    ],
)
def test_other_action_spaces(name, kind, best, tmp_path):
    options = DISCRETE[name] | {"gamma": 0, "total_steps": 6000}
    run = train(name, "tests.toys:Choices", tmp_path, env_kwargs={"kind": kind}, **options)
    assert tfagents_lite.load_policy(run)([1.0]) == pytest.approx(best, abs=0.2)


@pytest.mark.parametrize(
    ("name", "options"), [("c51", {"atoms": 21}), ("qrdqn", {"quantiles": 20, "kappa": 0})]
)
@pytest.mark.cases_in_ci("c51")
def test_learns_a_two_peaked_return_distribution(name, options, tmp_path):
    options = OFF_POLICY | options | {"epsilon_end": 1, "total_steps": 5000}
    train(name, "tests.toys:TwoPeaks", tmp_path, **options)
    step = resolve(name, "tests.toys:TwoPeaks")[1].batch(1).reset(0)
    shown = tfagents_lite.load(tmp_path).summaries(step, tf.zeros([1, 0]))
    values, weights = map(np.array, shown["return_distribution"])
    masses = [weights[np.abs(values - peak) < 0.5].sum() for peak in (-4, 4)]
    assert masses == pytest.approx([0.3, 0.7], abs=0.06)


def test_only_a_recurrent_policy_recalls_a_cue(tmp_path):
    options = dict(env_kwargs={"delay": 4}, total_steps=12_000, lstm_size=32, eval_episodes=0)
    runs = [
        train("ppo", "lite/Recall-v0", tmp_path / str(r), recurrent=r, **options)
        for r in (True, False)
    ]
    assert tfagents_lite.evaluate(runs[0]).mean_return >= 0.95
    assert tfagents_lite.evaluate(runs[1]).mean_return < 0.65


@pytest.mark.parametrize("name", ["sac", "td3"])
@pytest.mark.thorough
def test_a_recurrent_actor_and_its_critics_recall_a_number(name, tmp_path):
    options = CONTINUOUS[name] | dict(
        total_steps=2500, learning_rate=3e-3, actor_learning_rate=3e-3
    )
    options |= dict(recurrent=True, lstm_size=16, sequence_length=4, burn_in=0, batch_size=16)
    run = train(name, "tests.toys:Echo", tmp_path, **options)
    assert tfagents_lite.evaluate(run).mean_return > -0.15  # Without memory, -0.5 at best.


def test_unreal_learns_a_small_maze_from_pixels(tmp_path):
    layout = ["S..####", "##.####", "G..####", *["#" * 7] * 4]
    options = dict(
        total_steps=6000,
        num_envs=4,
        unroll_length=8,
        warmup_steps=0,
        lstm_size=32,
        hidden_sizes=(32,),
    )
    run = train(
        "unreal",
        "lite/Maze-v0",
        tmp_path,
        env_kwargs={"layout": layout},
        gamma=0.9,
        learning_rate=2e-3,
        max_episode_steps=60,
        eval_episodes=1,
        **options,
    )
    assert tfagents_lite.evaluate(run, episodes=1).lengths == (6,)
