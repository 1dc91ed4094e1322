"""Decoders that turn a latent vector into one field of an observation."""

from __future__ import annotations

import math

from tfagents_lite.core.lazy import keras, tf
from tfagents_lite.core.types import Tensor
from tfagents_lite.ops.control import jit

_PATCH = 4  # The side, in pixels, of the patch that the last layer draws at once.


class Decoder(keras.layers.Layer):
    """Maps features [N, width] to a field [N, *shape].

    An image is drawn by a transposed convolution, and then a patch at a time by a dense layer. With
    so few channels, a second convolution would be slow.
    """

    def __init__(self, width: int, shape: tuple[int, ...], image: bool) -> None:
        super().__init__()
        self._shape, self._image, layers = shape, image, keras.layers
        stack, size = [], math.prod(shape)
        if image:
            rows, columns = (math.ceil(side / (2 * _PATCH)) for side in shape[:2])
            size = _PATCH**2 * shape[2]
            stack = [
                layers.Dense(rows * columns * 16, "relu"),
                layers.Reshape((rows, columns, 16)),
                layers.Conv2DTranspose(16, 4, 2, "same", activation="relu"),
            ]
        last = layers.Dense(size, kernel_initializer=keras.initializers.VarianceScaling(0.01))
        self.stack = keras.Sequential([keras.Input((width,)), *stack, last])
        self.built = True

    def call(self, x: Tensor) -> Tensor:
        x = self.stack(x)

        def joined() -> Tensor:
            return tf.nn.depth_to_space(x, _PATCH)[:, : self._shape[0], : self._shape[1]]

        return jit(joined) if self._image else tf.reshape(x, [-1, *self._shape])
