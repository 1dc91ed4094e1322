"""Traces graphs and calls them, with settings that touch nothing else in the process."""

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from tfagents_lite.core import private
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Tensor, Variable
from tfagents_lite.ops import placement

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
    """Turns off Grappler's arithmetic pass, with which two traces can round differently."""
    grappler, name = tf.config.optimizer, "arithmetic_optimization"
    before = grappler.get_experimental_options().get(name)
    grappler.set_experimental_options({name: False})
    try:
        yield
    finally:
        grappler.set_experimental_options({name: before})


def _waits(graph: Any) -> bool:
    """Whether the graph has one of the `_WAITING` ops outside XLA."""
    whole = graph.as_graph_def()
    functions = {function.signature.name: function for function in whole.library.function}
    nodes = list(whole.node)
    while nodes:
        node = nodes.pop()
        if private.must_compile(node):
            continue
        if node.op in _WAITING:
            return True
        for value in node.attr.values():
            if value.func.name in functions:
                nodes += functions.pop(value.func.name).node_def
    return False


def _read(graph: Any) -> list[bool]:
    """Whether each input of a graph leads to an output or an effect."""
    waiting, needed = [*(x.op for x in graph.outputs), *graph.control_outputs], set()
    while waiting:
        if (op := waiting.pop()) not in needed:
            needed.add(op)
            waiting += [*(x.op for x in op.inputs), *op.control_inputs]
    return [x.op in needed for x in graph.inputs]


def _public_call(function: Any, executor: str) -> Callable[[list[Tensor]], list[Tensor]]:
    """Returns a slower way to call a traced function, with the same options as the quick one."""
    config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
    rewriting = config.graph_options.rewrite_options
    rewriting.arithmetic_optimization = rewriting.OFF
    options = dict(config_proto=config.SerializeToString(), executor_type=executor)
    options |= dict(f=function, Tout=[x.dtype for x in function.outputs])
    return lambda inputs: tf.raw_ops.StatefulPartitionedCall(args=inputs, **options)


def _execute_on(device: str, execute: Callable[..., Any], *arguments: Any) -> Any:
    with tf.device(device):
        return execute(*arguments)


class Traced:
    """A function from tensors or arrays to a list of tensors, traced once and for all.

    Calls use TensorFlow's private execute function if they can, because the public call checks its
    arguments and takes four times as long as a small network does. Each tensor that goes in or out
    still costs microseconds, so empty ones, such as a feed-forward network's state, are not passed.
    The function runs on the device on which it was `placed` when it was traced.

    Args:
        xla: Whether the whole function is one XLA program, which runs on the calling thread.
        ordered: Whether its ops are to run one at a time, whatever the size of TensorFlow's pool.
            Otherwise a sum's order, and so its last bit, can vary. Use this on one CPU device only.
        prune: Whether to drop arguments that the function never reads, which takes a second trace.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        specs: Sequence[Any],
        xla: bool = False,
        ordered: bool = False,
        prune: bool = False,
    ) -> None:
        self._passed = [i for i, spec in enumerate(specs) if spec.shape.num_elements() != 0]
        self._empty: dict[int, Tensor] = {}

        def without_empties(*passed: Tensor) -> list[Tensor]:
            given = dict(zip(self._passed, passed, strict=True))
            arguments = (
                given[i] if i in given else tf.zeros(spec.shape, spec.dtype)
                for i, spec in enumerate(specs)
            )
            results = function(*arguments)
            with tf.init_scope():
                self._empty = {
                    i: tf.zeros(x.shape, x.dtype)
                    for i, x in enumerate(results)
                    if x.shape.num_elements() == 0
                }
            return [x for i, x in enumerate(results) if i not in self._empty]

        pooled = tf.config.threading.get_inter_op_parallelism_threads() != 1
        ordered = ordered and pooled and not xla
        # The single-threaded executor runs only loops that were traced for it.
        executor = _ONE_AT_A_TIME if ordered else ""

        def trace() -> Any:
            compiled = tf.function(without_empties, autograph=False, jit_compile=xla or None)
            if xla and not quick:  # Only a call inside a graph carries the mark for XLA.
                compiled = tf.function(compiled.__call__, autograph=False)
            return compiled.get_concrete_function(*(specs[i] for i in self._passed))

        with _exact_arithmetic(), tf.experimental.function_executor_type(executor):
            quick = private.quick_calls()
            traced = trace()
            if prune and not all(read := _read(traced.graph)[: len(self._passed)]):
                self._passed = list(itertools.compress(self._passed, read))
                traced = trace()
        traced.add_to_graph()
        self._function, self._captured = traced, traced.captured_inputs
        executor = "" if ordered and _waits(traced.graph) else executor
        self._tensor: Any = quick.tensor if quick else tf.convert_to_tensor
        self._execute: Callable[..., Any]
        self._setting: tuple[Any, ...] = ()
        if quick:
            self._execute = functools.partial(quick.execute, traced.name, len(traced.outputs))
            attributes = None if xla else ("executor_type", executor, "config_proto", quick.config)
            self._setting = attributes, quick.context
        else:
            self._execute = _public_call(traced, executor)
        if device := placement.current():
            self._execute = functools.partial(_execute_on, device, self._execute)

    def resources(self, written: bool = False) -> set[int]:
        """Returns the handle ids of the variables used, or of those that may be `written`."""
        read = (private.read_only_inputs(self._function.graph) or []) if written else []
        captured = enumerate(self._captured, len(self._passed))
        return {id(x) for i, x in captured if x.dtype == tf.resource and i not in read}

    @property
    def knows_writes(self) -> bool:
        """Whether `resources` can tell writing from reading. If not, all count as written."""
        return private.read_only_inputs(self._function.graph) is not None

    @property
    def variables(self) -> list[Variable]:
        """The variables that the function reads. Distributed ones appear as per-device copies."""
        watched = self._function.graph.variables
        by_handle = {id(x.handle): x for v in watched for x in getattr(v, "values", [v])}
        return [by_handle[id(x)] for x in self._captured if id(x) in by_handle]

    def reading(self, replacements: Iterable[tuple[Variable, Variable]]) -> Traced:
        """The same program, with the second variable of each pair in place of the first."""
        other, handles = copy.copy(self), {id(a.handle): b.handle for a, b in replacements}
        other._captured = [handles.get(id(x), x) for x in self._captured]
        return other

    def __call__(self, *arguments: Any) -> list[Tensor]:
        tensor, given = self._tensor, []
        for i in self._passed:
            # With a device's name, even an empty one, making a tensor takes five times as long.
            given.append(x if type(x := arguments[i]) is tensor else tensor(x, None))
        results = self._execute(given + self._captured, *self._setting) or []
        for i, empty in self._empty.items():
            results.insert(i, empty)
        return results
