"""Convolutions and dense layers that turn coded observations into one vector of features."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfagents_lite.core.config import Config
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import keras, tf
from tfagents_lite.core.sets import sets_of
from tfagents_lite.core.spaces import Field
from tfagents_lite.core.types import Array, Key, Tensor
from tfagents_lite.networks.custom import TorsoSource
from tfagents_lite.networks.dense import Dense, initializers
from tfagents_lite.networks.inputs import real_rows
from tfagents_lite.networks.sets import SetEncoder, pooled
from tfagents_lite.ops import keys

# (filters, kernel, stride) of each layer
_STACKS = {
    "nature": ((32, 8, 4), (64, 4, 2), (64, 3, 1)),
    "unreal": ((16, 8, 4), (32, 4, 2)),
    "light": ((32, 6, 6), (32, 3, 2)),  # Patches that do not overlap, as in van Hasselt et al. 2019
    "pooled": ((32, 6, 6), (32, 3, 2)),  # Two branches follow these.
    "grid": ((16, 2, 1), (32, 2, 1)),
    "small": ((16, 3, 1),),  # Young and Tian 2019
    "board": ((128, 4, 1), (16, 1, 1)),  # Many patterns of a few cells, and then few channels.
    "conv1d": ((32, 5, 2), (32, 3, 2)),
}
_STRIDED = ("nature", "unreal", "light", "pooled")  # Too coarse for a grid.
_PADDED = ("light", "pooled", "conv1d", "board")
# The dense layer's size after each stack, or else 128.
_HIDDEN = {"nature": (512,)} | dict.fromkeys(("unreal", "light", "pooled", "resnet"), (256,))


def _architecture(field: Field, config: Config, automatic: Mapping[str, str]) -> str:
    """Returns the name of the convolution stack for a field, or "mlp" for none."""
    if config.torso == "conv1d" and len(field.shape) == 2:
        return "conv1d"
    if field.kind not in ("image", "grid"):
        return "mlp"
    if config.torso in ("auto", "conv1d"):
        return automatic[field.kind]
    return "grid" if field.kind == "grid" and config.torso in _STRIDED else config.torso


def _convolutions(name: str, shape: Sequence[int], config: Config, dtype: str) -> Any:
    def conv(x: Any, filters: int, kernel: int, stride: int = 1, **more: Any) -> Any:
        rank = len(x.shape) - 2
        layer = keras.layers.Conv1D if rank == 1 else keras.layers.Conv2D
        start = initializers(config, kernel**rank * x.shape[-1])
        return layer(filters, kernel, stride, dtype=dtype, **start, **more)(x)

    x = source = keras.Input(shape)
    if name == "resnet":  # Espeholt et al. 2018
        for filters in (16, 32, 32):
            x = conv(x, filters, 3, padding="same")
            x = keras.layers.MaxPool2D(3, 2, "same", dtype=dtype)(x)
            for _ in range(2):
                inner = conv(keras.ops.relu(x), filters, 3, padding="same", activation="relu")
                x += conv(inner, filters, 3, padding="same")
        x = keras.ops.relu(x)
    else:
        if name == "conv1d" and len(shape) == 3:  # A window of bytes was coded as a picture.
            x = keras.layers.Reshape(shape[:2])(x)
        padding = "same" if name in _PADDED else "valid"
        for layer in _STACKS[name]:
            x = conv(x, *layer, padding=padding, activation="relu")
    if name == "pooled":
        # What is anywhere in the picture (cf. Trumpp et al. 2025), and a little about each place.
        patterns = conv(x, 64, 3, padding="same", activation="relu")
        anywhere = keras.layers.GlobalMaxPool2D(dtype=dtype)(patterns)
        places = keras.layers.Flatten(dtype=dtype)(conv(x, 8, 1, activation="relu"))
        x = keras.layers.Concatenate(dtype=dtype)([anywhere, places])
    return keras.Model(source, x)


def _flat(x: Tensor) -> Tensor:
    return tf.reshape(x, [-1, math.prod(x.shape[1:])])


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return tf.concat([tf.cast(_flat(part), parts[0].dtype) for part in parts], -1)


class Torso(keras.Model):
    """Reads each field with the convolutions that suit it, joins them, and adds dense layers.

    Args:
        blank: A batch of coded fields, for their shapes and dtypes.
        usual: The convolutions that `torso="auto"` gives to an image and to a grid.
        custom: Makes the user's own torso, which replaces all of that.
        extra_width: The width of an extra input to the dense layers, such as a critic's action.
        batch_norm: Whether the dense layers, and their input, have batch normalization.
        after_encoder: Whether a shared encoder has already turned pictures into vectors.
    """

    def __init__(
        self,
        fields: Sequence[Field],
        blank: dict[str, Tensor],
        config: Config,
        usual: Mapping[str, str],
        custom: TorsoSource | None,
        extra_width: int,
        batch_norm: bool = False,
        after_encoder: bool = False,
    ) -> None:
        super().__init__(name="torso")
        dtype = "mixed_bfloat16" if config.precision == "bfloat16" else "float32"
        flat, sets = [field for field in fields if not field.rows], sets_of(fields)
        names = {} if custom else {f.name: _architecture(f, config, usual) for f in flat}
        unconvolved = set(names.values()) <= {"mlp"} and not (custom or after_encoder)
        if unconvolved and config.torso not in ("auto", "mlp"):
            needs = "[time, features] windows" if config.torso == "conv1d" else "images"
            raise UsageError(f"--torso={config.torso} needs {needs}, and this env has none.")
        shapes = {field.name: tuple(blank[field.name].shape[1:]) for field in flat}
        self._convolved = [field for field, name in names.items() if name != "mlp"]
        self.convolutions = [
            _convolutions(names[f], shapes[f], config, dtype) for f in self._convolved
        ]
        outputs = (tuple(model.output.shape[1:]) for model in self.convolutions)
        encoded = shapes | dict(zip(self._convolved, outputs, strict=True))
        self._encoded_shapes = tuple(encoded.items())
        self.custom, self._custom_call = None, custom and custom.next(fields, blank)
        if self._custom_call:
            self.custom = self._custom_call.model
        self.sets = [] if custom else [SetEncoder(own, blank, config) for own in sets]

        sizes = config.hidden_sizes
        if sizes is None:
            sizes = max((_HIDDEN.get(names[f], (128,)) for f in self._convolved), default=(64, 64))
        automatic = "relu" if self.convolutions else "tanh"
        activation = automatic if config.activation == "auto" else config.activation
        self.resolved = {"hidden_sizes": tuple(sizes), "activation": activation}
        if custom and not extra_width:
            sizes = ()
        features, rows = self.encode_with_rows(blank)
        self.encoded_width = features.shape[-1]
        self.row_width = 0 if rows is None else rows.shape[-1]
        widths = [self.encoded_width + extra_width, *sizes]
        self.input_norm = None
        if batch_norm:
            self.input_norm = keras.layers.BatchNormalization(dtype=dtype)
            self.input_norm.build((None, widths[0]))
        self.hidden = [
            Dense(config, fan_in, size, activation=activation, batch_norm=batch_norm, dtype=dtype)
            for fan_in, size in zip(widths, sizes, strict=False)
        ]
        self.width = widths[-1]
        self.built = True

    @property
    def losses(self) -> list[Tensor]:
        return self._custom_call.penalties() if self._custom_call else []

    def columns_of(self, chosen: Mapping[str, Array]) -> Array:
        """Returns, for each column of `encode`'s result, its observation entry's mark in `chosen`.

        The mark is 0 for unmarked entries, and for columns from convolutions or a user's model,
        which pass no entry through unchanged.
        """
        if self.custom is not None:
            return np.zeros(self.encoded_width, int)
        marks = [np.zeros(0, int)]
        for name, shape in self._encoded_shapes:
            own = chosen.get(name, 0) if name not in self._convolved else 0
            marks.append(np.broadcast_to(own, shape).ravel())
        known = np.concatenate(marks)  # The sets' pooled features follow these.
        return np.pad(known, (0, self.encoded_width - len(known)))

    def encode(self, coded: dict[str, Tensor], training: bool = False) -> Tensor:
        """The features from before the dense layers."""
        return self.encode_with_rows(coded, training)[0]

    def encode_with_rows(
        self, coded: dict[str, Tensor], training: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        """Returns `encode`'s features, and a vector [M, N, width] for each row to choose from."""
        if self._custom_call:
            x, rows = self._custom_call(coded, training), self._custom_call.rows
            if not rows:
                return _flat(x), None
            x = tf.cast(x, tf.float32)
            return pooled(x, real_rows(rows, coded, x)), x
        seen = {f: m(coded[f]) for f, m in zip(self._convolved, self.convolutions, strict=True)}
        parts, chosen = [seen.get(name, coded[name]) for name, _ in self._encoded_shapes], None
        for encoder in self.sets:
            x, real = encoder.encode(coded)
            parts.append(pooled(x, real))
            chosen = x if encoder.describe().rows.role == "chosen" else chosen
        return _joined(parts), chosen

    def dense(
        self, x: Tensor, extra: Tensor | None = None, key: Key | None = None, training: bool = False
    ) -> Tensor:
        """Applies the dense layers to `encode`'s result. `key` draws the noise of noisy layers."""
        if extra is not None:
            x = _joined([x, extra])
        if self.input_norm:
            x = self.input_norm(x, training=training)
        for i, layer in enumerate(self.hidden):
            x = layer(x, None if key is None else keys.fold_in(key, i), training)
        return tf.cast(x, tf.float32)

    def call(self, coded: dict[str, Tensor], training: bool = False) -> Tensor:
        return self.dense(self.encode(coded, training))
