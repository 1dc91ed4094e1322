"""Logs of one-step decisions, in which each row is an episode of its own."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tfagents_lite.core.errors import log
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.core.types import Array, Step
from tfagents_lite.datasets.columns import PROPENSITY, STEP, Columns, role_of
from tfagents_lite.datasets.tables import Table

FEWEST_ROWS, MOST_ROWS = 200, 50_000  # The bounds on the rows in which dependence is looked for.
LEAST_CORRELATION = 0.1
_EPISODES = ("episode", "next_observation", "terminated", "truncated")


def reads_propensities(named: Columns, headings: Sequence[str], asked: bool | None) -> bool:
    """Whether a column that is merely called a propensity is taken for one. The word also names a
    customer's chance of buying, so it is only where nothing else explains the log."""
    if named.one_step is not None or asked is not None:
        return bool(asked if named.one_step is None else named.one_step)
    roles = set(map(role_of, named.find(headings)))
    sequential = roles & {"env", "next_observation", STEP} or (
        "episode" in roles and "terminated" not in roles
    )
    return not (sequential or "*" in str(named.given.get("observation")))


def is_one_step(table: Table, asked: bool | None) -> bool:
    """Whether to read each row as a decision of its own. None leaves it to the columns."""
    if table.named.one_step is not None or asked is not None:
        return bool(asked if table.named.one_step is None else table.named.one_step)
    found = PROPENSITY in table.columns and not (
        table.names(*_EPISODES) or table.given.keys() & _EPISODES
    )
    if found and PROPENSITY not in table.given:
        log.warning(
            "%s has a column %s, so each row is read as a decision of its own. If that is not the "
            'chance of the logged action, give "propensity": null in columns.',
            table.name, table.heading(PROPENSITY),
        )  # fmt: skip
    return found


def paired(x: Array, first: Array | None = None) -> Array:
    """Returns a row for each decision's start, which is `first` or else 0, and one for its end."""
    both = np.zeros((2 * len(x), *x.shape[1:]), x.dtype)
    both[1::2], both[::2] = x, 0 if first is None else first
    return both


def as_episodes(seen: dict[str, Array], action: Array, reward: Array) -> Step:
    """Returns the stream in which each decision is an episode. It empties `seen` as it goes."""
    last = np.tile([False, True], len(reward))
    observation = {name: paired(x := seen.pop(name), x) for name in list(seen)}
    return Step(observation, paired(reward), ~last, last, last, paired(action, action))


def look_separate(steps: Step, spaces: Spaces) -> bool:
    """Whether logs seem to be one-step decisions: every episode has one step, or there is a single
    one in which no observation is correlated with the observation or the action before it."""
    count, episodes = min(len(steps.first), MOST_ROWS), int(steps.first.sum())
    if 2 * episodes == len(steps.first):
        return episodes > 1 and bool(steps.terminal.any())
    if episodes > 1 or count < FEWEST_ROWS or spaces.kind != "vector":
        return False
    each = (steps.observation[f.name][:count].reshape(count, -1)[:, :64] for f in spaces.fields)
    seen = np.hstack(list(each), dtype=float)[:, :256]
    before = np.hstack([seen[:-1], steps.action[1:count].reshape(count - 1, -1)])
    before, after = (
        (x - x.mean(0)) / np.where(x.std(0) > 0, x.std(0), 1) for x in (before, seen[1:])
    )
    highest = np.abs(before.T @ after).max() / count
    return bool(after.any() and highest < max(LEAST_CORRELATION, 4 / np.sqrt(count)))
