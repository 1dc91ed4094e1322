"""Judges the offline agents and hindsight, and prints the tables.

    python -m benchmarks.offline [--only=mixed,=iql] [--jobs=2] [--again] [--tables]

Agents get the CSV files of `benchmarks.logs`, a seed, and nothing else. Their last weights then
play the env greedily. Tune on seeds from 10 up, and never on these.
"""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tfagents_lite as tl
from benchmarks import logs
from benchmarks.ledger import Ledger
from benchmarks.offline_peer import D3rlpy
from benchmarks.speed import print_table, python_for
from tfagents_lite.settings import registry

AGENTS = {
    "lander": ("bc", "iql", "cql"),
    "hopper": ("bc", "iql", "td3bc"),
    "shop": ("bc", "iql", "cql"),
}
PEERS = {"lander": ("bc", "cql"), "hopper": ("bc", "iql", "td3bc"), "shop": ("bc", "cql")}
# The env, and its budget.
GOALS = {"sac --her": ("PandaReach-v3", 20_000)} | dict.fromkeys(
    ("dqn --her", "dqn"), ("lite/BitFlip-v0", 40_000)
)


class Run(NamedTuple):
    suite: str
    agent: str  # For an estimate, the number of the policy.
    task: str
    seed: int

    @property
    def label(self) -> str:
        return f"{self.suite} ={self.agent} {self.task} seed{self.seed}"


LEDGER = Ledger("offline", Run)


def runs() -> Iterator[Run]:
    for seed in range(3):
        for task, agents in AGENTS.items():
            yield from (Run("mixed", agent, task, seed) for agent in agents)
            yield Run("expert", "bc", task, seed)
            yield from (Run("d3rlpy", agent, task, seed) for agent in PEERS[task])
        yield from (Run("goals", agent, env, seed) for agent, (env, _) in GOALS.items())


def _score(policy: Any, run: Run, explore: bool = False) -> float:
    env, episodes = logs.TASKS[run.task][0], 30 if run.task == "hopper" else 50
    played = tl.evaluate(policy, env, episodes=episodes, seed=1000 + run.seed, explore=explore)
    return round(played.mean_return, 1)


def measure(run: Run, **changes: Any) -> dict[str, Any]:
    tl.configure(threads=1)
    if run.suite == "goals":
        (name, *switches), (env, steps) = run.agent.split(" --"), GOALS[run.agent]
        options = dict.fromkeys(switches, True) | {"total_steps": steps} | changes
        agent: Any = registry.find(name)(env, seed=run.seed, **options)
        curve = agent.fit(verbose=0).history["eval/success_rate"]
        found = {"success": agent.evaluate(seed=1000 + run.seed).success_rate}
        return run._asdict() | found | {"curve": [x for x in curve if x == x]}
    about, folder = logs.record(run.task), logs.ROOT / run.task
    row, path = run._asdict() | {"logs": about}, folder / "mixed"
    path = path / f"{about['best']}.csv" if run.suite == "expert" else path
    agent = registry.find(run.agent)(dataset=path, seed=run.seed, **changes)
    if run.suite != "d3rlpy":
        agent.fit(verbose=0)
        if run.suite == "expert":  # It explored as it logged, so both are scored in both ways.
            expert = folder / f"policy-{about['best']}"
            row["greedy_expert"] = _score(expert, run)
            row["sampled"], row["sampled_expert"] = (_score(x, run, True) for x in (agent, expert))
        return row | {"return": _score(agent, run)}
    # Ours trains again beside it, on the same core and files: logs differ by CPU.
    updates = agent.config.total_steps
    agent.fit(200, verbose=0)
    start = time.process_time()
    agent.fit(1500, verbose=0)
    row["ours"] = round(1500 / (time.process_time() - start))
    agent = type(agent)(dataset=path, seed=run.seed, **changes)
    agent.fit(verbose=0)
    row["our_return"] = _score(agent, run)
    with D3rlpy(python_for("d3rlpy", Path(".venv-peers").absolute()), agent, updates) as peer:
        return row | {"return": _score(peer, run), "speed": round(peer.speed)}


def print_tables(results: dict[Run, dict[str, Any]]) -> None:
    def each(suite: str, agent: str, task: str, name: str = "return") -> list[Any]:
        wanted = (Run(suite, agent, task, seed) for seed in range(3))
        return [results[run][name] for run in wanted if run in results]

    def cell(values: list[float], form: str = ",.0f") -> str:
        listed = ", ".join(format(x, form) for x in values)
        return f"{np.mean(values):{form}} ({listed})" if values else "not run"

    table = []
    for task, agents in AGENTS.items():
        for about in each("mixed", "bc", task, "logs")[:1]:
            best, scores = max(about["returns"]), [each("mixed", a, task) for a in agents]
            start = max(about["mixed"], np.mean(scores[0]))
            figures = (about["mixed"], best, start + max(best - start, 0) / 3)
            table.append([task, *(f"{x:,.0f}" for x in figures), *map(cell, scores)])
    print_table("Logs | Mean | Best policy | To beat | BC | IQL | CQL or TD3+BC", table)
    names = ("greedy_expert", "return", "sampled_expert", "sampled")
    table = [[task, *(cell(each("expert", "bc", task, x)) for x in names)] for task in AGENTS]
    print_table("\nLogs | Expert, greedy | BC, greedy | Expert, sampling | BC, sampling", table)
    names = ("our_return", "return", "ours", "speed")
    table = [
        [task, f"`{agent}`", *(cell(each("d3rlpy", agent, task, name)) for name in names)]
        for task, agents in PEERS.items()
        for agent in agents
    ]
    print_table("\nLogs | Agent | Ours | d3rlpy | Our updates a second | d3rlpy's", table)
    for agent, (env, steps) in GOALS.items():
        print(
            f"\n{agent} on {env} at {steps:,}: {cell(each('goals', agent, env, 'success'), '.0%')}"
        )


if __name__ == "__main__":
    LEDGER.fill(runs(), measure, __doc__)
    print_tables(LEDGER.recorded())
