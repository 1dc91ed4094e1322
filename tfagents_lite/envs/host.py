"""Brings envs that run in Python into the compiled loop."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfagents_lite.core.errors import Aborted
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.core.types import Array, Packed, Step, Tensor, Variable
from tfagents_lite.ops.control import tree_map
from tfagents_lite.ops.execution import executor

_thread = threading.local()


class HostEnv:
    """An `EnvGroup`, or anything with its methods, behind `tf.numpy_function`.

    TensorFlow turns an exception in there into an UnknownError, so the original is kept in
    `failure` for whoever called the loop.
    """

    compiled = False

    def __init__(self, envs: Any, spaces: Spaces, size: int) -> None:
        self._envs, self._spaces, self._size = envs, spaces, size
        self.variables: dict[str, Variable] = {}
        self.failure: BaseException | None = None
        self.giving_up: Callable[[], bool] = lambda: False

    def reset(self, seed: int) -> Step:
        return tree_map(tf.constant, self._envs.reset(seed))

    def step(self, action: Tensor) -> Step:
        return self.packed_step(action).unpacked()

    def packed_step(self, action: Tensor) -> Packed:
        fields = self._spaces.fields
        if tf.executing_eagerly():  # A debugger can step straight into the env.
            signals, *arrays = (tf.constant(x) for x in self._step(action.numpy()))
        else:
            dtypes = [tf.float32, *(tf.as_dtype(field.dtype) for field in fields)]
            signals, *arrays = tf.numpy_function(self._step, [action], dtypes, name="env_step")
        signals.set_shape([4, self._size])
        for field, array in zip(fields, arrays, strict=True):
            array.set_shape([self._size, *field.shape])
        return Packed({f.name: x for f, x in zip(fields, arrays, strict=True)}, signals)

    def _step(self, action: Array) -> tuple[Array, ...]:
        if not hasattr(_thread, "kept"):
            # Python would build and free a state for TensorFlow's thread at every step, which
            # maps memory each time and empties an env's thread-local variables.
            _thread.kept = ctypes.pythonapi.PyGILState_Ensure()
        # TensorFlow may alias what is returned, so the envs never write to an array twice.
        try:
            if self.giving_up():
                raise Aborted
            with executor(inline=False):  # For an env that calls TensorFlow itself.
                step = self._envs.step(action)
        except Exception as error:
            self.failure = error
            raise
        return (np.array(step[1:5], np.float32), *step.observation.values())

    def snapshot(self) -> dict[str, Array]:
        return self._envs.snapshot()

    def abandon(self) -> None:
        self.failure = None
        self._envs.abandon()

    def rejoin(self, step: Step, saved: Mapping[str, Array]) -> bool:
        again = self._envs.replay(saved) if saved.keys() == self.snapshot().keys() else None
        return again is not None and all(
            np.array_equal(ours, theirs)
            for ours, theirs in zip(
                tf.nest.flatten((again.observation, again.last)),
                tf.nest.flatten((step.observation, step.last)),
                strict=True,
            )
        )

    def render(self) -> Array | None:
        return self._envs.render()

    def drain_info(self) -> dict[str, float]:
        return {name: total / count for name, (total, count) in self._envs.drain_info().items()}

    def close(self) -> None:
        self._envs.close()
