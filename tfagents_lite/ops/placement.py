"""Puts variables and graphs on a device, in a form that a GPU can run."""

from __future__ import annotations

import contextlib
import operator
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Tensor

HOST = "CPU:0"
_scope = threading.local()


def current() -> str:
    """Returns the device that `placed` set on this thread, or "" if TensorFlow chooses."""
    return getattr(_scope, "device", "")


def off_host(device: str) -> bool:
    """Whether `device` is off the host. A second logical CPU counts, as the tests' mock GPU."""
    return device not in ("", HOST)


@contextlib.contextmanager
def placed(device: str) -> Iterator[None]:
    """Puts this thread's new variables and traces on `device`, unless `device` is empty."""
    with contextlib.ExitStack() as stack:
        if device:
            stack.callback(setattr, _scope, "device", current())
            _scope.device = device
            stack.enter_context(tf.device(device))
            stack.enter_context(tf.variable_creator_scope(_create))
        yield


def _create(create: Callable[..., Any], **asked: Any) -> Any:
    initial = asked["initial_value"]
    if off_host(current()) and not callable(initial):
        initial = tf.convert_to_tensor(initial, asked.get("dtype"))
        if initial.dtype == tf.int32:
            wide = {"initial_value": tf.cast(initial, tf.int64), "dtype": tf.int64}
            return Int32Variable(create(**asked | wide))
    return create(**asked)


class Int32Variable:
    """An int32 variable that is stored as int64.

    On a GPU, TensorFlow keeps an int32 variable in host memory, where XLA cannot reach it.
    """

    def __init__(self, wide: Any) -> None:
        self._wide, self.shape, self.dtype, self.device = wide, wide.shape, tf.int32, wide.device

    def value(self) -> Tensor:
        return tf.cast(self._wide, tf.int32)

    read_value = value

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Tensor:
        return tf.convert_to_tensor(self.value(), dtype)

    def numpy(self) -> Any:
        return self.value().numpy()

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.asarray(self.numpy(), dtype)

    def _widened(self, x: Tensor) -> Tensor:
        return tf.cast(tf.convert_to_tensor(x, tf.int32), tf.int64)

    def assign(self, x: Tensor, read_value: bool = True) -> Int32Variable:
        self._wide.assign(self._widened(x), read_value=False)
        return self

    def assign_add(self, x: Tensor, read_value: bool = True) -> Int32Variable:
        return self.assign(self.value() + x)

    def assign_sub(self, x: Tensor, read_value: bool = True) -> Int32Variable:
        return self.assign(self.value() - x)

    def sparse_read(self, indices: Tensor) -> Tensor:
        return tf.cast(self._wide.sparse_read(indices), tf.int32)

    def scatter_update(self, slices: Any) -> None:
        self._wide.scatter_update(tf.IndexedSlices(self._widened(slices.values), slices.indices))


def _through_value(operation: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    if reflected:
        return lambda self, other: operation(other, self.value())
    return lambda self, *others: operation(self.value(), *others)


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod"):
    setattr(Int32Variable, f"__r{_name}__", _through_value(getattr(operator, _name), True))
    setattr(Int32Variable, f"__{_name}__", _through_value(getattr(operator, _name)))
for _name in ("lt", "le", "eq", "ne", "ge", "gt", "neg", "getitem", "index"):
    setattr(Int32Variable, f"__{_name}__", _through_value(getattr(operator, _name)))
