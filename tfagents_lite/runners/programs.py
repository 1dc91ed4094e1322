"""Traces an `ActorLearner`'s methods for the flat lists of arrays that an `Unroller` passes."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, NamedTuple

from tfagents_lite.core import process
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Array, Tensor, Unroll
from tfagents_lite.ops import resident
from tfagents_lite.ops.custom_call import Unfit
from tfagents_lite.ops.placement import off_host
from tfagents_lite.runners.actor_learner import ActorLearner, Arrival
from tfagents_lite.saving import checkpoint

DECIDE, LEARN = range(2)  # Indices of the functions in the shared program.


class Programs(NamedTuple):
    """The traced functions. `learn` returns the step count and the update count.

    Attributes:
        shared: The program that holds both `decide` and `learn`, if any. They then return arrays.
    """

    decide: Any
    learn: Any
    move_to: Any
    shared: resident.Resident | None = None


def _specs(nest: Any, *time: int) -> list[Any]:
    return [tf.TensorSpec([*time, *x.shape], x.dtype) for x in tf.nest.flatten(nest)]


def _can_use_resident_program(actor: ActorLearner) -> bool:
    on_host, alone = not off_host(actor.parts.replicas.device), not actor.parts.config.overlapped
    return actor.learns_in_xla and on_host and alone and resident.available()


def trace_programs(actor: ActorLearner, time: Array, same_actions: bool) -> Programs:
    """Traces the actor's `decide`, `learn` and `move_to`.

    `time` is an example of a row index. Unless the agent and the env have the `same_actions`, the
    last output of `decide` is the action in the env's units.
    """
    (step, state), config, clock = actor.current, actor.parts.config, actor.parts.clock
    like, outputs = Arrival(step.packed(), step.action, state), list[Any]()
    width, length = len(tf.nest.flatten(like)), config.unroll_length

    def decide(t: Tensor, *now: Tensor) -> list[Tensor]:
        step, state = tf.nest.pack_sequence_as(like, now).unpacked()
        decision, action = actor.decide(step, state, t[0] if length > 1 else 0)
        outputs[:] = [decision.outputs]
        kept = [decision.action, decision.state, *tf.nest.flatten(decision.outputs)]
        return kept if same_actions else [*kept, action]

    def learn(*rows: Tensor) -> list[Tensor]:
        if not outputs:  # An eager run resumes with an update, and has made no decision yet.
            variables = actor.parts.store.variables
            before = {name: variable.numpy() for name, variable in variables.items()}
            decide(tf.constant(time), *(x[0] for x in rows[:width]))
            checkpoint.assign(variables, before)
        steps, states = tf.nest.pack_sequence_as(like, rows[:width]).unpacked()
        actor.learn(Unroll(steps, tf.nest.pack_sequence_as(outputs[0], rows[width:]), states))
        return [tf.stack([clock.steps, clock.updates])]

    def move_to(*now: Tensor) -> list[Tensor]:
        actor.move_to(*tf.nest.pack_sequence_as(like, now).unpacked())
        return []

    def rows() -> list[Any]:
        return _specs(like, length + 1) + _specs(outputs, length)

    def now() -> list[Any]:
        return _specs((time, like))

    with process.building(config.seed):
        moving = actor.trace(move_to, *_specs(like))
        if _can_use_resident_program(actor):
            with contextlib.suppress(Unfit):
                whole = functools.partial(actor.trace, whole=True)
                both = resident.Resident([(decide, now), (learn, rows)], whole)
                deciding, learning = (functools.partial(both, i) for i in (DECIDE, LEARN))
                return Programs(deciding, learning, moving, both)
        acting = actor.trace(decide, *now(), whole=actor.jit_acting, prune=True)
        return Programs(acting, actor.trace(learn, *rows(), whole=actor.jit_learning), moving)
