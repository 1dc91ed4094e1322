"""Averages the numbers that an env gives in `info`."""

from __future__ import annotations

import collections
import contextlib
import math
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfagents_lite.core.types import Array

MOST_INFO = 200  # The most `info` keys per logged line. Some envs invent new keys every step.
COST = "cost"  # The key of `info` that safe RL sums over an episode.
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

    def __init__(self, size: int) -> None:
        self._infos: list[Any] = [{}] * size
        self._info, self._successes = InfoTally(), np.full(size, np.nan)

    def infos(self) -> list[Any]:
        """Returns each env's latest `info` from `step`, copied as plain data."""
        return list(map(plain_data, self._infos))

    def successes(self) -> Array:
        """Returns the success flag of each env's latest finished episode, or NaN if unknown."""
        return self._successes

    def drain_info(self) -> dict[str, list[float]]:
        """The sum and count of each number seen in `info`."""
        return self._info.drain()


class EpisodeInfos:
    """Gathers the means of `info` and each episode's cost, over the episodes of one evaluation."""

    def __init__(self, episodes: int) -> None:
        self._tally, self._episodes = InfoTally(), episodes
        self._costs: dict[int, float] = collections.defaultdict(float)

    def add(self, episode: int, info: Mapping[str, Any]) -> None:
        self._tally.add(info)
        if (cost := info.get(COST)) is not None:
            try:
                self._costs[episode] += float(np.asarray(cost, float).item())
            except (TypeError, ValueError):  # It is not one number, so no sum of it can be trusted.
                self._costs[episode] = math.nan

    def results(self) -> dict[str, Any]:
        """Returns the `info` and `costs` of an `Evaluation`."""
        means = {name: total / count for name, (total, count) in self._tally.drain().items()}
        costs = tuple(self._costs[i] for i in range(self._episodes)) if self._costs else ()
        return {"info": means, "costs": costs}
