import gymnasium as gym
import numpy as np
import pytest
from scipy import ndimage

from tests.helpers import key
from tfagents_lite import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.envs.compiled import Random
from tfagents_lite.envs.tasks.maze import MOVES
from tfagents_lite.envs.tasks.random_maze import (
    AGENT,
    APPLE,
    COLOURS,
    FLOOR,
    GOAL,
    WALL,
    RandomMaze,
)


def test_every_layout_is_new_and_joined_with_one_goal():
    state = RandomMaze(loops=0).initial(100, Random(key()))
    grids = state["grid"].numpy().reshape(100, 15, 15)
    assert len({(grid == WALL).tobytes() for grid in grids}) > 90
    for grid, agent in zip(grids, state["agent"].numpy(), strict=True):
        assert ndimage.label(grid != WALL)[1] == 1
        assert (grid != WALL).sum() == 25 + 24, "rooms, and the doors of a tree"
        assert ((grid == GOAL).sum(), grid.flat[agent]) == (1, FLOOR)
    assert (grids == APPLE).sum() / (47 * 100) == pytest.approx(0.15, abs=0.02)


def test_moves_rewards_and_views_follow_the_rules():
    env, random, paid = RandomMaze(rooms=3), Random(key()), set()
    state = env.initial(20, random)
    for actions in np.random.default_rng(0).integers(4, size=(12, 20)):
        after, rewards, ended = env.transition(state, tf.constant(actions), random)
        grids, views = state["grid"].numpy().reshape(20, 11, 11), env.observe(after).numpy()
        old, new = (np.stack(divmod(x["agent"].numpy(), 11), 1) for x in (state, after))
        for i, grid in enumerate(grids):
            ahead = old[i] + MOVES[actions[i]]
            found, (row, column) = grid[tuple(ahead)], new[i]
            assert rewards.numpy()[i] == {APPLE: 1, GOAL: 10}.get(found, 0)
            assert found == GOAL or (new[i] == (old[i] if found == WALL else ahead)).all()
            assert grid[row, column] in (FLOOR, APPLE)
            grid[row, column] = AGENT
            near = COLOURS[grid[row - 3 : row + 4, column - 3 : column + 4]]
            np.testing.assert_array_equal(views[i], near.repeat(12, 0).repeat(12, 1))
        assert not ended.numpy().any()
        state, paid = after, paid | set(rewards.numpy())
    assert paid == {0, 1, 10}


def test_it_is_drawn_whole_and_refuses_bad_arguments():
    env = gym.make("lite/RandomMaze-v0", render_mode="rgb_array")
    assert env.reset(seed=0)[0] in env.observation_space
    assert env.render().shape == (132, 132, 3)
    with pytest.raises(UsageError, match="2 to 50 rooms"):
        gym.make("lite/RandomMaze-v0", rooms=1)
