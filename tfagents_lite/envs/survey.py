"""Plays an env with random actions, and collects statistics."""

from __future__ import annotations

import collections
import contextlib
import random
import time
from typing import Any

import numpy as np

from tfagents_lite.core.spaces import Spaces
from tfagents_lite.core.types import Array, Step
from tfagents_lite.envs import games
from tfagents_lite.envs.group import EnvGroup
from tfagents_lite.envs.source import EnvSource

_REPEATED_STEPS = 30


def random_actions(spaces: Spaces, seen: dict[str, Array], generator: Any) -> Array:
    """Samples a random legal action for one env, as a batch of one."""
    if not spaces.players:
        return spaces.actions.random(generator, 1, spaces.allowed(seen))
    moves = []
    for i, player in enumerate(spaces.players):
        own = {field.name: seen[games.entry(i, field.name)] for field in player.spaces.fields}
        moves.append(random_actions(player.spaces, own, generator).reshape(1, -1))
    return np.hstack(moves).astype(np.float32)


class Survey:
    """Statistics of episodes played with random actions.

    Attributes:
        ranges: Each field's least and greatest value, entry by entry.
        repeats: Whether the same seed and actions gave the same steps again.
    """

    def __init__(self) -> None:
        self.ranges: dict[str, tuple[Array, Array]] = {}
        self.rewards: list[float] = []
        self.returns: list[float] = []
        self.lengths: list[int] = []
        self.terminated, self.seconds = 0, 0.0
        self.repeats, self.draws_globally = True, False

    def play(self, source: EnvSource, episodes: int, seconds: float, seed: int) -> None:
        """Plays random episodes. If the env fails, the statistics so far are kept."""
        with source.surroundings(seed), contextlib.ExitStack() as stack:
            group: Any
            if source.compiled:
                group = EnvGroup(lambda _: source.single(), source.spaces, range(1))
            else:
                group = source.batch(source.size or 1, seed=seed).envs  # type: ignore[attr-defined]
            stack.callback(group.close)
            first = self._episodes(group, source.spaces, episodes, seconds, seed)
            self.repeats = all(
                _equal(group.reset(seed) if action is None else group.step(action), step)
                for action, step in first
            )

    def _episodes(
        self, group: Any, spaces: Spaces, episodes: int, seconds: float, seed: int
    ) -> list[tuple[Any, Step]]:
        """Plays the episodes, and returns the first few steps with the action that led to each."""
        generator, step = np.random.default_rng(seed), group.reset(seed)
        first: list[tuple[Any, Step]] = [(None, step)]
        deadline, total, length = time.monotonic() + seconds, 0.0, 0
        while len(self.returns) < episodes and time.monotonic() < deadline:
            self._update_ranges(step)
            size, watched = len(step.first), len(first) < _REPEATED_STEPS
            rows = ({k: x[i : i + 1] for k, x in step.observation.items()} for i in range(size))
            action = np.concatenate([random_actions(spaces, row, generator) for row in rows])
            before, start = watched and _global_state(), time.perf_counter()
            step = group.step(action)
            took = time.perf_counter() - start
            if watched:
                first.append((action, step))
            total += float(step.reward[0])
            if not step.first[0]:
                length += 1
                self.seconds += took / size
                self.rewards.append(float(step.reward[0]))
            if watched and not step.first.any():
                self.draws_globally |= before != _global_state()
            if step.last[0]:
                self.returns.append(total)
                self.lengths.append(length)
                self.terminated += int(step.terminal[0])
                total, length = 0.0, 0
        self._update_ranges(step)
        return first

    def _update_ranges(self, step: Step) -> None:
        for name, batch in step.observation.items():
            low, high = self.ranges.get(name, (batch[0], batch[0]))
            self.ranges[name] = np.minimum(low, batch[0]), np.maximum(high, batch[0])

    @property
    def equally_long(self) -> int:
        """How many episodes had the commonest length."""
        return max(collections.Counter(self.lengths).values(), default=0)


def _global_state() -> tuple[Any, ...]:
    _, keys, *rest = np.random.get_state()
    return random.getstate(), bytes(keys), *rest  # type: ignore[arg-type]


def _equal(one: Step, other: Step) -> bool:
    pairs = [(x, other.observation[name]) for name, x in one.observation.items()]
    return all(np.array_equal(a, b) for a, b in [*pairs, *zip(one[1:5], other[1:5], strict=True)])
