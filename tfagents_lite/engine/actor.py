"""One loop with its envs, which may be connected long after its state is restored."""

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
from tfagents_lite.engine.loop import Loop
from tfagents_lite.engine.overlap import OverlappedUnroller
from tfagents_lite.engine.unroller import Unroller
from tfagents_lite.envs.host import HostEnv
from tfagents_lite.envs.instances import fingerprint
from tfagents_lite.envs.source import EnvSource
from tfagents_lite.envs.turns import Opponent
from tfagents_lite.ops.placement import placed

ENV_VARIABLES = "local/env/"


class Actor:
    """Runs one loop on its envs. Until they connect, it holds and re-saves their restored state."""

    def __init__(self, loop: Loop, opponent: Opponent | None = None) -> None:
        self.loop, self._opponent = loop, opponent
        self.unroller = (OverlappedUnroller if loop.parts.config.overlapped else Unroller)(loop)
        self._thread: EnvThread | None = None  # Only an asynchronous actor has one.
        self._info: dict[str, float] = {}  # From envs that have since been closed.
        self.env: Env | None = None
        self._arrays: dict[str, Array] = {}
        self._variables: dict[str, Variable] = {}
        self._instance, self._as_left = None, list[Any]()
        self.env_seconds = 0.0  # Time spent waiting for Python envs.
        self.astray = False  # Whether the envs are no longer at the loop's current step.

    @property
    def variables(self) -> dict[str, Variable]:
        own = self.env.variables if self.env else self._variables
        return {ENV_VARIABLES + name: variable for name, variable in own.items()}

    def restore_variables(self, tensors: Mapping[str, Array]) -> None:
        self._variables = {name: tf.Variable(value) for name, value in tensors.items()}

    def snapshot(self) -> Iterator[tuple[str, Array]]:
        if not (self.env and self.astray):
            yield from (self.env.snapshot() if self.env else self._arrays).items()

    def restore(self, arrays: Mapping[str, Array]) -> None:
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
        """Makes the envs and traces the loop. Returns whether their episodes could go on."""
        closing = contextlib.ExitStack()
        self._thread = EnvThread() if self.loop.parts.config.actor_count > 1 else None
        if self._thread:
            stack.callback(self._thread.close, closing.close)
        else:
            stack.push(closing)
        return self.submit(self._connect, source, closing).result()

    def _connect(self, source: EnvSource, closing: contextlib.ExitStack) -> bool:
        parts = self.loop.parts
        # The envs are closed once the agent is freed, so they must not keep it alive.
        opponent = self._opponent and weakref.proxy(self._opponent)
        with placed(parts.replicas.device if source.compiled else ""):
            env = source.batch(parts.num_envs, seed=self.loop.seed, opponent=opponent)
        closing.callback(env.close)
        if not env.compiled:
            self.unroller.prepare()  # While any workers start.
        first = env.reset(self.loop.seed)
        if env.compiled:
            with process.building(parts.config.seed):
                self._run_compiled = self.loop.compile(env)
        self.env, self._instance = env, source.instance
        self._leave_unroller()
        if self.loop.started:
            return self._rejoin(self._arrays | {k: v.numpy() for k, v in self._variables.items()})
        self.loop.start(first)
        return True

    def _leave_unroller(self) -> None:
        if self.env and self.env.compiled:
            self.unroller.drop()

    def run(self, unrolls: int, until: int, stop: Callable[[], bool]) -> None:
        """Trains as `Loop.run` does. With Python envs, raises `Aborted` once `stop()` is true, and
        a later call can continue."""
        if not isinstance(self.env, HostEnv):
            self._run_compiled(np.int64(unrolls), np.int64(until))
            return
        try:
            self._run_hosted(self.env.envs, unrolls, until, stop)
        finally:
            self.unroller.settle()

    def _run_hosted(self, envs: Any, unrolls: int, until: int, stop: Callable[[], bool]) -> None:
        unroller, parts, step = self.unroller, self.loop.parts, envs.step
        # The first `sure` unrolls cannot reach `until`.
        learning, sure = bool(parts.clock.updates.numpy()), 0
        if learning and unroller.programs.shared:
            size = parts.num_envs * parts.config.unroll_length
            sure = (until - int(parts.clock.steps.numpy()) - 1) // size
        for number in range(unrolls):
            whole, hurry = False, number < sure
            while not whole:
                if stop():
                    raise Aborted
                self.astray = True  # Cleared once the step is taken and recorded.
                actions, start = unroller.decide(), time.perf_counter()
                arrival = step(actions)
                self.env_seconds += time.perf_counter() - start
                if unroller.relabel:
                    unroller.infos.add(envs.infos())
                whole = unroller.arrive(arrival, hurry)
                self.astray = False
            steps, updates = unroller.counts
            if not hurry and (steps >= until or (updates > 0) != learning):
                return

    def disconnect(self) -> None:
        if self.env:
            with contextlib.suppress(TrainingError):  # A worker may have died.
                self._arrays = dict(self.snapshot())
                self._info = {} if self.astray else self.drain_info()
            self._variables, self.env = self.env.variables, None

    def _rejoin(self, saved: Mapping[str, Array]) -> bool:
        assert self.env is not None
        exact = not self.astray and self.env.rejoin(self.unroller.current, saved)
        if not exact:
            self.env.abandon()
            self.unroller.cut_episodes()
        self.astray = False
        self._leave_unroller()
        return exact

    def pause(self) -> None:
        """Fingerprints the user's env instance, so that `resume` can tell whether it was used."""
        if self._instance is not None:
            self._as_left = fingerprint(self._instance)

    def resume(self) -> bool:
        """Rejoins the envs after a pause. Returns whether their episodes could go on."""
        assert self.env is not None
        self._leave_unroller()
        borrowed = self._instance is not None and isinstance(self.env, HostEnv)
        touched = borrowed and fingerprint(self._instance) != self._as_left
        if not (touched or self.astray):
            return True
        return self.submit(self._rejoin, self.env.snapshot()).result()

    def forget_instance(self) -> None:
        """Marks the env instance as used elsewhere, so that `resume` treats it as changed."""
        self._as_left = []
