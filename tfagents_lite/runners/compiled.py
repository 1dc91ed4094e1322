"""Steps a compiled env and learns from it, many unrolls at a time, inside one graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Env, Tensor, Unroll
from tfagents_lite.ops.control import jit, scan, take, tree_map, while_loop
from tfagents_lite.runners.actor_learner import ActorLearner, Arrival


def trace_run(actor: ActorLearner, env: Env) -> Callable[[int, int], Any]:
    """Returns a function that runs `unrolls` unrolls, or fewer if it reaches step `until`.

    The function also returns after the first update, since unrolls then become much slower.
    """
    clock = actor.parts.clock

    def run(unrolls: Tensor, until: Tensor) -> None:
        learning = clock.updates > 0

        def one_unroll() -> Tensor:
            unroll = jit(lambda: collect(actor, env), actor.jit_acting)

            def learn() -> Tensor:
                actor.learn(unroll, compiled_env=True)
                going = (clock.steps < until) & ((clock.updates > 0) == learning)
                return going & (actor.fault[0] < 0)

            return jit(learn, actor.jit_learning)

        repeat_while(one_unroll, unrolls)

    return trace_counted(actor, run)


def repeat_while(body: Callable[[], Tensor], times: Tensor) -> None:
    """Calls `body` up to `times` times, for as long as it returns true."""
    start = tf.constant(0, tf.int64), tf.constant(True)
    while_loop(lambda i, going: going & (i < times), lambda i, _: (i + 1, body()), start)


def trace_counted(
    actor: ActorLearner, run: Callable[[Tensor, Tensor], None]
) -> Callable[[int, int], Any]:
    """Traces a function of two counts that has no result."""
    count = tf.TensorSpec([], tf.int64)

    def without_outputs(*counts: Tensor) -> list[Tensor]:
        run(*counts)
        # With any output, Grappler regroups products of constants, which changes their rounding.
        return []

    traced = actor.trace(without_outputs, count, count, whole=actor.jit_learning)
    return lambda *counts: traced(*map(np.int64, counts))


def collect(actor: ActorLearner, env: Env) -> Unroll:
    """Acts and steps the env for one unroll."""
    length = actor.parts.config.unroll_length

    def move(carry: Arrival | None, t: Any) -> Any:
        decision, action = jit(
            lambda: actor.decide(*(carry.unpacked() if carry else actor.current), t),
            actor.jit_acting,
        )
        step = jit(lambda: env.packed_step(action))
        arrival = Arrival(step, decision.action, decision.state)
        return arrival, (arrival, decision.outputs)

    if length == 1:
        _, rows = move(None, 0)
    else:
        step, state = actor.current
        _, rows = scan(move, Arrival(step.packed(), step.action, state), length)
    arrivals, outputs = take(rows, None) if length == 1 else rows
    steps, states = tree_map(
        lambda x, xs: tf.concat([x[None], xs], 0), actor.current, arrivals.unpacked()
    )
    return Unroll(steps, outputs, states)
