"""Finds the code that a run's settings name, beyond our own names and registered envs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from tfagents_lite.core.config import FUNCTION_OPTIONS
from tfagents_lite.envs import wrappers

_WRITES_FILES = "RecordVideo"  # The Gymnasium wrapper that writes files.
# The parts of Keras that only compute. Its other functions read, write and download files.
_COMPUTING = re.compile(
    r"keras(\.src)?\.(layers|models|ops|activations|initializers|regularizers|constraints|"
    r"optimizers|dtype_policies)(\.\w+)+|keras\.(Sequential|Model|\w*DTypePolicy|Initializer)"
)
_LOADS_PROGRAMS = re.compile("TFSM|Torch|Jax|Flax|load")


def _keras_names(config: Any) -> Iterator[str]:
    """Yields the Keras names in a config. Keras imports no other package to load a config."""
    if isinstance(config, Mapping):
        if str(module := config.get("module")).startswith("keras"):
            function = config.get("class_name") == "function"
            yield f"{module}.{config.get('config' if function else 'class_name')}"
        elif _LOADS_PROGRAMS.match(name := str(config.get("class_name"))):
            yield name
        config = list(config.values())
    if isinstance(config, list):
        for inner in config:
            yield from _keras_names(inner)


def _is_import(name: Any) -> bool:
    """Whether `name` is an import path. A label in angle brackets is an object's, and is not."""
    return ":" in str(name) and not str(name).startswith("<")


def named_code(settings: Mapping[str, Any], keras_objects: Mapping[str, Any]) -> dict[str, Any]:
    """Maps each setting that names code to a list of that name and the code's arguments."""
    get = settings.get
    found = {
        name: [get(name)]
        for name in ("agent", "network", *FUNCTION_OPTIONS)
        if _is_import(get(name))
    }
    for name in ("env", "eval_env"):
        if _is_import(get(name)):
            found[name] = [get(name), get("env_kwargs") or {}, get("eval_env_kwargs")]
    calls = wrappers.parse(str(get("wrappers", "")))
    if any(":" in call.name or call.name == _WRITES_FILES for call in calls):
        found["wrappers"] = [get("wrappers")]
    for name in ("opponent", "baseline", "policy"):  # A function, or another run's SavedModel.
        unnamed = None, "", *(["random"] if name == "opponent" else [])
        if get(name) not in unnamed and not re.fullmatch(r"<.*>", str(get(name))):
            found[name] = [get(name)]
    names = set(_keras_names(keras_objects))
    if odd := sorted(x for x in names if not _COMPUTING.fullmatch(x) or _LOADS_PROGRAMS.search(x)):
        found["keras_objects"] = [", ".join(odd), keras_objects]
    return found
