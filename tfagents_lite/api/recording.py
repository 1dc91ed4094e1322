"""Writes a policy's episodes as logs, which `--dataset` and `--prefill` read."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfagents_lite.api.evaluating import source_for_function
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.options import Options, option, options
from tfagents_lite.core.run_config import COST, TRUST_HELP
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.core.types import Array, Location
from tfagents_lite.datasets import minari_files, writing
from tfagents_lite.envs.infos import flattened
from tfagents_lite.envs.source import EnvSource
from tfagents_lite.evaluation.evaluator import Evaluator
from tfagents_lite.evaluation.playing import FunctionPlayer
from tfagents_lite.ops.keys import derive_seed
from tfagents_lite.saving import files
from tfagents_lite.saving.folder import run_folder
from tfagents_lite.serving import loading
from tfagents_lite.settings import registry, sources
from tfagents_lite.settings.resolving import stored_env


# fmt: off
@options
class RecordOptions(Options):
    """Writes episodes of a run's policy as logs, for --dataset or --prefill."""

    logdir: str = option("", "The run folder.")
    output: str = option(
        "", "A new .npz, .parquet or .csv file, or minari:ID. CSV holds no pictures.")
    env: str = option("", "Another env with the same spaces. Default: the run's own.")
    env_kwargs: dict[str, Any] | None = option(None, "Arguments for the env, as JSON.")
    max_rows: int | None = option(None, "The most rows of a set; auto keeps the run's.", low=1)
    max_edges: int | None = option(None, "The most edges of a graph; auto keeps the run's.", low=1)
    episodes: int = option(10, "Episodes to play.", low=1, high=10**8)
    explore: bool = option(False, "Sample actions rather than act greedily.")
    seed: int = option(0, "Seeds the episodes.", low=0)
    overwrite: bool = option(False, "Replace the file if it exists.")
    trust: bool = option(False, TRUST_HELP)

    @property
    def env_changes(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("env_kwargs", "max_rows", "max_edges")}
# fmt: on


def record(
    logdir: Location | Callable[..., Any], output: Location, env: Any = None, **options: Any
) -> Path:
    """Records episodes, for an offline agent's `dataset` or an online agent's `prefill`.

    Args:
        logdir: A run folder, for its exported policy; or a function, as for `evaluate`.
        output: A new .npz, .parquet or .csv file, or `minari:ID`.
        env: As for `evaluate`.
        **options: The flags of the `record` command.

    Returns:
        The file's path, or the Minari dataset's folder.

    Example:
        >>> tl.record(lambda x: int(x[2] > 0), "pushes.csv", env="CartPole-v1", episodes=2).name
        'pushes.csv'
    """
    asked = RecordOptions.from_keywords(dict(options, output=output))
    path = Path(asked.output)
    suffix, as_minari = path.suffix.lower(), asked.output.startswith(minari_files.PREFIX)
    if not as_minari and suffix not in writing.WRITERS:
        raise UsageError(
            f"--output={asked.output}: name a file that ends in .npz or .csv or .parquet, or write "
            "minari:ID."
        )
    if path.is_dir() or (path.exists() and not asked.overwrite):
        raise UsageError(f"--output={path} exists. Choose another name, or add --overwrite.")
    if callable(logdir):
        source, cap = source_for_function(env, **asked.env_changes)
    else:
        source, cap = _source_for_run(logdir, env, asked)
    if as_minari and not any(field.is_ragged for field in source.spaces.fields):
        minari_files.check_new(asked.output)
    else:
        writing.check("" if as_minari else suffix, source.spaces)
        files.check_folder(path.parent)
    player: Any
    if callable(logdir):
        player = FunctionPlayer(logdir, source, cap)
    else:
        export = run_folder(logdir).find_export()
        asked = dataclasses.replace(asked, explore=asked.explore or loading.samples(export))
        serve, _, state_size = loading.load_acting(export, asked.explore)
        player = Evaluator(serve, state_size, source, 1, cap, explore=asked.explore)

    rows: dict[str, list[Array]] = collections.defaultdict(list)
    costs: list[float | None] = []  # For each step, `info["cost"]` if the env gave it.
    with contextlib.closing(player):
        for number in range(asked.episodes):
            seed = derive_seed(asked.seed, number)
            for row in player.transcript(seed, lambda x: costs.append(flattened(x).get(COST))):
                for name, value in (row | {"episode": number}).items():
                    rows[name].append(value)
    columns = _columns(rows, costs, source.spaces, greedy=not (asked.explore or callable(logdir)))
    if as_minari:
        with (
            source.surroundings(),
            contextlib.closing(source.single()) as example,
            files.disk_errors(path),
        ):
            return minari_files.write(asked.output, columns, source.spaces, example)
    with files.atomically(path) as draft:
        writing.WRITERS[suffix](draft, columns, source.spaces)
    return path


def _source_for_run(logdir: Location, env: Any, asked: RecordOptions) -> tuple[EnvSource, int]:
    folder = run_folder(logdir)
    config, spaces = stored_env(folder, env, asked.trust), folder.read_spaces()
    agent = folder.read_config()["agent"]
    is_application = agent in registry.BUILT_IN and not registry.find(agent).general_purpose
    if spaces.players or spaces.seats or is_application:
        raise UsageError(
            f"Only single-player policies can be recorded, and {folder.path} has none."
        )
    run = f"the run in {folder.path}"
    source = sources.another(config, spaces, run, env, **asked.env_changes)
    return source, config.eval_max_steps


def _columns(
    rows: Mapping[str, list[Array]], costs: Sequence[float | None], spaces: Spaces, greedy: bool
) -> dict[str, Array]:
    columns = {name: np.array(values) for name, values in rows.items()}
    closing = np.isnan(columns["reward"])
    if any(cost is not None for cost in costs):
        columns[COST] = np.zeros_like(columns["reward"])
        columns[COST][~closing] = [cost or 0 for cost in costs]
    if spaces.actions.kind != "Discrete":
        columns.pop("probabilities", None)
    elif greedy:  # A greedy policy takes its action with probability 1, whatever its softmax says.
        taken = columns["action"] - spaces.actions.starts[0]
        columns["probabilities"] = np.eye(spaces.actions.sizes[0], dtype=np.float32)[taken]
    return writing.with_closing_rows(columns, spaces, closing)
