"""Counts DQN's steps to -120 on MountainCar, with and without a trained agent's episodes in replay.

python -m benchmarks.prefill TRAINED_RUN
"""

import sys
import tempfile
from pathlib import Path

import tfagents_lite

GOAL, EPISODES = -120, 100


def steps_to_goal(logdir: Path, seed: int, prefill: str) -> int | None:
    options = dict(seed=seed, prefill=prefill, eval_every=2500, eval_episodes=EPISODES)
    for progress in tfagents_lite.training("dqn", "MountainCar-v0", logdir=logdir, **options):
        if progress.metrics.get("eval/return", GOAL - 1) >= GOAL:
            return progress.steps
    return None


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        log = tfagents_lite.record(
            sys.argv[1], Path(folder, "good.csv"), episodes=EPISODES, explore=True
        )
        for label, prefill in (("With", str(log)), ("Without", "")):
            steps = [steps_to_goal(Path(folder, f"{label}{s}"), s, prefill) for s in (10, 11, 12)]
            print(f"{label} the episodes: {steps}", flush=True)
