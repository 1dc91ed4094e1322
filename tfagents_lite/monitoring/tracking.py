"""Keeps a run's records in its trackers whole, through resuming and a tracker's outages."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tfagents_lite.core.config import RunConfig
from tfagents_lite.core.errors import UsageError, log
from tfagents_lite.monitoring.trackers import BY_OPTION, Row, Subject, Tracker
from tfagents_lite.saving import files
from tfagents_lite.saving.folder import FORMAT_VERSION, RunFolder, read_versioned


def _asked(config: RunConfig) -> Iterator[tuple[str, type[Tracker], str]]:
    for option, kind in BY_OPTION.items():
        if project := getattr(config, option):
            yield f"--{option}={project}", kind, project


def wanted(config: RunConfig) -> bool:
    return any(_asked(config))


@contextlib.contextmanager
def _starting(flag: str) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"{flag} cannot start a record: {error}") from None


def prepare(config: RunConfig) -> None:
    for flag, kind, project in _asked(config):
        with _starting(flag):
            kind.prepare(project)


class Tracking:
    """A record is sent only the steps that it lacks. So those that a killed run takes again appear
    once, and those of an outage, or from before the flag was given, arrive late."""

    def __init__(self) -> None:
        self._ids: dict[str, str] = {}
        self._open: dict[str, Tracker] = {}
        self._failed: dict[str, Tracker] = {}
        self._folder: RunFolder | None = None

    def begin(
        self, config: RunConfig, settings: Mapping[str, Any], folder: RunFolder | None
    ) -> None:
        self._folder = folder
        for flag, kind, project in _asked(config):
            if flag in self._open | self._failed:
                continue
            if folder and folder.trackers.exists():
                self._ids = read_versioned(folder.trackers, "a run's trackers", ("ids",))["ids"]
            name = folder.path.as_posix() if folder else f"{settings['agent']} on {config.env}"
            subject = Subject(name, settings, folder.path if folder else None)
            with _starting(flag):
                self._open[flag] = kind(project, subject, self._ids.get(flag))
            self._ids[flag] = self._open[flag].id
            if folder:
                stored = {"format_version": FORMAT_VERSION, "ids": self._ids}
                files.write_json(folder.trackers, stored)
            self._send(flag, folder.read_metrics() if folder else [])

    def log(self, step: int, row: Row) -> None:
        for flag in list(self._open):
            self._send(flag, [{k: x for k, x in row.items() if math.isfinite(x)} | {"step": step}])

    def _send(self, flag: str, rows: list[Any]) -> None:
        tracker = self._open[flag]
        with self._tolerating(flag):
            if new := [row for row in rows if row["step"] > tracker.step]:
                tracker.log(new)
                tracker.step = new[-1]["step"]

    @contextlib.contextmanager
    def _tolerating(self, flag: str) -> Iterator[None]:
        """Training goes on without a tracker that fails, since each try may take minutes."""
        try:
            yield
        except Exception as error:
            again = " The same command sends what it lacks." * bool(self._folder)
            log.warning("%s failed: %s.%s", flag, str(error).rstrip("."), again)
            if flag in self._open:
                self._failed[flag] = self._open.pop(flag)

    def end(self, error: BaseException | None = None, export: Path | None = None) -> None:
        self._open, self._failed = self._open | self._failed, {}
        for flag, tracker in list(self._open.items()):
            self._send(flag, self._folder.read_metrics() if self._folder else [])
            with self._tolerating(flag):
                if export and self._folder and flag in self._open:
                    tracker.attach(export, export.relative_to(self._folder.path).as_posix())
                tracker.end(error)
        self._open, self._failed = {}, {}
