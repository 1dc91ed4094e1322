"""Harms runs, and checks that each still ends as an unbroken run does.

    python -m benchmarks.faults [kills] [disks] [--kills=50]

`kills` kills runs outright at random moments; a third of them wait for a checkpoint or an export to
be half written. `disks` needs root on Linux: it mounts a small disk of its own, fills it under a
live run, makes it read-only, and then flips a bit in the newest checkpoint.
"""

import argparse
import contextlib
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

from tfagents_lite.saving import checkpoint
from tfagents_lite.saving.files import PARTIAL
from tfagents_lite.saving.folder import RunFolder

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
        stderr=subprocess.PIPE,
        text=True,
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
    process.communicate()
    return alive


def outcome(folder: Path) -> dict[str, np.ndarray]:
    """Every saved number, and every logged one that does not depend on the clock."""
    run = RunFolder(folder)
    rows = [json.loads(line) for line in run.metrics.read_text().splitlines()]
    steps = [row["step"] for row in rows]
    assert steps == sorted(set(steps)), "a step was logged twice"
    events = EventAccumulator(str(folder), {"tensors": 0}, purge_orphaned_data=False).Reload()
    found = {"logged": steps, "charted": [event.step for event in events.Tensors("loss/total")]}
    found["evaluated"] = [row["eval/return"] for row in rows if "eval/return" in row]
    found |= {f"best/{name}": x for name, x in run.weights("best").tensors.items()}
    with np.load(run.checkpoints / f"step-{steps[-1]}" / "arrays.npz") as arrays:
        return found | run.weights("latest").tensors | dict(arrays)


def same(label: str, broken: Path, whole: Path) -> bool:
    ours, theirs = outcome(broken), outcome(whole)
    differ = [name for name in theirs if not np.array_equal(ours[name], theirs[name])]
    print(f"{label}; {f'DIFFERS in {differ}' if differ else 'identical'}", flush=True)
    return not differ


def finish(process: subprocess.Popen, code: int = 0) -> str:
    said = process.communicate()[1]
    assert process.returncode == code, said
    return said


def kills(root: Path, total: int) -> bool:
    passed = True
    for number, (kind, command) in enumerate(RUNS.items()):
        whole, broken = root / f"{kind}-whole", root / f"{kind}-broken"
        finish(launch(command, whole))
        count = len(range(number, total, len(RUNS)))
        moments = random.choices(["start", "training", "save"], [1, 3, 2], k=count)
        made = sum(kill_once(command, broken, m, i == count - 1) for i, m in enumerate(moments))
        finish(launch(command, broken))
        passed &= same(f"{kind}: killed {made} times", broken, whole) and made == count
    return passed


def disks(root: Path) -> bool:
    command, disk = RUNS["replay"], root / "disk"
    run, ballast = disk / "run", disk / "ballast"

    def saved() -> dict[int, Path]:
        return checkpoint.listed(run / "checkpoints", "step")

    def contents() -> dict[Path, bytes]:
        return {path: path.read_bytes() for path in run.glob("checkpoints/*-[0-9]*/*")}

    def fill() -> None:
        with contextlib.suppress(OSError), ballast.open("ab", 0) as file:
            while file.write(bytes(4096)):
                pass

    def mount(options: str) -> None:
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "faults", disk], check=True)

    disk.mkdir()
    mount("size=64m")
    try:
        process = launch(command, run)
        while process.poll() is None:
            if max(saved(), default=0) > 5000:
                fill()
            time.sleep(0.01)
        print("Full:", finish(process, 1), end="")
        before = contents()
        fill()
        print("Still full:", finish(launch(command, run), 1), end="")
        ballast.unlink()
        mount("remount,ro")
        print("Read-only:", finish(launch(command, run), 2), end="")
        mount("remount,rw")
        assert contents() == before
        victim = saved()[max(saved())] / "variables.data-00000-of-00001"
        flipped = bytearray(before[victim])
        flipped[len(flipped) // 2] ^= 1
        victim.write_bytes(flipped)
        print("Corrupt:", finish(launch(command, run)), end="")
        finish(launch(command, root / "whole"))
        return same("After all three", run, root / "whole")
    finally:
        subprocess.run(["umount", disk], check=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", default=["kills"])
    parser.add_argument("--kills", type=int, default=50, help="In all.")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        checks = {
            "kills": lambda: kills(Path(root), args.kills),
            "disks": lambda: disks(Path(root)),
        }
        return sum(not checks[name]() for name in args.checks)


if __name__ == "__main__":
    sys.exit(main())
