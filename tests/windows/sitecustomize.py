"""Imposes Windows's documented behaviour on a Python process, and on those that it starts.

Put this folder on PYTHONPATH. The package then finds no name that only Unix has, and every module
gets Windows's rules for flushing, renaming, deleting and ending a process.
"""

import builtins
import errno
import multiprocessing.process
import os
import platform
import signal
import sys
import time
import types
from pathlib import Path

import psutil

UNIX_ONLY = {
    "os": "killpg setpgid setsid fork register_at_fork sched_getaffinity sysconf getuid",
    "signal": "SIGKILL SIGHUP SIGUSR1 pthread_kill pthread_sigmask alarm",
}
GUARDED = os.environ.get("WINDOWS_FOLDER", "\0")  # Only the files under it follow these rules.
real = types.SimpleNamespace(**vars(os), load=builtins.__import__)


def kill(pid, number):
    assert number not in (0, 1), "These are console events, which reach a whole group."
    real.kill(pid, signal.SIGKILL)


def as_on_windows(module, **changes):
    view, absent = types.ModuleType(module.__name__), UNIX_ONLY.get(module.__name__, "").split()

    def find(name):
        if name in absent:
            raise AttributeError(name)
        return getattr(module, name)

    vars(view).update(changes, __getattr__=find)
    return view


VIEWS = {
    "os": as_on_windows(os, name="nt", kill=kill),
    "signal": as_on_windows(signal, SIGBREAK=signal.SIGUSR1),  # So a test sends that.
    "platform": as_on_windows(platform, system=lambda: "Windows", machine=lambda: "AMD64"),
}


def load(name, scope=None, *more, **keywords):
    if (scope or {}).get("__name__", "").startswith("tfagents_lite"):
        if name in ("fcntl", "resource"):
            raise ModuleNotFoundError(name)
        if name in VIEWS:
            return VIEWS[name]
    return real.load(name, scope, *more, **keywords)


def refuse_if_open(path):
    full = Path(path).absolute()
    if str(full).startswith(GUARDED) and full.name != ".lock":  # filelock has its own Windows code.
        for link in Path("/proc").glob("[0-9]*/fd/*"):
            try:
                held = link.readlink()
            except OSError:
                continue
            if held.is_relative_to(full) and not held.is_dir():
                raise PermissionError(errno.EACCES, "Used by another process", str(held))


def replace(source, target, **keywords):
    refuse_if_open(source), refuse_if_open(target)
    if os.path.isdir(target):
        raise PermissionError(errno.EACCES, "Access is denied", str(target))
    real.replace(source, target, **keywords)


def rename(source, target, **keywords):
    if os.path.exists(target):
        raise FileExistsError(errno.EEXIST, "It already exists", str(target))
    replace(source, target, **keywords)


def unlink(path, *, dir_fd=None):
    refuse_if_open(path if dir_fd is None else Path(f"/proc/self/fd/{dir_fd}").readlink() / path)
    real.unlink(path, dir_fd=dir_fd)


def open_descriptor(path, *more, **keywords):
    if sys._getframe(1).f_globals["__name__"].startswith("tfagents_lite") and os.path.isdir(path):
        raise PermissionError(errno.EACCES, "Permission denied", str(path))
    return real.open(path, *more, **keywords)


def fsync(descriptor):
    if [file.mode for file in psutil.Process().open_files() if file.fd == descriptor] == ["r"]:
        raise OSError(errno.EBADF, "Bad file descriptor")
    real.fsync(descriptor)


builtins.__import__ = load
os.replace, os.rename, os.unlink, os.remove, os.fsync = replace, rename, unlink, unlink, fsync
VIEWS["os"].open = open_descriptor
multiprocessing.process.BaseProcess.terminate = multiprocessing.process.BaseProcess.kill
# Other threads and processes go on between one kill and the next.
psutil.Process.kill = lambda self, kill=psutil.Process.kill: kill(self) or time.sleep(0.2)
