"""Finds which of a log's columns is what: by the user's word, or else by the usual names."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from tfagents_lite.core.actions import tensor_name
from tfagents_lite.core.errors import UsageError, suggest

LABELS, STEP = ("episode", "env"), "step"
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
    "terminated": "terminals|terminations",
    "truncated": "timeouts|truncations",
    "episode": f"(episode|trajectory)({_NUMBERED})?|(ep|eps|traj){_NUMBERED}|ep",
    "env": f"(env|environment|worker){_NUMBERED}",
    STEP: f"(time_?)?step({_NUMBERED})?",
}
ROLES = (*_ARRAYS, *_SINGLE)


def spelt(name: Any) -> str:
    """`Observation 0` and `observation[0]` are both `observation_0`."""
    return re.sub(r"\W+", "_", str(name).lower()).strip("_")


def natural(name: str) -> list[Any]:
    """For sorting, so that day-2 comes before day-10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def role_of(name: str) -> str:
    """Of one of our own names, such as `observation_stock_0`."""
    return next(role for role in ROLES if name == role or name.startswith(f"{role}_"))


class Columns:
    """What `--columns` says: for each role a heading, a list of them, or for a Dict observation
    such by key. A heading may have a `*`, and `None` means that no column has the role."""

    def __init__(self, given: Mapping[str, Any] | None = None) -> None:
        self.given = {spelt(role): headings for role, headings in (given or {}).items()}
        self.keys: dict[str, str] = {}  # A Dict observation's, by our name for each entry.
        for role, headings in self.given.items():
            if role not in ROLES:
                hint = suggest(role, ROLES) or f" Its keys are among {', '.join(ROLES)}."
                raise UsageError(f"--columns: no column is needed for {role!r}.{hint}")
            if isinstance(headings, Mapping):
                self.keys |= {spelt(tensor_name(role, key)): str(key) for key in headings}

    def find(self, headings: Iterable[str]) -> dict[str, str]:
        """Our name for each heading that has a role. A heading of the user's that the log lacks is
        among them as it was given."""
        known, found = {spelt(heading): heading for heading in headings}, dict[str, str]()
        for role, wanted in self.given.items():
            if wanted is not None:
                found |= _named(role, wanted, known, self._free_for(role, known))
        taken, usual = set(found.values()), {name: _usual(name) for name in known}
        barred = {*self.given, *["next_observation"] * ("observation" in self.given)}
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
        return found

    def _free_for(self, role: str, known: Mapping[str, str]) -> list[str]:
        """The headings that a `*` may match: none that another role has a better claim to."""
        longest, others = max(map(len, _words(self.given[role])), default=0), set[str]()
        for word in (x for other in self.given.keys() - {role} for x in _words(self.given[other])):
            if "*" not in word or len(word) > longest:
                others |= {known.get(spelt(word), ""), *_matching(word, known.values())}
        usual = {heading: _usual(name) for name, heading in known.items()}
        others |= {x for x, ours in usual.items() if ours and role_of(ours) not in self.given}
        return sorted(set(known.values()) - others, key=lambda heading: natural(spelt(heading)))


def _words(wanted: Any) -> list[str]:
    inner = wanted.values() if isinstance(wanted, Mapping) else wanted
    if isinstance(wanted, Mapping | list | tuple):
        return [word for one in inner for word in _words(one)]
    return [wanted] * isinstance(wanted, str)


def _matching(word: str, headings: Iterable[str]) -> list[str]:
    pattern = ".*".join(map(re.escape, word.split("*")))
    return [heading for heading in headings if re.fullmatch(pattern, heading, re.I)]


def _usual(name: str) -> str:
    for role, others in _SINGLE.items():
        if re.fullmatch(f"{role}|{others}", name):
            return role
    for role, others in _ARRAYS.items():
        if match := re.fullmatch(f"(?:{role}|{others})(_.+)?", name):
            return role + (match[1] or "")
    return ""


def _named(name: str, wanted: Any, known: Mapping[str, str], free: list[str]) -> dict[str, str]:
    if isinstance(wanted, Mapping) and role_of(name) in _ARRAYS:
        each = (_named(spelt(tensor_name(name, k)), x, known, free) for k, x in wanted.items())
        return {ours: heading for found in each for ours, heading in found.items()}
    several = isinstance(wanted, list | tuple)
    words = list(wanted) if several else [wanted]
    one_only = role_of(name) not in (*_ARRAYS, *LABELS)
    if not words or not all(isinstance(word, str) for word in words) or (several and one_only):
        more = "" if one_only else ", or a list of them"
        raise UsageError(f"--columns: {name} takes a column's name{more}, not {wanted!r:.60}.")
    headings: list[str] = []
    for word in words:
        starred = "*" in word and word not in known.values() and not one_only
        headings += (_matching(word, free) or [word]) if starred else [known.get(spelt(word), word)]
        several |= starred
    if several or name in LABELS:
        return {f"{name}_{i}": heading for i, heading in enumerate(headings)}
    return {name: headings[0]}
