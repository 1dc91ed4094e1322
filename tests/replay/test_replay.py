import dataclasses

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers import build, key
from tfagents_lite import UsageError
from tfagents_lite.core.describing import describe
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Step
from tfagents_lite.replay import samplers
from tfagents_lite.replay.buffer import Position, ReplayBuffer
from tfagents_lite.replay.prioritized import PrioritizedSampler
from tfagents_lite.replay.sum_tree import SumTree


def make_replay(rows, envs=1, stack=1):
    shape = (stack, 2) if stack > 1 else (2,)
    described = describe(spaces.Box(0, 999, shape, np.int32), spaces.Discrete(2), {})
    return ReplayBuffer(dataclasses.replace(described, frame_stack=stack), rows, envs, {})


def add(replay, observation, reward=0.0, first=False):
    def row(value, dtype):
        return tf.constant(np.broadcast_to(value, (1, replay.envs)), dtype)

    stacked = np.broadcast_to(observation, (1, replay.envs, *np.shape(observation))).astype("i4")
    no = row(False, tf.bool)
    replay.add(
        Step(
            {"observation": stacked},
            row(reward, tf.float32),
            row(first, tf.bool),
            no,
            no,
            row(0, tf.int64),
        ),
        {},
    )


def at(*rows):
    return Position(tf.constant(rows, tf.int64), tf.zeros(len(rows), tf.int64))


@settings(max_examples=10)
@given(st.lists(st.integers(1, 6), min_size=3, max_size=7), st.integers(8, 15))
def test_replayed_stacks_are_the_ones_that_were_seen(lengths, rows):
    replay, seen = make_replay(rows, envs=2, stack=4), []
    for episode, length in enumerate([*lengths, 3], 1):
        stack = np.zeros((4, 2), int)
        for t in range(length):
            stack = np.concatenate([stack[1:], [[episode, t]]])
            add(replay, stack, first=t == 0)
            seen.append(stack)
    position = samplers.uniform(replay, key(), 300, 2)
    assert set(position.row.numpy()) == set(range(max(len(seen) - rows, 0) + 3, len(seen) - 1))
    window = position.window(2)
    np.testing.assert_array_equal(
        replay.steps(window).observation["observation"], np.array(seen)[window.row]
    )


def test_a_snapshot_restores_the_replay():
    replay, copy = make_replay(5, envs=2), make_replay(5, envs=2)
    for t in range(8):
        add(replay, [t, t], reward=t)
    copy.set_state(dict(replay.get_state()))
    assert copy.written.numpy() == 8
    np.testing.assert_array_equal(copy.steps(at(3, 7)).observation["observation"], [[3, 3], [7, 7]])


def test_a_million_atari_steps_fit_in_seven_and_a_half_gigabytes():
    replay = build("dqn", "ALE/Pong-v5", replay_capacity=1000, hidden_sizes=(8,)).agent.replay
    assert 84 * 84 * 10**6 < replay.bytes * 1000 < 7.5e9


@pytest.mark.parametrize(
    ("capacity", "message"), [(1e12, r"GB.*Lower --replay_capacity"), (3, "at least")]
)
def test_an_impossible_capacity_is_refused(capacity, message):
    with pytest.raises(UsageError, match=message):
        build("dqn", "CartPole-v1", replay_capacity=capacity)


def test_zero_and_paid_rewards_are_drawn_equally_and_within_episodes():
    replay = make_replay(30)
    for t in range(45):
        add(replay, [t, t], reward=-1.0 if t in (5, 31, 39) else 0.0, first=t % 10 == 0)
    position, found, base_rate = samplers.reward_skewed(replay, key(), 2000, 4)
    ends = position.row.numpy() + 3
    assert found.numpy().all() and base_rate == 0.5
    assert np.mean(ends == 39) == pytest.approx(0.5, abs=0.04)
    assert set(ends) == {t for t in range(18, 45) if t % 10 >= 3}


@pytest.mark.parametrize(
    ("reward", "first", "any_found"), [(0, False, True), (1, False, True), (1, True, False)]
)
def test_reward_skew_copes_with_one_kind_or_none(reward, first, any_found):
    replay = make_replay(30)
    for t in range(6):
        add(replay, [t, t], reward, first)
    position, found, base_rate = samplers.reward_skewed(replay, key(), 50, 4)
    assert found.numpy().all() == any_found
    assert not any_found or set(position.row.numpy()) == {0, 1, 2}
    assert not any_found or base_rate == 1


def test_without_zeros_the_base_rate_is_the_commoner_signs_share():
    replay = make_replay(30)
    for t, reward in enumerate([9, 9, 9, -1, -2, 5, -1]):
        add(replay, [t, t], reward, False)
    assert samplers.reward_skewed(replay, key(), 1, 4)[2] == 0.75


@given(st.integers(1, 3000), st.integers(0, 2**31))
def test_sum_tree_matches_a_cumulative_sum(size, seed):
    random, tree, weights = np.random.default_rng(seed), SumTree(size), np.zeros(size, "f4")
    for _ in range(4):
        index = random.integers(0, (size + 1) // 2, 40)  # Half stays empty, and indices repeat.
        weights[index] = random.integers(0, 5, 40)
        weights[index[0]] = 1
        tree.set(tf.constant(index), tf.constant(weights[index]))
    mass = random.integers(0, weights.sum(), 50) + 0.5
    index, weight = tree.find(tf.constant([*(mass / weights.sum()), 0, 1], tf.float32))
    np.testing.assert_array_equal(index[:50], np.searchsorted(np.cumsum(weights), mass))
    np.testing.assert_array_equal(weight, weights[index])
    assert weight.numpy().all()


def prioritized(rows, filled, by_rank=False, stack=1):
    replay = make_replay(rows, stack=stack)
    priorities = PrioritizedSampler(replay, 2, 1.0, by_rank)
    for _ in range(filled):
        add(replay, np.zeros((stack, 2) if stack > 1 else 2))
    return priorities


def test_priorities_one_and_three():
    priorities = prioritized(rows=50, filled=3)
    priorities.update(at(0, 1, 1, 1), tf.constant([1.0, 3, 3, 3]))
    position, weight = priorities.sample(key(), 400, 1.0)
    assert np.bincount(position.row) == pytest.approx([100, 300], abs=1)
    np.testing.assert_allclose(weight, np.where(position.row == 0, 1, 1 / 3), rtol=1e-5)


def test_rank_priorities_ignore_the_size_of_a_loss():
    priorities = prioritized(rows=50, filled=4, by_rank=True)
    priorities.update(at(0, 1, 2), tf.constant([5.0, 1e6, 0.1]))
    position, _ = priorities.sample(key(), 1100, 1.0)
    assert np.bincount(position.row) == pytest.approx([300, 600, 200], abs=1)
    priorities.update(at(2), tf.constant([1e7]))  # Between sorts, it is ranked by the ladder.
    assert np.bincount(priorities.sample(key(), 1000, 1.0)[0].row)[2] == pytest.approx(400, abs=2)


@pytest.mark.parametrize(("filled", "expected"), [(8, range(3, 7)), (27, range(18, 26))])
def test_only_whole_windows_have_priority(filled, expected):
    position, _ = prioritized(rows=12, filled=filled, stack=4).sample(key(), 200, 1.0)
    assert set(position.row.numpy()) == set(expected)
