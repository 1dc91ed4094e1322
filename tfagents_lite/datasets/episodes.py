"""Turns a table of logged steps into the stream that the loop would have seen."""

from __future__ import annotations

import difflib
import math
import re
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.core.actions import Actions
from tfagents_lite.core.run_config import COST
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.core.types import COSTS, Array, Step
from tfagents_lite.datasets import cells, decisions, grouping
from tfagents_lite.datasets.columns import CLOCK, PROPENSITY, role_of, spelt, without_unit
from tfagents_lite.datasets.tables import Table, lacks
from tfagents_lite.datasets.values import fit_bounds, has_new_category, parts_of, require, values_of

_ENDS = (
    "(is_?|was_|has_)?(episode_|ep_|game_)?"
    "(dones?|terminal|terminated|termination|last|ends?|ended|finished|over|end_of_episode)"
    "(_?(flag|step|state|bool|indicator))?"
)
_STARTS = "is_first|episode_starts?"


class Moves(NamedTuple):
    """Each row's reward and flags, as arrays of shape [rows]."""

    reward: Array
    acted: Array  # False on a closing row.
    terminated: Array
    ended: Array


class Stream(NamedTuple):
    steps: Step  # [N], with actions in the env's units.
    behaviour: Array | None  # [N, A]: the behaviour policy's action probabilities.
    losses: list[str]  # One warning for each kind of data that was dropped or cut.
    propensity: Array | None = None  # [N]: the chance that the action had.


def _check_unused(table: Table) -> None:
    """Refuses a column that has no role, and that seems to mark where episodes end or start."""
    source, taken = table.sources[0], set(map(table.heading, table.columns))
    others = {without_unit(x): x for x in source.headings if x not in taken}
    if "terminated" not in {*table.columns, *table.given}:
        if near := difflib.get_close_matches("terminated", others, 1, 0.85):
            lacks(source, "terminated", set(source.headings) - {others[near[0]]})
        if done := next((x for word, x in others.items() if re.fullmatch(_ENDS, word)), None):
            table.refuse(
                "if it marks the actions that ended an episode for good, add "
                f"""--columns='{{"terminated": "{done}"}}'. If it marks time limits, call it """
                '"truncated", and if both, split it in two. If neither, give "terminated": null',
                name=done,
            )
    starts = [x for word, x in others.items() if re.fullmatch(_STARTS, word)]
    roles = {*map(role_of, table.columns), *table.given}
    if starts and roles.isdisjoint({"episode", "env", "terminated"}):
        table.refuse("save its running sum as a column episode", name=starts[0])


def _flag(table: Table, name: str, acted: Array) -> Array:
    if name not in table.columns:
        return np.zeros(table.rows, bool)
    x = parts_of(table, name, ())[name][:, 0]
    require(table, (x == 0) | (x == 1) | ~acted, name, x, "0 or 1")
    return (x == 1) & acted


def _blank_closing_words(table: Table, unpaid: Array) -> None:
    """Treats an action name such as NA as an empty cell, in rows that have no reward."""
    for name in table.texts.keys() & table.names("action"):
        words = [i for i, x in enumerate(table.texts[name]) if cells.plain(x) in cells.MISSING]
        table.columns[name][unpaid & np.isin(table.columns[name], words)] = np.nan


def _empty_rows(table: Table, role: str) -> Array:
    """Marks the rows in which every column with this role is empty."""
    empty = np.ones(table.rows, bool)
    for name in table.names(role):
        empty &= np.isnan(table.columns[name]).reshape(table.rows, -1).all(1)
    return empty


def moves(table: Table, needs_reward: bool) -> Moves:
    """Takes the rewards and the endings out of the table."""
    if "reward" in table.columns:
        with np.errstate(over="ignore"):
            reward = parts_of(table, "reward", ())["reward"][:, 0].astype(np.float32)
        _blank_closing_words(table, np.isnan(reward))
    elif needs_reward:
        lacks(table.sources[0], "reward", [table.heading(name) for name in table.columns])
    else:
        reward = np.where(_empty_rows(table, "action"), np.float32("nan"), np.float32(0))
    gaps = np.repeat([source.has_gaps for source in table.sources], np.diff(table.starts))
    acted = ~np.isnan(reward) | (gaps & ~_empty_rows(table, "action"))
    require(table, np.isfinite(reward) | ~acted, "reward", reward, "a finite number")
    _check_unused(table)
    terminated = _flag(table, "terminated", acted)
    ended = terminated | _flag(table, "truncated", acted)
    for name in ("reward", "terminated", "truncated"):
        table.columns.pop(name, None)
    return Moves(reward, acted, terminated, ended)


def _actions(table: Table, actions: Actions, acted: Array) -> Array:
    if not actions.parts:
        return values_of(table, "action", actions, acted)
    each = (values_of(table, name, leaf, acted) for name, leaf in actions.entries.items())
    return np.hstack([x.reshape(table.rows, -1) for x in each], dtype=float)


def _behaviour(table: Table, actions: Actions, action: Array, acted: Array) -> Array | None:
    if actions.kind != "Discrete" or not {"probabilities", "probabilities_0"} & set(table.columns):
        return None
    parts, idle = parts_of(table, "probabilities", actions.sizes), ~acted[:, None]
    x, name = np.hstack(list(parts.values())), next(iter(parts))
    require(table, ((x >= 0) & (x <= 1)) | idle, name, x, "a number from 0 to 1")
    taken = np.arange(x.shape[1]) == action[:, None] - actions.starts[0]
    require(table, (x > 0) | ~taken | idle, name, x, "more than 0 for the action taken")
    total = x.sum(1, keepdims=True)
    require(table, (abs(total - 1) < 0.02) | idle, name, total, "probabilities that sum to 1")
    return np.where(idle, 0, x).astype(np.float32)


def _costs(table: Table, acted: Array) -> Array | None:
    """Returns the columns [rows, K] that were named as costs, if any."""
    each = []
    for name in table.names(COST):
        x = np.where(acted[:, None], table.columns[name].reshape(table.rows, -1), 0)
        require(table, np.isfinite(x), name, x, "a finite number")
        each.append(x.astype(np.float32))
    return np.hstack(each) if each else None


def _check_allowed(
    table: Table, spaces: Spaces, seen: dict[str, Array], action: Array, acted: Array
) -> None:
    actions = spaces.actions
    if spaces.limits_actions and not actions.parts:
        chosen = action.reshape(table.rows, -1) - actions.starts
        allowed = actions.permits(spaces.allowed(seen), chosen)
        if actions.labels and (barred := acted & ~allowed).any():
            row = int(barred.argmax())
            table.refuse(f"the row's mask forbids {actions.for_env(action[row])}", row, "action")
        require(table, allowed | ~acted, "action", action, "one that the row's mask allows")


def _next_obs(table: Table, spaces: Spaces, acted: Array) -> tuple[dict[str, Array], Array]:
    """The logged next observations, and which rows have one."""
    known = acted & ~_empty_rows(table, "next_observation")
    fields = [field for field in spaces.fields if known.any() and not field.in_info]
    return {f.name: values_of(table, f"next_{f.name}", f, known) for f in fields}, known


def _agree(following: Array, seen: Array, order: Array) -> Array:
    """Whether each row's next observation is the next row's, apart from rounding."""
    one, other = (x.reshape(len(x), -1) for x in (following[order[:-1]], seen[order[1:]]))
    if seen.dtype.kind != "f":
        return (one == other).all(1)
    return (np.abs(one - other) <= 1e-3 * np.ptp(seen, 0).ravel() + 1e-6 * np.abs(one)).all(1)


def _propensity(table: Table, acted: Array) -> Array | None:
    if PROPENSITY not in table.columns:
        return None
    x = parts_of(table, PROPENSITY, ())[PROPENSITY][:, 0]
    expected = "the chance that the logged action had, above 0 and at most 1"
    require(table, ((x > 0) & (x <= 1 + 1e-6)) | ~acted, PROPENSITY, x, expected)
    return np.where(acted, x, 0).astype(np.float32)


def one_step_stream(table: Table, spaces: Spaces, logged: Moves) -> Stream:
    """Builds a stream with an episode for each row that has an action. It empties the table."""
    acted, losses = logged.acted, []
    if not table.names("episode"):  # Otherwise a row with no reward closes an episode.
        require(table, acted | np.roll(logged.ended, 1), "reward", logged.reward, "a finite number")
    for field in (field for field in spaces.fields if field.labels):
        # Leaving out rows by their context biases no estimate for the others.
        if 0 < (count := (new := has_new_category(table, field) & acted).sum()) < acted.sum() / 2:
            heading, acted = table.heading(spelt(field.name)), acted & ~new
            losses.append(f"{count:,} rows are left out, since their {heading} is a new category.")
    rows: Any = slice(None) if acted.all() else acted
    action = _actions(table, spaces.actions, acted)
    known = _behaviour(table, spaces.actions, action, acted), _propensity(table, acted)
    fit_bounds(table, spaces)
    seen = {f.name: values_of(table, f.name, f, acted if f.labels else None) for f in spaces.fields}
    _check_allowed(table, spaces, seen, action, acted)
    table.columns.clear()
    seen = {name: x[rows] for name, x in seen.items()}
    steps = decisions.as_episodes(seen, action[rows], logged.reward[rows])
    behaviour, propensity = (None if x is None else decisions.paired(x[rows]) for x in known)
    losses += [f"{table.repeats:,} rows are there twice, and count once."] if table.repeats else []
    return Stream(steps, behaviour, losses, propensity)


def stream(table: Table, spaces: Spaces, logged: Moves) -> Stream:
    """Builds the stream of steps. It empties the table as it goes, so that no column is held more
    than twice."""
    arranged = grouping.arrange(table, logged.ended | ~logged.acted, logged.acted)
    order, joined = arranged.order, np.append(arranged.joined, False)
    for name in table.names("episode", "env", "step", CLOCK):
        del table.columns[name]
    action = _actions(table, spaces.actions, logged.acted)
    behaviour = _behaviour(table, spaces.actions, action, logged.acted)
    costs, propensity = _costs(table, logged.acted), _propensity(table, logged.acted)
    fit_bounds(table, spaces)
    seen = {f.name: values_of(table, f.name, f) for f in spaces.fields}
    _check_allowed(table, spaces, seen, action, logged.acted)
    following, known = _next_obs(table, spaces, logged.acted)
    acted, terminated, ended, known = (x[order] for x in (*logged[1:], known))

    # A row leads on to the next, unless that one is in another episode.
    closed = np.append(~acted[1:], False)
    leads_on = acted & np.where(closed, joined | ended, joined & ~ended)
    jumps = np.zeros(table.rows, bool)
    if table.rows > 1:
        for name, x in following.items():
            jumps[:-1] |= ~_agree(x, seen[name], order) & (leads_on & known & ~closed)[:-1]
    if arranged.labelled and jumps.sum() > leads_on.sum() / 2:
        table.refuse(
            "the next observation is seldom the one in its episode's next row. Check the order of "
            'its columns, name a "step" to sort by, or give "next_observation": null',
            int(order[jumps.argmax()]),
        )
    leads_on &= ~jumps
    starts = np.append(True, ~leads_on[:-1])
    if (orphans := starts & ~acted).any():
        problem = "a row without an action and a reward must close an episode"
        table.refuse(problem, int(order[orphans.argmax()]), "reward")
    if table.named.last_rows_terminate:
        # An episode's last action may be followed by a closing row.
        final = acted & np.where(leads_on, closed, ~joined) & ~ended
        terminated, logged.terminated[order[final]] = terminated | final, True
    # A terminal state is never bootstrapped, so the row's own observation can stand in for it.
    extended = acted & ~leads_on & (terminated | known)
    if not (leads_on | extended).any():
        table.refuse("it holds no whole transition")
    dropped = acted & ~leads_on & ~extended
    if "terminated" not in table.given:
        _ask_about_endings(table, logged.reward[order], dropped, leads_on)
    holes = (~acted & joined)[1:] & ~ended[:-1] & arranged.labelled
    losses = _warnings(table, arranged, *(int(x.sum()) for x in (dropped, acted, jumps, holes)))

    copies = (leads_on | ~starts | extended).astype(np.int8) + extended  # A lone row is no episode.
    row, first = np.repeat(order, copies), np.repeat(starts, copies)
    added = np.append(False, row[1:] == row[:-1])
    first &= ~added
    cause = np.where(first, row, np.roll(row, 1))  # The row whose action led here.
    added &= np.repeat(known, copies)
    for name in seen:
        seen[name] = seen[name][row]
        if name in following:
            seen[name][added] = following.pop(name)[row[added]]
    if costs is not None:
        seen[COSTS] = np.where(first[:, None], np.float32(0), costs[cause])
    reward = np.where(first, np.float32(0), logged.reward[cause])
    terminal = logged.terminated[cause] & ~first
    steps = Step(seen, reward, first, np.append(first[1:], True), terminal, action[cause])
    behaviour, propensity = (None if x is None else x[cause] for x in (behaviour, propensity))
    return Stream(steps, behaviour, losses, propensity)


def _ask_about_endings(table: Table, reward: Array, dropped: Array, kept: Array) -> None:
    """Raises an error that asks whether episodes terminate, if their last rewards stand out. The
    last row of a truncated episode is dropped. If those rows' rewards are unlike the others, the
    episodes probably terminate there, and dropping the rows would lose the task's main reward."""
    last, others = reward[dropped].astype(float), reward[kept].astype(float)
    if len(last) < 2 or not len(others):
        return
    reach = np.ptp(others)
    beyond = ((last > others.max() + reach) | (last < others.min() - reach)).sum() >= 2
    apart = abs(last.mean() - others.mean()) > others.std() * max(1, 6 / math.sqrt(len(last)))
    if beyond or apart:
        table.refuse(
            f"the last rows of its episodes pay {last.mean():.4g} on average, and the others "
            f"{others.mean():.4g}. Do episodes end there for good? Then add "
            '"terminated": true to --columns, or name a column that marks those rows. If they are '
            'only cut off, give each a closing row, or add "terminated": null to drop their last '
            "steps"
        )


def _warnings(
    table: Table, arranged: grouping.Arrangement, dropped: int, total: int, jumps: int, holes: int
) -> list[str]:
    gaps, reused = arranged.gaps, arranged.reused
    sentences = {
        f"{dropped:,} of {total:,} steps are dropped, since the observation that followed each is "
        "missing. End an episode that is cut off with a row for its last observation.": dropped,
        f"Steps are missing in {gaps:,} places, and an episode is cut at each. If nothing is "
        """missing, add --columns='{"step": null}'.""": gaps,
        f"{reused:,} episodes break off and their label comes again, which starts a new one. If "
        'they go on there, name the "episode" column in --columns.': reused,
        f"{jumps:,} next observations are not the next row's, and an episode ends at each.": jumps,
        f"{holes:,} rows in mid-episode have no reward, and the episode is cut at each.": holes,
        f"{table.repeats:,} rows are there twice, and count once.": table.repeats,
        table.unordered: bool(table.unordered),
    }
    return [sentence for sentence, count in sentences.items() if count]
