"""How often the interval of a gain that is estimated from logs covers the true gain.

    python -m benchmarks.estimates [--only=tabular] [--jobs=2]

Each run makes ten logs, and estimates one policy's gain from each with the default settings. For
episodes, the logs are of a rule with some random actions, and the policy is about a fifth better.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import poisson

import tfagents_lite as tl
from benchmarks.ledger import Ledger
from examples import inventory, offers

LOGS_PER_RUN, GAMMA, RANDOM_SHARE = 10, 0.99, 0.2
FIRST_SEEDS = {"offers": 1_000, "offers unlogged": 1_000}  # Lower ones shaped that interval.
RUNS = {"offers": 20, "offers unlogged": 4, "tabular": 4, "inventory": 4}


class Run(NamedTuple):
    problem: str
    seed: int

    @property
    def label(self) -> str:
        return f"{self.problem} seed{self.seed}"


class Process(NamedTuple):
    """A Markov decision process whose values can be solved for."""

    moves: np.ndarray  # [states, actions, states]
    pay: np.ndarray  # [states, actions]
    start: int

    def value(self, actions: np.ndarray, random_share: float = 0.0) -> float:
        count = self.pay.shape[1]
        chances = (1 - random_share) * np.eye(count)[actions] + random_share / count
        moves = np.einsum("sa,sat->st", chances, self.moves)
        each = np.linalg.solve(np.eye(len(moves)) - GAMMA * moves, (chances * self.pay).sum(1))
        return float(each[self.start])


class Case(NamedTuple):
    logs: Callable[[int], Any]  # From a seed.
    policy: Callable[[Any], int]
    gain: float
    logged_value: float


def _a_fifth_better(
    process: Process, rule: np.ndarray, others: list[Any]
) -> tuple[int, float, float]:
    """Returns which of the `others` is nearest 20% above the logs, its gain, and their value."""
    logged = process.value(rule, RANDOM_SHARE)
    gains = np.array([process.value(actions) - logged for actions in others])
    nearest = int(np.abs(gains / logged - 0.2).argmin())
    return nearest, gains[nearest], logged


def tabular() -> Case:
    """Eight states and three actions, with noisy rewards. A log has 300 episodes of 20 steps."""
    random = np.random.default_rng(2)
    process = Process(random.dirichlet(np.full(8, 0.3), (8, 3)), random.uniform(0, 100, (8, 3)), 0)
    rule, others = random.integers(3, size=8), list(random.integers(3, size=(200, 8)))
    nearest, *truth = _a_fifth_better(process, rule, others)

    def logs(seed: int) -> Any:
        random, rows = np.random.default_rng(seed), []
        for episode, step in itertools.product(range(300), range(20)):
            at = rows[-1][-1] if step else 0
            action = random.integers(3) if random.random() < RANDOM_SHARE else rule[at]
            reward = process.pay[at, action] + random.normal(0, 30)
            rows.append(
                (episode, at, action, reward, random.choice(8, p=process.moves[at, action]))
            )
        names = "episode", "observation", "action", "reward", "next_observation"
        columns = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
        return tl.datasets.load(columns, observation_space="Discrete(8)")

    return Case(logs, lambda at: others[nearest][at], *truth)


def shop() -> Case:
    """The inventory example. A log has 200 episodes of 56 days."""
    states = list(itertools.product(range(7), range(inventory.SHELF + 1)))
    moves, pay, demand = (
        np.zeros((len(states), 7, len(states))),
        np.zeros((len(states), 7)),
        np.arange(120),
    )
    for (i, (day, stock)), cases in itertools.product(enumerate(states), range(7)):
        chances, sold, ordered = (
            poisson.pmf(demand, inventory.DEMAND[day]),
            demand.clip(max=stock),
            inventory.CASE * cases,
        )
        costs = (
            inventory.COST * ordered + inventory.DELIVERY * (cases > 0) + inventory.HOLDING * stock
        )
        pay[i, cases] = inventory.PRICE * chances @ sold - costs
        following = (stock - sold + ordered).clip(max=inventory.SHELF)
        np.add.at(moves[i, cases], (day + 1) % 7 * (inventory.SHELF + 1) + following, chances)

    def table(policy: Any) -> np.ndarray:
        return np.array([policy({"stock": [stock]}) for _, stock in states])

    rule = inventory.order_up_to(120, 40)
    others = [inventory.order_up_to(*x) for x in itertools.product((100, 120), (40, 50, 60, 70))]
    nearest, *truth = _a_fifth_better(
        Process(moves, pay, 40), table(rule), list(map(table, others))
    )

    def logs(seed: int) -> Any:
        random, env, rows = np.random.default_rng(seed), inventory.Shop(), []
        for episode in range(200):
            seen = env.reset(seed=int(random.integers(2**31)))[0]
            for _ in range(56):
                action = random.integers(7) if random.random() < RANDOM_SHARE else rule(seen)
                after, reward, *_ = env.step(action)
                rows.append((episode, action, reward, *seen.values(), *after.values()))
                seen = after
        entries = [f"{x}observation_{name}" for x in ("", "next_") for name in seen]
        names = "episode", "action", "reward", *entries
        columns = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
        return tl.datasets.load(columns, observation_space=env.observation_space)

    return Case(logs, others[nearest], *truth)


def _by_segment(rows: np.ndarray) -> Any:
    """A fixed policy for the offers: a bundle for big spenders, and else by age."""
    return np.where(rows[..., 1] > 250, 4, np.where(rows[..., 0] < 40, 1, 3))


def visits(with_propensities: bool) -> Case:
    """The offers example. A log has 5,000 visits."""

    def logs(seed: int) -> Any:
        frame = offers.logs(5_000, seed)
        frame = frame if with_propensities else frame.drop(columns="propensity")
        return tl.datasets.load(frame, offers.COLUMNS | {"one_step": True})

    return Case(logs, _by_segment, offers.true_gain(_by_segment), np.nan)


CASES = {
    "offers": functools.partial(visits, True), "offers unlogged": functools.partial(visits, False),
    "tabular": tabular, "inventory": shop,
}  # fmt: skip


def measure(run: Run) -> dict[str, Any]:
    tl.configure(threads=1)
    case, first = CASES[run.problem](), FIRST_SEEDS.get(run.problem, 0) + LOGS_PER_RUN * run.seed
    seeds = range(first, first + LOGS_PER_RUN)
    found = [tl.evaluate(case.policy, dataset=case.logs(seed)) for seed in seeds]
    intervals = [np.round([*x.gain_interval, *x.ips_interval], 3).tolist() for x in found]
    return run._asdict() | {
        "gain": case.gain,
        "share": case.gain / case.logged_value,
        "intervals": intervals,
    }


if __name__ == "__main__":
    ledger = Ledger("estimates", Run)
    ledger.fill(
        [Run(name, i) for name, count in RUNS.items() for i in range(count)], measure, __doc__
    )
    for name, group in itertools.groupby(sorted(ledger.recorded().items()), lambda x: x[0].problem):
        rows = [row for _, row in group]
        low, high, ips_low, ips_high = np.vstack([row["intervals"] for row in rows]).T
        gain = rows[0]["gain"]
        print(
            f"{name}: the true gain is {gain:.4g} ({rows[0]['share']:.1%}). Of {len(low)} "
            f"intervals, {np.sum((low <= gain) & (gain <= high))} cover it, {np.sum(low > 0)} are "
            f"above 0 and {np.isnan(low).sum()} are withheld. Their mean width is "
            f"{np.nanmean(high - low):.4g}; {np.sum(high - low < ips_high - ips_low)} are narrower "
            f"than IPS's, whose mean is {np.nanmean(ips_high - ips_low):.4g}."
        )
