"""The run folder: where each thing is, its settings, and who may write to it."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib.metadata
import json
import os
import platform
import re
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock

from tfagents_lite.core import trust
from tfagents_lite.core.errors import UsageError, log
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.core.version import FORMAT_VERSION, __version__
from tfagents_lite.saving import checkpoint, files, migration
from tfagents_lite.saving.named_code import named_code

# The entries of config.json that are not options.
BOOKKEEPING = {"format_version", "agent", "given", "applied_wrappers", "spaces", "versions"}
_NEVER_STORED = ("trust", "trusted_network", "ray")  # Only the user may set these, never a file.
EVENTS = ".lite"  # Suffix of our TensorBoard event files, so that no others are truncated.
_LIBRARIES = ("tensorflow", "keras", "gymnasium", "ale-py", "numpy")


def checked_path(path: str | os.PathLike[str], flag: str) -> Path:
    """Returns `path` expanded, or refuses it if TensorFlow could not read from it."""
    if "://" in str(path):
        raise UsageError(f"--{flag}={path}: only local folders work. Mount it, or copy afterwards.")
    full = Path(path).expanduser()
    text = str(full.absolute())
    unreadable = {
        "square brackets": set("[]") & set(text),
        "a backslash": "\\" in full.absolute().as_posix(),
        "bytes that are not UTF-8": re.search("[\ud800-\udfff]", text),
    }
    if what := next((what for what, found in unreadable.items() if found), ""):
        raise UsageError(
            f"--{flag}={text.encode(errors='replace').decode()}: TensorFlow cannot read from a "
            f"path with {what}. Choose another name."
        )
    return full


def run_folder(logdir: str | os.PathLike[str]) -> RunFolder:
    """The run that a command or function is to read."""
    if not isinstance(logdir, str | os.PathLike):
        raise UsageError(f"Expected a run's folder, not a {type(logdir).__name__}.")
    if not os.fspath(logdir):
        raise UsageError("Say which run with --logdir=FOLDER.")
    return RunFolder(logdir)


def _versions() -> dict[str, str]:
    versions = {"tfagents_lite": __version__, "python": platform.python_version()}
    for name in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


def read_versioned(path: Path, what: str, needed: Sequence[str]) -> dict[str, Any]:
    """Reads a JSON object, and checks its format version and that it has the `needed` entries."""
    try:
        stored = json.loads(path.read_bytes())
        version, *_ = int(stored["format_version"]), *(stored[name] for name in needed)
    except (OSError, ValueError, KeyError, TypeError) as error:
        why = f"it has no {error}" if isinstance(error, KeyError) else error
        raise UsageError(
            f"{path} is not {what} ({why}). Restore it, or use another folder."
        ) from None
    if version > FORMAT_VERSION:
        raise UsageError(f"{path.parent} is from a newer tfagents_lite. Upgrade to open it.")
    return stored


class RunFolder:
    def __init__(self, path: str | os.PathLike[str], flag: str = "logdir") -> None:
        """An empty `flag` skips the check that TensorFlow can read from the path."""
        self.path, self._flag = checked_path(path, flag) if flag else Path(path), flag
        self.metrics = self.path / "metrics.jsonl"
        self.summary = self.path / "summary.json"
        self.exports = self.path / "export"
        self.trackers = self.path / "trackers.json"
        self._lock, self._held = self.path / ".lock", False
        # A whole new save waits here while it replaces an earlier one. Readers prefer its parts.
        self.next_save = self.path / ".next-save"
        self.config_name = "config.json"

    def _part(self, name: str) -> Path:
        return (self.next_save if os.path.exists(self.next_save / name) else self.path) / name

    @property
    def config(self) -> Path:
        return self._part(self.config_name)

    @property
    def keras_objects(self) -> Path:
        return self._part("keras_objects.json")

    @property
    def checkpoints(self) -> Path:
        waiting = checkpoint.listed(self.next_save / "checkpoints", "step")
        return (self.next_save if waiting else self.path) / "checkpoints"

    def adopt_next_save(self) -> None:
        """Moves a waiting save into place. After a kill, the save is still readable and the next
        call finishes the move."""
        if not self.next_save.is_dir():
            return
        own = self.path / "checkpoints"
        for waiting in checkpoint.listed(self.next_save / "checkpoints", "step").values():
            for earlier in checkpoint.listed(own, "step").values():
                checkpoint.remove(earlier)
            own.mkdir(exist_ok=True)
            files.move(waiting, own / waiting.name)
        for path in (self.keras_objects, self.config):
            if path.parent == self.next_save:
                files.move(path, self.path / path.name)
        files.sync(self.path)
        files.remove(self.next_save)

    def read_config(self) -> dict[str, Any]:
        if not self.config.exists():
            raise UsageError(f"--{self._flag}={self.path} is no run folder: it has no config.json.")
        stored = read_versioned(self.config, "a run's config", ("agent",))
        stored = {name: value for name, value in stored.items() if name not in _NEVER_STORED}
        with contextlib.suppress(KeyError, TypeError, AttributeError):  # `read_spaces` says why.
            return migration.settings(stored) if stored["format_version"] == 1 else stored
        return stored

    def require_trust(
        self, settings: Mapping[str, Any], used: Collection[str], trusted: bool
    ) -> None:
        """Refuses code that one of the `used` settings names, unless the user approves it."""
        code = named_code(settings, self.read_keras_objects())
        trust.require(self.config, {name: code[name] for name in code if name in used}, trusted)

    def read_spaces(self) -> Spaces:
        stored = self.read_config()
        try:
            return Spaces.from_json(stored["spaces"])
        except (KeyError, TypeError, AttributeError):
            raise UsageError(
                f"{self.config} lacks a whole entry for the env's spaces. Restore the file, or "
                f"start a new run from its settings with --config={self.config}."
            ) from None

    def read_metrics(self) -> list[dict[str, Any]]:
        """Reads the logged rows, silently skipping a partial last line of a live or killed run."""
        rows, lines = [], [b""]
        with contextlib.suppress(FileNotFoundError):
            lines = self.metrics.read_bytes().split(b"\n")
        for number, line in enumerate(lines, 1):
            try:
                row = json.loads(line)
                values = {name: float(x) for name, x in row.items()}
                rows.append(values | {"step": int(row["step"])})
            except (ValueError, TypeError, KeyError, AttributeError, OverflowError):
                if number < len(lines) and line.strip():
                    log.warning("Line %d of %s is damaged, and left out.", number, self.metrics)
        return rows

    def read_summary(self) -> dict[str, Any]:
        """Reads the summary, which is empty if the run has never finished.

        An `export` entry is dropped unless it points into the run's own export folder.
        """
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            summary = json.loads(self.summary.read_bytes())
            if not re.fullmatch(r"export(/\d+)?", str(summary.get("export"))):
                summary.pop("export", None)
            return summary | {"steps": int(summary["steps"])}
        return {}

    def finished_at(self) -> int | None:
        """The step at which the run last ended with an export."""
        return self.read_summary().get("steps")

    def read_checkpoint(self, path: Path) -> checkpoint.Contents:
        """Reads one of the run's checkpoints, and migrates it to the current format."""
        state, tensors, _ = contents = checkpoint.read(path)
        if "format_version" in state or not self.config.exists():
            return contents
        state = migration.state(state, self.read_summary(), self.read_metrics())
        return checkpoint.Contents(state, migration.tensors(tensors, self.read_config()))

    def read_keras_objects(self) -> dict[str, Any]:
        if not self.keras_objects.exists():
            return {}
        return read_versioned(self.keras_objects, "a run's Keras objects", ("objects",))["objects"]

    def write_config(
        self,
        settings: Mapping[str, Any],
        spaces: Spaces,
        wrappers: Sequence[str],
        keras_objects: Mapping[str, Any],
    ) -> None:
        """Writes the settings, and records their code as trusted, since the user approved it."""
        version = {"format_version": FORMAT_VERSION}
        settings = {name: value for name, value in settings.items() if name not in _NEVER_STORED}
        trust.record(named_code(settings, keras_objects))
        about = {"applied_wrappers": wrappers, "spaces": dataclasses.asdict(spaces)}
        files.write_json(self.config, {**version, **settings, **about, "versions": _versions()})
        if keras_objects or self.keras_objects.exists():
            files.write_json(self.keras_objects, {**version, "objects": keras_objects})

    def is_same(self, other: RunFolder) -> bool:
        return self.path.resolve() == other.path.resolve()

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Holds the folder for one live run. The lock dies with its process."""
        if self._held:
            yield
            return
        lock = filelock.FileLock(self._lock, thread_local=False)
        new = not os.path.exists(self.path)
        self._refuse_foreign_files()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise UsageError(
                f"--logdir={self.path} is in use by a live run. Stop it, or use another folder."
            ) from None
        except OSError as error:
            raise UsageError(f"--logdir={self.path} cannot be written: {error.strerror}.") from None
        try:
            self._held = True
            self.adopt_next_save()
            yield
        finally:
            self._held = False
            unused = [p.name for p in self.path.iterdir()] == [self._lock.name]
            lock.release()
            if unused:
                self._lock.unlink(missing_ok=True)
            if unused and new:
                self.path.rmdir()

    def _refuse_foreign_files(self) -> None:
        """Refuses a folder in which someone else's file has a name that a run writes or deletes."""
        taken = checkpoint.foreign(self.checkpoints)
        if not self.config.exists():
            named = self.metrics, self.summary, self.exports, self.keras_objects
            taken += [path for path in named if path.exists()]
            for kind in ("step", "best"):
                taken += checkpoint.listed(self.checkpoints, kind).values()
            taken += [self._lock] if self._lock.exists() and self._lock.stat().st_size else []
        if taken:
            raise UsageError(
                f"--logdir={self.path} already holds {taken[0].relative_to(self.path)}, which is "
                "not this run's. Move it, or use another folder."
            )

    def clear_partial_writes(self) -> None:
        for parent in (self.path, self.checkpoints, self.exports, *self.exports.glob("[!0-9]*/")):
            files.clear_drafts(parent)

    def _logs(self) -> list[Path]:
        return [*self.path.glob(self.metrics.name), *self.path.glob(f"events.out.*{EVENTS}")]

    def log_sizes(self) -> dict[str, int]:
        for path in self._logs():
            files.sync(path)
        return {path.name: path.stat().st_size for path in self._logs()}

    def rewind_logs(self, sizes: Mapping[str, int]) -> None:
        """Drops what was logged after a checkpoint, since those steps are about to be run again."""
        if not sizes and self.metrics.exists() and self.metrics.stat().st_size:
            kept = self.path / f"earlier-logs-{time.time_ns()}"
            kept.mkdir()
            for path in self._logs():
                files.move(path, kept / path.name)
            log.warning("The run has no checkpoint, so it starts again. Its logs are in %s.", kept)
        for path in self._logs():
            if path.name not in sizes:
                path.unlink()
            elif path.stat().st_size > sizes[path.name]:
                os.truncate(path, sizes[path.name])

    def newest_export(self, player: str = "") -> Path | None:
        versions = files.numbered(self.exports / player)
        return self.exports / player / str(versions[-1]) if versions else None

    def find_export(self, player: str = "") -> Path:
        """This folder if it is an export itself, or else the run's newest."""
        if (self.path / "saved_model.pb").exists():
            return self.path
        for parent in (self.path / player, self.path):  # As `Agent.export` writes them.
            newest = parent / str(max(files.numbered(parent), default=0))
            if (newest / "saved_model.pb").exists():
                return newest
        if found := self.newest_export(player) or self.newest_export():
            return found
        if players := sorted({path.parts[-3] for path in self.exports.glob("*/*/saved_model.pb")}):
            raise UsageError(
                f"{self.path} has a policy for each player. Pass player= one of {players}."
            )
        raise UsageError(f"{self.path} has no export. If it is an unfinished run, export it first.")

    def _first_readable(self, kind: str) -> checkpoint.Contents | None:
        for path in checkpoint.listed(self.checkpoints, kind).values():
            try:
                return self.read_checkpoint(path)
            except checkpoint.Damaged as error:
                log.warning("Skipping %s, which is damaged (%s).", path, error)
        return None

    def weights(self, which: str) -> checkpoint.Contents:
        """The `best` or `latest` checkpoint that can be read; or with `auto`, the one that the run
        serves, as `engine.validation` has decided."""
        found = None if which == "best" else self._first_readable("step")
        serves = found.state.get("evaluation", {}).get("serves") if found else "best"
        if which == "best" or (which == "auto" and serves == "best"):
            found = self._first_readable("best") or found
        if found is None:
            fix = " It was never evaluated: use --checkpoint=latest." if which == "best" else ""
            raise UsageError(
                f"{self.path} has no {'readable' if which == 'auto' else which} checkpoint.{fix}"
            )
        return found
