"""Runs one of a sweep's runs on a Ray cluster, and keeps its folder on this machine up to date.

The node trains in a temporary folder, which starts as a copy of ours. If the node is lost, the run
resumes on another from the latest checkpoint that has reached us.
"""

from __future__ import annotations

import contextlib
import functools
import multiprocessing
import os
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfagents_lite.core import cluster, shipping, trust
from tfagents_lite.core.children import Failure, Lost, Parcel, send
from tfagents_lite.core.errors import TrainingError, UsageError, log
from tfagents_lite.core.progress import Progress, TrainerCallback
from tfagents_lite.distribute.child_runs import ChildRun, Reporter, RunChannel
from tfagents_lite.distribute.signals import Interrupted
from tfagents_lite.saving import checkpoint
from tfagents_lite.saving.folder import RunFolder
from tfagents_lite.saving.mirror import PIECE_BYTES, Commit, Piece, Receiver, Sender
from tfagents_lite.saving.named_code import named_code

_PATIENCE = 10  # Seconds for which a run that is being stopped waits for a silent node.
_PATHS = "init_from", "config", "baseline", "opponent", "dataset", "prefill"


@contextlib.contextmanager
def joined(address: str, settings: Sequence[Mapping[str, Any]]) -> Iterator[None]:
    """Holds a connection for a sweep whose runs have these options, if the nodes can run them."""
    for setting in settings:
        if tracker := next(filter(setting.get, ("mlflow", "wandb")), None):
            raise UsageError(f"A sweep on a Ray cluster cannot record to --{tracker}. Drop one.")
        if setting.get("strategy") == "multi_worker":
            raise UsageError("A sweep on a Ray cluster cannot use --strategy=multi_worker.")
    given = (setting.get(name) for setting in settings for name in _PATHS)
    paths = sorted({path for path in given if isinstance(path, str) and os.path.exists(path)})
    with cluster.joined(address, paths):
        if paths:
            _check_inputs(paths)
        yield


def _check_inputs(paths: Sequence[str]) -> None:
    remote = cluster.Remote(RunServer, 0.01)
    try:
        remote.send("missing", paths)
        if missing := remote.receive():
            raise UsageError(f"{missing[0]} does not reach the Ray cluster. {shipping.ADVICE}")
    finally:
        cluster.close([remote], 3)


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


def _mirrored(
    train: Parcel, approvals: set[str], paths: Mapping[str, Any], callbacks: Sequence[Any]
) -> None:
    trust.adopt(approvals)
    mirroring = _Mirroring(paths["logdir"], callbacks[0])
    try:
        train.open()([mirroring, *callbacks], **paths)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A late stop must not lose the last files.
        mirroring.on_progress()


class RunServer:
    """Trains in a child process on the node, and relays its messages."""

    def __init__(self) -> None:
        self._closing = contextlib.ExitStack()
        self.close = self._closing.close

    def missing(self, paths: Sequence[str]) -> list[str]:
        return [path for path in paths if not os.path.exists(path)]

    def prepare(self) -> None:
        self.close()
        folder = tempfile.TemporaryDirectory(
            prefix="tfagents_lite-", dir=cluster.temporary_folder()
        )
        self._root = Path(self._closing.enter_context(folder))
        (self._root / "run").mkdir()
        self.take, self._requests = Receiver(self._root / "run").take, 0

    def start(self, train: Parcel, approvals: set[str], settings: Mapping[str, bytes]) -> None:
        """Starts the run. `settings` holds the files that its `config` option names, if any."""
        paths: dict[str, Any] = {"logdir": self._root / "run"}
        for name, contents in settings.items():
            (self._root / name).write_bytes(contents)
            paths["config"] = str(self._root)
        self._child = ChildRun(functools.partial(_mirrored, train, approvals, paths), {})
        self._closing.callback(self._child.close, 1)

    def exchange(self, requests: Sequence[str]) -> list[Any]:
        """Takes all requests so far and passes on the new ones. Returns the next messages."""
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
            saved = max(checkpoint.listed(self._folder.checkpoints, "step"), default=0)
            losses.append(saved)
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
        settings = {} if folder.config.exists() else self._settings
        self._call("start", self._train, trust.approvals(), settings)
        with contextlib.closing(Receiver(folder.path)) as receiver:
            approved = False
            while True:
                for message in self._call("exchange", tuple(self._requests)):
                    if isinstance(message, Piece | Commit):
                        receiver.take(message)
                    elif isinstance(message, Failure) and self._is_loss(message.error):
                        raise Lost("Its process died.")
                    elif message is None or isinstance(message, Failure):
                        return message
                    else:
                        if isinstance(message, Progress) and not approved:
                            approved = True
                            self._record_trust()
                        send(self._reports, message)

    def _is_loss(self, error: BaseException) -> bool:
        """A signal that we did not ask for is the node's, and no reason to stop the sweep."""
        return isinstance(error, Lost) or (isinstance(error, Interrupted) and not self._stopping)

    def _record_trust(self) -> None:
        """A local run records the code that it has run as approved, and so must we for this one."""
        trust.record(named_code(self._folder.read_config(), self._folder.read_keras_objects()))

    def close(self) -> None:
        self._closed = True
        self.pipe.close()
        self._thread.join()
