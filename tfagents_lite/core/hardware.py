"""Detects this machine's cores, memory, GPUs and CPU features, and sets TensorFlow up for them."""

from __future__ import annotations

import contextlib
import itertools
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import psutil

VISIBLE_CARDS = "CUDA_VISIBLE_DEVICES"
_ONEDNN = "TF_ENABLE_ONEDNN_OPTS"


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def has_cpu_quota() -> bool:
    """Whether a container limits this process's CPU time, as `docker run --cpus` does."""
    for name in ("cpu.max", "cpu/cpu.cfs_quota_us"):  # With no limit they say max and -1.
        with contextlib.suppress(OSError):
            return Path("/sys/fs/cgroup", name).read_text()[:1].isdigit()
    return False


def available_memory() -> float:
    """Bytes of RAM, or a container's or the process's limit if that is lower."""
    limits = [psutil.virtual_memory().total]
    with contextlib.suppress(ImportError):
        import resource

        cap = resource.getrlimit(resource.RLIMIT_AS)[0]
        limits += [] if cap == resource.RLIM_INFINITY else [cap]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits)


def on_windows() -> bool:
    return platform.system() == "Windows"


def nvidia_cards() -> list[str]:
    """Returns the NVIDIA GPUs that this process may use, as `CUDA_VISIBLE_DEVICES` names them."""
    try:
        listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    every = ",".join(number.decode() for number in re.findall(rb"(?m)^GPU (\d+):", listed))
    named = os.environ.get(VISIBLE_CARDS, every).split(",") if every else []
    return list(itertools.takewhile(lambda name: name not in ("", "-1"), map(str.strip, named)))


def _has(feature: str) -> bool:
    """Whether the CPU has a feature flag. Outside Linux it is assumed to have it."""
    return platform.system() != "Linux" or feature in Path("/proc/cpuinfo").read_text()


def _x86() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64")


def native_bfloat16(unknown: bool = False) -> bool:
    """Whether the CPU has bfloat16 arithmetic. Outside Linux the answer is `unknown`."""
    return _has("bf16") if platform.system() == "Linux" else unknown


def onednn_has_bfloat16() -> bool:
    """Whether convolutions in bfloat16 are known to be quick, which takes oneDNN on an x86 CPU."""
    return _x86() and native_bfloat16() and os.environ.get(_ONEDNN) != "0"


def share_gpu_memory() -> None:
    """Turns on GPU memory growth. Otherwise TensorFlow takes all of a GPU's memory on first use."""
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


def prefer_onednn() -> None:
    """Turns oneDNN on for x86 CPUs, unless the environment already sets it.

    TensorFlow leaves oneDNN off on CPUs that have only AVX2, although training is 1.5 times as fast
    with it. The setting cannot change once TensorFlow has loaded.
    """
    if _x86() and "tensorflow" not in sys.modules:
        os.environ.setdefault(_ONEDNN, "1")


def onednn_left_off() -> bool:
    return _x86() and _ONEDNN not in os.environ and not (_has("avx512_vnni") or _has("avx_vnni"))


def onednn_without_avx512() -> bool:
    """Whether oneDNN may be running on a CPU without AVX-512.

    oneDNN then uses its reference code, hundreds of times slower, to convolve a batch of exactly
    one and to differentiate a dilated kernel.
    """
    if not _x86() or (platform.system() == "Linux" and _has("avx512f")):
        return False
    return os.environ.get(_ONEDNN, "1" if _has("avx_vnni") else "0") != "0"
