"""Gymnasium's action spaces, and the conversions between an agent's units and an env's."""

from __future__ import annotations

import dataclasses
import functools
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.text import abridged
from tfagents_lite.core.types import Array, Tensor

Path = tuple[str | int, ...]


def tensor_name(*words: str | int) -> str:
    """An export's name for an entry of an observation or of an action."""
    return re.sub(r"[^A-Za-z0-9_]", "_", "_".join(map(str, words)))


def integers(values: Any) -> tuple[int, ...]:
    return tuple(int(v) for v in np.ravel(values))


def with_tuples(data: Mapping[str, Any]) -> dict[str, Any]:
    """Turns the lists in a JSON object back into a dataclass's tuples."""
    return {k: tuple(v) if isinstance(v, list) else v for k, v in data.items()}


def choices(space: Any) -> dict[str, Any]:
    sizes = space.n if isinstance(space, gym.spaces.Discrete) else space.nvec
    return {"sizes": integers(sizes), "starts": integers(space.start)}


def index_of(labels: tuple[Any, ...], given: Any, name: str) -> Array:
    """Returns the index in `labels` of a label, or of each label in an array."""
    places, values = _places(labels), np.asarray(given, object)
    found = np.empty(values.shape, np.int64)
    for at, value in np.ndenumerate(values):
        value = value.decode() if isinstance(value, bytes) else value
        value = str(value).strip() if isinstance(labels[0], str) else value
        if value not in places:
            shown = abridged(list(map(repr, labels)))
            raise UsageError(f"{name} is {value!r:.40}, and the logs had only {shown}.")
        found[at] = places[value]
    return found


@functools.lru_cache(maxsize=256)
def _places(labels: tuple[Any, ...]) -> dict[Any, int]:
    return {label: place for place, label in enumerate(labels)}


def one_hots(indices: Tensor, sizes: tuple[int, ...]) -> Tensor:
    """The one-hot codes of `indices` [..., len(sizes)], side by side."""
    owner = np.repeat(np.arange(len(sizes)), sizes)
    place = np.concatenate([np.arange(size, dtype=np.int64) for size in sizes])
    return tf.cast(tf.gather(indices, owner, axis=-1) == place, tf.float32)


@dataclasses.dataclass(frozen=True)
class Actions:
    """An action space. Agents count choices from 0 and see bounded ranges as [-1, 1].

    A Tuple or Dict space is *mixed*. A mixed action is one flat row of all the entries: float32 in
    the agent's units, and float64 in the env's. The row is split up only for an env or a user.
    """

    kind: str  # Discrete, MultiDiscrete, MultiBinary, Box, Tuple or Dict
    shape: tuple[int, ...]
    dtype: str
    sizes: tuple[int, ...] = ()  # The size of each discrete sub-action, also in a mixed space.
    starts: tuple[int, ...] = ()
    low: tuple[float | None, ...] = ()  # None where unbounded.
    high: tuple[float | None, ...] = ()
    keys: Path = ()
    parts: tuple[Actions, ...] = ()
    # The user's own names or codes for a Discrete action from logs. Steps hold indices into them.
    labels: tuple[Any, ...] = ()
    dependent: bool = False  # Whether each part is drawn given the choice before it.
    # If a mask depends on earlier choices, its rows for each choice: as many as the choice before
    # has values, or 1 for a plain mask, or 0 for none.
    mask_rows: tuple[int, ...] = ()

    @classmethod
    def of(cls, space: Any) -> Actions:
        if isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
            kind = "Discrete" if isinstance(space, gym.spaces.Discrete) else "MultiDiscrete"
            return cls(kind, integers(space.shape), np.dtype(space.dtype).name, **choices(space))
        if isinstance(space, gym.spaces.MultiBinary):
            return cls("MultiBinary", integers(space.shape), "int8")
        if isinstance(space, gym.spaces.Box):
            # Envs also write "unbounded" as the largest float32.
            low, high = (
                tuple(float(x) if abs(float(x)) < 1e30 else None for x in bound.ravel())
                for bound in (space.low, space.high)
            )
            return cls("Box", integers(space.shape), space.dtype.name, low=low, high=high)
        if isinstance(space, gym.spaces.Tuple) and space.spaces:
            return cls._mixed("Tuple", dict(enumerate(space.spaces)))
        if isinstance(space, gym.spaces.Dict) and space.spaces:
            return cls._mixed("Dict", space.spaces)
        raise UsageError(
            f"No agent acts in {space!r:.80}. Use --wrappers to turn the actions into Discrete, "
            "MultiDiscrete, MultiBinary or Box, or a Tuple or Dict of those."
        )

    @classmethod
    def _mixed(cls, kind: str, inner: Mapping[Any, gym.Space]) -> Actions:
        if odd := [key for key in inner if not isinstance(key, str | int)]:
            raise UsageError(f"The action has the key {odd[0]!r}. Use text for its keys.")
        parts = tuple(map(cls.of, inner.values()))
        width, sizes = sum(part.width for part in parts), sum((part.sizes for part in parts), ())
        mixed = cls(kind, (width,), "float64", sizes, keys=tuple(inner), parts=parts)
        names = [tensor_name("action", *path).lower() for path, _ in mixed.leaves()]
        if twice := {name for name in names if names.count(name) > 1}:
            raise UsageError(f"Two action entries would both be {twice.pop()}. Rename one.")
        return mixed

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Actions:
        parts: Any = tuple(map(cls.from_json, data.get("parts", ())))
        return cls(**with_tuples(data) | {"parts": parts})

    def __str__(self) -> str:
        if self.parts:
            inner = (f"{key}: {part}" for key, part in zip(self.keys, self.parts, strict=True))
            return f"{self.kind}({', '.join(inner)})"
        if self.labels:
            return f"one of {np.array2string(np.array(self.labels), threshold=12)}"
        if self.kind == "Box":
            low, high, *_ = self._ranges()
            return f"Box {list(self.shape)} from {low.min():g} to {high.max():g}"
        return f"{self.kind} {np.array2string(np.array(self.sizes or self.shape), threshold=12)}"

    def leaves(self, path: Path = ()) -> Iterator[tuple[Path, Actions]]:
        if not self.parts:
            yield path, self
        for key, part in zip(self.keys, self.parts, strict=True):
            yield from part.leaves((*path, key))

    @functools.cached_property
    def entries(self) -> dict[str, Actions]:
        """The leaf spaces of this action space, keyed by their names in an export."""
        return {tensor_name("action", *path): leaf for path, leaf in self.leaves()}

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def box_width(self) -> int:
        """The number of continuous dimensions in the action."""
        return sum(leaf.width for leaf in self.entries.values() if leaf.kind == "Box")

    @property
    def mask_size(self) -> int:
        """The number of entries in a flattened action mask."""
        return int(np.dot(self.sizes, self.mask_rows)) if self.mask_rows else sum(self.sizes)

    def mask_tables(self, allowed: Any) -> list[Any]:
        """Splits a flat mask, an array or a tensor, into a table [..., rows, size] for each choice.

        A value that would leave nothing allowed for the next choice is not allowed itself.
        """
        is_array = isinstance(allowed, np.ndarray)
        gather, some = (np.take, np.any) if is_array else (tf.gather, tf.reduce_any)
        tables, start = [], 0
        for size, rows in zip(self.sizes, self.mask_rows or [1] * len(self.sizes), strict=True):
            places = start + np.arange(max(rows, 1) * size).reshape(-1, size)
            tables.append(gather(allowed, places, axis=-1) | (rows == 0))
            start += rows * size
        for i in reversed(range(1, len(tables))):
            if tables[i].shape[-2] > 1:
                tables[i - 1] &= some(tables[i], axis=-1)[..., None, :]
        return tables

    def permits(self, allowed: Array, choices: Array) -> Array:
        """Returns [B]: whether a flat mask allows the `choices` [B, len(sizes)], counted from 0."""
        each, permitted = np.arange(len(choices)), np.ones(len(choices), bool)
        for i, table in enumerate(self.mask_tables(allowed)):
            permitted &= table[each, choices[:, i - 1] if table.shape[1] > 1 else 0, choices[:, i]]
        return permitted

    @property
    def bounded(self) -> bool:
        return None not in self.low + self.high

    @property
    def _floating(self) -> bool:
        return self.kind == "Box" or bool(self.parts)

    def zeros(self, batch: int) -> Tensor:
        """Returns zero actions in the agent's units: [B] for Discrete, and else [B, width]."""
        shape = [batch] if self.kind == "Discrete" else [batch, self.width]
        return tf.zeros(shape, tf.float32 if self._floating else tf.int64)

    def _columns(self, row: Any) -> Iterator[tuple[str, Actions, Any]]:
        at = 0
        for name, leaf in self.entries.items():
            yield name, leaf, row[..., at : at + leaf.width]
            at += leaf.width

    def split(self, action: Tensor) -> dict[str, Tensor]:
        """Splits an action into one tensor for each entry, still in the agent's units."""
        if not self.parts:
            return {"action": action}
        return {name: leaf.from_floats(x) for name, leaf, x in self._columns(action)}

    def encode(self, action: Tensor) -> Tensor:
        """Encodes an action as input features for a network, with discrete parts one-hot."""
        if self.parts:
            return tf.concat([self.entries[k].encode(x) for k, x in self.split(action).items()], -1)
        if self.kind == "Discrete":
            return tf.one_hot(action, self.sizes[0])
        if self.kind == "MultiDiscrete":
            return one_hots(action, self.sizes)
        action = tf.cast(action, tf.float32)
        return tf.clip_by_value(action, -1.0, 1.0) if self.bounded else action

    def to_env(self, action: Tensor) -> Tensor:
        """Converts an agent's action to the env's units, shape and dtype, within its bounds."""
        if self.parts:
            return self.from_outputs(self.outputs(action))
        if self.kind == "Box":
            action = self._rescale(action)
        elif any(self.starts):
            action += np.array(self.starts, np.int64)
        return tf.reshape(tf.cast(action, self.dtype), [-1, *self.shape])

    def from_env(self, action: Tensor) -> Tensor:
        """The inverse of `to_env`."""
        if self.parts:
            each = [leaf.to_floats(leaf.from_env(x)) for _, leaf, x in self._columns(action)]
            return tf.concat(each, -1)
        if self.kind != "Box":
            shape = [-1] if self.kind == "Discrete" else [-1, self.width]
            starts = np.array(self.starts or 0, np.int64)
            return tf.reshape(tf.cast(action, tf.int64), shape) - starts
        *_, middle, half = self._ranges()
        if (origin := self._origin()).any():
            action = tf.reshape(tf.cast(action, tf.float64), [-1, self.width]) - origin
        return tf.math.divide_no_nan(self.to_floats(action) - middle, half)

    def outputs(self, action: Tensor) -> dict[str, Tensor]:
        """Converts an agent's actions to an export's named outputs, in the env's units."""
        return {name: self.entries[name].to_env(x) for name, x in self.split(action).items()}

    def from_outputs(self, outputs: Mapping[str, Tensor]) -> Tensor:
        """Converts an export's named outputs to the form that `to_env` returns."""
        if not self.parts:
            return outputs["action"]
        each = (tf.reshape(outputs[name], [-1, leaf.width]) for name, leaf in self.entries.items())
        return tf.concat([tf.cast(x, tf.float64) for x in each], -1)

    def to_floats(self, action: Tensor) -> Tensor:
        """Flattens a batch of actions to float32 [B, width], so that a state can carry them."""
        return tf.reshape(tf.cast(action, tf.float32), [-1, self.width])

    def from_floats(self, flat: Tensor) -> Tensor:
        flat = flat[..., 0] if self.kind == "Discrete" else flat
        return flat if self._floating else tf.cast(flat, tf.int64)

    def by_entry(self, flat: Any) -> dict[str, Any]:
        """Splits an array or tensor [..., width] in the env's units into named entries."""
        found = {}
        for name, leaf, x in self._columns(flat):
            shape = (*x.shape[:-1], *leaf.shape)
            if not isinstance(x, np.ndarray):
                found[name] = tf.reshape(tf.cast(x, leaf.dtype), shape)
                continue
            if leaf.kind == "Box":  # Rounding to float32 may have put a value just out of bounds.
                x = x.astype(float).clip(*leaf._ranges()[:2])
            found[name] = x.astype(leaf.dtype).reshape(shape)
        return found

    def nested(self, by_entry: Mapping[str, Any], path: Path = ()) -> Any:
        """Nests named entries as the env's tuples and dicts. A single Discrete becomes an int."""
        if not self.parts:
            x = by_entry[tensor_name("action", *path)]
            return x.item() if self.kind == "Discrete" and not x.shape else x
        inner = zip(self.keys, self.parts, strict=True)
        found = {key: part.nested(by_entry, (*path, key)) for key, part in inner}
        return found if self.kind == "Dict" else tuple(found.values())

    def for_env(self, action: Any) -> Any:
        """Converts one action or a batch from `to_env` to the form that an env's `step` takes."""
        if self.labels:
            return np.array(self.labels)[action] if np.ndim(action) else self.labels[action]
        return self.nested(self.by_entry(action) if self.parts else {"action": action})

    def flat(self, given: Any) -> Array:
        """The inverse of `for_env`, for one action."""
        if self.labels:
            return index_of(self.labels, given, "The action").reshape(())
        if not self.parts:
            flat = np.array(given, self.dtype).reshape(self.shape)
            if flat.dtype.kind != "f" and (flat.ravel() != np.ravel(given)).any():
                raise ValueError(f"{given!r} is not whole")
            return flat
        inner = zip(self.keys, self.parts, strict=True)
        return np.concatenate([part.flat(given[key]).ravel() for key, part in inner], dtype=float)

    def _origin(self) -> Array:
        """Returns the offset that is subtracted from a Box's values before the cast to float32.

        The offset is the lower bound if the range is narrow for its distance from 0, such as
        40012301 to 40012303, and otherwise 0.
        """
        low, high = (np.array(side, float) for side in (self.low, self.high))  # NaN if unbounded.
        far = (high > low) & (np.abs(low) > 1024 * (high - low)) & (self.dtype != "float32")
        return np.where(far, low, 0.0)

    def _ranges(self) -> tuple[Array, Array, Array, Array]:
        """Returns a Box's low and high bounds, and the middle and half width that [-1, 1] maps to.

        The middle is relative to `_origin`.
        """
        low = np.array([-np.inf if x is None else x for x in self.low])
        high = np.array([np.inf if x is None else x for x in self.high])
        closed = np.isfinite(low) & np.isfinite(high)
        start, end = np.where(closed, low, -1.0), np.where(closed, high, 1.0)
        middle = (end + start) / 2 - self._origin()
        return low, high, middle.astype("f4"), ((end - start) / 2).astype("f4")

    def _bound_reached(self, action: Tensor) -> Tensor:
        """Returns 1 where an agent's Box action is at its upper bound, -1 at its lower, else 0."""
        *bounds, middle, half = self._ranges()
        near = ((x - self._origin()).astype("f4") for x in bounds)
        low, high = ((x - middle) / np.where(half > 0, half, 1) for x in near)
        return tf.cast(action >= high - 1e-6, "float32") - tf.cast(action <= low + 1e-6, "float32")

    def _rescale(self, action: Tensor) -> Tensor:
        low, high, middle, half = self._ranges()
        action, origin = action * half + middle, self._origin()
        if not self.dtype.startswith("float"):
            action = tf.round(action)
        # A float64 bound such as 0.1 is not a float32, so the clipping is done in float64.
        exact = "float64" if self.dtype == "float64" or origin.any() else "float32"
        action = tf.cast(action, exact) + origin if origin.any() else tf.cast(action, exact)
        return tf.clip_by_value(action, low.astype(exact), high.astype(exact))

    def random(self, generator: np.random.Generator, count: int, mask: Array | None) -> Array:
        """Random allowed actions, as `to_env` would give them. `mask` is [count, mask_size]."""
        lucks = np.split(
            generator.random((count, sum(self.sizes))), np.cumsum(self.sizes, dtype=int), 1
        )
        allowed, picks, columns = np.ones((count, self.mask_size), bool), list[Array](), []
        for luck, table in zip(
            lucks, self.mask_tables(allowed if mask is None else mask > 0), strict=False
        ):
            row = table[np.arange(count), picks[-1] if table.shape[1] > 1 else 0]
            picks.append((luck + row).argmax(1))
        for leaf in self.entries.values():
            if leaf.sizes:
                columns += [picks.pop(0)[:, None] + start for start in leaf.starts]
            elif leaf.kind == "MultiBinary":
                columns.append(generator.integers(2, size=(count, leaf.width)))
            else:
                low, high, middle, half = leaf._ranges()
                drawn = middle + half * generator.uniform(-1, 1, (count, leaf.width))
                drawn += leaf._origin()
                drawn = drawn if leaf.dtype.startswith("float") else drawn.round()
                columns.append(drawn.clip(low, high))
        return np.hstack(columns).astype(self.dtype).reshape(count, *self.shape)
