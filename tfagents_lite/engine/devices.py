"""Chooses the device that a run trains on."""

from __future__ import annotations

import re
from typing import NamedTuple

from tfagents_lite.core import hardware
from tfagents_lite.core.config import Config
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.imports import install_hint
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.engine.job import Job
from tfagents_lite.ops.placement import HOST

_NO_XLA = "XLA cannot use this kind of GPU"  # Such as Apple's, which is a plugin.


class Choice(NamedTuple):
    device: str  # Empty if there is no GPU.
    why: str

    def __str__(self) -> str:
        return (
            f"Training on {self.device if self.device not in ('', HOST) else 'the CPU'}: {self.why}"
        )


def is_tiny(config: Config, spaces: Spaces) -> bool:
    """Whether an update is too little work to share among threads, or to send to a GPU."""
    widest = max(config.hidden_sizes or (64,))
    small = widest**2 * config.usual_batch_size < 2**23
    return spaces.kind == "vector" and not config.network and small


def parsed(asked: str) -> str:
    """Turns gpu, cuda:1 or /device:GPU:1 into TensorFlow's device name. Returns "" for auto."""
    found = re.fullmatch(r"auto|/?(?:device:)?(cpu|gpu|cuda)(?::(\d+))?", asked.strip().lower())
    if not found:
        raise UsageError(f"--device={asked}: expected auto, cpu, gpu or one such as gpu:1.")
    return f"{'CPU' if found[1] == 'cpu' else 'GPU'}:{int(found[2] or 0)}" if found[1] else ""


def _no_gpu() -> str:
    if not hardware.nvidia_cards():
        return "TensorFlow finds no GPU."
    if hardware.on_windows():
        return "TensorFlow cannot use the NVIDIA card from Windows itself. Run it in WSL2."
    return (
        "TensorFlow cannot use the NVIDIA card, most likely for want of CUDA's libraries, which "
        f"are the cuda extra. {install_hint('cuda')}"
    )


def choose(job: Job) -> Choice:
    """Returns the training device and the reason for it, without starting TensorFlow's runtime."""
    config, gpus = job.config, len(tf.config.get_visible_devices("GPU"))
    asked, host = parsed(config.device), HOST if gpus else ""
    theirs = job.keras_objects.devices if config.strategy == "single" else {}
    owner = min(theirs, default="")
    own = theirs.get(owner, "")
    for name, device in theirs.items():
        if device != (asked or own):
            raise UsageError(
                f"The run is to train on {asked or own}, and its {name} is on {device}. Make "
                f"that inside `with tf.device({asked or own!r}):`."
            )
    if asked.startswith("GPU"):
        if int(asked[4:]) >= max(gpus, _logical_gpus() if gpus else 0):
            there = f"TensorFlow has {gpus}, counted from gpu:0." if gpus else _no_gpu()
            raise UsageError(f"--device={config.device}: {there}")
        if not tf.test.is_built_with_gpu_support() and config.compile != "graph":
            raise UsageError(f"--device={config.device}: {_NO_XLA}. Add --compile=graph.")
    if asked:
        return Choice(host if asked == HOST else asked, "--device asks for it.")
    if not gpus and own in ("", HOST):
        return Choice("", _no_gpu())
    if own:
        return Choice(own, f"your {owner}'s variables are there.")
    if not tf.test.is_built_with_gpu_support():
        return Choice(HOST, f"{_NO_XLA}.")
    if config.strategy == "mirrored":
        return Choice("GPU:0", "--strategy=mirrored also sends each other GPU its share.")
    if is_tiny(config, job.spaces):
        return Choice(HOST, "a network this small is quicker there. --device=gpu overrides that.")
    return Choice("GPU:0", "the network is large enough to gain from it.")


def _logical_gpus() -> int:
    """Counts the logical GPUs, since a program may have split a card into several."""
    splits = map(tf.config.get_logical_device_configuration, tf.config.get_visible_devices("GPU"))
    return sum(len(split or [0]) for split in splits)
