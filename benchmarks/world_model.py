"""Scores a VAE of the maze on fresh random episodes: `python -m benchmarks.world_model RUN`."""

import sys

import numpy as np

import tfagents_lite
from tfagents_lite.core.lazy import tf
from tfagents_lite.envs.tasks.maze import CELL, SIDE
from tfagents_lite.saving.folder import RunFolder

TRANSITIONS = 3000


def cells(frames: np.ndarray) -> np.ndarray:
    """Where the agent's channel is brightest."""
    agent = frames[..., 1].reshape(-1, SIDE, CELL, SIDE, CELL).mean((2, 4))
    return agent.reshape(len(frames), -1).argmax(1)


def main(run: str) -> None:
    env, random, moves = tfagents_lite.make_env(run), np.random.default_rng(12345), []
    now, _ = env.reset(seed=12345)
    for action in random.integers(4, size=TRANSITIONS):
        then, _, terminated, truncated, _ = env.step(action)
        moves.append((now, action, then))
        now = env.reset()[0] if terminated or truncated else then
    now, action, then = (np.array(column) for column in zip(*moves, strict=True))
    model = tf.saved_model.load(str(RunFolder(run).find_export()))
    made = model.signatures["predict"](observation=tf.constant(now), action=tf.constant(action))
    predicted = made["observation"].numpy()
    error, copying = (np.mean(np.square(x.astype("f4") - then)) for x in (predicted, now))
    right = np.mean(cells(predicted) == cells(then))
    print(f"Right cell: {right:.1%}. Squared error: {error / copying:.3f} of copying the frame.")


if __name__ == "__main__":
    main(sys.argv[1])
