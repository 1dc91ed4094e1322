"""Averages the numbers that an env gives in `info`."""

from __future__ import annotations

import collections
import contextlib
import math
import numbers
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tfagents_lite.core.run_config import COST
from tfagents_lite.core.types import Array

MOST_INFO = 200  # The most `info` keys per logged line. Some envs invent new keys every step.
SUCCESS_RATE = "episode/success_rate"
_NUMBERS = float, int, np.floating, np.bool_, numbers.Real  # The last is slow to check.


def success(info: Mapping[str, Any]) -> float:
    """Returns `is_success` or `success` from an episode's last `info`, or NaN if it has neither."""
    said = np.asarray(info.get("is_success", info.get("success", math.nan)))
    return float(said.item()) if said.size == 1 and said.dtype.kind in "biuf" else math.nan


def plain_data(info: Mapping[Any, Any]) -> dict[str, Any]:
    """A copy with the numbers, texts, arrays and dicts in an `info`, and no other objects."""
    found: dict[str, Any] = {}
    for name, value in info.items():
        if isinstance(value, Mapping):
            found[str(name)] = plain_data(value)
        elif value is None or isinstance(value, str | int | float):
            found[str(name)] = value
        else:
            with contextlib.suppress(ValueError):  # A ragged sequence is skipped.
                if (array := np.array(value)).dtype.kind in "biufU":
                    found[str(name)] = array if array.ndim else array.item()
    return found


class InfoTally:
    def __init__(self) -> None:
        self._tallies: dict[str, list[float]] = collections.defaultdict(lambda: [0.0, 0])

    def add(self, info: Mapping[str, Any], prefix: str = "") -> None:
        tallies = self._tallies
        for name, value in info.items():
            if isinstance(value, _NUMBERS):
                full = f"{prefix}{name}"
                if math.isfinite(value) and (full in tallies or len(tallies) < MOST_INFO):
                    tally = tallies[full]
                    tally[0] += float(value)
                    tally[1] += 1
            elif isinstance(value, Mapping):
                self.add(value, f"{prefix}{name}/")

    def add_ending(self, info: Mapping[str, Any]) -> float:
        """Counts an episode's `success`, and returns it."""
        self.add({SUCCESS_RATE: (reached := success(info))})
        return reached

    def drain(self) -> dict[str, list[float]]:
        """The sum and count of each number seen since the last call."""
        tallies = dict(self._tallies)
        self._tallies.clear()
        return tallies


class InfoKeeper:
    """The base of the env batches that keep what their envs gave in `info`."""

    cuts = 0  # How often a lost worker has cut episodes short, which only happens on Ray.

    def __init__(self, size: int) -> None:
        self._infos: list[Any] = [{}] * size
        self._info, self._successes = InfoTally(), np.full(size, np.nan)

    def infos(self) -> list[Any]:
        """Returns each env's latest `info`, copied as plain data."""
        return list(map(plain_data, self._infos))

    def successes(self) -> Array:
        """Returns the success flag of each env's latest finished episode, or NaN if unknown."""
        return self._successes

    def drain_info(self) -> dict[str, list[float]]:
        """The sum and count of each number seen in `info`."""
        return self._info.drain()


def flattened(info: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    """Returns the single numbers in an `info`. Those of an inner dict are named `outer/inner`."""
    found = {}
    for name, value in info.items():
        if isinstance(value, _NUMBERS):
            found[f"{prefix}{name}"] = float(value)
        elif isinstance(value, Mapping):
            found |= flattened(value, f"{prefix}{name}/")
        elif isinstance(value, np.ndarray) and value.size == 1 and value.dtype.kind in "biuf":
            found[f"{prefix}{name}"] = float(value.item())
    return found


class EpisodeInfos:
    """Gathers the means of `info` and its sums over each episode, for one evaluation.

    Args:
        limited: The names of the costs that have a limit. Their sums are always kept.
    """

    def __init__(self, episodes: int, limited: Collection[str] = ()) -> None:
        self._tally, self._episodes, self._limited = InfoTally(), episodes, {COST, *limited}
        self._sums: dict[str, Array] = {}

    def add(self, episode: int, info: Mapping[str, Any]) -> None:
        self._tally.add(info)
        for name, value in flattened(info).items():
            if name not in self._sums and (len(self._sums) < MOST_INFO or name in self._limited):
                self._sums[name] = np.zeros(self._episodes)
            if name in self._sums:
                self._sums[name][episode] += value

    def results(self) -> dict[str, Any]:
        """Returns the `info` and `sums` of an `Evaluation`."""
        means = {name: total / count for name, (total, count) in self._tally.drain().items()}
        return {"info": means, "sums": {k: tuple(x.tolist()) for k, x in self._sums.items()}}
