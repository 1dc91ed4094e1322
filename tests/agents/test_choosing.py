"""Every kind of agent, on sets and on actions with several parts."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import tfagents_lite as tl
from tests.helpers import key, slow, small
from tests.set_envs import Largest, Pairs
from tfagents_lite.core.describing import describe
from tfagents_lite.core.errors import UsageError
from tfagents_lite.networks import Distribution, branches, masked, parameter_count

LARGEST, PAIRS = "tests.set_envs:Largest", "tests.set_envs:Pairs"
SIZES = (3, 2, 4)
EVERY = np.array(list(itertools.product(*map(range, SIZES))))


def three_parts(seed, dependent):
    """Spaces with a random mask, the mask of a head's outputs, and which of `EVERY` it allows."""
    random = np.random.default_rng(seed)
    shapes = [(3,), (3, 2), (2, 4)] if dependent else [(3,), (2,), (4,)]
    masks = tuple(random.random(shape) < 0.6 for shape in shapes)
    for mask in masks:
        mask.flat[0] = True
    found = describe(spaces.Discrete(2), spaces.MultiDiscrete(SIZES), {"action_mask": masks})
    seen = {"action_mask": np.concatenate([mask.ravel() for mask in masks])[None]}
    allowed = [all(m[tuple(x[i + 1 - m.ndim : i + 1])] for i, m in enumerate(masks)) for x in EVERY]
    return found, seen, np.array(allowed)


@given(seed=st.integers(0, 999))
def test_dependent_parts_have_the_probabilities_and_entropy_of_their_enumeration(seed):
    found, seen, allowed = three_parts(seed, dependent=True)
    actions, logits = found.actions, np.random.default_rng(seed).normal(size=(1, 3 + 6 + 8))
    distribution = Distribution(actions, masked(logits.astype("f"), found.mask(seen)))
    chances = np.exp(distribution.log_prob(tf.constant(EVERY)))
    assert chances.sum() == pytest.approx(1, 1e-4) and ((chances > 0) == allowed).all()
    entropy = -np.sum(chances[allowed] * np.log(chances[allowed]))
    assert float(distribution.entropy()[0]) == pytest.approx(entropy, abs=1e-4)
    last = distribution.outputs()["probabilities"][0, 2]
    np.testing.assert_allclose(last, np.bincount(EVERY[:, 2], chances), atol=1e-5)
    masks = np.repeat(found.allowed(seen), len(EVERY), 0)
    assert (actions.permits(masks, EVERY) == allowed).all()
    drawn = [
        distribution.choose(key(seed)),
        actions.random(np.random.default_rng(seed), 1, masks[:1]),
    ]
    assert actions.permits(masks[:2], np.vstack(drawn)).all()


@given(seed=st.integers(0, 999), dependent=st.booleans())
def test_the_branches_greedy_action_is_the_best_that_is_allowed(seed, dependent):
    found, seen, allowed = three_parts(seed, dependent)
    actions, random = found.actions, np.random.default_rng(seed)
    raw = random.normal(size=(1, 1, parameter_count(actions), 1)).astype("f")
    predictions = branches.with_value(actions, raw, tf.constant([[[5.0]]]))
    each = (
        branches.taken(actions, tf.repeat(predictions, len(EVERY), 1), EVERY[None]).numpy().ravel()
    )
    assert each.mean() == pytest.approx(5, 1e-4)
    q = branches.q_values(actions, predictions[0, ..., 0], found.mask(seen))
    best = np.where(allowed, each, -np.inf).argmax()
    assert branches.greedy(actions, q).numpy().tolist() == [EVERY[best].tolist()]
    assert np.max(q) == pytest.approx(each[best], 1e-4)


@pytest.mark.parametrize(("name", "form"), [("A2C", "dict"), ("DQN", "tuple"), ("PQN", "table")])
def test_training_never_takes_a_pair_that_the_mask_forbids(name, form):
    agent = small(name, PAIRS, env_kwargs={"form": form})
    agent.fit(24, verbose=0)  # The env asserts it.
    assert agent.spaces.actions.dependent and agent.updates


def test_dependent_actions_need_a_part_after_a_choice():
    with pytest.raises(UsageError, match="no part comes after a choice"):
        small("A2C", dependent_actions=True)


@pytest.mark.parametrize(
    ("name", "form", "options"),
    [
        slow("PPO", "graph", dict(recurrent=True, lstm_size=4, graph_rounds=2)),
        slow("Rainbow", "tuple", dict(atoms=5)),
        slow("DRQN", "masked in info", dict(lstm_size=4, sequence_length=2, burn_in=1)),
        slow("ACER", "stacked", {}),
        slow("UNREAL", "padded", {}),
        slow("IMPALA", "stacked", {}, ci=True),
        slow("IQL", "stacked", {}),
        slow("CQL", "padded", {}),
    ],
)
def test_the_contract_holds_with_choose(name, form, options):
    given = dict(choose="jobs", row_size=4, env_kwargs={"form": form, "slots": 32, "most": 9})
    tl.testing.check_agent(getattr(tl.agents, name), LARGEST, **given, **options)


@pytest.mark.parametrize(
    ("name", "form"),
    [slow("C51", "table"), slow("PPO", "dict"), slow("CQL", "tuple"), slow("BC", "dict")],
)
def test_the_contract_holds_with_a_dependent_mask(name, form):
    tl.testing.check_agent(getattr(tl.agents, name), PAIRS, env_kwargs={"form": form})


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        slow("PPO", 10_000, ci=True),
        slow("DQN", 4_000, ci=True),
        slow("PQN", 20_000),
        slow("C51", 4_000),
    ],
)
def test_it_learns_to_choose_and_does_so_among_more_rows(name, steps):
    agent = getattr(tl.agents, name)(LARGEST, choose="jobs", gamma=0.5, eval_episodes=0)
    agent.fit(steps, verbose=0)
    assert agent.evaluate(env_kwargs={"slots": 12}, episodes=30).mean_return > 0.85 * Largest.limit


@pytest.mark.parametrize(
    ("name", "steps"), [slow("QRDQN", 2_000, ci=True), slow("A2C", 10_000), slow("PQN", 10_000)]
)
def test_it_learns_the_pair_that_pays(name, steps):
    agent = getattr(tl.agents, name)(PAIRS, gamma=0.5, eval_episodes=0)
    agent.fit(steps, verbose=0)
    assert agent.evaluate(episodes=1).mean_return == Pairs.limit


def pick_largest(observation):
    return int(observation["jobs"][:, 0].argmax())


@pytest.mark.parametrize("name", [slow("BC", ci=True), slow("IQL"), slow("CQL")])
def test_an_offline_agent_learns_to_choose_from_logs_that_knew_of_no_set(name, tmp_path):
    kwargs = {"form": "stacked"}
    logs = tl.record(pick_largest, tmp_path / "logs.npz", LARGEST, env_kwargs=kwargs, episodes=80)
    agent = getattr(tl.agents, name)(dataset=logs, choose="jobs")
    agent.fit(500, verbose=0)
    result = agent.evaluate(
        LARGEST, env_kwargs=kwargs | {"slots": 9}, episodes=20, baseline=pick_largest
    )
    assert result.gain > -0.15 * Largest.limit


@pytest.mark.slow
def test_a_baseline_is_cloned_and_reviewed_on_a_sequence(tmp_path):
    given = dict(env_kwargs={"form": "stacked"}, choose="jobs", baseline=pick_largest, row_size=8)
    run = tl.train("a2c", LARGEST, logdir=tmp_path, total_steps=2_000, progress=False, **given)
    review = tl.evaluation.review.Review.read(tl.saving.folder.RunFolder(run))
    assert review.evaluation.gain > -0.15 * Largest.limit
    assert next(iter(review.dependence)) == "jobs[0]"


def test_a_vector_env_and_a_simulator_give_sequences_too():
    envs = gym.vector.SyncVectorEnv([lambda: Largest("stacked")] * 2)
    (agent := small("A2C", envs, choose="jobs", row_size=4)).fit(8, verbose=0)
    env = Largest("graph")
    given = dict(observation_space=env.observation_space, action_space=env.action_space)
    driven = small("A2C", None, choose="jobs", row_size=4, **given)
    driven.observe(*env.step(driven.act(env.reset(seed=0)[0])))
    assert (agent.updates, driven.steps) == (1, 1)
