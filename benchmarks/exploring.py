"""What the plain command reaches where rewards are rare.

    python -m benchmarks.exploring [--only=DoorKey,ppo] [--jobs=2]

Each run is given only its env, a seed and a budget, and its export is scored on fresh episodes.
`benchmarks.ablation` has the runs from pictures.
"""

import tempfile
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

import tfagents_lite as tl
from benchmarks.ledger import Ledger

SEEDS, DOOR_KEY, NOISY = (0, 1, 2), "MiniGrid-DoorKey-8x8-v0", "noise"


class NoisyDoorKey(gym.ObservationWrapper):
    """Adds a fourth channel to the grid, with a random code in every cell at every step."""

    def __init__(self) -> None:
        super().__init__(gym.make(f"minigrid:{DOOR_KEY}"))
        grid = {"image": gym.spaces.Box(0, 255, (7, 7, 4), np.uint8)}
        self.observation_space = gym.spaces.Dict(self.env.observation_space.spaces | grid)

    def observation(self, observation: Any) -> Any:
        noise = self.np_random.integers(11, size=(7, 7, 1), dtype=np.uint8)
        return observation | {"image": np.dstack([observation["image"], noise])}


class Run(NamedTuple):
    env: str
    agent: str
    steps: int
    seed: int

    @property
    def label(self) -> str:
        return f"{self.env} {self.agent} seed{self.seed}"


def runs() -> list[Run]:
    kinds = [
        (DOOR_KEY, "ppo", 250_000), (NOISY, "ppo", 250_000), (DOOR_KEY, "dqn", 300_000),
        ("MiniGrid-MultiRoom-N4-S5-v0", "ppo", 150_000),
        ("MiniGrid-KeyCorridorS3R3-v0", "ppo", 600_000),
        ("MountainCarContinuous-v0", "ppo", 400_000), ("Acrobot-v1", "unreal", 350_000),
    ]  # fmt: skip
    return [Run(*kind, seed) for kind in kinds for seed in SEEDS]


def measure(run: Run) -> dict[str, Any]:
    tl.configure(threads=1)
    env = NoisyDoorKey if run.env == NOISY else run.env
    given = {"seed": run.seed, "total_steps": run.steps}
    with tempfile.TemporaryDirectory() as folder:
        trained = tl.train(run.agent, env, logdir=folder, progress=False, **given)
        result = tl.evaluate(trained, env, episodes=100, seed=1000)
    return run._asdict() | {"figures": {"return": round(result.mean_return, 3)}}


if __name__ == "__main__":
    (ledger := Ledger("exploring", Run)).fill(runs(), measure, __doc__)
    ledger.print_figures()
