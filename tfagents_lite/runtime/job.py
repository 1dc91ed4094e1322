"""Everything that defines a run, once its options are resolved."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from tfagents_lite.config import Config
from tfagents_lite.context import Context
from tfagents_lite.envs.spaces import Spaces
from tfagents_lite.replicas import Replicas


@dataclasses.dataclass(frozen=True)
class Job:
    agent: str
    module: Any  # The agent's, with its Policy and Agent.
    config: Config
    spaces: Spaces
    custom_torso: Callable[..., Any] | None = None

    def context(self, replicas: Replicas | None = None) -> Context:
        return Context(self.config, self.spaces, replicas, self.custom_torso)
