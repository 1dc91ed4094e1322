"""Trains the same seeds in this checkout and in a commit, and compares the results bit for bit.

    python -m benchmarks.identical COMMIT [--only=dqn] [--jobs=2] [--keep=FOLDER]

Both sides run through the commands, so their insides may differ in any way. Every tensor of the
last checkpoint is compared: weights, optimizer, priorities, random keys and counters. So is any
estimate from logs.
"""

import argparse
import concurrent.futures
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf

import tfagents_lite as tl
from benchmarks.commits import ROOT, unpack

_CART = dict(env="CartPole-v1", total_steps=2000)
_REPLAY = dict(_CART, warmup_steps=200)
_SWING = dict(env="Pendulum-v1", total_steps=600, warmup_steps=200, hidden_sizes="32,32")
_MIXED = dict(env="tests.toys:Everything", total_steps=300, num_envs=2, unroll_length=6)
_LSTM = dict(recurrent=True, lstm_size=8)
_GAME = dict(env="tests.games:Levers", total_steps=600, unroll_length=10)
_MAZE = dict(env="lite/Maze-v0", total_steps=400, num_envs=2, unroll_length=5, warmup_steps=40)
_TURNS = dict(env="tictactoe_v3", total_steps=1500, pool_every=400)
_LOGS = dict(dataset="{folder}/CartPole-v1.npz", total_steps=200)
# `Everything` has pictures, a grid, categories and a mask. Asynchronous actors are never
# reproducible, so A3C has one.
CASES: dict[str, dict[str, Any]] = {
    "unreal: pictures, compiled env": dict(_MAZE, lstm_size=16),
    "unreal: masks, RMSProp": dict(_MIXED, preset="tf1", actors=1, warmup_steps=20, lstm_size=8),
    "a2c": _CART,
    "a2c: two players, shared": _GAME,
    "a2c: two replicas": dict(_CART, strategy="mirrored", num_workers=2, **_LSTM),
    "a3c": dict(_CART, actors=1),
    "ppo": _CART,
    "ppo: recurrent, pictures, masks": dict(_MIXED, batch_size=6, value_clip=0.2, **_LSTM),
    "ppo: Box, compiled env": dict(env="lite/Pendulum-v1", total_steps=3000),
    "ppo: two players, independent": dict(_GAME, players="independent"),
    "ppo: own network, no XLA": dict(_CART, network="tests.toys:dropout_torso", compile="graph"),
    "acer: recurrent": dict(_REPLAY, **_LSTM),
    "dqn": _REPLAY,
    "dqn: prioritized, pictures, masks": dict(_MIXED, warmup_steps=50, batch_size=8),
    "dqn: Atari": dict(env="ALE/Pong-v5", total_steps=400, warmup_steps=200, replay_capacity=999),
    "dqn: two workers": dict(_REPLAY, strategy="multi_worker", num_workers=2, prioritized=True),
    "c51: by rank": dict(_REPLAY, prioritized=True, priority="rank", exploration="boltzmann"),
    "qrdqn: compiled env": dict(_REPLAY, env="lite/CartPole-v1", epsilon_repeat=0.5),
    "drqn: prioritized": dict(_REPLAY, prioritized=True, stored_state=True),
    "ddpg: prioritized": dict(_SWING, prioritized=True, noise="ou"),
    "td3": dict(_SWING, n_step=2),
    "sac": _SWING,
    "sac: recurrent": dict(_SWING, sequence_length=4, **_LSTM),
    "dqn: hindsight": dict(_REPLAY, env="lite/BitFlip-v0", her=True),
    "ppo: overlapped": dict(_CART, overlap=True, unroll_length=32),
    "dqn: overlapped": dict(_REPLAY, overlap=True),
    "impala: overlapped": _CART,
    "ppo: turn-based": dict(_TURNS, num_envs=8, unroll_length=16),
    "dqn: turn-based": dict(_TURNS, warmup_steps=200),
    "ppo: mixed actions": dict(env="benchmarks.tasks:Orders", total_steps=3000),
    "bc: offline": _LOGS,
    "cql: offline": _LOGS,
    "iql: offline, estimated": dict(_LOGS, estimate=True),
    "td3bc: offline": dict(_LOGS, dataset="{folder}/Pendulum-v1.npz"),
    "dqn: prefilled": dict(_REPLAY, prefill=_LOGS["dataset"]),
    "vae: pictures": _MAZE,
    "pixel_a3c": dict(total_steps=100, crop=12, channels=4, reward_map_size=3),
}


def record_logs(folder: Path) -> None:
    """Records the random episodes that the offline cases read."""
    for env in ("CartPole-v1", "Pendulum-v1"):
        (space := gym.make(env).action_space).seed(0)
        tl.record(lambda _, space=space: space.sample(), folder / f"{env}.npz", env, episodes=10)


def trained(tree: Path, case: str, logdir: Path, logs: str) -> dict[str, np.ndarray]:
    """The last checkpoint of a case, run by the code in `tree`."""
    agent = case.partition(":")[0]
    options = CASES[case] | ({} if agent == "vae" else {"eval_episodes": 0})
    flags = [f"--{name}={value}".replace("{folder}", logs) for name, value in options.items()]
    if not (logdir / "summary.json").exists():
        command = [sys.executable, "-m", f"bin.train_{agent}", f"--logdir={logdir}", *flags]
        done = subprocess.run(command, cwd=tree, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"It failed in {tree}:\n{done.stderr[-2000:]}")
    summary = json.loads((logdir / "summary.json").read_text())
    if not summary["updates"]:
        raise RuntimeError("It made no update.")
    reader = tf.train.load_checkpoint(f"{logdir}/checkpoints/step-{summary['steps']}/variables")
    found = {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}
    last = json.loads((logdir / "metrics.jsonl").read_text().splitlines()[-1])
    return found | {name: np.float64(x) for name, x in last.items() if name.startswith("eval/")}


def difference(ours: dict[str, np.ndarray], theirs: dict[str, np.ndarray]) -> str:
    if lone := ours.keys() ^ theirs.keys():
        return f"only one side has {sorted(lone)[:3]}"
    changed = sorted(name for name in ours if ours[name].tobytes() != theirs[name].tobytes())
    return f"{len(changed)} of {len(ours)} tensors differ, such as {changed[-1]}" if changed else ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--only", action="append", help="Cases with this in their name.")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--keep", type=Path, help="Keeps the commit's runs here, for next time.")
    args = parser.parse_args()
    cases = [case for case in CASES if any(word in case for word in args.only or [""])]
    with tempfile.TemporaryDirectory() as scratch:
        commit = unpack(args.commit, tree := Path(scratch, "tree"))
        record_logs(Path(scratch))

        def compare(case: str) -> str:
            name = "".join(letter if letter.isalnum() else "_" for letter in case)
            try:
                kept = Path(args.keep or scratch, commit, name).absolute()
                theirs = trained(tree, case, kept, scratch)
                return difference(trained(ROOT, case, Path(scratch, name), scratch), theirs)
            except RuntimeError as error:
                return str(error)

        same = 0
        with concurrent.futures.ThreadPoolExecutor(args.jobs) as pool:
            for case, found in zip(cases, pool.map(compare, cases), strict=True):
                print(f"{case:<40}{found or 'identical'}", flush=True)
                same += not found
    print(f"{same} of {len(cases)} cases are bit-identical to {commit[:7]}.")
    return same < len(cases)


if __name__ == "__main__":
    sys.exit(main())
