"""The dense layer of torsos and heads, with its optional normalization and noise."""

from __future__ import annotations

import math
from typing import Any

from tfagents_lite.core.config import Config
from tfagents_lite.core.lazy import keras, tf
from tfagents_lite.core.types import Key, Tensor
from tfagents_lite.ops import keys


def initializers(config: Config, fan_in: int, gain: float = math.sqrt(2)) -> dict[str, Any]:
    """Returns a Keras layer's initializer arguments. The `fan_in` scheme ignores a gain above 1."""
    if config.initializer == "orthogonal":
        return {"kernel_initializer": keras.initializers.Orthogonal(gain)}
    bound = (min(gain, 1.0) if config.initializer == "fan_in" else 1) / math.sqrt(fan_in)
    names = ("kernel_initializer", "bias_initializer")
    return {name: keras.initializers.RandomUniform(-bound, bound) for name in names}


class Dense(keras.layers.Layer):
    """A linear map, then layer normalization if it is hidden and that is on, then an activation.

    With `batch_norm`, batch normalization takes that place. Each unit's weights are then kept at
    unit norm, since their growth would only lower the effective learning rate (Lyle et al. 2024).

    If the options ask for noisy layers (Fortunato et al. 2018), a call with a `key` adds
    factorized noise of a learned size to the weights.
    """

    def __init__(
        self,
        config: Config,
        fan_in: int,
        units: int,
        gain: float = math.sqrt(2),
        activation: str | None = None,
        batch_norm: bool = False,
        **keywords: Any,
    ) -> None:
        super().__init__(**keywords)
        self.units, self._activation = units, keras.activations.get(activation)
        start, dtype = initializers(config, fan_in, gain), self.dtype_policy
        if batch_norm:
            start |= {"kernel_constraint": keras.constraints.UnitNorm(), "use_bias": False}
        self.linear = keras.layers.Dense(units, dtype=dtype, **start)
        self.linear.build((None, fan_in))
        self.normalization = self.sigma = None
        if batch_norm:
            self.normalization = keras.layers.BatchNormalization(dtype=dtype)
        elif activation and config.layer_norm:
            self.normalization = keras.layers.LayerNormalization(epsilon=1e-5, dtype=dtype)
        if self.normalization:
            self.normalization.build((None, units))
        if config.weight_noise:
            size = keras.initializers.Constant(config.weight_noise / math.sqrt(fan_in))
            self.sigma = keras.layers.Dense(
                units, dtype=dtype, kernel_initializer=size, bias_initializer=size
            )
            self.sigma.build((None, fan_in))
        self.built = True

    @property
    def kernel(self) -> Any:
        return self.linear.kernel

    @property
    def bias(self) -> Any:
        return self.linear.bias

    def __call__(self, x: Tensor, key: Key | None = None, training: bool = False) -> Tensor:
        return self.call(x, key, training)  # The layers inside do Keras's casting and checking.

    def call(self, x: Tensor, key: Key | None = None, training: bool = False) -> Tensor:
        y = self.linear(x)
        if self.sigma and key is not None:
            noise = keys.normal(key, [x.shape[-1] + self.units])
            noise = tf.sign(noise) * tf.sqrt(tf.abs(noise))
            into, out_of = tf.split(noise, [x.shape[-1], self.units])
            y += self.sigma(x * tf.cast(into, x.dtype)) * tf.cast(out_of, y.dtype)
        return self._activation(
            self.normalization(y, training=training) if self.normalization else y
        )
