"""Judges the automatic presets on tasks under anonymous ids, and prints the tables.

    python -m benchmarks.defaults [--only=classic,ppo] [--jobs=2] [--again] [--tables]

A run is given its env, seed and budget, and nothing else. Its figure is that of its last weights,
acting greedily on fresh episodes. Each goes into `results/defaults.jsonl` as it arrives, and is not
repeated. Tune on seeds from 10 up, and never on these.
"""

import argparse
import json
import logging.handlers
import multiprocessing
import os
import time
from pathlib import Path
from typing import Any

from benchmarks import suites
from benchmarks.suites import Run

RESULTS = Path(__file__).with_name("results") / "defaults.jsonl"


def measure(run: Run) -> dict[str, Any]:
    import tfagents_lite as tl
    from tfagents_lite.settings import registry

    tl.configure(threads=1)
    heard = logging.handlers.BufferingHandler(1000)
    heard.setLevel(logging.WARNING)
    logging.getLogger("tfagents_lite").addHandler(heard)
    start, task = time.monotonic(), json.loads(run.task)
    name, *switches = run.agent.split(" --")
    options = dict.fromkeys(switches, True) | dict(seed=run.seed, total_steps=run.steps)
    agent = registry.find(name)("benchmarks.anonymous:task", env_kwargs=task, **options)
    history = agent.fit(verbose=0).history
    seconds, pay = round(time.monotonic() - start), task.get("pay", 1)
    played = agent.evaluate(episodes=suites.episodes(task["name"]), seed=1000 + run.seed)
    return run._asdict() | {
        "return": round(played.mean_return / pay, 2),
        "evaluations": [round(x / pay) for x in history["eval/return"] if x == x],
        "warnings": [record.getMessage() for record in heard.buffer],
        "seconds": seconds,
    }


def recorded() -> dict[Run, dict[str, Any]]:
    """A later line replaces an earlier one."""
    rows = map(json.loads, RESULTS.read_text().splitlines() if RESULTS.exists() else [])
    return {Run(*(row[name] for name in Run._fields)): row for row in rows}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", help="Words that a run must have; repeatable.")
    parser.add_argument("--jobs", type=int, default=1, help="Runs at once, each on one thread.")
    parser.add_argument("--again", action="store_true", help="Repeat runs that are recorded.")
    parser.add_argument("--tables", action="store_true", help="Only print what is recorded.")
    args = parser.parse_args()
    wanted, done = [words.split(",") for words in args.only or [""]], recorded()
    due = [
        run
        for run in sorted(suites.runs(), key=lambda run: run.seed)
        if any(all(word in run.label for word in words) for words in wanted)
        and (args.again or run not in done)
        and not args.tables
    ]
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tensorflow", "keras", "tensorflow_probability"])
    RESULTS.parent.mkdir(exist_ok=True)
    if due:
        with context.Pool(args.jobs, maxtasksperchild=1) as pool:
            for row in pool.imap_unordered(measure, due):
                with RESULTS.open("a") as file:
                    print(json.dumps(row), file=file)
                print(*row.values(), flush=True)
    suites.print_tables(recorded())


if __name__ == "__main__":
    main()
