"""Logged episodes in memory, and the function that loads them."""

from __future__ import annotations

import dataclasses
import functools
import os
import re
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from tfagents_lite.core.actions import Actions
from tfagents_lite.core.errors import log
from tfagents_lite.core.spaces import Spaces, describe
from tfagents_lite.core.types import Array, Location, Step
from tfagents_lite.datasets import episodes, inference, tables, writing
from tfagents_lite.datasets.columns import Columns, role_of, spelt
from tfagents_lite.datasets.sources import Arrays

MOST_SHOWN = 12  # Actions, in a summary.
FEWEST_EPISODES = 10  # With fewer, none of which terminates, the end of each is held out.


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Logged episodes, as `load` gives them. Printing one sums it up.

    Args:
        name: Where it came from.
        spaces: Its observations and actions.
        stream: A `Step` of arrays, episode after episode. Actions are in the env's units.
        behaviour: The probabilities that each action was drawn from, if they were logged.
        losses: A sentence on each kind of thing that loading dropped or cut.
        guesses: The columns that were given a role by a name other than its own.

    Example:
        >>> rows = dict(observation=[0.1, 0.2], action=[0, 1], reward=[1, 2], terminated=[0, 1])
        >>> data = tl.datasets.load(rows)
        >>> data.episodes, data.steps, data.returns.tolist()
        (1, 2, [3.0])
    """

    name: str
    spaces: Spaces
    stream: Step
    behaviour: Array | None = None
    losses: tuple[str, ...] = ()
    guesses: tuple[str, ...] = ()

    @property
    def episodes(self) -> int:
        return int(self.stream.first.sum())

    @property
    def steps(self) -> int:
        """Transitions."""
        return len(self.stream.first) - self.episodes

    @property
    def returns(self) -> Array:
        """Each episode's sum of rewards."""
        return np.add.reduceat(self.stream.reward, np.flatnonzero(self.stream.first), dtype=float)

    @functools.cached_property
    def fingerprint(self) -> str:
        """The same for the same steps, whatever the files are called and however they are saved."""
        seen, checksum = self.stream.observation, 0
        for x in (*(seen[name] for name in sorted(seen)), *self.stream[1:]):
            checksum = zlib.crc32(np.ascontiguousarray(x).data, checksum)
        return f"{self.steps:,} steps with checksum {checksum:08x}"

    def split(self, share: float) -> tuple[Dataset, Dataset]:
        """Parts it at random, though always alike.

        Args:
            share: Of the episodes, that is held out. If there are fewer than ten and none
                terminates, it is of each one's steps.

        Returns:
            What is left, and what is held out.

        Example:
            >>> [part.steps for part in data.split(0.5)]
            [2, 0]
        """
        starts = np.flatnonzero(self.stream.first)
        lengths = np.diff(starts, append=len(self.stream.first))
        if len(starts) >= FEWEST_EPISODES or self.stream.terminal.any():
            count = min(round(share * len(starts)), len(starts) - 1)
            held = np.random.RandomState(0).permutation(len(starts)) < count
            kept = np.where(held, 0, lengths - 1)
        else:
            kept = lengths - 1 - np.floor(share * (lengths - 1)).astype(int)
        return self._part(starts, starts + kept), self._part(starts + kept, starts + lengths - 1)

    def _part(self, firsts: Array, lasts: Array) -> Dataset:
        firsts, lasts, size = firsts[lasts > firsts], lasts[lasts > firsts], len(self.stream.first)
        first, last = np.zeros((2, size), bool)
        first[firsts] = last[lasts] = True
        rows = (np.cumsum(first.astype(np.int8) - last, dtype=np.int8) > 0) | last
        if rows.all():
            return self
        whole, first = self.stream, first[rows]
        seen, reward = {k: x[rows] for k, x in whole.observation.items()}, whole.reward[rows]
        reward[first] = 0
        part = Step(seen, reward, first, last[rows], whole.terminal[rows], whole.action[rows])
        behaviour = None if self.behaviour is None else self.behaviour[rows]
        return Dataset(self.name, self.spaces, part, behaviour)

    def columns(self) -> dict[str, Array]:
        """The rows of a file, in which each episode has a closing row."""
        steps = self.stream
        moves = {"action": steps.action, "reward": steps.reward, "terminated": steps.terminal}
        moves["truncated"] = steps.last & ~steps.terminal
        moves |= {} if self.behaviour is None else {"probabilities": self.behaviour}
        rows = {name: np.roll(x, -1, 0) for name, x in moves.items()} | steps.observation
        rows["episode"] = np.cumsum(steps.first) - 1
        return writing.with_closing_rows(rows, self.spaces, steps.last)

    def __repr__(self) -> str:
        ended, returns = int(self.stream.terminal.sum()), self.returns
        low, lower, middle, upper, high = np.percentile(returns, [0, 25, 50, 75, 100])
        rows = {
            "endings": f"{ended:,} terminated, {self.episodes - ended:,} cut off",
            "returns": f"mean {returns.mean():,.5g}; from {low:,.5g} to {high:,.5g}, with "
            f"quartiles {lower:,.5g}, {middle:,.5g} and {upper:,.5g}",
        }
        taken = self.stream.action[~self.stream.first]
        entries = self.spaces.actions.by_entry(taken) if self.spaces.actions.parts else {}
        for name, leaf in self.spaces.actions.entries.items():
            rows[name] = _frequencies(entries.get(name, taken), leaf)
        rows |= {"columns": ", ".join(self.guesses)} if self.guesses else {}
        lines = [f"  {name:<8} {text}" for name, text in rows.items()]
        title = f"{self.name} has {self.episodes:,} episodes and {self.steps:,} steps."
        return "\n".join([title[0].upper() + title[1:] if title[:4] == "the " else title, *lines])


def _frequencies(taken: Array, actions: Actions) -> str:
    if actions.kind != "Discrete":
        columns = taken.reshape(len(taken), -1).T
        each = [f"{x.min():.3g} to {x.max():.3g} (mean {x.mean():.3g})" for x in columns]
    else:
        counts = np.bincount(taken - actions.starts[0], minlength=actions.sizes[0])
        shown = sorted(np.argsort(-counts, kind="stable")[:MOST_SHOWN])
        each = [
            f"{i + actions.starts[0]}: {counts[i] / len(taken):.1%}" for i in shown if counts[i]
        ]
        unused = int((counts == 0).sum())
        return (
            ", ".join(each)
            + ", ..." * (len(each) < len(counts) - unused)
            + (f"; {unused} never taken" * bool(unused))
        )
    return ", ".join(each[:MOST_SHOWN]) + ", ..." * (len(each) > MOST_SHOWN)


def load(
    source: Location | Mapping[str, Any] | Any,
    columns: Mapping[str, Any] | None = None,
    *,
    observation_space: gym.Space | str | None = None,
    action_space: gym.Space | str | None = None,
) -> Dataset:
    """Reads logged episodes. An offline agent's `dataset=` takes the result, or `source` itself.

    Args:
        source: A .npz, CSV or Parquet file, or a folder of them; `minari:ID`, or a Minari dataset
            or its folder; a pandas DataFrame; or a dict of arrays with the rows first.
        columns: Your names for the columns, such as `{"action": "order", "observation": ["stock",
            "day"], "reward": "profit", "episode": "store", "step": "date"}`.
        observation_space: Default: as the source records it, or else as its columns suggest.
        action_space: Likewise.

    Returns:
        The episodes. What was dropped is logged as a warning.

    Example:
        >>> log = {"stock": [5, 3, 9], "order": [0, 2, 1], "profit": [4.0, 1.5, 6.0]}
        >>> names = {"observation": ["stock"], "action": "order", "reward": "profit"}
        >>> tl.datasets.load(log, names).steps
        2
    """
    return read(source, columns, None, observation_space, action_space, needs_reward=False)


def read(
    source: Any,
    columns: Mapping[str, Any] | None = None,
    spaces: Spaces | None = None,
    observation_space: Any = None,
    action_space: Any = None,
    *,
    kinds: Collection[str] = ("Discrete", "Box"),
    needs_reward: bool = True,
) -> Dataset:
    """`load`, for `spaces` if they are settled, and else for an agent that takes these `kinds`."""
    observations = inference.parse_space(observation_space, "observation_space")
    actions = inference.parse_space(action_space, "action_space")
    if isinstance(source, Dataset):
        own = source.spaces
        unfit = own.inferred and own.actions.kind not in kinds
        if observations is actions is None and (spaces == own if spaces else not unfit):
            return source
        filled = {k: writing.filled(x) for k, x in source.columns().items()}
        source, columns = Arrays(source.name, filled, None if unfit else own), None
    named = Columns(columns)
    opened = tables.sources(source, named)
    stored = None if named.given.keys() & {"observation", "action"} else opened[0].spaces
    if spaces is observations is actions is None:
        spaces = stored
    name = os.fspath(source) if isinstance(source, str | Path) else opened[0].name
    table = tables.Table(name, opened, named, functools.partial(_wanted, spaces, actions))
    if not needs_reward and "reward" not in table.columns:
        log.warning("%s has no column reward, so its rewards are all 0.", name)
    roles = {table.heading(ours): role_of(ours) for ours in table.columns}
    guesses = tuple(
        f"{heading} as {role}"
        for heading, role in roles.items()
        if role not in named.given and not spelt(heading).startswith(role)
    )
    moves = episodes.moves(table, needs_reward)
    if spaces is None:
        spaces = _spaces(table, named, moves.acted, kinds, stored, observations, actions)
    steps, behaviour, losses = episodes.stream(table, spaces, moves)
    for sentence in losses:
        log.warning("%s: %s", name, sentence)
    return Dataset(name, spaces, steps, behaviour, tuple(losses), guesses)


def _spaces(
    table: tables.Table,
    named: Columns,
    acted: Array,
    kinds: Collection[str],
    stored: Spaces | None,
    observations: gym.Space | None,
    actions: gym.Space | None,
) -> Spaces:
    """Each as it is given, or else as it is stored, or else inferred."""
    spaces = describe(
        inference.observation_space(table, named.keys) if observations is None else observations,
        inference.action_space(table, acted, kinds) if actions is None else actions,
        inference.mask_info(table),
    )
    if stored is None:
        return dataclasses.replace(spaces, inferred=observations is None or actions is None)
    fields = stored.fields if observations is None else spaces.fields
    own = stored.actions if actions is None else spaces.actions
    return dataclasses.replace(stored, fields=fields, actions=own)


def _wanted(spaces: Spaces | None, actions: gym.Space | None, name: str) -> bool:
    """Columns that only begin like ours may hold anything."""
    stem, role = re.sub(r"_\d+$", "", name), role_of(name)
    if role not in ("observation", "next_observation", "action", "action_mask", "probabilities"):
        return True
    if spaces is None:
        entries = set() if actions is None else set(map(spelt, Actions.of(actions).entries))
        return role.endswith("observation") or not {name, stem}.isdisjoint({role, *entries})
    known = {spelt(x) for x in (*(f.name for f in spaces.fields), *spaces.actions.entries)}
    known |= {"probabilities", *(f"next_{x}" for x in known)}
    return name in known or stem in known
