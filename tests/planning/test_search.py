"""The search for a plan, on scores whose best plan is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfagents_lite.core.lazy import tf
from tfagents_lite.planning import search
from tfagents_lite.planning.planner import cautious


def nearness_to(goal):
    return lambda plans: -tf.reduce_sum(tf.square(plans - goal[:, None]), [2, 3])


def test_it_finds_each_rows_own_box_plan_within_the_bounds():
    goal = np.float32([[0.5, -0.5, 3, 0], [-1, 0.2, 0.2, 1]])[..., None]
    plan, score = search.best_plan(tf.zeros([2, 4, 1]), nearness_to(goal), 48, 12, False, None)
    assert plan.numpy() == pytest.approx(goal.clip(-1, 1), abs=0.1)
    assert score.numpy() == pytest.approx(nearness_to(goal)(plan[:, None])[:, 0])


def test_it_starts_from_the_rest_of_the_last_plan():
    last = np.float32([[0.9, 0.11, -0.37, 0.53]])[..., None]
    goal = last[:, [1, 2, 3, 3]]
    plan, score = search.best_plan(tf.constant(last), nearness_to(goal), 6, 1, False, None)
    assert (plan.numpy() == goal).all() and score == 0


def test_only_the_first_choice_is_masked():
    goal, allowed = np.eye(3, dtype="f")[None, [2, 2, 1]], tf.constant([[False, True, False]])
    plan, _ = search.best_plan(tf.constant(goal), nearness_to(goal), 24, 4, True, allowed)
    assert plan.numpy().tolist() == np.eye(3)[None, [1, 2, 1]].tolist()


@given(st.integers(1, 4), st.integers(1, 9), st.integers(1, 3), st.integers(1, 60))
def test_every_choice_is_tried_as_the_first_action(rounds, count, horizon, width):
    votes = search.mutations(rounds, count, horizon, width, discrete=True)
    assert votes[:, :, 0].any((0, 1)).all()


def test_caution_counts_disagreement_on_the_ranking_and_not_on_the_level():
    returns = np.float32([[[1, 0]], [[101, 104]]])  # Relative to their means: ±0.5 and ∓1.5.
    assert cautious(returns, 0).numpy().tolist() == [[51, 52]]
    assert cautious(returns, 2).numpy().tolist() == [[49, 50]]
    assert cautious(np.float32([[[1, 0]], [[11, 10]]]), 2).numpy().tolist() == [[6, 5]]
