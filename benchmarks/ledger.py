"""Results that are kept as they arrive, so that a long benchmark resumes by run."""

import argparse
import itertools
import json
import multiprocessing
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any


class Ledger:
    """`results/NAME.jsonl`. A run is a NamedTuple with a `label`, and a later line replaces an
    earlier one."""

    def __init__(self, name: str, kind: Any) -> None:
        self.path, self._kind = Path(__file__).with_name("results") / f"{name}.jsonl", kind

    def recorded(self) -> dict[Any, dict[str, Any]]:
        rows = map(json.loads, self.path.read_text().splitlines() if self.path.exists() else [])
        return {self._kind(*(row[name] for name in self._kind._fields)): row for row in rows}

    def fill(self, runs: Iterable[Any], measure: Callable[[Any], Any], about: str | None) -> None:
        """Measures those that the command line asks for, each in a new process."""
        parser = argparse.ArgumentParser(description=about)
        parser.add_argument("--only", action="append", help="Words that a run has; repeatable.")
        parser.add_argument("--jobs", type=int, default=1, help="Runs at once, on a thread each.")
        parser.add_argument("--again", action="store_true", help="Repeat runs that are recorded.")
        parser.add_argument("--tables", action="store_true", help="Only print what is recorded.")
        args = parser.parse_args()
        wanted, done = [words.split(",") for words in args.only or [""]], self.recorded()
        due = [
            run
            for run in sorted(runs, key=lambda run: run.seed)
            if any(all(word in run.label for word in words) for words in wanted)
            and (args.again or run not in done)
        ]
        if args.tables or not due:
            return
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["tensorflow", "keras"])
        self.path.parent.mkdir(exist_ok=True)
        with context.Pool(args.jobs, maxtasksperchild=1) as pool:
            for row in pool.imap_unordered(measure, due):
                with self.path.open("a") as file:
                    print(json.dumps(row), file=file)
                print(*row.values(), flush=True)

    def print_figures(self) -> None:
        """Prints each kind of run's `figures` by seed. The seed must be a run's last field."""
        for kind, group in itertools.groupby(sorted(self.recorded().items()), lambda x: x[0][:-1]):
            each = [row["figures"] for _, row in group]
            cells = (f"{name} {', '.join(f'{x[name]:g}' for x in each)}" for name in each[0])
            print(*kind, "|", " | ".join(cells))
