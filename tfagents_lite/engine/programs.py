"""Traces a loop's methods for flat lists of arrays, as an `Unroller` calls them."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, NamedTuple

from tfagents_lite.core import process
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Array, Tensor, Unroll
from tfagents_lite.engine.loop import Arrival, Loop
from tfagents_lite.ops import resident
from tfagents_lite.ops.custom_call import Unfit
from tfagents_lite.ops.placement import off_host

DECIDE, LEARN = range(2)  # Indices of the functions in the shared program.


class Programs(NamedTuple):
    """A loop's traced functions. `learn` returns the step count and the update count.

    Attributes:
        shared: The program that holds both `decide` and `learn`, if any. They then return arrays.
    """

    decide: Any
    learn: Any
    move_to: Any
    shared: resident.Resident | None = None


def _specs(nest: Any, *time: int) -> list[Any]:
    return [tf.TensorSpec([*time, *x.shape], x.dtype) for x in tf.nest.flatten(nest)]


def _may_reside(loop: Loop) -> bool:
    on_host, alone = not off_host(loop.parts.replicas.device), not loop.parts.config.overlapped
    return loop.learns_in_xla and on_host and alone and resident.available()


def trace_programs(loop: Loop, time: Array, alike: bool) -> Programs:
    """Traces the loop's `decide`, `learn` and `move_to`.

    `time` is an example of a row index. Unless actions are `alike` for the agent and the env, the
    last output of `decide` is the action in the env's units.
    """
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

    def rows() -> list[Any]:
        return _specs(like, length + 1) + _specs(outputs, length)

    def now() -> list[Any]:
        return _specs((time, like))

    with process.building(config.seed):
        moving = loop.trace(move_to, *_specs(like))
        if _may_reside(loop):
            with contextlib.suppress(Unfit):
                whole = functools.partial(loop.trace, whole=True)
                both = resident.Resident([(decide, now), (learn, rows)], whole)
                deciding, learning = (functools.partial(both, i) for i in (DECIDE, LEARN))
                return Programs(deciding, learning, moving, both)
        acting = loop.trace(decide, *now(), whole=loop.jit_acting, prune=True)
        return Programs(acting, loop.trace(learn, *rows(), whole=loop.jit_learning), moving)
