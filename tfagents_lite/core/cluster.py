"""Joins a Ray cluster that the user has started, and keeps objects in Ray's actors there."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import logging
import os
import pickle
import signal
import socket
import threading
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import cloudpickle

from tfagents_lite.core import shipping
from tfagents_lite.core.children import Lost
from tfagents_lite.core.errors import TrainingError, UsageError, log
from tfagents_lite.core.imports import import_extra

MOST_LOSSES = 3  # Work is retried this often, if it is lost without getting any further.
_PATIENCE = 60  # Seconds of waiting for a reply, after which the user is told.
_lock = threading.RLock()


@dataclasses.dataclass
class _Connection:
    """A connection that we have opened, and the files that the cluster got through it."""

    address: str
    files: dict[str, Any]
    stamps: dict[Path, int]
    users: int = 0


_open: _Connection | None = None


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


def _connect(address: str, files: dict[str, Any]) -> _Connection:
    ray, handler = _ray(), signal.getsignal(signal.SIGTERM)
    if address != "auto":
        _check_reachable(address)
    stamps = shipping.stamps(files)
    log.info("Copying %s to the Ray cluster.", ", ".join([".", *files["py_modules"]]))
    try:
        ray.init(address, runtime_env=copy.deepcopy(files), logging_level=logging.ERROR)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        ray.shutdown()
        raise UsageError(f"--ray={address}: {error}") from None
    finally:  # Ray's own handler would end the run without a checkpoint.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
    return _Connection(address, files, stamps)


def _refuse_stale(connection: _Connection, address: str, files: dict[str, Any]) -> None:
    """Ray copies files only as it connects, and a process has only one connection."""
    now = shipping.stamps(files)
    edited = [x for x, stamp in connection.stamps.items() if now.get(x) != stamp]
    added = [x for x in now.keys() - connection.stamps.keys() if x.suffix == ".py"]
    if changed := edited or added:
        why = f"{changed[0]} has changed since it was copied to the Ray cluster"
    elif address not in (connection.address, "auto"):
        why = f"This process is connected to --ray={connection.address}"
    else:
        return
    raise UsageError(f"{why}. First close() each agent that still uses the cluster.")


@contextlib.contextmanager
def joined(address: str, needed: Collection[str] = (), inner: bool = False) -> Iterator[None]:
    """Holds a connection to a cluster, whose nodes get the current folder as it is now.

    If the user has called `ray.init`, that connection is used, with the files that they gave it.

    Args:
        needed: As for `shipping.runtime_env`.
        inner: Whether the caller is part of a run that has joined already, and keeps its files.
    """
    global _open
    with _lock:
        if not _ray().is_initialized():
            _open = _connect(address, shipping.runtime_env(os.getcwd(), needed))
        elif _open and not inner:
            _refuse_stale(_open, address, shipping.runtime_env(os.getcwd(), needed))
        if connection := _open:
            connection.users += 1
    try:
        yield
    finally:
        with _lock:
            if connection:
                connection.users -= 1
                if connection is _open and not connection.users:
                    _open = None
                    _ray().shutdown()


def cores_by_node() -> list[int]:
    return [int(node["Resources"].get("CPU", 0)) for node in _ray().nodes() if node["Alive"]]


def temporary_folder() -> str:
    """Returns the folder for Ray's own files on this node."""
    return _ray().get_runtime_context().get_temp_dir()


class _Host:
    """The actor. Ray sends a call again if its reply is lost, so each call has a number.

    Ray does not repeat `begin` when it restarts an actor, which is how a restart is noticed.
    Calls and replies are pickled here, since Ray passes bytes on much sooner than other objects.
    """

    def __init__(self, kind: Callable[[], Any]) -> None:
        self._served, self._begun = kind(), False
        self._number, self._reply = 0, b""

    def begin(self) -> None:
        self._begun = True

    def call(self, message: bytes) -> bytes | None:
        """Returns None if Ray has made this actor anew, and its state is therefore lost."""
        if not self._begun:
            return None
        number, method, arguments = pickle.loads(message)
        if number > self._number:
            self._reply = cloudpickle.dumps(getattr(self._served, method)(*arguments))
            self._number = number
        return self._reply


@functools.cache
def _actor_class() -> Any:
    return _ray().remote(
        max_restarts=-1,
        max_task_retries=-1,
        scheduling_strategy="SPREAD",
        enable_task_events=False,  # Ray's head would otherwise record every step of every env.
    )(_Host)


@functools.cache
def _warn_of_waiting() -> None:
    log.warning(
        "No reply has come from the Ray cluster for a minute. Unless the env is that slow, no node "
        "has room: see `ray status`, and add one."
    )


class Remote:
    """An instance of `kind` on some node, which has a `close` method. Calls to it run in order.

    If its process or node dies, Ray makes a new instance where there is room. The call that was
    under way then raises `Lost`, and later calls go to the new instance.
    """

    def __init__(self, kind: Callable[[], Any], cores: float) -> None:
        self._actor, self._number = _actor_class().options(num_cpus=cores).remote(kind), 0
        self._actor.begin.remote()

    def send(self, method: str, *arguments: Any) -> None:
        self._number += 1
        message = cloudpickle.dumps((self._number, method, arguments))
        self._reply = self._actor.call.remote(message).future()

    def receive(self, give_up: Callable[[float], bool] = lambda seconds: False) -> Any:
        """Waits for the reply to the latest call.

        Args:
            give_up: Takes the seconds waited, and returns whether to raise `Lost` instead.
        """
        start = time.monotonic()
        while True:
            try:
                reply = self._reply.result(0.25)
                break
            except _ray().exceptions.RayError as error:
                raise TrainingError(f"A node of the Ray cluster cannot run this: {error}") from None
            except TimeoutError:
                if give_up(waited := time.monotonic() - start):
                    raise Lost("The Ray cluster does not answer.") from None
                if waited > _PATIENCE:
                    _warn_of_waiting()
        if reply is None:
            self._actor.begin.remote()
            raise Lost("Its process or node died.")
        try:
            return pickle.loads(reply)
        except (ImportError, AttributeError) as error:
            raise TrainingError(
                f"A reply from the Ray cluster cannot be read here ({error}). Install the same "
                "packages on every machine."
            ) from None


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
