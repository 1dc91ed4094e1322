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
from tfagents_lite.core.actions import Actions, Path, index_of, with_tuples
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.masks import MASK
from tfagents_lite.core.rows import EDGES, NODES, Rows, given_rows, padded, with_graphs
from tfagents_lite.core.types import Array, Tensor

TURN = "turn"  # In a turn-based game's `info`; see `envs.turns`.
ACHIEVED, DESIRED = "observation_achieved_goal", "observation_desired_goal"  # In a goal env.
DEEPEST = 32  # The limit on the nesting depth of Dicts and Tuples.
MOST_NUMBERS = 2**20  # In one entry of an observation, or in an action, once one-hot coded.


@dataclasses.dataclass(frozen=True, eq=False)
class Field:
    """One array of an observation, as steps and replay hold it.

    Two fields are equal if one policy can act on both. So equality ignores float32 against
    float64, and `full_size`, `reading`, `zero_to_one` and `columns`.
    """

    name: str  # The field's input name in the export.
    path: Path  # Keys and indices into the observation. The MASK and TURN fields are in `info`.
    shape: tuple[int, ...]
    dtype: str
    kind: str  # vector, category, grid, image or mask; and in a set also presence or links
    scale: float = 1.0  # The values are divided by this.
    channels_first: bool = False
    sizes: tuple[int, ...] = ()  # The number of categories of each categorical entry.
    starts: tuple[int, ...] = ()
    labels: tuple[Any, ...] = ()  # The user's own category values. Steps hold indices into them.
    full_size: tuple[int, ...] = ()  # The env's own height and width, if the picture is shrunk.
    reading: str = ""  # The field's setting in the `inputs` option.
    zero_to_one: bool = False  # Whether its space lies within [0, 1], as a padding mask's does.
    columns: tuple[str, ...] = ()  # The headings of the log's columns that it was made from.
    rows: Rows | None = None  # If it belongs to a set. `sizes` and `starts` are then for one row.

    def _compared(self) -> tuple[Any, ...]:
        layout = self.shape, narrowed(self.dtype), self.kind, self.scale, self.channels_first
        return self.name, self.path, layout, self.sizes, self.starts, self.labels, self.rows

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Field) and self._compared() == other._compared()

    def __hash__(self) -> int:
        return hash(self._compared())

    @property
    def height_axis(self) -> int:
        """The axis of a picture's height, counted from the end. Its width is the next."""
        return -2 if len(self.shape) == 2 or self.channels_first else -3

    @property
    def size(self) -> tuple[int, ...]:
        """A picture's height and width, after any shrinking."""
        return self.shape[self.height_axis :][:2]

    @property
    def env_shape(self) -> tuple[int, ...]:
        """The field's shape as the env gives it, before any shrinking."""
        if not self.full_size:
            return self.shape
        return pictures.with_size(self.shape, self.height_axis, self.full_size)

    @property
    def in_info(self) -> bool:
        return self.name in (MASK, TURN)

    @property
    def row(self) -> Field:
        """One row of a set's field, as a field of its own. Any other field is its own row."""
        return dataclasses.replace(self, shape=self.shape[1:], rows=None) if self.rows else self

    @property
    def is_ragged(self) -> bool:
        return bool(self.rows and self.rows.is_ragged)

    @property
    def marks_rows(self) -> bool:
        """Whether the field says which rows of a set are real, or which may be chosen."""
        return bool(self.rows) and self.kind in ("presence", "mask")

    @functools.cached_property
    def filler(self) -> Array:
        """The value of a set's field in which every row is padding."""
        lowest = np.reshape(self.starts, self.shape[1:]) if self.starts else 0
        return np.broadcast_to(np.array(lowest, self.dtype), self.shape)

    @property
    def has_units(self) -> bool:
        """Whether the field's values can have any scale. A uint8 image has a known range."""
        return self.kind in ("vector", "grid") or (self.kind == "image" and self.dtype != "uint8")

    def read(self, observation: Any, info: Mapping[str, Any]) -> Any:
        """Returns the field's value as steps hold it. `info` comes from `Spaces.standard_info`."""
        value = self.find(observation, info)
        if self.rows and self.rows.is_ragged:
            value = np.ones(len(value), self.dtype) if self.kind == "presence" else value
            return padded(value, self.name, self.rows, self.filler)
        if self.labels:
            return index_of(self.labels, value, self.name)
        return self.shrunk(np.asarray(value)) if self.full_size else value

    def shrunk(self, picture: Array) -> Array:
        """Shrinks pictures of the env's size, and leaves others for the caller to refuse."""
        size = picture.shape[self.height_axis :][:2]
        any_size = self.full_size == self.size  # The env's own size was not recorded.
        fits = picture.ndim >= len(self.shape) and (any_size or size == self.full_size)
        if not fits or size == self.size or picture.dtype.kind not in "biuf":
            return picture
        return pictures.shrunk(picture, self.height_axis, self.size)

    def find(self, observation: Any, info: Mapping[str, Any]) -> Any:
        """Returns the field's raw value from the env's observation or `info`."""
        try:
            if self.in_info:
                return info[self.name]
            if self.rows and self.rows.is_ragged:
                return given_rows(observation, self.path, self.rows)
            if self.columns and (found := self._in_columns(observation)) is not None:
                return found
            for key in self.path:
                by_place = isinstance(key, int) and hasattr(observation, "iloc")  # From pandas.
                observation = observation.T.iloc[key] if by_place else observation[key]
        except (LookupError, TypeError):
            raise UsageError(f"{self.name} is missing from what the env gave") from None
        return observation

    def _in_columns(self, rows: Any) -> Any:
        """Reads the field from rows like the log's, by column heading or else by position."""
        headings = set(rows.keys()) if hasattr(rows, "keys") else set()
        if headings & set(self.columns):
            if missing := set(self.columns) - headings:
                raise UsageError(f"The observation has no column {min(missing)}.")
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
    frame_stack: int = 1  # Frames per observation. All but the newest were in the previous one.
    players: tuple[Player, ...] = ()  # The players of a simultaneous-move game; see `envs.games`.
    seats: int = 0  # The number of players in a turn-based game; see `envs.turns`.
    inferred: bool = False  # If inferred from logs, an env's bounds, shapes and dtypes may differ.

    @property
    def has_goals(self) -> bool:
        return {ACHIEVED, DESIRED} <= {field.name for field in self.fields}

    @property
    def kind(self) -> str:
        """The most demanding kind among the fields: "image", then "grid", then "vector"."""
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

    @functools.cached_property
    def chosen(self) -> Rows | None:
        """The set whose row the action picks, if there is one."""
        each = (field.rows for field in self.fields if field.kind != "mask")
        return next((rows for rows in each if rows and rows.role == "chosen"), None)

    @property
    def has_sets(self) -> bool:
        return any(field.rows for field in self.all_fields)

    @property
    def limits_actions(self) -> bool:
        """Whether some actions may be forbidden, by a mask or because their rows are padding."""
        return bool(self.masks or (self.chosen and self.chosen.present))

    def mask(self, observation: Mapping[str, Tensor]) -> Tensor | None:
        """Returns the action mask over the policy's outputs, or None if the env gives no mask."""
        parts = []
        for field in self.masks:
            allowed = tf.cast(observation[field.name], tf.float32) > 0
            for _ in field.shape[1:]:
                allowed = tf.concat(tf.unstack(allowed, axis=-2), -1)
            parts.append(allowed)
        if self.chosen and self.chosen.present:
            real = tf.cast(observation[self.chosen.present], tf.float32) > 0
            parts = [real & parts[0] if parts else real]
        return masks.for_outputs(tf.concat(parts, -1), self.actions) if parts else None

    def allowed(self, observation: Mapping[str, Array]) -> Array | None:
        """Returns the action mask [B, actions.mask_size] from NumPy observations, or None."""
        parts = [observation[field.name] > 0 for field in self.masks]
        if self.chosen and self.chosen.present:
            return np.logical_and.reduce([observation[self.chosen.present] > 0, *parts])
        return np.concatenate([x.reshape(len(x), -1) for x in parts], 1) if parts else None

    def standard_info(self, info: Any, last: bool = False) -> Any:
        """Returns `info` with its action mask, if one is read from there, flattened under MASK.

        An episode's last step may lack the mask, and then every action is allowed.
        """
        if not self.masks or not (field := self.masks[0]).in_info:
            return info
        if type(mask := info.get(MASK)) is np.ndarray and mask.shape == field.shape:
            return info
        if (mask := masks.in_info(info, self.actions)[1]) is None and not last:
            raise UsageError(f"{MASK} is missing from info")
        marks_rows = bool(self.chosen and self.chosen.present == MASK)  # Padding must stay padding.
        return {
            **info,
            MASK: np.full(field.shape, not marks_rows, field.dtype) if mask is None else mask,
        }

    def as_observed(self, seen: Mapping[str, Any]) -> Any:
        """Rebuilds the env's nested observation from values that are keyed by field name."""
        given = [
            f for f in self.fields if not (f.in_info or (f.is_ragged and f.kind == "presence"))
        ]
        own = {f.path: seen[f.name] for f in given}
        own |= {f.path: np.array(f.labels)[own[f.path]] for f in self.fields if f.labels}
        ragged = {f.path: f.rows for f in given if f.rows and f.rows.is_ragged}
        own |= {path: own[path][seen[rows.present] > 0] for path, rows in ragged.items()}
        for root in {rows.root for rows in ragged.values() if rows.form == "tuple"}:
            inner = {x[len(root) :]: own.pop(x) for x, rows in ragged.items() if rows.root == root}
            each = zip(*inner.values(), strict=True)
            own[root] = tuple(nested(dict(zip(inner, row, strict=True))) for row in each)
        places = [rows.root if (rows := f.rows) and rows.form == "tuple" else f.path for f in given]
        graphs = {rows.root[:-1] for rows in ragged.values() if rows.form == NODES}
        return with_graphs(nested({path: own[path] for path in places}), graphs)

    def changed(self, change: Callable[[Field], Field]) -> Spaces:
        """These spaces with `change` applied to every field, the players' too."""
        players = tuple(Player(p.name, p.spaces.changed(change)) for p in self.players)
        return dataclasses.replace(self, fields=tuple(map(change, self.fields)), players=players)

    @property
    def all_fields(self) -> list[Field]:
        """The fields of these spaces and of every player's spaces."""
        return [*self.fields, *(f for player in self.players for f in player.spaces.fields)]

    @property
    def observation_bytes(self) -> int:
        return sum(x.nbytes for x in self.zeros(1).values())

    def zeros(self, *batch: int) -> dict[str, Array]:
        return {f.name: np.zeros((*batch, *f.shape), f.dtype) for f in self.fields}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Spaces:
        """The inverse of `dataclasses.asdict`, after a trip through JSON."""
        fields = tuple(map(_field_from_json, data["fields"]))
        players = tuple(
            Player(p["name"], cls.from_json(p["spaces"])) for p in data.get("players", ())
        )
        actions = Actions.from_json(data["actions"])
        later = data.get("seats", 0), data.get("inferred", False)
        return cls(fields, actions, data["frame_stack"], players, *later)


@dataclasses.dataclass(frozen=True)
class Player:
    name: str  # Also the name of the player's export folder.
    spaces: Spaces

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w-]+", self.name):
            raise UsageError(f"{self.name!r} cannot be a player's name, which names a folder.")


def _field_from_json(data: Mapping[str, Any]) -> Field:
    rows: Any = Rows(**with_tuples(data["rows"])) if data.get("rows") else None
    return Field(**with_tuples(data) | {"rows": rows})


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
    """Returns the names of the observation's text entries, which the policy does not read."""
    return ["/".join(map(str, path)) for path, inner in leaves(space) if is_text(inner)]


def narrowed(dtype: Any) -> str:
    """Returns the dtype's name, with float64 narrowed to float32, which most clients send."""
    return "float32" if np.dtype(dtype) == np.float64 else np.dtype(dtype).name


def as_stored(space: Any, fields: Sequence[Field], path: Path = ()) -> gym.Space:
    """An env's observation space, with the pictures among `fields` at their shrunken size."""
    if isinstance(space, gym.spaces.Dict):
        return gym.spaces.Dict([(k, as_stored(x, fields, (*path, k))) for k, x in space.items()])
    if isinstance(space, gym.spaces.Tuple):
        return gym.spaces.Tuple([as_stored(x, fields, (*path, i)) for i, x in enumerate(space)])
    if field := next((f for f in fields if f.path == path and f.full_size), None):
        return gym.spaces.Box(space.low.min(), space.high.max(), field.shape, space.dtype)
    return space


def row_leaves(space: Any, path: Path) -> list[tuple[Path, gym.Space]]:
    """Returns the leaves of one row of a Sequence, or of one node and one edge of a Graph."""
    if isinstance(space, gym.spaces.Sequence):
        return list(leaves(space.feature_space, path))
    if not isinstance(space, gym.spaces.Graph):
        return []
    edges = () if space.edge_space is None else leaves(space.edge_space, (*path, EDGES))
    return [*leaves(space.node_space, (*path, NODES)), *edges]


def paths(space: gym.Space) -> list[Path]:
    return [x for path, leaf in leaves(space) for x, _ in row_leaves(leaf, path) or [(path, leaf)]]
