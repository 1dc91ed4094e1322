"""One loop with its envs, which may be connected long after its state is restored."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tfagents_lite.core.errors import TrainingError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import (
    Array,
    Env,
    Variable,
)
from tfagents_lite.engine.loop import Loop
from tfagents_lite.envs.host import HostEnv
from tfagents_lite.envs.instances import fingerprint
from tfagents_lite.envs.source import EnvSource

ENV_VARIABLES = "local/env/"


class Actor:
    """Until it has envs it keeps what a checkpoint held of theirs, and writes that out again."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.env: Env | None = None
        self._arrays: dict[str, Array] = {}
        self._variables: dict[str, Variable] = {}
        self._instance, self._as_left = None, list[Any]()
        self.astray = False  # Whether the envs are no longer at the loop's current step.

    @property
    def variables(self) -> dict[str, Variable]:
        own = self.env.variables if self.env else self._variables
        return {ENV_VARIABLES + name: variable for name, variable in own.items()}

    def restore_variables(self, tensors: Mapping[str, Array]) -> None:
        self._variables = {name: tf.Variable(value) for name, value in tensors.items()}

    def snapshot(self) -> Iterator[tuple[str, Array]]:
        yield from (self.env.snapshot() if self.env else self._arrays).items()

    def restore(self, arrays: Mapping[str, Array]) -> None:
        self._arrays = dict(arrays)

    def connect(self, source: EnvSource, stack: contextlib.ExitStack) -> bool:
        """Makes the envs and traces the loop. Returns whether their episodes could go on."""
        env = stack.enter_context(contextlib.closing(source.batch(self.loop.parts.num_envs)))
        first = env.reset(self.loop.seed)
        self.run = self.loop.compile(env)
        self.env, self._instance = env, source.instance
        if self.loop.started:
            return self._rejoin(self._arrays | {k: v.numpy() for k, v in self._variables.items()})
        self.loop.start(first)
        return True

    def disconnect(self) -> None:
        if self.env:
            with contextlib.suppress(TrainingError):  # A worker may have died.
                self._arrays = {} if self.astray else self.env.snapshot()
            self._variables, self.env = self.env.variables, None

    def _rejoin(self, saved: Mapping[str, Array]) -> bool:
        assert self.env is not None
        exact = not self.astray and self.env.rejoin(self.loop.current[0], saved)
        if not exact:
            self.env.abandon()
            self.loop.cut_episodes()
        self.astray = False
        return exact

    def pause(self) -> None:
        """Its user may do anything with an instance until `resume`."""
        if self._instance is not None:
            self._as_left = fingerprint(self._instance)

    def resume(self) -> bool:
        """Returns whether the episodes could go on."""
        assert self.env is not None
        borrowed = self._instance is not None and isinstance(self.env, HostEnv)
        touched = borrowed and fingerprint(self._instance) != self._as_left
        return self._rejoin(self.env.snapshot()) if touched or self.astray else True

    def forget_instance(self) -> None:
        """We have used it for something else."""
        self._as_left = []

    def give_up_when(self, condition: Callable[[], bool]) -> None:
        if isinstance(self.env, HostEnv):
            self.env.giving_up = condition
