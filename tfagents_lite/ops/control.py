"""Loops and XLA boundaries that behave alike in eager mode, in a graph and under XLA."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Tensor
from tfagents_lite.ops import placement

T = TypeVar("T")
_tracing = threading.local()


def jit_allowed() -> bool:
    return getattr(_tracing, "jit", False)


@contextlib.contextmanager
def allow_jit(allowed: bool) -> Iterator[None]:
    """Sets whether `jit` compiles what this thread traces. It is off by default."""
    before, _tracing.jit = jit_allowed(), allowed
    try:
        yield
    finally:
        _tracing.jit = before


def jit(function: Callable[[], T], wanted: bool = True) -> T:
    """Runs a function as one XLA program, unless XLA is off or we are inside one already.

    Args:
        function: Takes no arguments.
        wanted: If False, the function is called without XLA.

    Returns:
        The function's result.

    Example:
        >>> int(tl.ops.jit(lambda: tf.constant(1) + 1))
        2
    """
    if not (wanted and jit_allowed()):
        return function()

    def compiled() -> T:
        with allow_jit(False):
            return function()

    return tf.function(compiled, jit_compile=True, autograph=False)()


def tree_map(function: Callable[..., Any], *trees: T) -> T:
    return tf.nest.map_structure(function, *trees)


def take(tree: T, index: Any) -> T:
    """Indexes every tensor in a nest.

    Args:
        tree: A nest of tensors, such as a `Step`.
        index: The index to apply. None adds a time axis of length 1.

    Returns:
        The same nest, with each tensor `x` replaced by `x[index]`.

    Example:
        >>> tl.ops.take({"x": tf.zeros([8])}, None)["x"].shape.as_list()
        [1, 8]
    """
    return tree_map(lambda x: x[index], tree)


def expand_like(x: Tensor, like: Tensor) -> Tensor:
    """Appends unit axes to `x` so that it broadcasts over the trailing axes of `like`."""
    missing = len(like.shape) - len(x.shape)
    return x[(..., *[None] * missing)] if missing else x


def while_loop(condition: Callable[..., Tensor], body: Callable[..., Any], start: tuple) -> Any:
    """A `tf.while_loop` whose iterations never overlap."""
    return tf.while_loop(condition, body, start, parallel_iterations=1)


def repeat(count: Any, body: Callable[[Tensor], Any]) -> None:
    """Runs `body` `count` times in a compiled loop, for its side effects on variables.

    Args:
        count: A number or a tensor.
        body: Takes the iteration's index.

    Example:
        >>> total = tf.Variable(0)
        >>> tl.ops.repeat(4, total.assign_add)
        >>> int(total)
        6
    """
    if isinstance(count, int) and count == 1:
        body(tf.constant(0))
        return

    def once(i: Tensor) -> tuple[Tensor]:
        body(i)
        return (i + 1,)

    limit = tf.cast(count, tf.int32)
    while_loop(lambda i: i < limit, once, (tf.constant(0),))


def when(condition: Tensor, body: Callable[[], Any]) -> None:
    """Runs `body` for its side effects if `condition` is true, in compiled code.

    Unlike `tf.cond`, this makes XLA copy no variable.

    Args:
        condition: A boolean tensor.
        body: Takes no arguments.

    Example:
        >>> count = tf.Variable(0)
        >>> tl.ops.when(count == 0, lambda: count.assign(5))
        >>> int(count)
        5
    """
    repeat(tf.cast(condition, tf.int32), lambda _: body())


def scan(
    body: Callable[[Any, Tensor], tuple[Any, Any]], carry: Any, length: int, reverse: bool = False
) -> tuple[Any, Any]:
    """Runs `carry, row = body(carry, t)` for each t. Returns the last carry and all the rows."""
    if length == 1:
        carry, row = body(carry, tf.constant(0))
        return carry, take(row, None)
    if tf.executing_eagerly():
        rows = {}
        for t in reversed(range(length)) if reverse else range(length):
            carry, rows[t] = body(carry, tf.constant(t))
        return carry, tree_map(lambda *xs: tf.stack(xs), *(rows[t] for t in range(length)))

    # Traced once, ahead of the loop, because the arrays need the rows' shapes.
    allowed = jit_allowed()

    def scan_body(carry: Any, t: Tensor) -> Any:
        with allow_jit(allowed):
            return body(carry, t)

    specs = tree_map(lambda x: tf.TensorSpec(x.shape, x.dtype), (carry, tf.constant(0)))
    traced = tf.function(scan_body, autograph=False).get_concrete_function(*specs)
    like = tf.nest.flatten(traced.structured_outputs[1])

    def advance(i: Tensor, carry: Any, arrays: dict[int, Any]) -> Any:
        t = length - 1 - i if reverse else i
        carry, row = traced(carry, t)
        flat = tf.nest.flatten(row)
        return i + 1, carry, {n: a.write(t, tf.cast(flat[n], a.dtype)) for n, a in arrays.items()}

    def held_as(dtype: Any) -> Any:
        """Returns the dtype to store rows in. A GPU has no TensorArray of narrow integers."""
        narrow = dtype.is_integer and dtype.size < 4 and placement.off_host(placement.current())
        return tf.int32 if narrow else dtype

    arrays = {
        n: tf.TensorArray(held_as(x.dtype), length, element_shape=x.shape)
        for n, x in enumerate(like)
        if 0 not in x.shape  # Such as a feed-forward network's state.
    }
    _, carry, arrays = while_loop(
        lambda i, *_: i < length, advance, (tf.constant(0), carry, arrays)
    )
    stacked = [
        tf.ensure_shape(tf.cast(arrays[n].stack(), x.dtype), [length, *x.shape])
        if n in arrays
        else tf.zeros([length, *x.shape], x.dtype)
        for n, x in enumerate(like)
    ]
    return carry, tf.nest.pack_sequence_as(traced.structured_outputs[1], stacked)
