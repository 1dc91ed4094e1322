"""Records the logs that `benchmarks.offline` learns from, into `runs/logs`.

    python -m benchmarks.logs [TASK ...]

For each task PPO trains once, and six of its policies are kept along the way. Each then explores
for the same number of steps. The mixed logs hold all six, and the expert's only the best. They are
CSV, so nothing but the numbers tells of the env.
"""

import json
import math
import sys
from pathlib import Path
from typing import Any

import numpy as np

import tfagents_lite as tl

ROOT = Path("runs/logs")
SEED, STEPS_EACH, GAMMA = 100, 25_000, 0.99
# The env, and thousands of steps at which a policy is kept.
TASKS = {
    "lander": ("LunarLander-v3", (10, 25, 50, 100, 200, 400)),
    "hopper": ("Hopper-v5", (20, 50, 100, 150, 250, 500)),
    "shop": ("examples.inventory:Shop", (1, 8, 12, 16, 32, 100)),
}


def record(task: str) -> dict[str, Any]:
    """Returns each policy's exploring `returns`, and the `best`."""
    (env, marks), folder = TASKS[task], ROOT / task
    if (about := folder / "about.json").exists():
        return json.loads(about.read_text())
    agent = tl.agents.PPO(env, seed=SEED, total_steps=1000 * marks[-1], eval_episodes=0)
    found: dict[str, Any] = {"returns": []}
    for i, mark in enumerate(marks):
        agent.fit(1000 * mark - agent.steps, verbose=0)
        run = agent.save(folder / f"policy-{i}")
        tl.export(run)
        episodes = math.ceil(STEPS_EACH / agent.evaluate(episodes=16, explore=True).mean_length)
        path = folder / "mixed" / f"{i}.csv"
        tl.record(run, path, episodes=episodes, explore=True, seed=i, overwrite=True)
        found["returns"].append(round(float(tl.datasets.load(path).returns.mean()), 1))
    found["best"] = int(np.argmax(found["returns"]))
    found["mixed"] = round(float(tl.datasets.load(folder / "mixed").returns.mean()), 1)
    about.write_text(json.dumps(found))
    return found


if __name__ == "__main__":
    tl.configure(threads=1)
    for name in sys.argv[1:] or TASKS:
        print(name, record(name), flush=True)
