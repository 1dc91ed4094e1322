"""The one compiled loop: collect an unroll, learn from it, and go round again."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Agent, Env, Key, Packed, Step, Tensor, Unroll
from tfagents_lite.engine.algorithm import Context
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import allow_fusing, fuse, loop, scan, take, tree_map


def _assign(variables: Any, values: Any) -> None:
    tree_map(lambda variable, value: variable.assign(value, read_value=False), variables, values)


class _Arrival(NamedTuple):
    step: Packed
    action: Tensor
    state: Tensor

    def unpacked(self) -> tuple[Step, Tensor]:
        return self.step.unpacked(self.action), self.state


class Loop:
    """Joins one agent to one batch of envs. Everything it carries between calls is a variable.

    XLA takes as much as it can at once. From the largest program to the smallest, that is the
    whole loop, collecting and learning apart, or only acting and the optimizer's arithmetic.
    """

    def __init__(
        self, agent: Agent, state_size: int, env: Env, context: Context, seed: int
    ) -> None:
        self.agent, self.env, self.context = agent, env, context
        size = context.num_envs
        first = env.reset(seed)._replace(action=context.spaces.actions.zeros(size))
        observation = {k: context.variable(f"step/{k}", x) for k, x in first.observation.items()}
        rest = (context.variable(f"step/{k}", getattr(first, k)) for k in Step._fields[1:])
        self._step = Step(observation, *rest)
        self._state = context.variable("state", tf.zeros([size, state_size]))
        self._key = context.variable("key", keys.fork(keys.new(seed), 2))
        self._episode = context.variable("episode", tf.zeros([2, size]))  # Return and length.
        self.fault = tf.Variable([-1, -1], dtype=tf.int64)  # Step and env of a non-finite value.
        context.keep("local/env", env.variables)

        self._fuse_acting = getattr(agent, "ACTS_IN_XLA", True) or context.xla_gradients
        ring, single = context.ring, context.replicas.strategy is None and context.actors == 1
        self._fuse_learning = single and context.xla_gradients and not (ring and ring.on_host)

    @property
    def current(self) -> tuple[Step, Tensor]:
        return tree_map(tf.convert_to_tensor, (self._step, self._state))

    def cut_episodes(self) -> None:
        """Ends the running episodes as a time limit would, without logging them."""
        self._step.last.assign(tf.ones_like(self._step.last))
        self._episode.assign(tf.zeros_like(self._episode))
        if self.context.ring:
            self.context.ring.cut_episodes()

    def compile(self) -> Callable[[Tensor, Tensor], Any]:
        """Traces `run`, once and for all."""
        config = self.context.config
        if config.eager:
            return self.run

        def run(unrolls: Tensor, until: Tensor) -> None:
            with allow_fusing(config.compile != "graph"):
                fuse(lambda: self.run(unrolls, until), self._fuse_learning and self.env.compiled)

        count = tf.TensorSpec([], tf.int64)
        return tf.function(run, autograph=False).get_concrete_function(count, count)

    def run(self, unrolls: Tensor, until: Tensor) -> None:
        """Runs so many unrolls, or fewer if the step counter reaches `until`.

        It also returns after the first update, since unrolls then become much slower.
        """
        context = self.context
        learning = context.updates > 0

        def once(i: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
            if self.env.compiled:
                collected = fuse(lambda: self.collect()(), self._fuse_acting)
            else:
                assemble = self.collect()

            def learn() -> Tensor:
                self._learn(collected if self.env.compiled else assemble())
                going = (context.steps < until) & ((context.updates > 0) == learning)
                return going & (self.fault[0] < 0) if self.env.compiled else going

            return i + 1, fuse(learn, self._fuse_learning)

        loop(
            lambda i, going: going & (i < unrolls),
            once,
            (tf.constant(0, tf.int64), tf.constant(True)),
        )

    def collect(self) -> Callable[[], Unroll]:
        """Steps the envs, and returns a function that puts the unroll together.

        Around a Python env every op costs microseconds, so all that can wait is left to that
        function, which XLA may then compile along with learning.
        """
        actions, length = self.context.spaces.actions, self.context.config.unroll_length

        def move(carry: _Arrival | None, t: Any) -> Any:
            def decide() -> Any:
                key = keys.fork(self._key.value(), t + 2)
                decision = self.agent.act(*(carry.unpacked() if carry else self.current), key)
                return decision, actions.to_env(decision.action)

            decision, action = fuse(decide, self._fuse_acting)
            step = fuse(lambda: self.env.packed_step(action), self.env.compiled)
            arrival = _Arrival(step, decision.action, decision.state)
            return arrival, (arrival, decision.outputs)

        if length == 1:
            _, rows = move(None, 0)
        else:
            step, state = self.current
            _, rows = scan(move, _Arrival(step.packed(), step.action, state), length)

        def assemble() -> Unroll:
            arrivals, outputs = take(rows, None) if length == 1 else rows
            steps, states = tree_map(
                lambda x, xs: tf.concat([x[None], xs], 0), self.current, arrivals.unpacked()
            )
            return Unroll(steps, outputs, states)

        return assemble

    def _learn(self, unroll: Unroll) -> None:
        context, total = self.context, self.context.replicas.total
        key: Key = self._key.value()
        context.learn(unroll, lambda: self.agent.learn(unroll, keys.fork(key, 1)))

        def account() -> Tensor:
            _assign((self._step, self._state), take((unroll.steps, unroll.states), -1))
            self._key.assign(keys.fork(key, 0))
            self._count_episodes(unroll)
            if self.env.compiled:
                self._look_for_faults(unroll)
            return tf.reduce_sum(tf.cast(unroll.valid, tf.int64))

        context.steps.assign_add(total(fuse(account)))

    def _count_episodes(self, unroll: Unroll) -> None:
        ends = tf.cast(unroll.steps.last[1:], tf.float32)
        gains = tf.stack([unroll.steps.reward[1:], tf.cast(unroll.valid, tf.float32)])
        times = tf.range(1.0, ends.shape[0] + 1)[:, None]
        last_end = tf.reduce_max(ends * times, 0)
        finished = tf.where(last_end > 0, self._episode, 0.0)
        closed = tf.reduce_sum(tf.where(times <= last_end, gains, 0.0), 1)
        still_open = tf.reduce_sum(tf.where(times > last_end, gains, 0.0), 1)
        self._episode.assign(self._episode - finished + still_open)
        returns, lengths = tf.unstack(tf.reduce_sum(finished + closed, 1))
        sums = {"episode/return": returns, "episode/length": lengths}
        self.context.metrics.add(sums, tf.reduce_sum(ends))

    def _look_for_faults(self, unroll: Unroll) -> None:
        """The Gymnasium adapter checks its own values; a compiled env's are checked here."""
        steps = take(unroll.steps, slice(1, None))
        bad = ~tf.math.is_finite(steps.reward)
        for x in steps.observation.values():
            if x.dtype.is_floating:
                bad |= ~tf.reduce_all(tf.math.is_finite(x), list(range(2, len(x.shape))))
        size = bad.shape.num_elements()
        places = tf.reshape(tf.range(size, dtype=tf.int64), bad.shape)
        first = tf.reduce_min(tf.where(bad, places, tf.constant(size, tf.int64)))
        found = tf.stack([self.context.steps + first + 1, first % bad.shape[1]])
        self.fault.assign(tf.where(first < size, found, self.fault))
