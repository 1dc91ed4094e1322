"""Whether logs have tried a policy's actions, without which they cannot say what it would earn."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tfagents_lite.core.actions import Actions
from tfagents_lite.core.text import abridged
from tfagents_lite.core.types import Array
from tfagents_lite.datasets.dataset import Dataset
from tfagents_lite.engine.estimates import MOST_UNTRIED_STEPS
from tfagents_lite.estimation import logging_policy

MOST_UNTRIED_EPISODES = 0.2  # The largest discounted chance of an untried action in an episode.
FEWEST_OPENINGS = 20  # With fewer episodes, an action may miss their first steps by chance.
MOST_STEPS = 200_000  # The steps that are looked at, from the start of the logs.


class Support(NamedTuple):
    unusual: float  # The share of steps in which the logs never tried the policy's action.
    cause: str  # Why there can be no estimate, or "".
    caveat: str = ""  # What was not tried, if that is too seldom to withhold the estimate.


def named(actions: Actions, untried: Array) -> str:
    """Names the commonest of some actions in the env's units, or gives their range."""
    if actions.kind == "Discrete":
        values, counts = np.unique(untried, return_counts=True)
        common = values[np.argsort(-counts, kind="stable")][: np.sum(counts >= counts.max() / 10)]
        names = [repr(actions.labels[x]) if actions.labels else str(x) for x in common]
        return f"the action{'s' if len(names) > 1 else ''} {abridged(names)}"
    ends = np.percentile(untried.reshape(len(untried), -1), [10, 90], axis=0)
    low, high = (abridged([f"{x:.3g}" for x in end]) for end in ends)
    return f"actions near [{low}]" if low == high else f"actions from about [{low}] to [{high}]"


def of_episodes(data: Dataset, chosen: Array, gamma: float, updates: int, seed: int) -> Support:
    """Judges the policy's actions `chosen` at the logged steps, by steps and by whole episodes.

    One untried action leads to states that the logs may never show, so it spoils all that follows.
    """
    steps, actions = data.stream, data.spaces.actions
    rows = np.flatnonzero(~steps.last)[:MOST_STEPS]
    if data.behaviour is not None:
        chances = data.behaviour[rows + 1, chosen[rows] - actions.starts[0]]
        untried = chances < logging_policy.least_chance(actions.sizes[0])
    else:
        model = logging_policy.fit(data, updates, seed)
        untried = model.is_untried(data, rows, chosen[rows])
    if actions.kind == "Discrete":
        untried |= ~np.isin(chosen[rows], steps.action[~steps.first])
        # A model may smooth over an exception that holds only at the start of an episode.
        if len(openings := steps.action[1:][steps.first[:-1]]) >= FEWEST_OPENINGS:
            untried |= steps.first[rows] & ~np.isin(chosen[rows], openings)
    untried &= (chosen[rows] != steps.action[rows + 1]).reshape(len(rows), -1).any(1)
    starts = np.flatnonzero(steps.first[rows])
    age = np.arange(len(rows)) - starts[np.cumsum(steps.first[rows]) - 1]
    spoiled = np.maximum.reduceat(np.where(untried, gamma**age, 0), starts)
    if not untried.any():
        return Support(0.0, "")
    first = np.minimum.reduceat(np.where(untried, age, len(rows)), starts)[spoiled > 0]
    cause = (
        f"The policy takes {named(actions, chosen[rows][untried])} where the logs never tried "
        f"that. It does so in {untried.mean():.1%} of steps and {np.mean(spoiled > 0):.0%} of "
        f"episodes, typically first at step {np.median(first) + 1:.0f}."
    )
    seldom = untried.mean() <= MOST_UNTRIED_STEPS and spoiled.mean() <= MOST_UNTRIED_EPISODES
    return Support(float(untried.mean()), *(("", cause) if seldom else (cause, "")))
