"""Checks `--ray` on a cluster of two nodes, each in a network namespace of its own.

    python -m benchmarks.cluster [speed] [costs] [run] [sweep]

It needs root on Linux. The second node cannot see the project's folder. `speed` compares 1 and 16
workers on an env that sleeps for 50 ms a step. `costs` times what each worker and each run adds.
`run` and `sweep` kill the second node midway, and compare the results with unbroken local ones.
"""

import contextlib
import os
import secrets
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.distributed import two_hosts
from tfagents_lite.saving import checkpoint
from tfagents_lite.saving.folder import RunFolder

HEAD = "10.77.0.1:6379"
RAY = f"--ray={HEAD}"
SIMULATOR = """
import sys, time
import gymnasium as gym

class Simulator(gym.Wrapper):
    def __init__(self, seconds):
        super().__init__(gym.make("CartPole-v1"))
        self.seconds = seconds

    def step(self, action):
        time.sleep(self.seconds)
        *result, _ = self.env.step(action)
        return *result, {"tensorflow_is_loaded": "tensorflow" in sys.modules}
"""


class Cluster:
    def __init__(self, hosts: list[str], root: Path) -> None:
        self._hosts, self._root, self.project = hosts, root, root / "project"
        self.project.mkdir()
        (self.project / "simulator.py").write_text(SIMULATOR)
        self._environment = os.environ | {"RAY_AUTH_TOKEN": secrets.token_hex()}

    def _start(self, node: int, *words: object, **more: object) -> subprocess.Popen:
        command = ["ip", "netns", "exec", self._hosts[node], *map(str, words)]
        return subprocess.Popen(command, text=True, stdout=subprocess.DEVNULL, **more)

    def add(self, node: int) -> None:
        words = [Path(sys.executable).with_name("ray"), "start", "--num-cpus=2"]
        words += [f"--node-ip-address=10.77.0.{node + 1}", "--object-store-memory=200000000"]
        if node:  # `ip netns exec` gives each command mounts of its own.
            hidden = 'mount -t tmpfs none "$0" && exec "$@"'
            words = ["sh", "-c", hidden, self.project, *words, f"--address={HEAD}"]
        else:
            words += ["--head", f"--temp-dir={self._root}/ray", "--include-dashboard=false"]
        started = self._start(node, *words, "--disable-usage-stats", env=self._environment, cwd="/")
        assert started.wait() == 0

    def kill(self, node: int) -> None:
        """Kills every process in a node's namespace."""
        listing = ["ip", "netns", "pids", self._hosts[node]]
        while pids := subprocess.check_output(listing, text=True).split():
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)

    def run(
        self, command: str, logdir: str, *flags: str, kill_when: Callable[[], bool] | None = None
    ) -> Path:
        words = sys.executable, "-m", f"bin.{command}", "--env=simulator:Simulator", "--threads=1"
        environment = self._environment | {"PYTHONPATH": str(Path(__file__).parents[1])}
        more = {"env": environment, "cwd": self.project, "stderr": subprocess.PIPE}
        process = self._start(0, *words, f"--logdir={logdir}", "--eval_episodes=0", *flags, **more)
        if kill_when:
            while not kill_when():
                assert process.poll() is None, process.communicate()[1]
                time.sleep(0.05)
            self.kill(1)
        said = process.communicate()[1]
        assert process.returncode == 0, said
        if kill_when:
            print(*(line for line in said.splitlines() if "was lost" in line), sep="\n")
            assert "was lost" in said
            self.add(1)
        return self.project / logdir


@contextlib.contextmanager
def two_nodes() -> Iterator[Cluster]:
    with two_hosts() as hosts, tempfile.TemporaryDirectory(prefix="r") as folder:
        cluster = Cluster(hosts, Path(folder))
        with contextlib.ExitStack() as stack:
            for node in range(2):
                stack.callback(cluster.kill, node)
                cluster.add(node)
            yield cluster


def sleeping(seconds: float) -> str:
    return f'--env_kwargs={{"seconds": {seconds}}}'


def steps_a_second(folder: Path) -> float:
    rows = RunFolder(folder).read_metrics()
    return statistics.median(row["speed/steps_per_second"] for row in rows[1:])


def are_identical(one: Path, other: Path) -> bool:
    """Whether two runs have the same variables and the same logs, apart from their timings."""
    folders = RunFolder(one), RunFolder(other)
    ours, theirs = (folder.weights("latest").tensors for folder in folders)
    logs = [
        [{k: x for k, x in row.items() if "second" not in k} for row in folder.read_metrics()]
        for folder in folders
    ]
    same = ours.keys() == theirs.keys() and all(np.array_equal(ours[k], theirs[k]) for k in ours)
    return same and logs[0] == logs[1]


def has_saved(folder: Path, step: int) -> bool:
    return max(checkpoint.listed(folder / "checkpoints", "step"), default=0) >= step


SLOW = sleeping(0.05), "--num_envs=16", "--unroll_length=8", "--log_every=128"


def speed(cluster: Cluster) -> None:
    one = cluster.run("train_ppo", "one", *SLOW, "--total_steps=512", "--env_workers=1", RAY)
    flags = *SLOW, "--total_steps=2560", "--env_workers=16"
    many = cluster.run("train_ppo", "many", *flags, RAY)
    local = cluster.run("train_ppo", "many-local", *flags)
    speeds = list(map(steps_a_second, (one, many, local)))
    print(
        "Steps/s with 1 and 16 workers on Ray, and 16 local: {:.1f}, {:.0f}, {:.0f}".format(*speeds)
    )
    print(f"16 workers are {speeds[1] / speeds[0]:.1f} times as fast as one.")
    print("Identical to the run with local workers:", are_identical(many, local))
    loaded = RunFolder(many).read_metrics()[-1]["info/tensorflow_is_loaded"]
    print("The workers loaded TensorFlow:", bool(loaded))


def costs(cluster: Cluster) -> None:
    flags = sleeping(0), "--num_envs=16", "--total_steps=16000", "--log_every=2000"
    for name, more in (("local", []), ("Ray", [RAY])):
        each = [
            cluster.run("train_ppo", f"{name}-{n}", *flags, f"--env_workers={n}", *more)
            for n in (2, 16)
        ]
        few, many = (16 / steps_a_second(folder) for folder in each)
        print(f"Each {name} worker adds {1e3 * (many - few) / 14:.2f} ms to a step of the envs.")
        start = time.monotonic()
        tiny = "--agent=ppo", sleeping(0), "--total_steps=2000", "--seeds=0,1,2", "--jobs=1"
        cluster.run("sweep", f"{name}-sweep", *tiny, *more)
        print(f"A {name} sweep of three tiny runs in turn takes {time.monotonic() - start:.0f} s.")


def run(cluster: Cluster) -> None:
    flags = *SLOW, "--total_steps=2560", "--env_workers=8"
    whole = cluster.run("train_ppo", "whole", *flags)
    broken = cluster.project / "broken"
    cluster.run("train_ppo", "broken", *flags, RAY, kill_when=lambda: has_saved(broken, 1800))
    print("The run is identical to an unbroken one:", are_identical(whole, broken))


def sweep(cluster: Cluster) -> None:
    flags = "--agent=ppo", sleeping(0.001), "--total_steps=12000", "--seeds=0,1,2"
    whole = cluster.run("sweep", "whole-sweep", *flags)
    runs = [cluster.project / f"broken-sweep/default/seed{seed}" for seed in range(3)]

    def midway() -> bool:
        return all(has_saved(folder, 2000) for folder in runs)

    broken = cluster.run("sweep", "broken-sweep", *flags, RAY, kill_when=midway)
    same = [are_identical(x, whole / x.relative_to(broken)) for x in runs]
    print("The runs are identical to an unbroken sweep's:", all(same))


if __name__ == "__main__":
    checks = {check.__name__: check for check in (speed, costs, run, sweep)}
    with two_nodes() as started:
        for name in sys.argv[1:] or checks:
            checks[name](started)
