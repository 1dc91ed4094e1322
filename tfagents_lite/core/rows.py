"""Observations that are a varying number of rows, and their conversion to and from padded arrays.

Steps hold each array of such an entry padded to a bound, beside a field that marks the real rows.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from tfagents_lite.core.actions import Path
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.types import Array

NODES, EDGES, LINKS = "nodes", "edges", "edge_links"  # The attributes of a `GraphInstance`.


@dataclasses.dataclass(frozen=True)
class Rows:
    """Says that a field's first axis runs over the rows of a set.

    Attributes:
        root: The path of the set in the observation. The fields of one set share it.
        form: How the env gives the rows: "padded" to a fixed number; as a `Sequence` that is
            "stacked" or a "tuple"; or as a graph's "nodes" or "edges".
        role: "ordered" if the rows get their position, "set" if they do not, and "chosen" for the
            set whose row the action picks.
        present: The name of the field that marks the real rows, or "" if every row is real.
    """

    root: Path
    form: str
    role: str
    present: str = ""

    @property
    def is_ragged(self) -> bool:
        """Whether the env gives only the real rows, so that they must be padded here."""
        return self.form != "padded"

    @property
    def label(self) -> str:
        """The name by which `choose` and `inputs` know the set."""
        path = self.root[:-1] if self.form in (NODES, EDGES) else self.root
        return "/".join(map(str, path)) or "observation"


def _inside(value: Any, key: Any) -> Any:
    return getattr(value, key) if isinstance(value, gym.spaces.GraphInstance) else value[key]


def given_rows(observation: Any, path: Path, rows: Rows) -> Any:
    """Returns the real rows of the array at `path`, from an observation as the env gives it."""
    depth = len(rows.root)
    if rows.form == "tuple":
        each = functools.reduce(_inside, path[:depth], observation)
        return [functools.reduce(_inside, path[depth:], row) for row in each]
    if rows.form != EDGES:
        return functools.reduce(_inside, path, observation)
    graph = functools.reduce(_inside, path[: depth - 1], observation)
    links = _inside(graph, LINKS)
    if links is None or not len(links):
        return ()
    if len(found := functools.reduce(_inside, path[depth - 1 :], graph)) != len(links):
        raise UsageError(
            f"The graph has {len(links)} edge_links, and features for {len(found)} edges."
        )
    return found


def padded(given: Any, name: str, rows: Rows, filler: Array) -> Array:
    """Returns `filler` [bound, ...] with its first rows replaced by the `given` ones."""
    values = np.asarray(given)
    if not values.size and values.ndim and not len(values):
        return filler
    if values.shape[1:] != filler.shape[1:] or not values.ndim:
        raise UsageError(
            f"{name} has shape {values.shape}, and needs rows of the shape {filler.shape[1:]}."
        )
    if len(values) > len(filler):
        flag = "max_edges" if rows.form == EDGES else "max_rows"
        fix = f"Raise --{flag}, and go on with --init_from."
        if rows.role == "chosen":
            fix = "With --choose, the Discrete action space needs an action for each row."
        raise UsageError(f"{name} has {len(values):,} rows, and room for {len(filler):,}. {fix}")
    return np.concatenate([values, filler[len(values) :]])


def with_graphs(nest: Any, graphs: set[Path], path: Path = ()) -> Any:
    """Turns the dicts at the paths in `graphs` into Gymnasium's `GraphInstance`s."""
    if path in graphs:
        return gym.spaces.GraphInstance(nest[NODES], nest.get(EDGES), nest[LINKS])
    if not any(graph[: len(path)] == path for graph in graphs):
        return nest
    if isinstance(nest, Mapping):
        return {key: with_graphs(x, graphs, (*path, key)) for key, x in nest.items()}
    return tuple(with_graphs(x, graphs, (*path, i)) for i, x in enumerate(nest))
