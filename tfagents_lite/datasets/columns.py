"""Finds which of a log's columns is what: by the user's word, or else by the usual names."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterable, Mapping
from typing import Any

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
    "terminated": "terminal|terminals|termination|terminations",
    "truncated": "timeout|timeouts|truncation|truncations",
    "episode": f"(episode|trajectory)({_NUMBERED})?|(ep|eps|traj){_NUMBERED}|ep",
    "env": f"(env|environment|worker){_NUMBERED}",
    STEP: f"(time_?)?step({_NUMBERED})?",
}
ROLES = (*_ARRAYS, *_SINGLE)


def spelt(name: Any) -> str:
    """`Observation 0` and `observation[0]` are both `observation_0`."""
    return re.sub(r"\W+", "_", str(name).lower()).strip("_")


def role_of(name: str) -> str:
    """Of one of our own names, such as `observation_stock_0`."""
    return next(role for role in ROLES if name == role or name.startswith(f"{role}_"))


class Columns:
    """What `--columns` says: for each role a heading, a list of them, or for a Dict observation
    such by key. A heading may have a `*`, and `None` means that no column has the role."""

    def __init__(self, given: Mapping[str, Any] | None = None) -> None:
        self.given = {spelt(role): headings for role, headings in (given or {}).items()}
        self.keys: dict[str, str] = {}  # A Dict observation's, as the user spells them.
        for role, headings in self.given.items():
            if role not in ROLES:
                hint = suggest(role, ROLES) or f" Its keys are among {', '.join(ROLES)}."
                raise UsageError(f"--columns: no column is needed for {role!r}.{hint}")
            if isinstance(headings, Mapping):
                self.keys |= {spelt(key): str(key) for key in headings}

    def find(self, headings: Iterable[str]) -> dict[str, str]:
        """Our name for each heading that has a role. A heading of the user's that the log lacks is
        among them as it was given."""
        known, found = {spelt(heading): heading for heading in headings}, dict[str, str]()
        for role, wanted in self.given.items():
            found |= {} if wanted is None else _named(role, wanted, known)
        taken, automatic = set(found.values()), dict[str, str]()
        for name, heading in known.items():
            for ours in _usual(name):
                free = role_of(ours) not in self.given and heading not in taken
                if free and ours in LABELS:  # Several columns may tell episodes apart together.
                    automatic[f"{ours}_{len(automatic)}"] = heading
                elif free and (ours == name or ours not in automatic):
                    automatic[ours] = heading
        return automatic | found


def _usual(name: str) -> list[str]:
    for role, others in _SINGLE.items():
        if re.fullmatch(f"{role}|{others}", name):
            return [role]
    for role, others in _ARRAYS.items():
        if match := re.fullmatch(f"(?:{role}|{others})(_.+)?", name):
            return [role + (match[1] or "")]
    return []


def _named(name: str, wanted: Any, known: Mapping[str, str]) -> dict[str, str]:
    if isinstance(wanted, Mapping) and role_of(name) in _ARRAYS:
        each = (_named(f"{name}_{spelt(key)}", inner, known) for key, inner in wanted.items())
        return {ours: heading for found in each for ours, heading in found.items()}
    several = isinstance(wanted, list | tuple)
    words = list(wanted) if several else [wanted]
    one_only = role_of(name) not in (*_ARRAYS, *LABELS)
    if not words or not all(isinstance(word, str) for word in words) or (several and one_only):
        more = "" if one_only else ", or a list of them"
        raise UsageError(f"--columns: {name} takes a column's name{more}, not {wanted!r:.60}.")
    headings = []
    for word in words:
        matching = [h for h in known.values() if fnmatch.fnmatchcase(h.lower(), word.lower())]
        starred = "*" in word and word not in known.values() and not one_only
        headings += (starred and matching) or [known.get(spelt(word), word)]
        several |= starred
    if several or name in LABELS:
        return {f"{name}_{i}": heading for i, heading in enumerate(headings)}
    return {name: headings[0]}
