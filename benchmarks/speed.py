"""Times this library beside its peers, in turn, and prints medians and ratios. Use an idle machine.

    python -m benchmarks.speed [--only=unreal] [--rounds=3] [--against=COMMIT]

The peers are installed into virtual environments of their own under --peers. With --against,
commits of this project are the peers.
"""

import argparse
import collections
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.commits import unpack
from tfagents_lite.core.hardware import native_bfloat16

_BASELINES = [
    "stable-baselines3",
    "sbx-rl",
    "ale-py",
    "opencv-python-headless",
    "gymnasium[mujoco]",
    "box2d",
    "pygame",
    "ml-dtypes!=0.7.0",  # As in setup.py, so that SBX is spared that slow import too.
]
# Peer: its environment, and what goes in it. Rejax needs an older JAX than SBX does.
PEERS = {
    "sb3": ("baselines", _BASELINES),
    "sbx": ("baselines", _BASELINES),
    "rejax": ("rejax", ["rejax", "gymnax<1"]),
    "d3rlpy": ("d3rlpy", ["d3rlpy"]),
    "bm3d": ("bm3d", ["bm3d==4.0.3", "pillow", "scikit-learn"]),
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
    **{name: _row(name, "sb3", "sbx") for name in ("ddpg", "sac-cheetah", "ppo-cheetah")},
    **{name: _row(name, "sb3") for name in ("a2c-pong", "ppo-pong", "dqn-pong")},
    "impala-pong": _row("impala-pong", "ours", against="a3c-pong"),
    "unreal": _row("unreal", "sb3", against="a2c-pong"),
}
ROWS["ppo-cheetah, workers"] = (
    Entry("ours", "ppo-cheetah", '{"env_workers": 2}'),
    ROWS["ppo-cheetah"][1],
)
ROWS |= {
    f"{name}, bfloat16": (ours._replace(options='{"precision": "bfloat16"}'), peers)
    for name, (ours, peers) in ROWS.items()
    if name in ("a2c-pong", "ppo-pong", "dqn-pong", "unreal")
}


def _way(workload: str, way: str, configure: bool = True) -> tuple[Entry, list[Entry]]:
    """An agent that is held in Python, beside the command or SB3's own loop."""
    ours = Entry("ours", workload, json.dumps({"way": way, "configure": configure}))
    return ours, [Entry("sb3" if way == "by hand" else "ours", workload)]


HELD = {
    f"{name}, {way}{'' if configure else ', unconfigured'}": _way(name, way, configure)
    for name in ("ppo", "dqn", "ppo-lite", "dqn-lite")
    for way in ("fit", "keras", *["by hand"] * (name == "dqn"))
    for configure in (True, False)
}


def _curious(workload: str, **options: Any) -> tuple[Entry, list[Entry]]:
    """A run that may start an exploration bonus, beside one that may not."""
    ours, plain = (json.dumps(options | {"curiosity": weight}) for weight in (None, 0))
    return Entry("ours", workload, ours), [Entry("ours", workload, plain)]


_MINATAR = dict(env="MinAtar/Breakout-v0", preset="auto", num_envs=32)
CURIOUS = {
    **{f"{name}, curiosity": _curious(name) for name in ("ppo", "dqn", "ppo-cheetah")},
    **{f"{name}-minatar, curiosity": _curious(name, **_MINATAR) for name in ("ppo", "dqn")},
}


def python_for(library: str, root: Path) -> str:
    if library not in PEERS:
        return sys.executable
    name, packages = PEERS[library]
    python, ready = root / name / "bin" / "python", root / name / "ready"
    if not ready.exists() or ready.read_text().split() != packages:
        venv.create(root / name, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        ready.write_text(" ".join(packages))
    return str(python)


class Contender:
    """One library's process, which has warmed up when this is built."""

    def __init__(self, entry: Entry, seconds: float, peers: Path) -> None:
        ours, copy = entry.library not in PEERS, Path(tempfile.gettempdir(), entry.library)
        words = ["-m", "benchmarks.ours", "speed"] if ours else ["-m", "benchmarks.peers"]
        words += [entry.workload, str(seconds), entry.options if ours else entry.library]
        command, launched = [python_for(entry.library, peers), *words], time.time()
        self._entry = entry
        self._process: Any = subprocess.Popen(
            command,
            cwd=copy if copy.is_dir() else None,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.seconds = self._result("first_step") - launched

    def _result(self, name: str) -> Any:
        seen = ""
        for line in self._process.stdout:
            if line.startswith("RESULT"):
                print(*self._entry, line.strip(), file=sys.stderr, flush=True)
                return json.loads(line.removeprefix("RESULT"))[name]
            seen += line
        raise SystemExit(f"{self._entry} failed:\n{seen[-3000:]}")

    def turn(self) -> float:
        print(file=self._process.stdin, flush=True)
        return self._result("speed")

    def finish(self) -> float:
        """Returns its peak memory in GB."""
        self._process.kill()
        return os.wait4(self._process.pid, 0)[2].ru_maxrss / (
            1e9 if sys.platform == "darwin" else 1e6
        )


def print_table(header: str, rows: list[list[str]]) -> None:
    print(f"| {header} |\n{'|---' * len(header.split(' | '))}|")
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))


def _heats(rows: dict[str, tuple[Entry, list[Entry]]]) -> list[list[Entry]]:
    """Entries that are compared with each other take turns, so that they meet the same noise."""
    heats: list[dict[Entry, None]] = []
    for ours, peers in rows.values():
        heat = next((h for h in heats if h.keys() & {ours, *peers}), None)
        if heat is None:
            heats.append(heat := {})
        heat |= dict.fromkeys([ours, *peers])
    return [list(heat) for heat in heats]


def speeds(args: argparse.Namespace) -> None:
    usual = HELD if args.held else CURIOUS if args.curious else ROWS
    rows = {name: (ROWS | HELD | CURIOUS)[name] for name in args.only or usual}
    if args.against:
        for commit in args.against:
            unpack(commit, Path(tempfile.gettempdir(), commit))
        own = {ours: name for name, (ours, _) in reversed(rows.items())}
        rows = {
            name: (ours, [ours._replace(library=commit) for commit in args.against])
            for ours, name in reversed(own.items())
        }
    if not native_bfloat16():
        print("This CPU has no bfloat16 arithmetic, so those rows are left out.")
        rows = {name: row for name, row in rows.items() if "bfloat16" not in name}
    results: dict[Entry, Any] = collections.defaultdict(lambda: collections.defaultdict(list))
    for heat in _heats(rows) * args.rounds:
        running = {entry: Contender(entry, args.seconds, args.peers) for entry in heat}
        for entry in heat * args.turns:
            results[entry]["speed"].append(running[entry].turn())
        for entry, contender in running.items():
            results[entry]["first_step"].append(contender.seconds)
            results[entry]["gigabytes"].append(contender.finish())
    median = {e: {k: statistics.median(x) for k, x in seen.items()} for e, seen in results.items()}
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", help=f"One of {list(ROWS)}; repeatable.")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--turns", type=int, default=3, help="Of each library in a round.")
    parser.add_argument("--seconds", type=float, default=1, help="Least length of a turn.")
    parser.add_argument("--held", action="store_true", help="The rows for agent objects.")
    parser.add_argument("--curious", action="store_true", help="The rows for --curiosity=auto.")
    parser.add_argument("--against", action="append", help="A commit, in place of the peers.")
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers"))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:  # For what the killed processes leave.
        os.environ["TMPDIR"] = tempfile.tempdir = scratch
        speeds(args)


if __name__ == "__main__":
    main()
