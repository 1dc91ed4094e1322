"""The agents, by name. They are imported only when asked for."""

from __future__ import annotations

import importlib
import inspect
import sys
from collections.abc import Mapping
from typing import Any

from tfagents_lite.core.errors import UsageError, suggest
from tfagents_lite.core.imports import import_object, name_of
from tfagents_lite.engine.algorithm import Algorithm

_OURS = """
    A2C A3C ACER Bandit BC C51 CQL DDPG DQN DRQN IMPALA IQL MPC PPO PQN QRDQN Rainbow SAC TD3 TD3BC
    TQC UNREAL
"""
# Name: module, class
BUILT_IN = {
    name.lower(): (f"tfagents_lite.agents.{name.lower()}", name) for name in _OURS.split()
} | {
    "pixel_a3c": ("tfagents_lite.applications.denoising.agent", "PixelA3C"),
    "vae": ("tfagents_lite.applications.world_model.agent", "VAE"),
}


def names() -> list[str]:
    return sorted(BUILT_IN)


def class_name(agent: str) -> str:
    """Returns the class name of a user's agent, from the agent's name in `config.json`."""
    return agent.rpartition(":")[2].strip("<>").rpartition(".")[2]


def find(agent: Any, custom_objects: Mapping[str, Any] | None = None) -> type[Algorithm]:
    """The class for a built-in name, `module:Class`, a class, or a run's name for one."""
    found = agent
    if isinstance(agent, str):
        bare = class_name(agent)
        if agent in BUILT_IN:
            module, name = BUILT_IN[agent]
            found = getattr(importlib.import_module(module), name)
        elif custom_objects and bare in custom_objects:
            found = custom_objects[bare]
        elif agent.startswith("<"):
            if (found := getattr(sys.modules["__main__"], bare, None)) is None:
                raise UsageError(
                    f"This run's agent is the class {bare}, which cannot be imported. Pass it as "
                    f'custom_objects={{"{bare}": {bare}}}.'
                )
        elif ":" in agent:
            found = import_object(agent, "agent")
        else:
            hint = suggest(agent.lower(), names()) or f" Choose one of {', '.join(names())}."
            raise UsageError(f"There is no agent {agent!r}.{hint} Write your own as module:Class.")
    if not (isinstance(found, type) and issubclass(found, Algorithm)):
        raise UsageError(
            f"An agent is a name or a subclass of tfagents_lite.Agent, not {found!r:.80}."
        )
    if inspect.isabstract(found):
        raise UsageError(
            f"{found.__name__} must define {', '.join(sorted(found.__abstractmethods__))}."
        )
    return found


def name_for(cls: type[Algorithm]) -> str:
    """Returns the name of an agent class in `config.json`."""
    ours = {place: name for name, place in BUILT_IN.items()}
    return ours.get((cls.__module__, cls.__name__)) or name_of(cls)


def command_for(agent: str) -> str:
    return f"train_{agent}" if agent in BUILT_IN else f"train --agent={agent}"
