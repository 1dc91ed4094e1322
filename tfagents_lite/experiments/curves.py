"""Learning curves from run folders, and their statistics over runs."""

from __future__ import annotations

import statistics
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.core.metrics import sign
from tfagents_lite.core.types import Array
from tfagents_lite.engine.estimates import ESTIMATED, MOST_UNTRIED_STEPS, UNUSUAL

EVALUATED, TRAINED, MODELLED = "eval/return", "episode/return", "held_out/error"
FINAL_SHARE = 0.05  # A curve's final value is its mean over this last share of its steps.
RESAMPLES = 2000


class Curve(NamedTuple):
    steps: list[float]
    seconds: list[float]
    values: list[float]

    @property
    def final(self) -> float:
        late = np.array(self.steps) >= (1 - FINAL_SHARE) * self.steps[-1]
        return statistics.fmean(np.array(self.values)[late])


def of(rows: Sequence[dict[str, Any]], metric: str) -> Curve:
    kept = [row for row in rows if np.isfinite(row.get(metric, np.nan))]
    if metric == ESTIMATED and (judged := [row for row in rows if UNUSUAL in row]):
        latest = judged[-1]  # If it is unsupported, earlier weights' estimates do not stand in.
        kept = kept if ESTIMATED in latest and latest[UNUSUAL] <= MOST_UNTRIED_STEPS else []
    return Curve(*([row.get(name, 0.0) for row in kept] for name in ("step", "seconds", metric)))


def usual_metric(runs: Sequence[Sequence[dict[str, Any]]]) -> str:
    """Returns the most informative metric that all of these runs have logged."""
    telling = MODELLED, EVALUATED, UNUSUAL  # The last is logged even if there is no estimate.
    shared = (m for m in telling if runs and all(of(rows, m).values for rows in runs))
    return ESTIMATED if (metric := next(shared, TRAINED)) == UNUSUAL else metric


def merit(rows: Sequence[dict[str, Any]]) -> Curve:
    """Returns the curve that a sweep maximizes: the usual metric, negated if it is an error."""
    curve = of(rows, metric := usual_metric([rows]))
    return curve._replace(values=[sign(metric) * x for x in curve.values])


def estimate(values: Array) -> Array:
    """From [..., runs], the interquartile mean and the ends of its 95% percentile bootstrap
    interval, as [3, ...] (Agarwal et al. 2021). One run gives NaN for those ends."""
    from scipy import stats

    def interquartile_mean(x: Array, axis: int) -> Array:
        return stats.trim_mean(x, 0.25, axis)

    centre = interquartile_mean(values, -1)
    if values.shape[-1] == 1:
        return np.stack([centre, centre + np.nan, centre + np.nan])
    draws = {"n_resamples": RESAMPLES, "method": "percentile", "axis": -1}
    draws["random_state"] = np.random.default_rng(0)  # SciPy before 1.15 has no `rng`.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # Equal runs have an interval of no width.
        found = stats.bootstrap([np.sort(values)], interquartile_mean, **draws)
    return np.stack([centre, *found.confidence_interval])


def band(
    curves: Sequence[Curve], finished: Sequence[bool], axis: str, points: int = 100
) -> tuple[Array, Array]:
    """Returns evenly spaced positions along `axis`, steps or seconds, and the `estimate` at each.

    A run that finished before the others keeps its last value. One that did not ends the band.
    """
    places = [getattr(curve, axis) for curve in curves]
    cut = [x[-1] for x, whole in zip(places, finished, strict=True) if not whole]
    end = min(cut, default=max(x[-1] for x in places))
    start = min(max(x[0] for x in places), end)
    grid = np.linspace(start, end, points if end > start else 1)
    values = [np.interp(grid, x, curve.values) for x, curve in zip(places, curves, strict=True)]
    return grid, estimate(np.stack(values, -1))
