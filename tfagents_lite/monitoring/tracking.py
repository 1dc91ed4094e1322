"""Sends a run's metrics to its trackers, with no gaps after a resume or a tracker's outage.

Each tracker is called from a thread of its own, so training and saving never wait for one.
"""

from __future__ import annotations

import functools
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tfagents_lite.core.errors import log
from tfagents_lite.core.run_config import RunConfig
from tfagents_lite.core.version import FORMAT_VERSION
from tfagents_lite.monitoring.trackers import BY_OPTION, Row, Subject, Tracker
from tfagents_lite.saving import files
from tfagents_lite.saving.folder import RunFolder, read_versioned

RETRY_SECONDS = 60.0
PATIENCE = 30.0  # Seconds that a finished run waits for one call to a tracker.
_ROWS_AT_ONCE = 50


def _requested(config: RunConfig) -> Iterator[tuple[str, type[Tracker], str]]:
    for option, kind in BY_OPTION.items():
        if project := getattr(config, option):
            yield f"--{option}={project}", kind, project


def wanted(config: RunConfig) -> bool:
    return any(_requested(config))


def prepare(config: RunConfig) -> None:
    for _, kind, project in _requested(config):
        kind.prepare(project)


class _Sender:
    """Sends a tracker the steps that it lacks. Steps that a killed run repeats thus appear once,
    and steps from an outage, or from before the flag was given, arrive late.

    Args:
        start: Opens the record, and may wait for its server.
        rows: The rows of metrics that the run has logged so far.
    """

    def __init__(self, flag: str, start: Callable[[], Tracker], rows: list[Any]) -> None:
        self._flag, self._start, self._rows = flag, start, rows
        self._tracker: Tracker | None = None
        self._ending: tuple[BaseException | None, Path | None, str] | None = None
        self._wake, self._failure = threading.Event(), ""
        self._thread = threading.Thread(target=self._work, name=flag, daemon=True)
        self._last_reply = time.monotonic()  # When the tracker last answered.
        self._thread.start()

    def add(self, row: Row) -> None:
        self._rows.append(row)
        if not self._failure:
            self._wake.set()

    def _send(self) -> Tracker:
        self._tracker = tracker = self._tracker or self._start()
        while new := [row for row in self._rows if row["step"] > tracker.step][:_ROWS_AT_ONCE]:
            self._last_reply = time.monotonic()
            tracker.log(new)
            tracker.step = new[-1]["step"]
        self._last_reply = time.monotonic()
        return tracker

    def _work(self) -> None:
        ending = None
        while not ending:
            self._wake.clear()
            ending = self._ending
            try:
                tracker, self._failure = self._send(), ""
                if ending:
                    error, export, name = ending
                    if export:
                        tracker.attach(export, name)
                    self._last_reply = time.monotonic()
                    tracker.end(error)
            except Exception as error:  # A tracker may fail with any exception.
                if not self._failure:
                    log.warning("%s failed: %s.", self._flag, str(error).rstrip("."))
                self._failure = str(error) or type(error).__name__
            if not (ending or self._ending):
                self._wake.wait(RETRY_SECONDS)

    def end(self, error: BaseException | None, export: Path | None, name: str) -> bool:
        """Waits for as long as the tracker keeps answering. Returns whether all has arrived."""
        self._ending, self._last_reply = (error, export, name), time.monotonic()
        self._wake.set()
        while self._thread.is_alive() and time.monotonic() < self._last_reply + PATIENCE:
            self._thread.join(0.1)
        return not (self._thread.is_alive() or self._failure)


class Tracking:
    """Manages all the trackers of one run."""

    def __init__(self) -> None:
        self._ids: dict[str, str] = {}
        self._senders: dict[str, _Sender] = {}
        self._folder: RunFolder | None = None
        self._writing = threading.Lock()

    def begin(
        self, config: RunConfig, settings: Mapping[str, Any], folder: RunFolder | None
    ) -> None:
        self._folder = folder
        for flag, kind, project in _requested(config):
            if flag in self._senders:
                continue
            if folder and folder.trackers.exists():
                self._ids = read_versioned(folder.trackers, "a run's trackers", ("ids",))["ids"]
            name = folder.path.as_posix() if folder else f"{settings['agent']} on {config.env}"
            path = folder.path.absolute() if folder else None
            subject = Subject(name, settings, path, kind.users_run())
            start = functools.partial(self._start, flag, kind, project, subject)
            self._senders[flag] = _Sender(flag, start, folder.read_metrics() if folder else [])

    def _start(self, flag: str, kind: type[Tracker], project: str, subject: Subject) -> Tracker:
        tracker = kind(project, subject, self._ids.get(flag))
        with self._writing:
            self._ids[flag] = tracker.id
            if subject.folder:
                stored = {"format_version": FORMAT_VERSION, "ids": self._ids}
                files.write_json(RunFolder(subject.folder).trackers, stored)
        return tracker

    def log(self, step: int, row: Row) -> None:
        for sender in self._senders.values():
            sender.add({k: x for k, x in row.items() if math.isfinite(x)} | {"step": step})

    def end(self, error: BaseException | None = None, export: Path | None = None) -> None:
        """Sends the remaining rows and the export, and ends the records. Call it after saving."""
        senders, self._senders, folder = self._senders, {}, self._folder
        name = export.relative_to(folder.path).as_posix() if export and folder else ""
        for flag, sender in senders.items():
            if not sender.end(error, export.absolute() if export else None, name):
                again = " The same command sends what it lacks." if folder else ""
                log.warning("%s has not received the whole run.%s", flag, again)
