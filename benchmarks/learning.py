"""Runs the goals that `defaults` does not cover: each row on 3 seeds, judged by its export.

    python -m benchmarks.learning [--only=ppo,Recall] [--seeds=0,1,2] [--jobs=2]

Every run uses its automatic preset. Finished runs are kept in --logdir and not repeated.
"""

import argparse
import concurrent.futures
import json
import multiprocessing
import sys
from pathlib import Path
from typing import Any, NamedTuple

import tfagents_lite

EPISODES = 100


class Row(NamedTuple):
    agent: str
    env: str
    goal: float
    steps: int
    stop: float | None = None  # --stop_at_return, set above the goal to allow for noise.
    options: tuple[tuple[str, Any], ...] = ()
    ceiling: bool = False  # A control, which must stay below the goal.

    @property
    def name(self) -> str:
        return " ".join([self.agent, self.env, *(f"--{k}={v}" for k, v in self.options)])


DOOR_KEY, RECALL = "MiniGrid-DoorKey-5x5-v0", "lite/Recall-v0"
BLIND = (("wrappers", "Keep(0,2)"),)
ROWS = [
    Row("ppo", DOOR_KEY, 0.9, 500_000, 0.95),
    Row("a2c", DOOR_KEY, 0.9, 500_000, 0.95),
    Row("a3c", "CartPole-v1", 475, 300_000, 500),
    Row("impala", "CartPole-v1", 475, 300_000, 500),
    Row("impala", RECALL, 0.95, 200_000, 1, (("recurrent", True),)),
    Row("acer", "CartPole-v1", 475, 200_000, 500, (("on_policy_only", True),)),
    Row("ppo", RECALL, 0.95, 200_000, 1, (("recurrent", True),)),
    Row("ppo", RECALL, 0.65, 200_000, ceiling=True),
    Row("acer", RECALL, 0.95, 200_000, 1),
    Row("acer", RECALL, 0.65, 200_000, None, (("recurrent", False),), ceiling=True),
    *(Row(q, "CartPole-v1", 475, 100_000, 500) for q in ("c51", "rainbow")),
    *(Row(q, "Acrobot-v1", -100, 100_000, -85) for q in ("c51", "rainbow")),
    Row("drqn", "CartPole-v1", 400, 300_000, 470, BLIND),
    Row("dqn", "CartPole-v1", 100, 300_000, None, BLIND, ceiling=True),
    Row("tqc", "Pendulum-v1", -180, 20_000, -150),
    Row("ddpg", "MountainCarContinuous-v0", 90, 100_000, 93),
    Row("unreal", "lite/Maze-v0", 1, 150_000),
]


def run(row: Row, seed: int, root: Path, threads: int | None) -> dict[str, Any]:
    logdir = root / f"{''.join(c if c.isalnum() else '-' for c in row.name)}-seed{seed}"
    record = logdir / "verdict.json"
    if not record.exists():
        options = dict(row.options, seed=seed, total_steps=row.steps, stop_at_return=row.stop)
        trained = tfagents_lite.train(
            row.agent, row.env, logdir=logdir, progress=False, threads=threads, **options
        )
        played = tfagents_lite.evaluate(trained, episodes=EPISODES, seed=1000 + seed)
        verdict = {"return": played.mean_return, "length": played.mean_length}
        record.write_text(json.dumps(verdict | trained.summary))
    return json.loads(record.read_text())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", help="Words that a row must have; repeatable.")
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--jobs", type=int, default=1, help="Runs at once.")
    parser.add_argument("--threads", type=int, default=1, help="Per run.")
    parser.add_argument("--logdir", type=Path, default=Path("runs/learning"))
    args = parser.parse_args()
    wanted = [words.split(",") for words in args.only or [""]]
    rows = [row for row in ROWS if any(all(w in row.name for w in words) for words in wanted)]
    seeds = [int(seed) for seed in args.seeds.split(",")]
    context, failed = multiprocessing.get_context("spawn"), False
    print(
        "| Agent and task | Goal | Budget | Return by seed | Steps by seed | |\n" + "|---" * 6 + "|"
    )
    with concurrent.futures.ProcessPoolExecutor(args.jobs, context) as pool:
        started = [[pool.submit(run, r, s, args.logdir, args.threads) for s in seeds] for r in rows]
        for row, futures in zip(rows, started, strict=True):
            results = [future.result() for future in futures]
            passed = all((r["return"] < row.goal) == row.ceiling for r in results)
            returns = ", ".join(f"{r['return']:.4g}" for r in results)
            if "Maze" in row.env:  # The goal must be reached within 1.2 times the shortest path.
                passed &= all(r["length"] <= 24 for r in results)
                returns += " in " + ", ".join(f"{r['length']:.0f}" for r in results) + " moves"
            steps = ", ".join(f"{r['steps'] / 1000:.0f}k" for r in results)
            goal = f"{'under ' * row.ceiling}{row.goal:g}"
            cells = [
                f"`{row.name}`",
                goal,
                f"{row.steps // 1000}k",
                returns,
                steps,
                "pass" if passed else "FAIL",
            ]
            print(f"| {' | '.join(cells)} |", flush=True)
            failed |= not passed
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
