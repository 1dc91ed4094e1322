"""Turn a latent vector into one field of an observation."""

from __future__ import annotations

import math

from tfagents_lite.lazy import keras, tf
from tfagents_lite.types import Tensor


class Decoder(keras.layers.Layer):
    """[N, width] to [N, *shape]. An image is drawn by transposed convolutions."""

    def __init__(self, width: int, shape: tuple[int, ...], image: bool) -> None:
        super().__init__()
        self._shape, layers = shape, keras.layers
        small = keras.initializers.VarianceScaling(0.01)
        if image:
            rows, columns = (math.ceil(side / 8) for side in shape[:2])
            stack = [
                layers.Dense(rows * columns * 16, "relu"),
                layers.Reshape((rows, columns, 16)),
                layers.Conv2DTranspose(16, 4, 2, "same", activation="relu"),
                layers.Conv2DTranspose(shape[2], 4, 4, kernel_initializer=small),
                layers.Cropping2D(((0, 8 * rows - shape[0]), (0, 8 * columns - shape[1]))),
            ]
        else:
            stack = [layers.Dense(math.prod(shape), kernel_initializer=small)]
        self.stack = keras.Sequential([keras.Input((width,)), *stack])
        self.built = True

    def call(self, x: Tensor) -> Tensor:
        return tf.reshape(self.stack(x), [-1, *self._shape])
