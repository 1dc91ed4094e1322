"""PixelRL's fully convolutional network, and its reward map convolution."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfagents_lite.core.hardware import onednn_without_avx512
from tfagents_lite.core.lazy import keras, tf
from tfagents_lite.core.types import Tensor


@functools.cache
def _differentiates_dilation() -> bool:
    """Whether dilated convolutions have a fast gradient here. A CPU needs oneDNN and AVX-512."""
    if onednn_without_avx512():
        return False
    with tf.init_scope():
        try:
            shape, pixel = [1, 1, 1, 1], tf.zeros([1, 1, 1, 1])
            tf.compat.v1.nn.conv2d_backprop_input(
                shape, pixel, pixel, shape, "SAME", dilations=[1, 2, 2, 1]
            )
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError):
            return False
    return True


class DilatedConv2D(keras.layers.Conv2D):
    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        if _differentiates_dilation():
            return tf.nn.conv2d(inputs, kernel, 1, "SAME", dilations=self.dilation_rate)
        # Keras's version rearranges the image before and after, and takes 1.5 times as long.
        return super().convolution_op(inputs, kernel)


def convolution(
    inputs: int, filters: int, size: int, gain: float, dilation: int = 1, **more: Any
) -> Any:
    """Returns a built layer that pads its input. Its weights have variance `gain` / fan-in."""
    kind = DilatedConv2D if dilation > 1 else keras.layers.Conv2D
    start = keras.initializers.VarianceScaling(gain)
    layer = kind(
        filters, size, padding="same", dilation_rate=dilation, kernel_initializer=start, **more
    )
    layer.build((None, None, None, inputs))
    return layer


class PixelNetwork(keras.layers.Layer):
    """Maps of logits and values, for images of any size. The policy branch ends in a ConvGRU.

    Args:
        value_maps: How many maps the value branch gives.
        shortcuts: Whether each dilated layer adds to its input rather than replaces it.
        guesses: Whether the policy branch also guesses each pixel's error.
    """

    def __init__(
        self,
        inputs: int,
        channels: int,
        actions: int,
        value_maps: int,
        shortcuts: bool,
        guesses: bool,
    ) -> None:
        super().__init__(name="pixelwise")

        def stack(*dilations: int) -> list[Any]:
            gain = 0.2 if shortcuts else 2.0
            return [
                convolution(channels, channels, 3, gain, d, activation="relu") for d in dilations
            ]

        self._shortcuts = shortcuts
        self.first = convolution(inputs, channels, 3, gain=1.0, activation="relu")
        self.trunk, self.policy, self.value = stack(2, 3, 4), stack(3, 2), stack(3, 2)
        self.gates = convolution(2 * channels, 2 * channels, 3, gain=1.0, activation="sigmoid")
        self.candidate = convolution(2 * channels, channels, 3, gain=1.0, activation="tanh")
        self.logits = convolution(channels, actions, 3, gain=0.01)
        self.value_head = convolution(channels, value_maps, 3, gain=0.01)
        self.guess = convolution(2 * channels, 1, 3, gain=0.01) if guesses else None
        self.built = True

    def _through(self, layers: Sequence[Any], x: Tensor) -> Tensor:
        for layer in layers:
            x = x + layer(x) if self._shortcuts else layer(x)
        return x

    def features(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the features of the trunk and of the policy branch. Neither is recurrent."""
        shared = self._through(self.trunk, self.first(x))
        return shared, self._through(self.policy, shared)

    def decide(self, x: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Logits, and the next hidden state."""
        update, reset = tf.split(self.gates(tf.concat([x, hidden], -1)), 2, -1)
        hidden += update * (self.candidate(tf.concat([x, reset * hidden], -1)) - hidden)
        return self.logits(hidden), hidden

    def values(self, shared: Tensor) -> Tensor:
        return self.value_head(self._through(self.value, shared))


def spread_returns(returns: Tensor, change: Tensor) -> Tensor:
    """Convolves maps [B, H, W, 1] with the identity kernel plus `change` [K, K] / K^2.

    Adam moves every entry about as far, so without that division one update could double a return.
    """
    size = change.shape[0]
    identity = np.pad(np.ones((1, 1), np.float32), size // 2)
    return tf.nn.conv2d(returns, (identity + change / size**2)[..., None, None], 1, "SAME")
