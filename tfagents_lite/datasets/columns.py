"""Assigns roles to a log's columns, from `--columns` or else from conventional names."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from tfagents_lite.core.actions import tensor_name
from tfagents_lite.core.errors import UsageError, suggest
from tfagents_lite.core.run_config import COST

LABELS, STEP = ("episode", "env"), "step"
CLOCK = "clock"  # A column that seems to hold times. It only shows whether the rows are in order.
PROPENSITY = "propensity"
DATE_FORMAT, ONE_STEP = "date_format", "one_step"  # In `--columns`, beside the roles.
_CLOCKS = "((event|log)_)?(time_?stamp|date_?time|date|ts)(_utc)?|(created|logged)_at|event_time"
_NUMBERED = "_?(id|number|num|no|nr|index|idx)"
# Each role, and what else its columns may be called.
_ARRAYS = {
    "action_mask": "action_masks",
    "next_observation": "next_observations|next_obs",
    "observation": "observations|obs",
    "action": "actions",
    "probabilities": "probabilities",
}
_SINGLE = {
    "reward": "rewards",
    PROPENSITY: "propensities|propensity_score|pscore",
    "terminated": "terminals|terminations|is_terminated|terminated_flag",
    "truncated": "timeouts|truncations|is_truncated|truncated_flag",
    "episode": f"(episode|trajectory)({_NUMBERED})?|(ep|eps|traj){_NUMBERED}|ep",
    "env": f"(env|environment|worker){_NUMBERED}",
    STEP: f"(time_?)?step({_NUMBERED})?",
}
# A column is never guessed to be a limited cost, since many logs have another use for that name.
ROLES = (*_ARRAYS, *_SINGLE, COST)


def spelt(name: Any) -> str:
    """Normalizes a name: `Observation 0` and `observation[0]` both become `observation_0`."""
    return re.sub(r"\W+", "_", str(name).lower()).strip("_")


def without_unit(heading: str) -> str:
    """Normalizes a heading and drops its unit, as in `Reward [EUR]`. `obs[0]` keeps its index."""
    return spelt(re.sub(r"\s*[(\[](?!\d+[)\]])[^()\[\]]*[)\]]\s*$", "", heading))


def closest(word: str, headings: Iterable[str]) -> list[str]:
    """Returns the headings that match `word`: exactly, or else ignoring case and spacing, or else
    ignoring punctuation too. That order keeps `Margin ($)` apart from `Margin (%)`."""
    headings = list(headings)
    for form in (str, lambda x: " ".join(x.lower().split()), spelt):
        if found := [heading for heading in headings if form(heading) == form(word)]:
            return found
    return []


def natural(name: str) -> list[Any]:
    """Returns a natural sort key, so that day-2 comes before day-10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def role_of(name: str) -> str:
    """Returns the role of a canonical column name, such as `observation_stock_0`."""
    return next(role for role in (*ROLES, CLOCK) if name == role or name.startswith(f"{role}_"))


class Columns:
    """The parsed `--columns`. Each role maps to a heading, a list of headings or, for a Dict
    observation, a dict of those. A heading may have a `*` wildcard, and `None` means that no column
    has the role. `date_format` gives the step column's format, `terminated` may be `True`, and
    `one_step` says whether each row is a decision of its own."""

    def __init__(self, given: Mapping[str, Any] | None = None) -> None:
        self.given = {spelt(role): headings for role, headings in (given or {}).items()}
        self.date_format = self.given.pop(DATE_FORMAT, None)
        self.one_step: bool | None = self.given.pop(ONE_STEP, None)
        if self.one_step not in (None, True, False):
            raise UsageError(
                f"--columns: {ONE_STEP} takes true or false, not {self.one_step!r:.60}."
            )
        # Whether the user has said that the last row of every episode ends it for good.
        self.last_rows_terminate = self.given.get("terminated") is True
        self.given |= {"terminated": None} if self.last_rows_terminate else {}
        self.keys: dict[str, str] = {}  # A Dict observation's keys, by canonical column name.
        for role, headings in self.given.items():
            if role not in ROLES:
                hint = suggest(role, ROLES) or f" Its keys are among {', '.join(ROLES)}."
                raise UsageError(f"--columns: no column is needed for {role!r}.{hint}")
            if isinstance(headings, Mapping):
                self.keys |= {spelt(tensor_name(role, key)): str(key) for key in headings}

    def find(self, headings: Iterable[str]) -> dict[str, str]:
        """Maps canonical names to the headings that have a role. A heading that the user named and
        the log lacks is included as given."""
        headings, found = list(headings), dict[str, str]()
        for role, wanted in self.given.items():
            if wanted is not None:
                found |= _named(role, wanted, headings, self._wildcard_candidates(role, headings))
        known = {without_unit(heading): heading for heading in headings}
        known |= {spelt(x): x for x in headings if without_unit(x) == spelt(x)}
        taken, usual = set(found.values()), {name: _canonical_name(name) for name in known}
        barred = {*self.given, "next_observation"} if "observation" in self.given else self.given
        exact = {role_of(ours) for name, ours in usual.items() if ours and ours == name}
        for name, ours in usual.items():
            if ours and role_of(ours) not in barred and known[name] not in taken:
                if ours in LABELS:  # Several columns may tell episodes apart together.
                    found[f"{ours}_{name}"] = known[name]
                elif ours == name or role_of(ours) not in exact:
                    found.setdefault(ours, known[name])
        done = known.get("done") or known.get("dones")  # Beside `terminated`, it marks every end.
        if done and "terminated" in found and "truncated" not in {*found, *self.given}:
            found["truncated"] = done
        if STEP not in {*found, *self.given}:
            clocks = [x for name, x in known.items() if re.fullmatch(_CLOCKS, name)]
            clocks += [x for name, x in known.items() if name == "time" and x not in found.values()]
            found |= {CLOCK: clocks[0]} if clocks else {}
        return found

    def _wildcard_candidates(self, role: str, headings: list[str]) -> list[str]:
        """The headings that a `*` may match: none that another role has a better claim to."""
        longest, others = max(map(len, _patterns(self.given[role])), default=0), set[str]()
        for word in _patterns([x for other, x in self.given.items() if other != role]):
            if "*" not in word or len(word) > longest:
                others |= {*closest(word, headings), *_matching(word, headings)}
        usual = {heading: _canonical_name(without_unit(heading)) for heading in headings}
        others |= {x for x, ours in usual.items() if ours and role_of(ours) not in self.given}
        return sorted(set(headings) - others, key=lambda x: (natural(spelt(x)), x))

    def twins(self, heading: str, headings: Iterable[str]) -> list[str]:
        """Returns every heading that matches the name by which `heading` was found."""
        headings = list(headings)
        named = (closest(word, headings) for word in _patterns(self.given))
        starred = any(_matching(word, [heading]) for word in _patterns(self.given))
        bare = without_unit(heading) == spelt(heading)  # A heading with no unit takes precedence.
        form: Any = str if starred else spelt if bare else without_unit
        usual = [other for other in headings if form(other) == form(heading)]
        return next((found for found in named if heading in found), usual)


def _patterns(wanted: Any) -> list[str]:
    inner = wanted.values() if isinstance(wanted, Mapping) else wanted
    if isinstance(wanted, Mapping | list | tuple):
        return [word for one in inner for word in _patterns(one)]
    return [wanted] if isinstance(wanted, str) else []


def _matching(word: str, headings: Iterable[str]) -> list[str]:
    pattern = ".*".join(map(re.escape, word.split("*")))
    return [heading for heading in headings if re.fullmatch(pattern, heading, re.I)]


def _canonical_name(name: str) -> str:
    for role, others in _SINGLE.items():
        if re.fullmatch(f"{role}|{others}", name):
            return role
    for role, others in _ARRAYS.items():
        if match := re.fullmatch(f"(?:{role}|{others})(_.+)?", name):
            return role + (match[1] or "")
    return ""


def _named(name: str, wanted: Any, known: list[str], free: list[str]) -> dict[str, str]:
    if isinstance(wanted, Mapping) and role_of(name) in _ARRAYS:
        each = (_named(spelt(tensor_name(name, k)), x, known, free) for k, x in wanted.items())
        return {ours: heading for found in each for ours, heading in found.items()}
    several = isinstance(wanted, list | tuple)
    words = list(wanted) if several else [wanted]
    one_only = role_of(name) not in (*_ARRAYS, *LABELS, COST)
    if not words or not all(isinstance(word, str) for word in words) or (several and one_only):
        more = "" if one_only else ", or a list of them"
        raise UsageError(f"--columns: {name} takes a column's name{more}, not {wanted!r:.60}.")
    headings: list[str] = []
    for word in words:
        starred = "*" in word and word not in known and not one_only
        headings += (_matching(word, free) if starred else closest(word, known)[:1]) or [word]
        several |= starred
    if several or name in LABELS:
        return {f"{name}_{i}": heading for i, heading in enumerate(headings)}
    return {name: headings[0]}
