"""Keeps a copy of a run folder up to date on another machine, by a stream of messages.

The copy can be resumed whenever the stream ends, since a checkpoint appears there whole or not at
all, and only after the logs that were written before it.
"""

from __future__ import annotations

import contextlib
import dataclasses
import zlib
from collections.abc import Iterator
from pathlib import Path

from tfagents_lite.saving import checkpoint, files

PIECE_BYTES = 2**24
_DRAFT = f"{files.PARTIAL}0-0"  # A name that `files.clear_drafts` knows as ours.


@dataclasses.dataclass(frozen=True)
class Piece:
    """The next bytes of a new file, or with `appends`, of a log. A folder has no `data`."""

    name: str
    data: bytes | None
    appends: bool = False


@dataclasses.dataclass(frozen=True)
class Commit:
    """Puts the new files in place, and then deletes those that are `gone`."""

    gone: list[str]


class Sender:
    """Finds what has changed in a folder. Nothing may write there while it looks."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._sent: dict[str, tuple[int, ...]] = {}
        self._logs: dict[str, tuple[int, int]] = {}  # The size and checksum of each log as sent.

    def _stamps(self) -> dict[str, tuple[int, ...]]:
        stamps: dict[str, tuple[int, ...]] = {}
        for path in sorted(self._root.rglob("*")):
            own, stat = path.relative_to(self._root), path.lstat()
            if not (path.is_symlink() or any(part.startswith(".") for part in own.parts)):
                stamp = stat.st_ino, stat.st_size, stat.st_mtime_ns
                stamps[own.as_posix()] = () if path.is_dir() else stamp
        return stamps

    def changes(self) -> Iterator[Piece | Commit]:
        """Yields what a `Receiver` needs to catch up, which is nothing if nothing has changed."""
        before, self._sent = self._sent, self._stamps()
        for name, stamp in self._sent.items():
            if stamp != before.get(name):
                yield from self._pieces(name, name in before) if stamp else [Piece(name, None)]
        if before != self._sent:
            yield Commit(sorted(before.keys() - self._sent.keys(), reverse=True))

    def _pieces(self, name: str, was_sent: bool) -> Iterator[Piece]:
        with (self._root / name).open("rb") as file:
            appends = False
            if name.startswith(("metrics.", "events.out.")):
                whole, (size, checksum) = file.read(), self._logs.get(name, (0, 0))
                self._logs[name] = len(whole), zlib.crc32(whole)
                appends = was_sent and zlib.crc32(whole[:size]) == checksum
                file.seek(size if appends else 0)
            yield Piece(name, file.read(PIECE_BYTES), appends)
            while data := file.read(PIECE_BYTES):
                yield Piece(name, data, appends)


class Receiver:
    """Applies a `Sender`'s messages to a folder. Closing it drops what was not committed."""

    def __init__(self, root: Path) -> None:
        self._root, self._draft = root, root / _DRAFT
        self.close()

    def take(self, message: Piece | Commit) -> None:
        with files.disk_errors(self._root):
            if isinstance(message, Commit):
                self._commit(message.gone)
                return
            path = (self._root if message.appends else self._draft) / message.name
            (path if message.data is None else path.parent).mkdir(parents=True, exist_ok=True)
            if message.data is not None:
                with path.open("ab") as file:
                    file.write(message.data)

    def _commit(self, gone: list[str]) -> None:
        if self._draft.exists():
            for path in (*self._draft.rglob("*"), *self._root.glob("metrics.*")):
                files.sync(path)
            _move_into(self._draft, self._root)
            self.close()
        for path in (self._root / name for name in gone):
            with contextlib.suppress(OSError):  # A folder stays if the user has put a file in it.
                path.rmdir() if path.is_dir() else path.unlink()

    def close(self) -> None:
        files.remove(self._draft)


def _move_into(draft: Path, folder: Path) -> None:
    """Moves settings and logs first, then checkpoints and exports, and the summary last."""
    for path in sorted(draft.iterdir(), key=lambda x: (x.name == "summary.json", x.is_dir(), x)):
        target = folder / path.name
        if not (path.is_dir() and target.exists()):
            files.move(path, target)
        elif folder.name == "checkpoints":
            with checkpoint.replacing(target):
                files.move(path, target)
        else:
            _move_into(path, target)
    files.sync(folder)
