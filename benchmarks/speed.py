"""Times this library beside its peers, in turn, and prints medians and ratios. Use an idle machine.

    python -m benchmarks.speed [--only=unreal] [--rounds=3] [--solve]

The peers are installed into virtual environments of their own under --peers.
"""

import argparse
import collections
import json
import math
import os
import statistics
import subprocess
import sys
import time
import venv
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.workloads import SOLVING

_BASELINES = ["stable-baselines3", "sbx-rl", "ale-py", "opencv-python-headless"]
# Peer: its environment, and what goes in it. Rejax needs an older JAX than SBX does.
PEERS = {
    "sb3": ("baselines", _BASELINES),
    "sbx": ("baselines", _BASELINES),
    "rejax": ("rejax", ["rejax", "gymnax<1"]),
}


class Entry(NamedTuple):
    library: str
    workload: str
    options: str = "{}"


def _row(name: str, *peers: str, against: str = "") -> tuple[Entry, list[Entry]]:
    return Entry("ours", name), [Entry(peer, against or name) for peer in peers]


ROWS = {
    "ppo": _row("ppo", "sb3", "sbx"),
    "ppo-lite": _row("ppo-lite", "sb3", "sbx", against="ppo"),
    "ppo-lite, compiled peer": _row("ppo-lite", "rejax"),
    "dqn": _row("dqn", "sb3", "sbx"),
    "dqn-lite": _row("dqn-lite", "sb3", "sbx", against="dqn"),
    "dqn-lite, compiled peer": _row("dqn-lite", "rejax"),
    "ddpg": _row("ddpg", "sb3", "sbx"),
    **{name: _row(name, "sb3") for name in ("a2c-pong", "ppo-pong", "dqn-pong")},
    "unreal": _row("unreal", "sb3", against="a2c-pong"),
}
ROWS |= {
    f"{name}, bfloat16": (ours._replace(options='{"precision": "bfloat16"}'), peers)
    for name, (ours, peers) in ROWS.items()
    if "pong" in name or name == "unreal"
}


def _python(library: str, root: Path) -> str:
    if library == "ours":
        return sys.executable
    name, packages = PEERS[library]
    python, ready = root / name / "bin" / "python", root / name / "ready"
    if not ready.exists():
        venv.create(root / name, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        ready.touch()
    return str(python)


def measure(entry: Entry, task: str, number: float, peers: Path) -> dict[str, Any]:
    """Runs one process until it prints its result. Times are made relative to its launch."""
    module, last = ("ours", entry.options) if entry.library == "ours" else ("peers", entry.library)
    command = [
        _python(entry.library, peers),
        "-m",
        f"benchmarks.{module}",
        task,
        entry.workload,
        str(number),
        last,
    ]
    launched = time.time()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        peak = os.wait4(process.pid, 0)[2].ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    if "RESULT" not in output:
        raise SystemExit(f"{entry} failed:\n{output[-3000:]}")
    result = json.loads(output.partition("RESULT")[2].splitlines()[0])
    result |= {
        k: (result[k] or math.inf) - launched for k in ("first_step", "solved") if k in result
    }
    print(*entry, result, file=sys.stderr, flush=True)
    return result | {"gigabytes": peak}


def print_table(header: str, rows: list[list[str]]) -> None:
    print(f"| {header} |\n{'|---' * len(rows[0])}|")
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))


def speeds(args: argparse.Namespace) -> None:
    rows = {name: row for name, row in ROWS.items() if not args.only or name in args.only}
    results = collections.defaultdict(list)
    for _ in range(args.rounds):
        for entry in dict.fromkeys(e for ours, peers in rows.values() for e in (ours, *peers)):
            results[entry].append(measure(entry, "speed", args.seconds, args.peers))
    median = {
        e: {k: statistics.median(r[k] for r in runs) for k in runs[0]}
        for e, runs in results.items()
    }
    table = []
    for name, (entry, peers) in rows.items():
        ours, best = median[entry], max((median[peer] for peer in peers), key=lambda r: r["speed"])
        theirs = ", ".join(f"{peer.library} {median[peer]['speed']:,.0f}" for peer in peers)
        table.append(
            [name, f"{ours['speed']:,.0f}", theirs, f"{ours['speed'] / best['speed']:.2f}x"]
        )
        table[-1] += [f"{ours[k]:.1f} / {best[k]:.1f}" for k in ("gigabytes", "first_step")]
    print_table(
        "Workload | Steps/s | Peers | Ratio | Peak GB, ours / peer | Seconds to first step", table
    )


def solving(args: argparse.Namespace) -> None:
    table = []
    for agent in args.only or SOLVING:
        runs = [
            [
                measure(Entry(library, agent), "solve", seed, args.peers)
                for library in ("ours", "sb3")
            ]
            for seed in range(args.rounds)
        ]
        seconds = [[run["solved"] for run in side] for side in zip(*runs, strict=True)]
        cells = [
            f"{statistics.median(s):.1f} ({', '.join(f'{x:.0f}' for x in s)})" for s in seconds
        ]
        table.append([f"{agent} on {SOLVING[agent][0]}", *cells])
    print_table("Task | Seconds, median (each seed) | sb3", table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", help=f"One of {list(ROWS)}; repeatable.")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=4, help="Least time that is measured.")
    parser.add_argument("--solve", action="store_true", help="Time from launch to a solved task.")
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers"))
    args = parser.parse_args()
    (solving if args.solve else speeds)(args)


if __name__ == "__main__":
    main()
