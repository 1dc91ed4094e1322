"""Env workers and sweeps on a Ray cluster of one node, which listens only on loopback."""

import contextlib
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import Future
from pathlib import Path
from types import ModuleType, SimpleNamespace

import psutil
import pytest

import tfagents_lite as tl
from tests.helpers import ROOT, TINY, assert_same, logged, resolve, saved, wait_for
from tfagents_lite.core import cluster, shipping
from tfagents_lite.core.children import Lost

# It dies at the given step of its process, unless a process has died before.
SIMULATOR = """
import os, pathlib
import gymnasium as gym

class Simulator(gym.Wrapper):
    steps = 0

    def __init__(self):
        super().__init__(gym.make(pathlib.Path("data/name.txt").read_text(), max_episode_steps=9))

    def step(self, action):
        Simulator.steps += 1
        order = pathlib.Path(ORDER)
        if order.exists() and int(order.read_text()) == Simulator.steps:
            try:
                order.unlink()
                os._exit(1)
            except FileNotFoundError:
                pass
        return self.env.step(action)
"""
FLAGS = [
    *("--env=simulator:Simulator", "--preset=none", "--eager", "--num_envs=2", "--threads=1"),
    *("--hidden_sizes=4", "--unroll_length=10", "--eval_episodes=2", "--eval_every=0"),
    *("--total_steps=400", "--checkpoint_every=100", "--log_every=50"),
]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module")
def node():
    """Yields the cluster's address, and the environment variables that it takes to join."""
    pytest.importorskip("ray")
    environment = os.environ | {
        "RAY_AUTH_TOKEN": secrets.token_hex(),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Ray then uses only the loopback address.
    }
    with tempfile.TemporaryDirectory(prefix="r") as folder:  # Its sockets need a short path.
        words = [Path(sys.executable).with_name("ray"), "start", "--head", "--block"]
        words += [f"--port={(port := free_port())}", f"--temp-dir={folder}", "--num-cpus=2"]
        words += ["--include-dashboard=false", "--disable-usage-stats"]
        words += ["--object-store-memory=100000000", "--dashboard-agent-listen-port=0"]
        head = subprocess.Popen(words, env=environment, cwd=folder, stdout=subprocess.DEVNULL)
        try:
            wait_for(Path(folder, "ray_current_cluster").exists, head)
            yield f"127.0.0.1:{port}", environment | {"PYTHONPATH": str(ROOT)}
        finally:
            for process in [*psutil.Process(head.pid).children(recursive=True), head]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            head.wait()


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project/data").mkdir(parents=True)
    (tmp_path / "project/data/name.txt").write_text("CartPole-v1")
    (tmp_path / "project/simulator.py").write_text(f"ORDER = {str(tmp_path / 'die')!r}{SIMULATOR}")
    return tmp_path / "project"


def start(environment, project, command, *flags):
    words = [sys.executable, "-m", f"bin.{command}", *FLAGS, *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(words, cwd=project, env=environment, **pipes)


def run(*arguments, code=0):
    said = (process := start(*arguments)).communicate(timeout=400)[0]
    assert process.returncode == code, said
    return said


def assert_same_run(one, other):
    assert_same(saved(one), saved(other))
    ours, theirs = (
        [{k: x for k, x in row.items() if "second" not in k} for row in logged(folder)]
        for folder in (one, other)
    )
    assert ours == theirs


@pytest.mark.slow
def test_a_run_that_loses_a_worker_equals_one_without_ray(node, project):
    address, environment = node
    run(environment, project, "train_a2c", "--logdir=local")
    (project.parent / "die").write_text("130")
    flags = "--logdir=remote", f"--ray={address}", "--env_workers=2"
    assert "Its episodes go on" in run(environment, project, "train_a2c", *flags)
    assert_same_run(project / "local", project / "remote")
    assert "ray" not in json.loads((project / "remote/config.json").read_text())


@pytest.mark.slow
def test_a_sweep_that_loses_a_run_equals_one_without_ray(node, project):
    address, environment = node
    run(environment, project, "train_a2c", "--logdir=local", "--seed=3")
    (project.parent / "die").write_text("250")
    flags = "--agent=a2c", "--logdir=sweep", "--seeds=3", f"--ray={address}"
    assert "It resumes from step 2" in run(environment, project, "sweep", *flags)
    assert_same_run(project / "local", folder := project / "sweep/default/seed3")
    assert tl.load_policy(folder)([0.0] * 4) in (0, 1)


@pytest.mark.thorough
@pytest.mark.parametrize("command", ["sweep", "train_a2c"])
def test_it_saves_on_a_signal_and_resumes_without_ray(command, node, project):
    (address, environment), length = node, "--total_steps=3000"
    own = ["--agent=a2c"] if command == "sweep" else ["--env_workers=2"]
    folder = project / ("cut/default/seed0" if command == "sweep" else "cut")
    run(environment, project, "train_a2c", "--logdir=whole", length)
    process = start(environment, project, command, *own, length, "--logdir=cut", f"--ray={address}")
    wait_for(lambda: len(list(folder.glob("checkpoints/step-*"))) > 1, process)
    process.send_signal(signal.SIGTERM)
    assert "same command resumes" in process.communicate(timeout=100)[0]
    run(environment, project, command, *own, length, "--logdir=cut")
    assert_same_run(project / "whole", folder)
    assert json.loads((folder / "summary.json").read_text())["resumed_from_step"] > 0


@pytest.mark.thorough
def test_a_wrong_token_and_a_file_that_stays_behind_are_explained(node, project):
    address, environment = node
    flags = "train_a2c", f"--ray={address}", "--env_workers=1"
    assert "token" in run(environment | {"RAY_AUTH_TOKEN": "wrong"}, project, *flags, code=2)
    (project / ".gitignore").write_text("data")
    assert "could not be made on the Ray cluster" in run(environment, project, *flags, code=1)
    (project / "data/settings.json").write_text('{"format_version": 2, "agent": "a2c"}')
    flags = "sweep", "--agent=a2c", "--logdir=sweep", "--config=data/settings.json", flags[1]
    assert "does not reach the Ray cluster" in run(environment, project, *flags, code=2)


def test_only_the_users_code_and_data_are_copied(tmp_path, monkeypatch):
    pathspec = pytest.importorskip("ray._private.thirdparty.pathspec")
    copied = ["env.py", "data/prices.csv", "runs/start/checkpoints/x", "runs/a/notes.py"]
    left = [".env", "data/.key", "v/lib/x.py", "runs/a/checkpoints/x", "runs/s/t/seed0/config.json"]
    marks = ["v/pyvenv.cfg", "runs/s/sweep.json"]
    marks += [f"runs/{run}/{x}" for run in ("a", "start") for x in ("config.json", "metrics.jsonl")]
    for name in (*copied, *left, *marks):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    files = shipping.runtime_env(tmp_path, ["runs/start"])
    excluded = pathspec.PathSpec.from_lines("gitwildmatch", files["excludes"]).match_file
    assert [name for name in (*copied, *left) if not excluded(name)] == copied
    assert str(ROOT / "tfagents_lite") in files["py_modules"]
    assert not any("site-packages" in path for path in files["py_modules"])
    connection = cluster._Connection("auto", files, shipping.stamps(files))
    (tmp_path / "runs/a/metrics.jsonl").write_text("more")
    cluster._refuse_stale(connection, "auto", files)
    os.utime(tmp_path / "data/prices.csv", (0, 0))
    with pytest.raises(tl.UsageError, match=r"prices\.csv has changed"):
        cluster._refuse_stale(connection, "auto", files)
    monkeypatch.setattr(Path, "home", lambda: tmp_path)
    with pytest.raises(tl.UsageError, match="holds all of your files"):
        shipping.runtime_env(tmp_path)


def test_a_cluster_that_would_be_idle_or_is_not_there_is_refused(tmp_path):
    pytest.importorskip("ray")
    with pytest.raises(tl.UsageError, match="Give --env_workers"):
        resolve("ppo", "CartPole-v1", ray="auto")
    with pytest.raises(tl.UsageError, match="Drop --ray"):
        resolve("ppo", "lite/CartPole-v1", ray="auto", env_workers=2)
    for address, why in (("local", "HOST:PORT"), (f"127.0.0.1:{free_port()}", "does not answer")):
        with pytest.raises(tl.UsageError, match=why), cluster.joined(address):
            pass
    with pytest.raises(tl.UsageError, match="does not answer"):
        tl.sweep("a2c", "CartPole-v1", logdir=tmp_path / "sweep", ray=address, **TINY)
    assert not (tmp_path / "sweep").exists()


def remote_with_a_local_actor(kind):
    """Returns a `cluster.Remote` whose calls are each delivered twice, and its actor."""
    host, remote = cluster._Host(kind), object.__new__(cluster.Remote)

    def call(message):
        host.call(message)
        (future := Future()).set_result(host.call(message))
        return SimpleNamespace(future=lambda: future)

    methods = {"call": SimpleNamespace(remote=call), "begin": SimpleNamespace(remote=host.begin)}
    remote._actor, remote._number = SimpleNamespace(**methods), 0
    return remote, host


def test_a_restart_is_noticed_and_a_call_that_is_sent_again_runs_once():
    remote, _ = remote_with_a_local_actor(lambda: [1, None, 3])
    remote.send("pop")
    with pytest.raises(Lost):
        remote.receive()
    for expected in (3, None, 1):
        remote.send("pop")
        assert remote.receive() == expected


def test_a_reply_that_needs_a_package_which_only_the_node_has_is_explained(monkeypatch):
    kind = type("Reading", (), {"__module__": "only_there"})
    monkeypatch.setitem(sys.modules, "only_there", module := ModuleType("only_there"))
    module.Reading = kind
    remote, host = remote_with_a_local_actor(lambda: [kind()])
    host.begin()
    remote.send("pop")
    del sys.modules["only_there"]
    with pytest.raises(tl.TrainingError, match=r"only_there.*same packages"):
        remote.receive()
