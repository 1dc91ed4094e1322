"""Adds each step's costs and the baseline's action to the steps that an env gives."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfagents_lite.core.errors import TrainingError, UsageError, suggest
from tfagents_lite.core.text import abridged
from tfagents_lite.core.types import BASELINE_ACTION, COSTS, Array, Step
from tfagents_lite.engine.job import Job
from tfagents_lite.envs.infos import flattened
from tfagents_lite.evaluation import baselines


class StepExtras:
    """Fills the entries `COSTS` and `BASELINE_ACTION` of each step's observation.

    A step whose `info` lacks a cost has a cost of 0. A whole episode that lacks it is an error,
    since a misspelt name would otherwise look like a limit that is kept.
    """

    def __init__(self, job: Job, size: int) -> None:
        self._job, self._size = job, size
        self._limited, self._imitates = list(job.config.limits), job.config.imitates
        # For each env, the costs that its episode has not given. Of a resumed one nothing is known.
        self._awaited = [set[str]() for _ in range(size)]

    @functools.cached_property
    def _baseline(self) -> baselines.Baseline:
        job = self._job
        return baselines.build(job.baseline or job.config.baseline, job.spaces, self._size)

    def __call__(self, step: Step, infos: baselines.Infos) -> Step:
        added = {}
        if self._limited:
            added[COSTS] = self._costs(step, infos())
        if self._imitates:
            added[BASELINE_ACTION] = self._baseline(step, infos)
        return step._replace(observation=step.observation | added)

    def _costs(self, step: Step, infos: Sequence[Mapping[str, Any]]) -> Array:
        costs = np.zeros((self._size, len(self._limited)), np.float32)
        for i, info in enumerate(infos or [{}] * self._size):
            if step.first[i]:
                self._awaited[i] = set(self._limited)
                continue
            for k, name in enumerate(self._limited):
                if (cost := _cost(info, name)) is not None:
                    costs[i, k] = cost
                    self._awaited[i].discard(name)
            if step.last[i] and self._awaited[i]:
                raise _never_given(min(self._awaited[i]), sorted(flattened(info)))
        return costs


def _cost(info: Mapping[str, Any], name: str) -> float | None:
    if type(cost := info.get(name)) is not float:
        cost = flattened(info).get(name, math.nan if name in info else None)
    if cost is not None and not abs(cost) < np.finfo(np.float32).max:
        raise TrainingError(
            f"info[{name!r}] is {info.get(name, cost)!r:.60}, and a cost must be one finite number."
        )
    return cost


def _never_given(name: str, given: Sequence[str]) -> UsageError:
    hint = suggest(name, given) or (f" Its last step gave {abridged(given)}." if given else "")
    return UsageError(
        f"--cost_limit limits info[{name!r}], and a whole episode never gave that.{hint} Give it "
        """at every step, as 0 where there is no cost, or name another: '{"NAME": LIMIT}'."""
    )
