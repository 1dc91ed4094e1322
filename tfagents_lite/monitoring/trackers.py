"""A run's record in MLflow or in Weights & Biases."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from tfagents_lite.core.imports import import_extra
from tfagents_lite.core.options import as_text

Row = Mapping[str, float]  # With its "step".


class Subject(NamedTuple):
    """The run that a record is of."""

    name: str
    settings: Mapping[str, Any]
    folder: Path | None


class Tracker(Protocol):
    """It continues the record `known`, if that exists. One that the user has open comes first.

    Attributes:
        id: Of its record.
        step: The last that the record has from this run, or -1.
    """

    id: str
    step: int

    def __init__(self, project: str, subject: Subject, known: str | None) -> None: ...

    @staticmethod
    def prepare(project: str) -> Any:
        """Does what runs that start together would otherwise all do at once."""

    def log(self, rows: Sequence[Row]) -> None: ...

    def attach(self, export: Path, name: str) -> None: ...

    def end(self, error: BaseException | None) -> None: ...


class MLflow:
    @staticmethod
    def prepare(project: str) -> Any:
        mlflow = import_extra("mlflow", "mlflow", "--mlflow")
        client = mlflow.MlflowClient()
        found = client.get_experiment_by_name(project)
        return mlflow, client, found.experiment_id if found else client.create_experiment(project)

    def __init__(self, project: str, subject: Subject, known: str | None) -> None:
        mlflow, self._client, experiment = self.prepare(project)
        self._entities, client, run = mlflow.entities, self._client, mlflow.active_run()
        self._ours = run is None
        if known and not run:
            try:
                run = client.get_run(known)
            except mlflow.MlflowException as error:
                if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                    raise
        if not run or run.info.lifecycle_stage != "active":
            run = client.create_run(experiment, run_name=subject.name)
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
            metric(re.sub(r"[^\w./ -]", "_", name), value, now, int(row["step"]))
            for row in rows
            for name, value in row.items()
            if name != "step"
        ]
        self._client.log_batch(self.id, metrics=points)

    def attach(self, export: Path, name: str) -> None:
        self._client.log_artifacts(self.id, str(export), name)

    def end(self, error: BaseException | None) -> None:
        failed = "KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED"
        if self._ours:
            self._client.set_terminated(self.id, failed if error else "FINISHED")


class WandB:
    @staticmethod
    def prepare(project: str) -> Any:
        return import_extra("wandb", "wandb", "--wandb")

    def __init__(self, project: str, subject: Subject, known: str | None) -> None:
        wandb = self.prepare(project)
        self._ours = wandb.run is None
        self._run = wandb.run or wandb.init(
            project=project, name=subject.name, dir=subject.folder, id=known, resume="allow",
            reinit="create_new", settings=wandb.Settings(console="off"),
        )  # fmt: skip
        self._run.config.update(dict(subject.settings), allow_val_change=True)
        # Its own step may be the user's to count. Offline, each start has an empty summary.
        self._run.define_metric("*", step_metric="step")
        self.id: str = self._run.id
        self.step: int = int(self._run.summary.get("step", -1)) if self.id == known else -1

    def log(self, rows: Sequence[Row]) -> None:
        for row in rows:
            self._run.log(dict(row))

    def attach(self, export: Path, name: str) -> None:
        self._run.log_artifact(export, name=f"export-{self.id}", type="model")

    def end(self, error: BaseException | None) -> None:
        if self._ours:
            with contextlib.suppress(KeyboardInterrupt):  # It may be waiting for its server.
                self._run.finish(exit_code=int(error is not None))


BY_OPTION: dict[str, type[Tracker]] = {"mlflow": MLflow, "wandb": WandB}
