"""Keras torsos, recurrent cores and heads; input coding; action distributions.

A module that subclasses Keras is imported only when it is needed. The others load without
TensorFlow.
"""

from typing import TYPE_CHECKING

from tfagents_lite.core.imports import lazy_attributes
from tfagents_lite.networks.distributions import (
    Distribution,
    masked,
    parameter_count,
    squashed_normal,
)
from tfagents_lite.networks.targets import update_target

__all__ = [
    "Distribution",
    "Network",
    "masked",
    "parameter_count",
    "squashed_normal",
    "update_target",
]


if TYPE_CHECKING:
    from tfagents_lite.networks.network import Network
else:
    __getattr__ = lazy_attributes(__name__, {"Network": "tfagents_lite.networks.network"})
