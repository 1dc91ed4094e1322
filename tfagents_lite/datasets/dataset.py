"""Logged episodes in memory, and the function that loads them."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import os
import re
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from tfagents_lite.core.actions import Actions
from tfagents_lite.core.describing import arranged, describe
from tfagents_lite.core.errors import UsageError, log
from tfagents_lite.core.readings import Readings
from tfagents_lite.core.run_config import COST
from tfagents_lite.core.spaces import Spaces, narrowed, paths
from tfagents_lite.core.text import abridged
from tfagents_lite.core.types import COSTS, Array, Location, Step
from tfagents_lite.datasets import decisions, episodes, inference, opening, tables, writing
from tfagents_lite.datasets.columns import CLOCK, PROPENSITY, Columns, role_of, spelt
from tfagents_lite.datasets.sources import Arrays

MOST_SHOWN = 12  # The most actions listed in a summary.
# With fewer episodes, none of which terminates, `split` holds out the end of each.
FEWEST_EPISODES = 10


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Logged episodes, as `load` gives them. Printing a dataset shows a summary.

    Args:
        name: The name of the source, such as its path.
        spaces: The observation and action spaces.
        stream: A `Step` of arrays, episode after episode. Actions are in the env's units.
        behaviour: The behaviour policy's action probabilities, if they were logged.
        losses: One warning for each kind of data that loading dropped or cut.
        guesses: The columns whose role was guessed from a name other than the role's own.
        propensity: For one-step decisions, the chance that each action had, if it was logged.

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
    propensity: Array | None = None

    @property
    def is_one_step(self) -> bool:
        """Whether every episode terminates after one decision."""
        return self.steps == self.episodes == int(self.stream.terminal.sum())

    def warn_if_rows_look_separate(self, advice: str, unless_read_so: bool = True) -> None:
        if not (unless_read_so and self.is_one_step) and decisions.look_separate(
            self.stream, self.spaces
        ):
            log.warning(
                "%s looks like one-step decisions, in which no row follows from the one before. %s",
                self.name, advice,
            )  # fmt: skip

    @property
    def episodes(self) -> int:
        return int(self.stream.first.sum())

    @property
    def steps(self) -> int:
        """The number of transitions."""
        return len(self.stream.first) - self.episodes

    @property
    def returns(self) -> Array:
        """Each episode's sum of rewards."""
        return np.add.reduceat(self.stream.reward, np.flatnonzero(self.stream.first), dtype=float)

    @functools.cached_property
    def fingerprint(self) -> str:
        """The step count and a checksum of the data, whatever the files' names and format."""
        seen, checksum = self.stream.observation, 0
        # Parsers differ in the last bit of a float64.
        narrow = (
            seen[name].astype(narrowed(seen[name].dtype), copy=False)
            for name in sorted(seen.keys() - {COSTS})
        )
        for x in itertools.chain(narrow, self.stream[1:]):
            checksum = zlib.crc32(np.ascontiguousarray(x).data, checksum)
        return f"{self.steps:,} steps with checksum {checksum:08x}"

    def split(self, share: float) -> tuple[Dataset, Dataset]:
        """Splits the dataset into training and held-out parts, at random with a fixed seed.

        Args:
            share: The fraction of episodes to hold out. With fewer than ten episodes, none of which
                terminates, this fraction of steps is held out from the end of each episode.

        Returns:
            The training part and the held-out part.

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
        behaviour, propensity = (
            None if x is None else x[rows] for x in (self.behaviour, self.propensity)
        )
        return Dataset(self.name, self.spaces, part, behaviour, propensity=propensity)

    def columns(self) -> dict[str, Array]:
        """Returns the columns as saved in a file, with a closing row after each episode."""
        steps = self.stream
        moves = {"action": steps.action, "reward": steps.reward, "terminated": steps.terminal}
        moves["truncated"] = steps.last & ~steps.terminal
        moves |= {} if self.behaviour is None else {"probabilities": self.behaviour}
        moves |= {} if self.propensity is None else {PROPENSITY: self.propensity}
        moves |= {COST: steps.observation[COSTS]} if COSTS in steps.observation else {}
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
        if self.is_one_step:
            title, lines = f"{self.name} has {self.steps:,} one-step decisions.", lines[1:]
        return "\n".join([title[0].upper() + title[1:] if title[:4] == "the " else title, *lines])


def _frequencies(taken: Array, actions: Actions) -> str:
    if actions.kind != "Discrete":
        columns = taken.reshape(len(taken), -1).T
        each = [f"{x.min():.3g} to {x.max():.3g} (mean {x.mean():.3g})" for x in columns]
        return abridged(each, MOST_SHOWN)
    counts = np.bincount(taken - actions.starts[0], minlength=actions.sizes[0])
    used = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]  # The commonest first.
    used[:MOST_SHOWN].sort()
    names = actions.labels or range(actions.starts[0], actions.starts[0] + len(counts))
    text = abridged([f"{names[i]}: {counts[i] / len(taken):.1%}" for i in used], MOST_SHOWN)
    return f"{text}; {len(counts) - len(used)} never taken" if len(used) < len(counts) else text


def load(
    source: Location | Mapping[str, Any] | Any,
    columns: Mapping[str, Any] | None = None,
    *,
    observation_space: gym.Space | str | None = None,
    action_space: gym.Space | str | None = None,
    inputs: Mapping[str, str] | None = None,
    trust: bool = False,
) -> Dataset:
    """Reads logged episodes. An offline agent's `dataset=` takes the result, or `source` itself.

    Args:
        source: A CSV, Excel, JSON lines, Parquet or .npz file, or a folder of them; `minari:ID`, or
            a Minari dataset or its folder; a pandas DataFrame; or a dict of arrays, rows first.
        columns: Your names for the columns, such as `{"action": "order", "observation": ["stock",
            "day"], "reward": "profit", "episode": "store", "step": "date"}`.
        observation_space: Default: the space that the source records, or one inferred from it.
        action_space: Default: the space that the source records, or one inferred from it.
        inputs: How columns or entries are read where the guess is wrong, such as
            `{"store_id": "category"}`.
        trust: Lets a Minari dataset that does not record its spaces make the env that it names.

    Returns:
        The episodes. What was dropped is logged as a warning.

    Example:
        >>> log = {"stock": [5, 3, 9], "order": [0, 2, 1], "profit": [4.0, 1.5, 6.0]}
        >>> names = {"observation": ["stock"], "action": "order", "reward": "profit"}
        >>> tl.datasets.load(log, names).steps
        2
    """
    spaces, readings = (observation_space, action_space), Readings(inputs or {})
    return read(
        source,
        columns,
        None,
        *spaces,
        needs_reward=False,
        readings=readings,
        trust=trust,
        one_step=None,
    )


def read(
    source: Any,
    columns: Mapping[str, Any] | None = None,
    spaces: Spaces | None = None,
    observation_space: Any = None,
    action_space: Any = None,
    *,
    kinds: Collection[str] = ("Discrete", "Box"),
    needs_reward: bool = True,
    readings: Readings = Readings(),  # noqa: B008
    trust: bool = False,
    one_step: bool | None = False,
) -> Dataset:
    """Like `load`, but reads the data into `spaces` if they are given. Otherwise an inferred action
    space is chosen for an agent that supports these `kinds`.

    With `one_step`, each row is a decision of its own. None reads it so if it has propensities and
    no column tells episodes apart.
    """
    observations = inference.parse_space(observation_space, "observation_space")
    actions = inference.parse_space(action_space, "action_space")
    if isinstance(source, Dataset):
        own = source.spaces
        unfit = own.inferred and own.actions.kind not in kinds
        # Unlike `==`, this tells float32 from float64.
        same = spaces == own and [f.dtype for f in spaces.fields] == [f.dtype for f in own.fields]
        unfit |= bool(readings.inputs) and not spaces and own.inferred
        as_read = not one_step or source.is_one_step
        if observations is actions is None and as_read and (same if spaces else not unfit):
            if spaces or not readings.overrides:
                return source
            spaces = _with_readings(own, readings)
        filled = {k: writing.filled(x) for k, x in source.columns().items()}
        source = Arrays(source.name, filled, None if unfit else own)
        columns = {COST: COST} if COST in filled else None
        one_step = one_step or PROPENSITY in filled
    named = Columns(columns)
    opened = opening.sources(source, named, trust)
    stored = None if named.given.keys() & {"observation", "action"} else opened[0].spaces
    if spaces is observations is actions is None:
        spaces = stored and _with_readings(stored, readings)
    name = os.fspath(source) if isinstance(source, str | Path) else opened[0].name
    if not decisions.reads_propensities(named, opened[0].headings, one_step):
        named.given.setdefault(PROPENSITY, None)
    wanted = functools.partial(_wanted, spaces, actions)
    table = tables.Table(name, opened, named, wanted, functools.partial(_is_text, spaces, readings))
    if not needs_reward and "reward" not in table.columns:
        log.warning("%s has no column reward, so its rewards are all 0.", name)
    roles = {table.heading(ours): role_of(ours) for ours in table.columns if ours != CLOCK}
    guesses = tuple(
        f"{heading} as {role}"
        for heading, role in roles.items()
        if role not in named.given and not spelt(heading).startswith(role)
    )
    one_step = decisions.is_one_step(table, one_step)
    build = episodes.one_step_stream if one_step else episodes.stream
    if one_step and PROPENSITY in table.columns and "Discrete" in kinds:
        kinds = ("Discrete",)  # Only a choice has a chance.
    moves = episodes.moves(table, needs_reward)
    if spaces is None:
        spaces = _spaces(table, readings, moves.acted, kinds, stored, observations, actions)
    steps, behaviour, losses, propensity = build(table, spaces, moves)
    for sentence in losses:
        log.warning("%s: %s", name, sentence)
    return Dataset(name, spaces, steps, behaviour, tuple(losses), guesses, propensity)


def _spaces(
    table: tables.Table,
    readings: Readings,
    acted: Array,
    kinds: Collection[str],
    stored: Spaces | None,
    observations: gym.Space | None,
    actions: gym.Space | None,
) -> Spaces:
    """Returns the spaces. Each is the one given, or else the one stored, or else inferred."""
    seen, described, chosen = observations, inference.Described(), actions
    if seen is None:
        seen, described = inference.observation_space(table, readings)
        own = {name: how for name, how in described.readings.items() if how}
        readings = dataclasses.replace(readings, inputs={**readings.inputs, **own}, image_size=0)
    else:
        readings.refuse_unknown(paths(seen))
    labels = inference.action_labels(table, acted, kinds) if actions is None else ()
    if labels:
        chosen = gym.spaces.Discrete(len(labels))
    elif chosen is None:
        chosen = inference.action_space(table, acted, kinds)
    spaces = describe(seen, chosen, inference.mask_info(table), readings).changed(described.apply)
    spaces = dataclasses.replace(spaces, actions=dataclasses.replace(spaces.actions, labels=labels))
    if stored is None:
        return dataclasses.replace(spaces, inferred=observations is None or actions is None)
    fields = stored.fields if observations is None else spaces.fields
    acting = stored.actions if actions is None else spaces.actions
    return dataclasses.replace(stored, fields=fields, actions=acting)


def _with_readings(spaces: Spaces, readings: Readings) -> Spaces:
    """Applies the `inputs` overrides to the spaces that a file records."""
    readings.refuse_unknown(field.path for field in spaces.fields)
    kept = [f for f in spaces.fields if f.in_info or readings.of(f.path) != "ignored"]
    for field in kept:
        reading = "" if field.in_info else readings.of(field.path)
        stored_as = "image" if field.kind == "grid" else field.kind
        if reading not in ("", "raw", "standardized", stored_as):
            raise UsageError(
                f"--inputs: the logs record {field.name} as a {field.kind}. To read it as a "
                f"{reading}, give --observation_space or an --env."
            )
    read = (dataclasses.replace(f, reading=readings.of(f.path) or f.reading) for f in kept)
    return arranged(dataclasses.replace(spaces, fields=tuple(read)), readings)


def _is_text(spaces: Spaces | None, readings: Readings, name: str, heading: str) -> bool:
    """Whether a column holds categories, whose spelling counts: 01234 is then not 1234."""
    own = name.removeprefix("next_")
    if spaces is None:
        said = inference.said_of(heading, readings) or readings.of((own.partition("_")[2],))
        return role_of(own) == "observation" and said == "category"
    labels = {spelt(field.name): field.labels for field in spaces.fields}
    return bool((labels | {"action": spaces.actions.labels}).get(own))


def _wanted(spaces: Spaces | None, actions: gym.Space | None, name: str) -> bool:
    """Whether to read a column. One whose name only starts like a role's may hold anything."""
    stem, role = re.sub(r"_\d+$", "", name), role_of(name)
    if role not in ("observation", "next_observation", "action", "action_mask", "probabilities"):
        return True
    if spaces is None:
        entries = set() if actions is None else set(map(spelt, Actions.of(actions).entries))
        return role.endswith("observation") or not {name, stem}.isdisjoint({role, *entries})
    known = {spelt(x) for x in (*(f.name for f in spaces.fields), *spaces.actions.entries)}
    known |= {"probabilities", *(f"next_{x}" for x in known)}
    return name in known or stem in known
