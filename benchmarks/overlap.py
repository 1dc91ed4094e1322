"""Trains with and without `--overlap`, and prints both speed and learning by steps.

    python -m benchmarks.overlap [--only=speed] [--jobs=2] [--again] [--tables]

For speed, the env is made to wait until it takes as long as the learner does, and the two agents
take turns. Use an idle machine and one job. Scores do not depend on timing, so their envs never
wait. Tune on seeds from 10 up, and never on these.
"""

import statistics
import time
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

import tfagents_lite as tl
from benchmarks.ledger import Ledger
from benchmarks.speed import print_table
from tfagents_lite.settings import registry

# The env, the budget, and the steps in a timed turn.
TASKS = {
    "ppo": ("LunarLander-v3", 200_000, 8192),
    "dqn": ("CartPole-v1", 30_000, 1000),
    "sac": ("Pendulum-v1", 10_000, 200),
}
TURNS = 5


class Run(NamedTuple):
    kind: str  # speed, plain or overlap
    agent: str
    seed: int

    @property
    def label(self) -> str:
        return f"{self.kind} {self.agent} seed{self.seed}"


class Waits(gym.Wrapper):
    """As a simulator in another process would. Short waits are saved up, for sleep is coarse."""

    seconds, _owed = 0.0, 0.0

    def step(self, action: Any) -> Any:
        Waits._owed += Waits.seconds
        if Waits._owed > 1e-3:
            start = time.perf_counter()
            time.sleep(Waits._owed)
            Waits._owed -= time.perf_counter() - start
        return self.env.step(action)


def speed(name: str) -> dict[str, float]:
    env, _, steps = TASKS[name]
    options = dict(total_steps=10**8, eval_episodes=0) | (
        {} if name == "ppo" else {"warmup_steps": 100}
    )
    plain, overlapped = (
        registry.find(name)(lambda: Waits(gym.make(env)), overlap=on, **options)
        for on in (False, True)
    )

    def turn(agent: Any) -> tuple[float, float]:
        """Seconds a step: in all, and in the env."""
        actor = agent._session.learner.actors[0]
        before = np.array([agent.steps, time.perf_counter(), actor.env_seconds])
        agent.fit(steps, verbose=0)
        taken, *seconds = [agent.steps, time.perf_counter(), actor.env_seconds] - before
        return seconds[0] / taken, seconds[1] / taken

    for agent in (plain, overlapped):
        turn(agent)
    for _ in range(2):
        whole, in_env = turn(plain)
        Waits.seconds = max(Waits.seconds + whole - 2 * in_env, 0)
    turns = [(*turn(plain), turn(overlapped)[0]) for _ in range(TURNS)]
    whole, in_env, both = map(statistics.median, zip(*turns, strict=True))
    return {
        "share": round(in_env / whole, 2),
        "plain": round(1 / whole),
        "overlap": round(1 / both),
    }


def measure(run: Run) -> dict[str, Any]:
    tl.configure(threads=1)
    if run.kind == "speed":
        return run._asdict() | speed(run.agent)
    env, steps, _ = TASKS[run.agent]
    options = dict(seed=run.seed, total_steps=steps, eval_episodes=0, overlap=run.kind == "overlap")
    agent: Any = registry.find(run.agent)(env, **options)
    curve = agent.fit(verbose=0).history["episode/return"]
    final = agent.evaluate(episodes=30, seed=1000 + run.seed).mean_return
    return run._asdict() | {"training": round(np.nanmean(curve), 1), "return": round(final, 1)}


LEDGER = Ledger("overlap", Run)
RUNS = [Run("speed", agent, 0) for agent in TASKS]
RUNS += [Run(kind, a, seed) for kind in ("plain", "overlap") for a in TASKS for seed in range(3)]

if __name__ == "__main__":
    LEDGER.fill(RUNS, measure, __doc__)
    rows, table = LEDGER.recorded(), []
    for agent, (env, steps, _) in TASKS.items():
        timed = rows.get(Run("speed", agent, 0))
        ratio = f"{timed['overlap'] / timed['plain']:.2f}x at {timed['share']:.0%}" if timed else ""
        table.append([f"`{agent}`, {env}, {steps // 1000}k", ratio])
        for name in ("training", "return"):
            for kind in ("plain", "overlap"):
                found = (row[name] for run, row in sorted(rows.items()) if run[:2] == (kind, agent))
                table[-1].append(", ".join(f"{x:.0f}" for x in found))
    print_table(
        "Run | Speed, at the env's share | Training | Overlapped | Final | Overlapped",
        table,
    )
