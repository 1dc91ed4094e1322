"""What the presets' normalizers and layer normalization cost in speed, on one thread.

python -m benchmarks.costs
"""

import statistics
import time

import tfagents_lite as tl
from benchmarks.speed import print_table
from tfagents_lite.settings import registry

# Agent, env, options, and the steps in a turn.
ROWS = [
    ("ppo", "LunarLander-v3", {}, 8192),
    ("dqn", "LunarLander-v3", {}, 1600),
    ("pqn", "MinAtar/Breakout-v0", {}, 8192),
    ("ppo", "HalfCheetah-v5", {}, 8192),
    ("tqc", "HalfCheetah-v5", {}, 300),
    ("sac", "Pendulum-v1", {"recurrent": True}, 200),
]
BARE = dict(normalize_observations=False, normalize_returns=False, layer_norm=False)
TURNS = 3


def main() -> None:
    tl.configure(threads=1)
    table = []
    for name, env, options, steps in ROWS:
        given = options | dict(total_steps=10**6, eval_episodes=0)
        pair = [registry.find(name)(env, **given, **more) for more in ({}, BARE)]
        speeds: list[list[float]] = [[], []]
        for agent in pair:
            while not agent.updates:
                agent.fit(steps, verbose=0)
        for _ in range(TURNS):
            for agent, found in zip(pair, speeds, strict=True):
                before, start = agent.steps, time.perf_counter()
                agent.fit(steps, verbose=0)
                found.append((agent.steps - before) / (time.perf_counter() - start))
        ours, bare = map(statistics.median, speeds)
        table.append([name, env, f"{ours:,.0f}", f"{ours / bare:.2f}"])
    print_table("Agent | Env | Steps a second | Share of the speed without", table)


if __name__ == "__main__":
    main()
