"""What MPC reaches in a few thousand steps, and the steps that a model-free agent needs.

    python -m benchmarks.planning [--only=heating] [--jobs=2]

Each run is given only its problem, a seed and a budget, and its export is scored on fresh episodes.
A model-free agent trains afresh with larger and larger budgets, until it reaches the goal.
"""

import json
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tfagents_lite as tl
from benchmarks.ledger import Ledger
from examples import heating

SEEDS, LOGGED_NOISE = (0, 1, 2), 0.8  # The noise on the rule's actions in the logs is in kW.
BUDGETS = (2_000, 3_000, 5_000, 7_000, 10_000, 15_000, 20_000, 30_000, 50_000)


class Task(NamedTuple):
    steps: int
    goal: float
    episodes: int
    rival: str


TASKS = {
    "Pendulum-v1": Task(2_000, -200, 50, "tqc"),
    "CartPole-v1": Task(3_000, 475, 20, "dqn"),
    "shop": Task(5_000, 17_616, 100, "dqn"),  # The best order-up-to rule in `benchmarks.rules`.
}


class Run(NamedTuple):
    problem: str
    agent: str
    seed: int

    @property
    def label(self) -> str:
        return f"{self.problem} {self.agent} seed{self.seed}"


def runs() -> list[Run]:
    kinds = [(problem, "mpc") for problem in ("heating", "logs", *TASKS)]
    kinds += [(name, task.rival) for name, task in TASKS.items()]
    return [Run(*kind, seed) for kind in kinds for seed in SEEDS]


def trained(run: Run, folder: str, env: Any = None, **options: Any) -> tuple[Any, float]:
    """Returns the run, and the CPU seconds that it took with its evaluations and export."""
    start, given = time.process_time(), {"seed": run.seed, "logdir": Path(folder, "run")} | options
    return tl.train(run.agent, env, progress=False, **given), time.process_time() - start


def logs_of_the_rule(seed: int, path: Path) -> Path:
    """Records 59 weeks, which are 9,912 steps, as a CSV file that does not describe its spaces."""
    noise = np.random.default_rng(seed)

    def noisy(observation: Any) -> Any:
        power = heating.price_rule(observation) + noise.normal(0, LOGGED_NOISE)
        return np.clip(power, 0, heating.MOST_POWER)

    return tl.record(noisy, path, heating.Heating, episodes=59, seed=seed)


def on_heating(run: Run) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        given: dict[str, Any] = {"env": heating.Heating, "baseline": heating.price_rule}
        if run.problem == "logs":
            given = {"dataset": logs_of_the_rule(run.seed, Path(folder, "logs.csv"))}
        result, seconds = trained(run, folder, cost_limit=heating.LIMIT, **given)
        policy, times = tl.load_policy(result), []

    def timed(observation: Any) -> Any:
        start, action = time.process_time(), policy(observation)
        times.append(time.process_time() - start)
        return action

    bill, share = heating.score(timed)
    return {"euros": bill, "violated": share, "seconds": seconds, "ms": 1e3 * np.median(times)}


def on_task(run: Run) -> dict[str, float]:
    task, env = TASKS[run.problem], {"env_kwargs": json.dumps({"name": run.problem})}
    for steps in [task.steps] if run.agent == "mpc" else BUDGETS:
        with tempfile.TemporaryDirectory() as folder:
            given = env | {"total_steps": steps}
            result, seconds = trained(run, folder, "benchmarks.anonymous:task", **given)
            score = tl.evaluate(result, episodes=task.episodes, seed=1000).mean_return
        if score >= task.goal:
            break
    return {"steps": steps, "return": score, "seconds": seconds}


def measure(run: Run) -> dict[str, Any]:
    tl.configure(threads=1)
    found = on_task(run) if run.problem in TASKS else on_heating(run)
    return run._asdict() | {"figures": {name: round(float(x), 4) for name, x in found.items()}}


if __name__ == "__main__":
    (ledger := Ledger("planning", Run)).fill(runs(), measure, __doc__)
    ledger.print_figures()
