"""Divides training into stretches of about half a second, and times or profiles them."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable

from tfagents_lite.core.lazy import tf
from tfagents_lite.distribute.strategies import chiefs_number
from tfagents_lite.envs.source import EnvSource
from tfagents_lite.runners.group import RunnerGroup
from tfagents_lite.trainer.bottleneck import Bottleneck

SECONDS_PER_STRETCH = 0.5
PROFILED_UNROLLS = 3


class Pacer:
    """Runs the runners for one stretch at a time.

    Speed is measured over steady stretches. The first stretch includes compiling, and those before
    the first update are much quicker, so neither counts.

    Attributes:
        recent_speed: Steps per second, smoothed over a few seconds, or 0 if it is not yet known.
    """

    def __init__(self, runners: RunnerGroup) -> None:
        self._runners, self._replicas = runners, runners.parts.replicas
        self._unrolls, self.recent_speed = 1, 0.0
        self._all, self._steady = [0, 0.0], [0, 0.0]  # Steps and seconds.
        self._bottleneck, self._profile_due = Bottleneck(), runners.job.config.profile

    @property
    def overall_speed(self) -> float:
        """Steps per second over the steady stretches, or over all of them if none was steady."""
        steps, seconds = self._steady if self._steady[0] else self._all
        return steps / seconds if steps else 0.0

    def train(self, until: int, stop: Callable[[], bool], source: EnvSource) -> None:
        """Trains for one stretch, which ends early at step `until` or once `stop()` is true."""
        runners, replicas, config = self._runners, self._replicas, self._runners.job.config
        steps, learning = runners.steps, runners.updates > 0
        unrolls = int(chiefs_number(replicas, self._unrolls))
        # Workers must all finish the unroll that they are in.
        stop = stop if replicas.workers == 1 else lambda: False
        if self._profile_due and learning and self._all[0]:
            self._profile(until, stop)
            return
        start, in_env = time.perf_counter(), runners.first.env_seconds
        runners.run(unrolls, until, stop)
        seconds, steps = time.perf_counter() - start, runners.steps - steps
        self._measure(steps, seconds, learning)
        if learning and self.recent_speed and replicas.chief:
            own = steps // (config.actor_count * replicas.workers)
            self._bottleneck.note(own, seconds, runners.first.env_seconds - in_env, config, source)

    def _measure(self, steps: int, seconds: float, was_learning: bool) -> None:
        """Updates the speed, and chooses the number of unrolls in the next stretch."""
        config, learning = self._runners.job.config, self._runners.updates > 0
        steady = self._all[0] > 0 and was_learning == learning
        for tally in (self._all, self._steady) if steady and learning else (self._all,):
            tally[0] += steps
            tally[1] += seconds
        if not steady or not steps:
            self._unrolls, self.recent_speed = 1, 0.0
            return
        speed, weight = steps / seconds, min(seconds / 3, 1) if self.recent_speed else 1
        self.recent_speed += weight * (speed - self.recent_speed)
        per_unroll = 1 if config.offline else config.num_envs * config.unroll_length
        per_unroll *= self._replicas.workers
        fitting = int(SECONDS_PER_STRETCH * speed / per_unroll)
        self._unrolls = max(1, min(8 * self._unrolls, fitting))

    def _profile(self, until: int, stop: Callable[[], bool]) -> None:
        self._profile_due = False
        profiler, logdir = tf.profiler.experimental, self._runners.job.config.logdir
        with profiler.Profile(logdir) if self._replicas.chief else contextlib.nullcontext():
            for number in range(PROFILED_UNROLLS):
                if self._runners.steps < until:
                    with profiler.Trace("unroll", step_num=number, _r=1):
                        self._runners.run(1, until, stop)
