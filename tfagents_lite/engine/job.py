"""Everything that defines a run, once its options are resolved."""

from __future__ import annotations

import contextlib
import dataclasses
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tfagents_lite.core.config import Config
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.core.types import Agent
from tfagents_lite.distribute.replicas import Replicas
from tfagents_lite.engine.algorithm import Context
from tfagents_lite.engine.team import Team, TeamPolicy


@contextlib.contextmanager
def keeping_global_randomness() -> Iterator[None]:
    """Keras draws first weights from the global generators, so a `Context` has to seed those."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def seed_global_randomness(seed: int) -> None:
    """For envs that draw from the global generators, in a process that does nothing but train."""
    random.seed(seed % 2**32)
    np.random.seed(seed % 2**32)


@dataclasses.dataclass(frozen=True)
class Job:
    agent: str
    module: Any  # The agent's, with its Policy and Agent.
    config: Config
    spaces: Spaces
    custom_torso: Callable[..., Any] | None = None

    def context(self, replicas: Replicas | None = None) -> Context:
        return Context(self.config, self.spaces, replicas, self.custom_torso)

    def make_policy(self, context: Context) -> Any:
        if self.spaces.players:
            return TeamPolicy(self.module, self.config, context)
        return self.module.Policy(self.config, context)

    def make_agent(self, context: Context, policy: Any) -> Agent:
        if self.spaces.players:
            return Team(self.module, self.config, policy)
        return self.module.Agent(self.config, context, policy)
