"""The runs that `benchmarks.defaults` makes, the figures that they are held to, and its tables."""

import collections
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from benchmarks.speed import print_table
from tfagents_lite.experiments.curves import estimate

CART, ACROBOT, CAR, PENDULUM = (
    f"lite/{name}" for name in ("CartPole-v1", "Acrobot-v1", "MountainCar-v0", "Pendulum-v1")
)
LANDER, CHEETAH, HOPPER = "LunarLander-v3", "HalfCheetah-v5", "Hopper-v5"
BREAKOUT, INVADERS = "MinAtar/Breakout-v0", "MinAtar/SpaceInvaders-v0"

# Thousands of steps here, which are never more than theirs; then the RL Baselines3 Zoo's score and
# steps. ACER's are from the Zoo's predecessor.
CLASSIC = {
    "a2c": {CART: (500, 500, 500), ACROBOT: (500, -83, 500), CAR: (1000, -111, 1000),
            LANDER: (200, 156, 200), PENDULUM: (1000, -163, 1000)},
    "ppo": {CART: (100, 500, 100), ACROBOT: (1000, -74, 1000), CAR: (1000, -110, 1000),
            LANDER: (500, 242, 1000), PENDULUM: (100, -172, 100)},
    "acer": {CART: (100, 499, 500), ACROBOT: (200, -91, 500), LANDER: (300, 185, 1000)},
    "dqn": {CART: (50, 500, 50), ACROBOT: (100, -77, 100), CAR: (120, -101, 120),
            LANDER: (100, 154, 100)},
    "qrdqn": {CART: (50, 500, 50), ACROBOT: (100, -69, 100), CAR: (120, -106, 120),
              LANDER: (100, 70, 100)},
    "ddpg": {PENDULUM: (20, -152, 20)},
    "td3": {PENDULUM: (20, -152, 20)},
    "sac": {PENDULUM: (20, -157, 20)},
}  # fmt: skip
# Agent, thousands of steps, and tasks.
OTHERS = {
    "mujoco": [
        ("sac", 50, (CHEETAH, HOPPER)),
        *((agent, 100, (CHEETAH, HOPPER)) for agent in ("td3", "tqc")),
        ("ppo", 1000, (CHEETAH, HOPPER)),
    ],
    "minatar": [(agent, 1000, (BREAKOUT, INVADERS)) for agent in ("dqn", "ppo", "pqn")],
}
# They have no published score. Thousands of steps.
DISTRIBUTIONAL = {agent: {CART: 50, ACROBOT: 100} for agent in ("c51", "rainbow")}
# Thousands of steps on `tasks.Cue`, for the agents with a replay; and its noisy inputs and rewards.
NOISE = dict.fromkeys(
    ("dqn", "c51", "qrdqn", "rainbow", "drqn", "acer", "ddpg", "td3", "sac", "tqc"), 30
) | {"unreal": 300}
NOISES = ((4, 0.0), (30, 1.0))
MEMORY = {"sac --recurrent": 20, "sac": 20}
# Thousands of steps, on CartPole or Pendulum and on the inventory example.
UNITS = {
    **dict.fromkeys(("a2c", "a3c", "unreal", "pqn"), (200, 100)),
    "ppo": (50, 50),
    "acer": (50, 200),
    **dict.fromkeys(("dqn", "c51", "qrdqn", "rainbow", "drqn"), (30, 20)),
    **dict.fromkeys(("ddpg", "td3", "tqc"), (12, 15)),
    "sac": (12, 30),
}
CONTINUOUS = ("ddpg", "td3", "sac", "tqc")
PAYS = (1, 1e-4, 1e5)
# Mean returns of uniformly random actions, over 300 episodes.
RANDOM = {CART: 23.3, PENDULUM: -1241, "shop": -53_175, "shop-box": -54_637}


class Run(NamedTuple):
    suite: str
    agent: str
    task: str  # The arguments of `anonymous.task`, as JSON.
    steps: int
    seed: int

    @property
    def label(self) -> str:
        return f"{self.suite} ={self.agent} {self.task} seed{self.seed}"


def episodes(name: str) -> int:
    return 10 if name in (CHEETAH, HOPPER) else 30 if name == LANDER else 100


def _seeds(suite: str, agent: str, thousands: int, count: int = 3, **task: Any) -> list[Run]:
    return [Run(suite, agent, json.dumps(task), 1000 * thousands, seed) for seed in range(count)]


def _in_units(agent: str, name: str, thousands: int, pay: float) -> list[Run]:
    """Each seed, at each scale of reward, has its own factors and offsets."""
    plain = _seeds("units", agent, thousands, name=name)
    if pay == 1:
        return plain
    tasks = ({"name": name, "units": run.seed + 3 * (pay > 1), "pay": pay} for run in plain)
    return [run._replace(task=json.dumps(task)) for run, task in zip(plain, tasks, strict=True)]


def _in_noise(agent: str, inputs: int, reward: float) -> list[Run]:
    task = dict(name="Cue", noisy_inputs=inputs, reward_noise=reward, box=agent in CONTINUOUS)
    return _seeds("noise", agent, NOISE[agent], **task)


def _unit_tasks(agent: str) -> Iterator[tuple[str, int]]:
    names = (PENDULUM, "shop-box") if agent in CONTINUOUS else (CART, "shop")
    return zip(names, UNITS[agent], strict=True)


def runs() -> Iterator[Run]:
    for agent, tasks in CLASSIC.items():
        for name, (steps, *_) in tasks.items():
            yield from _seeds("classic", agent, steps, 5, name=name)
    for suite, rows in OTHERS.items():
        for agent, steps, names in rows:
            for name in names:
                yield from _seeds(suite, agent, steps, name=name)
    for agent, budgets in DISTRIBUTIONAL.items():
        for name, steps in budgets.items():
            yield from _seeds("classic", agent, steps, name=name)
    for agent in NOISE:
        for noise in NOISES:
            yield from _in_noise(agent, *noise)
    for agent, steps in MEMORY.items():
        yield from _seeds("memory", agent, steps, name=PENDULUM, keep=2)
    for agent in UNITS:
        for name, steps in _unit_tasks(agent):
            for pay in PAYS:
                yield from _in_units(agent, name, steps, pay)


def _short(steps: int) -> str:
    return f"{steps // 1000}M" if steps % 1000 == 0 else f"{steps}k"


def print_tables(results: dict[Run, dict[str, Any]]) -> None:
    def returns(wanted: list[Run]) -> Any:
        return np.array([results[run]["return"] for run in wanted if run in results])

    def by_seed(wanted: list[Run]) -> str:
        x = returns(wanted)
        digits = int(len(x) and abs(x.mean()) < 100)
        each = ", ".join(f"{one:,.{digits}f}" for one in x)
        return f"{x.mean():,.{digits}f} ({each})" if len(x) else "not run"

    table, matched, columns = [], 0, (CART, ACROBOT, CAR, LANDER, PENDULUM)
    for agent, tasks in CLASSIC.items():
        cells = dict.fromkeys(columns, "")
        for name, (steps, published, theirs) in tasks.items():
            if len(x := returns(_seeds("classic", agent, steps, 5, name=name))) == 5:
                middle, low, high = np.round(estimate(x))
                mark, matched = "*" if published <= high else "**", matched + (published <= high)
                interval = f" ({low:.0f} to {high:.0f})" * bool(low < high)
                cells[name] = f"{middle:.0f}{interval} at {_short(steps)}<br>"
                cells[name] += f"{mark}{published} at {_short(theirs)}{mark}"
        table.append([f"`{agent}`", *cells.values()])
    print_table("Agent | CartPole | Acrobot | MountainCar | LunarLander | Pendulum", table)
    print(f"\n{matched} of {sum(map(len, CLASSIC.values()))} published scores are matched.\n")

    table = [
        [f"`{agent}`", *(by_seed(_seeds("classic", agent, n, name=x)) for x, n in tasks.items())]
        for agent, tasks in DISTRIBUTIONAL.items()
    ]
    print_table("Agent | CartPole at 50k | Acrobot at 100k", table)
    table = [[f"`{agent}`", *(by_seed(_in_noise(agent, *x)) for x in NOISES)] for agent in NOISE]
    print_table("Agent | 4 noisy inputs | 30, and noisy rewards", table)

    for suite, rows in OTHERS.items():
        table = [
            [
                f"`{agent}`",
                _short(steps),
                *(by_seed(_seeds(suite, agent, steps, name=n)) for n in names),
            ]
            for agent, steps, names in rows
        ]
        print_table(" | ".join(["Agent | Steps", *rows[0][2]]), table)
        print()
    for agent, steps in MEMORY.items():
        print(f"{agent}: {by_seed(_seeds('memory', agent, steps, name=PENDULUM, keep=2))}\n")

    table = []
    for agent in UNITS:
        table.append([f"`{agent}`"])
        for name, steps in _unit_tasks(agent):
            plain, *others = (returns(_in_units(agent, name, steps, pay)) for pay in PAYS)
            if {len(x) for x in (plain, *others)} != {3}:
                table[-1] += ["not run", ""]
                continue
            kept = ((x.mean() - RANDOM[name]) / (plain.mean() - RANDOM[name]) for x in others)
            table[-1] += [
                f"{plain.mean():,.0f} at {_short(steps)}",
                ", ".join(f"{x:.0%}" for x in kept),
            ]
    print_table("Agent | CartPole or Pendulum | Lead kept | Inventory | Lead kept", table)

    current = [run for run in runs() if run in results]
    print(f"\n{len(current)} of {len(list(runs()))} runs are recorded.")
    seconds: Any = collections.Counter()
    for run in current:
        seconds[run.suite] += results[run]["seconds"]
        for warning in results[run]["warnings"]:
            print(f"{run.label}, return {results[run]['return']}: {warning}")
    print("Minutes of processor time:", {suite: round(x / 60) for suite, x in seconds.items()})
