"""Exports a run's policy, and loads an export."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfagents_lite.core.options import Options, option, options
from tfagents_lite.core.run_config import TRUST_HELP
from tfagents_lite.core.types import Location
from tfagents_lite.saving.folder import checked_path, run_folder
from tfagents_lite.serving.loading import LoadedPolicy
from tfagents_lite.settings.resolving import stored_job


# fmt: off
@options
class ExportOptions(Options):
    """Exports a run's policy as a SavedModel, in a new numbered folder."""

    logdir: str = option("", "The run folder.")
    checkpoint: str = option(
        "auto", "Which weights. auto: the best, unless training went on without evaluation.",
        choices=("auto", "best", "latest"))
    litert: bool = option(False, "Also write policy.tflite, the greedy policy for LiteRT.")
    onnx: bool = option(False, "Also write policy.onnx, the greedy policy for ONNX Runtime.")
    output: str = option("", "Where the numbered folder goes. Default: the run's export/.")
    trust: bool = option(False, TRUST_HELP)
# fmt: on


def export(
    logdir: Location,
    *,
    network: Any = None,
    custom_objects: Mapping[str, Any] | None = None,
    **options: Any,
) -> Path:
    """Exports a run's policy as a SavedModel, in a new numbered folder.

    Args:
        logdir: The run folder.
        network: The run's network function or model, if the run could not store it.
        custom_objects: As for `load`.
        **options: The flags of the `export` command.

    Returns:
        The SavedModel's folder.

    Example:
        >>> tl.export(run, checkpoint="latest", output="served").as_posix()
        'served/1'
    """
    asked = ExportOptions.from_keywords({"logdir": logdir} | options)
    folder = run_folder(logdir)
    parent = checked_path(asked.output, "output") if asked.output else folder.exports
    job = stored_job(folder, network, custom_objects, asked.trust)
    return job.export(folder.weights(asked.checkpoint), parent, asked.litert, asked.onnx)


def load_policy(
    path: Location, *, explore: bool = False, seed: int = 0, player: str = ""
) -> LoadedPolicy:
    """Loads an export. It imports none of the modules that its run names.

    A SavedModel is itself a program, which can read and write files. Load only one that you trust.

    Args:
        path: An export, a folder of numbered ones, or a run. Of several, the newest is taken.
        explore: Whether to sample actions.
        seed: Seeds those samples.
        player: Chooses among a game's independent learners.

    Returns:
        A function `policy(observation, reward=0, info=None)`, with `reset()` for each new episode,
        and the last call's `outputs`.

    Example:
        >>> policy = tl.load_policy(run)
        >>> action = policy([0.0, 0.0, 0.1, 0.0])
        >>> sorted(policy.outputs)
        ['action', 'farthest_input', 'input_distance', 'probabilities', 'value']
    """
    return LoadedPolicy(run_folder(path).find_export(player), explore, seed)
