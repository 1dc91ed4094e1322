"""A run from start to export: between calls of the loop it logs, evaluates and saves."""

from __future__ import annotations

import contextlib
import dataclasses
import signal
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any

from tfagents_lite.core.config import PrefillConfig
from tfagents_lite.core.errors import Aborted, TrainingError, log
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Array
from tfagents_lite.distribute import strategies
from tfagents_lite.distribute.signals import Interrupted, StopRequest
from tfagents_lite.distribute.strategies import anyone, chiefs_number
from tfagents_lite.engine.evaluation import Evaluator
from tfagents_lite.engine.job import Job
from tfagents_lite.engine.learner import Learner
from tfagents_lite.engine.pace import Pace
from tfagents_lite.engine.prefill import prefill
from tfagents_lite.engine.saver import Saver
from tfagents_lite.envs.source import EnvSource
from tfagents_lite.monitoring.progress import Progress
from tfagents_lite.monitoring.summaries import Summaries
from tfagents_lite.ops.keys import derive_seed
from tfagents_lite.saving import files
from tfagents_lite.saving.folder import RunFolder
from tfagents_lite.serving import saved_model as export
from tfagents_lite.serving.signatures import Served

SECONDS_BETWEEN_PICTURES = 60
ANIMATION_FRAMES = 150
PROFILED_UNROLLS = 3


def train(
    job: Job,
    source: EnvSource,
    weights: Mapping[str, Array] | None = None,
    until: int | None = None,
) -> Generator[Progress, None, None]:
    """Trains up to step `until`, by default the total. Closing the generator ends the run there."""
    folder = RunFolder(job.config.logdir)
    with contextlib.ExitStack() as stack:
        if strategies.place(job.config)[0] == 0:
            stack.enter_context(folder.claimed())
        config = dataclasses.replace(job.config, threads=strategies.prepare_process(job.config))
        running, wanted = config.threads or 0, job.config.threads or 0
        if running < wanted or (running != wanted and folder.config.exists()):
            log.warning(
                "TensorFlow already runs with %d threads per op; using %d needs a new process.",
                running,
                wanted,
            )
        replicas = strategies.make_replicas(config)
        job = dataclasses.replace(job, config=strategies.agreed(config, replicas))
        stop = stack.enter_context(StopRequest())  # After the strategy, which takes SIGTERM.
        if replicas.chief:
            source.announce()
        learner = stack.enter_context(contextlib.closing(Learner(job, source, replicas, weights)))
        with _disk_errors(folder):
            trainer = _Trainer(job, source, folder, learner, stop, stack)
            with contextlib.suppress(GeneratorExit):
                yield from trainer.run(config.total_steps if until is None else until)
            trainer.finish()
        anyone(replicas, False)  # A worker that left before the chief's export would count as lost.


@contextlib.contextmanager
def _disk_errors(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except (OSError, tf.errors.OpError) as error:
        if not isinstance(error, OSError) and str(folder.path) not in str(error):
            raise
        cause = str(error).rpartition("; ")[2].partition(" [Op:")[0][-200:]
        raise TrainingError(
            f"Cannot write to {folder.path} ({cause}). Earlier checkpoints are intact: "
            "make room, then run the same command to resume."
        ) from None


class _Trainer:
    def __init__(
        self,
        job: Job,
        source: EnvSource,
        folder: RunFolder,
        learner: Learner,
        stop: StopRequest,
        stack: contextlib.ExitStack,
    ) -> None:
        self._job, self._config, self._source = job, job.config, source
        self._folder, self._learner, self._stop, self._stack = folder, learner, stop, stack
        self._replicas = learner.context.replicas
        self._saver, self._pace = Saver(folder, learner), Pace()
        self._served = Served(learner.policy, learner.context)
        self._evaluator: Evaluator | None = None
        self._latest: dict[str, float] = {}
        self._profile_due = self._config.profile

        restored = self._saver.restore()
        state, ring = restored or {}, learner.context.ring
        empty = ring is not None and ring.written == 0
        if isinstance(self._config, PrefillConfig) and self._config.prefill and empty:
            prefill(learner, self._config.prefill)
        self._resumed_from, self._logged = learner.steps, state.get("logged", learner.steps)
        self._saved = -1 if restored is None else learner.steps
        self._evaluated = int(chiefs_number(self._replicas, state.get("evaluated", -1)))
        self._pictured = time.monotonic()
        self._started = time.monotonic() - state.get("seconds", 0.0)
        self._best_step, self._best = self._saver.best()
        self._summaries = None
        complete = learner.steps >= self._config.total_steps or self._good_enough()
        if self._replicas.chief and complete and self._already_finished():
            log.warning(
                "%s finished at step %s and stays as it is. A larger --total_steps continues it.",
                folder.path,
                f"{learner.steps:,}",
            )
        elif self._replicas.chief:
            self._summaries = self._open_logs(state.get("logs", {}))
            if learner.steps:
                log.info("Resuming %s from step %s.", folder.path, f"{learner.steps:,}")
        if restored is None and self._config.checkpoint_every:
            self._save()

    def _open_logs(self, sizes: Mapping[str, int]) -> Summaries:
        folder = self._folder
        folder.clear_partial_writes()
        folder.rewind_logs(sizes)
        settings = folder.write_config(
            self._job, self._learner.context.resolved, self._source.wrappers
        )
        summaries = self._stack.enter_context(contextlib.closing(Summaries(folder)))
        summaries.settings(self._learner.steps, settings)
        if not sizes:
            summaries.graph(next(iter(self._served.by_player().values())).concrete())
        return summaries

    def run(self, total: int) -> Iterator[Progress]:
        config, learner = self._config, self._learner
        periods = [
            config.log_every,
            config.checkpoint_every,
            config.eval_episodes and config.eval_every,
        ]
        if self._due(config.eval_every, self._evaluated) and (row := self._evaluate()):
            self._log(row)  # A signal cut this evaluation short.
        leaving = False
        while learner.steps < total and not anyone(self._replicas, leaving or self._good_enough()):
            if anyone(self._replicas, self._stop.made()):
                self._interrupt()
            steps = learner.steps
            self._advance(min([total, *((steps // p + 1) * p for p in periods if p)]))
            ended, row = learner.steps >= total, {}
            if self._due(config.eval_every, self._evaluated) or ended:
                row = self._evaluate()
            saving = self._due(config.checkpoint_every, self._saved)
            if row or saving or ended or self._due(config.log_every, self._logged):
                row = self._log(row)
            if saving:
                self._save()
            self._latest |= learner.metrics() | row
            returns = self._latest.get("episode/return"), self._latest.get("eval/return")
            try:
                yield Progress(
                    learner.steps, total, learner.updates, self._pace.recent, *returns, row
                )
            except GeneratorExit:  # The other workers must hear of it.
                leaving = True

    def _due(self, period: int | None, last: int) -> bool:
        return self._learner.steps // period > max(last, 0) // period if period else False

    def _good_enough(self) -> bool:
        """After a kill the best may be from past the checkpoint, and has to be reached again."""
        target, best = self._config.stop_at_return, self._best
        if target is None or best is None:
            return False
        return best >= target and self._best_step <= self._learner.steps

    def _advance(self, until: int) -> None:
        learner, config = self._learner, self._config
        steps, learning = learner.steps, learner.updates > 0
        unrolls = int(chiefs_number(self._replicas, self._pace.unrolls))
        # Workers must all finish the unroll that they are in.
        impatient = self._stop.overdue if self._replicas.workers == 1 else lambda: False
        if self._profile_due and learning and steps > self._resumed_from:
            self._profile_due = False
            self._profile(until, impatient)
            return
        start = time.perf_counter()
        learner.advance(unrolls, until, impatient)
        per_unroll = config.num_envs * config.unroll_length * self._replicas.workers
        seconds = time.perf_counter() - start
        self._pace.note(learner.steps - steps, seconds, per_unroll, learning, learner.updates > 0)

    def _profile(self, until: int, impatient: Callable[[], bool]) -> None:
        profiler, chief = tf.profiler.experimental, self._replicas.chief
        with profiler.Profile(str(self._folder.path)) if chief else contextlib.nullcontext():
            for number in range(PROFILED_UNROLLS):
                if self._learner.steps < until:
                    with profiler.Trace("unroll", step_num=number, _r=1):
                        self._learner.advance(1, until, impatient)

    def _evaluate(self) -> dict[str, float]:
        """Evaluates on the chief, and keeps the weights if none have done better."""
        config, steps, row = self._config, self._learner.steps, {}
        if config.eval_episodes and self._replicas.chief:
            if self._evaluator is None:
                served, episodes, cap = self._served, config.eval_episodes, config.eval_max_steps
                self._evaluator = Evaluator(
                    served, served.state_size, self._source, episodes, cap, render=True
                )
                self._stack.callback(self._evaluator.close)
            try:
                result = self._evaluator(derive_seed(config.seed, steps), stop=self._stop.made)
                row = {"eval/return": result.mean_return, "eval/length": result.mean_length}
            except Aborted:
                pass
            if row and (self._best is None or result.mean_return >= self._best):
                self._saver.save_best(result.mean_return)
                self._best_step, self._best = steps, result.mean_return
        if anyone(self._replicas, bool(config.eval_episodes and self._replicas.chief and not row)):
            self._interrupt()
        self._evaluated = steps
        return row

    def _log(self, row: Mapping[str, float]) -> dict[str, float]:
        learner = self._learner
        row = learner.drain_metrics() | dict(row)
        row |= {"updates": learner.updates, "seconds": round(time.monotonic() - self._started, 3)}
        if self._pace.recent:
            row["speed/steps_per_second"] = self._pace.recent
        self._logged = learner.steps
        if self._summaries:
            self._summaries.scalars(learner.steps, row)
            drawing = "eval/return" in row or not self._config.eval_episodes
            if drawing and time.monotonic() > self._pictured + SECONDS_BETWEEN_PICTURES:
                self._draw(self._summaries)
        return row

    def _draw(self, summaries: Summaries) -> None:
        steps = self._learner.steps
        try:
            summaries.pictures(steps, self._learner.pictures())
            seed = self._config.seed % 2**31
            if self._evaluator and (frames := self._evaluator.film(seed, ANIMATION_FRAMES)):
                summaries.animation(steps, frames, self._source.fps)
        except (TrainingError, ValueError, TypeError) as error:
            log.warning("No animation was drawn: %s", error)
        self._pictured = time.monotonic()

    def _save(self) -> None:
        logs = self._folder.log_sizes() if self._replicas.chief else {}
        seconds = time.monotonic() - self._started
        self._saver.save(
            {"evaluated": self._evaluated, "logged": self._logged, "seconds": seconds, "logs": logs}
        )
        self._saved = self._learner.steps

    def _interrupt(self) -> None:
        if self._saved != self._learner.steps:
            self._save()
        raise Interrupted(
            f"Stopped, and saved at step {self._learner.steps:,} in {self._folder.path}. "
            "The same command resumes it.",
            self._stop.number or signal.SIGTERM,
        )

    def finish(self) -> None:
        learner, folder = self._learner, self._folder
        trained = learner.steps > self._resumed_from
        unevaluated = self._evaluated != learner.steps and learner.steps > 0
        row = self._evaluate() if unevaluated else {}
        if self._logged != learner.steps:
            self._log(row)
        if self._summaries and trained:
            self._draw(self._summaries)
        if trained or unevaluated or self._saved != learner.steps:
            self._save()
        if not self._replicas.chief or self._already_finished():
            return
        if trained and not learner.updates:
            log.warning(
                "The run ended during warm-up, so nothing was learned. Raise --total_steps."
            )
        which = "latest" if self._best is None or not self._config.eval_episodes else "best"
        path = export.write(self._job, folder, which, folder.exports)
        summary: dict[str, Any] = {
            "steps": learner.steps,
            "updates": learner.updates,
            "seconds": round(time.monotonic() - self._started, 3),
            "steps_per_second": self._pace.overall,
            "eval_mean_return": self._best if which == "best" else None,
            "resumed_from_step": self._resumed_from,
            "export": str(path.relative_to(folder.path)),
            "exported_weights": which,
        }
        files.write_json(folder.summary, summary)

    def _already_finished(self) -> bool:
        exported = any(self._folder.exports.rglob("saved_model.pb"))
        return exported and self._folder.finished_at() == self._learner.steps
