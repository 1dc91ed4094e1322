"""Gymnasium spaces, reduced to what networks, replay and exports need to know."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Array, Tensor

MASK = "action_mask"
SMALLEST_IMAGE = 36  # The Nature CNN needs this many pixels a side. Anything smaller is a grid.
DEEPEST, MOST_ENTRIES = 32, 1000  # Of nested Dicts and Tuples.
MOST_NUMBERS = 2**20  # In one entry of an observation, or in an action, once one-hot coded.

Path = tuple[str | int, ...]


@dataclasses.dataclass(frozen=True)
class Field:
    """One array of an observation."""

    name: str  # Its input name in the export.
    path: Path  # Keys and indices that lead to it. A mask from `info` is named MASK instead.
    shape: tuple[int, ...]
    dtype: str
    kind: str  # vector, category, grid, image or mask
    scale: float = 1.0  # Divides a grid or an image.
    channels_first: bool = False
    sizes: tuple[int, ...] = ()  # Of each categorical entry.
    starts: tuple[int, ...] = ()

    def read(self, observation: Any, info: Mapping[str, Any]) -> Any:
        try:
            if self.name == MASK:
                return info[MASK]
            for key in self.path:
                observation = observation[key]
        except (LookupError, TypeError):
            raise UsageError(f"{self.name} is missing from what the env gave") from None
        return observation


@dataclasses.dataclass(frozen=True)
class Actions:
    """An action space. Agents count choices from 0 and see bounded ranges as [-1, 1]."""

    kind: str  # Discrete, MultiDiscrete, MultiBinary or Box
    shape: tuple[int, ...]
    dtype: str
    sizes: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()
    low: tuple[float | None, ...] = ()  # None where unbounded.
    high: tuple[float | None, ...] = ()

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def bounded(self) -> bool:
        return None not in self.low + self.high

    def zeros(self, batch: int) -> Tensor:
        """Actions in the agent's units: [B] for Discrete, and otherwise [B, width]."""
        shape = [batch] if self.kind == "Discrete" else [batch, self.width]
        return tf.zeros(shape, tf.float32 if self.kind == "Box" else tf.int64)

    def encode(self, action: Tensor) -> Tensor:
        """An action as features for a network."""
        if self.kind == "Discrete":
            return tf.one_hot(action, self.sizes[0])
        if self.kind == "MultiDiscrete":
            return one_hots(action, self.sizes)
        action = tf.cast(action, tf.float32)
        return tf.clip_by_value(action, -1.0, 1.0) if self.bounded else action

    def to_env(self, action: Tensor) -> Tensor:
        """An action in the env's own units, shape and dtype, and within its bounds."""
        if self.kind == "Box":
            action = self._rescale(action)
        elif any(self.starts):
            action += np.array(self.starts, np.int64)
        return tf.reshape(tf.cast(action, self.dtype), [-1, *self.shape])

    def from_env(self, action: Tensor) -> Tensor:
        """The inverse of `to_env`."""
        if self.kind != "Box":
            shape = [-1] if self.kind == "Discrete" else [-1, self.width]
            return tf.reshape(tf.cast(action, tf.int64), shape) - np.array(
                self.starts or 0, np.int64
            )
        *_, middle, half = self._ranges()
        return tf.math.divide_no_nan(self.to_floats(action) - middle, half)

    def to_floats(self, action: Tensor) -> Tensor:
        """A batch of actions as [B, width], to travel in a state."""
        return tf.reshape(tf.cast(action, tf.float32), [-1, self.width])

    def from_floats(self, flat: Tensor) -> Tensor:
        flat = flat[..., 0] if self.kind == "Discrete" else flat
        return flat if self.kind == "Box" else tf.cast(flat, tf.int64)

    def _ranges(self) -> tuple[Array, Array, Array, Array]:
        """A Box's bounds, and the middle and half width of what [-1, 1] stands for."""
        low = np.array([-np.inf if x is None else x for x in self.low])
        high = np.array([np.inf if x is None else x for x in self.high])
        closed = np.isfinite(low) & np.isfinite(high)
        start, end = np.where(closed, low, -1.0), np.where(closed, high, 1.0)
        return low, high, ((end + start) / 2).astype("f4"), ((end - start) / 2).astype("f4")

    def _rescale(self, action: Tensor) -> Tensor:
        low, high, middle, half = self._ranges()
        action = action * half + middle
        if not self.dtype.startswith("float"):
            action = tf.round(action)
        # A float64 bound such as 0.1 is not a float32, so the clip is made at full width.
        exact = "float64" if self.dtype == "float64" else "float32"
        return tf.clip_by_value(tf.cast(action, exact), low.astype(exact), high.astype(exact))


@dataclasses.dataclass(frozen=True)
class Spaces:
    """An env's observations and actions."""

    fields: tuple[Field, ...]
    actions: Actions
    frame_stack: int = 1  # Above 1, each observation shares all but its last frame with the last.
    players: tuple[Player, ...] = ()  # Of a game for several; see `envs.games`.

    @property
    def kind(self) -> str:
        """image, grid or vector: the most demanding kind of field."""
        kinds = {field.kind for field in self.fields}
        return next((kind for kind in ("image", "grid") if kind in kinds), "vector")

    @property
    def picture(self) -> Field | None:
        """The first image, or else the first grid."""
        return next((f for f in self.fields if f.kind == self.kind != "vector"), None)

    def mask(self, observation: Mapping[str, Tensor]) -> Tensor | None:
        """Which actions are allowed, if the env says. An episode's last step may allow none,
        and is then valued as if it allowed all."""
        names = [field.name for field in self.fields if field.kind == "mask"]
        if not names:
            return None
        allowed = tf.cast(observation[names[0]], tf.float32) > 0
        return allowed | ~tf.reduce_any(allowed, -1, keepdims=True)

    def zeros(self, *batch: int) -> dict[str, Array]:
        return {f.name: np.zeros((*batch, *f.shape), f.dtype) for f in self.fields}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Spaces:
        """The inverse of `dataclasses.asdict`, after a trip through JSON."""

        def tupled(entry: Mapping[str, Any]) -> dict[str, Any]:
            return {k: tuple(v) if isinstance(v, list) else v for k, v in entry.items()}

        fields = tuple(Field(**tupled(field)) for field in data["fields"])
        players = tuple(
            Player(p["name"], cls.from_json(p["spaces"])) for p in data.get("players", ())
        )
        return cls(fields, Actions(**tupled(data["actions"])), data["frame_stack"], players)


@dataclasses.dataclass(frozen=True)
class Player:
    name: str
    spaces: Spaces


def one_hots(indices: Tensor, sizes: tuple[int, ...]) -> Tensor:
    """The one-hot codes of `indices` [..., len(sizes)], side by side."""
    owner = np.repeat(np.arange(len(sizes)), sizes)
    place = np.concatenate([np.arange(size, dtype=np.int64) for size in sizes])
    return tf.cast(tf.gather(indices, owner, axis=-1) == place, tf.float32)


def leaves(space: gym.Space, path: Path = ()) -> Iterator[tuple[Path, gym.Space]]:
    if len(path) > DEEPEST:
        raise UsageError(f"The observation nests over {DEEPEST} deep. Flatten it with --wrappers.")
    if isinstance(space, gym.spaces.Dict):
        for key, inner in space.spaces.items():
            if not isinstance(key, str | int):
                raise UsageError(f"The observation has the key {key!r}. Use text for its keys.")
            yield from leaves(inner, (*path, key))
    elif isinstance(space, gym.spaces.Tuple):
        for index, inner in enumerate(space.spaces):
            yield from leaves(inner, (*path, index))
    else:
        yield path, space


def is_text(space: gym.Space) -> bool:
    """True of Text, and of the spaces that envs such as MiniGrid write for their own strings."""
    return isinstance(space, gym.spaces.Text) or getattr(space.dtype, "kind", "") in ("U", "S")


def texts(space: gym.Space) -> list[str]:
    """The entries that are left out."""
    return ["/".join(map(str, path)) for path, inner in leaves(space) if is_text(inner)]


def layout(space: gym.spaces.Box) -> tuple[str, bool]:
    """Whether a Box is a vector, a grid or an image, and whether its channels come first."""
    shape, first = space.shape, False
    if 0 in shape:
        return "vector", False
    if len(shape) == 2:
        pixels = space.low.min() == 0 and space.high.max() in (1, 255)
        if not (space.dtype == np.uint8 or (pixels and shape[0] == shape[1] >= SMALLEST_IMAGE)):
            return "vector", False
        sides: tuple[int, ...] = shape
    elif len(shape) in (3, 4):  # One frame, or a stack of them.
        frame = shape[-3:]
        first = frame[0] != frame[1] and (frame[1] == frame[2] or frame[0] < frame[2])
        sides = frame[1:] if first else frame[:2]
    else:
        return "vector", False
    if min(sides) < 3:
        return "vector", False
    return ("image" if min(sides) >= SMALLEST_IMAGE else "grid"), first


def _narrow(dtype: Any) -> str:
    return "float32" if dtype == np.float64 else np.dtype(dtype).name


def _integers(values: Any) -> tuple[int, ...]:
    return tuple(int(v) for v in np.ravel(values))


def _choices(space: Any) -> dict[str, Any]:
    sizes = space.n if isinstance(space, gym.spaces.Discrete) else space.nvec
    return {"sizes": _integers(sizes), "starts": _integers(space.start)}


def _field(path: Path, space: gym.Space) -> Field:
    name = re.sub(r"[^A-Za-z0-9_]", "_", "_".join(map(str, ("observation", *path))))
    if isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
        shape = _integers(space.shape)
        return Field(name, path, shape, _narrow(space.dtype), "category", **_choices(space))
    if isinstance(space, gym.spaces.MultiBinary):
        space = gym.spaces.Box(0, 1, space.shape, np.int8)
    if not isinstance(space, gym.spaces.Box):
        raise UsageError(
            f"{name} is a {type(space).__name__} space, which no network here can read. Use "
            "--wrappers to turn it into a Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple."
        )
    kind, channels_first = layout(space)
    top = float(space.high.max(initial=0))
    scale = top if kind != "vector" and 0 < top <= 65535 else 1.0
    shape = _integers(space.shape)
    return Field(name, path, shape, _narrow(space.dtype), kind, scale, channels_first)


def _actions(space: gym.Space) -> Actions:
    if isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
        kind = "Discrete" if isinstance(space, gym.spaces.Discrete) else "MultiDiscrete"
        return Actions(kind, _integers(space.shape), np.dtype(space.dtype).name, **_choices(space))
    if isinstance(space, gym.spaces.MultiBinary):
        return Actions("MultiBinary", _integers(space.shape), "int8")
    if isinstance(space, gym.spaces.Box):
        # Envs also write "unbounded" as the largest float32.
        low, high = (
            tuple(float(x) if abs(float(x)) < 1e30 else None for x in bound.ravel())
            for bound in (space.low, space.high)
        )
        return Actions("Box", _integers(space.shape), space.dtype.name, low=low, high=high)
    raise UsageError(
        f"No agent acts in a {type(space).__name__} space. Use --wrappers to turn the actions "
        "into Discrete, MultiDiscrete, MultiBinary or Box."
    )


def describe(observations: gym.Space, action_space: gym.Space, info: Mapping[str, Any]) -> Spaces:
    """Reads an env's spaces. `info` is from a reset, and may hold an action mask."""
    actions = _actions(action_space)
    fields = [_field(path, space) for path, space in leaves(observations) if not is_text(space)]
    if not fields:
        raise UsageError("The observation holds no numbers. Encode its text with --wrappers.")
    if len(fields) > MOST_ENTRIES:
        raise UsageError(f"The observation has over {MOST_ENTRIES:,} entries. Join them in a Box.")
    parts: dict[str, Any] = {"The action": actions} | {field.name: field for field in fields}
    for name, part in parts.items():
        numbers = sum(part.sizes) or math.prod(part.shape)
        if not 0 < numbers <= MOST_NUMBERS:
            raise UsageError(
                f"{name} comes to {numbers:,} numbers, and must be 1 to {MOST_NUMBERS:,}. Change "
                "the space, or reshape it with --wrappers."
            )
    names = [field.name.lower() for field in fields]  # As TensorFlow compares them.
    if twice := {name for name in names if names.count(name) > 1}:
        raise UsageError(f"Two observation entries would both be {twice.pop()}. Rename one.")
    if actions.kind == "Discrete":
        masks = [i for i, field in enumerate(fields) if field.path[-1:] == (MASK,)]
        if masks:
            fields[masks[0]] = dataclasses.replace(fields[masks[0]], kind="mask")
        elif MASK in info:
            mask = np.asarray(info[MASK])
            fields.append(Field(MASK, (), mask.shape, _narrow(mask.dtype), "mask"))
        for field in fields:
            if field.kind == "mask" and field.shape != actions.sizes:
                raise UsageError(
                    f"The action mask has shape {field.shape}; it needs one entry for each of "
                    f"the {actions.sizes[0]} actions."
                )
    elif MASK in info or any(field.path[-1:] == (MASK,) for field in fields):
        raise UsageError(f"Action masks work with Discrete actions, not {actions.kind}. Rename it.")
    return Spaces(tuple(fields), actions)
