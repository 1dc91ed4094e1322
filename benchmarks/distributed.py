"""Checks the strategies end to end.

    python -m benchmarks.distributed [agents] [solving] [namespaces]

`agents` gives every synchronous agent a short run under both strategies. `solving` trains to a goal
with two workers. `namespaces` needs root on Linux: it trains across two network namespaces of its
own, and kills each worker in turn.
"""

import contextlib
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

import tfagents_lite
from tfagents_lite.core.options import offered
from tfagents_lite.settings import registry

SHORT = dict(
    preset="none", total_steps=240, num_envs=2, unroll_length=6, hidden_sizes=(8,), lstm_size=4,
    batch_size=12, warmup_steps=0, replay_capacity=400, prioritized=True, kl_stop=0.01, actors=1,
    normalize_observations=True, normalize_returns=True, eval_episodes=1, eval_every=0,
    checkpoint_every=0, crop=8, channels=2, sequence_length=4, burn_in=2, initializer="fan_in",
)  # fmt: skip
TWO_WORKERS = dict(num_workers=2, progress=False)
SOLVING = [
    ("ppo", "CartPole-v1", dict(stop_at_return=500)),
    ("dqn", "CartPole-v1", dict(stop_at_return=500)),
    ("unreal", "lite/Maze-v0", dict(stop_at_return=1, total_steps=150_000, num_envs=4)),
]


def short_run(name: str, strategy: str, root: Path) -> None:
    cls = registry.find(name)
    given = SHORT | {"env": "CartPole-v1" if "Discrete" in cls.action_kinds else "Pendulum-v1"}
    if "dataset" in cls.Config.__dataclass_fields__:
        act = (lambda x: int(x[2] > 0)) if "Discrete" in cls.action_kinds else (lambda x: x[:1])
        given["dataset"] = tfagents_lite.record(act, root / strategy / f"{name}.npz", given["env"])
    given = {f.name: given[f.name] for f in offered(cls.Config) if f.name in given}
    run = tfagents_lite.train(
        name, logdir=root / strategy / name, strategy=strategy, **TWO_WORKERS | given
    )
    assert run.summary["updates"] > 0
    print(f"{name} under {strategy}: {run.summary['updates']} updates", flush=True)


def every_agent(root: Path) -> None:
    for strategy, name in itertools.product(("mirrored", "multi_worker"), registry.names()):
        short_run(name, strategy, root)


def solving(root: Path) -> None:
    for name, env, options in SOLVING:
        run = tfagents_lite.train(
            name, env, logdir=root / name, strategy="multi_worker", **TWO_WORKERS | options
        )
        steps, played = run.summary["steps"], tfagents_lite.evaluate(run)
        print(f"{name} on {env}, {steps:,} steps: {played}", flush=True)


@contextlib.contextmanager
def two_hosts() -> Iterator[list[str]]:
    """Namespaces that reach each other, at 10.77.0.1 and 10.77.0.2, and nothing else."""

    def ip(words: str) -> None:
        subprocess.run(["ip", *words.split()], check=True)

    names = [f"lite{os.getpid()}-{i}" for i in range(2)]
    with contextlib.ExitStack() as stack:
        for name in names:
            ip(f"netns add {name}")
            stack.callback(ip, f"netns delete {name}")
        ip(f"link add wire netns {names[0]} type veth peer name wire netns {names[1]}")
        for i, name in enumerate(names, 1):
            for words in (
                f"address add 10.77.0.{i}/24 dev wire",
                "link set wire up",
                "link set lo up",
            ):
                ip(f"-n {name} {words}")
        yield names


def namespaces(root: Path) -> None:
    def launch(rank: int) -> subprocess.Popen:
        cluster = {"worker": ["10.77.0.1:2222", "10.77.0.2:2222"]}
        described = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": rank}})
        words = ["ip", "netns", "exec", hosts[rank], sys.executable, "-m", "bin.train_ppo"]
        words += ["--strategy=multi_worker", f"--logdir={root / str(rank)}", "--total_steps=30000"]
        words += ["--trusted_network"]
        environment = os.environ | {"TF_CONFIG": described}
        return subprocess.Popen(
            words, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )

    def saved() -> int:
        return max((int(p.name[5:]) for p in root.glob("1/checkpoints/worker-1/step-*")), default=0)

    with two_hosts() as hosts:
        for victim in (1, 0):
            before, pair = saved(), [launch(0), launch(1)]
            while saved() <= before:
                for process in pair:
                    assert process.poll() is None, process.communicate()[1]
                time.sleep(0.05)
            listening = subprocess.check_output(
                ["ip", "netns", "exec", hosts[0], "ss", "-Hltn"], text=True
            )
            family = [[p := psutil.Process(x.pid), *p.children(recursive=True)] for x in pair]
            for process in family[victim]:
                process.kill()
            start, survivor = time.monotonic(), pair[1 - victim]
            said = survivor.communicate(timeout=120)[1].strip().splitlines()[-1]
            waited = time.monotonic() - start
            print(f"Killed worker {victim}; {waited:.0f} s later the other said: {said}")
            pair[victim].wait()
            left = psutil.wait_procs(family[1 - victim][1:], 5)[1]
            assert not [p for p in left if p.status() != psutil.STATUS_ZOMBIE]
        assert [process.wait() for process in [launch(0), launch(1)]] == [0, 0]
    print("The chief listened on", [line.split()[3] for line in listening.splitlines()])
    summary = json.loads((root / "0" / "summary.json").read_text())
    print(f"Resumed from {summary['resumed_from_step']:,}. {tfagents_lite.evaluate(root / '0')}")


if __name__ == "__main__":
    checks = {"agents": every_agent, "solving": solving, "namespaces": namespaces}
    for check in sys.argv[1:] or checks:
        with tempfile.TemporaryDirectory() as folder:
            checks[check](Path(folder))
