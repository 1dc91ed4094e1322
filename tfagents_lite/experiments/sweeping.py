"""Runs one agent over seeds and settings, and finds the best setting."""

from __future__ import annotations

import dataclasses
import signal
from pathlib import Path
from typing import Any

from tfagents_lite.api.runs import AgentLike
from tfagents_lite.core.arguments import Arguments
from tfagents_lite.core.errors import TrainingError, UsageError, log
from tfagents_lite.distribute.signals import Interrupted
from tfagents_lite.envs import instances
from tfagents_lite.experiments import search
from tfagents_lite.experiments.sweeper import Sweeper, SweepOptions
from tfagents_lite.experiments.trials import RECORD, Trial
from tfagents_lite.saving.folder import RunFolder
from tfagents_lite.settings import objects, registry


@dataclasses.dataclass(frozen=True)
class Sweep:
    """A sweep's result, with its best trial first. It can be used as its folder's path."""

    logdir: Path
    trials: list[Trial]
    best_options: dict[str, Any]  # The best trial's options, and those that all trials share.
    finished: bool = True  # False if `time_limit` or Ctrl-C cut the sweep short.

    def __fspath__(self) -> str:
        return str(self.logdir)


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


def sweep(agent: AgentLike, env: Any = None, *, progress: bool = True, **options: Any) -> Sweep:
    """Trains an agent on each seed and setting.

    Runs are child processes, so a script needs `if __name__ == "__main__":`. Each gets its own copy
    of a Keras model or optimizer. At its `time_limit` or at Ctrl-C, the sweep saves its runs and
    returns the best so far.

    Args:
        agent: As for `train`.
        env: An id, or a class or function that makes an env.
        progress: Whether to print a line for each run, and every ten seconds.
        **options: The flags of the `sweep` command, and those that all runs share.

    Returns:
        The sweep, with its `trials` ranked and its `best_options`.

    Example:
        >>> grid = {"clip": [0.1, 0.2]}
        >>> tl.sweep("ppo", "CartPole-v1", grid=grid, logdir="runs/clips")  # doctest: +SKIP
    """
    result, interrupt = run_sweep(agent, options | ({} if env is None else {"env": env}), progress)
    if interrupt and interrupt.number != signal.SIGINT:  # The program is being told to end.
        raise interrupt
    return result


def run_sweep(
    agent: AgentLike, given: dict[str, Any], progress: bool
) -> tuple[Sweep, Interrupted | None]:
    """Returns the sweep's result, and the error of any signal that stopped it."""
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
    if (asked.trials or asked.time_limit) and asked.grid is None and "search" not in own:
        asked = dataclasses.replace(asked, search=search.usual_space(algorithm, shared))
    varied = {name for axes in (asked.search, *(asked.grid or ())) for name in axes}
    if {"seed", "logdir"} & (varied | set(shared)):
        raise UsageError("A sweep gives each run its seed and folder. Use --seeds=0,1,2.")
    if both := varied & set(shared):
        raise UsageError(f"--{min(both)} is both given and varied. Drop one of the two.")
    folder = RunFolder(asked.logdir)
    if folder.config.exists():
        raise UsageError(f"--logdir={folder.path} holds a single run. Use another folder.")
    with folder.claimed():
        sweeper = Sweeper(algorithm, asked, shared, functions, progress)
        sweeper.check()
        interrupt = sweeper.run()
    trials = sweeper.ranked()
    if trials[0].score is None:
        why = f"No setting finished on every seed. {folder.path / RECORD} says why."
        if sweeper.unfinished and not any(trial.errors for trial in trials):
            why = "No run finished within --time_limit. Resume the sweep, or lower --total_steps."
        raise interrupt or TrainingError(why)
    if trials[0].excess:
        log.warning("No setting kept the limit on cost. The one that came nearest ranks first.")
    best = shared | functions | trials[0].options
    return Sweep(folder.path, trials, best, not sweeper.unfinished), interrupt
