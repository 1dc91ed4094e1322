"""Every private name of TensorFlow's and Keras's that this package uses.

Any release may change them. So each function here tries its names, and if they are missing or
behave otherwise, it takes a public path or returns None so that its caller takes one. Where Keras
has no public path, `as_keras` raises an error and `decay_exclusions` warns.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.core.errors import TrainingError, log
from tfagents_lite.core.lazy import keras, tf
from tfagents_lite.core.types import Variable

_EXCLUDED, _EXCLUDED_NAMES = "_exclude_from_weight_decay", "_exclude_from_weight_decay_pattern"


class QuickCalls(NamedTuple):
    """The means of calling a traced function without TensorFlow's checks of its arguments."""

    tensor: Any  # The class of eager tensors.
    execute: Callable[..., Any]
    context: Any
    config: bytes  # The session config that is in force, with Grappler's options.


def quick_calls() -> QuickCalls | None:
    with contextlib.suppress(Exception):
        from tensorflow.python.eager import context, execute
        from tensorflow.python.framework.ops import EagerTensor

        # Given a Python number and no device, TensorFlow 2.19 would crash.
        now, one = context.context(), EagerTensor(np.ones(1, np.float32), None)
        attributes = "T", tf.float32.as_datatype_enum
        if execute.quick_execute("AddV2", 1, [one, one], attributes, now)[0].numpy() == 2:
            config = now.function_call_options.config_proto_serialized
            return QuickCalls(EagerTensor, execute.quick_execute, now, config)
    return None


def read_only_inputs(graph: Any) -> Sequence[int] | None:
    """Returns the indices of the variables among a graph's inputs that it never writes."""
    with contextlib.suppress(Exception):
        from tensorflow.python.framework import auto_control_deps_utils as analysis

        return list(analysis.get_read_only_resource_input_indices_graph(graph))
    return None


def must_compile(node: Any) -> bool:
    """Whether a node of a graph is marked as a call of an XLA program."""
    return "_XlaMustCompile" in node.attr and node.attr["_XlaMustCompile"].b


def xla_library() -> str | None:
    """Returns the path of a shared library that links to XLA's C interface."""
    with contextlib.suppress(Exception):
        from tensorflow.python import _pywrap_tfe

        return _pywrap_tfe.__file__
    return None


def xla_call_module() -> Callable[..., Any] | None:
    """Returns the op that runs StableHLO text inside an XLA program."""
    with contextlib.suppress(Exception):
        from tensorflow.compiler.tf2xla.ops import gen_xla_ops

        return gen_xla_ops.xla_call_module
    return None


def layers_of(model: Any) -> list[Any]:
    """Returns the model and all its nested layers. Saved runs depend on the order."""
    with contextlib.suppress(AttributeError, TypeError):
        return model._flatten_layers()
    found: dict[int, Any] = {}
    waiting = [model]
    while waiting:
        if id(layer := waiting.pop()) not in found:
            found[id(layer)] = layer
            inner = list(vars(layer).values())
            if isinstance(layer, keras.Sequential):  # It also holds a functional copy of itself.
                inner = [x for x in inner if isinstance(x, list)]
            inner = keras.tree.flatten(inner)
            children = list({id(x): x for x in inner if isinstance(x, keras.layers.Layer)}.values())
            waiting += children[::-1] if layer is model else children
    return list(found.values())


def producer(tensor: Any) -> tuple[Any, list[Any]] | None:
    """Returns the operation that made a symbolic tensor, and that operation's inputs."""
    with contextlib.suppress(AttributeError, TypeError, ValueError):
        operation, node, _ = tensor._keras_history
        return operation, list(operation._inbound_nodes[node].input_tensors)
    return None


def as_keras(variable: Variable, name: str = "weight") -> Any:
    """Returns a Keras variable with the same storage."""
    dtype, trainable = variable.dtype.name, variable.trainable
    weight = keras.Variable(variable, dtype=dtype, trainable=trainable, name=name)
    if weight.value is not variable:  # Before 3.10, Keras makes a copy.
        weight._value = variable
    if weight.value is not variable:
        raise TrainingError(f"Keras {keras.__version__} cannot share a variable. Install another.")
    return weight


def learning_rate_function(optimizer: Any) -> Any:
    """Returns an optimizer's schedule or function, which its config may have lost, or None."""
    rate = getattr(optimizer, "_learning_rate", None)
    return rate if callable(rate) else None


@functools.cache
def _shows_exclusions() -> bool:
    (probe := keras.optimizers.SGD()).exclude_from_weight_decay(var_names=["bias"])
    shown = all(hasattr(probe, name) for name in (_EXCLUDED, _EXCLUDED_NAMES, "_var_key"))
    if not shown:
        log.warning(
            "This version of Keras does not show what exclude_from_weight_decay was given, so that "
            "holds only for the optimizer and the variables that you passed, and not their copies."
        )
    return shown


def decay_exclusions(optimizer: Any) -> tuple[Callable[[Any], bool] | None, list[str]]:
    """Returns what `exclude_from_weight_decay` was given: a test for variables, and patterns."""
    if not (getattr(optimizer, "weight_decay", None) and _shows_exclusions()):
        return None, []
    keys, names = set(getattr(optimizer, _EXCLUDED, ())), getattr(optimizer, _EXCLUDED_NAMES, None)
    is_excluded = (lambda weight: optimizer._var_key(weight) in keys) if keys else None
    return is_excluded, [names.pattern] if names else []
