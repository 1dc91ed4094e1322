"""What an env's code may change for the whole process, kept apart from its caller's."""

from __future__ import annotations

import contextlib
import os
import random
from typing import Any

import numpy as np


def seed_globally(seed: int) -> None:
    """Seeds Python's and NumPy's generators, which Keras's initializers and some envs draw from."""
    random.seed(seed % 2**32)
    np.random.seed(seed % 2**32)


def _generators() -> tuple[Any, Any]:
    return random.getstate(), np.random.get_state(legacy=False)


def _set_generators(states: tuple[Any, Any]) -> None:
    random.setstate(states[0])
    np.random.set_state(states[1])


class Surroundings:
    """While it is entered, the global random generators and the current folder are an env's own.

    A swap costs as much as several quick steps, so it goes around a whole stretch of them.

    Attributes:
        folder: The one that the env moved to, if it did.
    """

    def __init__(self, seed: int = 0, folder: str | None = None) -> None:
        self._seed, self.folder, self._depth = seed, folder, 0
        self._own: tuple[Any, Any] | None = None

    def __enter__(self) -> Surroundings:
        self._depth += 1
        if self._depth == 1:
            self._callers, self._callers_folder = _generators(), os.getcwd()
            if self._own:
                _set_generators(self._own)
            else:
                seed_globally(self._seed)
            with contextlib.suppress(FileNotFoundError):
                os.chdir(self.folder or ".")
        return self

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if self._depth == 0:
            self._own = _generators()
            _set_generators(self._callers)
            with contextlib.suppress(FileNotFoundError):
                self.folder = None if os.getcwd() == self._callers_folder else os.getcwd()
            os.chdir(self._callers_folder)
