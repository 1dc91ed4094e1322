"""An env's arguments, time limit and name reach it whole, in any process and on reopening."""

import collections
import json
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfagents_lite as tl
from tests import toys
from tests.helpers import TINY, resolve, run_script, small, stepped, train
from tfagents_lite.core.arguments import Arguments


class Table:
    """Stands for a DataFrame: JSON cannot hold it, and it cannot be compared."""

    def __eq__(self, other):
        raise ValueError("ambiguous")


class Keeper(toys.Toy):
    def __init__(self, **arguments):
        Keeper.latest = arguments


plain = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=3)
values = st.recursive(
    plain | st.just(Path("data")),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(plain, inner),
    max_leaves=6,
)


@given(values)
def test_tuples_paths_and_keys_that_are_no_text_come_back_from_json(value):
    stored = json.loads(json.dumps(Arguments.of({"x": value})))
    assert repr(Arguments.of(stored).for_env()) == repr({"x": value})


def test_the_env_gets_the_very_values_and_a_reopened_run_asks_for_them(tmp_path):
    given = {"goal": (1, 2), "costs": {3: 0.5}, "map": np.eye(2), "data": [Table()]}
    run = train("a2c", Keeper, tmp_path, env_kwargs=given, **TINY)
    assert all(Keeper.latest[name] is value for name, value in given.items())
    for reopen in (tl.evaluate, tl.make_env, lambda run: resolve("a2c", logdir=run)):
        with pytest.raises(tl.UsageError, match=r"argument map held a ndarray.*env_kwargs="):
            reopen(run)
    Keeper.latest = None
    resolve("a2c", logdir=run, env_kwargs=given)
    assert Keeper.latest["data"] is given["data"]
    assert tl.evaluate(run, episodes=1, env_kwargs=given).returns == (5,)
    with pytest.raises(tl.UsageError, match="holds a run with --env_kwargs"):
        resolve("a2c", logdir=run, env_kwargs=given | {"goal": (2, 1)})


def test_a_run_that_stored_a_tuple_as_a_list_resumes_with_the_tuple(tmp_path):
    small("A2C", Keeper, env_kwargs={"goal": [1, 2]}).save(tmp_path)
    resolve("a2c", logdir=tmp_path, env_kwargs={"goal": (1, 2)})
    assert Keeper.latest == {"goal": (1, 2)}
    point = collections.namedtuple("Point", "x y")(1, 2)
    resolve("a2c", logdir=tmp_path, env_kwargs={"goal": point})
    assert Keeper.latest["goal"] is point


@pytest.mark.parametrize("limit", [300, 100])
def test_a_time_limit_replaces_that_of_a_functions_env(limit):
    def make():
        return gym.wrappers.RecordEpisodeStatistics(gym.make("MountainCar-v0"))

    assert resolve("ppo", make, max_episode_steps=limit)[1].time_limit == limit
    assert tl.evaluate(lambda _: 1, make, episodes=1, max_episode_steps=limit).lengths == (limit,)


def test_an_instance_keeps_its_own_shorter_limit_and_says_so():
    with pytest.raises(tl.UsageError, match=r"own time limit of 200.*max_episode_steps=300"):
        resolve("ppo", gym.make("MountainCar-v0"), max_episode_steps=300)


@pytest.mark.parametrize("wrap", [lambda env: env, gym.wrappers.RecordEpisodeStatistics])
def test_a_function_that_gives_the_same_env_again_is_refused(wrap):
    env = toys.Toy()
    with pytest.raises(tl.UsageError, match=r"same env object.*Pass that instance"):
        resolve("ppo", lambda: wrap(env))
    alone = small("A2C", lambda: wrap(env), num_envs=1)
    assert alone.evaluate(episodes=3).lengths == (5, 5, 5)


def test_a_renamed_module_resumes_under_its_new_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "from tests.toys import Counter, Choices\nfrom gymnasium.wrappers import ClipReward\n"
    Path("before_move.py").write_text(code)
    given = dict(env_kwargs={"terminates": True}, wrappers="before_move:ClipReward(0,1)")
    small("A2C", "before_move:Counter", **given).save("run")
    Path("after_move.py").write_text(code)
    new = dict(logdir="run", wrappers="after_move:ClipReward(0,1)")
    with pytest.raises(tl.UsageError, match="holds a run with --env"):  # It may be another env.
        resolve("a2c", "after_move:Counter", **new)
    Path("before_move.py").unlink(), sys.modules.pop("before_move")
    with pytest.raises(tl.UsageError, match="give its new name"):
        resolve("a2c", logdir="run")
    config = resolve("a2c", "after_move:Counter", **new)[0].config
    assert (config.env, config.env_kwargs) == ("after_move:Counter", {"terminates": True})


def test_a_wrapper_that_wants_an_array_gets_advice_that_works():
    wrapper = f"{__name__}:Weighted"
    with pytest.raises(tl.UsageError, match=r"write array\(\[0.5, 2\]\)"):
        resolve("ppo", toys.Toy, wrappers=f"{wrapper}(weight=[0.5,2])")
    assert stepped(toys.Toy, [0], wrappers=f"{wrapper}(weight=array([0.5, 2]))")[1].reward == 2.5


class Weighted(gym.RewardWrapper):
    def __init__(self, env, weight):
        super().__init__(env)
        assert weight.shape == (2,)
        self.weight = weight

    def reward(self, reward):
        return reward * self.weight.sum()


@pytest.mark.thorough
def test_ids_and_values_from_a_notebook_reach_workers_and_sweeps(tmp_path):
    script = """
import gymnasium as gym, numpy as np
import tfagents_lite as tl
from tests import toys
from tests.helpers import TINY

class Mine(toys.Toy):
    def __init__(self, goal, table):
        assert type(goal) is tuple and table.shape == (2,)

gym.register("Mine-v0", "__main__:Mine")
gym.register("Outer-v0", lambda **given: gym.make("Mine-v0", **given))
tl.configure()
given = TINY | dict(env_kwargs={"goal": (1, 2), "table": np.ones(2)})
tl.train("a2c", "Outer-v0", env_workers=1, **given)
assert tl.sweep("a2c", "Mine-v0", logdir="sweep", **given).trials[0].score == 5
"""
    done = run_script(script, tmp_path)
    assert done.returncode == 0, done.stderr
