"""Shows how memory and speed follow steps, replay capacity, envs and workers. Needs Linux.

python -m benchmarks.scaling [steps] [replay] [envs] [workers]
"""

import contextlib
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

import tfagents_lite
from benchmarks.speed import Contender, Entry
from benchmarks.workloads import WORKLOADS

PLAIN = dict(preset="none", eval_episodes=0, checkpoint_every=0)


def speeds(workload: str, *variants: dict) -> list[float]:
    running = [Contender(Entry("ours", workload, json.dumps(v)), 0.5, Path()) for v in variants]
    turns = [[contender.turn() for contender in running] for _ in range(9)]
    for contender in running:
        contender.finish()
    return [statistics.median(side) for side in zip(*turns, strict=True)]


def steps() -> None:
    options = WORKLOADS["dqn"] | PLAIN | dict(replay_capacity=2000, num_envs=8, total_steps=100_000)
    with tempfile.TemporaryDirectory() as folder:
        reports = tfagents_lite.training(logdir=folder, **options)
        seen = [(progress.steps, psutil.Process().memory_info().rss / 1e6) for progress in reports]
    for step, megabytes in (next(x for x in seen if x[0] >= 10_000), seen[-1]):
        print(f"DQN on CartPole-v1 holds {megabytes:,.0f} MB at step {step:,}.")


def replay() -> None:
    """Each is full before it is timed, so that draws range over all of it."""
    for extra in ({}, {"prioritized": True}, {"prioritized": True, "priority": "rank"}):
        sizes = [
            dict(extra, replay_capacity=n, warmup_steps=n, num_envs=8) for n in (100_000, 1_000_000)
        ]
        small, large = speeds("dqn-lite", *sizes)
        print(f"DQN with {extra}: ten times the replay gives {large / small:.2f} of the speed.")


def envs() -> None:
    for workload in ("ppo", "ppo-lite"):
        few, many = speeds(workload, {"num_envs": 8}, {"num_envs": 80})
        print(
            f"{workload}: ten times the envs takes {10 * few / many:.1f} times as long per unroll."
        )


def pinned_speed(count: int) -> float:
    """Of so many workers, each held to a core of its own."""
    options = (
        WORKLOADS["a2c-pong"] | PLAIN | dict(threads=1, total_steps=10**9, strategy="multi_worker")
    )
    seen: list[tuple[float, int]] = []
    with tempfile.TemporaryDirectory() as folder:
        for progress in tfagents_lite.training(logdir=folder, num_workers=count, **options):
            if progress.updates > 3 and not seen:
                family = [
                    p for p in psutil.Process().children() if "spawn_main" in str(p.cmdline())
                ]
                for worker, core in zip(family, sorted(os.sched_getaffinity(0)), strict=False):
                    for thread in worker.threads():
                        with contextlib.suppress(ProcessLookupError):
                            os.sched_setaffinity(thread.id, {core})
            if progress.updates > 3:
                seen.append((time.perf_counter(), progress.steps))
                if len(seen) > 2 and seen[-1][0] > seen[1][0] + 8:
                    break
    return (seen[-1][1] - seen[1][1]) / (seen[-1][0] - seen[1][0])


def workers() -> None:
    rounds = [(pinned_speed(1), pinned_speed(2)) for _ in range(3)]
    one, two = (statistics.median(side) for side in zip(*rounds, strict=True))
    print(f"A2C on Pong: one worker {one:.0f} steps/s, two {two:.0f}: {two / one:.2f}x.", rounds)


if __name__ == "__main__":
    for name in sys.argv[1:] or ("steps", "replay", "envs", "workers"):
        globals()[name]()
