"""Times our plain command and its peers from launch to a score. Use an idle machine.

    python -m benchmarks.racing [--only=Hopper,seed=0] [--again] [--tables]

Each task and seed is one pairing, which is kept in `results/racing.jsonl`. Its contenders run one
after another, and a peer is stopped at twice our time. Tune on seeds from 10 up, never on these.

The peers have an environment of their own. Run this from one that has only our `box2d` and `mujoco`
extras, since Keras imports matplotlib if that is installed.
"""

import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.ledger import Ledger
from benchmarks.speed import print_table, python_for
from benchmarks.workloads import CARTPOLE, CHEETAH, HOPPER, LANDER, PENDULUM

EPISODES, SEEDS, TRIAL_SEED, PATIENCE = 10, 5, 10, 2


class Task(NamedTuple):
    goal: float
    period: int  # PPO's steps between evaluations.
    ours: str
    peers: tuple[str, ...]  # The nearest to the goal on `TRIAL_SEED`.
    tried: tuple[str, ...]  # The others that ran on that seed.

    def period_of(self, agent: str) -> int:
        """An agent with replay takes much longer over a step, and is evaluated more often."""
        return self.period if agent == "ppo" else self.period // 5


TASKS = {
    CARTPOLE: Task(475, 2_500, "ppo", ("sb3 ppo",), ("sbx ppo", "sb3 dqn", "sbx dqn")),
    LANDER: Task(200, 20_000, "ppo", ("sbx ppo",), ("sb3 ppo", "sb3 dqn", "sbx dqn")),
    PENDULUM: Task(
        -200, 2_500, "sac", ("sb3 ppo", "sbx ppo", "sbx sac"), ("sb3 sac", "sbx tqc", "sbx crossq")
    ),
    HOPPER: Task(2_000, 25_000, "ppo", ("sb3 ppo",), ("sbx ppo", "sbx sac")),
    CHEETAH: Task(5_000, 50_000, "ppo", ("sb3 ppo",), ("sbx ppo", "sbx sac")),
}


class Pairing(NamedTuple):
    env: str
    seed: int

    @property
    def label(self) -> str:
        return f"{self.env} seed={self.seed}"


def _evaluations(path: Path) -> list[dict[str, Any]]:
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines if '"eval/return"' in line]


def _watch(command: list[str], metrics: Path, goal: float, most_seconds: float) -> dict[str, Any]:
    """Runs a command until `metrics` shows the goal. If it never does, `seconds` is None."""
    start, rows, seconds, size = time.monotonic(), list[dict[str, Any]](), None, 0
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
        try:
            while seconds is None and (now := time.monotonic() - start) < most_seconds:
                ended = process.poll() is not None
                if metrics.exists() and size != (size := metrics.stat().st_size):
                    rows = _evaluations(metrics)
                    seconds = round(now, 2) if any(x["eval/return"] >= goal for x in rows) else None
                if ended:
                    break
                time.sleep(0.02)
            if process.returncode:
                output.seek(0)
                raise RuntimeError(f"{command} failed:\n{output.read()[-3000:]}")
        finally:
            process.kill()
            process.wait()
    best = round(max(row["eval/return"] for row in rows), 1) if rows else None
    return {"seconds": seconds, "steps": rows[-1]["step"] if rows else 0, "best": best}


def time_ours(pairing: Pairing, agent: str) -> dict[str, Any]:
    task = TASKS[pairing.env]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", f"bin.train_{agent}", f"--env={pairing.env}"]
        command += [f"--seed={pairing.seed}", f"--logdir={folder}"]
        command += [f"--eval_every={task.period_of(agent)}", f"--eval_episodes={EPISODES}"]
        return _watch(command, Path(folder, "metrics.jsonl"), task.goal, math.inf)


def time_peer(pairing: Pairing, peer: str, most_seconds: float) -> dict[str, Any]:
    task, (library, agent) = TASKS[pairing.env], peer.split()
    command = [python_for(library, Path(".venv-peers")), "-m", "benchmarks.zoo", library, agent]
    with tempfile.TemporaryDirectory() as folder:
        metrics = Path(folder, "metrics.jsonl")
        command += map(str, (*pairing, task.period_of(agent), EPISODES, metrics))
        return _watch(command, metrics, task.goal, most_seconds)


def measure(pairing: Pairing) -> dict[str, Any]:
    task, start = TASKS[pairing.env], time.monotonic()
    ours = time_ours(pairing, task.ours)
    limit = round(PATIENCE * (ours["seconds"] or time.monotonic() - start), 2)
    names = task.peers + task.tried if pairing.seed == TRIAL_SEED else task.peers
    peers = {peer: time_peer(pairing, peer, limit) for peer in names}
    return pairing._asdict() | {"agent": task.ours, "ours": ours, "limit": limit, "peers": peers}


def _cell(results: list[dict[str, Any]], limits: list[float]) -> str:
    """The median and each seed's time. A run that was stopped counts as the time that it had."""
    times = [result["seconds"] or limit for result, limit in zip(results, limits, strict=True)]
    never = [result["seconds"] or math.inf for result in results]
    over = "over " if statistics.median(never) > statistics.median(times) else ""
    each = (f"{'>' * (x == math.inf)}{t:.1f}" for x, t in zip(never, times, strict=True))
    return f"{over}{statistics.median(times):.1f} ({', '.join(each)})"


def print_results() -> None:
    table, recorded = [], LEDGER.recorded()
    for env, task in TASKS.items():
        rows = list(filter(None, (recorded.get(Pairing(env, seed)) for seed in range(SEEDS))))
        if not rows:
            continue
        limits = [row["limit"] for row in rows]
        ours = _cell([row["ours"] for row in rows], [limit / PATIENCE for limit in limits])
        peers = (f"{x}: {_cell([row['peers'][x] for row in rows], limits)}" for x in task.peers)
        table.append([f"{env} to {task.goal:,}", f"{task.ours}: {ours}", "; ".join(peers)])
    print_table("Task | Our seconds: the median (each seed) | The peers'", table)


LEDGER = Ledger("racing", Pairing)

if __name__ == "__main__":
    seeds = *range(SEEDS), TRIAL_SEED
    LEDGER.fill([Pairing(env, seed) for env in TASKS for seed in seeds], measure, __doc__)
    print_results()
