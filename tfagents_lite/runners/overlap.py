"""Learning from one unroll while the next is collected.

Acting reads copies of the variables that learning changes. The copies are refreshed between
unrolls, while neither acting nor learning runs. So they always lag by exactly one unroll's updates,
and no result depends on timing.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Array, Tensor, Variable
from tfagents_lite.ops.placement import placed
from tfagents_lite.runners.actor_learner import ActorLearner
from tfagents_lite.runners.programs import Programs
from tfagents_lite.runners.unroller import Unroller

_COPY = "acting/"  # Prefix of the copies' names in a checkpoint.


class LaggingCopies:
    """Copies of the variables that acting reads and learning changes.

    Attributes:
        decide: The program for acting, which reads the copies.
        concurrent: Whether it is known that acting and learning can run at the same time. If not,
            they take turns, with the same lag.
    """

    def __init__(self, actor: ActorLearner, programs: Programs) -> None:
        parts, self._actor = actor.parts, actor
        self.concurrent = not parts.config.eager and programs.decide.knows_writes
        if not self.concurrent:
            counts = parts.clock.steps, parts.clock.updates
            self._originals = [*parts.store.weights.values(), *counts, actor.key]
        else:
            self._originals = _contested(programs)
        with placed(parts.replicas.device):
            self.variables = [tf.Variable(x.value(), trainable=False) for x in self._originals]
        if parts.config.eager:
            self.decide: Any = functools.partial(self._decide_eagerly, programs.decide)
        else:
            self.decide = programs.decide.reading(zip(self._originals, self.variables, strict=True))
        self.renew_before_learning = actor.trace(lambda: self.renew(actor.next_key()))

    def renew(self, key: Tensor) -> list[Tensor]:
        for original, copy in zip(self._originals, self.variables, strict=True):
            copy.assign(key if original is self._actor.key else original, read_value=False)
        return []

    def _swap(self) -> None:
        for original, copy in zip(self._originals, self.variables, strict=True):
            value = original.read_value()
            original.assign(copy)
            copy.assign(value)

    def _decide_eagerly(self, decide: Callable[..., Any], *arguments: Any) -> Any:
        self._swap()
        try:
            return decide(*arguments)
        finally:
            self._swap()


def _contested(programs: Programs) -> list[Variable]:
    acting, learning = programs.decide, programs.learn
    changed = acting.resources() & learning.resources(written=True)
    found = [x for x in acting.variables if id(x.handle) in changed]
    if len(found) < len(changed) or acting.resources(written=True) & learning.resources():
        raise UsageError(
            "This agent's explore changes a variable or a metric that its learn also uses, so they "
            "cannot run at once. Use --nooverlap."
        )
    return found


class OverlappedUnroller(Unroller):
    """Learns from each finished unroll on another thread, starting at the next decision.

    The envs stay on the thread that made them, and TensorFlow does not hold the GIL.
    """

    def __init__(self, actor: ActorLearner) -> None:
        super().__init__(actor)
        self._thread = ThreadPoolExecutor(1, "learner")
        self._learning: tuple[Future, list[list[Array]]] | None = None
        self._restored: dict[str, Array] | None = {}  # None once the copies are in use.

    @functools.cached_property
    def _copies(self) -> LaggingCopies:
        return LaggingCopies(self.actor, self.programs)

    def prepare(self) -> None:
        _ = self._copies

    def forget_programs(self) -> None:
        super().forget_programs()
        if vars(self).pop("_copies", None):
            self._restored = {}

    def _act(self, *arguments: Any) -> list[Tensor]:
        copies = self._copies
        if self._restored is not None:
            saved = [self._restored.get(f"{_COPY}{i}") for i in range(len(copies.variables))]
            pairs = list(zip(copies.variables, saved, strict=True))
            if all(x is not None and (x.shape, x.dtype) == (v.shape, v.dtype) for v, x in pairs):
                for variable, x in pairs:
                    variable.assign(x)
            else:
                copies.renew(self.actor.key)
            self._restored = None
        return copies.decide(*arguments)

    def _learn(self) -> None:
        self._copies.renew_before_learning()
        self._restored, started = None, threading.Event()
        arguments, rows = self._take_unroll()

        def learn() -> list[Tensor]:
            started.set()
            return self.programs.learn(*arguments)

        if not self._copies.concurrent:
            self._count(learn(), rows)
            return
        self._learning = self._thread.submit(learn), rows
        started.wait()  # Otherwise an env that holds the GIL could keep learning from starting.

    def _finish_unroll(self) -> None:
        self._wait()

    def _wait(self) -> None:
        if self._learning:
            future, rows = self._learning
            future.exception()  # If this wait is interrupted, the next wait resumes it.
            self._learning = None
            self._count(future.result(), rows)

    def pause(self) -> None:
        self._wait()

    def get_state(self) -> Iterator[tuple[str, Array]]:
        yield from super().get_state()
        if self._restored is not None:
            yield from self._restored.items()
        elif not self._complete:
            yield from ((f"{_COPY}{i}", x.numpy()) for i, x in enumerate(self._copies.variables))

    def set_state(self, arrays: Mapping[str, Array]) -> None:
        super().set_state(arrays)
        self._restored = {name: arrays[name] for name in arrays if name.startswith(_COPY)}
