"""Trains from pictures with the plain commands, and prints the table.

    python -m benchmarks.pixels [--only=dqn,Pong] [--jobs=2] [--again] [--tables]

Each run has one thread, and its time is the whole command's. Its figure is that of its last
weights, acting greedily on fresh games. It is kept in `runs/pixels`, and its figures and curve in
`results/pixels.jsonl`. Tune on seeds from 10 up, and never on these.
"""

import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

import tfagents_lite as tl
from benchmarks.ledger import Ledger
from tfagents_lite.experiments import curves
from tfagents_lite.saving import checkpoint
from tfagents_lite.saving.folder import RunFolder

ROOT, GAMES, POINTS = Path("runs/pixels"), 30, 20
PONG = "PongNoFrameskip-v4"
LARGE_TORSOS = ("ppo", "nature", 40_000), ("dqn", "nature", 30_000), ("ppo", "resnet", 20_000)


def pendulum_frames() -> gym.Env:
    """Pendulum, which shows only its last three rendered frames."""
    env = gym.wrappers.AddRenderObservation(gym.make("Pendulum-v1", render_mode="rgb_array"))
    return gym.wrappers.FrameStackObservation(env, 3)


class Run(NamedTuple):
    agent: str  # With any flags.
    env: str
    steps: int
    seed: int

    @property
    def label(self) -> str:
        return f"{self.agent} {self.env} seed={self.seed}"

    @property
    def folder(self) -> Path:
        words = *shlex.split(self.agent), self.env, str(self.seed)
        return ROOT / "-".join(words).replace("/", "-").replace(":", "-")


# Seed 0 had a part in choosing the Atari presets of DQN and UNREAL, so their runs leave it out.
RUNS = [
    *(
        Run("dqn", f"{game}NoFrameskip-v4", 300_000, seed)
        for game, seeds in dict(Boxing=2, Breakout=2, Pong=1, Freeway=1, Qbert=1).items()
        for seed in range(1, 1 + seeds)
    ),
    *(Run("sac", "benchmarks.pixels:pendulum_frames", 25_000, seed) for seed in range(2)),
    Run("ppo", PONG, 1_200_000, 0),
    *(Run("unreal", "ALE/Pong-v5", 1_500_000, seed) for seed in (1, 2)),
    Run("drqn --flicker=0.5", PONG, 1_000_000, 0),
    *(
        Run(f"{agent} --torso={torso} --precision={precision}", "VizdoomBasic-v1", steps, 0)
        for agent, torso, steps in LARGE_TORSOS
        for precision in ("float32", "bfloat16")
    ),
]


def _curve(run: Run, rows: list[dict[str, Any]]) -> list[float | None]:
    """The mean return of the training episodes that ended in each equal part of the budget."""
    steps, _, values = map(np.array, curves.of(rows, curves.TRAINED))
    part = np.minimum(np.round(100 * steps / run.steps) - 1, 99) * POINTS // 100
    return [round(values[part == i].mean(), 2) if i in part else None for i in range(POINTS)]


def measure(run: Run, *more_flags: str) -> dict[str, Any]:
    (name, *flags), folder = shlex.split(run.agent), run.folder
    saved = max(checkpoint.listed(RunFolder(folder).checkpoints, "step"), default=0)
    if RunFolder(folder).finished_at() or not saved:  # One that was stopped resumes.
        shutil.rmtree(folder, ignore_errors=True)
    earlier = [row["seconds"] for row in RunFolder(folder).read_metrics() if row["step"] <= saved]
    command = [sys.executable, "-m", f"bin.train_{name}", *flags, f"--env={run.env}", "--threads=1"]
    command += [f"--seed={run.seed}", f"--logdir={folder}", f"--total_steps={run.steps}"]
    start = time.monotonic() - max(earlier, default=0)
    subprocess.run([*command, *more_flags], check=True, stdout=subprocess.DEVNULL)
    minutes = round((time.monotonic() - start) / 60, 1)
    tl.configure(threads=1)
    played = tl.evaluate(folder, checkpoint="latest", episodes=GAMES, seed=1000 + run.seed)
    rows = RunFolder(folder).read_metrics()
    return run._asdict() | {
        "taken": rows[-1]["step"],
        "return": round(played.mean_return, 2),
        "minutes": minutes,
        "returns": [round(x, 2) for x in played.returns],
        "curve": _curve(run, rows),
    }


LEDGER = Ledger("pixels", Run)

if __name__ == "__main__":
    LEDGER.fill(RUNS, measure, __doc__)
    print("| Agent | Env | Steps | Seed | Return | Minutes |\n|---|---|---|---|---|---|")
    for run, row in sorted(LEDGER.recorded().items()):
        steps = row.get("taken", run.steps)
        print("", run.agent, run.env, steps, run.seed, row["return"], row["minutes"], "", sep=" | ")
