"""Hindsight experience replay (HER): relabels steps with goals that their episode achieved."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tfagents_lite.core.errors import TrainingError, UsageError, log
from tfagents_lite.core.hangs import calls_env
from tfagents_lite.core.spaces import ACHIEVED, DESIRED
from tfagents_lite.core.types import Array
from tfagents_lite.envs.checks import failure
from tfagents_lite.envs.goals import goal_env
from tfagents_lite.envs.source import EnvSource
from tfagents_lite.replay import Position, ReplayBuffer, hindsight

FURTHEST = 1000  # Steps. A longer episode is relabelled in stretches, as it goes.
_ARRAY = "__array__"


class StepInfos:
    """The `info` of each env's latest steps, by their rows in replay. Checkpoints hold them."""

    def __init__(self) -> None:
        self._waiting: list[list[Any]] = []  # Rows that are not yet in replay.
        self._by_row: dict[int, list[Any]] = {}

    def add(self, infos: list[Any]) -> None:
        self._waiting.append(infos)

    def place(self, rows: Array) -> None:
        """Assigns replay `rows` to the oldest waiting infos. Prefilled rows have no infos."""
        placed, self._waiting = self._waiting[: len(rows)], self._waiting[len(rows) :]
        self._by_row |= zip(rows[len(rows) - len(placed) :].tolist(), placed, strict=True)
        while self._by_row and (oldest := next(iter(self._by_row))) < rows[0] - FURTHEST:
            del self._by_row[oldest]

    def of(self, rows: Array, env: int) -> list[Any]:
        return [self._by_row[row][env] if row in self._by_row else {} for row in rows.tolist()]

    def get_state(self) -> Iterator[tuple[str, Array]]:
        def encoded(x: Array) -> Any:
            return {_ARRAY: [x.dtype.str, x.tolist()]} if x.ndim else x.item()

        text = json.dumps([self._waiting, list(self._by_row.items())], default=encoded)
        yield "json", np.frombuffer(text.encode(), np.uint8)

    def set_state(self, arrays: Mapping[str, Array]) -> None:
        def decoded(entries: dict[str, Any]) -> Any:
            return np.array(*entries[_ARRAY][::-1]) if _ARRAY in entries else entries

        self._waiting, placed = json.loads(arrays["json"].tobytes(), object_hook=decoded)
        self._by_row = dict(placed)


class _GoalFunction:
    """Calls the env's `compute_reward` or `compute_terminated` on a batch of goals. A function that
    takes only a single goal is called once per goal."""

    def __init__(self, env: Any, name: str) -> None:
        self._function, self._name = env.get_wrapper_attr(name), name
        self._takes_batches: bool | None = None

    @calls_env
    def __call__(self, achieved: Array, goal: Array, infos: list[Any]) -> Array:
        try:
            if self._takes_batches:
                return self._at_once(achieved, goal, infos)
            cases = zip(achieved.copy(), goal.copy(), infos, strict=True)
            each = np.array([self._function(*case) for case in cases], float).reshape(len(goal))
        except Exception as error:
            raise TrainingError(
                f"its {self._name} failed with {failure(error)}. With --her, `info` holds the "
                "step's numbers, texts and arrays, and is empty for the steps of --prefill."
            ) from error
        if self._takes_batches is None and np.ptp(each):  # Equal results cannot test batching.
            self._takes_batches = False
            with contextlib.suppress(Exception):
                self._takes_batches = np.allclose(self._at_once(achieved, goal, infos), each)
        return each

    def _at_once(self, achieved: Array, goal: Array, infos: list[Any]) -> Array:
        result = self._function(achieved.copy(), goal.copy(), np.array(infos))
        return np.asarray(result, float).reshape(len(goal))


class Relabeller:
    """Writes hindsight goals and rewards into a replay buffer.

    The random draws are seeded by the row, so a resumed run draws the same goals.
    """

    def __init__(
        self,
        replay: ReplayBuffer,
        infos: StepInfos,
        source: EnvSource,
        seed: int,
        stack: contextlib.ExitStack,
    ) -> None:
        self._replay, self._seed, self._warned = replay, seed, False
        self._infos = infos
        self._compared = np.zeros(2, int)  # Counts of steps compared and of reward mismatches.
        self._surroundings, env = source.surroundings(), goal_env(source, stack)
        self._reward, self._terminated = _GoalFunction(env, "compute_reward"), None
        if env.has_wrapper_attr("compute_terminated"):
            self._terminated = _GoalFunction(env, "compute_terminated")

    def __call__(self, last: Array) -> None:
        """Relabels the episodes that just ended. `last` [T, envs] marks ends in the new rows."""
        rows = np.arange(-len(last), 0) + int(self._replay.written.numpy())
        self._infos.place(rows)
        for t, env in np.argwhere((last > 0) | (rows % FURTHEST == 0)[:, None]).tolist():
            with self._surroundings:
                self._relabel(int(rows[t]), env)

    def _relabel(self, end: int, env: int) -> None:
        replay = self._replay
        rows = np.arange(max(end - FURTHEST, int(replay.written.numpy()) - replay.rows, 0), end + 1)
        reward, first, last, terminal = replay._peek("signals", Position(rows, env)).T
        start = np.flatnonzero(np.append(True, (first[1:] > 0) | (last[:-1] > 0)))[-1]
        if not (count := len(rows) - start - 1):
            return
        episode = Position(rows[start:], env)
        achieved, desired = (replay._peek(name, episode) for name in (ACHIEVED, DESIRED))
        times, random = np.arange(count)[:, None], np.random.default_rng([self._seed, env, end])
        ahead = random.integers(1, count - times + 1, (count, hindsight.GOALS))
        # The real goal goes first, to check that compute_reward agrees with the env.
        goals = np.concatenate([desired[:-1, None], achieved[times + ahead]], 1)
        reached = np.broadcast_to(achieved[1:, None], goals.shape)

        infos = [x for x in self._infos.of(rows[start + 1 :], env) for _ in range(goals.shape[1])]

        def computed(function: _GoalFunction) -> Array:
            own, aims = (x.reshape(-1, *achieved.shape[1:]) for x in (reached, goals))
            return function(own, aims, infos).reshape(count, -1)

        rewards, ends = computed(self._reward), terminal[start + 1 :, None] > 0
        self._compare(rewards, reward[start + 1 :])
        if self._terminated:  # An ending that the goal does not explain, such as a crash, stays.
            by_goal = computed(self._terminated) > 0
            ends = by_goal[:, 1:] | (ends & ~by_goal[:, :1])
        replay._poke(
            hindsight.EXTRA,
            Position(rows[start:-1], env),
            hindsight.packed(ahead, rewards[:, 1:], ends),
        )

    def _compare(self, computed: Array, paid: Array) -> None:
        if not np.isfinite(computed).all():
            raise TrainingError("its compute_reward gave a NaN or infinite reward.")
        wrong = ~np.isclose(computed[:, 0], paid, 1e-3, 1e-4 * np.abs(paid).max())
        self._compared += len(wrong), wrong.sum()
        if not wrong.any():
            return
        found = (
            f"The env paid {paid[wrong][0]:g} where its compute_reward gives "
            f"{computed[wrong, 0][0]:g}. With --her the two must agree, through any wrappers."
        )
        if self._compared[1] > max(10, self._compared[0] / 2):
            raise UsageError(found)
        if not self._warned:
            self._warned = True
            log.warning(found)
