"""PPO, DQN and SAC on their goals, in each way that an agent can be held: 3 seeds each.

    python -m benchmarks.interface [--only=dqn,hand] [--jobs=2]

Goals and budgets are those of `benchmarks.learning`. Finished runs are kept in --results.
"""

import argparse
import concurrent.futures
import json
import multiprocessing
import sys
from pathlib import Path
from typing import Any

import gymnasium as gym

import tfagents_lite as tl
from benchmarks.learning import EPISODES, ROWS, Row
from tfagents_lite.core.lazy import keras

TASKS = {"ppo": "CartPole-v1", "dqn": "CartPole-v1", "sac": "Pendulum-v1"}
WAYS = [
    "instance, Keras parts",
    *(f"VectorEnv, {m.name}" for m in gym.vector.AutoresetMode),
    "by hand",
]
CHECKS = 10  # In a run. It stops at the first that is well past the goal.


def keras_parts(name: str) -> dict[str, Any]:
    """Keras's own initializers, and an Adam with nothing but a usual rate."""
    width, activation = (64, "tanh") if name == "ppo" else (128, "relu")
    model = keras.Sequential([keras.layers.Dense(width, activation) for _ in range(2)])
    return {"network": model, "optimizer": keras.optimizers.Adam(1e-3)}


def by_hand(agent: tl.Agent, env: gym.Env, steps: int, seed: int) -> None:
    agent.reset()
    observation, _ = env.reset(seed=seed)
    for _ in range(steps):
        observation, *rest = env.step(agent.act(observation))
        agent.observe(observation, *rest)
        if rest[1] or rest[2]:
            observation, _ = env.reset()


def run(row: Row, way: str, seed: int) -> dict[str, float]:
    tl.configure(threads=1)
    keras.utils.set_random_seed(seed)
    env: Any = gym.make(row.env)
    options: dict[str, Any] = {"seed": seed, "total_steps": row.steps}
    if way == "by hand":  # With no env there is no id, so its preset does not apply.
        options |= {"observation_space": env.observation_space, "action_space": env.action_space}
    elif way.startswith("VectorEnv"):
        mode = {"autoreset_mode": gym.vector.AutoresetMode[way.split()[-1]]}
        options["env"] = gym.make_vec(row.env, 4, "sync", mode)
    else:
        options |= {"env": env, **keras_parts(row.agent)}
    agent = getattr(tl.agents, row.agent.upper())(**options)
    for check in range(CHECKS):
        if way == "by hand":
            by_hand(agent, env, row.steps // CHECKS, CHECKS * seed + check)
        else:
            agent.fit(row.steps // CHECKS, verbose=0)
        if agent.evaluate(row.env, episodes=30, seed=check).mean_return >= row.stop:
            break
    played = agent.evaluate(row.env, episodes=EPISODES, seed=1000 + seed)
    return {"return": played.mean_return, "steps": agent.steps}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="Words that a row must have.")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--results", type=Path, default=Path("runs/interface.json"))
    args = parser.parse_args()
    results = json.loads(args.results.read_text()) if args.results.exists() else {}
    args.results.parent.mkdir(exist_ok=True)
    rows = [row for row in ROWS if TASKS.get(row.agent) == row.env and not row.options]
    cases = {f"{row.agent}, {way}": (row, way) for row in rows for way in WAYS}
    cases = {k: case for k, case in cases.items() if all(w in k for w in args.only.split(","))}
    with concurrent.futures.ProcessPoolExecutor(
        args.jobs, multiprocessing.get_context("spawn")
    ) as pool:
        due = {
            f"{name}, {seed}": (*case, seed) for name, case in cases.items() for seed in range(3)
        }
        started = {key: pool.submit(run, *case) for key, case in due.items() if key not in results}
        for key, future in started.items():
            results[key] = future.result()
            args.results.write_text(json.dumps(results))
    failed = False
    print("| Agent and way | Goal | Return by seed | Steps by seed |\n|---|---|---|---|")
    for name, (row, _) in cases.items():
        found = [results[f"{name}, {seed}"] for seed in range(3)]
        returns = ", ".join(f"{one['return']:.4g}" for one in found)
        steps = ", ".join(f"{one['steps'] / 1000:.0f}k" for one in found)
        print(f"| {name} | {row.goal:g} | {returns} | {steps} |")
        failed |= any(one["return"] < row.goal for one in found)
    return failed


if __name__ == "__main__":
    sys.exit(main())
