"""Runs one agent over seeds and settings, several at once, and finds the best setting."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfagents_lite.api.runs import AgentLike, fit
from tfagents_lite.core import arguments
from tfagents_lite.core.arguments import Arguments
from tfagents_lite.core.children import Lost, ready
from tfagents_lite.core.config import DatasetConfig
from tfagents_lite.core.errors import TrainingError, UsageError, log
from tfagents_lite.core.hardware import VISIBLE_CARDS, cores, nvidia_cards
from tfagents_lite.core.options import Options, option, options
from tfagents_lite.core.surroundings import seed_globally
from tfagents_lite.distribute.child_runs import ChildRun
from tfagents_lite.distribute.signals import Interrupted, StopRequest
from tfagents_lite.envs import instances
from tfagents_lite.experiments import curves, search
from tfagents_lite.experiments.trials import RECORD, Record, Trial, folder_name, varied_texts
from tfagents_lite.monitoring import tracking
from tfagents_lite.saving.folder import RunFolder
from tfagents_lite.settings import objects, registry
from tfagents_lite.settings.resolving import resolve_run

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
        "0.999}}'. A range may have \"log\": true.")
    trials: int = option(20, "Settings that a search tries.", low=1, high=100_000)
    prune: bool = option(True, "End a search's trial once its first seed trails the median.")
    jobs: int | None = option(None, "Runs at once. auto: one for each core.", low=1, high=1024)
# fmt: on


@dataclasses.dataclass(frozen=True)
class Sweep:
    """A finished sweep, with its best trial first. It can be used as its folder's path."""

    logdir: Path
    trials: list[Trial]
    best_options: dict[str, Any]  # The best trial's options, and those that all trials share.

    def __fspath__(self) -> str:
        return str(self.logdir)


def _train(agent: AgentLike, pruning: bool, callbacks: Any, /, **given: Any) -> None:
    seed_globally(given["seed"])
    resolved = resolve_run(agent, given)
    if pruning:  # Pruning compares trials at each evaluation, so none may be skipped.
        job = resolved.job.with_options(eval_every=resolved.job.config.eval_period)
        resolved = resolved._replace(job=job)
    fit(resolved, callbacks)


class _Sweeper:
    def __init__(
        self, agent: Any, asked: SweepOptions, shared: dict[str, Any], functions: dict[str, Any]
    ):
        self._asked, self._shared, self._functions = asked, shared, functions
        self._root, self._cls = Path(asked.logdir), agent.Config
        self._agent = agent
        self._seeds = list(dict.fromkeys(asked.seeds))
        recorded = {name: x for name, x in shared.items() if not name.startswith("trust")}
        self._record = Record(self._root, {"agent": asked.agent, "search": asked.search} | recorded)
        self._earlier = sorted(self._root.glob("*/seed*/config.json"))
        self._search, self._handles = None, dict[Trial, Any]()
        self._running: dict[ChildRun, tuple[Trial, int]] = {}
        self._cards, self._card_of = nvidia_cards(), dict[ChildRun, str]()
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
        count = max(asked.trials, len(self.trials)) if asked.search else len(self.trials)
        usual = 1 if shared.get("single_instance") else cores()
        self._jobs = min(asked.jobs or usual, count * len(self._seeds))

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
            for trial in self.trials:
                self._handles[trial] = self._search.ask(trial.options)[0]
                self._should_prune(trial)  # Only to report its earlier evaluations to the search.
                self._tell_if_finished(trial)
        # Seeds come outermost, so that a grid that is stopped early has covered every setting.
        for seed in self._seeds:
            yield from ((trial, seed) for trial in self.trials if seed in self._pending(trial))
        if not self._search:
            return
        for _ in range(len(self.trials), self._asked.trials):
            handle, setting = self._search.ask()
            if same := next((trial for trial in self.trials if trial.options == setting), None):
                self._search.tell(handle, None if self._pending(same) else same.score, same.pruned)
                continue
            trial = self._record.add(f"trial-{len(self.trials)}", setting)
            self.trials.append(trial)
            self._handles[trial] = handle
            yield from ((trial, seed) for seed in self._seeds if not trial.pruned)

    def _curve(self, trial: Trial, seed: int) -> curves.Curve:
        return curves.merit(RunFolder(self._logdir(trial, seed)).read_metrics())

    def _should_prune(self, trial: Trial) -> bool:
        assert self._search is not None
        rows = RunFolder(self._logdir(trial, self._seeds[0])).read_metrics()
        return self._search.hopeless(self._handles[trial], curves.of(rows, curves.EVALUATED).values)

    def _tell_if_finished(self, trial: Trial) -> None:
        if self._search and trial in self._handles and not self._pending(trial):
            self._search.tell(self._handles.pop(trial), trial.score, trial.pruned)

    def _launch(self, trial: Trial, seed: int) -> None:
        self._record.write()
        share = {"threads": max(1, cores() // self._jobs)} if self._jobs > 1 else {}
        given: dict[str, Any] = share | self._shared | self._functions | trial.options
        given |= self._earlier_seeds_config(trial, seed)
        if issubclass(self._cls, DatasetConfig) and not given.keys() & {"env", "eval_env"}:
            given["estimate"] = True  # With no env, the run can be ranked only by an estimate.
        pruning, logdir = bool(self._search and self._asked.prune), self._logdir(trial, seed)
        begin = functools.partial(_train, self._agent, pruning, logdir=logdir, seed=seed, **given)
        card = self._card_for(given)
        environment = {VISIBLE_CARDS: card} if card else {}
        child = ChildRun(begin, environment, label=f"{trial.name}, seed {seed}: ")
        self._running[child], self._card_of[child] = (trial, seed), card

    def _card_for(self, given: dict[str, Any]) -> str:
        """Returns the GPU with the fewest runs, or "" if the run names a device or a strategy."""
        if ":" in given.get("device", "") or given.get("strategy", "single") != "single":
            return ""
        taken = [self._card_of[child] for child in self._running]
        return min(self._cards, key=taken.count, default="")

    def _earlier_seeds_config(self, trial: Trial, seed: int) -> dict[str, Any]:
        """Makes a resumed trial's new seeds use its stored config, even if presets have changed."""
        others = [path for path in self._earlier if path.parent.parent.name == trial.name]
        if not others or RunFolder(self._logdir(trial, seed)).config.exists():
            return {}
        return {"config": str(others[0])}

    def _read_report(self, child: ChildRun, stop: StopRequest) -> None:
        trial, seed = self._running[child]
        try:
            progress = child.next_report()
            if child.done and not trial.pruned:
                if not (curve := self._curve(trial, seed)).values:
                    raise TrainingError("No episode ended. Sweep with --eval_episodes above 0.")
                trial.scores[seed] = curve.final
                log.info("%s, seed %d: %.4g", trial.name, seed, curve.final)
        except (UsageError, TrainingError) as error:
            # The child was stopped before it had installed its signal handlers.
            if isinstance(error, Lost) and stop.made():
                return
            progress, trial.errors[seed] = None, f"{error}\n{error.__cause__ or ''}".strip()
            log.warning("%s, seed %d failed: %s", trial.name, seed, error)
        midway = progress is not None and progress.steps < progress.total_steps
        evaluated = progress is not None and curves.EVALUATED in progress.metrics
        if midway and evaluated and seed == self._seeds[0] and trial in self._handles:
            trial.pruned = self._should_prune(trial)
            if trial.pruned:
                log.info("%s is pruned.", trial.name)
                for other in (c for c, (its, _) in self._running.items() if its is trial):
                    other.leave()
        if child.done or trial.pruned:
            self._record.write()
            self._tell_if_finished(trial)

    def run(self) -> None:
        runs, interrupt = self._runs(), None
        with StopRequest() as stop, contextlib.ExitStack() as stack:
            stack.callback(self._close)
            while True:
                while (
                    not interrupt and len(self._running) < self._jobs and (due := next(runs, None))
                ):
                    self._launch(*due)
                if not self._running:
                    break
                for child in ready(self._running):
                    try:
                        self._read_report(child, stop)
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

    def _close(self) -> None:
        for child in self._running:
            child.close()

    def ranked(self) -> list[Trial]:
        """Returns the trials, best first.

        Among trials with equal scores, or that reached `stop_at_return`, the faster learner comes
        first.
        """
        target = self._shared.get("stop_at_return")

        def merit(trial: Trial) -> tuple[float, ...]:
            if trial.score is None:
                return (0,)
            each = [curve for seed in trial.scores if (curve := self._curve(trial, seed)).values]
            if target is not None and min(trial.scores.values()) >= target:
                return 2, -sum(curve.steps[-1] for curve in each)
            return 1, trial.score, sum(statistics.fmean(curve.values) for curve in each)

        own = [
            dataclasses.replace(t, scores={s: t.scores[s] for s in self._seeds if s in t.scores})
            for t in self.trials
        ]
        return sorted(own, key=merit, reverse=True)


def _with_stored_arguments(axes: Any) -> Any:
    """Encodes the `env_kwargs` of a grid or search, so that their tuples survive JSON."""
    if isinstance(axes, list | tuple):
        return list(map(_with_stored_arguments, axes))
    if not isinstance(axes, dict):
        return axes
    varied = {k: list(x) if type(x) is tuple else x for k, x in axes.items() if "env_kwargs" in k}
    if Arguments.of(varied).holds_objects:
        raise UsageError(
            "A sweep can vary only those env_kwargs that JSON holds. Bind the others to the env "
            "with functools.partial."
        )
    return axes | Arguments.of(varied)


def sweep(agent: AgentLike, env: Any = None, **options: Any) -> Sweep:
    """Trains an agent on each seed and setting.

    Runs are child processes, so a script needs `if __name__ == "__main__":`. Each gets its own copy
    of a Keras model or optimizer.

    Args:
        agent: As for `train`.
        env: An id, or a class or function that makes an env.
        **options: The flags of the `sweep` command, and those that all runs share.

    Returns:
        The sweep, with its `trials` ranked and its `best_options`.

    Example:
        >>> grid = {"clip": [0.1, 0.2]}
        >>> tl.sweep("ppo", "CartPole-v1", grid=grid, logdir="runs/clips")  # doctest: +SKIP
    """
    given = options | ({} if env is None else {"env": env})
    algorithm: Any = agent and registry.find(agent)
    name = algorithm and registry.name_for(algorithm)
    own = {name: given.pop(name) for name in SweepOptions.__dataclass_fields__ if name in given}
    for option_name in own.keys() & {"grid", "search"}:
        own[option_name] = _with_stored_arguments(own[option_name])
    asked = SweepOptions.from_keywords(own | {"agent": name})
    if not (asked.agent and asked.logdir and asked.seeds):
        raise UsageError("Give --agent=NAME, --logdir=FOLDER and at least one of --seeds.")
    if asked.grid and asked.search:
        raise UsageError("Give --grid or --search, not both. A search takes lists of choices too.")
    plain, functions = objects.split(given)
    if any(map(instances.is_made, functions.values())):
        raise UsageError(
            "Each run of a sweep makes its own envs. Pass an id, a class or a function."
        )
    shared = search.plain(algorithm.Config, plain)
    varied = {name for axes in (asked.search, *(asked.grid or ())) for name in axes}
    if {"seed", "logdir"} & (varied | set(shared)):
        raise UsageError("A sweep gives each run its seed and folder. Use --seeds=0,1,2.")
    if both := varied & set(shared):
        raise UsageError(f"--{min(both)} is both given and varied. Drop one of the two.")
    folder = RunFolder(asked.logdir)
    if folder.config.exists():
        raise UsageError(f"--logdir={folder.path} holds a single run. Use another folder.")
    with folder.claimed():
        sweeper = _Sweeper(algorithm, asked, shared, functions)
        sweeper.check()
        sweeper.run()
    trials = sweeper.ranked()
    if trials[0].score is None:
        raise TrainingError(f"No setting finished on every seed. {folder.path / RECORD} says why.")
    return Sweep(folder.path, trials, shared | functions | trials[0].options)
