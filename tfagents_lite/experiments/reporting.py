"""Groups runs by their settings, and compares the groups."""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.core.config import Config
from tfagents_lite.core.errors import UsageError, log, suggest
from tfagents_lite.core.metrics import sign
from tfagents_lite.core.options import Options, as_text, offered, option, options
from tfagents_lite.core.run_config import limits_by_name
from tfagents_lite.core.secrets import shareable
from tfagents_lite.core.text import amount
from tfagents_lite.core.types import Location
from tfagents_lite.engine.evaluation import UNKNOWN_EXCESS, cost_metric, mean_excess
from tfagents_lite.evaluation.review import Review
from tfagents_lite.experiments import charts, curves, pages, trials
from tfagents_lite.networks.limits import estimate_metric
from tfagents_lite.saving import files
from tfagents_lite.saving.folder import BOOKKEEPING, RunFolder
from tfagents_lite.settings import registry

# These decide what a baseline scores in evaluation.
_EVALUATION_SETTINGS = (
    "baseline", "env_kwargs", "wrappers", "max_episode_steps", "flicker", "eval_env",
    "eval_env_kwargs", "opponent",
)  # fmt: skip
# Runs that differ only in these are repeats of one experiment.
_INCIDENTAL = (
    "seed", "logdir", "preset", "config", "threads", "profile",
    "log_every", "checkpoint_every", "eval_every", "eval_episodes", "mlflow", "wandb",
)  # fmt: skip


# fmt: off
@options
class ReportOptions(Options):
    """Compares runs in an HTML page, a PNG and a CSV.

    Name the runs, or folders of them, before or after the flags.
    """

    output: str = option("report", "The folder for report.html, report.png and report.csv.")
    metric: str = option(
        "auto", "A name in metrics.jsonl. auto: eval/return, else episode/return; a VAE's error.")
    lower_is_better: bool | None = option(
        None, "Rank the lowest --metric first. auto: for a loss, an error or a cost.")
    title: str = option("Training report", "Title of the report's page.")
# fmt: on


class _Run(NamedTuple):
    folder: RunFolder
    settings: dict[str, Any]
    rows: list[dict[str, Any]]
    finished: bool
    limits: dict[str, float]


def _folders(path: Path) -> Iterator[Path]:
    visited = set()
    for parent, below, names in os.walk(path, followlinks=True):
        below.sort()
        if os.path.realpath(parent) in visited:
            below.clear()
        elif {"config.json", "metrics.jsonl"} <= set(names):
            below.clear()
            yield Path(parent)
        visited.add(os.path.realpath(parent))


def _settings(folder: RunFolder) -> dict[str, Any]:
    """Reads a run's settings, with defaults for any it lacks. A user's agent is not imported."""
    stored = folder.read_config()
    if (agent := stored["agent"]) in registry.BUILT_IN:
        config = registry.find(agent).Config.from_values(stored)
        return {"agent": agent} | dataclasses.asdict(config)
    own = {name: value for name, value in stored.items() if name not in BOOKKEEPING}
    return {"agent": agent} | dataclasses.asdict(Config.from_values(stored)) | own


def _with_task(settings: dict[str, Any]) -> dict[str, Any]:
    """Uses the dataset as the task of a run with no env, so runs on the same logs are compared."""
    return settings | {"env": settings["env"] or settings.get("dataset", "")}


def _load(paths: Sequence[Location]) -> Iterator[_Run]:
    found: dict[Path, Path] = {}
    for path in paths:
        if not (inside := list(_folders(Path(path).expanduser()))):
            raise UsageError(f"{os.fspath(path)} is no run folder, and holds none.")
        found |= {folder.resolve(): folder for folder in inside}
    numbers: dict[str, int] = {}

    def public(varied: set[str], text: str) -> str:
        """Replaces a hidden string with a number, so that runs that differ in it stay apart."""
        return text if text in varied else f"<text {numbers.setdefault(text, len(numbers) + 1)}>"

    for folder in (RunFolder(path, flag="") for path in found.values()):
        try:
            hide = functools.partial(public, trials.varied_around(folder.path))
            values = shareable(_with_task(settings := _settings(folder)), hide)
        except (UsageError, KeyError, TypeError) as error:
            log.warning("%s cannot be read, and is left out: %s", folder.path, error)
        else:
            rows = folder.read_metrics()
            ended = bool(rows) and (folder.finished_at() or 0) >= rows[-1]["step"]
            finished = ended and not trials.was_pruned(folder.path)
            yield _Run(folder, values, rows, finished, limits_by_name(settings["cost_limit"]))


def _grouped(runs: Sequence[_Run], names: Any) -> list[list[_Run]]:
    """Groups runs by the values of those settings for which `names(name)` is true."""
    groups = collections.defaultdict(list)
    for run in runs:
        key = {name: value for name, value in run.settings.items() if names(name)}
        groups[json.dumps(key, sort_keys=True)].append(run)
    return list(groups.values())


def _label(run: _Run, others: Sequence[_Run], first: str, names: Sequence[str]) -> str:
    """Labels a run by its setting `first`, and by the `names` that vary among runs sharing it.

    A setting that changes the task itself is named if it varies among any of the runs.
    """
    ours, every = run.settings, [other.settings for other in others]
    akin = [theirs for theirs in every if theirs[first] == ours[first]]

    def varies(name: str) -> bool:
        compared = every if name in (*_EVALUATION_SETTINGS, "cost_limit") else akin
        return any(theirs.get(name) != ours[name] for theirs in compared)

    differing = [name for name in names if name != first and varies(name)]
    return " ".join([ours[first], *(f"{name}={as_text(ours[name])}" for name in differing)])


def _series(group: Sequence[_Run], task: Sequence[_Run], metric: str) -> charts.Series:
    agent, known = group[0].settings["agent"], list(group[0].settings)
    if agent in registry.BUILT_IN:
        known = [field.name for field in offered(registry.find(agent).Config)]
    label = _label(group[0], task, "agent", [name for name in known if name not in _INCIDENTAL])
    if len({run.settings["seed"] for run in group}) < len(group):
        log.warning("Some runs of %s share a seed, so its interval is too narrow.", label)
    each, finished = [curves.of(run.rows, metric) for run in group], [run.finished for run in group]
    ended = list(itertools.compress(each, finished)) or each
    return charts.Series(
        label,
        [str(run.folder.path) for run in group],
        finished.count(False),
        float(np.median([curve.steps[-1] for curve in ended])),
        float(np.median([curve.seconds[-1] for curve in ended])),
        curves.estimate(np.array([curve.final for curve in ended])),
        {axis: curves.band(each, finished, axis) for axis in charts.AXES},
        {
            str(run.folder.path): x
            for run in group
            if run.finished and (x := Review.read(run.folder))
        },
        {
            name: (limit, [curves.of(run.rows, estimate_metric(name)) for run in group])
            for name, limit in group[0].limits.items()
        },
    )


def _by_problem(runs: Sequence[_Run]) -> Iterator[tuple[str, list[_Run]]]:
    """Groups runs by their env, whatever its arguments and wrappers. An env that was given as an
    object, such as `<Shop instance>`, joins the runs that name it as `module:Shop` or by an id."""
    named = {run.settings["env"] for run in runs if not run.settings["env"].startswith("<")}
    groups = collections.defaultdict(list)
    for run in runs:
        env = re.sub(r"^<(.*?)(?: instance)?>$", r"\1", run.settings["env"])
        same = [name for name in named if name.rpartition(":")[2] == env]
        env = same[0] if len(same) == 1 else env
        # A VAE logs no return, so it has a chart of its own.
        groups[run.settings["agent"] == "vae", env].append(
            run._replace(settings=run.settings | {"env": env})
        )
    for (_, env), group in sorted(groups.items(), key=lambda item: item[0][0]):
        yield env, group


def _references(runs: Sequence[_Run], metric: str) -> dict[str, float]:
    """Returns what `metric` is to be compared with: each baseline's mean return, or a limit."""
    found = {
        f"limit {limit:g}": limit
        for run in runs
        for name, limit in run.limits.items()
        if metric in (cost_metric(name), estimate_metric(name))
    }
    tests = _grouped(runs, lambda name: name in _EVALUATION_SETTINGS)
    for group in tests if metric == curves.EVALUATED else ():
        each = (curves.of(run.rows, "eval/baseline_return").values for run in group)
        if returns := [values[-1] for values in each if values]:
            mean = float(np.mean(returns))
            found[f"baseline {group[0].settings['baseline']}: {amount(mean)}"] = mean
    return found


def _sign(runs: Sequence[_Run], metric: str, lower_is_better: bool | None) -> int:
    if lower_is_better is not None:
        return -1 if lower_is_better else 1
    limited = {
        f"{kind}/{name}" for run in runs for name in run.limits for kind in ("info", "eval/info")
    }
    return -1 if metric in limited else sign(metric)


def _ranked(series: list[charts.Series], rising: int) -> list[charts.Series]:
    """Puts the best group first. Those that keep their limits come before those that do not."""

    def place(one: charts.Series) -> tuple[float, float]:
        excess = mean_excess([review.evaluation for review in one.reviews.values()])
        return UNKNOWN_EXCESS if one.costs and not one.reviews else excess, -rising * one.final[0]

    return sorted(series, key=place)


def _panels(runs: Sequence[_Run], asked: ReportOptions) -> Iterator[charts.Panel]:
    for env, task in _by_problem(runs):
        deciding = [run for run in task if run.finished] or [run for run in task if run.rows]
        usual = curves.usual_metric([run.rows for run in deciding])
        metric = usual if asked.metric == "auto" else asked.metric
        usable = []
        for run in task:
            if curves.of(run.rows, metric).values:
                usable.append(run)
            else:
                log.warning("%s has logged no %s, and is left out.", run.folder.path, metric)
        if groups := _grouped(usable, lambda name: name not in _INCIDENTAL):
            series = [_series(group, usable, metric) for group in groups]
            series = _ranked(series, _sign(task, metric, asked.lower_is_better))
            yield charts.Panel(env, metric, series, _references(usable, metric))


def report(runs: Location | Sequence[Location], **options: Any) -> Path:
    """Compares runs in an HTML page, a PNG and a CSV.

    Args:
        runs: Run folders, or folders of them.
        **options: The flags of the `report` command.

    Returns:
        The page's path.

    Example:
        >>> tl.report(run).as_posix()
        'report/report.html'
    """
    asked = ReportOptions.from_keywords(options)
    paths = [runs] if isinstance(runs, str | os.PathLike) else list(runs)
    if not paths:
        raise UsageError("Name the runs to compare, or a folder of them.")
    if Path(asked.output).is_file():
        raise UsageError(f"--output={asked.output} is a file. Name a folder.")
    loaded = list(_load(paths))
    logged = {name for run in loaded for row in run.rows for name in row}
    if asked.metric not in ("auto", *logged):
        hint = suggest(asked.metric, logged) or f" They have {', '.join(sorted(logged))}."
        raise UsageError(f"--metric={asked.metric}: no run has logged that.{hint}")
    if not (panels := list(_panels(loaded, asked))):
        raise UsageError("These runs have logged no return yet. Wait, or choose a --metric.")
    made = {"csv": pages.table(panels), "png": charts.learning_curves(panels, "png")}
    for suffix, data in (made | {"html": pages.page(asked.title, panels)}).items():
        files.write_bytes(Path(asked.output, f"report.{suffix}"), data)
    return Path(asked.output, "report.html")
