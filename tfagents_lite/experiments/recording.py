"""Writes a policy's episodes to a file that `--prefill` reads."""

from __future__ import annotations

import collections
import contextlib
from pathlib import Path
from typing import Any

import numpy as np

from tfagents_lite import api, settings
from tfagents_lite.core.config import Options, option, options
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.types import Array
from tfagents_lite.datasets import tables
from tfagents_lite.engine.evaluation import Evaluator
from tfagents_lite.envs.source import EnvSource
from tfagents_lite.ops.keys import derive_seed
from tfagents_lite.saving import files
from tfagents_lite.serving import loading as exported


# fmt: off
@options
class RecordOptions(Options):
    """Writes episodes of a run's policy as .npz or CSV, for --prefill."""

    logdir: str = option("", "The run folder.")
    output: str = option("", "A new file that ends in .npz, or in .csv for vector observations.")
    episodes: int = option(10, "Episodes to play.", low=1)
    explore: bool = option(False, "Sample actions rather than act greedily.")
    seed: int = option(0, "Seeds the episodes.", low=0)
    overwrite: bool = option(False, "Replace the file if it exists.")
# fmt: on


def record(logdir: api.Location, output: api.Location, env: Any = None, **options: Any) -> Path:
    """Records a run's exported policy. The options are the flags of the `record` command.

    Pass `env` again if the run had a function there that cannot be imported.
    """
    asked = settings.build(RecordOptions, dict(options, logdir=logdir, output=output))
    job, path = settings.stored_job(api.run_folder(asked.logdir)), Path(asked.output)
    as_csv = path.suffix.lower() == ".csv"
    if not as_csv and path.suffix.lower() != ".npz":
        raise UsageError(f"--output={asked.output}: name a file that ends in .npz or .csv.")
    if as_csv and job.spaces.kind != "vector":
        raise UsageError(f"CSV cannot hold this env's {job.spaces.kind}s. Use --output=FILE.npz.")
    if path.is_dir() or (path.exists() and not asked.overwrite):
        raise UsageError(f"--output={path} exists. Choose another name, or add --overwrite.")
    if job.spaces.players or getattr(job.module, "SPECIALIST", False):
        raise UsageError(
            f"Only single-player policies can be recorded, and {asked.logdir} has none."
        )
    source = EnvSource(settings.env_config(job.config), env)
    settings.check_spaces(job.spaces, source, api.run_folder(asked.logdir))
    model, _, state_size = exported.load(api.run_folder(asked.logdir).find_export())
    serve = model.signatures["sample" if asked.explore else "serving_default"]
    player = Evaluator(
        serve, state_size, source, 1, job.config.eval_max_steps, explore=asked.explore
    )

    rows: dict[str, list[Array]] = collections.defaultdict(list)
    with contextlib.closing(player):
        for number in range(asked.episodes):
            for row in player.transcript(derive_seed(asked.seed, number)):
                for name, value in (row | {"episode": number}).items():
                    rows[name].append(value)
    columns = {name: np.array(values) for name, values in rows.items()}
    if job.spaces.actions.kind != "Discrete":
        columns.pop("probabilities", None)
    elif not asked.explore:  # A greedy policy is sure of its action, whatever its softmax says.
        taken = columns["action"] - job.spaces.actions.starts[0]
        columns["probabilities"] = np.eye(job.spaces.actions.sizes[0], dtype=np.float32)[taken]
    closing = np.isnan(columns["reward"])
    names = ("action", "reward", "terminated", "truncated", "probabilities")
    moves = {name: np.ma.array(columns[name]) for name in names if name in columns}
    for column in moves.values():
        column[closing] = np.ma.masked
    seen = {name: columns[name] for name in ("episode", *(f.name for f in job.spaces.fields))}
    with files.atomically(path) as draft:
        tables.write(draft, seen | moves, as_csv)
    return path
