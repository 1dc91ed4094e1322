"""Writes a run into its folder: settings, logs, checkpoints, the export and the summary."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfagents_lite.core.errors import TrainingError, UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.engine.job import Job
from tfagents_lite.engine.learner import Learner
from tfagents_lite.engine.multi_agent import by_player
from tfagents_lite.engine.saver import Saver
from tfagents_lite.monitoring.summaries import Summaries
from tfagents_lite.saving import files
from tfagents_lite.saving.folder import RunFolder
from tfagents_lite.serving.signatures import ServingPolicy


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


class Recorder:
    """Every worker has one. All but the chief's write only checkpoints."""

    def __init__(self, folder: RunFolder, learner: Learner) -> None:
        self.folder, self._learner, self.saver = folder, learner, Saver(folder, learner)
        self._chief = learner.parts.replicas.chief
        self._known = self.saver.steps()
        self._log_sizes: Mapping[str, int] = {}
        self.summaries: Summaries | None = None

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Everything is written in here. In between, others may use the folder."""
        with (
            self.folder.claimed() if self._chief else contextlib.nullcontext(),
            _disk_errors(self.folder),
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
        self._log_sizes = (state or {}).get("logs", {})
        return state

    def write_config(self, job: Job, wrappers: Sequence[str]) -> dict[str, Any]:
        """Returns the settings that it wrote."""
        settings = job.settings() | self._learner.parts.resolved
        self.folder.write_config(settings, job.spaces, wrappers, job.keras_objects.to_json())
        return settings

    def open_logs(self, job: Job, wrappers: Sequence[str]) -> None:
        if not self._chief:
            return
        first = self.summaries is None
        if first:
            self.folder.clear_partial_writes()
            self.folder.rewind_logs(self._log_sizes)
        settings = self.write_config(job, wrappers)
        if self.summaries is None:
            self.summaries = Summaries(self.folder)
        self.summaries.settings(self._learner.steps, settings)
        if first and not self._log_sizes:
            policy = next(iter(by_player(self._learner.algorithm).values()))
            self.summaries.graph(ServingPolicy(policy).concrete())

    def save(self, state: Mapping[str, Any]) -> None:
        self._log_sizes = self.folder.log_sizes() if self._chief else {}
        self.saver.save({**state, "logs": self._log_sizes})

    def save_copy(self, job: Job, wrappers: Sequence[str], state: Mapping[str, Any]) -> None:
        """Makes the folder a run of this one checkpoint. It replaces nothing but such a copy."""
        folder = self.folder
        if folder.metrics.exists() or folder.summary.exists():
            raise UsageError(
                f"{folder.path} holds a run with its logs. Save to another folder, or go on with "
                f"that run by load(..., logdir={str(folder.path)!r})."
            )
        if folder.config.exists():
            folder.read_config()  # Refuses someone else's.
        else:
            self.write_config(job, wrappers)
        folder.clear_partial_writes()
        self.saver.save(state, only=True)
        self.write_config(job, wrappers)
        self.refresh_export(job)

    def refresh_export(self, job: Job) -> None:
        """If the run has exports, the newest is then of its latest weights."""
        if any(self.folder.exports.rglob("saved_model.pb")) and not self.is_finished():
            job.export(self.folder.weights("latest"), self.folder.exports)

    def is_finished(self) -> bool:
        exported = any(self.folder.exports.rglob("saved_model.pb"))
        return exported and self.folder.finished_at() == self._learner.steps

    def final_export(self) -> Path | None:
        """What `finish` exported, if the run has not gone on since."""
        if not self.is_finished():
            return None
        return self.folder.path / json.loads(self.folder.summary.read_bytes())["export"]

    def finish(self, job: Job, which: str, summary: Mapping[str, Any]) -> None:
        """Exports the `best` or `latest` weights, and writes the summary."""
        path = job.export(self.folder.weights(which), self.folder.exports)
        about = {"export": path.relative_to(self.folder.path).as_posix(), "exported_weights": which}
        files.write_json(self.folder.summary, {**summary, **about})

    def close(self) -> None:
        if self.summaries:
            self.summaries.close()
            self._log_sizes, self.summaries = self.folder.log_sizes(), None
