"""Joins a Ray cluster that the user has started, and keeps objects in Ray's actors there."""

from __future__ import annotations

import contextlib
import functools
import logging
import signal
import socket
import threading
import time
from collections.abc import Callable, Collection, Iterator
from typing import Any

from tfagents_lite.core import shipping
from tfagents_lite.core.children import Lost
from tfagents_lite.core.errors import TrainingError, UsageError, log
from tfagents_lite.core.imports import import_extra

MOST_LOSSES = 3  # Work is given up once it has been lost this often without getting any further.
_PATIENCE = 30  # Seconds after which the user is told that no node has room.
_lock = threading.RLock()
_joined: list[str] = []  # The address, once for each user of a connection that we have opened.


def _ray() -> Any:
    return import_extra("ray", "ray", "--ray")


def _check_reachable(address: str) -> None:
    """Ray would try a wrong address for minutes."""
    host, _, port = address.rpartition(":")
    if "://" in address or not (host and port.isdecimal()):
        raise UsageError(
            f"--ray={address}: give the HOST:PORT that `ray start --head` printed, or auto. Run "
            "the command on a machine that has joined the cluster."
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, OverflowError) as error:
        raise UsageError(
            f"--ray={address} does not answer ({error}). Start the cluster with `ray start --head`."
        ) from None


def _connect(address: str, needed: Collection[str]) -> None:
    ray, handler = _ray(), signal.getsignal(signal.SIGTERM)
    if address != "auto":
        _check_reachable(address)
    files = shipping.runtime_env(needed)
    log.info("Copying %s to the Ray cluster.", ", ".join([".", *files["py_modules"]]))
    try:
        ray.init(address, runtime_env=files, logging_level=logging.ERROR)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        ray.shutdown()
        raise UsageError(f"--ray={address}: {error}") from None
    finally:  # Ray's own handler would end the run without a checkpoint.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


@contextlib.contextmanager
def joined(address: str, needed: Collection[str] = ()) -> Iterator[None]:
    """Holds a connection to a cluster. One that the user has opened is used as it is.

    Args:
        needed: As for `shipping.runtime_env`.
    """
    with _lock:
        if _joined and address not in (_joined[0], "auto"):
            raise UsageError(
                f"Another agent in this process still uses --ray={_joined[0]}. Close it first."
            )
        if ours := bool(_joined) or not _ray().is_initialized():
            if not _joined:
                _connect(address, needed)
            _joined.append(address)
    try:
        yield
    finally:
        with _lock:
            if ours and _joined.pop() and not _joined:  # The next run copies the files afresh.
                _ray().shutdown()


def cores_by_node() -> list[int]:
    return [int(node["Resources"].get("CPU", 0)) for node in _ray().nodes() if node["Alive"]]


class _Restarted:
    """The reply of an actor that Ray has made anew, and that has therefore lost its state."""


class _Host:
    """The actor. Ray sends a call again if its reply is lost, so each call has a number."""

    def __init__(self, kind: Callable[[], Any]) -> None:
        self._served, self._begun = kind(), False
        self._latest: tuple[int, Any] = 0, None

    def begin(self) -> None:
        self._begun = True

    def call(self, number: int, method: str, arguments: tuple) -> Any:
        if not self._begun:
            return _Restarted()
        if number > self._latest[0]:
            self._latest = number, getattr(self._served, method)(*arguments)
        return self._latest[1]


@functools.cache
def _actor_class() -> Any:
    return _ray().remote(max_restarts=-1, max_task_retries=-1, scheduling_strategy="SPREAD")(_Host)


class Remote:
    """An instance of `kind` on some node, which has a `close` method. Calls to it run in order.

    If its process or node dies, Ray makes a new instance where there is room. The call that was
    under way then raises `Lost`, and later calls go to the new instance.
    """

    def __init__(self, kind: Callable[[], Any], cores: float) -> None:
        self._actor, self._number = _actor_class().options(num_cpus=cores).remote(kind), 0
        self._begun = self._actor.begin.remote().future()

    def send(self, method: str, *arguments: Any) -> None:
        self._number += 1
        self._reply = self._actor.call.remote(self._number, method, arguments).future()

    def receive(self, give_up: Callable[[float], bool] = lambda seconds: False) -> Any:
        """Waits for the latest call's reply, or raises `Lost` if `give_up` says so of the wait."""
        start, told = time.monotonic(), False
        while True:
            try:
                reply = self._reply.result(0.25)
                break
            except _ray().exceptions.RayError as error:
                raise TrainingError(f"A node of the Ray cluster cannot run this: {error}") from None
            except TimeoutError:
                if give_up(waited := time.monotonic() - start):
                    raise Lost("The Ray cluster does not answer.") from None
                if waited > _PATIENCE and not (told or self._begun.done()):
                    told = True
                    log.warning("Still waiting for a node of the Ray cluster. See `ray status`.")
        if isinstance(reply, _Restarted):
            self._begun = self._actor.begin.remote().future()
            raise Lost("Its process or node died.")
        return reply


def close(remotes: Collection[Remote], seconds: float) -> None:
    """Calls each one's `close`, and ends their actors after at most `seconds`."""
    if not _ray().is_initialized():  # Ray has shut down, as at exit, and that ended them.
        return
    deadline = time.monotonic() + seconds
    for remote in remotes:
        remote.send("close")
    for remote in remotes:
        with contextlib.suppress(TrainingError):
            remote.receive(lambda _: time.monotonic() > deadline)
        _ray().kill(remote._actor)
