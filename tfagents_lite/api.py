"""The Python interface. Every command is a thin layer over one of these functions."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import json
import os
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

from tfagents_lite import settings
from tfagents_lite.core.config import Options, option, options
from tfagents_lite.core.errors import UsageError, log
from tfagents_lite.core.hardware import prefer_onednn
from tfagents_lite.core.imports import name_of
from tfagents_lite.core.types import Array
from tfagents_lite.distribute import launcher, strategies
from tfagents_lite.engine import trainer
from tfagents_lite.engine.evaluation import Evaluation, Evaluator
from tfagents_lite.engine.job import Job
from tfagents_lite.envs.source import EnvSource, make_single
from tfagents_lite.monitoring import animation
from tfagents_lite.monitoring.progress import Progress, display
from tfagents_lite.saving import checkpoint as checkpoints
from tfagents_lite.saving import files
from tfagents_lite.saving.folder import RunFolder, checked_path
from tfagents_lite.serving import loading as exported
from tfagents_lite.serving import saved_model as exporter

Location = str | os.PathLike[str]
EnvLike = str | Callable[..., Any]
LONGEST_GIF = 2000  # Frames.


@dataclasses.dataclass(frozen=True)
class Run:
    """A finished run. It can stand wherever a run folder's path can.

    On a worker that is not the chief, the summary is empty.
    """

    logdir: Path
    export: Path
    summary: dict[str, Any]

    def __fspath__(self) -> str:
        return str(self.logdir)


def finished(logdir: Location) -> Run:
    folder = RunFolder(logdir)
    summary = json.loads(folder.summary.read_text())
    return Run(folder.path, folder.path / summary["export"], summary)


def _start(
    agent: str, env: EnvLike | None, given: dict[str, Any]
) -> tuple[Job, Generator[Progress, None, None]]:
    prefer_onednn()
    job, source = settings.resolve(agent, given if env is None else given | {"env": env})
    weights = None
    if job.config.init_from and not checkpoints.listed(
        RunFolder(job.config.logdir).checkpoints, "step"
    ):
        origin = RunFolder(job.config.init_from, "init_from")
        theirs = origin.read_config()["activation"]
        if job.config.activation not in ("auto", theirs):
            raise UsageError(f"--init_from={origin.path} needs --activation={theirs}.")
        job = dataclasses.replace(job, config=dataclasses.replace(job.config, activation=theirs))
        weights = origin.weights("auto").tensors
    start = functools.partial(trainer.train, job, source, weights)
    if job.config.strategy == "multi_worker":
        return job, launcher.supervise(job.config, start)
    return job, start()


def training(
    agent: str, env: EnvLike | None = None, **options: Any
) -> Generator[Progress, None, None]:
    """Trains, yielding `Progress` at least every second or so and whenever something is logged.

    Closing the generator ends the run there, with a checkpoint and an export. `break` closes it
    unless a variable still holds it; then call its `close()`.
    """
    return _start(agent, env, options)[1]


def train(agent: str, env: EnvLike | None = None, *, progress: bool = True, **options: Any) -> Run:
    """Trains `agent`, or resumes it if `logdir` holds its run, and exports the policy.

    Args:
        agent: A command's name without `train_`, such as "unreal".
        env: A Gymnasium id, or a function that makes an env.
        progress: Whether to show a progress bar.
        **options: The command's flags. `network` may be a function.
    """
    job, reports = _start(agent, env, options)
    with contextlib.closing(reports):
        if progress:
            display(reports)
        else:
            collections.deque(reports, maxlen=0)
    if strategies.place(job.config)[0]:
        return Run(Path(job.config.logdir), RunFolder(job.config.logdir).exports, {})
    return finished(job.config.logdir)


# fmt: off
@options
class EvaluateOptions(Options):
    """Plays a run's policy, and prints its mean return with a 95% interval."""

    logdir: str = option("", "The run folder.")
    episodes: int = option(100, "Episodes to play.", low=1)
    checkpoint: str = option(
        "auto", "Which weights. auto: the newest export, or else the best or latest checkpoint.",
        choices=("auto", "best", "latest"))
    env: str = option("", "Another env with the same spaces. Default: the run's own.")
    env_kwargs: dict[str, Any] | None = option(None, "Arguments for the env, as JSON.")
    max_episode_steps: int | None = option(None, "Time limit; auto keeps the run's.", low=1)
    seed: int = option(0, "Seeds the episodes, which are not those of training.", low=0)
    explore: bool = option(False, "Sample actions rather than act greedily.")
    gif: str = option("", "Write an animation to this file.")
    window: bool = option(False, "Show the episodes live.")


@options
class ExportOptions(Options):
    """Exports a run's policy as a SavedModel, in a new numbered folder."""

    logdir: str = option("", "The run folder.")
    checkpoint: str = option(
        "auto", "Which weights. auto: the best, if the run was evaluated.",
        choices=("auto", "best", "latest"))
    litert: bool = option(False, "Also write policy.tflite, the greedy policy for LiteRT.")
    output: str = option("", "Where the numbered folder goes. Default: the run's export/.")
# fmt: on


def run_folder(logdir: Location) -> RunFolder:
    if not os.fspath(logdir):
        raise UsageError("Say which run with --logdir=FOLDER.")
    return RunFolder(logdir)


def evaluate(
    logdir: Location,
    env: EnvLike | None = None,
    *,
    network: Callable[..., Any] | None = None,
    **options: Any,
) -> Evaluation:
    """Plays a run's policy. The options are the flags of the `evaluate` command.

    Pass `env` or `network` again if the run had a function there that cannot be imported.
    """
    name = name_of(env) if callable(env) else env or ""
    asked = settings.build(EvaluateOptions, {"logdir": logdir, "env": name} | options)
    folder = run_folder(logdir)
    job = settings.stored_job(folder, network)
    if "eval_episodes" in getattr(job.config, "UNUSED", ()):
        raise UsageError(
            f"{job.agent} has no policy to evaluate. TensorBoard shows its held-out error."
        )
    own_kwargs: dict[str, Any] | None = {} if name not in ("", job.config.env) else None
    config = settings.env_config(
        job.config,
        env=name or None,
        env_kwargs=own_kwargs if asked.env_kwargs is None else asked.env_kwargs,
        max_episode_steps=asked.max_episode_steps,
    )
    source = EnvSource(config, env if callable(env) else None)
    settings.check_spaces(job.spaces, source, folder)
    if asked.gif and Path(asked.gif).is_dir():
        raise UsageError(f"--gif={asked.gif} is a folder. Name a file, such as episode.gif.")

    images: list[Any] = []
    with contextlib.ExitStack() as stack:
        window = animation.Window(config.env, source.fps) if asked.window else None
        if window:
            stack.callback(window.close)

        def watch(frame: Array) -> bool:
            recording = bool(asked.gif) and len(images) < LONGEST_GIF
            if recording:
                images.append(animation.fitted(frame, 420))
            return bool(window and window(frame)) or recording

        if (
            asked.checkpoint == "auto"
            and not job.spaces.players
            and (path := folder.newest_export())
        ):
            model, _, state_size = exported.load(path)
            serve = model.signatures["sample" if asked.explore else "serving_default"]
        else:
            serve = exporter.rebuild(job, folder.weights(asked.checkpoint).tensors)
            state_size = serve.state_size
        watched = bool(window or asked.gif)
        evaluator = Evaluator(
            serve, state_size, source, asked.episodes, job.config.eval_max_steps,
            explore=asked.explore, render=watched, widest=1 if window else None,
        )  # fmt: skip
        stack.callback(evaluator.close)
        result = evaluator(asked.seed, watch if watched else None)
    if images:
        files.write_bytes(Path(asked.gif), animation.gif(images, source.fps))
    elif asked.gif:
        log.warning("No GIF was written: %s draws nothing.", config.env)
    return result


def export(logdir: Location, *, network: Callable[..., Any] | None = None, **options: Any) -> Path:
    """Exports a run's policy, and returns where. The options are the `export` command's flags."""
    asked = settings.build(ExportOptions, {"logdir": logdir} | options)
    folder = run_folder(logdir)
    parent = checked_path(asked.output, "output") if asked.output else folder.exports
    job = settings.stored_job(folder, network)
    return exporter.write(job, folder, asked.checkpoint, parent, asked.litert)


def load_policy(
    path: Location, *, explore: bool = False, seed: int = 0, player: str = ""
) -> exported.LoadedPolicy:
    """The policy in an export folder, or in a run folder's newest export.

    `player` chooses among a game's independent learners.
    """
    return exported.LoadedPolicy(run_folder(path).find_export(player), explore, seed)


def make_env(
    logdir: Location, env: Callable[..., Any] | None = None, *, render: bool = False
) -> Any:
    """A run's env with its wrappers, so that it yields what the policy takes."""
    job = settings.stored_job(run_folder(logdir))
    made: Any = make_single(settings.env_config(job.config), env, render)
    return made.unwrapped.game if job.spaces.players else made
