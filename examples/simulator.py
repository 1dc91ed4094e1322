"""A simulator that owns the loop, and calls the agent: when to service a machine that wears out.

python examples/simulator.py [DAYS]
"""

import sys

import numpy as np
from gymnasium import spaces

import tfagents_lite as tl


def run_plant(days, decide, report=lambda *_: None):
    """Knows nothing of Gymnasium. Returns the mean profit of a day."""
    random, wear, total = np.random.default_rng(0), 0.0, 0.0
    for day in range(1, days + 1):
        if decide([wear]) == 1:
            profit, wear = -1.0, 0.0  # A service.
        elif random.random() < wear**3:
            profit, wear = -10.0, 0.0  # A breakdown.
        else:
            profit, wear = 1.0, min(wear + random.uniform(0, 0.1), 1.0)
        report([wear], profit, False, day % 365 == 0)  # A year's end only cuts the episode short.
        total += profit
    return total / days


def main(days=20_000):
    agent = tl.agents.DQN(
        observation_space=spaces.Box(0, 1, (1,)),
        action_space=spaces.Discrete(2),
        total_steps=days,
        gamma=0.9,
    )
    run_plant(days, agent.act, agent.observe)
    learned, never = run_plant(3000, agent.predict), run_plant(3000, lambda _: 0)
    print(f"A day earns {learned:.2f} with the agent's services, and {never:.2f} with none.")
    return learned, never


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
