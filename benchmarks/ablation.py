"""Tests UNREAL's claim in ViZDoom, beside the same agent without its auxiliary tasks.

    python -m benchmarks.ablation [--only=Health,seed=0] [--jobs=2] [--again] [--tables]

Runs are made as `benchmarks.pixels` makes them, and kept in `results/ablation.jsonl`. It prints the
table, and draws `docs/ablation.png`. Tune on seeds from 10 up, and never on these.
"""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

import tfagents_lite as tl
from benchmarks import pixels
from benchmarks.ledger import Ledger
from benchmarks.pixels import POINTS, Run

HEALTH, HOME = "VizdoomHealthGathering-v1", "VizdoomMyWayHome-v1"
PLAIN = "unreal --nopixel_control --novalue_replay --noreward_prediction"
# For each env, the settings that are compared: first the plain agent, and then the full one.
NAMES = {
    HEALTH: {PLAIN: "No auxiliary task", "unreal": "UNREAL"},
    HOME: {  # Its rewards are rare, so the exploration bonus starts unless it is turned off.
        f"{PLAIN} --curiosity=0": "Neither",
        "unreal": "Both",
        "unreal --curiosity=0": "The auxiliary tasks",
        PLAIN: "The exploration bonus",
    },
}
RUNS = [
    *(Run(agent, HEALTH, 150_000, seed) for agent in NAMES[HEALTH] for seed in range(3)),
    *(Run(agent, HOME, 1_000_000, 0) for agent in NAMES[HOME]),
    Run("unreal", HOME, 1_000_000, 1),
]
FINAL_POINTS = 4  # The last fifth of a run.


def measure(run: Run) -> dict[str, Any]:
    if run.env == HEALTH:
        small_screen = '--env_kwargs={"screen_resolution": "RES_160X120"}'  # It is shrunk further.
        return pixels.measure(run, small_screen, "--eval_episodes=0")
    row = pixels.measure(run)
    returns = tl.evaluate(run.folder, episodes=100, seed=2000).returns
    return row | {"export_reaches_goal": float(np.mean(np.array(returns) > 0))}


def report(recorded: dict[Run, dict[str, Any]]) -> None:
    envs = sorted({run.env for run in recorded})
    figure = Figure((6 * len(envs), 3.8), layout="constrained")
    for env, axes in zip(envs, figure.subplots(1, len(envs), squeeze=False)[0], strict=True):
        print(f"\n{env}\n| Agent | Final by seed | Reaches the plain final | Greedy |")
        goal, (plain, full, *_) = None, NAMES[env]
        for colour, (agent, name) in enumerate(NAMES[env].items()):
            rows = [row for run, row in sorted(recorded.items()) if run[:2] == (agent, env)]
            if not rows:
                continue
            curves = np.array([row["curve"] for row in rows], float)
            if env == HOME:  # Only one setting has a second seed, so the chart has the first.
                print(name, "reaches the goal in", [row["export_reaches_goal"] for row in rows])
                curves = curves[:1]
            steps = np.arange(1, POINTS + 1) * rows[0]["steps"] / POINTS / 1000
            finals, mean = np.nanmean(curves[:, -FINAL_POINTS:], 1), np.nanmean(curves, 0)
            goal = finals.mean() if agent == plain else goal
            reached = f"{steps[mean >= goal][0]:.0f}k" if goal and any(mean >= goal) else "never"
            each = ", ".join(f"{x:.4g}" for x in finals)
            greedy = np.mean([row["return"] for row in rows])
            cells = name, f"{finals.mean():.4g} ({each})", reached, f"{greedy:.4g}"
            print("", *cells, "", sep=" | ")
            main = agent in (plain, full)
            axes.plot(steps, mean, f"C{colour}", label=name, linewidth=2.5 if main else 1)
            if main:
                span = np.nanmin(curves, 0), np.nanmax(curves, 0)
                axes.fill_between(steps, *span, color=f"C{colour}", alpha=0.15, linewidth=0)
        axes.set(title=env, xlabel="Thousands of steps", ylabel="Return")
        axes.legend(frameon=False, fontsize=8, loc="lower right" if env == HEALTH else "upper left")
    figure.savefig("docs/ablation.png", dpi=90)


LEDGER = Ledger("ablation", Run)

if __name__ == "__main__":
    LEDGER.fill(RUNS, measure, __doc__)
    report(LEDGER.recorded())
