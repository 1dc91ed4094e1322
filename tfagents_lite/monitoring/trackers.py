"""A run's record in MLflow or in Weights & Biases."""

from __future__ import annotations

import contextlib
import json
import re
import time
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from tfagents_lite.core.imports import import_extra
from tfagents_lite.core.options import as_text

Row = Mapping[str, float]  # Metrics by name, including "step".


class Subject(NamedTuple):
    """The training run that a tracker records."""

    name: str
    settings: Mapping[str, Any]
    folder: Path | None
    users_run: Any  # The MLflow or W&B run that the user has open, if any.


class Tracker(Protocol):
    """A connection to one tracker run (a record). It uses the run that the user has open, or else
    resumes the run with the id `known`, or else starts a new one.

    Attributes:
        id: The id of the record.
        step: The last step of this training run that the record holds, or -1.
    """

    id: str
    step: int

    def __init__(self, project: str, subject: Subject, known: str | None) -> None: ...

    @staticmethod
    def prepare(project: str) -> None:
        """Does the local one-time setup that runs starting together would otherwise race on."""

    @staticmethod
    def users_run() -> Any:
        """Returns the user's active tracker run on this thread, if any, without a server call."""

    def log(self, rows: Sequence[Row]) -> None: ...

    def attach(self, export: Path, name: str) -> None: ...

    def end(self, error: BaseException | None) -> None: ...


def _metric_name(name: str) -> str:
    """Returns a metric name that MLflow accepts: a relative path of up to 250 characters."""
    legal = re.sub(r"[^\w./ -]", "_", name)
    path = "/".join(part for part in legal.split("/") if part.strip("."))
    if path == legal and len(path) <= 250:
        return path
    # The checksum keeps different names from colliding.
    return f"{path[:240]}-{zlib.crc32(name.encode(errors='replace')):08x}"


def _experiment(client: Any, name: str) -> str:
    """Returns an experiment's id, creating it if needed. Another run may create it concurrently."""
    if not (found := client.get_experiment_by_name(name)):
        try:
            return client.create_experiment(name)
        except Exception:
            if not (found := client.get_experiment_by_name(name)):
                raise
    return found.experiment_id


class MLflow:
    @staticmethod
    def prepare(project: str) -> None:
        mlflow = import_extra("mlflow", "mlflow", "--mlflow")
        # A local store creates its tables on first use.
        if mlflow.get_tracking_uri().startswith(("sqlite", "file")):
            with contextlib.suppress(Exception):  # Each run reports the failure itself.
                _experiment(mlflow.MlflowClient(), project)

    @staticmethod
    def users_run() -> Any:
        return import_extra("mlflow", "mlflow", "--mlflow").active_run()

    def __init__(self, project: str, subject: Subject, known: str | None) -> None:
        import mlflow

        self._client = client = mlflow.MlflowClient()
        self._entities, run = mlflow.entities, subject.users_run
        self._owns_run = run is None
        if known and not run:
            try:
                run = client.get_run(known)
            except mlflow.MlflowException as error:
                if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                    raise
        if not run or run.info.lifecycle_stage != "active":
            run = client.create_run(_experiment(client, project), run_name=subject.name)
        self.id: str = run.info.run_id
        history = client.get_metric_history(self.id, "updates") if self.id == known else []
        self.step: int = max((point.step for point in history), default=-1)
        client.update_run(self.id, "RUNNING")
        # A parameter cannot change, so a new value, such as a larger total_steps, is a tag.
        old, new = client.get_run(self.id).data.params, subject.settings
        texts = {name: as_text(value)[:6000] for name, value in new.items()}
        params = [self._entities.Param(k, x) for k, x in texts.items() if k not in old]
        tags = [self._entities.RunTag(k, x) for k, x in texts.items() if old.get(k, x) != x]
        client.log_batch(self.id, params=params, tags=tags)

    def log(self, rows: Sequence[Row]) -> None:
        now, metric = int(1000 * time.time()), self._entities.Metric
        points = [
            metric(_metric_name(name), value, now, int(row["step"]))
            for row in rows
            for name, value in row.items()
            if name != "step"
        ]
        self._client.log_batch(self.id, metrics=points)

    def attach(self, export: Path, name: str) -> None:
        self._client.log_artifacts(self.id, str(export), name)

    def end(self, error: BaseException | None) -> None:
        failed = "KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED"
        if self._owns_run:
            self._client.set_terminated(self.id, failed if error else "FINISHED")


class WandB:
    @staticmethod
    def prepare(project: str) -> None:
        WandB.users_run()

    @staticmethod
    def users_run() -> Any:
        return import_extra("wandb", "wandb", "--wandb").run

    def __init__(self, project: str, subject: Subject, known: str | None) -> None:
        import wandb

        self._owns_run = subject.users_run is None
        # W&B's metadata is off: it would hold the command line, and so any text in env arguments.
        self._run = subject.users_run or wandb.init(
            project=project, name=subject.name, dir=subject.folder, id=known, resume="allow",
            reinit="create_new", settings=wandb.Settings(console="off", x_disable_meta=True),
        )  # fmt: skip
        config, settings = self._run.config, json.loads(json.dumps(dict(subject.settings)))
        if not self._owns_run:  # The user's own entries stay, and ours go beside those that differ.
            taken = {name for name, x in settings.items() if config.get(name, x) != x}
            settings = {f"tfagents_lite_{k}" if k in taken else k: x for k, x in settings.items()}
        config.update(settings, allow_val_change=True)
        # Use a "step" metric, as the user may control W&B's own step. Offline, each start has an
        # empty summary.
        self._run.define_metric("*", step_metric="step")
        self.id: str = self._run.id
        self.step: int = int(self._run.summary.get("step", -1)) if self.id == known else -1

    def log(self, rows: Sequence[Row]) -> None:
        for row in rows:
            self._run.log(dict(row))

    def attach(self, export: Path, name: str) -> None:
        self._run.log_artifact(export, name=f"export-{self.id}", type="model")

    def end(self, error: BaseException | None) -> None:
        if self._owns_run:
            with contextlib.suppress(KeyboardInterrupt):  # `finish` may be waiting for the server.
                self._run.finish(exit_code=int(error is not None))


BY_OPTION: dict[str, type[Tracker]] = {"mlflow": MLflow, "wandb": WandB}
