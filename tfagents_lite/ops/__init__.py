"""Random numbers and control flow that behave alike eagerly, in a graph and under XLA."""

from tfagents_lite.ops.control import jit, repeat, take, when
from tfagents_lite.ops.keys import categorical, fold_in, integers, key, normal, shape_of, uniform

__all__ = [
    "categorical",
    "fold_in",
    "integers",
    "jit",
    "key",
    "normal",
    "repeat",
    "shape_of",
    "take",
    "uniform",
    "when",
]
