"""Runs one of a sweep's runs on a Ray cluster, and keeps its folder on this machine up to date.

The node trains in a temporary folder, which starts as a copy of ours. If the node is lost, the run
resumes on another from the latest checkpoint that has reached us.
"""

from __future__ import annotations

import contextlib
import functools
import multiprocessing
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfagents_lite.core import cluster, trust
from tfagents_lite.core.children import Failure, Lost, Parcel, send
from tfagents_lite.core.errors import TrainingError, UsageError, log
from tfagents_lite.core.progress import Progress, TrainerCallback
from tfagents_lite.distribute.child_runs import ChildRun, Reporter, RunChannel
from tfagents_lite.saving import checkpoint
from tfagents_lite.saving.folder import RunFolder
from tfagents_lite.saving.mirror import PIECE_BYTES, Commit, Piece, Receiver, Sender
from tfagents_lite.saving.named_code import named_code

_PATIENCE = 10  # Seconds for which a run that is being stopped waits for a silent node.
_PATHS = "init_from", "config", "baseline", "opponent", "dataset", "prefill"


def joined(address: str, settings: Sequence[Mapping[str, Any]]) -> Any:
    """Returns a context that holds a connection, for a sweep whose runs have these options."""
    for setting in settings:
        if tracker := next(filter(setting.get, ("mlflow", "wandb")), None):
            raise UsageError(f"A sweep on a Ray cluster cannot record to --{tracker}. Drop one.")
        if setting.get("strategy") == "multi_worker":
            raise UsageError("A sweep on a Ray cluster cannot use --strategy=multi_worker.")
    paths = (setting.get(name) for setting in settings for name in _PATHS)
    return cluster.joined(address, {path for path in paths if path and isinstance(path, str)})


def cores_for(setting: Mapping[str, Any]) -> int:
    """Returns the cores that a run reserves for its threads and env workers, at most a node's."""
    wanted = max(setting.get("threads") or 1, setting.get("env_workers") or 0)
    return max(1, min(wanted, max(cluster.cores_by_node())))


class _Mirroring(TrainerCallback):
    """Sends the folder's changes between stretches of training, when nothing is half written."""

    def __init__(self, folder: Path, reporter: Reporter) -> None:
        self._sender, self._reporter = Sender(folder), reporter
        for _ in self._sender.changes():  # The other end has these already.
            pass

    def on_progress(self, progress: Progress | None = None) -> None:
        for message in self._sender.changes():
            self._reporter.send(message)


def _mirrored(train: Parcel, paths: Mapping[str, Any], callbacks: Sequence[Any]) -> None:
    mirroring = _Mirroring(paths["logdir"], callbacks[0])
    try:
        train.open()([mirroring, *callbacks], **paths)
    finally:
        mirroring.on_progress()


class RunServer:
    """Trains in a child process on the node, and relays its messages."""

    def __init__(self) -> None:
        self._closing = contextlib.ExitStack()
        self.close = self._closing.close

    def prepare(self) -> None:
        self.close()
        self._root = Path(self._closing.enter_context(tempfile.TemporaryDirectory(prefix="lite-")))
        (self._root / "run").mkdir()
        self.take, self._requests = Receiver(self._root / "run").take, 0

    def start(self, train: Parcel, settings: Mapping[str, bytes]) -> None:
        """Starts the run. `settings` holds the files that its `config` option names, if any."""
        paths: dict[str, Any] = {"logdir": self._root / "run"}
        for name, contents in settings.items():
            (self._root / name).write_bytes(contents)
            paths["config"] = str(self._root)
        self._child = ChildRun(functools.partial(_mirrored, train, paths), {})
        self._closing.callback(self._child.close, 1)

    def exchange(self, requests: Sequence[str]) -> list[Any]:
        """Passes on the new ones among `requests`, and returns the next second's messages."""
        for request in requests[self._requests :]:
            self._child.send(request)
        self._requests, messages, size = len(requests), list[Any](), 0
        while size < PIECE_BYTES and self._child.pipe.poll(0.02 if messages else 1):
            messages.append(message := self._child.receive())
            size += len(message.data or b"") if isinstance(message, Piece) else 2**14
            if message is None or isinstance(message, Failure):
                break
        return messages


class RayRun(RunChannel):
    """A run on the cluster, which reports as a `ChildRun` does. A thread of ours attends to it.

    Args:
        train: Takes the callbacks, and `logdir` and perhaps `config` as keywords.
        settings: The run whose settings a new run is to copy, if any.
    """

    def __init__(
        self, train: Callable[..., None], folder: RunFolder, settings: RunFolder | None, cores: int
    ) -> None:
        self._train, self._folder, self._requests = Parcel(train), folder, list[str]()
        paths = (settings.config, settings.keras_objects) if settings else ()
        self._settings = {path.name: path.read_bytes() for path in paths if path.exists()}
        self._remote, self._closed = cluster.Remote(RunServer, cores), False
        self.pipe, self._reports = multiprocessing.Pipe(duplex=False)
        self._thread = threading.Thread(target=self._attend, daemon=True)
        self._thread.start()

    def send(self, message: str) -> None:
        self._requests.append(message)

    def _call(self, method: str, *arguments: Any) -> Any:
        if self._closed:
            raise Lost("The sweep has ended.")
        self._remote.send(method, *arguments)
        return self._remote.receive(lambda waited: self._stopping and waited > _PATIENCE)

    @property
    def _stopping(self) -> bool:
        return self._closed or "stop" in self._requests

    def _attend(self) -> None:
        try:
            with self._folder.claimed():
                end = self._until_done()
        except Exception as error:
            end = Failure.of(error, repr)
        with contextlib.closing(self._reports):
            cluster.close([self._remote], 3)
            send(self._reports, end)

    def _until_done(self) -> Failure | None:
        losses: list[int] = []  # The step of the latest checkpoint, at each loss.
        while True:
            try:
                return self._attempt()
            except Lost as error:
                if self._stopping:
                    return Failure(error)
            losses.append(
                saved := max(checkpoint.listed(self._folder.checkpoints, "step"), default=0)
            )
            if losses.count(saved) > cluster.MOST_LOSSES:
                raise TrainingError(
                    f"Its process died each time that it went on from step {saved}."
                )
            log.warning(
                "%sIts process or node was lost. It resumes from step %d.", self.label, saved
            )

    def _attempt(self) -> Failure | None:
        """Copies the folder to the node, and trains there. Returns the run's last message."""
        folder = self._folder
        self._call("prepare")
        for change in Sender(folder.path).changes():
            self._call("take", change)
        self._call("start", self._train, {} if folder.config.exists() else self._settings)
        with contextlib.closing(Receiver(folder.path)) as receiver:
            approved = False
            while True:
                for message in self._call("exchange", tuple(self._requests)):
                    if isinstance(message, Piece | Commit):
                        receiver.take(message)
                    elif isinstance(message, Failure) and isinstance(message.error, Lost):
                        raise message.error
                    elif message is None or isinstance(message, Failure):
                        return message
                    else:
                        if isinstance(message, Progress) and not approved:
                            approved = True  # The run has accepted its code, as a local one would.
                            trust.record(
                                named_code(folder.read_config(), folder.read_keras_objects())
                            )
                        send(self._reports, message)

    def close(self) -> None:
        self._closed = True
        self.pipe.close()
        self._thread.join()
