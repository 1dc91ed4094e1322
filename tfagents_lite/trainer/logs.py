"""Logs a run's metrics and pictures to its folder, TensorBoard and any trackers.

A metric from compiled code is added by `metrics.add` or in a `Loss`. One from Python goes in `log`,
and its name in `names`, so that callbacks may monitor it.
"""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Mapping
from typing import Any

from tfagents_lite.core.errors import TrainingError, log
from tfagents_lite.core.secrets import shareable
from tfagents_lite.engine.evaluation import Evaluation
from tfagents_lite.envs.infos import SUCCESS_RATE
from tfagents_lite.monitoring import tracking
from tfagents_lite.runners.group import RunnerGroup
from tfagents_lite.trainer.recorder import Recorder
from tfagents_lite.trainer.validation import Validation

SECONDS_BETWEEN_PICTURES = 60


class Logs:
    """Writes a run's logged points, and keeps the time that it has trained for.

    Attributes:
        logged_step: The step of the latest logged point.
        points: The number of logged points, which Keras's callbacks see as epochs.
    """

    def __init__(self, runners: RunnerGroup, validation: Validation) -> None:
        self._runners, self._validation, self.tracking = runners, validation, tracking.Tracking()
        self.logged_step = self.points = 0
        self._seconds = 0.0
        self._since = self._pictured = time.monotonic()

    def get_state(self) -> dict[str, Any]:
        state = {"logged": self.logged_step, "epochs": self.points, "seconds": self.seconds}
        self._runners.settle()
        unlogged = [actor.parts.metrics.get_state() for actor in self._runners.actors]
        return state | ({"unlogged": unlogged} if any(unlogged) else {})

    def set_state(self, state: Mapping[str, Any]) -> None:
        self.logged_step = state.get("logged", self._runners.steps)
        self.points, self._seconds = state.get("epochs", 0), state.get("seconds", 0.0)
        for actor, samples in zip(self._runners.actors, state.get("unlogged", ()), strict=False):
            actor.parts.metrics.add_state(samples)

    @property
    def seconds(self) -> float:
        return round(self._seconds + time.monotonic() - self._since, 3)

    def start_clock(self) -> None:
        self._since = time.monotonic()

    def stop_clock(self) -> None:
        self._seconds, self._since = self.seconds, time.monotonic()

    def start_trackers(self, recorder: Recorder | None) -> None:
        job, parts = self._runners.job, self._runners.parts
        if parts.replicas.chief and tracking.wanted(job.config):
            settings = shareable(job.settings() | parts.resolved)
            self.tracking.begin(job.config, settings, recorder.folder if recorder else None)

    def names(self) -> list[str]:
        """Returns the names of the metrics that may be logged, apart from those in `info`."""
        job = self._runners.job
        seats, has_goals = job.spaces.seats, job.spaces.has_goals
        # In eager mode nothing is traced beforehand, so only the usual names are known.
        names = ["episode/return", "episode/length", "loss/total"]
        if not job.config.eager:
            names = list(self._runners.parts.metrics.names())
        if self._validation.source:
            blank = Evaluation((0,), (0,), wins=seats, success_rate=has_goals or None)
            compared = blank if job.config.baseline else None
            names += dataclasses.replace(
                blank, cost_limit=job.config.limits, baseline=compared
            ).metrics()
        if has_goals:
            names.append(SUCCESS_RATE)
        return [*names, "updates", "seconds", "speed/steps_per_second"]

    def log(
        self, evaluated: Mapping[str, float], speed: float, recorder: Recorder | None
    ) -> dict[str, float]:
        """Logs the means of all metrics since the last point, and returns them."""
        runners = self._runners
        row = runners.drain_metrics() | dict(evaluated)
        row |= {"updates": runners.updates, "seconds": self.seconds}
        if speed:
            row["speed/steps_per_second"] = speed
        self.logged_step, self.points = runners.steps, self.points + 1
        self.tracking.log(runners.steps, row)
        if recorder and recorder.summaries:
            recorder.summaries.scalars(runners.steps, row)
            if ("eval/return" in row or not self._validation.evaluator) and self.pictures_are_due():
                self.draw(recorder)
        return row

    def pictures_are_due(self) -> bool:
        return time.monotonic() > self._pictured + SECONDS_BETWEEN_PICTURES

    def draw(self, recorder: Recorder) -> None:
        """Logs the algorithm's pictures, and an animation of the latest watched episode."""
        if not (summaries := recorder.summaries):
            return
        steps, validation = self._runners.steps, self._validation
        try:
            summaries.pictures(steps, self._runners.summaries())
            frames, validation.frames = validation.frames, []
            if frames and validation.source:
                summaries.animation(steps, frames, validation.source.fps)
        except (TrainingError, ValueError, TypeError) as error:
            log.warning("No animation was drawn: %s", error)
        self._pictured = time.monotonic()
