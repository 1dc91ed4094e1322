"""Process-wide settings, such as thread pools, global seeds and garbage collection.

Inside a user's program the library leaves these settings as it found them, unless a run is given
`threads`. Commands, workers and programs that call `configure` are *dedicated* processes, in which
the library may change the settings.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import gc
import os
import sys
import time
import weakref
from collections.abc import Iterator

from tfagents_lite.core import hardware, lazy, surroundings
from tfagents_lite.core.errors import UsageError, log
from tfagents_lite.core.lazy import keras, tf
from tfagents_lite.core.surroundings import Surroundings


@dataclasses.dataclass
class _State:
    dedicated: bool = False
    threads: int | None = None  # As given to `configure`.
    runs_in: int = 0  # The id of the process in which we first used TensorFlow.
    agents: weakref.WeakSet = dataclasses.field(default_factory=weakref.WeakSet)
    next_collection: float = 0.0


_state = _State()


def configure(*, threads: int | None = None, quiet: bool = True) -> None:
    """Sets this process up for training, as the commands do. It cannot be undone.

    The first run then sizes TensorFlow's thread pools for its networks, oneDNN is used on every x86
    CPU, GPU memory is taken as it is needed, each agent's seed also seeds TensorFlow, and the
    current folder stays on `sys.path`. Call it before importing TensorFlow or Keras. A setting that
    can no longer be changed is left as it is, with one warning.

    Args:
        threads: Threads per op for all runs, in place of the first run's choice.
        quiet: Whether to hide TensorFlow's own logs, unless `TF_CPP_MIN_LOG_LEVEL` is set.

    Example:
        >>> tl.configure(threads=1)
    """
    if threads is not None and (type(threads) is not int or threads < 1):
        raise UsageError(f"configure(threads={threads!r}): expected a whole number from 1 up.")
    if "tensorflow" in sys.modules and not _state.dedicated:
        late = []
        if quiet and "TF_CPP_MIN_LOG_LEVEL" not in os.environ:
            late.append("hide TensorFlow's logs")
        if hardware.onednn_left_off():
            late.append("turn on oneDNN")
        if late:
            _warn_once(
                f"It is too late to {' or '.join(late)}. Call tfagents_lite.configure() before "
                "importing TensorFlow or Keras."
            )
    dedicate(quiet)
    if threads:
        _state.threads = threads
        use_threads(threads)


def dedicate(quiet: bool = True) -> None:
    """Marks this process as dedicated, as `configure` does, for commands and workers."""
    _state.dedicated = lazy.freeze_imports = True
    if quiet and "tensorflow" not in sys.modules:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    hardware.prefer_onednn()
    hardware.share_gpu_memory()
    if os.getcwd() not in sys.path:  # For what the user's modules import later.
        sys.path.append(os.getcwd())


def refuse_fork() -> None:
    """Raises an error in a process that was forked after TensorFlow had started.

    Call this before using TensorFlow. A forked child lacks TensorFlow's threads, and would hang.
    """
    _state.runs_in = _state.runs_in or os.getpid()
    if _state.runs_in != os.getpid():
        raise UsageError(
            "This process was forked after TensorFlow had started, and cannot use it. Start it "
            'with multiprocessing.get_context("spawn"), and load the agent or the export there.'
        )


def in_notebook() -> bool:
    """Whether this is a Jupyter kernel, as in JupyterLab, VS Code and Colab."""
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


def chooses_threads() -> bool:
    """Whether a run may size TensorFlow's thread pools without the user asking for it."""
    return _state.dedicated and not _state.threads


@functools.cache
def _warn_once(notice: str) -> None:
    log.warning("%s", notice)


def use_threads(wanted: int | None, chains: int = 1) -> int:
    """Tries to set the threads per op, and returns the number in force.

    The number cannot change once TensorFlow is running.
    """
    pools = tf.config.threading
    running = pools.get_intra_op_parallelism_threads() or hardware.cores()
    if _state.dedicated:  # An actor's or a device's work is one chain of ops, for one thread.
        with contextlib.suppress(RuntimeError):
            pools.set_inter_op_parallelism_threads(chains)
    if wanted in (None, running):
        return running
    try:
        pools.set_intra_op_parallelism_threads(wanted)
    except RuntimeError:
        _warn_once(
            f"It is too late for threads={wanted}: TensorFlow already runs with {running}. Call "
            f"tfagents_lite.configure(threads={wanted}) at the start of a new process."
        )
        return running
    if not _state.dedicated:
        _warn_once(f"This run has threads={wanted}, which TensorFlow keeps for the whole process.")
    return pools.get_intra_op_parallelism_threads()


@contextlib.contextmanager
def building(seed: int) -> Iterator[None]:
    """A context for building networks and envs, and for tracing.

    Inside it the global random generators are seeded, and the garbage collector, which tracing
    triggers often, skips older objects.
    """
    refuse_fork()
    with surroundings.exclusive, contextlib.ExitStack() as stack:
        _check_keras()
        stack.enter_context(Surroundings(seed))
        if _state.dedicated:  # TensorFlow's global seed cannot be restored afterwards.
            keras.utils.set_random_seed(seed % 2**32)
        if not (lazy.frozen or gc.get_freeze_count()):
            gc.freeze()
            stack.callback(gc.unfreeze)
        yield


def free_dropped_agents(new: object) -> None:
    """Garbage-collects agents that are no longer in use. Call this before building agent `new`.

    Agents have reference cycles, and Python's collector counts objects rather than bytes, so a
    dropped agent may stay alive with its replay and threads. Collection runs here only if earlier
    agents exist, and for at most a tenth of the time.
    """
    if _state.agents and (start := time.monotonic()) >= _state.next_collection:
        gc.collect()
        _state.next_collection = start + 10 * (time.monotonic() - start)
    _state.agents.add(new)


def _check_keras() -> None:
    """Refuses global Keras settings that would change the networks without a run recording it."""
    found = {
        "backend": (keras.config.backend(), "tensorflow"),
        "image_data_format": (keras.config.image_data_format(), "channels_last"),
        "floatx": (keras.config.floatx(), "float32"),
        "dtype policy": (keras.config.dtype_policy().name, "float32"),
    }
    for name, (value, needed) in found.items():
        if value != needed:
            raise UsageError(
                f"Keras's {name} is {value}, and must be {needed}. Change it in your program, in "
                "KERAS_BACKEND or in ~/.keras/keras.json."
            )
