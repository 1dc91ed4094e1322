"""Traces graphs and calls them, with settings that touch nothing else in the process."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import (
    Tensor,
)

_ONE_AT_A_TIME = "SINGLE_THREADED_EXECUTOR"
# With that executor these ops hold a thread of the pool while they wait for another.
_WAITING = {
    "PartitionedCall",
    "StatefulPartitionedCall",
    "If",
    "StatelessIf",
    "Case",
    "StatelessCase",
}


@contextlib.contextmanager
def _exact_arithmetic() -> Iterator[None]:
    """With Grappler's arithmetic pass, two traces of one graph can round differently."""
    grappler, name = tf.config.optimizer, "arithmetic_optimization"
    before = grappler.get_experimental_options().get(name)
    grappler.set_experimental_options({name: False})
    try:
        yield
    finally:
        grappler.set_experimental_options({name: before})


def _waits(graph: Any) -> bool:
    """Whether it has such an op outside XLA."""
    whole = graph.as_graph_def()
    functions = {function.signature.name: function for function in whole.library.function}
    nodes = list(whole.node)
    while nodes:
        node = nodes.pop()
        if "_XlaMustCompile" in node.attr and node.attr["_XlaMustCompile"].b:
            continue
        if node.op in _WAITING:
            return True
        for value in node.attr.values():
            if value.func.name in functions:
                nodes += functions.pop(value.func.name).node_def
    return False


class Traced:
    """A function from tensors or arrays to a list of tensors, traced once and for all.

    It is called through TensorFlow's own executing function. The public call checks its arguments,
    and takes four times as long as a small network does.

    Args:
        xla: Whether all of it is one XLA program, which runs on the calling thread.
        ordered: Whether its ops are to run one at a time, whatever the size of TensorFlow's pool.
            Else the order of a sum, and so its last bit, can vary. It is for one CPU device.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        specs: Sequence[Any],
        xla: bool = False,
        ordered: bool = False,
    ) -> None:
        from tensorflow.python.eager import context, execute
        from tensorflow.python.framework.ops import EagerTensor

        ordered = (
            ordered and not xla and tf.config.threading.get_inter_op_parallelism_threads() != 1
        )
        executor = (
            _ONE_AT_A_TIME if ordered else ""
        )  # It cannot run loops that were traced for another.
        with _exact_arithmetic(), tf.experimental.function_executor_type(executor):
            self._function = tf.function(
                function, autograph=False, jit_compile=xla or None
            ).get_concrete_function(*specs)
            options = context.context().function_call_options.config_proto_serialized
        self._function.add_to_graph()
        executor = "" if ordered and _waits(self._function.graph) else executor
        attributes = "executor_type", executor, "config_proto", options
        name, count, captured = (
            self._function.name,
            len(self._function.outputs),
            self._function.captured_inputs,
        )
        eager, run = context.context(), execute.quick_execute

        def call(*arguments: Any) -> list[Tensor]:
            given = [x if type(x) is EagerTensor else EagerTensor(x, "") for x in arguments]
            return run(name, count, given + captured, attributes, eager) or []

        self._call = call

    def __call__(self, *arguments: Any) -> list[Tensor]:
        return self._call(*arguments)
