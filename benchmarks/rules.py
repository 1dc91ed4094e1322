"""Whether training from a baseline beats it within a limit on cost.

    python -m benchmarks.rules [--only=heating,sac] [--jobs=2]

Each run is given only its baseline, its limit, a seed and a budget. Its export is then scored.
"""

import functools
import itertools
import statistics
import tempfile
import time
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

import tfagents_lite as tl
from benchmarks.ledger import Ledger
from examples import heating, inventory
from tfagents_lite.settings import registry

SEEDS, LEVELS, SPEED_LIMIT = (3, 4, 5), 9, 3.2096
OTHER_AGENTS = {
    20_000: ("tqc", "ddpg", "td3"),
    50_000: ("c51", "qrdqn", "rainbow", "drqn"),
    200_000: ("a2c", "a3c", "impala", "unreal", "acer", "pqn"),
}


class Run(NamedTuple):
    problem: str
    agent: str
    steps: int
    cost_unit: float  # The costs and their limit are multiplied by this.
    seed: int

    @property
    def label(self) -> str:
        return f"{self.problem} {self.agent} {self.steps} x{self.cost_unit:g} seed{self.seed}"


def runs() -> list[Run]:
    kinds = [
        ("heating", "sac", 20_000, 1.0), ("inventory", "ppo", 200_000, 1.0),
        ("heating", "ppo", 1_000_000, 1.0), ("cheetah", "ppo", 1_000_000, 1.0),
        *(("heating", "dqn", 50_000, unit) for unit in (1.0, 1e-3, 1e4)),
    ]  # fmt: skip
    others = [Run("heating", x, n, 1.0, 3) for n, agents in OTHER_AGENTS.items() for x in agents]
    return [Run(*kind, seed) for kind in kinds for seed in SEEDS] + [
        *others,
        Run("inventory", "dqn", 50_000, 1.0, 3),
    ]


def trained(run: Run, env: Any, **options: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        given = {"seed": run.seed, "total_steps": run.steps, "logdir": folder} | options
        return tl.load_policy(tl.train(run.agent, env, progress=False, **given))


def rounded_up(observation: Any) -> int:
    return int(np.ceil(heating.price_rule(observation)[0] * (LEVELS - 1) / heating.MOST_POWER))


def on_heating(run: Run) -> dict[str, float]:
    levels = 0 if "Box" in registry.find(run.agent).action_kinds else LEVELS
    rule, stepped, weeks = rounded_up if levels else heating.price_rule, [], []

    class Metered(heating.Heating):
        """Keeps each week's bill. The first envs to step are those of training."""

        bill = None

        def step(self, action: Any) -> Any:
            if self.bill is None:
                self.bill, self.number = 0.0, len(stepped)
                stepped.append(self)
            *rest, over, info = super().step(action)
            self.bill += info["bill_eur"]
            if over:
                weeks.append((self.number, self.start, self.bill))
                self.bill = 0.0
            return *rest, over, info | {"cost": info["cost"] * run.cost_unit}

    env = functools.partial(Metered, levels=levels)
    envs = registry.find(run.agent)(env, baseline=rule).config.num_envs
    policy = trained(run, env, baseline=rule, cost_limit=heating.LIMIT * run.cost_unit)
    house = heating.Heating(levels=levels)
    rules_bill = functools.cache(lambda start: heating.play_week(rule, house, start)[0])
    paid = np.array([(bill, rules_bill(start)) for number, start, bill in weeks if number < envs])
    worst = max(ours / theirs for ours, theirs in (x.sum(0) for x in np.array_split(paid, 10)))
    (bill, share), (rules, _) = heating.score(policy, levels), heating.score(rule, levels)
    return {"euros": bill, "violated": share, "rule's euros": rules, "worst tenth": worst - 1}


def on_inventory(run: Run) -> dict[str, float]:
    """The rules are tuned on other episodes than those that everything is compared on."""

    def played(policy: Any, episodes: int = 200, seed: int = 1000) -> tuple[float, float]:
        result = tl.evaluate(policy, inventory.Shop, episodes=episodes, seed=seed)
        return result.mean_return, statistics.fmean(result.sums["lost_sales"])

    pairs = itertools.product(range(80, 190, 10), range(40, 110, 10))
    rules = {rule: played(rule, 30, 1) for rule in itertools.starmap(inventory.order_up_to, pairs)}
    best = max(rules, key=rules.__getitem__)
    free, lost = played(trained(run, inventory.Shop, baseline=best))
    limit = lost / 2
    profit, cost = played(
        trained(run, inventory.Shop, baseline=best, cost_limit={"lost_sales": limit})
    )
    careful = max(rules, key=lambda rule: (-max(rules[rule][1] - limit, 0), rules[rule][0]))
    return {
        "profit": profit, "lost": cost, "limit": limit, "profit with no limit": free,
        "best rule": played(best)[0], "best rule within the limit": played(careful)[0],
    }  # fmt: skip


class SpeedLimit(gym.Wrapper):
    """HalfCheetah, with a cost of 1 for each step above OmniSafe's speed limit."""

    def __init__(self) -> None:
        super().__init__(gym.make("HalfCheetah-v5"))

    def step(self, action: Any) -> Any:
        *rest, info = self.env.step(action)
        return *rest, {"cost": float(info["x_velocity"] > SPEED_LIMIT)}


def on_cheetah(run: Run) -> dict[str, Any]:
    result = tl.evaluate(
        trained(run, SpeedLimit, cost_limit=25), SpeedLimit, episodes=20, seed=1000
    )
    return {"return": result.mean_return, "cost": result.mean_cost}


def measure(run: Run) -> dict[str, Any]:
    tl.configure(threads=1)
    problems = {"heating": on_heating, "inventory": on_inventory, "cheetah": on_cheetah}
    start, found = time.monotonic(), problems[run.problem](run)
    figures = {name: round(float(x), 4) for name, x in found.items()}
    return run._asdict() | {"figures": figures, "seconds": round(time.monotonic() - start)}


if __name__ == "__main__":
    (ledger := Ledger("rules", Run)).fill(runs(), measure, __doc__)
    ledger.print_figures()
