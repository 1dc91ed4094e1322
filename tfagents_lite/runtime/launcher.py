"""Runs workers as child processes, and tells the user plainly when one is lost.

TensorFlow ends a worker with a native abort when a peer goes silent, which no Python code in that
worker can catch. So every worker is a child of a supervisor: of one that starts a whole local
cluster, or of one per machine under `TF_CONFIG`.
"""

from __future__ import annotations

import contextlib
import json
import logging
import multiprocessing.connection
import os
import socket
import threading
import traceback
from collections.abc import Callable, Generator
from typing import Any

from gymnasium.vector.utils import CloudpickleWrapper

from tfagents_lite.config import Config
from tfagents_lite.envs.workers import WorkerTraceback
from tfagents_lite.errors import TrainingError, UsageError, log
from tfagents_lite.lazy import tf
from tfagents_lite.runtime import strategies
from tfagents_lite.runtime.progress import Progress
from tfagents_lite.runtime.signals import Interrupted, StopRequest

Reports = Generator[Progress, None, None]
_RESUME = "The last checkpoint is intact, and the same command resumes from it."


class _Forward(logging.Handler):
    def __init__(self, pipe: Any) -> None:
        super().__init__()
        self._pipe = pipe

    def emit(self, record: logging.LogRecord) -> None:
        self._pipe.send(("notice", record.levelno, record.getMessage()))


def _work(pipe: Any, cluster: str, start: Callable[[], Reports], reporting: bool) -> None:
    os.environ["TF_CONFIG"] = cluster
    leaving = threading.Event()

    def listen() -> None:
        with contextlib.suppress(EOFError, ConnectionError):
            while pipe.recv():
                leaving.set()
        os._exit(1)  # The supervisor has gone, or has heard all that it needs.

    threading.Thread(target=listen, daemon=True).start()
    log.addHandler(_Forward(pipe))
    log.setLevel(logging.INFO if reporting else logging.WARNING)
    log.propagate = False
    try:
        with contextlib.closing(start()) as reports:
            for progress in reports:
                if reporting:
                    pipe.send(("progress", progress))
                if leaving.is_set():
                    break
        pipe.send(("done", None))
    except Interrupted as interrupt:
        pipe.send(("done", str(interrupt), interrupt.number))
    except UsageError as error:
        pipe.send(("refused", str(error)))
    except (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError):
        pipe.send(("lost",))
    except Exception as error:
        cause = error.__cause__ if isinstance(error, TrainingError) else error
        if "ollective ops is aborted" in str(error):
            pipe.send(("lost",))
        else:
            pipe.send(("failed", str(error), cause and "".join(traceback.format_exception(cause))))


def local_cluster(size: int) -> list[str]:
    """TF_CONFIG for each of `size` workers on free loopback ports."""
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(size)]
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in held]}
    return [
        json.dumps({"cluster": cluster, "task": {"type": "worker", "index": i}})
        for i in range(size)
    ]


def supervise(config: Config, start: Callable[[], Reports]) -> Reports:
    """Calls `start` in each worker, and passes on the first one's reports."""
    if strategies.needs_launcher(config):
        clusters = local_cluster(config.num_workers or strategies.DEFAULT_WORKERS)
    else:
        strategies.place(config)
        clusters = [os.environ["TF_CONFIG"]]
    context = multiprocessing.get_context("spawn")
    workers: dict[Any, Any] = {}
    with StopRequest() as stop, contextlib.ExitStack() as stack:
        for cluster in clusters:
            ours, theirs = context.Pipe()
            process = context.Process(
                target=_work, args=(theirs, cluster, CloudpickleWrapper(start), not workers)
            )
            process.start()
            theirs.close()
            stack.callback(_end, ours, process)
            workers[ours] = process
        yield from _listen(workers, stop)


def _end(pipe: Any, process: Any) -> None:
    pipe.close()
    process.join(5)
    process.kill()
    process.join()


def _listen(workers: dict[Any, Any], stop: StopRequest) -> Reports:
    running, interrupt = list(workers), None
    forwarded = leaving = False
    while running:
        if stop.made() and not forwarded:
            forwarded = True
            for pipe in running:
                workers[pipe].terminate()
        ready: list[Any] = multiprocessing.connection.wait(running, 0.25)
        for pipe in ready:
            try:
                kind, *details = pipe.recv()
            except (EOFError, ConnectionError):
                kind, details = "lost", []
            if kind == "progress" and not leaving:
                try:
                    yield details[0]
                except GeneratorExit:
                    leaving = True
                    pipe.send(True)
            elif kind == "notice":
                log.log(details[0], "%s", details[1])
            elif kind == "done":
                running.remove(pipe)
                interrupt = (
                    Interrupted(details[0], stop.number or details[1]) if details[0] else None
                )
            elif kind == "refused":
                raise UsageError(details[0])
            elif kind == "failed":
                raise TrainingError(details[0]) from (
                    WorkerTraceback(details[1]) if details[1] else None
                )
            elif kind == "lost":
                if stop.made():
                    raise Interrupted(f"Stopped. {_RESUME}", stop.number)
                raise TrainingError(
                    f"A worker died or cannot be reached, so the others stop. {_RESUME}"
                )
    if interrupt:
        raise interrupt
