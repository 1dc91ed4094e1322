"""The user's overrides of how each entry of an observation is read."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from tfagents_lite.core.actions import Path, tensor_name
from tfagents_lite.core.errors import UsageError, suggest
from tfagents_lite.core.masks import MASK

CHOICES = ("raw", "standardized", "category", "image", "set", "mask", "ignored")
MAX_ROWS = 256


def _names(path: Path) -> list[str]:
    """Returns the names that `inputs` may use for an entry, most specific first.

    The name of a Dict covers every entry inside it.
    """
    names = []
    for end in range(len(path), 0, -1):
        keys = list(map(str, path[:end]))
        names += ["/".join(keys), "_".join(keys), tensor_name("observation", *keys)]
    return [*names, *map(str, path[-1:]), "observation"]


def root_named(name: str, path: Path) -> Path | None:
    """Returns the start of `path` that `name` stands for, or None if it names another entry."""
    starts = (path[:end] for end in range(len(path) + 1))
    return next((start for start in starts if name in _names(start)), None)


@dataclasses.dataclass(frozen=True)
class Readings:
    """The options that say how an env's spaces are read. `EnvConfig` describes each.

    Args:
        inputs: Maps the name of an entry to one of `CHOICES`.
        image_size: The side to which larger images are shrunk, or 0 to keep them as they are.
    """

    inputs: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    image_size: int = 0
    choose: str = ""
    max_rows: int = MAX_ROWS
    max_edges: int | None = None
    dependent_actions: bool = False

    def __post_init__(self) -> None:
        for name, reading in self.inputs.items():
            if reading not in CHOICES:
                raise UsageError(
                    f"--inputs: {name} cannot be read as {reading!r}. Choose one of "
                    f"{', '.join(CHOICES)}."
                )

    def of(self, path: Path) -> str:
        """How the user wants this entry of the observation read, or "" to have it guessed."""
        given = (self.inputs[name] for name in _names(path) if name in self.inputs)
        return next((reading for reading in given if reading != "set"), "")

    @property
    def overrides(self) -> bool:
        """Whether anything is to be read otherwise than its space says."""
        return bool(self.inputs or self.choose or self.dependent_actions)

    @property
    def finds_masks(self) -> bool:
        """Whether an action mask is looked for in `info` and among the env's attributes."""
        return self.inputs.get(MASK) != "ignored"

    def mask_outside(self, paths: Iterable[Path]) -> str:
        """The key of `info`, or the env's attribute, that the user calls the action mask."""
        inside = {name for path in paths for name in _names(path)}
        return next((k for k, how in self.inputs.items() if how == "mask" and k not in inside), "")

    def refuse_unknown(self, paths: Iterable[Path], also: Iterable[str] = ()) -> None:
        """Refuses a name that matches none of these entries, since it would have no effect."""
        paths = list(paths)
        known = {MASK, *also, *(name for path in paths for name in _names(path))}
        if unknown := self.inputs.keys() - known:
            name = min(unknown)
            entries = ", ".join(_names(path)[0] for path in paths[:12])
            raise UsageError(
                f"--inputs: the observation has no entry {name!r}.{suggest(name, known)} Its "
                f"entries are {entries}."
            )
