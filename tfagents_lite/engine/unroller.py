"""Drives a loop from Python, one step at a time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from tfagents_lite.core import affinity
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Array, Step, Tensor
from tfagents_lite.engine.hindsight import StepInfos
from tfagents_lite.engine.loop import Arrival, Loop
from tfagents_lite.engine.programs import LEARN, Programs, trace_programs
from tfagents_lite.ops.placement import off_host

_FIRST, _LAST = 1, 2  # Rows of `Packed.signals`.


class Unroller:
    """Gathers the rows of an unroll, with one call of a graph for each, and has the loop learn.

    So an env that runs in Python is stepped by plain Python, on the thread that made it.

    Attributes:
        unrolls: How many it has finished.
        counts: The steps and the updates after the latest of them.
    """

    def __init__(self, loop: Loop) -> None:
        self.loop, self._length = loop, loop.parts.config.unroll_length
        self._names = sorted(field.name for field in loop.parts.spaces.fields)  # As in a flat nest.
        self._signals = len(self._names)  # Their place in a row. Action and state come next.
        # Each is an `Arrival`, flat, and then the outputs of the decision that led to it.
        self._rows: list[list[Array]] = []
        self._start: list[Array] | None = None  # The arrival before those, once it is read.
        self._settled = True  # Whether the loop's variables hold that too.
        actions = loop.parts.spaces.actions  # If both sides count alike, one output does for both.
        self._alike = (actions.kind, actions.dtype, actions.starts) == ("Discrete", "int64", (0,))
        self._chosen: list[Array] | None = None  # The rest of the row that `arrive` completes.
        self.unrolls, self.counts = 0, (0, 0)
        self.relabel: Callable[[Array], None] | None = None  # Takes each unroll's `last`.
        self.infos = StepInfos()  # Whoever steps the envs adds to them, if there is a `relabel`.

    @functools.cached_property
    def _times(self) -> list[Array]:
        """Each row's number. The only row's is empty, so that it need not be passed."""
        return [np.full(int(self._length > 1), t, np.int32) for t in range(self._length)]

    @functools.cached_property
    def programs(self) -> Programs:
        return trace_programs(self.loop, self._times[0], self._alike)

    def prepare(self) -> None:
        """Traces all that it will call."""
        _ = self.programs

    def _first(self) -> list[Array]:
        if self._start is None:
            step, state = self.loop.current
            arrival = Arrival(step.packed(), step.action, state)
            self._start = [np.array(x) for x in tf.nest.flatten(arrival)]
        return self._start

    def _latest(self) -> list[Array]:
        return self._rows[-1][: self._signals + 3] if self._rows else self._first()

    def pause(self) -> None:
        """Before the user's own code runs, which may use TensorFlow and read the weights."""
        if self.unrolls and self._one_core:
            self._one_core.release()

    def settle(self) -> None:
        """Brings the loop's variables to the start of this unroll. Each variable that a call
        changes makes it slower, so `arrive` leaves that to whoever reads or replaces them."""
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
        """The latest step, as arrays."""
        now = self._latest()
        reward, *flags = now[self._signals]
        return Step(
            dict(zip(self._names, now, strict=False)), reward, *(flag > 0 for flag in flags)
        )

    @property
    def deciding(self) -> bool:
        """Whether a decision waits for what follows it."""
        return self._chosen is not None

    @property
    def _whole(self) -> bool:
        return len(self._rows) == self._length

    @property
    def pending_steps(self) -> int:
        """Those in an unroll that is not yet whole."""
        rows = [] if self._whole else self._rows
        return sum(int((row[self._signals][_FIRST] == 0).sum()) for row in rows)

    def decide(self) -> Array:
        """Actions for the latest step, in the env's units."""
        if self._whole:
            self._learn()
        made = self._act(self._times[len(self._rows)], *self._latest())
        self._chosen = chosen = made if self.programs.shared else [x.numpy() for x in made]
        return chosen[0].copy() if self._alike else chosen.pop()

    def _act(self, *arguments: Any) -> list[Tensor]:
        return self.programs.decide(*arguments)

    def arrive(self, step: Step, hurry: bool = False) -> bool:
        """Takes what followed those actions. Returns whether that made an unroll whole.

        In a `hurry`, learning may wait for the next `decide` or `settle`, and `counts` goes stale.
        """
        assert self._chosen is not None
        row = [step.observation[name] for name in self._names]
        row.append(np.array(step[1:5], np.float32))
        row += self._chosen
        self._chosen = None
        self._rows.append(row)
        if not self._whole:
            return False
        if hurry and self.programs.shared and not self.relabel:
            self.programs.shared.defer(LEARN, *self._take_unroll()[0])
            self.unrolls += 1
        else:
            self._on_whole_unroll()
        return True

    def _on_whole_unroll(self) -> None:
        self._learn()

    def _learn(self) -> None:
        arguments, rows = self._take_unroll()
        self._count(self._call_learn(arguments), rows)

    def _call_learn(self, arguments: list[Array]) -> list[Tensor]:
        if self.unrolls and self._one_core:
            return self._one_core.call(self.programs.learn, *arguments)
        return self.programs.learn(*arguments)

    @functools.cached_property
    def _one_core(self) -> affinity.OneCore | None:
        """If learning is one XLA program, launched each time, for one thread of a CPU."""
        parts = self.loop.parts
        alone = parts.config.threads == 1 and not off_host(parts.replicas.device)
        launched = self.loop.learns_in_xla and not self.programs.shared
        pool = affinity.pool_thread() if launched and alone else None
        return affinity.OneCore(pool) if pool else None

    def _take_unroll(self) -> tuple[list[Array], list[list[Array]]]:
        """Starts the next. Returns this one as `learn` takes it, and as rows."""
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
            self.loop.cut_episodes()
            self._start = None

    def drop(self) -> None:
        """Hands the loop over to a compiled env."""
        self.settle()
        self.loop.parts.clock.steps.assign_add(self.pending_steps)
        self._rows, self._start, self._chosen = [], None, None

    def snapshot(self) -> Iterator[tuple[str, Array]]:
        for i, column in enumerate(zip(*self._rows, strict=True)):
            yield str(i), np.stack(column)

    def restore(self, arrays: Mapping[str, Array]) -> None:
        columns = (arrays[str(i)] for i in range(sum(map(str.isdigit, arrays))))
        rows = [list(row) for row in zip(*columns, strict=True)]
        self._rows = rows if len(rows) <= self._length else []
