"""Envs that are tied to their thread or their process, or that change what the process shares."""

import os
import random
import sqlite3
import sys
import threading

import numpy as np
import pytest

import tfagents_lite as tl
from tests import toys
from tests.helpers import TINY, assert_same, small, state, stepped, train
from tfagents_lite.core.lazy import keras, tf


class Database(toys.Toy):
    """sqlite refuses any thread but the one that connected."""

    open = 0

    def __init__(self):
        self.connection = sqlite3.connect(":memory:")
        Database.open += 1

    def observe(self):
        return np.float32(self.connection.execute("select 1").fetchone())

    def close(self):
        self.connection.close()
        Database.open -= 1


@pytest.mark.parametrize("name", ["A2C", "A3C"])
def test_an_env_is_made_stepped_and_closed_on_one_thread(name):
    threads, actors = threading.active_count(), {"actors": 2} if name == "A3C" else {}
    agent = small(name, Database, eval_episodes=1, **actors)
    for _ in range(2):  # The second time, episodes are played again.
        agent.fit(8, verbose=0)
        agent.close()
    assert agent.steps >= 16 and Database.open == 0 and threading.active_count() <= threads


@pytest.mark.slow
def test_an_env_may_call_tensorflow_keras_and_a_loaded_policy(maze_run):
    policy, double = tl.load_policy(maze_run), tf.function(lambda x: 2 * x)
    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])

    class Learned(toys.Toy):
        def pay(self, action):
            policy(np.zeros((84, 84, 3), np.uint8))
            model.predict_on_batch(np.ones((1, 1)))
            return float(double(tf.constant(1.0)))

    agent, results = small("A2C", Learned, num_envs=1, eager=False), []
    worker = threading.Thread(target=lambda: results.append(agent.fit(8, verbose=0)), daemon=True)
    worker.start()
    worker.join(120)
    assert results[0].history["episode/return"] == [10]


class Global(toys.Toy):
    def __init__(self):
        self.offset = random.random()

    def observe(self):
        return np.float32([self.offset + np.random.random() + random.random()])


@pytest.mark.slow
def test_an_env_that_draws_from_the_global_generators_repeats_and_leaves_the_callers(tmp_path):
    def trained(seed, pieces=1):
        agent = small("A2C", Global, seed=seed, num_envs=1, total_steps=99, eval_episodes=1)
        for _ in range(pieces):
            before = random.getstate(), np.random.get_state()[1].tolist()
            agent.fit(14 // pieces, verbose=0)
            assert (random.getstate(), np.random.get_state()[1].tolist()) == before
            random.random(), np.random.random()
            agent = tl.load(agent.save(tmp_path), Global, eager=True)
        return state(agent)

    first, seen = trained(1), "local/step/observation"
    assert_same(trained(1, pieces=2), first)
    assert trained(2)[seen] != first[seen]


def test_an_env_that_changes_folder_keeps_its_own_and_the_run_its_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "simulator").mkdir()

    class Wandering(toys.Toy):
        def __init__(self):
            os.chdir("simulator")

        def pay(self, action):
            return float(os.getcwd().endswith("simulator"))

    run = train("a2c", Wandering, "run", **TINY | {"eval_episodes": 2})
    assert run.summary["eval_mean_return"] == 5 and os.getcwd() == str(tmp_path)
    assert (tmp_path / "run/export/1").is_dir() and not os.listdir("simulator")


class Licensed(toys.Counter):
    alive = False

    def __init__(self):
        super().__init__()
        if Licensed.alive:
            raise RuntimeError("the one licence is taken")
        Licensed.alive = True

    def close(self):
        Licensed.alive = False


@pytest.mark.slow
def test_only_one_env_is_alive_if_that_is_asked_for(tmp_path, caplog):
    with pytest.raises(tl.TrainingError, match=r"licence is taken.*add --single_instance"):
        stepped(Licensed, size=2)
    options = TINY | dict(num_envs=1, single_instance=True, eval_episodes=2, eval_every=4)
    run = train("a2c", Licensed, tmp_path, **options)
    assert tl.evaluate(run, episodes=3).returns == (6, 6, 6)
    agent = tl.load(run)
    agent.fit(4, verbose=0, eval_env=Licensed)
    assert agent.evaluate(episodes=2).returns == (6, 6)
    assert not Licensed.alive and "new episodes" not in caplog.text


@pytest.mark.parametrize("method", ["__init__", "reset", "step"])
def test_sys_exit_in_an_env_is_one_line(method):
    quitter = type("Quitter", (toys.Toy,), {method: lambda *_, **__: sys.exit(0)})
    with pytest.raises(tl.TrainingError, match=r"call of sys.exit\(0\)") as caught:
        stepped(quitter, [0])
    assert caught.value.__cause__ is None


def test_an_env_that_cannot_be_sent_to_a_worker_is_told_why():
    held = Database()
    with pytest.raises(tl.UsageError, match="inside the env's constructor"):
        stepped(lambda: held and toys.Toy(), env_workers=1)
    held.close()


def test_a_module_that_changes_folder_when_it_is_imported_works_every_time(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "levels").mkdir()
    (tmp_path / "levels/first").touch()
    code = "import os, tests.toys\nos.chdir('levels')\n"
    code += "def make():\n    os.stat('first')\n    return tests.toys.Toy()\n"
    (tmp_path / "moving_module.py").write_text(code)
    for _ in range(2):
        assert stepped("moving_module:make", size=2)[0].first.all()
    assert os.getcwd() == str(tmp_path)
