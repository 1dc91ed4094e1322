"""How TensorFlow runs our graphs. These settings hold only while we trace or call one."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from tfagents_lite.core.lazy import tf


@contextlib.contextmanager
def exact_arithmetic() -> Iterator[None]:
    """With Grappler's arithmetic pass, two traces of one graph can round differently."""
    grappler, name = tf.config.optimizer, "arithmetic_optimization"
    before = grappler.get_experimental_options().get(name)
    grappler.set_experimental_options({name: False})
    try:
        yield
    finally:
        grappler.set_experimental_options({name: before})


def executor(inline: bool) -> Any:
    """If `inline`, graphs run on the thread that calls them, and not in TensorFlow's pool.

    That saves a hand-over for each op, fixes the order of every sum, and makes the size of the pool
    of no account. It is for graphs on one CPU device, which must also be traced in here.
    """
    return tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR" if inline else "")
