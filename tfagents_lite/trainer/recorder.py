"""Writes a run into its folder: settings, logs, checkpoints, the export and the summary."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.secrets import shareable
from tfagents_lite.engine.job import Job
from tfagents_lite.engine.multi_agent import by_player
from tfagents_lite.monitoring.summaries import Summaries
from tfagents_lite.runners.group import RunnerGroup
from tfagents_lite.saving import files
from tfagents_lite.saving.folder import RunFolder
from tfagents_lite.serving.signatures import ServingPolicy
from tfagents_lite.trainer.saver import Saver

_AFTER_A_FULL_DISK = (
    "Earlier checkpoints are intact: make room, then run the same command to resume."
)


class Recorder:
    """Writes one worker's part of a run. Workers other than the chief write only checkpoints."""

    def __init__(self, folder: RunFolder, runners: RunnerGroup) -> None:
        self.folder, self._runners, self.saver = folder, runners, Saver(folder, runners)
        self._chief = runners.parts.replicas.chief
        self._known = self.saver.steps()
        self._log_sizes: Mapping[str, int] = {}
        self.summaries: Summaries | None = None
        self.saved_step = -1  # The step of the checkpoint that was last saved or restored.

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Claims the folder for writing. Between claims, others may use the folder."""
        with (
            self.folder.claimed() if self._chief else contextlib.nullcontext(),
            files.disk_errors(self.folder.path, _AFTER_A_FULL_DISK),
        ):
            if self.saver.steps() != self._known:
                raise UsageError(
                    f"Something else has changed the checkpoints in {self.folder.path}. Load it "
                    "again, or save() this agent to another folder."
                )
            try:
                yield
            finally:
                self._known = self.saver.steps()

    def restore(self) -> dict[str, Any] | None:
        state = self.saver.restore()
        if state is not None:
            self._log_sizes, self.saved_step = state.get("logs", {}), self._runners.steps
        return state

    def write_config(self, job: Job, wrappers: Sequence[str]) -> dict[str, Any]:
        """Writes `config.json`, and returns the settings written."""
        settings = job.settings() | self._runners.parts.resolved
        objects = job.keras_objects.to_json()
        self.folder.write_config(settings | {"given": job.given}, job.spaces, wrappers, objects)
        return settings

    def open_logs(self, wrappers: Sequence[str]) -> None:
        if not self._chief:
            return
        first = self.summaries is None
        if first:
            self.folder.clear_partial_writes()
            self.folder.rewind_logs(self._log_sizes)
        settings = self.write_config(self._runners.job, wrappers)
        if self.summaries is None:
            self.summaries = Summaries(self.folder)
        self.summaries.settings(self._runners.steps, shareable(settings))
        if first and not self._log_sizes:
            policy = next(iter(by_player(self._runners.algorithm).values()))
            self.summaries.graph(ServingPolicy(policy).concrete())

    def save(self, state: Mapping[str, Any]) -> None:
        self._log_sizes = self.folder.log_sizes() if self._chief else {}
        self.saver.save({**state, "logs": self._log_sizes})
        self.saved_step = self._runners.steps

    def save_copy(self, wrappers: Sequence[str], state: Mapping[str, Any]) -> None:
        """Saves a run of one checkpoint into the folder. Only an earlier such copy is replaced."""
        folder = self.folder
        job = self._runners.job.with_options(logdir=str(folder.path), profile=False)
        if folder.metrics.exists() or folder.summary.exists():
            raise UsageError(
                f"{folder.path} holds a run with its logs. Save to another folder, or go on with "
                f"that run by load(..., logdir={str(folder.path)!r})."
            )
        if replacing := folder.config.exists():
            folder.read_config()  # Refuses a config.json that is not a run's.
        folder.clear_partial_writes()
        if replacing and self._runners.parts.replicas.workers == 1:
            # Settings and weights must change together, so both appear by one rename.
            with files.atomically(folder.next_save) as draft:
                draft.mkdir()
                whole = Recorder(RunFolder(draft), self._runners)
                if folder.keras_objects.exists():
                    whole.folder.keras_objects.touch()  # It is replaced, even by an empty one.
                whole.write_config(job, wrappers)
                whole.saver.save(state)
            folder.adopt_next_save()
        else:  # Workers that share a folder each write their own part of it.
            self.write_config(job, wrappers)
            self.saver.save(state, only=True)
        self.refresh_export()

    def refresh_export(self) -> None:
        """Exports the served weights again, if the run has exports and they may be out of date."""
        if any(self.folder.exports.rglob("saved_model.pb")) and not self.is_finished():
            self._runners.job.export(self.folder.weights("auto"), self.folder.exports)

    def is_finished(self) -> bool:
        exported = any(self.folder.exports.rglob("saved_model.pb"))
        summary = self.folder.read_summary()
        return exported and "export" in summary and summary["steps"] == self._runners.steps

    def final_export(self) -> Path | None:
        """Returns the path that `finish` exported to, or None if the run has trained since."""
        if not self.is_finished():
            return None
        return self.folder.path / self.folder.read_summary()["export"]

    def finish(self, summary: Mapping[str, Any]) -> None:
        """Exports the weights that the run serves, and writes the summary."""
        served = self.folder.weights("auto")
        path = self._runners.job.export(served, self.folder.exports)
        about = {
            "export": path.relative_to(self.folder.path).as_posix(),
            "exported_weights": "best" if "mean_return" in served.state else "latest",
            "exported_step": served.state["step"],
        }
        files.write_json(self.folder.summary, {**summary, **about})

    def close(self) -> None:
        if self.summaries:
            self.summaries.close()
            self._log_sizes, self.summaries = self.folder.log_sizes(), None
