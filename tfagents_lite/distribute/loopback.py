"""Restricts TensorFlow's cluster port to connections from this machine.

The port runs code for anyone who reaches it, and TensorFlow opens it on every interface, whatever
address the cluster names. Linux can tie a socket that is already listening to the loopback device.
"""

from __future__ import annotations

import contextlib
import ipaddress
import os
import socket
import threading
from collections.abc import Iterator

from tfagents_lite.core.errors import UsageError

_DEVICE = b"lo"


def can_confine() -> bool:
    """Whether a socket can be bound to loopback. That needs Linux, and root before Linux 5.7."""
    with contextlib.suppress(AttributeError, OSError), socket.socket() as trial:
        trial.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, _DEVICE)
        return os.path.isdir("/proc/self/fd")
    return False


def _is_local(host: str) -> bool:
    address = ipaddress.ip_address(host.partition("%")[0])
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _sockets_on(port: int) -> Iterator[socket.socket]:
    """Yields this process's sockets on `port`, which native code has opened. Each is valid until
    the next is requested."""
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            if not os.readlink(f"/proc/self/fd/{name}").startswith("socket:"):
                continue
            with socket.socket(fileno=os.dup(int(name))) as found:
                internet = found.family in (socket.AF_INET, socket.AF_INET6)
                if internet and found.getsockname()[1] == port:
                    yield found


def _confine(port: int) -> bool:
    """Ties the port to loopback, and cuts off anyone else who has connected meanwhile. Returns
    whether it found the port open."""
    found = False
    for own in _sockets_on(port):
        if own.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
            bound_to = own.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16)
            if not bound_to.startswith(_DEVICE):
                own.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, _DEVICE)
            found = True
    if not found:
        return False
    for own in _sockets_on(port):
        with contextlib.suppress(OSError):  # A listening socket has no peer.
            if not _is_local(own.getpeername()[0]):
                own.shutdown(socket.SHUT_RDWR)
    return True


@contextlib.contextmanager
def confining(port: int) -> Iterator[None]:
    """Confines `port` to loopback as soon as the enclosed call opens it. That call then blocks
    until the other workers join, so a thread polls for the port every millisecond."""
    done = threading.Event()

    def watch() -> None:
        while not _confine(port) and not done.wait(0.001):
            pass

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
    if not _confine(port):
        raise UsageError(
            f"TensorFlow's port {port} cannot be held to this machine, and would run code for "
            "anyone who reaches it. If you trust the whole network, add --trusted_network."
        )
