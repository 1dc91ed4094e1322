"""Sends a function to one of our own child processes, with the env ids that it may look up."""

from __future__ import annotations

import contextlib
import dataclasses
import pickle
import sys
import warnings
from typing import Any

import cloudpickle
import gymnasium as gym

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.layers import pickled


def self_contained(spec: Any) -> Any:
    """Replaces a `__main__:Name` entry point with the class itself, so a child can load it."""
    module, _, name = str(getattr(spec, "entry_point", "")).partition(":")
    found = module == "__main__" and getattr(sys.modules[module], name, None)
    return dataclasses.replace(spec, entry_point=found) if found else spec


class Parcel:
    """A pickled object and the env registry, for a child process. The child unpickles them only
    after setting itself up, since unpickling may import any module."""

    def __init__(self, contents: Any) -> None:
        try:
            self._contents = pickled(contents)
        except (TypeError, ValueError, pickle.PicklingError) as error:
            raise UsageError(
                f"The env, its arguments or the network cannot be sent to another process "
                f"({error}). Make that object inside the env's constructor."
            ) from None
        self._specs = {}
        for name, spec in gym.registry.items():
            with contextlib.suppress(Exception):  # Skip unpicklable specs; most are unused.
                self._specs[name] = cloudpickle.dumps(self_contained(spec))

    def open(self) -> Any:
        warnings.filterwarnings("ignore", ".*Overriding environment")  # Modules register again.
        for name, spec in self._specs.items():
            with contextlib.suppress(Exception):
                if name not in gym.registry:
                    gym.registry[name] = pickle.loads(spec)
        return pickle.loads(self._contents)
