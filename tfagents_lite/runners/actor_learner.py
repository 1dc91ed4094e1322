"""The two things that every runner has an algorithm do: choose actions, and learn."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import BASELINE_ACTION, Decision, Packed, Step, Tensor, Unroll
from tfagents_lite.engine.algorithm import Algorithm
from tfagents_lite.engine.curiosity import Curiosity
from tfagents_lite.engine.handover import Handover
from tfagents_lite.engine.imitation import Imitation
from tfagents_lite.engine.parts import Parts
from tfagents_lite.engine.sparsity import FirstRewards
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import allow_jit, jit, take, tree_map
from tfagents_lite.ops.execution import Traced
from tfagents_lite.ops.placement import placed


def _assign(variables: Any, values: Any) -> None:
    tree_map(lambda variable, value: variable.assign(value, read_value=False), variables, values)


class Arrival(NamedTuple):
    """A step, with the action that led to it and the state on entering it."""

    step: Packed
    action: Tensor
    state: Tensor

    def unpacked(self) -> tuple[Step, Tensor]:
        return self.step.unpacked(self.action), self.state


class ActorLearner:
    """One algorithm, with the current step, recurrent state and random key of its batch of envs.

    A runner calls `decide` for each step and `learn` for each unroll. All that lasts between those
    calls is in variables. XLA compiles each function whole if it can, and otherwise only acting and
    the optimizer's arithmetic.
    """

    def __init__(self, algorithm: Algorithm, parts: Parts, seed: int) -> None:
        self.algorithm, self.parts, self.seed = algorithm, parts, seed
        size, add = parts.num_envs, parts.add_variable
        # Until `start`, the step is one that no env gives: first, last and terminal at once.
        yes = tf.ones([size], tf.bool)
        blank = Step({}, tf.zeros([size]), yes, yes, yes, parts.spaces.actions.zeros(size))
        observation = {k: add(f"step/{k}", x) for k, x in parts.blank_observation().items()}
        self._step = Step(
            observation, *(add(f"step/{k}", getattr(blank, k)) for k in Step._fields[1:])
        )
        self._state = add("state", tf.zeros([size, algorithm.state_size]))
        self.key = add("key", keys.fold_in(keys.key(seed), 2))
        self._episode = add("episode", tf.zeros([2, size]))  # Return and length.
        self.fault = tf.Variable([-1, -1], dtype=tf.int64)  # Step and env of a non-finite value.

        if limits := parts.config.limits:
            self._costs = add("episode_costs", tf.zeros([size, len(limits)], tf.float64))
        self.handover: Handover | None = None
        if parts.config.imitates:
            clones = parts.config.clones_baseline
            self.handover = Imitation(algorithm, parts) if clones else Handover(parts)
        self.curiosity: Curiosity | None = None  # It may be set in mid-run.
        self.first_rewards = FirstRewards(parts) if parts.config.bonus_weight is None else None

        alone = parts.replicas.strategy is None and parts.config.actor_count == 1
        replay_on_host = bool(parts.replay and parts.replay.on_host)
        # In an ordered graph, oneDNN does not compute the convolutions inside loops. They would be
        # up to ten times slower, and a dilated one would have no gradient.
        self._ordered = alone and not parts.replicas.device and parts.xla_gradients
        self.jit_acting = algorithm.acts_in_xla or parts.xla_gradients
        compiles = parts.xla_gradients and algorithm.learns_in_xla
        self.jit_learning = alone and compiles and not replay_on_host

    @property
    def learns_in_xla(self) -> bool:
        """Whether all of `learn` is one XLA program."""
        return self.jit_learning and self.parts.xla_allowed and not self.parts.config.eager

    @property
    def current(self) -> tuple[Step, Tensor]:
        return tree_map(tf.convert_to_tensor, (self._step, self._state))

    @property
    def started(self) -> bool:
        return not np.all(self._step.first & self._step.terminal)

    @property
    def largest_return(self) -> float:
        """The largest absolute return among the running episodes."""
        return float(np.abs(self._episode.numpy()[0]).max())

    def start(self, step: Step) -> None:
        _assign(self._step.observation, step.observation)
        for variable, value in zip(self._step[1:5], step[1:5], strict=True):
            variable.assign(value)

    def cut_episodes(self) -> None:
        """Ends the running episodes as a time limit would, without logging them."""
        self._step.last.assign(tf.ones_like(self._step.last))
        self._episode.assign(tf.zeros_like(self._episode))
        self.fault.assign([-1, -1])
        if self.parts.replay:
            self.parts.replay.cut_episodes()

    def trace(
        self, function: Callable[..., Any], *specs: Any, whole: bool = False, prune: bool = False
    ) -> Callable[..., list[Tensor]]:
        """Traces `function`, which returns a list of tensors. With `whole`, XLA compiles it all."""
        config = self.parts.config
        if config.eager:
            return lambda *arguments: function(*map(tf.convert_to_tensor, arguments))
        allowed = self.parts.xla_allowed
        xla = whole and allowed

        def in_parts(*arguments: Tensor) -> Any:
            with allow_jit(allowed and not xla):
                return function(*arguments)

        with placed(self.parts.replicas.device):
            return Traced(in_parts, specs, xla, self._ordered, prune)

    def next_key(self) -> Tensor:
        """Returns the random key for the next unroll."""
        return keys.fold_in(self.key.value(), 0)

    def decide(self, step: Step, state: Tensor, t: Any) -> tuple[Decision, Tensor]:
        """The decision in row `t` of an unroll, and its action in the env's units."""
        decision = self.algorithm.explore(step, state, key := keys.fold_in(self.key.value(), t + 2))
        for name, made, kept in (
            ("action", decision.action, step.action),
            ("state", decision.state, state),
        ):
            if (made.dtype, made.shape) != (kept.dtype, kept.shape):
                raise UsageError(
                    f"A Decision's {name} must be {kept.dtype.name} {list(kept.shape)} here, not "
                    f"{made.dtype.name} {list(made.shape)}."
                )
        if self.handover:
            decision = self.handover.steered(step, decision, key)
        return decision, self.parts.spaces.actions.to_env(decision.action)

    def move_to(self, step: Step, state: Tensor) -> None:
        _assign((self._step, self._state), (step, state))

    def learn(self, unroll: Unroll, compiled_env: bool = False) -> None:
        """Learns from an unroll and counts its steps and episodes. With a compiled env, also checks
        for non-finite values and makes the unroll's last step the current one."""
        parts, key = self.parts, self.key.value()
        # The agent's steps must be like those in its replay, which has no baseline's actions.
        seen = {k: x for k, x in unroll.steps.observation.items() if k != BASELINE_ACTION}
        own = unroll._replace(steps=unroll.steps._replace(observation=seen))
        if self.curiosity:
            own = self.curiosity.rewarded(own)
        parts.update_around(own, lambda: self.algorithm.learn(own, keys.fold_in(key, 1)))
        if self.curiosity:
            self.curiosity.learn(own, keys.fold_in(key, 1))
        if self.handover:
            self.handover.learn(unroll, keys.fold_in(key, 1))
        if parts.config.limits:
            jit(lambda: self._update_multipliers(unroll), parts.normalizers.compilable)

        def account() -> Tensor:
            if compiled_env:
                self.move_to(*take((unroll.steps, unroll.states), -1))
            self.key.assign(self.next_key())
            self._count_episodes(unroll)
            if self.first_rewards:
                self.first_rewards.add(unroll)
            if compiled_env:
                self._look_for_faults(unroll)
            return tf.reduce_sum(tf.cast(unroll.valid, tf.int64))

        parts.clock.steps.assign_add(parts.replicas.total(jit(account)))

    def _update_multipliers(self, unroll: Unroll) -> None:
        parts, limits = self.parts, self.parts.normalizers.rewards.limits
        assert limits is not None
        freedom = self.handover.freedom() if self.handover else tf.constant(1.0)
        per_step = parts.clock.share_of_a_step()
        parts.metrics.add(limits.update(unroll, self._costs, per_step, freedom, parts.replicas))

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
        self.parts.metrics.add(sums, tf.reduce_sum(ends))

    def _look_for_faults(self, unroll: Unroll) -> None:
        """Records a compiled env's first non-finite value. The Gymnasium adapter checks its own."""
        steps = take(unroll.steps, slice(1, None))
        bad = ~tf.math.is_finite(steps.reward)
        for x in steps.observation.values():
            if x.dtype.is_floating:
                bad |= ~tf.reduce_all(tf.math.is_finite(x), list(range(2, len(x.shape))))
        size = bad.shape.num_elements()
        places = tf.reshape(tf.range(size, dtype=tf.int64), bad.shape)
        first = tf.reduce_min(tf.where(bad, places, tf.constant(size, tf.int64)))
        found = tf.stack([self.parts.clock.steps + first + 1, first % bad.shape[1]])
        self.fault.assign(tf.where(first < size, found, self.fault))
