"""Agents among threads, forks and the garbage collector."""

import copy
import gc
import os
import pickle
import random
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tqdm

import tfagents_lite as tl
from tests.helpers import assert_same, run_script, small, state
from tfagents_lite.core import process
from tfagents_lite.core.surroundings import Surroundings


def test_agents_that_are_built_in_two_threads_have_the_weights_of_their_seeds():
    def weights(seed):
        return state(small("SAC", env_kwargs={"box": True}, seed=seed))

    alone, before = list(map(weights, range(4))), (random.getstate(), np.random.get_state()[1])
    with ThreadPoolExecutor(2) as pool:
        for ours, theirs in zip(pool.map(weights, range(4)), alone, strict=True):
            assert_same(ours, theirs)
    assert random.getstate() == before[0] and (np.random.get_state()[1] == before[1]).all()


def test_surroundings_may_be_left_in_any_order():
    before, first, second = random.getstate(), Surroundings(1), Surroundings(2)
    first.__enter__()
    second.__enter__()
    first.__exit__()
    assert random.random() == random.Random(2).random()
    second.__exit__()
    assert random.getstate() == before
    with first:
        assert random.random() == random.Random(1).random()


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="It has no fork.")
def test_a_forked_child_is_told_to_use_spawn(tmp_path):
    script = """
import os, tfagents_lite as tl
from tests.helpers import small
agent = small("DQN", eager=False)
agent.fit(16, verbose=0)
policy = tl.load_policy(agent.export("export"))
if not os.fork():
    calls = [lambda: agent.predict([0.0]), lambda: policy([0.0]), lambda: agent.fit(8)]
    for call in [*calls, agent.evaluate, lambda: agent.save("run"), lambda: small("DQN")]:
        try:
            call()
        except tl.UsageError as error:
            print(error, flush=True)
    os._exit(0)
os.wait()
"""
    assert run_script(script, tmp_path).stdout.count('get_context("spawn")') == 6


def own_threads():
    return {thread for thread in threading.enumerate() if not isinstance(thread, tqdm.TMonitor)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "env", "options"),
    [
        ("DQN", "tests.toys:Counter", dict(eval_episodes=1)),
        pytest.param("DQN", "lite/CartPole-v1", dict(eval_episodes=1), marks=pytest.mark.slow),
        pytest.param("DQN", "tests.toys:Counter", dict(overlap=True), marks=pytest.mark.slow),
        pytest.param("ACER", "tests.toys:Counter", dict(actors=2), marks=pytest.mark.slow),
        pytest.param("DQN", "tests.games:Nim", {}, marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("closed", [True, False])
@pytest.mark.cases_in_ci("True-DQN", "False-DQN")
def test_an_agent_that_is_dropped_is_freed_with_its_replay_and_threads(name, env, options, closed):
    threads, agent = own_threads(), small(name, env, eager=False, **options)
    agent.fit(16, verbose=0)
    agent.evaluate(episodes=1)
    alive = [weakref.ref(x) for x in (agent, agent.replay, agent.replay.written)]
    if closed:
        agent.close()
    del agent
    deadline = time.monotonic() + 20
    while any(ref() is not None for ref in alive) or own_threads() - threads:
        assert time.monotonic() < deadline, ([ref() for ref in alive], threading.enumerate())
        gc.collect()
        time.sleep(0.05)


def test_building_an_agent_frees_those_that_were_dropped(monkeypatch):
    gc.disable()
    try:
        dropped = weakref.ref(small("DQN").replay)
        monkeypatch.setattr(process._state, "next_collection", 0.0)
        assert dropped() is not None
        small("DQN")
        assert dropped() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, copy.copy, pickle.dumps])
def test_copying_an_agent_points_to_save_and_load(duplicate):
    with pytest.raises(tl.UsageError, match=r"load\(agent.save"):
        duplicate(small("A2C"))
