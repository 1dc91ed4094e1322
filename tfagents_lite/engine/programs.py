"""Traces a loop's methods for flat lists of arrays, as an `Unroller` calls them."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.core import process
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Array, Tensor, Unroll
from tfagents_lite.engine.loop import Arrival, Loop
from tfagents_lite.ops.control import when


class Programs(NamedTuple):
    """`learn` returns the steps and updates so far, and then the next decision if it made one."""

    decide: Any
    learn: Any
    move_to: Any


def _specs(nest: Any, *time: int) -> list[Any]:
    return [tf.TensorSpec([*time, *x.shape], x.dtype) for x in tf.nest.flatten(nest)]


def trace_programs(loop: Loop, time: Array, alike: bool) -> Programs:
    """`time` is like a row's number. Unless actions are `alike` for the agent and the env, a
    decision ends with the env's."""
    (step, state), config, clock = loop.current, loop.parts.config, loop.parts.clock
    like, outputs = Arrival(step.packed(), step.action, state), list[Any]()
    width, length = len(tf.nest.flatten(like)), config.unroll_length

    def decide(t: Tensor, *now: Tensor) -> list[Tensor]:
        step, state = tf.nest.pack_sequence_as(like, now).unpacked()
        decision, action = loop.decide(step, state, t[0] if length > 1 else 0)
        outputs[:] = [decision.outputs]
        kept = [decision.action, decision.state, *tf.nest.flatten(decision.outputs)]
        return kept if alike else [*kept, action]

    def learn(*rows: Tensor) -> list[Tensor]:
        steps, states = tf.nest.pack_sequence_as(like, rows[:width]).unpacked()
        loop.learn(Unroll(steps, tf.nest.pack_sequence_as(outputs[0], rows[width:]), states))
        return [tf.stack([clock.steps, clock.updates])]

    def move_to(*now: Tensor) -> list[Tensor]:
        loop.move_to(*tf.nest.pack_sequence_as(like, now).unpacked())
        return []

    def learn_and_decide(learning: Tensor, *rows: Tensor) -> list[Tensor]:
        when(learning, lambda: learn(*rows))
        counts = tf.stack([clock.steps, clock.updates])
        return [counts, *decide(None, *(x[-1] for x in rows[:width]))]

    with process.building(config.seed):
        acting: Any = loop.trace(decide, *_specs((time, like)), whole=loop.jit_acting, prune=True)
        rows = _specs(like, length + 1) + _specs(outputs, length)
        moving = loop.trace(move_to, *_specs(like))
        # A decision that is made ahead may be dropped, so it must change nothing.
        ahead = length == 1 and loop.learns_in_xla and not config.overlapped
        if not ahead or acting.resources(written=True):
            return Programs(acting, loop.trace(learn, *rows, whole=loop.jit_learning), moving)
        both = loop.trace(learn_and_decide, tf.TensorSpec([], tf.bool), *rows, whole=True)
        yes, no = tf.constant(True), tf.constant(False)
        blanks = [np.zeros(x.shape, x.dtype.as_numpy_dtype) for x in rows[width:]]

    def decide_alone(_: Array, *now: Array) -> list[Tensor]:
        """By the same machine code, so that no bit depends on where a run was paused."""
        return both(no, *(np.array([x, x]) for x in now), *blanks)[1:]

    return Programs(decide_alone, functools.partial(both, yes), moving)
