"""PPO with its automatic preset on mixed actions, masked choices and turn-based games.

    python -m benchmarks.capabilities [--only=tictactoe] [--seeds=0,1,2] [--jobs=2]

Runs are kept in --logdir, and resume.
"""

import argparse
import concurrent.futures
import multiprocessing
import sys
from pathlib import Path

import tfagents_lite as tl
from benchmarks import tasks

GAMES = 1000
# Env: what is measured on it, with the least or the most that passes.
GOALS = {
    "benchmarks.tasks:Orders": {"of the best return": (0.95, 2)},
    "benchmarks.tasks:Jobs": {"of the best return": (0.95, 2)},
    "tictactoe_v3": {"losses to random": (0, 0.0199)},
    "connect_four_v3": {
        "wins against random": (0.95, 1),
        "wins against takes_and_blocks": (0.6, 1),
    },
}


def measure(env: str, seed: int, root: Path) -> dict[str, float]:
    tl.configure(threads=1)
    name = env.rpartition(":")[2]
    run = tl.train("ppo", env, seed=seed, logdir=root / f"{name}-{seed}", progress=False)
    found = {}
    for goal in GOALS[env]:
        count, *_, against = goal.split()
        if against == "return":
            ours, best = (
                tl.evaluate(x, env, episodes=300) for x in (run, getattr(tasks, name).best)
            )
            found[goal] = ours.mean_return / best.mean_return
        else:
            played = tl.evaluate(run, episodes=GAMES, opponent=getattr(tasks, against, against))
            found[goal] = getattr(played, count) / GAMES
    print(env, seed, found, run.summary["steps"], run.summary["seconds"], file=sys.stderr)
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="Parts of envs' names, with commas between.")
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--logdir", type=Path, default=Path("runs/capabilities"))
    args = parser.parse_args()
    envs = [env for env in GOALS if any(part in env for part in args.only.split(","))]
    spawning, failed = multiprocessing.get_context("spawn"), False
    with concurrent.futures.ProcessPoolExecutor(args.jobs, spawning) as pool:
        seeds = list(map(int, args.seeds.split(",")))
        started = {env: [pool.submit(measure, env, s, args.logdir) for s in seeds] for env in envs}
        print("| Task | Share | Goal | By seed |\n|---|---|---|---|")
        for env, futures in started.items():
            for goal, (least, most) in GOALS[env].items():
                shares = [future.result()[goal] for future in futures]
                cells = ", ".join(f"{share:.1%}" for share in shares)
                print(f"| `{env}` | {goal} | {least or most:.0%} | {cells} |", flush=True)
                failed |= not all(least <= share <= most for share in shares)
    return failed


if __name__ == "__main__":
    sys.exit(main())
