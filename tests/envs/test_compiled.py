import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from tests.helpers import resolve
from tfagents_lite import UsageError
from tfagents_lite.core.lazy import tf

UP, DOWN, LEFT, RIGHT = range(4)
ROUTE = [RIGHT] * 2 + [DOWN] * 3 + [RIGHT] * 2 + [UP] * 3 + [RIGHT] * 2 + [DOWN] * 6 + [LEFT] * 2


def test_the_maze_is_drawn_as_the_original_and_takes_twenty_steps():
    env = gym.make("lite/Maze-v0")
    picture, _ = env.reset(seed=0)
    assert (picture.shape, picture.dtype) == ((84, 84, 3), np.uint8)
    assert (picture[:12, :12] == [0, 255, 0]).all()
    assert (picture[:12, 36:48] == [255, 0, 0]).all()
    assert not picture[72:, 48:60].any(), "the goal is unseen"
    assert env.unwrapped.shortest_path == len(ROUTE) == 20
    assert [env.step(a)[1:3] for a in ROUTE] == [(0, False)] * 19 + [(1, True)]


def test_maze_arguments():
    env = gym.make("lite/Maze-v0", layout=["S+G----", *["-" * 7] * 6], wall_penalty=1)
    env.reset(seed=0)
    assert [env.step(a)[1] for a in (UP, RIGHT, DOWN, RIGHT, RIGHT, UP)] == [-1, -1, 0, 0, 0, 1]


@pytest.mark.parametrize(
    "layout", ["SG", "S" * 49, "S#....." + "#" * 7 + "G" + "." * 34, "SGx" + "." * 46]
)
def test_bad_layouts_are_refused(layout):
    with pytest.raises(UsageError, match="layout"):
        gym.make("lite/Maze-v0", layout=layout)


def test_a_batch_resets_on_the_step_after_its_time_limit():
    env = resolve("ppo", "lite/Maze-v0", max_episode_steps=2)[1].batch(1)
    start = env.reset(0)
    steps = [env.step(tf.constant([DOWN], tf.int64)) for _ in range(3)]
    flags = [(s.first[0].numpy(), s.last[0].numpy(), s.terminal[0].numpy()) for s in steps]
    assert env.compiled
    assert flags == [(0, 0, 0), (0, 1, 0), (1, 0, 0)]
    assert steps[1].observation["observation"][0, 24, 0, 1] == 255, "the last observation stays"
    np.testing.assert_array_equal(
        steps[2].observation["observation"], start.observation["observation"]
    )


@pytest.mark.parametrize("name", ["Maze-v0", "Recall-v0", "CartPole-v1"])
@pytest.mark.filterwarnings("ignore:.*infinity")
def test_compiled_envs_are_gymnasium_envs(name):
    env = gym.make(f"lite/{name}").unwrapped
    check_env(env, skip_render_check=True)
    assert env.reset(seed=0)[0] in env.observation_space


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0"])
def test_twins_match_gymnasium_step_for_step(name):
    theirs, ours = gym.make(name).unwrapped, gym.make(f"lite/{name}").unwrapped
    theirs.reset(seed=0)
    theirs.action_space.seed(0)
    before, actions, results = [], [], []
    for t in range(3000):
        state, action = np.array(theirs.state, "f4"), theirs.action_space.sample()
        if name in ("Acrobot-v1", "MountainCar-v0") and t % 4:  # Pump energy in, to reach the goal.
            action = 2 * int(state[-1] > 0)
        theirs.state = state.astype(float)
        before.append(state), actions.append(action), results.append(theirs.step(action)[:3])
        if results[-1][2]:
            theirs.reset()
    state, reward, ended = ours.transition(
        tf.constant(np.array(before)), tf.constant(np.array(actions)), None
    )
    expected = [np.array(column) for column in zip(*results, strict=True)]
    np.testing.assert_allclose(ours.observe(state), expected[0], atol=2e-4)
    np.testing.assert_allclose(reward, expected[1], atol=1e-4)
    np.testing.assert_array_equal(ended, expected[2])
    assert expected[2].any() or name == "Pendulum-v1"
    assert gym.spec(f"lite/{name}").max_episode_steps == gym.spec(name).max_episode_steps

    started = resolve("ppo", f"lite/{name}")[1].batch(2000).reset(0).observation["observation"]
    reference = np.array([theirs.reset()[0] for _ in range(2000)])
    spread = reference.std(0) + 1e-6
    assert (np.abs(np.mean(started, 0) - reference.mean(0)) < 0.15 * spread).all()
    np.testing.assert_allclose(np.std(started, 0), spread, rtol=0.1, atol=1e-5)
