"""Keras callbacks in `Agent.fit`, where an epoch is one logged point."""

from typing import TYPE_CHECKING

from tfagents_lite.core.imports import lazy_attributes

__all__ = ["Callback", "MLflow", "StopAfter", "WandB"]

if TYPE_CHECKING:
    from tfagents_lite.callbacks.ours import Callback, MLflow, StopAfter, WandB
else:
    __getattr__ = lazy_attributes(__name__, dict.fromkeys(__all__, f"{__name__}.ours"))
