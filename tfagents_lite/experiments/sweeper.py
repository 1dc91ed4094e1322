"""Launches a sweep's runs, several at once, and follows, prunes and ranks them."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tqdm import tqdm

from tfagents_lite.api.runs import AgentLike, fit
from tfagents_lite.core import arguments, cluster
from tfagents_lite.core.children import Lost, ready
from tfagents_lite.core.errors import TrainingError, UsageError, log
from tfagents_lite.core.hardware import VISIBLE_CARDS, cores, nvidia_cards
from tfagents_lite.core.options import Options, option, options
from tfagents_lite.core.surroundings import seed_globally
from tfagents_lite.core.text import amount
from tfagents_lite.distribute.child_runs import ChildRun, RunChannel
from tfagents_lite.distribute.signals import Interrupted, StopRequest
from tfagents_lite.engine.evaluation import EXCESS, mean_excess
from tfagents_lite.evaluation.review import Review
from tfagents_lite.experiments import curves, ray_runs, search
from tfagents_lite.experiments.compiled import SharedPrograms
from tfagents_lite.experiments.trials import RECORD, Record, Trial, folder_name, varied_texts
from tfagents_lite.monitoring import tracking
from tfagents_lite.monitoring.progress import SECONDS_BETWEEN_LINES
from tfagents_lite.saving.folder import RunFolder
from tfagents_lite.settings.resolving import resolve_run

_MOST_REPEATS = 100  # A search has run out once it draws this many known settings in a row.
_SETTINGS_TRIED = 10  # The number of settings that `check` tries, to see whether any can start.


# fmt: off
@options
class SweepOptions(Options):
    """Runs an agent over seeds and a grid or a search, and prints the best command.

    Every other flag goes to the agent's train command.
    """

    agent: str = option("", "The agent, such as ppo or module:Class.")
    logdir: str = option("", "The folder for all the runs. The same command resumes the sweep.")
    seeds: tuple[int, ...] = option((0,), "The seeds on which every setting runs.", low=0)
    grid: list[dict[str, Any]] | None = option(
        None, "Values to combine, as JSON: '{\"gamma\": [0.9, 0.99], \"recurrent\": [true, false]}'"
        ", or a list of such grids.")
    search: dict[str, Any] = option(
        {}, "Ranges or lists for Optuna to search, as JSON: '{\"gamma\": {\"low\": 0.9, \"high\": "
        "0.999}}'. A range may have \"log\": true. Default: with --trials or --time_limit and no "
        "--grid, the agent's own ranges.")
    trials: int | None = option(
        None, "Settings that a search tries. auto: 20, or as many as --time_limit allows.", low=1,
        high=100_000)
    time_limit: float | None = option(
        None, "Seconds after which the sweep saves its runs, and gives the best so far.", above=0)
    prune: bool = option(True, "End a search's trial once its first seed trails the median.")
    ray: str = option("", "Spread the runs over the Ray cluster at this HOST:PORT, or at auto.")
    jobs: int | None = option(None, "Runs at once. auto: one for each core.", low=1, high=1024)
# fmt: on


def _train(agent: AgentLike, pruning: bool, callbacks: Any, /, **given: Any) -> None:
    seed_globally(given["seed"])
    resolved = resolve_run(agent, given)
    if pruning:  # Pruning compares trials at each evaluation, so none may be skipped.
        job = resolved.job.with_options(eval_every=resolved.job.config.eval_period)
        resolved = resolved._replace(job=job)
    fit(resolved, callbacks)


class Sweeper:
    def __init__(
        self,
        agent: Any,
        asked: SweepOptions,
        shared: dict[str, Any],
        functions: dict[str, Any],
        progress: bool,
    ):
        self._started, self._progress, self._last_line = time.monotonic(), progress, 0.0
        self._most_trials = asked.trials or (search.MOST_SETTINGS if asked.time_limit else 20)
        # A search of the agent's own ranges starts with its defaults, which are hard to beat.
        self._tries_defaults = asked.search == search.usual_space(agent, shared)
        self._asked, self._shared, self._functions = asked, shared, functions
        self._root, self._cls = Path(asked.logdir), agent.Config
        self._agent = agent
        self.unfinished = False  # Whether time or a signal has cut the sweep short.
        self._seeds = list(dict.fromkeys(asked.seeds))
        recorded = {name: x for name, x in shared.items() if not name.startswith("trust")}
        self._record = Record(self._root, {"agent": asked.agent, "search": asked.search} | recorded)
        self._earlier = sorted(self._root.glob("*/seed*/config.json"))
        self._search, self._handles = None, dict[Trial, Any]()
        self._running: dict[Any, tuple[Trial, int]] = {}
        self._cards, self._card_of = nvidia_cards(), dict[RunChannel, str]()
        if asked.search:
            # With one seed throughout, a resumed search would draw its first settings again.
            seed = len(self._record.trials)
            self._search = search.Search(self._cls, asked.search, asked.prune, seed)
            self.trials = list(self._record.trials.values())
            self._refuse_foreign_settings()
        else:
            grid = search.expand(self._cls, asked.grid or [])
            shown = varied_texts(grid)
            self.trials = [self._record.add(folder_name(x, shown), x) for x in grid]
        if asked.search and self._tries_defaults and not self.trials:
            self.trials.append(self._record.add("default", {}))
        count = max(self._most_trials, len(self.trials)) if asked.search else len(self.trials)
        self._runs_planned = count * len(self._seeds)

    def _refuse_foreign_settings(self) -> None:
        """A recorded trial is run again, so it may hold only what this call's search could draw."""
        for trial in self.trials:
            for name, value in trial.options.items():
                axis = self._asked.search.get(name)
                if isinstance(axis, list):
                    drawn = (search.plain(self._cls, {name: x})[name] for x in axis)
                    known = any(arguments.same(value, x) for x in drawn)
                else:
                    known = axis is not None and isinstance(value, int | float)
                if not known:
                    raise UsageError(
                        f"{self._root / RECORD} has a trial with --{name}={value!r:.80}, which is "
                        "not in this search. Restore the file, or use another --logdir."
                    )

    def check(self) -> None:
        """Raises an error that all runs would share, once and before anything is written."""
        given = self._shared | self._functions | {"logdir": self._root}
        ranges = self._asked.search.items()
        lowest = {name: x[0] if isinstance(x, list) else x["low"] for name, x in ranges}
        errors = []
        for setting in [*(trial.options for trial in self.trials[:_SETTINGS_TRIED]), lowest]:
            try:
                job, source, *_ = resolve_run(self._agent, given | setting)
                tracking.prepare(job.config)
                config = job.config
                if config.limits and not (config.eval_episodes and (config.env or config.eval_env)):
                    raise UsageError(
                        "A sweep with --cost_limit needs --eval_episodes above 0, and an env."
                    )
                log.info("%s", source and job.reading(source))
                return
            except Exception as error:  # The user's env may raise anything.
                errors.append(error)
        if len(self.trials) <= _SETTINGS_TRIED or len({str(error) for error in errors}) == 1:
            raise errors[0]

    def _logdir(self, trial: Trial, seed: int) -> Path:
        return self._root / trial.name / f"seed{seed}"

    def _pending(self, trial: Trial) -> list[int]:
        ended = trial.scores | trial.errors
        return [] if trial.pruned else [seed for seed in self._seeds if seed not in ended]

    def _runs(self) -> Iterator[tuple[Trial, int]]:
        """Yields the trials and seeds to run. A search draws a setting only when a job is free."""
        if self._search:
            for trial in (trial for trial in self.trials if trial.options):
                self._handles[trial] = self._search.ask(trial.options)[0]
                self._should_prune(trial)  # Only to report its earlier evaluations to the search.
                self._tell_if_finished(trial)
        # Seeds come outermost, so that a grid that is stopped early has covered every setting.
        for seed in self._seeds:
            yield from ((trial, seed) for trial in self.trials if seed in self._pending(trial))
        if not self._search:
            return
        repeats = 0
        for _ in range(len(self.trials), self._most_trials):
            handle, setting = self._search.ask()
            if same := next((trial for trial in self.trials if trial.options == setting), None):
                self._search.tell(
                    handle, None if self._pending(same) else self._objective(same), same.pruned
                )
                if (repeats := repeats + 1) > _MOST_REPEATS:
                    return
                continue
            repeats = 0
            trial = self._record.add(f"trial-{len(self.trials)}", setting)
            self.trials.append(trial)
            self._handles[trial] = handle
            yield from ((trial, seed) for seed in self._seeds if not trial.pruned)

    def _curve(self, trial: Trial, seed: int) -> curves.Curve:
        return curves.merit(RunFolder(self._logdir(trial, seed)).read_metrics())

    def _should_prune(self, trial: Trial) -> bool:
        assert self._search is not None
        rows = RunFolder(self._logdir(trial, self._seeds[0])).read_metrics()
        evaluated = (row for row in rows if curves.EVALUATED in row)
        curve = [search.objective(row[curves.EVALUATED], row.get(EXCESS, 0.0)) for row in evaluated]
        return self._search.hopeless(self._handles[trial], curve)

    def _excess(self, trial: Trial) -> float:
        """Returns by how much a trial's exports exceed their limits on cost, over its seeds."""
        seeds = (seed for seed in self._seeds if seed in trial.scores)
        reviews = (Review.read(RunFolder(self._logdir(trial, seed))) for seed in seeds)
        return mean_excess([review.evaluation for review in reviews if review])

    def _objective(self, trial: Trial) -> float | None:
        return None if trial.score is None else search.objective(trial.score, self._excess(trial))

    def _tell_if_finished(self, trial: Trial) -> None:
        if self._search and trial in self._handles and not self._pending(trial):
            self._search.tell(self._handles.pop(trial), self._objective(trial), trial.pruned)

    def _launch(self, trial: Trial, seed: int) -> None:
        self._record.write()
        threads = 1 if self._asked.ray else max(1, cores() // self._jobs)
        share = {"threads": threads} if self._jobs > 1 or self._asked.ray else {}
        given: dict[str, Any] = share | self._shared | self._functions | trial.options
        has_env = given.keys() & {"env", "eval_env"}
        if self._cls.is_offline(self._shared | trial.options) and not has_env:
            given["estimate"] = True  # With no env, the run can be ranked only by an estimate.
        pruning, logdir = bool(self._search and self._asked.prune), self._logdir(trial, seed)
        train = functools.partial(_train, self._agent, pruning, seed=seed, **given)
        earlier = self._earlier_seed(trial, seed)
        if self._asked.ray:
            child: RunChannel = ray_runs.RayRun(
                train, RunFolder(logdir), earlier, ray_runs.cores_for(given)
            )
        else:
            paths = {"logdir": logdir} | ({"config": str(earlier.config)} if earlier else {})
            environment = self._programs.environment(given.get("threads"))
            if card := self._card_for(given):
                environment[VISIBLE_CARDS] = card
            child = ChildRun(functools.partial(train, **paths), environment)
            self._card_of[child] = card
        child.label, self._running[child] = f"{trial.name}, seed {seed}: ", (trial, seed)

    def _card_for(self, given: dict[str, Any]) -> str:
        """Returns the GPU with the fewest runs, or "" if the run names a device or a strategy."""
        if ":" in given.get("device", "") or given.get("strategy", "single") != "single":
            return ""
        taken = [self._card_of[child] for child in self._running]
        return min(self._cards, key=taken.count, default="")

    def _earlier_seed(self, trial: Trial, seed: int) -> RunFolder | None:
        """Returns the run whose settings a resumed trial's new seed takes, in case presets have
        changed since."""
        others = [path for path in self._earlier if path.parent.parent.name == trial.name]
        is_new = not RunFolder(self._logdir(trial, seed)).config.exists()
        return RunFolder(others[0].parent) if others and is_new else None

    def _score(self, trial: Trial, seed: int) -> float:
        """Returns a run's final value. With a baseline or a limit, it is that of the export."""
        if review := Review.read(RunFolder(self._logdir(trial, seed))):
            return review.evaluation.mean_return
        if not (curve := self._curve(trial, seed)).values:
            if self._cls.is_offline(self._shared | trial.options):
                raise TrainingError(
                    "The logs cannot support an estimate of its policy, so it is not ranked. "
                    "evaluate says why."
                )
            raise TrainingError("No episode ended. Sweep with --eval_episodes above 0.")
        return curve.final

    def _show(self, news: str) -> None:
        """Prints a line of progress."""
        self._last_line = time.monotonic()
        if not self._progress:
            return
        done = sum(len(self._seeds) - len(self._pending(trial)) for trial in self.trials)
        endless = self._search and self._most_trials == search.MOST_SETTINGS
        count = f"{done}" if endless else f"{done} of {self._runs_planned}"
        elapsed = tqdm.format_interval(self._last_line - self._started)
        print(f"[{elapsed}, {count} runs done] {news}", flush=True)

    def _read_report(self, child: RunChannel, stopping: bool) -> None:
        trial, seed = self._running[child]
        try:
            progress = child.next_report()
            if child.done and not trial.pruned:
                trial.scores[seed] = score = self._score(trial, seed)
                self._show(f"{trial.name}, seed {seed}: {amount(score)}")
        except (UsageError, TrainingError) as error:
            # The child was stopped before it had installed its signal handlers.
            if isinstance(error, Lost) and stopping:
                return
            progress, trial.errors[seed] = None, f"{error}\n{error.__cause__ or ''}".strip()
            log.warning("%s, seed %d failed: %s", trial.name, seed, error)
        midway = progress is not None and progress.steps < progress.total_steps
        if progress and midway and time.monotonic() > self._last_line + SECONDS_BETWEEN_LINES:
            self._show(
                f"{trial.name}, seed {seed}: step {progress.steps:,} of {progress.total_steps:,}"
            )
        evaluated = progress is not None and curves.EVALUATED in progress.metrics
        if midway and evaluated and seed == self._seeds[0] and trial in self._handles:
            trial.pruned = self._should_prune(trial)
            if trial.pruned:
                self._show(f"{trial.name} is pruned.")
                for other in (c for c, (its, _) in self._running.items() if its is trial):
                    other.leave()
        if child.done or trial.pruned:
            self._record.write()
            self._tell_if_finished(trial)

    def run(self) -> Interrupted | None:
        """Runs until all is done, time is up or a signal comes. Returns the signal's error."""
        runs, stopping, limit = self._runs(), False, self._asked.time_limit or math.inf
        with StopRequest() as stop, contextlib.ExitStack() as stack:
            self._jobs = min(self._room(stack), self._runs_planned)
            self._programs = stack.enter_context(contextlib.closing(SharedPrograms()))
            stack.callback(self._close)
            while True:
                while (
                    not stopping and len(self._running) < self._jobs and (due := next(runs, None))
                ):
                    self._launch(*due)
                if not self._running:
                    break
                for child in ready(self._running):
                    try:
                        self._read_report(child, stopping or stop.made())
                    except Interrupted as error:
                        stop.number = stop.number or (0 if stopping else error.number)
                    if child.done:
                        del self._running[child]
                        child.close()
                if not stopping and (stop.made() or time.monotonic() - self._started > limit):
                    self.unfinished = stopping = True
                    for child in self._running:
                        child.interrupt()
            signalled = stop.made()
            return (
                Interrupted("Stopped. The same command resumes it.", stop.number)
                if signalled
                else None
            )

    def _room(self, stack: contextlib.ExitStack) -> int:
        """Joins any cluster until `stack` closes, and returns the number of runs at once."""
        asked, shared, usual = self._asked, self._shared, cores()
        if asked.ray:
            lists = [(k, x) for k, x in asked.search.items() if isinstance(x, list)]
            searched = ({name: x} for name, choices in lists for x in choices)
            settings = [shared, *searched, *(trial.options for trial in self.trials)]
            stack.enter_context(ray_runs.joined(asked.ray, settings))
            usual = max(1, sum(cluster.cores_by_node()) // ray_runs.cores_for(shared))
        return asked.jobs or (1 if shared.get("single_instance") else usual)

    def _close(self) -> None:
        for child in self._running:
            child.close()

    def ranked(self) -> list[Trial]:
        """Returns the trials, best first.

        Those that break a limit on cost come after those that keep it, and the nearest first.
        Among trials with equal scores, or that reached `stop_at_return`, the faster learner comes
        first.
        """
        target = self._shared.get("stop_at_return")

        def merit(trial: Trial) -> tuple[float, ...]:
            """The first number is a tier: failed, over a limit, scored, or at the target."""
            if trial.score is None:
                return (0,)
            each = [curve for seed in trial.scores if (curve := self._curve(trial, seed)).values]
            if trial.excess:
                return 1, -trial.excess
            if target is not None and min(trial.scores.values()) >= target:
                return 3, -sum(curve.steps[-1] for curve in each)
            return 2, trial.score, sum(statistics.fmean(curve.values) for curve in each)

        own = [
            dataclasses.replace(
                t,
                scores={s: t.scores[s] for s in self._seeds if s in t.scores},
                excess=self._excess(t),
            )
            for t in self.trials
        ]
        return sorted(own, key=merit, reverse=True)
