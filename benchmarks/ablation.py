"""Tests UNREAL's claim on the random maze: no auxiliary task, each alone, and all three.

    python -m benchmarks.ablation [--steps=500000] [--seeds=0,1,2] [--logdir=runs/ablation]

It is one sweep and one report. The same command resumes.
"""

import argparse
from pathlib import Path

import tfagents_lite

TASKS = ("pixel_control", "value_replay", "reward_prediction")
CHOICES = [(), *((task,) for task in TASKS), TASKS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=500_000)
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--logdir", type=Path, default=Path("runs/ablation"))
    args = parser.parse_args()
    runs = tfagents_lite.sweep(
        "unreal",
        "lite/RandomMaze-v0",
        grid=[{task: [task in chosen] for task in TASKS} for chosen in CHOICES],
        seeds=args.seeds,
        logdir=args.logdir,
        total_steps=args.steps,
        log_every=args.steps // 20,
        eval_episodes=0,
        threads=1,
    )
    print(tfagents_lite.report(runs, output=args.logdir / "report", title="Auxiliary tasks"))


if __name__ == "__main__":
    main()
