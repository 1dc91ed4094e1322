"""Chooses the dtype in which a run's torsos compute."""

from __future__ import annotations

from tfagents_lite.core import hardware
from tfagents_lite.core.config import Config
from tfagents_lite.core.errors import UsageError, log
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.engine import devices

# In the smaller torsos, converting takes as long as the quicker arithmetic saves.
_LARGE_TORSOS = ("nature", "resnet")


def chosen(config: Config, spaces: Spaces, asked: bool) -> str:
    """Returns float32 or bfloat16. The run stores the choice, and resumes with it if it still can.

    Args:
        asked: Whether the user has named the option, in this launch or an earlier one.
    """
    gains = _gains_safely(config, spaces)
    if config.precision == "auto" or (config.precision == "bfloat16" and gains and not asked):
        choice = "bfloat16" if gains and _runs_quickly(config, spaces) else "float32"
        if config.precision not in ("auto", choice):
            log.warning("bfloat16 does not suit this machine or these options, so float32 is used.")
        return choice
    if config.eager and config.precision == "bfloat16":
        raise UsageError("--eager runs in float32. Drop --precision.")
    slow = config.precision == "bfloat16" and not hardware.native_bfloat16(unknown=True)
    if slow and _is_on_cpu(config, spaces):
        # TensorFlow's bfloat16 emulation makes convolutions over a hundred times slower.
        log.warning("This CPU has no bfloat16 arithmetic, so the run uses float32.")
        return "float32"
    return config.precision


def _gains_safely(config: Config, spaces: Spaces) -> bool:
    """Whether the network gains from bfloat16, and the run loses nothing by it.

    That dtype keeps eight bits of a number, which is enough for a picture of bytes and may not be
    for a measurement. A verdict on a baseline or a limit must hold for the float32 export.
    """
    seen = [field for field in spaces.fields if field.kind != "mask"]
    pictures = bool(seen) and all(x.kind == "image" and x.dtype == "uint8" for x in seen)
    large = config.torso in _LARGE_TORSOS and not config.network
    return pictures and large and not (config.is_reviewed or "precision" in config.unused)


def _runs_quickly(config: Config, spaces: Spaces) -> bool:
    """Whether oneDNN will compute the convolutions. A strategy's machines may differ in that."""
    plain = config.strategy == "single" and config.compile != "xla" and not config.eager
    return plain and hardware.onednn_has_bfloat16() and _is_on_cpu(config, spaces)


def _is_on_cpu(config: Config, spaces: Spaces) -> bool:
    asked = devices.parsed(config.device)
    stays = asked.startswith("CPU") if asked else devices.is_tiny(config, spaces)
    return stays or not tf.config.list_physical_devices("GPU")
