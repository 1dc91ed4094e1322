"""Atomic file writes: a crash leaves the result either complete or absent."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfagents_lite.core.errors import TrainingError, UsageError
from tfagents_lite.core.lazy import tf

PARTIAL = ".partial-"
# The names of the files and folders that a run writes through a draft.
_DRAFTED = (
    r"(step-|best-)?\d+(\.replaced)?|(config|summary|keras_objects|trackers)\.json|\.next-save"
)
_WAITS = (0.01, 0.05, 0.2, 0.5, 1, 2, 4)  # Seconds.


def sync(path: Path) -> None:
    # Windows opens no folders, and flushes only what is open for writing.
    with contextlib.suppress(PermissionError):
        descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def move(path: Path, target: Path) -> Path:
    """Renames `path` to `target`. Retries on Windows, which refuses while either is open, as in a
    virus scanner or a report."""
    if os.name == "nt":
        for seconds in _WAITS:
            with contextlib.suppress(PermissionError):
                return path.replace(target)
            time.sleep(seconds)
    return path.replace(target)


def remove(path: Path) -> None:
    """Deletes a file or folder. A folder is renamed first, so it is never seen half deleted."""
    if path.is_dir():
        doomed = path.with_name(f"{PARTIAL}old-{path.name}")
        shutil.rmtree(doomed, ignore_errors=True)
        shutil.rmtree(move(path, doomed))
    else:
        path.unlink(missing_ok=True)


def clear_drafts(parent: Path) -> None:
    """Deletes what `atomically` and `remove` left behind when their process was killed."""
    for path in parent.glob(f"{PARTIAL}*"):
        if re.fullmatch(rf"({re.escape(PARTIAL)}(\d+|old)-)+({_DRAFTED})", path.name):
            remove(path)


def check_folder(path: Path) -> None:
    """Refuses a folder that cannot be made because a file is in its way."""
    if blocking := next((p for p in (path, *path.parents) if os.path.isfile(p)), None):
        raise UsageError(f"{blocking} is a file, where a folder is needed. Choose another name.")


class CannotWrite(TrainingError):
    """The disk is full, or refuses in another way."""

    def __init__(self, path: Path, cause: str, advice: str = "") -> None:
        advice = advice or "Nothing was replaced: make room, or choose another place."
        super().__init__(f"Cannot write to {path} ({cause}). {advice}")
        self.cause = cause


@contextlib.contextmanager
def disk_errors(path: Path, advice: str = "") -> Iterator[None]:
    """Turns Python's and TensorFlow's errors in writing `path` into `CannotWrite`."""
    try:
        yield
    except CannotWrite as error:
        raise CannotWrite(path, error.cause, advice) from None
    except OSError as error:
        raise CannotWrite(path, error.strerror or str(error), advice) from None
    except Exception as error:
        theirs = "tensorflow" in sys.modules and isinstance(error, tf.errors.OpError)
        name = re.escape(path.name)  # The error must name a file in that folder, or its draft.
        named = rf"(?<!\w){name}[/\\]|{re.escape(PARTIAL)}\d+-{name}"
        if not (theirs and re.search(named, str(error))):
            raise
        cause = str(error).rpartition("; ")[2].partition(" [Op:")[0][-200:]
        raise CannotWrite(path, cause, advice) from None


@contextlib.contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yields a temporary path for a file or folder, and then renames it to `path`.

    The rename replaces an existing file, but never a folder that holds anything.
    """
    check_folder(path.parent)
    draft = path.with_name(f"{PARTIAL}{os.getpid()}-{path.name}")
    try:
        with disk_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield draft
            for written in (*draft.rglob("*"), draft):
                sync(written)
            move(draft, path)
            sync(path.parent)
    finally:
        if os.path.exists(draft):
            remove(draft)


def as_json(data: Any) -> str:
    """Returns indented JSON, with each list of numbers on one line."""
    text = json.dumps(data, indent=2)
    return re.sub(r"\[\n[-+\w\s,.]*\]", lambda m: json.dumps(json.loads(m[0])), text) + "\n"


def write_bytes(path: Path, data: bytes) -> None:
    with atomically(path) as draft:
        draft.write_bytes(data)


def write_json(path: Path, data: Any) -> None:
    write_bytes(path, as_json(data).encode())


def numbered(parent: Path) -> list[int]:
    """The names in a folder that are whole numbers, in order."""
    paths = parent.iterdir() if parent.is_dir() else ()
    return sorted(int(path.name) for path in paths if path.name.isdecimal())
