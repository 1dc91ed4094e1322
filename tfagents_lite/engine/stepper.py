"""Drives a loop one step at a time, for a simulator that calls the agent."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tfagents_lite.core import process
from tfagents_lite.core.errors import TrainingError, UsageError, log
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.spaces import MASK
from tfagents_lite.core.types import (
    Array,
    Step,
    Tensor,
)
from tfagents_lite.engine.loop import Arrival, Loop
from tfagents_lite.envs.checks import FieldCheck, as_reward
from tfagents_lite.envs.infos import InfoTally
from tfagents_lite.ops.execution import exact_arithmetic

Row = list[Array]  # An `Arrival`, flat, and then the outputs of the decision that led to it.


class Stepper:
    """Gathers the rows of an unroll in Python, and gives them to the loop's own `learn`."""

    def __init__(self, loop: Loop) -> None:
        self._loop, self._spaces = loop, loop.parts.spaces
        self._checks = [FieldCheck(field, None, 1) for field in self._spaces.fields]
        self._names = sorted(field.name for field in self._spaces.fields)  # As a nest is flattened.
        self._signals = len(self._names)  # Their place in a row. Action and state come next.
        self._rows: list[Row] = []
        self._now: Row | None = None  # The latest arrival, once we have read it from the loop.
        self._chosen: Row | None = None  # The rest of the row that `observe` will complete.
        self.unrolls = 0
        self._info, self._warned = InfoTally(), False

    @property
    def pending_steps(self) -> int:
        """Those in an unroll that is not yet whole."""
        return sum(not row[self._signals][1, 0] for row in self._rows)

    @functools.cached_property
    def _compiled(self) -> tuple[Any, Any]:
        loop, (step, state) = self._loop, self._loop.current
        like, outputs = Arrival(step.packed(), step.action, state), list[Any]()
        width, length = len(tf.nest.flatten(like)), loop.parts.config.unroll_length

        def decide(t: Tensor, *now: Tensor) -> list[Tensor]:
            step, state = tf.nest.pack_sequence_as(like, now).unpacked()
            decision, action = loop.decide(step, state, t)
            outputs[:] = [decision.outputs]
            return [action, decision.action, decision.state, *tf.nest.flatten(decision.outputs)]

        def learn(*rows: Tensor) -> None:
            arrivals = tf.nest.pack_sequence_as(like, rows[:width])
            loop.learn(loop.assemble(arrivals, tf.nest.pack_sequence_as(outputs[0], rows[width:])))

        def specs(nest: Any, *time: int) -> list[Any]:
            return [tf.TensorSpec([*time, *x.shape], x.dtype) for x in tf.nest.flatten(nest)]

        with process.building(loop.parts.config.seed):
            decide = loop.trace(decide, *specs((tf.constant(0), like)), whole=loop.jit_acting)
            return decide, loop.trace(
                learn, *specs((like, outputs), length), whole=loop.jit_learning
            )

    def _read(self, observation: Any, info: Any, last: bool) -> Row:
        seen = {}
        if MASK in (info or {}) and not any(f.kind == "mask" for f in self._spaces.fields):
            raise UsageError(
                "info has an action_mask, and this agent was made without one. Put it in the "
                "observation: observation_space=Dict(state=..., action_mask=MultiBinary(n))."
            )
        try:
            for check in self._checks:
                field = check.field
                value = np.array(check.fit(field.read(observation, info or {})), field.dtype)[None]
                check.check(value, np.array([last]), lambda _: "The simulator")
                seen[field.name] = value
        except (ValueError, TrainingError) as error:
            raise UsageError(f"The observation cannot be used: {error}") from None
        return [seen[name] for name in self._names]

    def _decide(self) -> Array:
        assert self._now is not None
        action, *chosen = self._call(0, np.int32(len(self._rows)), *self._now)
        self._chosen = [x.numpy() for x in chosen]
        return action.numpy()[0]

    def _call(self, which: int, *arrays: Array) -> Any:
        loop = self._loop
        whole = (loop.jit_acting, loop.jit_learning)[which] and loop.parts.config.compile != "graph"
        function = self._compiled[which]
        with contextlib.nullcontext() if whole else exact_arithmetic():
            return function(*map(tf.constant, arrays))

    def _arrive(self, seen: Row, *signals: Any) -> None:
        assert self._chosen is not None
        row = [*seen, np.array(signals, np.float32)[:, None], *self._chosen]
        self._now, self._chosen = row[: self._signals + 3], None
        self._rows.append(row)
        if len(self._rows) == self._loop.parts.config.unroll_length:
            rows, self._rows = self._rows, []
            self._call(1, *map(np.stack, zip(*rows, strict=True)))
            self.unrolls += 1

    @property
    def engaged(self) -> bool:
        return self._now is not None

    def start(self, observation: Any, info: Mapping[str, Any] | None) -> None:
        """Gives a new loop its first step."""
        if not self._loop.started:
            seen = dict(zip(self._names, self._read(observation, info, False), strict=True))
            no = np.zeros(1, bool)
            self._loop.start(Step(seen, np.zeros(1, np.float32), ~no, no, no))

    def act(self, observation: Any, info: Mapping[str, Any] | None) -> Any:
        if self._chosen is not None:
            raise UsageError(
                "act() must be followed by observe(). To drop an episode, call reset()."
            )
        masked = self._now is not None and MASK in self._names and MASK not in (info or {})
        if masked and self._now and not self._now[self._signals][2, 0]:  # `observe` was given it.
            info = {MASK: self._now[self._names.index(MASK)][0]}
        seen, fresh = self._read(observation, info, False), self._now is None
        now = self._current()
        ended = now[self._signals][2, 0]
        if not ended and not all(map(np.array_equal, seen, now)):
            if not (fresh or self._warned):
                self._warned = True
                log.warning(
                    "act() got another observation than observe() did, so a new episode starts. "
                    "End one with truncated=True or reset()."
                )
            self.cut_episode()
            ended = True
        if ended:  # The row that joins two episodes.
            self._decide()
            self._arrive(seen, 0, True, False, False)
        action = self._decide()
        return action.item() if self._spaces.actions.kind == "Discrete" else action

    def _current(self) -> Row:
        if self._now is None and self._rows:
            self._now = self._rows[-1][: self._signals + 3]
        elif self._now is None:
            step, state = self._loop.current
            self._now = [
                np.array(x) for x in tf.nest.flatten(Arrival(step.packed(), step.action, state))
            ]
        return self._now

    def observe(
        self, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any
    ) -> None:
        if self._chosen is None:
            raise UsageError("observe() takes what followed an action. Call act() first.")
        last = bool(terminated or truncated)
        seen = self._read(observation, info, last)
        try:
            reward = as_reward(reward)
        except ValueError as error:
            raise UsageError(f"In observe(), {error}.") from None
        if not abs(reward) < np.finfo(np.float32).max:
            raise UsageError(f"In observe(), the reward is {reward}, and must be finite.")
        self._info.add(info or {})
        self._arrive(seen, reward, False, last, bool(terminated))

    def cut_episode(self) -> None:
        """Ends the running episode as a time limit would."""
        self._chosen = None
        if self._now is not None or self._rows:
            self._current()[self._signals][2] = 1  # The latest row shares this array.
            if not self._rows:
                self._loop.cut_episodes()

    def leave(self) -> bool:
        """Hands the loop back to its envs. Returns whether we have moved it away from them."""
        moved = self._now is not None or bool(self._rows)
        self._loop.parts.clock.steps.assign_add(self.pending_steps)
        self._rows, self._now, self._chosen = [], None, None
        return moved

    def drain_info(self) -> dict[str, float]:
        return {name: total / count for name, (total, count) in self._info.drain().items()}

    def snapshot(self) -> Iterator[tuple[str, Array]]:
        for i, column in enumerate(zip(*self._rows, strict=True)):
            yield str(i), np.stack(column)

    def restore(self, arrays: Mapping[str, Array]) -> None:
        columns = [arrays[str(i)] for i in range(len(arrays))]
        rows = [list(row) for row in zip(*columns, strict=True)]
        self._rows = rows if len(rows) < self._loop.parts.config.unroll_length else []
