"""One timed run of this library: `python -m benchmarks.ours speed|solve NAME NUMBER [OPTIONS]`."""

import json
import sys
import tempfile
import time
from typing import Any

import tfagents_lite
from benchmarks.workloads import SOLVING, SOLVING_EPISODES, WORKLOADS, Stopwatch, report


def speed(name: str, seconds: float, logdir: str, options: dict[str, Any]) -> None:
    """Through the public interface, with its logging, and with default execution flags."""
    watch = Stopwatch(seconds)
    plain = dict(preset="none", total_steps=10**9, eval_episodes=0, checkpoint_every=0)
    for progress in tfagents_lite.training(logdir=logdir, **plain | WORKLOADS[name] | options):
        watch.stepped()
        if watch.done(progress.steps, progress.updates > 0):
            break


def solve(agent: str, seed: float, logdir: str, options: dict[str, Any]) -> None:
    env, goal, period = SOLVING[agent]
    options |= dict(seed=int(seed), eval_every=period, eval_episodes=SOLVING_EPISODES)
    for progress in tfagents_lite.training(agent, env, logdir=logdir, **options):
        if progress.metrics.get("eval/return", goal - 1) >= goal:
            return report(solved=time.time(), steps=progress.steps)
    return report(solved=None, steps=progress.steps)


if __name__ == "__main__":
    task, name, number, *rest = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        {"speed": speed, "solve": solve}[task](
            name, float(number), folder, json.loads(rest[0]) if rest else {}
        )
