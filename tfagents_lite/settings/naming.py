"""Chooses a run's default folder, so that only the same command resumes the run."""

from __future__ import annotations

import glob
import itertools
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfagents_lite.core import arguments
from tfagents_lite.core.arguments import Arguments
from tfagents_lite.core.config import FUNCTION_OPTIONS, Config
from tfagents_lite.core.errors import UsageError
from tfagents_lite.saving.folder import RunFolder

# These describe one launch, so a resumed run does not inherit them.
PER_LAUNCH = (
    "logdir", "eager", "profile", "stop_at_return", "strategy", "num_workers", "device", "mlflow",
    "wandb", "trust", "trusted_network", "ray",
)  # fmt: skip
# A command that differs from another only in these is meant to continue it.
_SAME_RUN = {
    *PER_LAUNCH, "total_steps", "log_every", "checkpoint_every", "eval_every", "threads",
    "env_workers", "compile", "deterministic", "checkpoint_replay", "env", "seed",
}  # fmt: skip


def _unnamed(config: Any) -> Any:
    """Blanks the names in a Keras config, since Keras numbers them in order of creation."""
    return json.loads(json.dumps(config), object_hook=lambda x: x | {"name": ""})


def differing(stored: Mapping[str, Any], options: Mapping[str, Any]) -> list[str]:
    """Returns the names of the options that make this a different run from the `stored` one."""
    compared = (name for name in options.keys() - _SAME_RUN if options[name] not in (None, "auto"))
    return sorted(name for name in compared if not arguments.same(stored.get(name), options[name]))


def _is_same_command(
    folder: RunFolder, given: Mapping[str, Any], objects: Mapping[str, Any]
) -> bool:
    try:
        stored, theirs = folder.read_config(), folder.read_keras_objects()
    except UsageError:
        return False
    if {*stored.get("given", ())} - {*given} - _SAME_RUN:
        return False
    for name in ("optimizer", "learning_rate"):
        if _unnamed(objects.get(name)) != _unnamed(theirs.get(name, {}).get("config")):
            return False
    return not differing(stored, given)


def default_logdir(
    agent: str, config: Config, given: Mapping[str, Any], objects: Mapping[str, Any]
) -> str:
    """`runs/AGENT-ENV-seedN`, with a number after it if another command has that folder.

    Args:
        given: The options that the user set, directly or in the file of `--config`.
        objects: The Keras configs of the run's optimizer and schedule, if it has any.
    """
    task = config.task if config.task == config.env else Path(config.task).stem
    words = (re.sub(r"[^\w.-]+", "-", word).strip("-") for word in (agent, task))
    usual = f"runs/{'-'.join(words)}-seed{config.seed}"
    numbered = (f"{usual}-{i}" for i in itertools.count(1))
    functions = "".join(vars(config).get(name, "") for name in FUNCTION_OPTIONS)
    nameless = "<" in agent + config.task + config.network + config.baseline + functions
    # A run that is given Python objects cannot be recognized, so it always gets a new folder.
    if not (nameless or Arguments.of(config.env_kwargs).holds_objects):
        for path in (usual, *sorted(glob.glob(f"{usual}-[0-9]*"))):
            if _is_same_command(RunFolder(path), given, objects):
                return Path(path).as_posix()
        if not RunFolder(usual).config.exists():
            return usual
    return next(path for path in numbered if not os.path.exists(path))
