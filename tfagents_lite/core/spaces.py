"""Gymnasium spaces, reduced to what networks, replay and exports need to know."""

from __future__ import annotations

import dataclasses
import functools
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from tfagents_lite.core import masks
from tfagents_lite.core.actions import Actions, Path, choices, integers, tensor_name
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.masks import MASK
from tfagents_lite.core.types import Array, Tensor

TURN = "turn"  # In a turn-based game's `info`; see `envs.turns`.
ACHIEVED, DESIRED = "observation_achieved_goal", "observation_desired_goal"  # A goal env's.
SMALLEST_IMAGE = 36  # The Nature CNN needs this many pixels a side. Anything smaller is a grid.
DEEPEST, MOST_ENTRIES = 32, 1000  # Of nested Dicts and Tuples.
_PICTURE = re.compile("depth|image|img|camera|pixel|screen|segment|thermal|heat|height", re.I)
MOST_NUMBERS = 2**20  # In one entry of an observation, or in an action, once one-hot coded.


@dataclasses.dataclass(frozen=True)
class Field:
    """One array of an observation."""

    name: str  # Its input name in the export.
    path: Path  # Keys and indices that lead to it. Those named MASK and TURN are in `info`.
    shape: tuple[int, ...]
    dtype: str
    kind: str  # vector, category, grid, image or mask
    scale: float = 1.0  # Divides it.
    channels_first: bool = False
    sizes: tuple[int, ...] = ()  # Of each categorical entry.
    starts: tuple[int, ...] = ()

    @property
    def in_info(self) -> bool:
        return self.name in (MASK, TURN)

    @property
    def has_units(self) -> bool:
        """Whether its numbers may be of any size. An image of bytes has a known range."""
        return self.kind in ("vector", "grid") or (self.kind == "image" and self.dtype != "uint8")

    def read(self, observation: Any, info: Mapping[str, Any]) -> Any:
        """`info` is as `Spaces.standard_info` gives it."""
        try:
            if self.in_info:
                return info[self.name]
            for key in self.path:
                observation = observation[key]
        except (LookupError, TypeError):
            raise UsageError(f"{self.name} is missing from what the env gave") from None
        return observation


@dataclasses.dataclass(frozen=True)
class Spaces:
    """An env's observations and actions."""

    fields: tuple[Field, ...]
    actions: Actions
    frame_stack: int = 1  # Above 1, each observation shares all but its last frame with the last.
    players: tuple[Player, ...] = ()  # Of a game in which all move at once; see `envs.games`.
    seats: int = 0  # Of a game in which they take turns; see `envs.turns`.
    inferred: bool = False  # From logs, so an env's may differ in bounds, shapes and dtypes.

    @property
    def has_goals(self) -> bool:
        return {ACHIEVED, DESIRED} <= {field.name for field in self.fields}

    @property
    def kind(self) -> str:
        """image, grid or vector: the most demanding kind of field."""
        kinds = {field.kind for field in self.fields}
        return next((kind for kind in ("image", "grid") if kind in kinds), "vector")

    @property
    def picture(self) -> Field | None:
        """The first image, or else the first grid."""
        return next((f for f in self.fields if f.kind == self.kind != "vector"), None)

    @functools.cached_property
    def masks(self) -> tuple[Field, ...]:
        """The fields that together say which actions are allowed."""
        return tuple(field for field in self.fields if field.kind == "mask")

    def mask(self, observation: Mapping[str, Tensor]) -> Tensor | None:
        """Which of a policy's outputs are allowed, if the env says."""
        parts = []
        for field in self.masks:
            allowed = tf.cast(observation[field.name], tf.float32) > 0
            for _ in field.shape[1:]:
                allowed = tf.concat(tf.unstack(allowed, axis=-2), -1)
            parts.append(allowed)
        return masks.for_outputs(tf.concat(parts, -1), self.actions) if parts else None

    def allowed(self, observation: Mapping[str, Array]) -> Array | None:
        """[B, sum(actions.sizes)], from arrays."""
        parts = [observation[field.name] > 0 for field in self.masks]
        return np.concatenate([x.reshape(len(x), -1) for x in parts], 1) if parts else None

    def standard_info(self, info: Any, last: bool = False) -> Any:
        """With any mask that is read from it under MASK, and flat. A last step need have none."""
        if not self.masks or not (field := self.masks[0]).in_info:
            return info
        if type(mask := info.get(MASK)) is np.ndarray and mask.shape == field.shape:
            return info
        if (mask := masks.in_info(info, self.actions)[1]) is None and not last:
            raise UsageError(f"{MASK} is missing from info")
        return {**info, MASK: np.ones(field.shape, field.dtype) if mask is None else mask}

    def as_observed(self, seen: Mapping[str, Any]) -> Any:
        """The dicts and tuples that an env gives, from values by their fields' names."""
        return nested({f.path: seen[f.name] for f in self.fields if not f.in_info})

    @property
    def observation_bytes(self) -> int:
        return sum(x.nbytes for x in self.zeros(1).values())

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
        actions = Actions.from_json(data["actions"])
        later = data.get("seats", 0), data.get("inferred", False)
        return cls(fields, actions, data["frame_stack"], players, *later)


@dataclasses.dataclass(frozen=True)
class Player:
    name: str
    spaces: Spaces


def nested(by_path: Mapping[Path, Any]) -> Any:
    if () in by_path:
        return by_path[()]
    inner = {
        key: nested({path[1:]: x for path, x in by_path.items() if path[0] == key})
        for key in dict.fromkeys(path[0] for path in by_path)
    }
    return tuple(inner.values()) if list(inner) == list(range(len(inner))) else inner


def joined(by_path: Mapping[Path, gym.Space]) -> gym.Space:
    """The inverse of `leaves`."""

    def space(nest: Any) -> gym.Space:
        if isinstance(nest, dict):
            return gym.spaces.Dict({key: space(inner) for key, inner in nest.items()})
        return gym.spaces.Tuple(map(space, nest)) if isinstance(nest, tuple) else nest

    return space(nested(by_path))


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


def layout(space: gym.spaces.Box, path: Path, broadly: bool) -> tuple[str, bool]:
    """Whether a Box is a vector, a grid or an image, and whether its channels come first."""
    shape, first = space.shape, False
    if 0 in shape:
        return "vector", False
    if len(shape) == 2:
        large = min(shape) >= SMALLEST_IMAGE
        pixels = space.low.min() == 0 and space.high.max() in (1, 255) and shape[0] == shape[1]
        if broadly:  # By its bounds alone, it could as well be a window of features.
            pixels |= space.dtype == np.uint16 or bool(_PICTURE.search(str(path[-1:])))
        if not (space.dtype == np.uint8 or (pixels and large)):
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


def _field(path: Path, space: gym.Space, broadly: bool) -> Field:
    name = tensor_name("observation", *path)
    if isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
        shape = integers(space.shape)
        return Field(name, path, shape, _narrow(space.dtype), "category", **choices(space))
    if isinstance(space, gym.spaces.MultiBinary):
        space = gym.spaces.Box(0, 1, space.shape, np.int8)
    if not isinstance(space, gym.spaces.Box):
        raise UsageError(
            f"{name} is a {type(space).__name__} space, which no network here can read. Use "
            "--wrappers to turn it into a Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple."
        )
    kind, channels_first = layout(space, path, broadly)
    top = float(space.high.max(initial=0))
    raw_bytes = broadly and space.dtype == np.uint8 and space.high.min(initial=255) == 255
    scale = top if (kind != "vector" or raw_bytes) and 0 < top <= 65535 else 1.0
    shape = integers(space.shape)
    return Field(name, path, shape, _narrow(space.dtype), kind, scale, channels_first)


def _observed_masks(
    fields: list[Field], observations: gym.Space, actions: Actions, broadly: bool
) -> list[Field]:
    """Those of the fields that make up the mask, in the order of the choices that they mask."""
    declared = dict(leaves(observations))
    named: dict[Path, list[Field]] = {}
    for field in fields:
        ends = range(1, len(field.path) + 1) if broadly else [len(field.path)] * bool(field.path)
        for end in [end for end in ends if masks.meaning(field.path[end - 1], broadly)][:1]:
            named.setdefault(field.path[:end], []).append(field)
    order = [path for path, _ in actions.leaves()]
    for root in sorted(
        named, key=lambda path: (path[-1] != MASK, masks.meaning(path[-1]) != "mask")
    ):
        found, sure = named[root], masks.meaning(root[-1]) != "maybe"
        size = sum(math.prod(field.shape) for field in found)
        binary = all(
            np.max(getattr(declared[f.path], "high", max(f.sizes or [2]) - 1)) <= 1 for f in found
        )
        fits = size == sum(actions.sizes) and all(field.shape for field in found)
        if fits and (binary or masks.meaning(root[-1]) == "mask"):

            def place(field: Field, depth: int = len(root)) -> int:
                own = (i for i, p in enumerate(order) if field.path[depth : depth + len(p)] == p)
                return next(own, 0)

            return sorted(found, key=place)
        if sure:
            shape = found[0].shape if len(found) == 1 else (size,)
            raise masks.misfit(tensor_name("observation", *root), shape, actions)
    return []


def describe(
    observations: gym.Space, action_space: gym.Space, info: Mapping[str, Any], broadly: bool = True
) -> Spaces:
    """Reads an env's spaces. `info` is from a reset, and may hold an action mask."""
    actions = Actions.of(action_space)
    fields = [_field(path, x, broadly) for path, x in leaves(observations) if not is_text(x)]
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
    observed = _observed_masks(fields, observations, actions, broadly)
    if observed and not masks.is_sure(observed[0].path):
        key = masks.in_info(info, actions, broadly)[0]
        observed = [] if masks.is_sure((key,)) else observed
    places = [i for i, field in enumerate(fields) if field in observed]
    for i, field in zip(places, observed, strict=True):
        fields[i] = dataclasses.replace(field, kind="mask", scale=1.0)
    if not observed and (mask := masks.in_info(info, actions, broadly)[1]) is not None:
        fields.append(Field(MASK, (), mask.shape, _narrow(mask.dtype), "mask"))
    return Spaces(tuple(fields), actions)
