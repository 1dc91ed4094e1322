"""Sets up threads and `tf.distribute`, and lets Python code on all workers agree."""

from __future__ import annotations

import contextlib
import os
from typing import Any

from tfagents_lite.config import Config
from tfagents_lite.lazy import tf
from tfagents_lite.replicas import Replicas


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def set_threads(config: Config) -> int:
    """Returns the threads per op that are in force: they cannot change once TensorFlow runs."""
    threading = tf.config.threading
    with contextlib.suppress(RuntimeError):
        threading.set_intra_op_parallelism_threads(config.threads)
        # The loop is a chain of ops, and a second thread only adds hand-overs to it.
        several = (config.num_workers or 1) if config.strategy == "mirrored" else 1
        threading.set_inter_op_parallelism_threads(max(getattr(config, "actors", 1), several))
    return threading.get_intra_op_parallelism_threads() or cores()


def make_replicas(config: Config) -> Replicas:
    return Replicas()


def _total(replicas: Replicas, number: Any) -> float:
    if replicas.workers == 1:
        return float(number)
    return float(replicas.total(tf.constant(float(number), tf.float64)))


def chiefs_number(replicas: Replicas, number: Any) -> float:
    return _total(replicas, number if replicas.chief else 0)


def anyone(replicas: Replicas, condition: bool) -> bool:
    return _total(replicas, condition) > 0


def everyone(replicas: Replicas, condition: bool) -> bool:
    return not anyone(replicas, not condition)


def is_chief(config: Config) -> bool:
    return True
