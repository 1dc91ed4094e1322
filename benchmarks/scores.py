"""Sweeps every agent over its standard tasks, and prints its report beside the published scores.

    python -m benchmarks.scores [--only=ppo,Acrobot] [--seeds=0,1,2,3,4] [--logdir=runs/scores]

Each run has its automatic preset. The same command resumes.
"""

import argparse
import csv
from pathlib import Path

import tfagents_lite
from benchmarks.speed import print_table

CART, ACROBOT, CAR, PENDULUM = (
    f"lite/{name}" for name in ("CartPole-v1", "Acrobot-v1", "MountainCar-v0", "Pendulum-v1")
)
LANDER = "LunarLander-v3"
# Thousands of steps here; then the RL Baselines3 Zoo's score and steps. ACER's are from the Zoo's
# predecessor.
TASKS: dict[tuple[str, str], tuple[int, str]] = {
    ("a2c", CART): (300, "500 at 500k"),
    ("a3c", CART): (300, ""),
    ("ppo", CART): (100, "500 at 100k"),
    ("acer", CART): (100, "499 at 500k"),
    ("unreal", CART): (300, ""),
    ("dqn", CART): (50, "500 at 50k"),
    ("c51", CART): (50, ""),
    ("qrdqn", CART): (50, "500 at 50k"),
    ("drqn", CART): (50, ""),
    ("a2c", ACROBOT): (500, "-83 at 500k"),
    ("ppo", ACROBOT): (1000, "-74 at 1M"),
    ("acer", ACROBOT): (200, "-91 at 500k"),
    ("dqn", ACROBOT): (100, "-77 at 100k"),
    ("qrdqn", ACROBOT): (100, "-69 at 100k"),
    ("a2c", CAR): (1000, "-111 at 1M"),
    ("ppo", CAR): (1000, "-110 at 1M"),
    ("dqn", CAR): (120, "-101 at 120k"),
    ("qrdqn", CAR): (120, "-106 at 120k"),
    ("a2c", LANDER): (200, "156 at 200k"),
    ("ppo", LANDER): (500, "242 at 1M"),
    ("acer", LANDER): (300, "185 at 1M"),
    ("dqn", LANDER): (100, "154 at 100k"),
    ("qrdqn", LANDER): (100, "70 at 100k"),
    ("a2c", PENDULUM): (1000, "-163 at 1M"),
    ("ppo", PENDULUM): (100, "-172 at 100k"),
    ("ddpg", PENDULUM): (20, "-152 at 20k"),
    ("td3", PENDULUM): (20, "-152 at 20k"),
    ("sac", PENDULUM): (20, "-157 at 20k"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", help="Words that a row must have; repeatable.")
    parser.add_argument("--seeds", default="0,1,2,3,4")
    parser.add_argument("--logdir", type=Path, default=Path("runs/scores"))
    args = parser.parse_args()
    wanted = [words.split(",") for words in args.only or [""]]
    tasks = [t for t in TASKS if any(all(w in " ".join(t) for w in words) for words in wanted)]
    sweeps = []
    for agent, env in tasks:
        steps = 1000 * TASKS[agent, env][0]
        options = dict(total_steps=steps, eval_every=steps // 8, checkpoint_every=0, threads=1)
        options |= dict(eval_episodes=20 if env == LANDER else 100, seeds=args.seeds)
        logdir = args.logdir / f"{agent}-{env.removeprefix('lite/')}"
        sweeps.append(tfagents_lite.sweep(agent, env, logdir=logdir, **options))
    page = tfagents_lite.report(sweeps, output=args.logdir / "report", title="Standard tasks")
    with page.with_suffix(".csv").open(encoding="utf-8") as file:
        finals = {
            (r["setting"], r["task"]): r for r in csv.DictReader(file) if r["kind"] == "final"
        }
    table = []
    for task in tasks:
        row = finals[task]
        ours = f"{float(row['iqm']):.0f}"
        if row["low"]:  # One seed has no interval.
            ours += f" ({float(row['low']):.0f} to {float(row['high']):.0f})"
        table.append([task[1], task[0], ours, f"{TASKS[task][0]}k", TASKS[task][1]])
    print_table("Task | Agent | Final return (95% interval) | Steps | Published", table)


if __name__ == "__main__":
    main()
