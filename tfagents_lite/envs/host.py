"""Brings envs that run in Python into the compiled loop."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tfagents_lite.core.errors import Aborted
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.core.types import Array, Packed, Step, Tensor, Variable
from tfagents_lite.ops.control import tree_map

_thread = threading.local()


class HostEnv:
    """A `Group`, `Workers` or `Atari` behind `tf.numpy_function`.

    TensorFlow turns an exception in there into an UnknownError, so the original is kept in
    `failure` for whoever called the loop.
    """

    compiled = False

    def __init__(self, envs: Any, spaces: Spaces, size: int) -> None:
        self._envs, self._spaces, self._size = envs, spaces, size
        self.variables: dict[str, Variable] = {}
        self.failure: BaseException | None = None
        self.aborting = False
        self._replayed: Step | None = None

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
            if self.aborting:
                raise Aborted
            step = self._envs.step(action)
        except Exception as error:
            self.failure = error
            raise
        return (np.array(step[1:5], np.float32), *step.observation.values())

    def snapshot(self) -> Iterator[tuple[str, Array]]:
        yield from self._envs.snapshot().items()

    def restore(self, arrays: Mapping[str, Array]) -> None:
        self._replayed = self._envs.replay(arrays)

    def rejoin(self, saved: Step) -> bool:
        """Whether `restore` led back to `saved`. If not, the next step starts new episodes."""
        again = self._replayed
        if again is not None and all(
            np.array_equal(ours, theirs)
            for ours, theirs in zip(
                tf.nest.flatten((again.observation, again.last)),
                tf.nest.flatten((saved.observation, saved.last)),
                strict=True,
            )
        ):
            return True
        self._envs.abandon()
        return False

    def render(self) -> Array | None:
        return self._envs.render()

    def drain_info(self) -> dict[str, float]:
        return {name: total / count for name, (total, count) in self._envs.drain_info().items()}

    def close(self) -> None:
        self._envs.close()
