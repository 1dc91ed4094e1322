"""What this machine has."""

from __future__ import annotations

import contextlib
import math
import os
import platform
from pathlib import Path


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def available_memory() -> float:
    """Bytes of RAM, or a container's limit if that is lower."""
    limits = [math.inf]
    with contextlib.suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits)


def native_bfloat16() -> bool:
    """False only where the CPU is known to lack it."""
    if platform.system() != "Linux":
        return True
    return "bf16" in Path("/proc/cpuinfo").read_text()
