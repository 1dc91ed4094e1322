"""Training from start to export: between calls of the loop it logs, evaluates and saves."""

from __future__ import annotations

import contextlib
import dataclasses
import signal
import sys
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any, NoReturn

from tfagents_lite.core.config import Config, PrefillConfig
from tfagents_lite.core.errors import Aborted, TrainingError, UsageError, log
from tfagents_lite.core.secrets import shareable
from tfagents_lite.core.types import Array, Progress
from tfagents_lite.distribute.replicas import Replicas
from tfagents_lite.distribute.signals import Hung, Interrupted, StopRequest
from tfagents_lite.distribute.strategies import anyone, chiefs_number
from tfagents_lite.engine.algorithm import Algorithm
from tfagents_lite.engine.driver import Driver
from tfagents_lite.engine.evaluation import Evaluation
from tfagents_lite.engine.health import Health
from tfagents_lite.engine.job import Job
from tfagents_lite.engine.prefill import prefill
from tfagents_lite.engine.preparing import build_learner
from tfagents_lite.engine.recorder import Recorder
from tfagents_lite.engine.saver import Saver
from tfagents_lite.engine.validation import Validation
from tfagents_lite.envs.infos import SUCCESS_RATE
from tfagents_lite.envs.source import EnvSource
from tfagents_lite.monitoring import tracking
from tfagents_lite.networks import parameter_count
from tfagents_lite.saving.folder import RunFolder

SECONDS_BETWEEN_PICTURES = 60


class Trainer:
    """Runs one learner, with its schedule of logs, evaluations and checkpoints.

    Args:
        folder: The run folder to write to and resume from, if any.
        origin: A run to continue from, which is left unchanged.

    Attributes:
        epochs: The number of logged points.
        extra_state: Saved with each checkpoint for whoever drives the trainer.
    """

    def __init__(
        self,
        job: Job,
        replicas: Replicas,
        folder: RunFolder | None,
        weights: Mapping[str, Array] | None = None,
        instance: Algorithm | None = None,
        origin: RunFolder | None = None,
    ) -> None:
        self.job, self._replicas, self._stop = job, replicas, StopRequest()
        self.learner = learner = build_learner(job, replicas, weights, instance)
        if learner.parts.torsos and replicas.chief:
            actions = job.spaces.actions
            learner.parts.torsos.announce(0 if job.spaces.players else parameter_count(actions))
        self.recorder = Recorder(folder, learner) if folder else None
        self.wrappers: Sequence[str] = []
        self._driver = Driver(learner)
        self._pace = self._driver.pace
        self._latest: dict[str, float] = {}
        self._next_due, self._tracking = 0, tracking.Tracking()
        best: tuple[int, float | None] = 0, None
        restored = Saver(origin, learner, read_only=True).restore() if origin else None
        if self.recorder and not origin:
            with self.recorder.claimed():
                restored = self.recorder.restore()
                best = self.recorder.saver.best()
        needed = origin or ("network" in job.keras_objects.stored and folder)
        if needed and restored is None and replicas.chief:
            raise UsageError(f"{needed.path} has no checkpoint. Start the run again.")
        state = restored or {}
        self.extra_state: dict[str, Any] = state.get("extra", {})
        self._validation = Validation(learner, state.get("evaluation"))
        self._validation.best_step, self._validation.best = best
        self.epochs: int = state.get("epochs", 0)
        self._health = Health(learner, state.get("health"))
        self._logged = state.get("logged", learner.steps)
        self._saved = -1 if restored is None or origin else learner.steps
        self._evaluated = int(chiefs_number(replicas, state.get("evaluated", -1)))
        self._passed_over = int(chiefs_number(replicas, state.get("passed_over", -1)))
        self._seconds, self._since = state.get("seconds", 0.0), time.monotonic()
        self._pictured, self._resuming = time.monotonic(), self._saved > 0
        self.replan(job.config)
        # A rate that a callback set holds until the options ask for another.
        option, by_hand = state.get("learning_rate", (None, None))
        if by_hand is not None and option == job.config.learning_rate:
            self.set_learning_rate(by_hand)

    def set_learning_rate(self, rate: float) -> None:
        for rule in self.learner.parts.optimizer_factory.followers:
            rule.set_learning_rate(rate)

    def state(self) -> dict[str, Any]:
        """Returns the trainer's own state, which a checkpoint holds beside the learner's."""
        rules = self.learner.parts.optimizer_factory.followers
        rate = self.job.config.learning_rate, rules[0].rate_set_by_hand() if rules else None
        counts = {"evaluated": self._evaluated, "logged": self._logged, "seconds": self._elapsed()}
        return counts | {
            "passed_over": self._passed_over,
            "epochs": self.epochs,
            "evaluation": self._validation.state,
            "learning_rate": rate,
            "extra": self.extra_state,
            "health": self._health.state,
        }

    def _elapsed(self) -> float:
        return round(self._seconds + time.monotonic() - self._since, 3)

    def replan(self, config: Config) -> None:
        """Changes options that the compiled loop does not depend on."""
        self.job = dataclasses.replace(self.job, config=config)
        self.learner.parts.clock.set_total_steps(config.total_steps)
        if "warmup_steps" not in self.job.given:
            self.learner.fit_warmup_into(config.total_steps)

    def write_to(self, folder: RunFolder) -> None:
        self.recorder, self._saved = Recorder(folder, self.learner), -1
        self._validation.best = None

    def _claimed(self) -> Any:
        return self.recorder.claimed() if self.recorder else contextlib.nullcontext()

    @contextlib.contextmanager
    def running(
        self, until: int, source: EnvSource, eval_source: EnvSource | None, stop: StopRequest
    ) -> Iterator[Generator[Progress, None, None]]:
        """Gives a generator that trains up to step `until`. Exiting finishes the run."""
        self._stop, self._since, self.wrappers = stop, time.monotonic(), source.wrappers
        self._validation.training_source = source
        self._validation.source = eval_source if self.job.config.eval_episodes else None
        with self._claimed(), self.learner.connected(source):
            try:
                self._begin()
                self._track()
                with contextlib.closing(self._run(until)) as reports:
                    yield reports
                self._finish()
                self._tracking.end(export=self.recorder.final_export() if self.recorder else None)
            except Hung:
                if self._replicas.workers > 1:  # Other workers are not at a step that can be saved.
                    raise
                with contextlib.closing(self):
                    self._interrupt()
            finally:
                self._tracking.end(sys.exception())
                self._seconds, self._since = self._elapsed(), time.monotonic()
        anyone(self._replicas, False)  # A worker that left before the export would count as lost.

    def _begin(self) -> None:
        learner, config, recorder = self.learner, self.job.config, self.recorder
        self.prefill()
        self._resumed_from = learner.steps
        if config.stop_at_return is not None and self._replicas.chief:
            with contextlib.suppress(Aborted):  # The loop notices the request too.
                self._validation.update_best(self.job, recorder, self._stop.made)
        if not recorder:
            return
        complete = learner.steps >= config.total_steps or self._good_enough()
        if self._replicas.chief and complete and recorder.is_finished():
            log.warning(
                "%s finished at step %s and stays as it is. A larger --total_steps continues it.",
                recorder.folder.path,
                f"{learner.steps:,}",
            )
        else:
            recorder.open_logs(self.job, self.wrappers)
            if self._resuming and self._replicas.chief:
                log.info("Resuming %s from step %s.", recorder.folder.path, f"{learner.steps:,}")
        self._resuming = False
        if self._saved < 0 and config.checkpoint_every:
            self.save()

    def _track(self) -> None:
        if self._replicas.chief and tracking.wanted(self.job.config):
            settings = self.job.settings() | self.learner.parts.resolved
            folder = self.recorder.folder if self.recorder else None
            self._tracking.begin(self.job.config, shareable(settings), folder)

    def prefill(self) -> None:
        config, replay = self.job.config, self.learner.parts.replay
        if isinstance(config, PrefillConfig) and config.prefill and replay and replay.written == 0:
            prefill(self.learner, config.prefill)

    def _run(self, total: int) -> Generator[Progress, None, None]:
        config, learner = self.job.config, self.learner
        periods = [
            config.log_every,
            config.checkpoint_every,
            self._validation.source and config.eval_period,
        ]
        if self._evaluation_is_due() and (row := self._evaluate()):
            self._log(row)  # A signal cut this evaluation short.
        leaving = False
        while learner.steps < total and not anyone(self._replicas, leaving or self._good_enough()):
            if anyone(self._replicas, self._stop.made()):
                self._interrupt()
            steps = learner.steps
            until = min([total, *((steps // p + 1) * p for p in periods if p)])
            source, compiled = self._validation.training_source, steps > self._resumed_from
            if not self._validation.source:
                self._validation.note_unevaluated_training()
            self._driver.advance(until, self._stop.made, self.job.config, source, compiled)
            ended, row = learner.steps >= total, {}
            if ended:
                self.finalize_weights()
            if ended or self._evaluation_is_due():
                row = self._evaluate(final=ended)
            saving = self._due(config.checkpoint_every, self._saved) and self.recorder
            if row or saving or ended or self._due(config.log_every, self._logged):
                row = self._log(row)
            if saving:
                self.save()
            self._latest |= learner.metrics() | row
            returns = self._latest.get("episode/return"), self._latest.get("eval/return")
            try:
                yield Progress(
                    learner.steps, total, learner.updates, self._pace.recent, *returns, row
                )
            except GeneratorExit:  # The other workers must be told to stop too.
                leaving = True

    def keep_up(self, steps: int) -> None:
        """Logs and saves whatever is due at `steps`, when training by `act` and `observe`."""
        self._validation.note_unevaluated_training()
        if steps < self._next_due:
            return
        config = self.job.config
        self.learner.settle()
        periods = config.log_every, config.checkpoint_every
        self._next_due = min(((steps // p + 1) * p for p in periods if p), default=steps)
        saving = self.recorder and self._due(config.checkpoint_every, self._saved)
        if saving or self._due(config.log_every, self._logged):
            self.learner.check_numbers()
            with self.writing():
                self._track()
                self._log({})
                if saving:
                    self.save()

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Locks the run's folder and opens its logs, for writing outside `running`."""
        with self._claimed():
            if self.recorder and not self.recorder.summaries:
                self.recorder.open_logs(self.job, self.wrappers)
            yield

    def _due(self, period: int | None, last: int) -> bool:
        return self.learner.steps // period > max(last, 0) // period if period else False

    def _evaluation_is_due(self) -> bool:
        """Whether to evaluate now. An evaluation that would exceed the step budget is skipped."""
        config = self.job.config
        if not self._due(config.eval_period, max(self._evaluated, self._passed_over)):
            return False
        if chiefs_number(self._replicas, self._validation.can_afford(config)):
            return True
        self._passed_over = self.learner.steps
        return False

    def finalize_weights(self) -> None:
        for optimizer in self.learner.parts.optimizers:
            optimizer.finalize()
        self.learner.refresh()

    def _good_enough(self) -> bool:
        return self._validation.reached(self.job.config.stop_at_return)

    def _evaluate(self, final: bool = False) -> dict[str, float]:
        validation, result = self._validation, None
        if wanted := bool(self._replicas.chief and validation.source):
            watch = bool(self.recorder) and (final or self._pictures_are_due())
            result = validation.evaluate(self.job, self.recorder, self._stop.made, watch)
        if anyone(self._replicas, wanted and not result):
            self._interrupt()
        if final and result and validation.best is not None:
            kept = bool(self.recorder)
            self._health.note_final(result, validation.best, validation.best_step, kept)
        self._evaluated = self.learner.steps
        last = final and self._replicas.chief
        more = self.learner.algorithm._final_metrics(self.job) if last else {}
        return (result.metrics() if result else {}) | more

    def logged_names(self) -> list[str]:
        """Returns the metric names that `running` may log, apart from those in the env's `info`."""
        spaces = self.job.spaces
        example = Evaluation((0,), (0,), wins=spaces.seats, success_rate=spaces.has_goals or None)
        evaluated = list(example.metrics()) if self._validation.source else []
        evaluated += [SUCCESS_RATE] * spaces.has_goals
        timed = ["updates", "seconds", "speed/steps_per_second"]
        usual = ["episode/return", "episode/length", "loss/total"]  # All that eager mode foresees.
        traced = self.learner.parts.metrics.names()
        return [*(usual if self.job.config.eager else traced), *evaluated, *timed]

    def _log(self, row: Mapping[str, float]) -> dict[str, float]:
        learner = self.learner
        row = learner.drain_metrics() | dict(row)
        row |= {"updates": learner.updates, "seconds": self._elapsed()}
        if self._pace.recent:
            row["speed/steps_per_second"] = self._pace.recent
        self._logged, self.epochs = learner.steps, self.epochs + 1
        self._validation.note_length(row.get("episode/length", 0.0))
        self._health.note(row, self.job.config)
        self._tracking.log(learner.steps, row)
        if self.recorder and self.recorder.summaries:
            self.recorder.summaries.scalars(learner.steps, row)
            drawing = "eval/return" in row or not self._validation.evaluator
            if drawing and self._pictures_are_due():
                self._draw()
        return row

    def _pictures_are_due(self) -> bool:
        return time.monotonic() > self._pictured + SECONDS_BETWEEN_PICTURES

    def _draw(self) -> None:
        if not (self.recorder and (summaries := self.recorder.summaries)):
            return
        steps, validation = self.learner.steps, self._validation
        try:
            summaries.pictures(steps, self.learner.summaries())
            frames, validation.frames = validation.frames, []
            if frames and validation.source:
                summaries.animation(steps, frames, validation.source.fps)
        except (TrainingError, ValueError, TypeError) as error:
            log.warning("No animation was drawn: %s", error)
        self._pictured = time.monotonic()

    def save(self) -> None:
        if self.recorder:
            self.learner.adopt()
            self.recorder.save(self.state())
            self._saved = self.learner.steps

    def _interrupt(self) -> NoReturn:
        if self._saved != self.learner.steps or self.learner.pending_steps:
            self.save()
        message = f"Stopped at step {self.learner.steps:,}. Another fit() goes on from there."
        if self.recorder:
            message = (
                f"Stopped, and saved at step {self.learner.steps:,} in "
                f"{self.recorder.folder.path}. The same command resumes it."
            )
        raise Interrupted(message, self._stop.number or signal.SIGTERM)

    def _finish(self) -> None:
        learner, recorder = self.learner, self.recorder
        trained = learner.steps > self._resumed_from
        if trained and not learner.updates and learner.parts.optimizers and self._replicas.chief:
            log.warning(
                "Training ended during warm-up, so nothing was learned. Lower --warmup_steps."
            )
        if trained:
            self.finalize_weights()
        if not recorder:
            return
        unevaluated = self._evaluated != learner.steps and learner.steps > 0
        row = self._evaluate(final=True) if unevaluated else {}
        if row or self._logged != learner.steps:
            self._log(row)
        if trained:
            self._draw()
        if trained or unevaluated or self._saved != learner.steps:
            self.save()
        if not self._replicas.chief or recorder.is_finished():
            return
        try:  # Other workers have left the loop, and could not stop with the chief.
            stop = self._stop.made if self._replicas.workers == 1 else lambda: False
            score = self._validation.reported_score(self.job, recorder, stop)
        except Aborted:
            self._interrupt()
        summary = {
            "steps": learner.steps,
            "updates": learner.updates,
            "seconds": self._elapsed(),
            "steps_per_second": self._pace.overall,
            "eval_mean_return": score,
            "evaluation_steps": self._validation.steps,
            "resumed_from_step": self._resumed_from,
        }
        recorder.finish(self.job, summary)

    def close(self) -> None:
        """Closes envs and files, which are reopened when needed. All other state is kept."""
        with contextlib.ExitStack() as stack:
            stack.callback(self.learner.close)
            stack.callback(self._tracking.end, sys.exception())
            if self.recorder:
                stack.callback(self.recorder.close)
            self._validation.close()
