"""The replay store: each env's stream of steps, in order, overwriting the oldest."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tfagents_lite.core.config import ReplayConfig
from tfagents_lite.core.errors import UsageError, suggest
from tfagents_lite.core.hardware import available_memory
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.core.types import BONUS, COSTS, Array, Step, Tensor, Variable
from tfagents_lite.ops.control import expand_like, jit
from tfagents_lite.ops.placement import HOST, placed

_DEVICE_BYTES = 2**30  # The most that is kept on a GPU.
_CHUNK_BYTES = 2**26  # A checkpoint moves this much at a time, so replay is never held twice.


class Position(NamedTuple):
    """The locations of steps in a replay buffer. `row` counts all rows ever written, and never
    wraps.

    Args:
        row: int64, [...]
        env: int64, [...]

    Example:
        >>> tl.replay.Position(*tf.zeros([2, 32], tf.int64)).window(3).row.shape.as_list()
        [3, 32]
    """

    row: Tensor
    env: Tensor

    def ahead(self, rows: Tensor | int) -> Position:
        """Returns the positions that are `rows` steps later in the same envs."""
        row = self.row + rows
        return Position(row, tf.broadcast_to(self.env, row.shape))

    def window(self, length: int) -> Position:
        """[length, ...] consecutive positions that start here."""
        return self.ahead(np.arange(length, dtype=np.int64).reshape(-1, *[1] * len(self.row.shape)))


class ReplayBuffer:
    """A ring buffer of [rows, envs] steps.

    Observations keep their own dtype, and each frame of a frame stack is stored only once.

    `Agent.add_replay` makes one. A step holds the action that led to it, so a transition is two
    consecutive steps, and it is valid unless the first of them is `last`.

    Args:
        extras: The width of each float32 vector that is kept beside a step.
        warmup_rows: How many rows it takes to be `ready`.
        sharers: How many buffers of this size the machine has to hold.
        costs: The number of limited costs that come with each reward.

    Example:
        >>> bool(tl.agents.DQN("CartPole-v1").replay.ready())
        False
    """

    def __init__(
        self,
        spaces: Spaces,
        rows: int,
        envs: int,
        extras: Mapping[str, int],
        warmup_rows: int = 0,
        sharers: int = 1,
        costs: int = 0,
    ) -> None:
        self.extras, self._fewest_rows = dict(extras), 0  # The fewest rows that hold a window.
        self._warmup_rows = tf.Variable(warmup_rows, dtype=tf.int64, trainable=False)
        if taken := extras.keys() & {"action", "signals", COSTS, *(f.name for f in spaces.fields)}:
            raise UsageError(f"Replay keeps {taken.pop()} itself. Give the extra another name.")
        self.rows, self.envs, self.size = rows, envs, rows * envs
        self._spaces = spaces
        self.history = spaces.frame_stack - 1  # Older rows that an observation is made from.
        action = spaces.actions.zeros(1)
        shapes = {f.name: f.shape[1:] if self.history else f.shape for f in spaces.fields}
        columns = {f.name: (shapes[f.name], f.dtype) for f in spaces.fields}
        columns |= {name: ((width,), "float32") for name, width in extras.items() if width}
        columns["action"] = (tuple(action.shape[1:]), action.dtype.name)
        columns["signals"] = ((4,), "float32")  # Reward, first, last and terminal.
        if costs:
            columns[COSTS] = ((costs,), "float32")
        row_bytes = sum(envs * math.prod(s) * np.dtype(d).itemsize for s, d in columns.values())
        self.bytes = rows * row_bytes
        if self.bytes * sharers > 0.9 * available_memory():
            raise UsageError(
                f"Replay would take {self.bytes * sharers / 1e9:,.1f} GB, and this machine has "
                f"{available_memory() / 1e9:,.1f} GB. Lower --replay_capacity"
                + (", --max_rows or --max_edges." if spaces.has_sets else ".")
            )
        self._chunk = max(1, _CHUNK_BYTES * envs // row_bytes)
        self.on_host = spaces.kind == "image" or self.bytes * sharers > _DEVICE_BYTES
        with placed(HOST if self.on_host else ""):
            self._columns = {
                name: tf.Variable(tf.zeros([rows * envs, *shape], dtype), trainable=False)
                for name, (shape, dtype) in columns.items()
            }
        self.written = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.variables: dict[str, Variable] = {}  # The sampler's variables, saved with the buffer.
        self.after_adding: Callable[[int], None] = lambda rows: None

    @classmethod
    def sized(
        cls, config: ReplayConfig, spaces: Spaces, window: int, extras: Mapping[str, int], here: int
    ) -> ReplayBuffer:
        """Builds one actor's buffer for windows of up to `window` steps.

        `here` is the number of workers on this machine, which share its memory.
        """
        actors = config.actor_count
        own = math.ceil(config.num_envs / actors)
        envs, history = own * actors, spaces.frame_stack - 1
        rows = math.ceil(config.replay_capacity / envs)
        needed = window + config.unroll_length + 2 * history
        if rows < needed:
            raise UsageError(
                f"--replay_capacity={config.replay_capacity} is too small for {envs} envs and "
                f"these sequence lengths. It must be at least {needed * envs}."
            )
        replay = cls(spaces, rows, own, extras, sharers=actors * here, costs=len(config.limits))
        replay._fewest_rows = window + history
        replay._warm_up_for(math.ceil(config.warmup_steps / envs))
        return replay

    def keep_bonus(self, wanted: bool) -> None:
        """Adds or drops the column of exploration bonuses. Earlier steps have a bonus of 0."""
        if not wanted:
            self._columns.pop(BONUS, None)
        elif BONUS not in self._columns:
            with placed(HOST if self.on_host else ""):
                self._columns[BONUS] = tf.Variable(tf.zeros([self.size]), trainable=False)

    def _warm_up_for(self, rows: int) -> None:
        self._warmup_rows.assign(max(rows, self._fewest_rows))

    def ready(self) -> Tensor:
        """Whether warm-up is over. Workers write in lockstep, so they all get the same answer."""
        return self.written >= self._warmup_rows

    @property
    def oldest(self) -> Tensor:
        """The oldest row whose stacked frames are all still in the buffer."""
        return tf.maximum(self.written - self.rows, 0) + self.history

    def _width(self, extra: str) -> int:
        if extra not in self.extras:
            hint = suggest(extra, self.extras) or " Name it in add_replay's extras."
            raise UsageError(f"This replay has no extra {extra!r}.{hint}")
        return self.extras[extra]

    def add(self, steps: Step, extras: Mapping[str, Tensor] | None = None) -> None:
        """Appends [T, envs] steps, and every extra as [T, envs, width]."""
        length, extras = steps.reward.shape[0], extras or {}
        for name, x in extras.items():
            if (shape := [length, self.envs, self._width(name)]) != list(x.shape):
                raise UsageError(f"Replay's extra {name!r} must be {shape}, not {list(x.shape)}.")
        if missing := self.extras.keys() - extras.keys():
            raise UsageError(f"This replay keeps {missing.pop()!r}, so add() must be given it.")
        flags = (tf.cast(flag, tf.float32) for flag in (steps.first, steps.last, steps.terminal))
        values = dict(steps.observation)
        if BONUS in self._columns:  # Steps from logs have none.
            values.setdefault(BONUS, tf.zeros_like(steps.reward))
        if self.history:
            values |= {f.name: values[f.name][:, :, -1] for f in self._spaces.fields}
        signals = tf.stack([steps.reward, *flags], -1)
        values |= {**extras, "action": steps.action, "signals": signals}
        count = length * self.envs
        slots = (self.written * self.envs + tf.range(count, dtype=tf.int64)) % self.size
        for name, column in self._columns.items():
            flat = tf.reshape(values[name], [count, *column.shape[1:]])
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

    def slot(self, position: Position) -> Tensor:
        return position.row % self.rows * self.envs + position.env

    def _read(self, name: str, position: Position) -> Tensor:
        return self._columns[name].sparse_read(self.slot(position))

    def _peek(self, name: str, position: Position) -> Array:
        """Returns a column's values at `position` as a NumPy array. Call this from Python."""
        return self._read(name, position).numpy()

    def _poke(self, name: str, position: Position, values: Array) -> None:
        """Changes an extra that was added earlier, from Python."""
        self._columns[name].scatter_update(tf.IndexedSlices(values, self.slot(position)))

    def signals(self, position: Position) -> Step:
        """Steps with their rewards and any costs and bonus, but no observations or actions."""
        reward, *flags = tf.unstack(self._read("signals", position), axis=-1)
        more = {
            name: self._read(name, position) for name in (COSTS, BONUS) if name in self._columns
        }
        return Step(more, reward, *(flag > 0 for flag in flags))

    def actions(self, position: Position) -> Tensor:
        """The actions that led to these steps."""
        return self._read("action", position)

    def extra(self, name: str, position: Position) -> Tensor:
        """Returns the extra `name` that was stored with these steps, as [..., width]."""
        if not self._width(name):  # The state of a feed-forward network.
            return tf.zeros([*position.row.shape, 0])
        return self._read(name, position)

    def steps(self, position: Position) -> Step:
        """Whole steps, in the shape of `position`."""
        observation = {f.name: self._observation(f.name, position) for f in self._spaces.fields}
        step = self.signals(position)
        observation |= step.observation
        return step._replace(observation=observation, action=self.actions(position))

    def _observation(self, name: str, position: Position) -> Tensor:
        if not self.history:
            return self._read(name, position)
        back = np.arange(-self.history, 1, dtype=np.int64)
        stack = Position(position.row[..., None], position.env[..., None]).ahead(back)
        frames, first = self._read(name, stack), self.signals(stack).first

        def blank_earlier_episodes() -> Tensor:
            later_starts = tf.cumsum(tf.cast(first, tf.int32), -1, exclusive=True, reverse=True)
            same_episode = expand_like(later_starts == 0, frames)
            return tf.where(same_episode, frames, tf.zeros([], frames.dtype))

        return jit(blank_earlier_episodes)

    def get_state(self) -> Iterator[tuple[str, Array]]:
        yield "written", self.written.numpy()
        filled = min(int(self.written) * self.envs, self.size)
        for start in range(0, filled, self._chunk):
            slots = np.arange(start, min(start + self._chunk, filled))
            for name, column in self._columns.items():
                yield f"{name}/{start}", column.sparse_read(slots).numpy()

    def set_state(self, arrays: Mapping[str, Array]) -> None:
        self.written.assign(arrays["written"])
        if self.written > 0:
            self.keep_bonus(f"{BONUS}/0" in arrays)
        for key in arrays:
            name, _, start = key.rpartition("/")
            if name:
                chunk = arrays[key]
                slots = int(start) + np.arange(len(chunk))
                self._columns[name].scatter_update(tf.IndexedSlices(chunk, slots))
