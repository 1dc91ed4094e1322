"""Runs one agent over seeds and settings, several at once, and finds the best setting."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import re
import statistics
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tfagents_lite import agents, api, settings
from tfagents_lite.config import Options, as_text, option, options
from tfagents_lite.errors import TrainingError, UsageError, log
from tfagents_lite.experiments import curves, search
from tfagents_lite.hardware import cores
from tfagents_lite.imports import name_of
from tfagents_lite.runtime import files
from tfagents_lite.runtime.child import Child, ready
from tfagents_lite.runtime.folder import FORMAT_VERSION, RunFolder, read_versioned
from tfagents_lite.runtime.signals import Interrupted, StopRequest

RECORD = "sweep.json"


# fmt: off
@options
class SweepOptions(Options):
    """Runs an agent over seeds and a grid or a search, and prints the best command.

    Every other flag goes to the agent's train command.
    """

    agent: str = option("", "Such as ppo.")
    logdir: str = option("", "The folder for all the runs. The same command resumes the sweep.")
    seeds: tuple[int, ...] = option((0,), "Each setting runs on each of these.", low=0)
    grid: list[dict[str, Any]] | None = option(
        None, "Values to combine, as JSON: '{\"gamma\": [0.9, 0.99], \"recurrent\": [true, false]}'"
        ", or a list of such grids.")
    search: dict[str, Any] = option(
        {}, "Ranges or lists for Optuna to search, as JSON: '{\"gamma\": {\"low\": 0.9, \"high\": "
        "0.999}}'. A range may have \"log\": true.")
    trials: int = option(20, "Settings that a search tries.", low=1)
    prune: bool = option(True, "End a search's trial once its first seed trails the median.")
    jobs: int | None = option(None, "Runs at once. auto: one for each core.", low=1)
# fmt: on


@dataclasses.dataclass(eq=False)
class Trial:
    """One setting. `scores` and `errors` are by seed."""

    name: str
    options: dict[str, Any]
    scores: dict[int, float] = dataclasses.field(default_factory=dict)
    errors: dict[int, str] = dataclasses.field(default_factory=dict)
    pruned: bool = False

    @property
    def score(self) -> float | None:
        """The mean over seeds of the final return, if every seed got there."""
        whole = self.scores and not self.errors and not self.pruned
        return statistics.fmean(self.scores.values()) if whole else None


@dataclasses.dataclass(frozen=True)
class Sweep:
    """A finished sweep, with its best trial first. It can stand wherever its path can."""

    logdir: Path
    trials: list[Trial]
    best_options: dict[str, Any]  # With those that all trials share.

    def __fspath__(self) -> str:
        return str(self.logdir)


def _folder_name(setting: Mapping[str, Any]) -> str:
    text = ",".join(f"{name}={as_text(value)}" for name, value in sorted(setting.items()))
    safe = re.sub(r"[^\w.,=+-]", "_", text, flags=re.ASCII)[:120]
    return (safe or "default") if safe == text else f"{safe}-{zlib.crc32(text.encode()):08x}"


class _Sweeper:
    """`sweep.json` has each trial's setting and outcome. All else is in the runs' own folders."""

    def __init__(self, asked: SweepOptions, shared: dict[str, Any], functions: dict[str, Any]):
        self._asked, self._shared, self._functions = asked, shared, functions
        self._root, self._cls = Path(asked.logdir), agents.find(asked.agent).Config
        self._seeds = list(dict.fromkeys(asked.seeds))
        self._known = self._read()
        self._search, self._handles = None, dict[Trial, Any]()
        self._running: dict[Child, tuple[Trial, int]] = {}
        if asked.search:
            seed = len(self._known)  # Or a resumed search would draw its first settings again.
            self._search = search.Search(self._cls, asked.search, asked.prune, seed)
            self.trials = list(self._known.values())
        else:
            named = {_folder_name(s): s for s in search.expand(self._cls, asked.grid or [])}
            self.trials = [self._known.setdefault(k, Trial(k, s)) for k, s in named.items()]
        count = max(asked.trials, len(self.trials)) if asked.search else len(self.trials)
        self._jobs = min(asked.jobs or cores(), count * len(self._seeds))
        for trial in self.trials:  # What failed is tried again, from its last checkpoint.
            trial.errors.clear()

    def _header(self) -> dict[str, Any]:
        return {"agent": self._asked.agent, "search": self._asked.search} | self._shared

    def _read(self) -> dict[str, Trial]:
        if not (self._root / RECORD).exists():
            return {}
        stored = read_versioned(self._root / RECORD, "a sweep's record", ("shared", "trials"))
        old, new = stored["shared"], self._header()
        changed = sorted(k for k in old | new if old.get(k) != new.get(k))
        for name in (k for k in changed if k != "total_steps"):
            was, now = (json.dumps(side.get(name)) for side in (old, new))
            raise UsageError(
                f"{self._root} holds a sweep with --{name}={was}, not {now}. Use another --logdir."
            )
        return {
            t["name"]: Trial(
                t["name"],
                t["options"],
                {} if changed else {int(seed): x for seed, x in t["scores"].items()},
                pruned=t["pruned"],
            )
            for t in stored["trials"]
        }

    def _write(self) -> None:
        trials = [dataclasses.asdict(trial) for trial in self._known.values()]
        record = {"format_version": FORMAT_VERSION, "shared": self._header(), "trials": trials}
        files.write_json(self._root / RECORD, record)

    def _logdir(self, trial: Trial, seed: int) -> Path:
        return self._root / trial.name / f"seed{seed}"

    def _waiting(self, trial: Trial) -> list[int]:
        return (
            [] if trial.pruned else [s for s in self._seeds if s not in trial.scores | trial.errors]
        )

    def _runs(self) -> Iterator[tuple[Trial, int]]:
        """A search is asked for a setting only once there is room to run it."""
        if self._search:
            for trial in self.trials:
                self._handles[trial] = self._search.ask(trial.options)[0]
                self._hopeless(trial)
                self._settle(trial)
        # Seeds come outermost, so that a grid that is stopped early has covered every setting.
        for seed in self._seeds:
            yield from ((trial, seed) for trial in self.trials if seed in self._waiting(trial))
        while self._search and len(self.trials) < self._asked.trials:
            handle, setting = self._search.ask()
            trial = Trial(f"trial-{len(self.trials)}", setting)
            self.trials.append(trial)
            self._known[trial.name], self._handles[trial] = trial, handle
            yield from ((trial, seed) for seed in self._seeds if not trial.pruned)

    def _curve(self, trial: Trial, seed: int) -> curves.Curve:
        return curves.returns(curves.read_rows(RunFolder(self._logdir(trial, seed))))

    def _hopeless(self, trial: Trial) -> bool:
        assert self._search is not None
        rows = curves.read_rows(RunFolder(self._logdir(trial, self._seeds[0])))
        return self._search.hopeless(self._handles[trial], curves.of(rows, curves.EVALUATED).values)

    def _settle(self, trial: Trial) -> None:
        if self._search and trial in self._handles and not self._waiting(trial):
            self._search.tell(self._handles.pop(trial), trial.score, trial.pruned)

    def _launch(self, trial: Trial, seed: int) -> None:
        self._write()
        share = {"threads": max(1, cores() // self._jobs)} if self._jobs > 1 else {}
        given = share | self._shared | self._functions | trial.options
        start = functools.partial(
            api.training, self._asked.agent, logdir=self._logdir(trial, seed), seed=seed, **given
        )
        self._running[Child(start, {}, label=f"{trial.name}, seed {seed}: ")] = trial, seed

    def _hear(self, child: Child) -> None:
        trial, seed = self._running[child]
        try:
            progress = child.receive()
            if child.done and not trial.pruned:
                if not (curve := self._curve(trial, seed)).values:
                    raise TrainingError("No episode ended. Turn on --eval_episodes.")
                trial.scores[seed] = curve.final
                log.info("%s, seed %d: %.4g", trial.name, seed, curve.final)
        except (UsageError, TrainingError) as error:
            progress, trial.errors[seed] = None, str(error)
            log.warning("%s, seed %d failed: %s", trial.name, seed, error)
        judged = progress and curves.EVALUATED in progress.metrics and seed == self._seeds[0]
        if judged and trial in self._handles and progress.steps < progress.total_steps:  # type: ignore[union-attr]
            trial.pruned = self._hopeless(trial)
            if trial.pruned:
                log.info("%s is pruned.", trial.name)
                for other in (c for c, (its, _) in self._running.items() if its is trial):
                    other.leave()
        if child.done or trial.pruned:
            self._write()
            self._settle(trial)

    def run(self) -> None:
        runs, interrupt = self._runs(), None
        with StopRequest() as stop, contextlib.ExitStack() as stack:
            stack.callback(lambda: [child.close() for child in self._running])
            while True:
                while (
                    not interrupt and len(self._running) < self._jobs and (due := next(runs, None))
                ):
                    self._launch(*due)
                if not self._running:
                    break
                for child in ready(self._running):
                    try:
                        self._hear(child)
                    except Interrupted as error:
                        stop.number = stop.number or error.number
                    if child.done:
                        del self._running[child]
                        child.close()
                if stop.made() and not interrupt:
                    interrupt = Interrupted("Stopped. The same command resumes it.", stop.number)
                    for child in self._running:
                        child.interrupt()
        if interrupt:
            raise interrupt

    def ranked(self) -> list[Trial]:
        """Of equal scores, as on a task that several settings solve, the quicker comes first."""

        def merit(trial: Trial) -> tuple[float, ...]:
            if trial.score is None:
                return (0,)
            seen = [x for seed in trial.scores for x in self._curve(trial, seed).values]
            return 1, trial.score, statistics.fmean(seen or [0.0])

        own = [
            dataclasses.replace(t, scores={s: t.scores[s] for s in self._seeds if s in t.scores})
            for t in self.trials
        ]
        return sorted(own, key=merit, reverse=True)


def sweep(agent: str, env: api.EnvLike | None = None, **options: Any) -> Sweep:
    """Trains `agent` on each seed and setting. The options are the `sweep` command's flags.

    Runs are child processes, so a script needs `if __name__ == "__main__":`.
    """
    given = options | ({} if env is None else {"env": env})
    own = {name: given.pop(name) for name in SweepOptions.__dataclass_fields__ if name in given}
    asked = settings.build(SweepOptions, own | {"agent": agent})
    if not (asked.agent and asked.logdir and asked.seeds):
        raise UsageError("Give --agent=NAME, --logdir=FOLDER and at least one of --seeds.")
    if asked.grid and asked.search:
        raise UsageError("Give --grid or --search, not both. A search takes lists of choices too.")
    cls = agents.find(agent).Config
    functions = {name: value for name, value in given.items() if callable(value)}
    shared = search.plain(cls, given | {name: name_of(f) for name, f in functions.items()})
    varied = {name for axes in (asked.search, *(asked.grid or ())) for name in axes}
    if {"seed", "logdir"} & (varied | set(shared)):
        raise UsageError("A sweep gives each run its seed and folder. Use --seeds=0,1,2.")
    for name in varied & set(shared):
        raise UsageError(f"--{name} is both given and varied. Drop one of the two.")
    folder = RunFolder(asked.logdir)
    if folder.config.exists():
        raise UsageError(f"--logdir={folder.path} holds a single run. Use another folder.")
    if "env" not in varied:  # A mistake that all runs share is told once, and nothing is written.
        settings.resolve(agent, shared | functions | {"logdir": folder.path})
    with folder.claimed():
        sweeper = _Sweeper(asked, shared, functions)
        sweeper.run()
    trials = sweeper.ranked()
    if trials[0].score is None:
        raise TrainingError(f"No setting finished on every seed. {folder.path / RECORD} says why.")
    return Sweep(folder.path, trials, shared | functions | trials[0].options)
