"""The replay store: each env's stream of steps, in order, overwriting the oldest."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.hardware import available_memory
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.core.types import Array, Step, Tensor
from tfagents_lite.ops.control import fuse, widen

_CHUNK_BYTES = 2**26  # A checkpoint moves this much at a time, so replay is never held twice.


class Place(NamedTuple):
    """Where steps are. `row` counts every row ever written, so it never wraps."""

    row: Tensor
    env: Tensor

    def ahead(self, rows: Tensor | int) -> Place:
        row = self.row + rows
        return Place(row, tf.broadcast_to(self.env, row.shape))

    def window(self, length: int) -> Place:
        """[length, ...] consecutive places that start here."""
        return self.ahead(np.arange(length, dtype=np.int64).reshape(-1, *[1] * len(self.row.shape)))


class Ring:
    """[rows, envs] steps, with observations in their own dtype and each stacked frame once.

    Args:
        extras: The width of each float32 vector that is kept beside a step.
        sharers: How many rings of this size the machine has to hold.
    """

    def __init__(
        self, spaces: Spaces, rows: int, envs: int, extras: Mapping[str, int], sharers: int = 1
    ) -> None:
        self.rows, self.envs, self.size = rows, envs, rows * envs
        self._spaces = spaces
        self.history = spaces.frame_stack - 1  # Older rows that an observation is made from.
        action = spaces.actions.zeros(1)
        columns = {f.name: (f.shape[bool(self.history) :], f.dtype) for f in spaces.fields}
        columns |= {name: ((width,), "float32") for name, width in extras.items() if width}
        columns["action"] = (tuple(action.shape[1:]), action.dtype.name)
        columns["signals"] = ((4,), "float32")  # Reward, first, last and terminal.
        row_bytes = sum(envs * math.prod(s) * np.dtype(d).itemsize for s, d in columns.values())
        self.bytes = rows * row_bytes
        if self.bytes * sharers > 0.9 * available_memory():
            raise UsageError(
                f"Replay would take {self.bytes * sharers / 1e9:,.1f} GB, and this machine has "
                f"{available_memory() / 1e9:,.1f} GB. Lower --replay_capacity."
            )
        self._chunk = max(1, _CHUNK_BYTES * envs // row_bytes)
        self.on_host = spaces.kind == "image" or self.bytes > 2**30
        with tf.device("CPU:0") if self.on_host else contextlib.nullcontext():
            self._columns = {
                name: tf.Variable(tf.zeros([rows * envs, *shape], dtype), trainable=False)
                for name, (shape, dtype) in columns.items()
            }
        self.written = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.after_adding: Callable[[int], None] = lambda rows: None

    def keeps(self, name: str) -> bool:
        return name in self._columns

    @property
    def oldest(self) -> Tensor:
        """The first row whose observation is whole."""
        return tf.maximum(self.written - self.rows, 0) + self.history

    def add(self, steps: Step, extras: Mapping[str, Tensor]) -> None:
        """Appends [T, envs] steps. An extra that is not given is zeros."""
        length = steps.reward.shape[0]
        flags = (tf.cast(flag, tf.float32) for flag in (steps.first, steps.last, steps.terminal))
        values = {k: x[:, :, -1] if self.history else x for k, x in steps.observation.items()}
        values |= {
            **extras,
            "action": steps.action,
            "signals": tf.stack([steps.reward, *flags], -1),
        }
        count = length * self.envs
        slots = (self.written * self.envs + tf.range(count, dtype=tf.int64)) % self.size
        for name, column in self._columns.items():
            shape = [count, *column.shape[1:]]
            flat = tf.reshape(values[name], shape) if name in values else tf.zeros(shape)
            column.scatter_update(tf.IndexedSlices(flat, slots))
        self.written.assign_add(length)
        self.after_adding(length)

    def cut_episodes(self) -> None:
        """Marks the newest steps as their episodes' last. Call it from Python."""
        if self.written > 0:
            slots = (self.written - 1) % self.rows * self.envs + np.arange(self.envs)
            signals = self._columns["signals"].sparse_read(slots).numpy()
            signals[:, 2] = 1
            self._columns["signals"].scatter_update(tf.IndexedSlices(signals, slots))

    def slot(self, place: Place) -> Tensor:
        return place.row % self.rows * self.envs + place.env

    def _read(self, name: str, place: Place) -> Tensor:
        return self._columns[name].sparse_read(self.slot(place))

    def signals(self, place: Place) -> Step:
        """Steps without their observations or actions."""
        reward, *flags = tf.unstack(self._read("signals", place), axis=-1)
        return Step({}, reward, *(flag > 0 for flag in flags))

    def actions(self, place: Place) -> Tensor:
        return self._read("action", place)

    def extra(self, name: str, place: Place) -> Tensor:
        if name not in self._columns:  # The state of a feed-forward network.
            return tf.zeros([*place.row.shape, 0])
        return self._read(name, place)

    def steps(self, place: Place) -> Step:
        observation = {f.name: self._observation(f.name, place) for f in self._spaces.fields}
        return self.signals(place)._replace(observation=observation, action=self.actions(place))

    def _observation(self, name: str, place: Place) -> Tensor:
        if not self.history:
            return self._read(name, place)
        back = np.arange(-self.history, 1, dtype=np.int64)
        stack = Place(place.row[..., None], place.env[..., None]).ahead(back)
        frames, first = self._read(name, stack), self.signals(stack).first

        def blank_earlier_episodes() -> Tensor:
            later_starts = tf.cumsum(tf.cast(first, tf.int32), -1, exclusive=True, reverse=True)
            return tf.where(widen(later_starts == 0, frames), frames, tf.zeros([], frames.dtype))

        return fuse(blank_earlier_episodes)

    def snapshot(self) -> Iterator[tuple[str, Array]]:
        yield "written", self.written.numpy()
        filled = min(int(self.written) * self.envs, self.size)
        for start in range(0, filled, self._chunk):
            slots = np.arange(start, min(start + self._chunk, filled))
            for name, column in self._columns.items():
                yield f"{name}/{start}", column.sparse_read(slots).numpy()

    def restore(self, arrays: Mapping[str, Array]) -> None:
        self.written.assign(arrays["written"])
        for key in arrays:
            name, _, start = key.rpartition("/")
            if name:
                chunk = arrays[key]
                slots = int(start) + np.arange(len(chunk))
                self._columns[name].scatter_update(tf.IndexedSlices(chunk, slots))
