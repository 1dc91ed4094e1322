"""Preprocesses raw observations into a torso's inputs. Exports include all this preprocessing."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np

from tfagents_lite.core.actions import one_hots
from tfagents_lite.core.config import Config
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.rows import Rows
from tfagents_lite.core.spaces import ACHIEVED, DESIRED, Field, Spaces, narrowed
from tfagents_lite.core.types import SHIFT, Array, Tensor, Variable
from tfagents_lite.networks.moments import RunningMeanStd, Workers
from tfagents_lite.networks.statistics import ObservationStatistics
from tfagents_lite.ops.control import jit
from tfagents_lite.ops.keys import shape_of

DISTANCE, FARTHEST_INPUT = "input_distance", "farthest_input"  # Outputs of an export.
_CENTERED_GAIN = 4.0


def as_picture(field: Field, x: Tensor) -> Tensor:
    """Converts [..., *field.shape] to [N, H, W, C] floats, in [0, 1] for a bounded space."""
    x = tf.reshape(x, [-1, *field.shape])
    if len(field.shape) == 2:
        x = x[..., None]
    elif field.channels_first:
        x = tf.reshape(x, [-1, math.prod(field.shape[:-2]), *field.shape[-2:]])
        x = tf.transpose(x, [0, 2, 3, 1])
    elif len(field.shape) == 4:
        frames, height, width, channels = field.shape
        x = tf.reshape(tf.transpose(x, [0, 2, 3, 1, 4]), [-1, height, width, frames * channels])
    return tf.cast(x, tf.float32) * (1 / field.scale)


def code(field: Field, x: Tensor) -> Tensor:
    """Encodes a field as a float32 picture, one-hot codes or numbers, with leading axes merged."""
    if field.kind in ("image", "grid"):
        return jit(lambda: as_picture(field, x))
    if field.kind == "category":
        indices = tf.cast(tf.reshape(x, [-1, len(field.sizes)]), tf.int64)
        return one_hots(indices - np.array(field.starts, np.int64), field.sizes)
    x = tf.cast(_numbers(field, x), tf.float32)
    return x if field.scale == 1 else x * (1 / field.scale)


def decode(field: Field, x: Tensor) -> Tensor:
    """Inverts `code`: returns the observation that is nearest to the encoded `x`."""
    if field.kind == "category":
        choices = [tf.argmax(part, -1) for part in tf.split(x, field.sizes, -1)]
        values = tf.cast(tf.stack(choices, -1) + field.starts, field.dtype)
        return tf.reshape(values, [-1, *field.shape])
    x = x if field.scale == 1 else tf.minimum(x, 1.0) * field.scale
    if field.kind in ("image", "grid"):
        if field.channels_first:
            x = tf.transpose(x, [0, 3, 1, 2])
        elif len(field.shape) == 4:
            frames, height, width, channels = field.shape
            x = tf.transpose(tf.reshape(x, [-1, height, width, frames, channels]), [0, 3, 1, 2, 4])
    x, dtype = tf.reshape(x, [-1, *field.shape]), tf.as_dtype(field.dtype)
    if dtype.is_integer:
        return tf.saturate_cast(tf.round(x), dtype)
    return x > 0.5 if dtype.is_bool else tf.cast(x, narrowed(field.dtype))


def treatment(field: Field, config: Config, declared: str = "") -> str:
    """Returns how a field is preprocessed: one_hot, ids, standardized, centred or plain.

    A plain field is left as `code` gives it. The user's `inputs` take precedence, then what their
    model declares, and then the field's space.

    Args:
        declared: "ids" or "raw", if the user's model reads it so.
    """
    if field.marks_rows or field.kind == "links":
        return "plain" if field.marks_rows else "ids"
    if field.reading == "standardized":
        return "standardized"
    if field.labels and declared == "ids":
        return "ids"
    if field.reading == "raw" or (declared and not field.reading):
        return "ids" if declared == "ids" and np.dtype(field.dtype).kind in "biu" else "plain"
    if field.kind == "category":
        return "one_hot"
    padding = bool(config.network) and field.zero_to_one and not field.reading
    if config.normalize_observations and field.has_units and not padding:
        return "standardized"
    return "centred" if field.kind == "image" and config.center_images else "plain"


def _numbers(field: Field, x: Tensor) -> Tensor:
    """The env's own numbers in their own dtype, with all leading axes merged."""
    return tf.reshape(x, [-1, *(field.shape or (1,))])


def _coded_as(how: str, field: Field, x: Tensor) -> Tensor:
    """Encodes a field for the treatment `how`, up to but excluding standardizing or centring."""
    if how == "ids":
        ids = tf.cast(_numbers(field, x), tf.int64)
        numbered = field.labels and isinstance(field.labels[0], int)  # Steps hold label indices.
        return tf.gather(tf.constant(field.labels, tf.int64), ids) if numbered else ids
    if how == "standardized" and field.kind in ("vector", "category") and field.scale == 1:
        return _numbers(field, x)  # They are centred before they are narrowed to float32.
    if how == "plain" and field.kind == "category":
        return tf.cast(_numbers(field, x), tf.float32)
    return code(field, x)


def read_fields(spaces: Spaces) -> list[Field]:
    """Returns the fields that networks read. A mask from `info` is one only if it is of rows."""
    return [field for field in spaces.fields if field.rows or not field.in_info]


def real_rows(rows: Rows, coded: Mapping[str, Tensor], like: Tensor) -> Tensor:
    """Returns [M, N]: 1 for the real rows among the N of `like` [M, N, ...], and 0 for padding."""
    if not rows.present:
        return tf.ones(shape_of(like)[:2])
    return coded[rows.present][:, : shape_of(like)[1]]


def _by_row(field: Field, x: Tensor, coded: Tensor) -> Tensor:
    """Reshapes the codes of a set's rows `x` to [M, N, width], with the leading axes merged."""
    return tf.reshape(coded, [-1, shape_of(x)[-len(field.shape)], math.prod(coded.shape[1:])])


def _marks(x: Tensor) -> Tensor:
    return tf.cast(tf.reshape(tf.cast(x, tf.float32), [-1, shape_of(x)[-1]]) > 0, tf.float32)


def _is_real(field: Field, observation: Mapping[str, Tensor]) -> Tensor | None:
    """Returns whether each row of a field is real, [M * N], or None if it has no padding."""
    if not (field.rows and field.rows.present):
        return None
    return tf.reshape(_marks(observation[field.rows.present]), [-1]) > 0


def blank_inputs(fields: Sequence[Field], treatments: Mapping[str, str]) -> dict[str, Tensor]:
    """Two rows of zeros for each field, in the shape and dtype that a torso gets."""
    blank = {}
    for field in fields:
        how = treatments[field.name]
        shape = _coded_as(how, field.row, np.zeros(field.shape, field.dtype)).shape[1:]
        if field.rows:
            shape = field.shape if field.marks_rows else (field.shape[0], math.prod(shape))
        blank[field.name] = tf.zeros([2, *shape], tf.int64 if how == "ids" else tf.float32)
    return blank


class ObservationEncoder:
    """Prepares each field as `treatment` says. Vectors are standardized by entry, and pictures by
    channel.

    Args:
        declared: Maps a field's name to "ids" or "raw", if the user's model reads it so.
    """

    def __init__(self, spaces: Spaces, config: Config, declared: Mapping[str, str]) -> None:
        self.fields = read_fields(spaces)
        self.treatments = {
            f.name: treatment(f, config, declared.get(f.name, "")) for f in self.fields
        }
        self._statistics: dict[str, ObservationStatistics] = {}
        self._backgrounds: dict[str, RunningMeanStd] = {}
        self._hindsight, self._flickers = config.hindsight, config.flicker > 0
        self._frame_axes = [1, 2] if spaces.frame_stack > 1 else [1, 2, 3]
        self.variables: dict[str, Variable] = {}
        for field, blank in zip(self.fields, self.blank().values(), strict=True):
            name, shape = field.name, tuple(blank.shape[1:])
            if self.treatments[name] == "standardized":
                shape = shape[-1:] if field.kind in ("image", "grid") else shape
                shape = (field.row.shape or (1,)) if field.rows else shape
                own = self._statistics.setdefault(name, ObservationStatistics(shape)).variables
            elif self.treatments[name] == "centred":
                own = self._backgrounds.setdefault(name, RunningMeanStd(shape)).variables
            else:
                continue
            self.variables |= {f"{name}/{key}": variable for key, variable in own.items()}

    def blank(self) -> dict[str, Tensor]:
        return blank_inputs(self.fields, self.treatments)

    def __call__(
        self, observation: Mapping[str, Tensor], only: Sequence[Field] | None = None
    ) -> dict[str, Tensor]:
        """Returns each field preprocessed, as float32 or int64 ids, with leading axes merged.

        A set's features are [M, N, width], and 0 where they are padding.

        Args:
            only: The fields that are wanted, if not all are.
        """
        marks = {f.name: _marks(observation[f.name]) for f in self.fields if f.marks_rows}
        coded = {}
        for field in self.fields if only is None else only:
            x = observation[field.name]
            if field.marks_rows:
                coded[field.name] = marks[field.name]
            elif field.rows:
                x = _by_row(field, x, self._code(field.row, x))
                real = real_rows(field.rows, marks, x)[..., None] > 0
                coded[field.name] = tf.where(real, x, tf.zeros_like(x))
            elif field.kind == "image" and SHIFT in observation:
                coded[field.name] = self._shifted(field, x, observation[SHIFT])
            else:
                coded[field.name] = self._code(field, x)
        return coded

    def _shifted(self, field: Field, x: Tensor, offsets: Tensor) -> Tensor:
        """Codes pictures and moves each by its offset. Pixels at the edge fill what is left."""

        def shifted() -> Tensor:
            picture = self._code(field, x)
            for axis, offset in enumerate(tf.unstack(tf.reshape(offsets, [-1, 1, 2]), axis=-1), 1):
                size = picture.shape[axis]
                sources = tf.clip_by_value(tf.range(size) - offset, 0, size - 1)
                picture = tf.gather(picture, sources, axis=axis, batch_dims=1)
            return picture

        return jit(shifted)

    def restored(self, field: Field, x: Tensor) -> Tensor:
        """Returns the value of a vector or a category that is nearest to its preprocessed `x`."""
        if statistics := self._statistics.get(field.name):
            x = statistics.restored(x)
        one_hot = self.treatments[field.name] == "one_hot"
        return decode(field if one_hot else dataclasses.replace(field, kind="vector"), x)

    def distance(self, observation: Mapping[str, Tensor], frozen: bool) -> dict[str, Tensor]:
        """Returns the outputs [B] that say how far an observation is outside what training saw.

        Only standardized entries are measured. The farthest is numbered among all the numbers of
        all the fields, and a picture stands for its first. A set counts as one row.
        """
        distances, places, start = [], list[int](), 0
        for field in (field for field in self.fields if not field.in_info):
            if statistics := self._statistics.get(field.name):
                x = _coded_as("standardized", field.row, observation[field.name])
                own = tf.reshape(statistics.distance(x, frozen), [-1, math.prod(x.shape[1:])])
                if (real := _is_real(field, observation)) is not None:
                    own = tf.where(real[:, None], own, 0.0)
                if field.rows:
                    own = tf.reduce_max(_by_row(field, observation[field.name], own), 1)
                whole = field.kind != "vector"
                distances.append(tf.reduce_max(own, -1, keepdims=True) if whole else own)
                places += range(start, start + distances[-1].shape[1])
            start += math.prod(field.row.shape)
        if not distances:
            return {}
        each = tf.concat(distances, -1)
        farthest = tf.gather(tf.constant(places, tf.int64), tf.argmax(each, -1))
        return {DISTANCE: tf.reduce_max(each, -1), FARTHEST_INPUT: farthest}

    def picture(self, field: Field, x: Tensor) -> Tensor:
        """Returns a picture [N, H, W, C] whose values span about 1, whatever the env's units."""
        if field.name in self._statistics and field.dtype not in ("uint8", "int8", "bool"):
            return self._code(field, x) / _CENTERED_GAIN
        return as_picture(field, x)

    def background(self, field: Field) -> Tensor:
        """A centred image's running mean, and otherwise 0."""
        moments = self._backgrounds.get(field.name)
        return tf.stop_gradient(moments.mean) if moments else 0.0

    def _code(self, field: Field, x: Tensor) -> Tensor:
        # Most pixels never change, so images are centred but not divided by a standard deviation.
        if field.name in self._backgrounds:
            mean = self.background(field)

            def centred() -> Tensor:
                picture = code(field, x)
                return _CENTERED_GAIN * self._visible(picture) * (picture - mean)

            return jit(centred)
        coded = _coded_as(self.treatments[field.name], field, x)
        statistics = self._statistics.get(field.name)
        return statistics.standardize(coded) if statistics else coded

    def _visible(self, picture: Tensor) -> Tensor:
        """Returns 0 for frames that `flicker` blanked, and 1 for the others.

        A blank frame minus the mean image would swamp the moving parts of the picture.
        """
        if not self._flickers:
            return 1.0
        return tf.sign(tf.reduce_max(tf.abs(picture), self._frame_axes, keepdims=True))

    def update(self, observation: Mapping[str, Tensor], workers: Workers) -> None:
        for field in self.fields:
            x = observation[field.name]
            if moments := self._backgrounds.get(field.name):
                moments.update(picture := code(field, x), self._visible(picture), workers.total)
            if statistics := self._statistics.get(field.name):
                coded = _coded_as("standardized", field.row, x)
                statistics.update(coded, workers, _is_real(field, observation))
            if field.name == ACHIEVED and self._hindsight and DESIRED in self._statistics:
                # Hindsight uses achieved goals as desired goals, and the env's own may never vary.
                self._statistics[DESIRED].update(_coded_as("standardized", field, x), workers)

    @property
    def has_statistics(self) -> bool:
        return any(x.count > 0 for x in (self._statistics | self._backgrounds).values())

    def too_fine_for_float32(self) -> list[str]:
        """The float64 fields in which float32 would merge values that the policy tells apart."""
        wide = (field.name for field in self.fields if field.dtype == "float64")
        return [x for x in wide if x in self._statistics and self._statistics[x].needs_float64]

    def never_varied(self) -> dict[str, Array]:
        """Returns a mask, per standardized field, of entries that never varied and so read as 0."""
        return {
            name: (statistics.variance.numpy() == 0) & (statistics.count.numpy() > 0)
            for name, statistics in self._statistics.items()
        }
