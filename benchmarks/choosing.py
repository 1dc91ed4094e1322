"""What agents reach on sets, on graphs and with actions of several parts, and what rows cost.

    python -m benchmarks.choosing [--only=dispatch] [--jobs=2]

Each run is given only its env, `choose` where there is a set, a seed and a budget, and its export
is scored. The `speed` run is timed, so give it an idle machine: --only=speed.
"""

import functools
import tempfile
import time
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

import tfagents_lite as tl
from benchmarks import structured
from benchmarks.ledger import Ledger
from examples import dispatch

SEEDS = (3, 4, 5)
# Each problem's env, and the entry that it chooses from.
PROBLEMS: dict[str, tuple[Any, str]] = {
    "dispatch sequence": (dispatch.Dispatch, "observation"),
    "dispatch slots": (functools.partial(dispatch.Dispatch, slots=64), "jobs"),
    "route": (structured.Route, "observation"),
    "assign": (structured.Assign, ""),
    "recipes": (structured.Recipes, ""),
    "restock": (structured.Restock, ""),
}


class Run(NamedTuple):
    problem: str
    agent: str
    steps: int
    seed: int

    @property
    def label(self) -> str:
        return f"{self.problem} {self.agent} seed{self.seed}"


def runs() -> list[Run]:
    kinds = [
        ("dispatch sequence", "ppo", 1_000_000), ("dispatch slots", "ppo", 1_000_000),
        ("dispatch sequence", "dqn", 100_000), ("route", "ppo", 120_000),
        ("assign", "ppo", 1_500_000), ("recipes", "dqn", 50_000),
    ]  # fmt: skip
    once = [Run("restock", "dqn", 100_000, 0), Run("speed", "ppo", 4_096, 0)]
    return [*(Run(*kind, seed) for kind in kinds for seed in SEEDS), *once]


def scored(run: Run, policy: Any) -> dict[str, float]:
    make = PROBLEMS[run.problem][0]
    if run.problem.startswith("dispatch"):
        slots = make().slots
        return {f"{n} jobs": dispatch.score(policy, jobs=n, slots=slots) for n in (20, 100)}
    if run.problem != "route":
        return {
            "share of the best": structured.mean_return(make(), policy)
            / structured.mean_return(make())
        }
    found = {}
    for env in (make(10), make(20)):
        best = structured.mean_return(env)
        fewest = structured.mean_return(
            env, lambda *_, env=env, **__: env.best_action(by_minutes=False)
        )
        found[f"{env.towns} towns, over the best"] = structured.mean_return(env, policy) / best - 1
        found[f"{env.towns} towns, fewest roads over the best"] = fewest / best - 1
    return found


class FixedRows(gym.Env):
    """Gives `rows` real rows within a `bound`, and takes next to no time itself."""

    def __init__(self, rows: int, bound: int) -> None:
        self.rows = np.random.default_rng(0).random((rows, 3), np.float32)
        self.observation_space = gym.spaces.Sequence(gym.spaces.Box(0, 1, (3,)), stack=True)
        self.action_space = gym.spaces.Discrete(bound)

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        return self.rows, {}

    def step(self, action: Any) -> Any:
        return self.rows, float(self.rows[action, 0]), False, False, {}


def speed(run: Run) -> dict[str, float]:
    """Returns the microseconds that a step of training takes, with its share of the updates."""
    found = {}
    for rows, bound in ((50, 50), (150, 150), (500, 500), (30, 500)):
        env = functools.partial(FixedRows, rows, bound)
        agent = tl.agents.PPO(env, choose="observation", eval_episodes=0)
        agent.fit(1_024, verbose=0)
        start = time.process_time()
        agent.fit(run.steps, verbose=0)
        found[f"{rows} rows of {bound}"] = 1e6 * (time.process_time() - start) / run.steps
    return found


def trained(run: Run) -> dict[str, float]:
    (env, choose), start = PROBLEMS[run.problem], time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        given = {"choose": choose, "seed": run.seed, "total_steps": run.steps, "logdir": folder}
        policy = tl.load_policy(tl.train(run.agent, env, progress=False, **given))
    return {"seconds": time.process_time() - start} | scored(run, policy)


def measure(run: Run) -> dict[str, Any]:
    tl.configure(threads=1)
    found = speed(run) if run.problem == "speed" else trained(run)
    return run._asdict() | {"figures": {name: round(float(x), 4) for name, x in found.items()}}


if __name__ == "__main__":
    (ledger := Ledger("choosing", Run)).fill(runs(), measure, __doc__)
    ledger.print_figures()
