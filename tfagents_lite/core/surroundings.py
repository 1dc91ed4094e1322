"""Isolates an env's global random state and working directory from its caller's."""

from __future__ import annotations

import contextlib
import os
import random
import threading
from typing import Any

import numpy as np

# Held while the global generators are swapped or seeded, and for as long as networks are built.
exclusive = threading.RLock()
_entered: list[Surroundings] = []  # On any thread, in the order of entering.


def seed_globally(seed: int) -> None:
    """Seeds Python's and NumPy's generators, which Keras's initializers and some envs draw from."""
    with exclusive:
        random.seed(seed % 2**32)
        np.random.seed(seed % 2**32)


def _generators() -> tuple[Any, Any]:
    return random.getstate(), np.random.get_state(legacy=False)


def _set_generators(states: tuple[Any, Any]) -> None:
    random.setstate(states[0])
    np.random.set_state(states[1])


class Surroundings:
    """A context in which the global random generators and the current folder are an env's own.

    Entering costs as much as several quick env steps, so enter once around many steps. Threads may
    leave in any order: the last to leave restores what the first one found.

    Attributes:
        folder: The env's working directory, if the env has changed it.
    """

    def __init__(self, seed: int = 0, folder: str | None = None) -> None:
        self._seed, self.folder, self._depth = seed, folder, 0
        self._own: tuple[Any, Any] | None = None

    def __enter__(self) -> Surroundings:
        with exclusive:
            self._depth += 1
            if self._depth > 1:
                return self
            self._callers, self._callers_folder = _generators(), os.getcwd()
            _entered.append(self)
            if self._own:
                _set_generators(self._own)
            else:
                seed_globally(self._seed)
            with contextlib.suppress(FileNotFoundError):
                os.chdir(self.folder or ".")
        return self

    def __exit__(self, *_: object) -> None:
        with exclusive:
            self._depth -= 1
            if self._depth:
                return
            place = _entered.index(self)
            del _entered[place]
            if later := _entered[place:]:  # Another thread entered since, and found our state.
                self._own, later[0]._callers = later[0]._callers, self._callers
                later[0]._callers_folder = self._callers_folder
                return
            self._own = _generators()
            _set_generators(self._callers)
            with contextlib.suppress(FileNotFoundError):
                self.folder = None if os.getcwd() == self._callers_folder else os.getcwd()
            os.chdir(self._callers_folder)
