"""Collects unrolls from an env that Python steps, one step at a time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Array, Step, Tensor
from tfagents_lite.replay.relabelling import StepInfos
from tfagents_lite.runners.actor_learner import ActorLearner, Arrival
from tfagents_lite.runners.programs import LEARN, Programs, trace_programs

_FIRST, _LAST = 1, 2  # Rows of `Packed.signals`.


class Unroller:
    """Collects an unroll with one graph call per step, then has the actor learn from it.

    This lets plain Python step a Python env, on the thread that made the env.

    Attributes:
        unrolls: The number of finished unrolls.
        counts: The step count and the update count after the latest unroll.
    """

    def __init__(self, actor: ActorLearner) -> None:
        self.actor, self._length = actor, actor.parts.config.unroll_length
        self._names = sorted(actor.parts.blank_observation())  # As in a flat nest.
        self._signals = len(self._names)  # Index of a row's signals. Action and state follow.
        # Each row is a flattened `Arrival`, then the outputs of the decision that led to it.
        self._rows: list[list[Array]] = []
        self._start: list[Array] | None = None  # The arrival before the first row, once read.
        self._settled = True  # Whether the actor's variables also hold `_start`.
        # If the agent and the env number actions alike, one output serves both.
        actions = actor.parts.spaces.actions
        self._same_actions = (actions.kind, actions.dtype, actions.starts) == (
            "Discrete",
            "int64",
            (0,),
        )
        self._chosen: list[Array] | None = None  # The rest of the row that `arrive` completes.
        self.unrolls, self.counts = 0, (0, 0)
        self.relabel: Callable[[Array], None] | None = None  # Takes each unroll's `last`.
        self.infos = StepInfos()  # Filled by the code that steps the envs, if `relabel` is set.

    @functools.cached_property
    def _times(self) -> list[Array]:
        """Each row's index, as an array. With one row it is empty, so it need not be passed."""
        return [np.full(int(self._length > 1), t, np.int32) for t in range(self._length)]

    @functools.cached_property
    def programs(self) -> Programs:
        return trace_programs(self.actor, self._times[0], self._same_actions)

    def prepare(self) -> None:
        """Traces all the programs that the unroller will call."""
        _ = self.programs

    def start_compiling(self) -> bool:
        """Has a long-running program compiled in the background. Returns whether one will be."""
        shared = self.programs.shared if "programs" in vars(self) else None
        return bool(shared and shared.start_compiling())

    def forget_programs(self) -> None:
        """Has the programs traced again when they are next needed, since the actor has changed."""
        self.settle()
        vars(self).pop("programs", None)

    def _first(self) -> list[Array]:
        if self._start is None:
            step, state = self.actor.current
            arrival = Arrival(step.packed(), step.action, state)
            self._start = [np.array(x) for x in tf.nest.flatten(arrival)]
        return self._start

    def _latest(self) -> list[Array]:
        return self._rows[-1][: self._signals + 3] if self._rows else self._first()

    def pause(self) -> None:
        """Waits for any learning in the background, before user code runs."""

    def settle(self) -> None:
        """Sets the actor's variables to the first step of the current unroll.

        Each variable that a graph call writes slows the call, so `arrive` skips this. Code that
        reads or replaces the variables calls `settle` first.
        """
        self.pause()
        self._free_variables()
        if not self._settled:
            self.programs.move_to(*self._first())
            self._settled = True

    def _free_variables(self) -> None:
        if "programs" in vars(self) and self.programs.shared:
            self.programs.shared.end()

    @property
    def current(self) -> Step:
        """The latest step as the env gave it, as arrays."""
        now = self._latest()
        reward, *flags = now[self._signals]
        seen = {f.name: now[self._names.index(f.name)] for f in self.actor.parts.spaces.fields}
        return Step(seen, reward, *(flag > 0 for flag in flags))

    @property
    def deciding(self) -> bool:
        """Whether actions have been chosen and the resulting step has not yet arrived."""
        return self._chosen is not None

    @property
    def _complete(self) -> bool:
        return len(self._rows) == self._length

    @property
    def pending_steps(self) -> int:
        """The number of env steps in the unfinished unroll."""
        rows = [] if self._complete else self._rows
        return sum(int((row[self._signals][_FIRST] == 0).sum()) for row in rows)

    def decide(self) -> Array:
        """Actions for the latest step, in the env's units."""
        if self._complete:
            self._learn()
        made = self._act(self._times[len(self._rows)], *self._latest())
        self._chosen = chosen = made if self.programs.shared else [x.numpy() for x in made]
        return chosen[0].copy() if self._same_actions else chosen.pop()

    @property
    def outputs(self) -> list[Array]:
        """The outputs of the decision that awaits its result, in the order of their names."""
        assert self._chosen is not None
        return self._chosen[2:]

    def replace_action(self, action: Array) -> None:
        """Records another action, in the agent's units, for the decision that awaits its result."""
        assert self._chosen is not None
        self._chosen = [action, *self._chosen[1:]]

    def _act(self, *arguments: Any) -> list[Tensor]:
        return self.programs.decide(*arguments)

    def arrive(self, step: Step, defer_update: bool = False) -> bool:
        """Records the step that followed `decide`. Returns whether it completed an unroll.

        With `defer_update`, learning may wait for the next `decide` or `settle`, and `counts` is
        out of date until then.
        """
        assert self._chosen is not None
        row = [step.observation[name] for name in self._names]
        row.append(np.array(step[1:5], np.float32))
        row += self._chosen
        self._chosen = None
        self._rows.append(row)
        if not self._complete:
            return False
        if defer_update and self.programs.shared and not self.relabel:
            self.programs.shared.defer(LEARN, *self._take_unroll()[0])
            self.unrolls += 1
        else:
            self._finish_unroll()
        return True

    def _finish_unroll(self) -> None:
        self._learn()

    def _learn(self) -> None:
        arguments, rows = self._take_unroll()
        self._count(self.programs.learn(*arguments), rows)

    def _take_unroll(self) -> tuple[list[Array], list[list[Array]]]:
        """Starts a new unroll. Returns the finished one as arguments for `learn`, and as rows."""
        start, rows, self._rows = self._first(), self._rows, []
        self._start, self._settled = rows[-1][: len(start)], False
        outputs = zip(*(row[len(start) :] for row in rows), strict=True)
        return [*map(np.array, (*zip(start, *rows, strict=False), *outputs))], rows

    def _count(self, learned: list[Tensor], rows: list[list[Array]]) -> None:
        self.unrolls, self.counts = self.unrolls + 1, np.asarray(learned[0]).tolist()
        if self.relabel:
            self._free_variables()
            self.relabel(np.array([row[self._signals][_LAST] for row in rows]))

    def cut_episodes(self) -> None:
        """Ends the running episodes as a time limit would."""
        self.settle()
        self._chosen = None
        if self._rows:
            self._latest()[self._signals][_LAST] = 1
        else:
            self.actor.cut_episodes()
            self._start = None

    def drop(self) -> None:
        """Counts and discards the unfinished unroll, so that a compiled env can take over."""
        self.settle()
        self.actor.parts.clock.steps.assign_add(self.pending_steps)
        self._rows, self._start, self._chosen = [], None, None

    def get_state(self) -> Iterator[tuple[str, Array]]:
        for i, column in enumerate(zip(*self._rows, strict=True)):
            yield str(i), np.stack(column)

    def set_state(self, arrays: Mapping[str, Array]) -> None:
        columns = (arrays[str(i)] for i in range(sum(map(str.isdigit, arrays))))
        rows = [list(row) for row in zip(*columns, strict=True)]
        self._rows = rows if len(rows) <= self._length else []
