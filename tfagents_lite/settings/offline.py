"""Resolves the options of an offline run, or of a run that continues from one."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from tfagents_lite.core.config import DatasetConfig
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.datasets.supply import Supply
from tfagents_lite.engine.algorithm import Algorithm
from tfagents_lite.saving.folder import RunFolder
from tfagents_lite.settings import registry


def supply_for(cls: type[Algorithm], objects: Mapping[str, Any]) -> Supply | None:
    offline = issubclass(cls.Config, DatasetConfig)
    return Supply(objects, cls.action_kinds, cls.reads_rewards) if offline else None


def with_fingerprint(config: Any, cls: type[Algorithm], supply: Supply, spaces: Spaces) -> Any:
    """Checks the dataset, and returns `config` with the dataset's fingerprint.

    A resumed run must already have the same fingerprint.
    """
    if config.env and (config.observation_space or config.action_space) and not config.fingerprint:
        raise UsageError("Give an env or its spaces, not both.")
    data = supply.whole(config, spaces)
    kept, held_out = (part.stream.reward.any() for part in supply.parts(config, spaces))
    if cls.reads_rewards and not kept:
        which, fix = "", "Name their column in --columns, or imitate the logs with train_bc."
        if held_out:
            which, fix = " that is not held out", "Lower --validation_split."
        raise UsageError(
            f"Every reward in {data.name}{which} is 0, so none tells one action from another. {fix}"
        )
    if config.estimate and not held_out:
        raise UsageError(
            "--estimate, which ranks a sweep that has no --env, needs held-out episodes with "
            "rewards. Raise --validation_split, or give an --env."
        )
    return dataclasses.replace(config, fingerprint=data.fingerprint)


def continues(
    agent: str, cls: type[Algorithm], stored: Mapping[str, Any], origin: RunFolder, trust: bool
) -> bool:
    """Whether this run continues another agent's offline run. Refuses an incompatible agent."""
    theirs = stored["agent"]
    if theirs == agent or not stored.get("dataset"):
        return False
    origin.require_trust(stored, ["agent"], trust)
    able = registry.find(theirs).continued_by
    if able and not issubclass(cls, (registry.find(theirs), *map(registry.find, able))):
        commands = " or ".join(map(registry.command_for, able))
        raise UsageError(f"--init_from={origin.path} is a run of {theirs}. Go on with {commands}.")
    return True
