"""What the bandit wins from logs, its regret online beside other libraries', and ten million rows.

    python -m benchmarks.bandits [--only=logs] [--jobs=2]

The bandit has its default settings, and each peer those of its library.
"""

import resource
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

import tfagents_lite as tl
from benchmarks import bandit_streams
from benchmarks.ledger import Ledger
from examples import offers

SEEDS, STREAMS = range(5), ("offers", "digits", "ImageSegments")


class Run(NamedTuple):
    suite: str
    problem: str
    seed: int

    @property
    def label(self) -> str:
        return f"{self.suite} {self.problem} seed{self.seed}"


def runs() -> list[Run]:
    kinds = [
        ("logs", "40000"),
        ("logs", "4000"),
        *((x, y) for x in ("online", "peers") for y in STREAMS),
    ]
    return [*(Run(*kind, seed) for kind in kinds for seed in SEEDS), Run("size", "10000000", 0)]


def from_logs(run: Run) -> dict[str, float]:
    agent = tl.agents.Bandit(
        dataset=offers.logs(int(run.problem), run.seed), columns=offers.COLUMNS
    )
    agent.fit(verbose=0)
    return {"share of the oracle's gain": offers.true_gain(agent.predict) / offers.true_gain()}


def online(run: Run) -> dict[str, float]:
    rounds, taken = bandit_streams.stream(run.problem, run.seed), []
    contexts = gym.spaces.Box(-np.inf, np.inf, rounds.contexts.shape[1:])
    arms = gym.spaces.Discrete(rounds.rewards.shape[1])
    agent = tl.agents.Bandit(observation_space=contexts, action_space=arms, seed=run.seed)
    for context, rewards in zip(rounds.contexts, rounds.rewards, strict=True):
        taken.append(agent.act(context))
        agent.observe(context, rewards[taken[-1]])
    return {"regret": rounds.regret(taken)}


def peers(run: Run) -> dict[str, float]:
    rounds = bandit_streams.stream(run.problem, run.seed)
    return {x: bandit_streams.peers_regret(x, rounds, run.seed) for x in bandit_streams.PEERS}


def size(run: Run) -> dict[str, float]:
    """Trains on a CSV file and evaluates on its held-out rows. Writing the file is not timed."""
    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder, "visits.csv")).open("w") as file:
            for part in range(int(run.problem) // 500_000):
                offers.logs(500_000, part).to_csv(file, header=not part, index=False)
        start, given = time.monotonic(), {"dataset": path, "columns": offers.COLUMNS}
        estimate = tl.evaluate(
            trained := tl.train("bandit", logdir=Path(folder, "run"), progress=False, **given)
        )
        seconds, peak = time.monotonic() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        truth = offers.true_gain(tl.load_policy(trained))
    return {
        "wall seconds": seconds,
        "GB": peak * 1024 / 1e9,
        "gain": estimate.gain,
        "true gain": truth,
    }


def measure(run: Run) -> dict[str, Any]:
    tl.configure(threads=1)
    start, suites = (
        time.process_time(),
        {"logs": from_logs, "online": online, "peers": peers, "size": size},
    )
    found = suites[run.suite](run) | {"seconds": time.process_time() - start}
    return run._asdict() | {"figures": {name: round(float(x), 3) for name, x in found.items()}}


if __name__ == "__main__":
    (ledger := Ledger("bandits", Run)).fill(runs(), measure, __doc__)
    ledger.print_figures()
