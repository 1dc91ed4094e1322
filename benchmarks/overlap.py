"""Trains with and without `--overlap`, and prints both speed and learning by steps.

    python -m benchmarks.overlap [--only=speed] [--jobs=2] [--again] [--tables]

For speed, the env is made to wait until it takes as long as the learner does, and the two agents
take turns. Use an idle machine and one job. Scores do not depend on timing, so their envs never
wait. Tune on seeds from 10 up, and never on these.
"""

import itertools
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
SIZES = {"speed": {}, "speed, wide": dict(hidden_sizes=(256, 256), batch_size=256)}


class Run(NamedTuple):
    kind: str  # plain, overlap, or one of SIZES
    agent: str
    seed: int

    @property
    def label(self) -> str:
        return f"{self.kind} {self.agent} seed{self.seed}"


class Waits(gym.Wrapper):
    """As simulators in other processes would: once for each step of the whole batch."""

    seconds, batch, _calls = 0.0, 1, 0

    def step(self, action: Any) -> Any:
        Waits._calls += 1
        if Waits.seconds and Waits._calls % Waits.batch == 0:
            time.sleep(Waits.seconds * Waits.batch)
        return self.env.step(action)


def speed(name: str, changes: dict[str, Any]) -> dict[str, float]:
    env, _, steps = TASKS[name]
    options = dict(total_steps=10**8, eval_episodes=0) | changes
    options |= {} if name == "ppo" else {"warmup_steps": 100}
    plain, overlapped = (
        registry.find(name)(lambda: Waits(gym.make(env)), overlap=on, **options)
        for on in (False, True)
    )
    Waits.batch, runner = plain.config.num_envs, plain._trainer.runners.first
    arrive, learning = runner.unroller.arrive, [0.0]

    def timed_arrive(step: Any, _: bool) -> bool:
        """Never defers the update, so that it is timed apart from the next decision."""
        start, whole = time.perf_counter(), arrive(step)
        learning[0] += whole * (time.perf_counter() - start)
        return whole

    def turn(agent: Any) -> Any:
        """Seconds a step: in all, and the plain agent's in its env and its learner."""
        before = np.array([agent.steps, time.perf_counter(), runner.env_seconds, *learning])
        agent.fit(steps, verbose=0)
        after = [agent.steps, time.perf_counter(), runner.env_seconds, *learning] - before
        return after[1:] / after[0]

    for agent in (plain, overlapped):
        turn(agent)
    runner.unroller.arrive = timed_arrive
    for _ in range(3):
        _, in_env, in_learner = turn(plain)
        Waits.seconds = max(Waits.seconds + in_learner - in_env, 0)
    whole, in_env, in_learner = turn(plain)
    shares = {"env": round(in_env / whole, 2), "learner": round(in_learner / whole, 2)}
    runner.unroller.arrive = arrive
    turns = [(turn(plain)[0], turn(overlapped)[0]) for _ in range(TURNS)]
    whole, both = map(statistics.median, zip(*turns, strict=True))
    return shares | {"plain": round(1 / whole), "overlap": round(1 / both)}


def measure(run: Run) -> dict[str, Any]:
    tl.configure(threads=1)
    if run.kind in SIZES:
        return run._asdict() | speed(run.agent, SIZES[run.kind])
    env, steps, _ = TASKS[run.agent]
    options = dict(seed=run.seed, total_steps=steps, eval_episodes=0, overlap=run.kind == "overlap")
    agent: Any = registry.find(run.agent)(env, **options)
    curve = agent.fit(verbose=0).history["episode/return"]
    final = agent.evaluate(episodes=30, seed=1000 + run.seed).mean_return
    return run._asdict() | {"training": round(np.nanmean(curve), 1), "return": round(final, 1)}


LEDGER = Ledger("overlap", Run)
RUNS = [Run(kind, agent, 0) for kind in SIZES for agent in TASKS]
RUNS += [Run(kind, a, seed) for kind in ("plain", "overlap") for a in TASKS for seed in range(3)]

if __name__ == "__main__":
    LEDGER.fill(RUNS, measure, __doc__)
    rows = sorted(LEDGER.recorded().items())
    table = [
        [run.label, f"{x['env']:.0%}", f"{x['learner']:.0%}", f"{x['overlap'] / x['plain']:.2f}x"]
        for run, x in rows
        if run.kind in SIZES
    ]
    print_table("Run | Env | Learner | Speed with the flag", table)
    table = [[f"`{agent}`, {env}, {steps // 1000}k"] for agent, (env, steps, _) in TASKS.items()]
    for line, agent in zip(table, TASKS, strict=True):
        for name, kind in itertools.product(("training", "return"), ("plain", "overlap")):
            line.append(", ".join(f"{x[name]:.0f}" for run, x in rows if run[:2] == (kind, agent)))
    print_table("\nRun | Training | Overlapped | Final | Overlapped", table)
