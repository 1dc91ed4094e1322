"""Calls the training loop repeatedly, and times or profiles each call."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable

from tfagents_lite.core.config import Config
from tfagents_lite.core.lazy import tf
from tfagents_lite.distribute.strategies import chiefs_number
from tfagents_lite.engine.bottleneck import Bottleneck
from tfagents_lite.engine.learner import Learner
from tfagents_lite.engine.pace import Pace
from tfagents_lite.envs.source import EnvSource

PROFILED_UNROLLS = 3


class Driver:
    def __init__(self, learner: Learner) -> None:
        self._learner, self._replicas = learner, learner.parts.replicas
        self.pace, self._bottleneck = Pace(), Bottleneck()
        self._profile_due = learner.parts.config.profile

    def advance(
        self,
        until: int,
        stop: Callable[[], bool],
        config: Config,
        source: EnvSource | None,
        compiled: bool,
    ) -> None:
        """Trains for about half a second. Nothing is profiled before the loop is `compiled`."""
        learner, replicas, pace = self._learner, self._replicas, self.pace
        steps, learning = learner.steps, learner.updates > 0
        unrolls = int(chiefs_number(replicas, pace.unrolls))
        # Workers must all finish the unroll that they are in.
        stop = stop if replicas.workers == 1 else lambda: False
        if self._profile_due and learning and compiled:
            self._profile_due = False
            self._profile(until, stop, config)
            return
        start, waited = time.perf_counter(), learner.actors[0].env_seconds
        learner.advance(unrolls, until, stop)
        seconds, taken = time.perf_counter() - start, learner.steps - steps
        per_unroll = config.num_envs * config.unroll_length * replicas.workers
        pace.note(taken, seconds, per_unroll, learning, learner.updates > 0)
        if source and learning and pace.recent and replicas.chief:
            own = taken // (config.actor_count * replicas.workers)
            waited = learner.actors[0].env_seconds - waited
            self._bottleneck.note(own, seconds, waited, config, source)

    def _profile(self, until: int, stop: Callable[[], bool], config: Config) -> None:
        profiler, chief = tf.profiler.experimental, self._replicas.chief
        with profiler.Profile(config.logdir) if chief else contextlib.nullcontext():
            for number in range(PROFILED_UNROLLS):
                if self._learner.steps < until:
                    with profiler.Trace("unroll", step_num=number, _r=1):
                        self._learner.advance(1, until, stop)
