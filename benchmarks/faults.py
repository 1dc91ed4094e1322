"""Kills runs outright at random moments, and checks that each still ends as an unbroken run does.

    python -m benchmarks.faults [--kills=50]

A third of the kills wait for a checkpoint or an export to be half written.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tfagents_lite.runtime.files import PARTIAL
from tfagents_lite.runtime.folder import RunFolder

RUNS = {
    "on-policy": "train_ppo --env=CartPole-v1 --total_steps=60000",
    "replay": "train_dqn --env=CartPole-v1 --prioritized --total_steps=20000",
    "recurrent": "train_drqn --env=lite/Recall-v0 --total_steps=8000",
}
CHECKPOINTS = 40


def launch(command: str, folder: Path) -> subprocess.Popen:
    name, *flags = command.split()
    every = int(flags[-1].partition("=")[2]) // CHECKPOINTS
    flags += [f"--logdir={folder}", f"--checkpoint_every={every}", f"--log_every={every // 3}"]
    flags += [f"--eval_every={5 * every}", "--eval_episodes=2"]
    return subprocess.Popen(
        [sys.executable, "-m", f"bin.{name}", *flags],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


def kill_once(command: str, folder: Path, moment: str, last: bool) -> bool:
    """Returns whether the run was still going."""
    process = launch(command, folder)

    def wait(condition: Callable[[], bool]) -> None:
        while process.poll() is None and not condition():
            time.sleep(0.0005)

    def writing(part: str) -> bool:
        return any((folder / part).glob(f"{PARTIAL}{process.pid}-*"))

    if last:
        wait(lambda: writing("export"))
    elif moment == "start":
        time.sleep(random.uniform(0, 8))
    else:
        wait(lambda: writing("checkpoints"))
        if moment == "training":
            wait(lambda: not writing("checkpoints"))
        time.sleep(random.uniform(0, 0.25 if moment == "training" else 0.005))
    alive = process.poll() is None
    process.kill()
    process.wait()
    return alive


def outcome(folder: Path) -> dict[str, np.ndarray]:
    """Every saved number, and every logged one that does not depend on the clock."""
    run = RunFolder(folder)
    rows = [json.loads(line) for line in run.metrics.read_text().splitlines()]
    steps = [row["step"] for row in rows]
    assert steps == sorted(set(steps)), "a step was logged twice"
    events = EventAccumulator(str(folder), {"scalars": 0}, purge_orphaned_data=False).Reload()
    found = {"logged": steps, "charted": [event.step for event in events.Scalars("loss/total")]}
    found["evaluated"] = [row["eval/return"] for row in rows if "eval/return" in row]
    found |= {f"best/{name}": x for name, x in run.weights("best").tensors.items()}
    with np.load(run.checkpoints / f"step-{steps[-1]}" / "arrays.npz") as arrays:
        return found | run.weights("latest").tensors | dict(arrays)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50, help="In all.")
    args, failed = parser.parse_args(), False
    for number, (kind, command) in enumerate(RUNS.items()):
        with tempfile.TemporaryDirectory() as root:
            whole, broken = Path(root, "whole"), Path(root, "broken")
            assert launch(command, whole).wait() == 0
            count = len(range(number, args.kills, len(RUNS)))
            moments = random.choices(["start", "training", "save"], [1, 3, 2], k=count)
            kills = sum(
                kill_once(command, broken, m, i == count - 1) for i, m in enumerate(moments)
            )
            assert launch(command, broken).wait() == 0
            ours, theirs = outcome(broken), outcome(whole)
            differ = [name for name in theirs if not np.array_equal(ours[name], theirs[name])]
            verdict = f"DIFFERS in {differ}" if differ else "identical"
            print(f"{kind}: killed {kills} times; {verdict}", flush=True)
            failed |= bool(differ) or kills < count
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
