"""Trains into a run folder, and opens one again."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfagents_lite.agents.base import Agent
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.options import parse_option
from tfagents_lite.core.progress import Progress, TrainerCallback
from tfagents_lite.core.run_config import RunConfig
from tfagents_lite.core.types import Location
from tfagents_lite.distribute import launcher, strategies
from tfagents_lite.distribute.signals import StopRequest
from tfagents_lite.envs import instances
from tfagents_lite.envs.making import make_single
from tfagents_lite.envs.source import EnvSource
from tfagents_lite.evaluation.review import Review
from tfagents_lite.monitoring import notebooks
from tfagents_lite.monitoring.progress import ProgressDisplay
from tfagents_lite.saving.folder import RunFolder, run_folder
from tfagents_lite.settings import sources
from tfagents_lite.settings.resolving import Resolved, resolve_run, stored_agent, stored_env
from tfagents_lite.trainer.loop import Trainer
from tfagents_lite.trainer.preparing import closing_lines, opening_lines

AgentLike = str | type[Agent]


@dataclasses.dataclass(frozen=True)
class Run:
    """A finished run. It can be passed wherever a run folder's path is expected.

    On a worker that is not the chief, the summary is empty.

    Args:
        logdir: The run folder.
        export: Its newest SavedModel.
        summary: What `summary.json` holds.
    """

    logdir: Path
    export: Path
    summary: dict[str, Any]

    def __fspath__(self) -> str:
        return str(self.logdir)

    def _repr_html_(self) -> str:
        about = notebooks.text(f"{self.logdir}, exported to {self.export}")
        return about + notebooks.curve(RunFolder(self.logdir).read_metrics())


def finished(logdir: Location) -> Run:
    folder = RunFolder(logdir)
    summary = folder.read_summary()
    return Run(folder.path, folder.path / summary["export"], summary)


@contextlib.contextmanager
def opened_trainer(resolved: Resolved) -> Iterator[Trainer]:
    """Gives a trainer that has its run folder to itself, and closes it afterwards."""
    folder, (rank, _) = RunFolder(resolved.job.config.logdir), strategies.place(resolved.job.config)
    with folder.claimed() if rank == 0 else contextlib.nullcontext():
        trainer = Trainer(resolved, folder)
        with trainer.stop, contextlib.closing(trainer):  # An env may also hang as it closes.
            yield trainer


def _fit_here(resolved: Resolved, callbacks: Sequence[TrainerCallback]) -> None:
    with opened_trainer(resolved) as trainer:
        trainer.fit(trainer.job.config.total_steps, callbacks)


def _in_workers(resolved: Resolved, stop: StopRequest) -> Generator[Progress, None, None]:
    return launcher.supervise(resolved.job.config, functools.partial(_fit_here, resolved), stop)


def fit(resolved: Resolved, callbacks: Sequence[TrainerCallback]) -> None:
    """Trains to `total_steps`. If workers do that, the callbacks get only the chief's reports."""
    if resolved.job.config.strategy != "multi_worker":
        _fit_here(resolved, callbacks)
        return
    with contextlib.closing(_in_workers(resolved, StopRequest())) as reports:
        for progress in reports:
            for callback in callbacks:
                callback.on_progress(progress)
            if any(callback.stop_training for callback in callbacks):
                break


def _resolved(agent: AgentLike, env: Any, given: dict[str, Any]) -> Resolved:
    return resolve_run(agent, given if env is None else given | {"env": env})


def _reports(resolved: Resolved) -> Generator[Progress, None, None]:
    """Yields each stretch's report. While the user's code runs, signals are left to that code."""
    config = resolved.job.config
    if config.strategy == "multi_worker":
        with contextlib.closing(_in_workers(resolved, stop := StopRequest())) as reports:
            for progress in reports:
                with stop.paused():
                    yield progress
        return
    with opened_trainer(resolved) as trainer, trainer.running(), contextlib.suppress(GeneratorExit):
        while trainer.should_continue(config.total_steps):
            progress = trainer.train_stretch(config.total_steps)
            with trainer.stop.paused():
                yield progress


def _closed_at_exit(reports: Generator[Progress, None, None]) -> Generator[Progress, None, None]:
    """Passes the reports on, and ends the run when the program exits if it is still open."""
    with contextlib.closing(reports), contextlib.ExitStack() as stack:
        for i, progress in enumerate(reports):
            # Registered this late, it runs before the exit handlers of TensorFlow and the envs.
            if i == 0:
                atexit.register(close := reports.close)
                stack.callback(atexit.unregister, close)
            yield progress


def training(agent: AgentLike, env: Any = None, **options: Any) -> Generator[Progress, None, None]:
    """`train`, as a generator that reports every second or so and whenever something is logged.

    Closing the generator ends the run there, with a checkpoint and an export. `break` closes it
    unless a variable still holds it; then its `close()` does, or the end of the program.

    Args:
        agent: As for `train`.
        env: As for `train`.
        **options: As for `train`.

    Returns:
        Reports with `steps`, `total_steps`, `updates`, `steps_per_second`, `mean_return`,
        `eval_mean_return`, and the `metrics` that were logged at that step.

    Example:
        >>> for progress in tl.training("dqn", "CartPole-v1", logdir="runs/dqn"):
        ...     if progress.updates > 100:
        ...         break
    """
    return _closed_at_exit(_reports(_resolved(agent, env, options)))


def train(agent: AgentLike, env: Any = None, *, progress: bool = True, **options: Any) -> Run:
    """Trains as a command does: writes or resumes a run folder, and exports the policy.

    Args:
        agent: A command's name without `train_`, such as "unreal"; "module:Class"; or a class.
        env: An id, a class or function that makes an env, an instance, or a `VectorEnv`.
        progress: Whether to say how the env is read, and to show a progress bar.
        **options: The keywords of the agent's class.

    Returns:
        The run, with `logdir`, `export` and `summary`. It can be used as its folder's path.

    Example:
        >>> run = tl.train("ppo", "CartPole-v1", total_steps=1000, progress=False)
        >>> run.export.as_posix()
        'runs/ppo-CartPole-v1-seed0/export/1'
    """
    resolved = _resolved(agent, env, options)
    config = resolved.job.config
    if progress and resolved.source:
        print(opening_lines(resolved.job, resolved.source), flush=True)
    with contextlib.closing(ProgressDisplay()) as display:
        fit(resolved, [display] if progress else [])
    if strategies.place(config)[0]:
        return Run(Path(config.logdir), RunFolder(config.logdir).exports, {})
    if progress and config.is_reviewed:
        review = Review.read(RunFolder(config.logdir))
        print(closing_lines(config, review.evaluation if review else None))
    return finished(config.logdir)


def load(
    folder: Location,
    env: Any = None,
    *,
    custom_objects: Mapping[str, Any] | None = None,
    **options: Any,
) -> Agent:
    """Opens any run as an agent, at its latest checkpoint. It writes nothing without a `logdir`.

    Args:
        folder: A run folder, from `Agent.save`, `train` or a command.
        env: An env with the run's spaces. Default: the run's own, made only if it is needed.
        custom_objects: By name, the classes and functions that Keras needs to rebuild the run's
            model, optimizer or schedule; and an agent's class that cannot be imported.
        **options: Changes, as when a run resumes. `logdir=folder` goes on writing there. A
            `network` or `optimizer` gets the run's weights and slots. `trust=True` lets a run that
            you did not write import and call the code that it names.

    Returns:
        An instance of the run's agent.

    Example:
        >>> agent = tl.load(run)
        >>> agent.steps == run.summary["steps"]
        True
    """
    origin = run_folder(folder)
    cls: Any = stored_agent(
        origin, custom_objects, parse_option(RunConfig, "trust", options.get("trust", False))
    )
    agent = cls.__new__(cls)
    agent._open(env, options | {"custom_objects": custom_objects}, origin)
    return agent


def make_env(
    logdir: Location,
    env: Callable[..., Any] | None = None,
    *,
    render: bool = False,
    env_kwargs: Mapping[str, Any] | None = None,
    trust: bool = False,
) -> Any:
    """Makes a run's env with its wrappers, so that it yields what the policy takes.

    Args:
        logdir: The run folder.
        env: The function that made the run's env, if it cannot be imported.
        render: Whether the env renders RGB arrays.
        env_kwargs: Replaces the run's env arguments, as when JSON could not hold them.
        trust: As for `load`.

    Returns:
        A Gymnasium env, or a PettingZoo game.

    Example:
        >>> observation, info = tl.make_env(run).reset(seed=0)
    """
    folder = run_folder(logdir)
    config, spaces = stored_env(folder, env, trust), folder.read_spaces()
    own = sources.env_config(config, env_kwargs=env_kwargs)
    if not own.env and env is None:
        raise UsageError(f"The run in {logdir} learned from logs, and has no env.")
    # `EnvSource` inspects the env, to find whether its action mask comes from a method and must be
    # put into `info`.
    looks = any(field.in_info for field in spaces.masks)
    made: Any = EnvSource(own, env).single(render) if looks else make_single(own, env, render)
    made = made.unwrapped.game if spaces.players or spaces.seats else made
    instances.ALREADY_WRAPPED.add(made)
    return made
