"""A save that is killed, or that meets a full disk, loses nothing."""

import errno
import multiprocessing
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

import tfagents_lite as tl
from tests.helpers import assert_same, small, state
from tfagents_lite import TrainingError, UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.saving import files

CASES = ["same step", "earlier step", "other network", "own logdir"]


def old_agent(case, folder):
    agent = small("A2C", **{"logdir": folder} if case == "own logdir" else {})
    agent.fit(12, verbose=0)
    agent.save(folder)
    agent.close()
    return agent


def new_agent(case):
    import keras

    if case in ("same step", "own logdir"):
        agent = tl.load("folder", **{"logdir": "folder"} if case == "own logdir" else {})
        agent.network.heads[0].bias.assign([1, 2])
        return agent
    own = keras.Sequential([keras.layers.Dense(3, kernel_initializer="ones")])
    return small("DQN", network=own) if case == "other network" else small("A2C", seed=1)


def save_until_killed(case, kill_at, folder):
    """In a child, which gets a SIGKILL just before one of its renames."""
    os.chdir(folder)
    agent, renames = new_agent(case), []

    def before_renaming(event, arguments):
        if event == "os.rename":
            if len(renames) == kill_at:
                os.kill(os.getpid(), signal.SIGKILL)
            renames.append(arguments)

    sys.addaudithook(before_renaming)
    agent.save("folder")


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="It has no SIGKILL.")
@pytest.mark.parametrize("case", CASES)
@pytest.mark.cases_in_ci("same step", "own logdir")
def test_a_kill_at_any_rename_leaves_the_old_save_or_the_new(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    old = state(old_agent(case, "folder"))
    shutil.copytree("folder", "before")
    new, found = state(new_agent(case)), []
    context = multiprocessing.get_context("forkserver")  # It imports TensorFlow once for them all.
    context.set_forkserver_preload(["tensorflow", "keras"])
    for kill_at in range(99):
        shutil.rmtree("folder")
        shutil.copytree("before", "folder")
        (child := context.Process(target=save_until_killed, args=(case, kill_at, tmp_path))).start()
        child.join()
        assert child.exitcode in (0, -signal.SIGKILL)
        loaded = state(agent := tl.load("folder"))
        is_new = all(name in loaded and (loaded[name] == x).all() for name, x in new.items())
        assert_same(loaded, new if is_new else old)
        found.append(is_new)
        if case != "own logdir":
            assert_same(state(tl.load(agent.save("folder"))), loaded)
            assert not [path for path in Path("folder").rglob(".*") if path.name != ".lock"]
        if not child.exitcode:
            break
    assert found == sorted(found) and not found[0] and found[-1] and len(found) > 3


def full_disk(*_, **__):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_tensorflows_other_errors_are_not_blamed_on_the_disk(tmp_path):
    def fail(message):
        with files.disk_errors(tmp_path / "run"):
            raise tf.errors.ResourceExhaustedError(None, None, message)

    with pytest.raises(tf.errors.ResourceExhaustedError):
        fail("Out of memory while running a graph, in common_runtime/executor.cc")
    with pytest.raises(files.CannotWrite, match=r"\(No space left on device\)"):
        fail(f"{tmp_path / 'run' / 'events'}; No space left on device")


def test_a_full_disk_in_export_or_record_is_our_error(tmp_path, monkeypatch):
    def tensorflows(model, path, signatures):
        raise tf.errors.ResourceExhaustedError(None, None, f"{path}/x; No space left on device")

    agent = small("A2C")
    monkeypatch.setattr(tf.saved_model, "save", tensorflows)
    monkeypatch.setattr("numpy.savez_compressed", full_disk)
    with pytest.raises(TrainingError, match=r"Cannot write to .*No space left on device"):
        agent.export(tmp_path)
    with pytest.raises(TrainingError, match=r"Cannot write to .*log.npz \(No space left"):
        tl.record(lambda x: 0, tmp_path / "log.npz", env="CartPole-v1", episodes=1)
    assert not list(tmp_path.iterdir())


def test_a_file_in_a_folders_place_is_named(tmp_path):
    (taken := tmp_path / "taken").write_text("mine")
    agent = small("A2C")
    calls = [
        lambda: agent.export(taken),
        lambda: agent.save(taken / "run"),
        lambda: tl.record(lambda x: 0, taken / "log.csv", env="CartPole-v1"),
    ]
    for call in calls:
        with pytest.raises(UsageError, match="taken"):
            call()
    assert taken.read_text() == "mine"
