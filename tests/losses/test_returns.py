import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import gradients
from tfagents_lite.core.lazy import tf
from tfagents_lite.losses import Transitions, lambda_returns, n_step_returns, retrace, vtrace
from tfagents_lite.losses.returns import boltzmann_returns

seeds = st.integers(0, 2**31)


def random_moves(seed, length):
    random = np.random.default_rng(seed)
    last, terminal = random.random((2, length)) < 0.3  # A lost life is terminal and not last.
    reward = random.normal(size=length).astype("f4")
    return random, Transitions(reward, np.where(terminal, 0, 0.9).astype("f4"), last)


def columns(moves):
    return Transitions(*(tf.constant(x[:, None]) for x in moves))


def slow_n_step(moves, t, n):
    total, discount = 0.0, 1.0
    for k in range(t, min(t + n, len(moves.reward))):
        total, discount = total + discount * moves.reward[k], discount * moves.discount[k]
        if moves.last[k]:
            break
    return total, discount, k + 1 - t


@given(seeds, st.integers(1, 8), st.floats(0, 1))
def test_lambda_returns_are_the_weighted_mean_of_n_step_returns(seed, length, lambda_):
    random, moves = random_moves(seed, length)
    values = random.normal(size=length + 1).astype("f4")
    expected = np.zeros(length)
    for t in range(length):
        for n in range(1, length - t + 1):
            total, discount, ahead = slow_n_step(moves, t, n)
            weight = lambda_ ** (n - 1) * (1 if n == length - t else 1 - lambda_)
            expected[t] += weight * (total + discount * values[t + ahead])
    found = lambda_returns(columns(moves), tf.constant(values[:, None]), lambda_)
    np.testing.assert_allclose(found[:, 0], expected, atol=1e-5)


@given(seeds, st.integers(1, 5))
def test_n_step_matches_a_loop(seed, n):
    _, moves = random_moves(seed, 8)
    expected = np.array([slow_n_step(moves, t, n) for t in range(8 - n + 1)]).T
    np.testing.assert_allclose(
        [x[:, 0] for x in n_step_returns(columns(moves), n)], expected, atol=1e-5
    )


@given(seeds)
def test_retrace_matches_the_papers_recursion(seed):
    random, moves = random_moves(seed, 6)
    q, ratio = random.normal(size=6).astype("f4"), 2 * random.random(6).astype("f4")
    values = random.normal(size=7).astype("f4")
    expected, following = np.zeros(6), values[-1]
    for t in reversed(range(6)):
        following = values[t + 1] if moves.last[t] else following
        expected[t] = moves.reward[t] + moves.discount[t] * following
        following = min(1, ratio[t]) * (expected[t] - q[t]) + values[t]
    found = retrace(columns(moves), *(tf.constant(x[:, None]) for x in (q, values, ratio)))
    np.testing.assert_allclose(found[:, 0], expected, atol=1e-5)


@given(seeds, st.floats(0, 1))
def test_vtrace_matches_the_papers_sum_and_gives_its_advantage(seed, lambda_):
    random, moves = random_moves(seed, 6)
    values, ratio = random.normal(size=7).astype("f4"), 2 * random.random(6).astype("f4")
    weight, expected = np.minimum(ratio, 1), values.astype(float)
    errors = weight * (moves.reward + moves.discount * values[1:] - values[:-1])
    for s in range(6):
        for t in range(s, 6):
            expected[s] += np.prod((lambda_ * weight * moves.discount)[s:t]) * errors[t]
            if moves.last[t]:
                break
    found = vtrace(columns(moves), *(tf.constant(x[:, None]) for x in (values, ratio)), lambda_)
    np.testing.assert_allclose(found[:, 0], expected[:-1], atol=1e-5)
    following = values[1:] + lambda_ * ~moves.last * (expected - values)[1:]
    advantage = weight * (moves.reward + moves.discount * following - values[:-1])
    np.testing.assert_allclose(found[:, 0] - values[:-1], advantage, atol=1e-5)


def test_no_gradient_flows_through_a_target():
    moves = columns(random_moves(0, 3)[1])
    assert not np.any(gradients(lambda v: lambda_returns(moves, v, 0.5), np.ones((4, 1))))
    shapes = np.ones((3, 1)), np.ones((4, 1)), np.full((3, 1), 0.5)
    assert not any(g.any() for g in gradients(lambda *xs: retrace(moves, *xs), *shapes))
    assert not any(g.any() for g in gradients(lambda *xs: vtrace(moves, *xs), *shapes[1:]))
    shapes = np.ones((4, 1)), np.ones((3, 1)), np.ones((3, 1))
    found = gradients(lambda *xs: boltzmann_returns(moves, *xs, 0.1, 0.5), *shapes)
    assert not any(g.any() for g in found)


@given(seeds, st.floats(0, 1))
def test_boltzmann_returns_sum_the_errors_of_the_q_values_that_a_policy_implies(seed, lambda_):
    random, moves = random_moves(seed, 6)
    values, log_prob, entropy = (random.normal(size=n).astype("f4") for n in (7, 6, 6))
    q = values[:-1] + 0.3 * (log_prob + entropy)
    errors, expected, later = moves.reward + moves.discount * values[1:] - q, np.zeros(6), 0.0
    for t in reversed(range(6)):
        later = errors[t] + (0 if moves.last[t] else lambda_ * moves.discount[t] * later)
        expected[t] = values[t] + later
    given = (tf.constant(x[:, None]) for x in (values, log_prob, entropy))
    found = boltzmann_returns(columns(moves), *given, 0.3, lambda_)
    np.testing.assert_allclose(found[:, 0], expected, atol=1e-5)
