"""Sets up `tf.distribute`, and lets Python code on all workers agree."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import signal
from typing import Any

from tfagents_lite.core.config import Config
from tfagents_lite.core.errors import UsageError, log
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.options import parse_option
from tfagents_lite.distribute import loopback
from tfagents_lite.distribute.replicas import Replicas
from tfagents_lite.ops.placement import HOST, off_host

DEFAULT_WORKERS = 2
_MAY_DIFFER = (
    "logdir",
    "init_from",
    "threads",
    "env_workers",
    "ray",
    "profile",
    "num_workers",
    "device",
    "mlflow",
    "wandb",
    "trust",
)
# Options copied from the chief. On resuming it has their resolved values from the start of the run,
# which a worker on another disk lacks.
_FROM_THE_CHIEF = (
    "eval_every", "checkpoint_every", "log_every", "hidden_sizes", "activation", "shared_torso",
)  # fmt: skip


def needs_launcher(config: Config) -> bool:
    return config.strategy == "multi_worker" and not os.environ.get("TF_CONFIG")


def place(config: Config) -> tuple[int, int]:
    """This process's rank, where 0 is the chief, and the number of workers."""
    if config.strategy != "multi_worker" or needs_launcher(config):
        return 0, 1
    try:
        described = json.loads(os.environ["TF_CONFIG"])
        cluster, task = described["cluster"], described["task"]
        tasks = [(job, i) for job in ("chief", "worker") for i in range(len(cluster.get(job, [])))]
        rank = tasks.index((task["type"], int(task["index"])))
        if set(cluster) - {"chief", "worker"}:
            raise ValueError("only chief and worker tasks are supported")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(
            f"TF_CONFIG cannot be used ({error}). Write it like "
            '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}.'
        ) from None
    if config.num_workers not in (None, len(tasks)):
        raise UsageError(f"--num_workers={config.num_workers}, but TF_CONFIG lists {len(tasks)}.")
    return rank, len(tasks)


def local_devices(config: Config, device: str) -> int:
    if config.strategy != "mirrored":
        return 1
    gpus = len(tf.config.get_visible_devices("GPU")) if device.startswith("GPU") else 0
    return gpus or config.num_workers or DEFAULT_WORKERS


def make_replicas(config: Config, device: str = "") -> Replicas:
    if config.strategy == "single":
        if device.startswith("CPU") and off_host(device):
            _cpus(int(device[4:]) + 1, f"--device={config.device}")
        return Replicas(device=device)
    if config.strategy == "mirrored" and device.startswith("GPU"):
        return Replicas(tf.distribute.MirroredStrategy(), device=device)
    if config.strategy == "mirrored":
        cpus = _cpus(local_devices(config, device), "--strategy=mirrored")
        strategy = tf.distribute.MirroredStrategy(cpus, tf.distribute.ReductionToOneDevice())
        return Replicas(strategy, device=device)
    if device == HOST:  # The strategy takes every GPU that it can see.
        with contextlib.suppress(RuntimeError):
            tf.config.set_visible_devices([], "GPU")
    rank, workers = place(config)
    if rank == 0:
        log.info("Waiting for %d workers to join.", workers)
    here = max(os.environ["TF_CONFIG"].count("127.0.0.1:"), 1)
    try:
        with _port_guard(config, workers):
            strategy = tf.distribute.MultiWorkerMirroredStrategy()
        with contextlib.suppress(TypeError, ValueError):  # The strategy would swallow SIGTERM.
            signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        return Replicas(strategy, rank, workers, here, device)
    except RuntimeError as error:
        raise UsageError(
            f"--strategy=multi_worker must be the first use of TensorFlow in a process: {error}"
        ) from None


def _port_guard(config: Config, workers: int) -> Any:
    """Confines the cluster port to loopback, unless the network is trusted. A lone worker opens no
    port."""
    if config.trusted_network or workers == 1:
        return contextlib.nullcontext()
    described = json.loads(os.environ["TF_CONFIG"])
    address = described["cluster"][described["task"]["type"]][int(described["task"]["index"])]
    return loopback.confining(int(address.rpartition(":")[2]))


def agreed(config: Config, replicas: Replicas) -> Config:
    """Returns this worker's config. Raises if it differs from the chief's where it must not."""
    if replicas.workers == 1:
        return config
    text = json.dumps(dataclasses.asdict(config))
    ours, chiefs = json.loads(text), json.loads(_chiefs_text(replicas, text))
    free = _MAY_DIFFER + _FROM_THE_CHIEF
    differ = [k for k in chiefs if k not in free and (k not in ours or ours[k] != chiefs[k])]
    if anyone(replicas, bool(differ)):
        wanted = " ".join(f"--{name}={json.dumps(chiefs[name])}" for name in differ[:8])
        where = f"The chief has {wanted}" if differ else "Each that differs says how"
        raise UsageError(f"The workers have different settings. {where}. Give all the same flags.")
    taken = {k: parse_option(type(config), k, chiefs[k]) for k in _FROM_THE_CHIEF if k in ours}
    return dataclasses.replace(config, **taken)


def _cpus(count: int, flag: str) -> list[Any]:
    """Splits the CPU into logical devices."""
    with contextlib.suppress(RuntimeError):
        split = [tf.config.LogicalDeviceConfiguration()] * count
        tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], split)
    devices = tf.config.list_logical_devices("CPU")[:count]
    if len(devices) < count:
        raise UsageError(
            f"The CPU cannot be split into {count} devices once TensorFlow is running. Train with "
            f"{flag} before any other use of TensorFlow in this process."
        )
    return devices


def _total(replicas: Replicas, number: Any) -> float:
    if replicas.workers == 1:
        return float(number)
    return float(replicas.total(tf.constant(float(number), tf.float64)))


def chiefs_number(replicas: Replicas, number: Any) -> float:
    return _total(replicas, number if replicas.chief else 0)


def _chiefs_text(replicas: Replicas, text: str) -> str:
    size = int(chiefs_number(replicas, len(text)))
    codes = replicas.chiefs(tf.constant(list(map(ord, text[:size].ljust(size))), tf.float32))
    return "".join(chr(int(code)) for code in codes.numpy())


def anyone(replicas: Replicas, condition: bool) -> bool:
    return _total(replicas, condition) > 0


def everyone(replicas: Replicas, condition: bool) -> bool:
    return not anyone(replicas, not condition)


def wait_for_all(replicas: Replicas) -> None:
    _total(replicas, 0)
