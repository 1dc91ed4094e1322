"""Trains one actor on its envs, which may be connected long after its state is restored."""

from __future__ import annotations

import contextlib
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from typing import Any

import numpy as np

from tfagents_lite.core import process
from tfagents_lite.core.errors import Aborted, TrainingError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Array, Env, Variable
from tfagents_lite.distribute.threads import EnvThread
from tfagents_lite.envs.host import HostEnv
from tfagents_lite.envs.instances import fingerprint
from tfagents_lite.envs.source import EnvSource
from tfagents_lite.envs.turns import Opponent
from tfagents_lite.ops.control import tree_map
from tfagents_lite.ops.placement import placed
from tfagents_lite.runners import compiled
from tfagents_lite.runners.actor_learner import ActorLearner
from tfagents_lite.runners.extras import StepExtras
from tfagents_lite.runners.overlap import OverlappedUnroller
from tfagents_lite.runners.unroller import Unroller

ENV_VARIABLES = "local/env/"


class EnvRunner:
    """Runs an actor on its envs. Until they connect, it holds and re-saves their saved state."""

    def __init__(
        self,
        actor: ActorLearner,
        opponent: Opponent | None = None,
        extras: StepExtras | None = None,
    ) -> None:
        self.actor, self._opponent, self.extras = actor, opponent, extras
        self.unroller = (OverlappedUnroller if actor.parts.config.overlapped else Unroller)(actor)
        self._thread: EnvThread | None = None  # Only an asynchronous actor has one.
        self._info: dict[str, float] = {}  # From envs that have since been closed.
        self.env: Env | None = None
        self._arrays: dict[str, Array] = {}
        self._variables: dict[str, Variable] = {}
        self._instance, self._fingerprint = None, list[Any]()
        self.env_seconds = 0.0  # Time spent waiting for Python envs.
        self.needs_rejoin = False  # Whether the envs have left the actor's current step.

    @property
    def variables(self) -> dict[str, Variable]:
        """The variables of the actor, its envs and its replay, by their names in a checkpoint."""
        parts, of_envs = self.actor.parts, self.env.variables if self.env else self._variables
        found = parts.store.variables | {ENV_VARIABLES + k: x for k, x in of_envs.items()}
        if parts.replay:
            found |= {f"replay/{name}": x for name, x in parts.replay.variables.items()}
        return found

    def hold_env_variable(self, name: str, value: Array) -> None:
        """Keeps a compiled env's saved variable until that env is connected."""
        self._variables[name.removeprefix(ENV_VARIABLES)] = tf.Variable(value)

    def get_state(self) -> Iterator[tuple[str, Array]]:
        if not (self.env and self.needs_rejoin):
            yield from (self.env.get_state() if self.env else self._arrays).items()

    def set_state(self, arrays: Mapping[str, Array]) -> None:
        self._arrays = dict(arrays)

    def drain_info(self) -> dict[str, float]:
        info, self._info = self._info, {}
        return info | (self.env.drain_info() if self.env else {})

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future:
        """Calls `function` on the thread that made the envs."""
        if self._thread:
            return self._thread.submit(function, *arguments)
        done: Future = Future()
        done.set_result(function(*arguments))
        return done

    def connect(self, source: EnvSource, stack: contextlib.ExitStack) -> bool:
        """Makes the envs and traces the actor. Returns whether their episodes could go on."""
        closing = contextlib.ExitStack()
        self._thread = EnvThread() if self.actor.parts.config.actor_count > 1 else None
        if self._thread:
            stack.callback(self._thread.close, closing.close)
        else:
            stack.push(closing)
        return self.submit(self._connect, source, closing).result()

    def _connect(self, source: EnvSource, closing: contextlib.ExitStack) -> bool:
        parts = self.actor.parts
        # The envs are closed once the agent is freed, so they must not keep it alive.
        opponent = self._opponent and weakref.proxy(self._opponent)
        with placed(parts.replicas.device if source.compiled else ""):
            env = source.batch(parts.num_envs, seed=self.actor.seed, opponent=opponent)
        closing.callback(env.close)
        if not env.compiled:
            self.unroller.prepare()  # While any workers start.
        first = env.reset(self.actor.seed)
        if env.compiled:
            self._trace_compiled(env)
        self.env, self._instance = env, source.instance
        self._drop_python_rows()
        if self.actor.started:
            return self._rejoin(self._arrays | {k: v.numpy() for k, v in self._variables.items()})
        if self.extras and isinstance(env, HostEnv):
            with env.surroundings:
                first = self.extras(tree_map(np.asarray, first), env.infos)
        self.actor.start(first)
        return True

    def _trace_compiled(self, env: Env) -> None:
        with process.building(self.actor.parts.config.seed):
            self._run_compiled = compiled.trace_run(self.actor, env)

    def retrace(self) -> None:
        """Traces the actor again, after a part has been added to it."""
        self.unroller.forget_programs()
        if self.env and self.env.compiled:
            self._trace_compiled(self.env)
        elif self.env:
            self.unroller.prepare()

    def _drop_python_rows(self) -> None:
        """A compiled env cannot finish an unroll that `act` or a Python env began."""
        if self.env and self.env.compiled:
            self.unroller.drop()

    def run(self, unrolls: int, until: int, stop: Callable[[], bool]) -> None:
        """Trains for `unrolls` unrolls, but stops at step `until` and after the first update.

        With Python envs it raises `Aborted` once `stop()` is true, and a later call can continue.
        """
        if not isinstance(self.env, HostEnv):
            self._run_compiled(unrolls, until)
            return
        try:
            self._run_python_envs(self.env, unrolls, until, stop)
        finally:
            self.unroller.settle()

    def _run_python_envs(
        self, env: HostEnv, unrolls: int, until: int, stop: Callable[[], bool]
    ) -> None:
        unroller, parts, step, extras = self.unroller, self.actor.parts, env.envs.step, self.extras
        # The first unrolls cannot reach `until`, so nothing needs to wait for their updates.
        learning, deferrable = bool(parts.clock.updates.numpy()), 0
        if learning and unroller.programs.shared:
            size = parts.num_envs * parts.config.unroll_length
            deferrable = (until - int(parts.clock.steps.numpy()) - 1) // size
        for number in range(unrolls):
            complete, defer_update = False, number < deferrable
            while not complete:
                if stop():
                    raise Aborted
                self.needs_rejoin = True  # Cleared once the step is taken and recorded.
                actions, start = unroller.decide(), time.perf_counter()
                arrival = step(actions)
                self.env_seconds += time.perf_counter() - start
                if extras:
                    arrival = extras(arrival, env.infos)
                if unroller.relabel:
                    unroller.infos.add(env.infos())
                complete = unroller.arrive(arrival, defer_update)
                self.needs_rejoin = False
            steps, updates = unroller.counts
            if not defer_update and (steps >= until or (updates > 0) != learning):
                return

    def disconnect(self) -> None:
        if self.env:
            with contextlib.suppress(TrainingError):  # A worker may have died.
                self._arrays = dict(self.get_state())
                self._info = {} if self.needs_rejoin else self.drain_info()
            self._variables, self.env = self.env.variables, None

    def _rejoin(self, saved: Mapping[str, Array]) -> bool:
        assert self.env is not None
        exact = not self.needs_rejoin and self.env.rejoin(self.unroller.current, saved)
        if not exact:
            self.env.abandon()
            self.unroller.cut_episodes()
        self.needs_rejoin = False
        self._drop_python_rows()
        return exact

    def pause(self) -> None:
        """Fingerprints the user's env instance, so that `resume` can tell whether it was used."""
        if self._instance is not None:
            self._fingerprint = fingerprint(self._instance)

    def resume(self) -> bool:
        """Rejoins the envs after a pause. Returns whether their episodes could go on."""
        assert self.env is not None
        self._drop_python_rows()
        borrowed = self._instance is not None and isinstance(self.env, HostEnv)
        touched = borrowed and fingerprint(self._instance) != self._fingerprint
        if not (touched or self.needs_rejoin):
            return True
        return self.submit(self._rejoin, self.env.get_state()).result()

    def forget_instance(self) -> None:
        """Marks the env instance as used elsewhere, so that `resume` treats it as changed."""
        self._fingerprint = []
