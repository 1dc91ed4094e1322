"""Gymnasium spaces, reduced to what networks, replay and exports need to know."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from tfagents_lite.core import masks, pictures
from tfagents_lite.core.actions import Actions, Path, index_of
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.masks import MASK
from tfagents_lite.core.types import Array, Tensor

TURN = "turn"  # In a turn-based game's `info`; see `envs.turns`.
ACHIEVED, DESIRED = "observation_achieved_goal", "observation_desired_goal"  # A goal env's.
DEEPEST = 32  # Of nested Dicts and Tuples.
MOST_NUMBERS = 2**20  # In one entry of an observation, or in an action, once one-hot coded.


@dataclasses.dataclass(frozen=True, eq=False)
class Field:
    """One array of an observation, as steps and replay hold it.

    Two fields are equal if one policy can act on both. The width of their floats may differ, and so
    may the last four attributes.
    """

    name: str  # Its input name in the export.
    path: Path  # Keys and indices that lead to it. Those named MASK and TURN are in `info`.
    shape: tuple[int, ...]
    dtype: str
    kind: str  # vector, category, grid, image or mask
    scale: float = 1.0  # Divides it.
    channels_first: bool = False
    sizes: tuple[int, ...] = ()  # Of each categorical entry.
    starts: tuple[int, ...] = ()
    labels: tuple[Any, ...] = ()  # The user's own values of a category. Steps hold their places.
    full_size: tuple[int, ...] = ()  # The env's own height and width, if the picture is shrunk.
    reading: str = ""  # What `inputs` says of it.
    zero_to_one: bool = False  # Whether its space lies within [0, 1], as a padding mask's does.
    columns: tuple[str, ...] = ()  # The headings of the log's columns that it was made from.

    def _compared(self) -> tuple[Any, ...]:
        layout = self.shape, narrowed(self.dtype), self.kind, self.scale, self.channels_first
        return self.name, self.path, layout, self.sizes, self.starts, self.labels

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Field) and self._compared() == other._compared()

    def __hash__(self) -> int:
        return hash(self._compared())

    @property
    def height_axis(self) -> int:
        """The axis of a picture's height, counted from the end."""
        return pictures.height_axis(len(self.shape), self.channels_first)

    @property
    def size(self) -> tuple[int, ...]:
        """A picture's height and width, after any shrinking."""
        return self.shape[self.height_axis :][:2]

    @property
    def env_shape(self) -> tuple[int, ...]:
        """The shape in which the env gives it."""
        if not self.full_size:
            return self.shape
        return pictures.with_size(self.shape, self.height_axis, self.full_size)

    @property
    def in_info(self) -> bool:
        return self.name in (MASK, TURN)

    @property
    def has_units(self) -> bool:
        """Whether its numbers may be of any size. An image of bytes has a known range."""
        return self.kind in ("vector", "grid") or (self.kind == "image" and self.dtype != "uint8")

    def read(self, observation: Any, info: Mapping[str, Any]) -> Any:
        """Its value as steps hold it. `info` is as `Spaces.standard_info` gives it."""
        value = self.find(observation, info)
        if self.labels:
            return index_of(self.labels, value, self.name)
        return self.shrunk(np.asarray(value)) if self.full_size else value

    def shrunk(self, picture: Array) -> Array:
        """Shrinks the env's own pictures. Any other shape is left for the caller to refuse."""
        size = picture.shape[self.height_axis :][:2]
        any_size = self.full_size == self.size  # The env's own size was not recorded.
        fits = picture.ndim >= len(self.shape) and (any_size or size == self.full_size)
        if not fits or size == self.size or picture.dtype.kind not in "biuf":
            return picture
        return pictures.shrunk(picture, self.height_axis, self.size)

    def find(self, observation: Any, info: Mapping[str, Any]) -> Any:
        """Its value as the env gave it."""
        try:
            if self.in_info:
                return info[self.name]
            if self.columns and (found := self._in_columns(observation)) is not None:
                return found
            for key in self.path:
                by_place = isinstance(key, int) and hasattr(observation, "iloc")  # From pandas.
                observation = observation.T.iloc[key] if by_place else observation[key]
        except (LookupError, TypeError):
            raise UsageError(f"{self.name} is missing from what the env gave") from None
        return observation

    def _in_columns(self, rows: Any) -> Any:
        """Its value in rows like the log's: by heading if they have headings, and else by place."""
        headings = set(rows.keys()) if hasattr(rows, "keys") else set()
        if headings & set(self.columns):
            for missing in sorted(set(self.columns) - headings):
                raise UsageError(f"The observation has no column {missing}.")
            each = [np.asarray(rows[heading], object) for heading in self.columns]
            return np.stack(each, -1) if self.shape else each[0]
        if self.path and not self.shape and isinstance(rows, list | np.ndarray):
            return np.asarray(rows, object)[..., int(self.path[0])]
        return None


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
        own = {f.path: seen[f.name] for f in self.fields if not f.in_info}
        own |= {f.path: np.array(f.labels)[own[f.path]] for f in self.fields if f.labels}
        return nested(own)

    def changed(self, change: Callable[[Field], Field]) -> Spaces:
        """These spaces with `change` applied to every field, the players' too."""
        players = tuple(Player(p.name, p.spaces.changed(change)) for p in self.players)
        return dataclasses.replace(self, fields=tuple(map(change, self.fields)), players=players)

    @property
    def all_fields(self) -> list[Field]:
        """Its own fields, and those of its players."""
        return [*self.fields, *(f for player in self.players for f in player.spaces.fields)]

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
    name: str  # Also that of its folder among the exports.
    spaces: Spaces

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w-]+", self.name):
            raise UsageError(f"{self.name!r} cannot be a player's name, which names a folder.")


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


def narrowed(dtype: Any) -> str:
    """float32 in place of float64, as most clients send it."""
    return "float32" if np.dtype(dtype) == np.float64 else np.dtype(dtype).name


def as_stored(space: Any, fields: Sequence[Field], path: Path = ()) -> gym.Space:
    """An env's observation space, with the pictures among `fields` at their shrunken size."""
    if isinstance(space, gym.spaces.Dict):
        return gym.spaces.Dict([(k, as_stored(x, fields, (*path, k))) for k, x in space.items()])
    if isinstance(space, gym.spaces.Tuple):
        return gym.spaces.Tuple([as_stored(x, fields, (*path, i)) for i, x in enumerate(space)])
    for field in (field for field in fields if field.path == path and field.full_size):
        return gym.spaces.Box(space.low.min(), space.high.max(), field.shape, space.dtype)
    return space


def paths(space: gym.Space) -> list[Path]:
    return [path for path, _ in leaves(space)]
