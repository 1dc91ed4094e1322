"""The training loop. The commands, `train`, `training` and `Agent.fit` all run this one."""

from __future__ import annotations

import contextlib
import math
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

from tfagents_lite.core.config import PrefillConfig
from tfagents_lite.core.errors import OFFLINE, Aborted, UsageError, log
from tfagents_lite.core.progress import Progress, TrainerCallback
from tfagents_lite.distribute.signals import Hung, Interrupted, StopRequest
from tfagents_lite.distribute.strategies import anyone, wait_for_all
from tfagents_lite.engine.algorithm import Algorithm
from tfagents_lite.envs import instances
from tfagents_lite.envs.source import EnvSource
from tfagents_lite.networks import parameter_count
from tfagents_lite.runners.prefill import prefill
from tfagents_lite.saving.folder import RunFolder
from tfagents_lite.settings import sources
from tfagents_lite.settings.resolving import Resolved
from tfagents_lite.trainer.health import Health
from tfagents_lite.trainer.logs import Logs
from tfagents_lite.trainer.pace import Pacer
from tfagents_lite.trainer.plan import Plan, is_due, next_due
from tfagents_lite.trainer.preparing import build_runners, prepare
from tfagents_lite.trainer.recorder import Recorder
from tfagents_lite.trainer.saver import Saver
from tfagents_lite.trainer.validation import Validation


class Trainer:
    """Builds a run or restores it, and trains it with its logs, evaluations and checkpoints.

    Args:
        folder: The run folder to write to and resume from, if any.
        agent: An existing `Agent` object to build the algorithm in. By default a new one is made.
        origin: Another run to continue from, which is left unchanged.
    """

    def __init__(
        self,
        resolved: Resolved,
        folder: RunFolder | None = None,
        agent: Algorithm | None = None,
        origin: RunFolder | None = None,
    ) -> None:
        self.job, self._replicas = job, replicas = prepare(resolved.job)
        self.known_source, self.stop = resolved.source, StopRequest(job.config.env)
        if self.known_source and replicas.chief:
            self.known_source.announce()
        self.runners = runners = build_runners(job, replicas, resolved.weights, agent)
        if runners.parts.torsos and replicas.chief:
            outputs = 0 if job.spaces.players else parameter_count(job.spaces.actions)
            runners.parts.torsos.announce(outputs)
        self.recorder = Recorder(folder, runners) if folder else None
        self.plan, self._pacer = Plan(runners, resolved), Pacer(runners)
        self.validation, self._health = Validation(runners), Health(runners)
        self.logs, self._latest = Logs(runners, self.validation), dict[str, float]()
        self.is_running = False
        self._restore(origin)
        self._resuming = bool(self.recorder and self.recorder.saved_step > 0)

    # ---- The loop

    def fit(self, until: int, callbacks: Sequence[TrainerCallback] = ()) -> None:
        """Trains up to step `until`. With a run folder, it ends with a checkpoint and an export."""
        with self.running():
            for callback in callbacks:
                callback.on_start(until)
            while self.should_continue(until, any(x.stop_training for x in callbacks)):
                for callback in callbacks:
                    callback.on_stretch_begin()
                progress = self.train_stretch(until)
                for callback in callbacks:
                    callback.on_progress(progress)
            for callback in callbacks:
                callback.on_end()

    def train_stretch(self, until: int) -> Progress:
        """Trains for about half a second, and then evaluates, logs and saves if that is due."""
        config, runners = self.job.config, self.runners
        eval_period = config.eval_period if self.validation.source else None
        events = next_due(runners.steps, config.log_every, config.checkpoint_every, eval_period)
        runners.curiosity.judge()
        if runners.curiosity.due and runners.curiosity.due > runners.steps:
            events.append(runners.curiosity.due)
        if not self.validation.source:
            self.validation.note_unevaluated_training()
        elif eval_period and self._replicas.chief and runners.first.unroller.start_compiling():
            self.validation.prepare(bool(self.recorder))  # While XLA compiles.
        self._pacer.train(min([until, *events]), self.stop.made, self.source)

        ended, row = runners.steps >= until, {}
        if ended:
            self.finalize_weights()
        if ended or self.validation.is_due():
            row = self._evaluate(final=ended)
        saving = self._checkpoint_is_due()
        if row or saving or ended or self._log_is_due():
            row = self._log(row)
        if saving:
            self._checkpoint()
        self._latest |= runners.metrics() | row
        returns = self._latest.get("episode/return"), self._latest.get("eval/return")
        speed = self._pacer.recent_speed
        return Progress(runners.steps, until, runners.updates, speed, *returns, row)

    def should_continue(self, until: int, asked_to_end: bool = False) -> bool:
        """Whether all workers agree to train on. After a signal, it saves and raises instead."""
        if self.runners.steps >= until:
            return False
        if anyone(self._replicas, asked_to_end or self.validation.reached_target()):
            return False
        if anyone(self._replicas, self.stop.made()):
            self._interrupt()
        return True

    # ---- Before and after the loop

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Holds the folder, the envs and the stop signals. Leaving it normally finishes the run."""
        self.validation.source = self.plan.evaluation_source(source := self.source)
        self.logs.start_clock()
        on_cluster = source.on_cluster(inner=bool(self.runners.first.env))
        with self.stop, self._claimed(), on_cluster, self.runners.connected(source):
            try:
                self.is_running = True
                self._begin()
                yield
                self._finish()
                export = self.recorder.final_export() if self.recorder else None
                self.logs.tracking.end(export=export)
            except Hung:
                if self._replicas.workers > 1:  # Other workers are not at a step that can be saved.
                    raise
                with contextlib.closing(self):
                    self._interrupt()
            finally:
                self.is_running = False
                self.logs.tracking.end(sys.exception())
                self.logs.stop_clock()
            wait_for_all(self._replicas)  # A worker that left before the export would seem lost.

    def _begin(self) -> None:
        self.prefill()
        self._first_step = self.runners.steps
        if self.job.config.stop_at_return is not None and self._replicas.chief:
            with contextlib.suppress(Aborted):  # The loop notices the request too.
                self.validation.update_best(self.recorder, self.stop.made)
        if self.recorder:
            self._open_folder(self.recorder)
        self.logs.start_trackers(self.recorder)
        if self.validation.is_due() and (row := self._evaluate()):
            self._log(row)  # A signal cut this evaluation short.

    def _open_folder(self, recorder: Recorder) -> None:
        config, steps, path = self.job.config, self.runners.steps, recorder.folder.path
        complete = steps >= config.total_steps or self.validation.reached_target()
        if self._replicas.chief and complete and recorder.is_finished():
            log.warning(
                "%s finished at step %s and stays as it is. A larger --total_steps continues it.",
                path,
                f"{steps:,}",
            )
        else:
            recorder.open_logs(self._wrappers)
            if self._resuming and self._replicas.chief:
                log.info("Resuming %s from step %s.", path, f"{steps:,}")
        self._resuming = False
        if recorder.saved_step < 0 and config.checkpoint_every:
            self._checkpoint()

    def prefill(self) -> None:
        config, replay = self.job.config, self.runners.parts.replay
        if isinstance(config, PrefillConfig) and config.prefill and replay and replay.written == 0:
            prefill(self.runners, config.prefill)

    def finalize_weights(self) -> None:
        """Lets an optimizer that averages the weights put the averages in their place."""
        for optimizer in self.runners.parts.optimizers:
            optimizer.finalize()
        self.runners.refresh()

    def _finish(self) -> None:
        runners, recorder = self.runners, self.recorder
        trained = runners.steps > self._first_step
        if trained and not runners.updates and runners.parts.optimizers and self._replicas.chief:
            log.warning(
                "Training ended during warm-up, so nothing was learned. Lower --warmup_steps."
            )
        if trained:
            self.finalize_weights()
        if not recorder:
            return
        unevaluated = self.validation.evaluated_step != runners.steps and runners.steps > 0
        row = self._evaluate(final=True) if unevaluated else {}
        if row or self.logs.logged_step != runners.steps:
            self._log(row)
        if trained:
            self.logs.draw(recorder)
        if trained or unevaluated or recorder.saved_step != runners.steps:
            self._checkpoint()
        if self._replicas.chief and not recorder.is_finished():
            recorder.finish(self._summary(recorder))

    def _summary(self, recorder: Recorder) -> dict[str, Any]:
        try:  # Other workers have left the loop, and could not stop with the chief.
            stop = self.stop.made if self._replicas.workers == 1 else lambda: False
            score, review = self.validation.final_result(recorder, stop)
        except Aborted:
            self._interrupt()
        best = self.validation.best
        if best and best.samples and score is not None:
            log.info("Sampled actions scored higher than greedy ones, so the export samples.")
        if review:
            review.write(recorder.folder, self.runners.steps)
            if best and best.excess:
                log.warning(
                    "No weights that were evaluated kept the limit. The export has the nearest."
                )
        return {
            "steps": self.runners.steps,
            "updates": self.runners.updates,
            "seconds": self.logs.seconds,
            "steps_per_second": self._pacer.overall_speed,
            "eval_mean_return": score,
            "evaluation_steps": self.validation.steps,
            "resumed_from_step": self._first_step,
        } | (review.summary() if review else {})

    def _interrupt(self) -> NoReturn:
        steps, recorder = self.runners.steps, self.recorder
        message = f"Stopped at step {steps:,}. Another fit() goes on from there."
        if recorder:
            if recorder.saved_step != steps or self.runners.pending_steps:
                self._checkpoint()
            message = (
                f"Stopped, and saved at step {steps:,} in {recorder.folder.path}. The same command "
                "resumes it."
            )
        raise Interrupted(message, self.stop.number or signal.SIGTERM)

    @property
    def source(self) -> EnvSource:
        """The source of the training envs. A loaded run makes its own only when it needs them."""
        config = self.job.config
        if config.env == instances.SPACES_ONLY:
            raise UsageError(
                "This agent has no env. Teach it by act() and observe(), give evaluate() one, or "
                f"save it and load it with one. {OFFLINE}"
            )
        if self.known_source is None:
            self.known_source = sources.another(config, self.job.spaces, "this agent")
        return self.known_source

    def close(self) -> None:
        """Closes envs and files, which are reopened when needed. All other state is kept."""
        with contextlib.ExitStack() as stack:
            stack.callback(self.runners.close)
            stack.callback(self.logs.tracking.end, sys.exception())
            if self.recorder:
                stack.callback(self.recorder.close)
            self.validation.close()

    # ---- Evaluation and logs

    def _evaluate(self, final: bool = False) -> dict[str, float]:
        validation, result = self.validation, None
        if wanted := bool(self._replicas.chief and validation.source):
            watch = bool(self.recorder) and (final or self.logs.pictures_are_due())
            latest = self._latest | self.runners.metrics()
            trained = latest.get("episode/return", -math.inf) if final else None
            result = validation.evaluate(self.recorder, self.stop.made, watch, trained)
        if anyone(self._replicas, wanted and not result):
            self._interrupt()
        if final and result and (best := validation.best) and not self.job.config.limits:
            self._health.note_final(result, best.mean_return, best.step, bool(self.recorder))
        validation.evaluated_step, row = self.runners.steps, result.metrics() if result else {}
        if final and self._replicas.chief:
            self._health.note_end()
            row |= self.runners.algorithm._final_metrics(self.job)
        return row

    def _log_is_due(self) -> bool:
        return is_due(self.job.config.log_every, self.logs.logged_step, self.runners.steps)

    def _log(self, evaluated: Mapping[str, float]) -> dict[str, float]:
        row = self.logs.log(evaluated, self._pacer.recent_speed, self.recorder)
        self.validation.note_length(row.get("episode/length", 0.0))
        self._health.note(row)
        return row

    def record_steps_by_hand(self) -> None:
        """Logs and saves whatever is due, after steps that `act` and `observe` have taken."""
        self.runners.settle()
        saving = self._checkpoint_is_due()
        if saving or self._log_is_due():
            self.runners.check_numbers()
            with self._writing():
                self.logs.start_trackers(self.recorder)
                self._log({})
                if saving:
                    self._checkpoint()

    # ---- State

    def get_state(self) -> dict[str, Any]:
        """Returns the plain values that a checkpoint holds beside the runners' state."""
        owners = self.plan, self.logs, self.validation, self._health
        return {name: x for owner in owners for name, x in owner.get_state().items()}

    def _restore(self, origin: RunFolder | None) -> None:
        recorder, state = self.recorder, None
        if origin:
            state = Saver(origin, self.runners, read_only=True).restore()
        elif recorder:
            with recorder.claimed():
                state = recorder.restore()
                self.validation.best = recorder.saver.best()
        # The weights of a model that the user gave are only in a checkpoint.
        has_users_model = recorder and "network" in self.job.keras_objects.stored
        needed = origin or (recorder.folder if recorder and has_users_model else None)
        if needed and state is None and self._replicas.chief:
            raise UsageError(f"{needed.path} has no checkpoint. Start the run again.")
        for owner in (self.logs, self.validation, self._health):
            owner.set_state(state or {})
        self.plan.set_state(state or {}, new=not (origin or self.runners.steps))

    def _checkpoint_is_due(self) -> bool:
        period, recorder = self.job.config.checkpoint_every, self.recorder
        return bool(recorder and is_due(period, recorder.saved_step, self.runners.steps))

    def _checkpoint(self) -> None:
        assert self.recorder is not None
        self.runners.share_first_weights()
        self.recorder.save(self.get_state())

    def save_run(self, folder: RunFolder) -> None:
        """Writes the whole state into the run's own folder, or as a run in another."""
        if self.recorder and self.recorder.folder.is_same(folder):
            with self._writing():
                self._checkpoint()
                self.recorder.refresh_export()
        else:
            self.runners.share_first_weights()
            with (copy := Recorder(folder, self.runners)).claimed():
                copy.save_copy(self._wrappers, self.get_state())

    def attach_folder(self, folder: RunFolder) -> None:
        """Gives a run that has no folder one, for its logs and checkpoints from now on."""
        self.recorder, self.validation.best = Recorder(folder, self.runners), None
        self.plan.apply({"logdir": str(folder.path)})

    @property
    def _wrappers(self) -> Sequence[str]:
        return self.known_source.wrappers if self.known_source else []

    def _claimed(self) -> Any:
        return self.recorder.claimed() if self.recorder else contextlib.nullcontext()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """Locks the run's folder and opens its logs, for writing outside `running`."""
        with self._claimed():
            if self.recorder and not self.recorder.summaries:
                self.recorder.open_logs(self._wrappers)
            yield
