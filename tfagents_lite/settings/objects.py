"""Separates the Python objects among an agent's keywords from the plain options."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfagents_lite.core.config import FUNCTION_OPTIONS
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.imports import name_of
from tfagents_lite.core.lazy import keras
from tfagents_lite.core.options import Label, parse_option
from tfagents_lite.core.run_config import RunConfig
from tfagents_lite.envs import instances

_LOGS, _KERAS = ("dataset", "observation_space", "action_space"), ("network", "optimizer")
_FUNCTIONS = "opponent", "baseline", *FUNCTION_OPTIONS


def _is_keras(value: Any, kind: str) -> bool:
    if "keras" not in sys.modules:
        return False
    optimizers = keras.optimizers
    kinds = {
        "network": keras.layers.Layer,
        "optimizer": optimizers.Optimizer,
        "learning_rate": optimizers.schedules.LearningRateSchedule,
    }
    return isinstance(value, kinds[kind])


def split(given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the options, with a label or number in place of each object, and the objects."""
    plain, objects = dict(given), {}
    for name, value in given.items():
        named = isinstance(value, str | os.PathLike)
        if name in (*_FUNCTIONS, "dataset") and value is None:
            del plain[name]
            continue
        if name in ("env", "eval_env") and (callable(value) or instances.is_made(value)):
            plain[name] = Label(instances.label(value))
        elif (name in _LOGS and not named) or (name in _KERAS and _is_keras(value, name)):
            plain[name] = Label(f"<{type(value).__name__}>")
        elif name == "learning_rate" and _is_keras(value, name):
            plain[name] = _number(value(0))
        elif (name == "network" and callable(value)) or (name in _FUNCTIONS and not named):
            plain[name] = Label(name_of(value))
        elif name.endswith("env_kwargs") and isinstance(value, Mapping):
            plain[name] = value = parse_option(RunConfig, name, value)
            if not value.holds_objects:
                continue
        elif name == "optimizer" and not isinstance(value, str):
            raise UsageError(
                f'optimizer must be "adam", "rmsprop" or an instance of a Keras 3 optimizer, such '
                f"as keras.optimizers.AdamW(3e-4), not {value!r:.80}."
            )
        else:
            continue
        objects[name] = value
    return plain, objects


def _number(rate: Any) -> float:
    """Returns the shortest decimal number that gives the same float32 as `rate`."""
    return float(str(np.float32(rate)))


def implied(plain: Mapping[str, Any], objects: Mapping[str, Any]) -> dict[str, Any]:
    """The options that a Keras optimizer or schedule decides, whatever a preset says."""
    found: dict[str, Any] = {}
    if (optimizer := objects.get("optimizer")) is not None:
        name = type(optimizer).__name__
        if clashing := {"learning_rate", "optimizer_epsilon", "rmsprop_decay"} & plain.keys():
            raise UsageError(
                f"{name} has its own settings. Give {min(clashing)} to it, and not to the agent."
            )
        if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
            raise UsageError(
                f"{name} is for float16, which agents do not use. Pass the one inside it."
            )
        found["learning_rate"] = _number(optimizer.learning_rate)
        if optimizer.clipnorm or optimizer.global_clipnorm or optimizer.clipvalue:
            found["max_grad_norm"] = 0.0
        known = keras.optimizers
        if not isinstance(optimizer, known.Adam | known.Adamax | known.Nadam | known.RMSprop):
            found["input_penalty"] = 0.0  # The penalty assumes steps of about the learning rate.
    if objects.keys() & {"optimizer", "learning_rate"}:
        found["anneal_learning_rate"] = False
    return found
