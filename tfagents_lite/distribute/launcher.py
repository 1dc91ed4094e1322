"""Runs workers as child processes, and tells the user plainly when one is lost.

TensorFlow ends a worker with a native abort when a peer goes silent, which no Python code in that
worker can catch. So every worker is a child of a supervisor: of one that starts a whole local
cluster, or of one per machine under `TF_CONFIG`.
"""

from __future__ import annotations

import contextlib
import json
import logging
import os
import socket
from collections.abc import Generator

from tfagents_lite.core.children import Lost, ready
from tfagents_lite.core.config import Config
from tfagents_lite.core.errors import TrainingError
from tfagents_lite.core.hardware import VISIBLE_CARDS, nvidia_cards
from tfagents_lite.core.progress import Progress
from tfagents_lite.distribute import strategies
from tfagents_lite.distribute.child_runs import ChildRun, Fit
from tfagents_lite.distribute.signals import Interrupted, StopRequest

Reports = Generator[Progress, None, None]
_RESUME = "The last checkpoint is intact, and the same command resumes from it."


def local_cluster(size: int) -> list[str]:
    """TF_CONFIG for each of `size` workers on free loopback ports."""
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(size)]
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in held]}
    return [
        json.dumps({"cluster": cluster, "task": {"type": "worker", "index": i}})
        for i in range(size)
    ]


def supervise(config: Config, fit: Fit, stop: StopRequest) -> Reports:
    """Calls `fit` in each worker, and passes on the first one's reports."""
    if strategies.needs_launcher(config):
        clusters = local_cluster(config.num_workers or strategies.DEFAULT_WORKERS)
    else:
        strategies.place(config)
        clusters = [os.environ["TF_CONFIG"]]
    workers: list[ChildRun] = []
    cards = nvidia_cards() if strategies.needs_launcher(config) else []
    with stop, contextlib.ExitStack() as stack:
        for cluster in clusters:
            level = logging.WARNING if workers else logging.INFO
            card = {VISIBLE_CARDS: cards[len(workers) % len(cards)]} if cards else {}
            workers.append(ChildRun(fit, {"TF_CONFIG": cluster} | card, level))
            stack.callback(workers[-1].close)
        try:
            yield from _listen(workers, stop)
        except Lost:
            if stop.made():
                raise Interrupted(f"Stopped. {_RESUME}", stop.number) from None
            raise TrainingError(
                f"A worker died or cannot be reached, so the others stop. {_RESUME}"
            ) from None


def _listen(workers: list[ChildRun], stop: StopRequest) -> Reports:
    interrupt, forwarded, leaving = None, False, False
    while running := [worker for worker in workers if not worker.done]:
        if stop.made() and not forwarded:
            forwarded = True
            for worker in running:
                worker.interrupt()
        for worker in ready(running):
            try:
                if (progress := worker.next_report()) and worker is workers[0] and not leaving:
                    yield progress
            except GeneratorExit:
                leaving = True
                worker.leave()
            except Interrupted as error:  # The others are still saving.
                interrupt = Interrupted(str(error), stop.number or error.number)
    if interrupt:
        raise interrupt
