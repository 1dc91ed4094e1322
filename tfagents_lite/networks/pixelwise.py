"""PixelRL's fully convolutional network, and its reward map convolution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfagents_lite.lazy import keras, tf
from tfagents_lite.types import Tensor


class _Dilated(keras.layers.Conv2D):
    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        # Keras's own rearranges the image around each dilated convolution, which takes as long again.
        return tf.nn.conv2d(inputs, kernel, 1, "SAME", dilations=self.dilation_rate)


def _convolution(
    inputs: int, filters: int, dilation: int = 1, gain: float = 2.0, **more: Any
) -> Any:
    start = keras.initializers.VarianceScaling(gain)
    layer = _Dilated(
        filters, 3, padding="same", dilation_rate=dilation, kernel_initializer=start, **more
    )
    layer.build((None, None, None, inputs))
    return layer


def _stack(inputs: int, channels: int, dilations: Sequence[int]) -> list[Any]:
    return [
        _convolution(channels if i else inputs, channels, dilation, activation="relu")
        for i, dilation in enumerate(dilations)
    ]


def _through(layers: Sequence[Any], x: Tensor) -> Tensor:
    for layer in layers:
        x = layer(x)
    return x


class PixelNetwork(keras.layers.Layer):
    """Maps of logits and values, for images of any size. The policy branch ends in a ConvGRU."""

    def __init__(self, inputs: int, channels: int, actions: int, judgements: int) -> None:
        super().__init__(name="pixelwise")
        self.trunk = _stack(inputs, channels, (1, 2, 3, 4))
        self.policy = _stack(channels, channels, (3, 2))
        self.gates = _convolution(2 * channels, 2 * channels, gain=1.0, activation="sigmoid")
        self.candidate = _convolution(2 * channels, channels, gain=1.0, activation="tanh")
        self.logits = _convolution(channels, actions, gain=0.01)
        self.value = [
            *_stack(channels, channels, (3, 2)),
            _convolution(channels, judgements, gain=0.01),
        ]
        self.built = True

    def features(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The trunk's, and the policy branch's. Neither depends on earlier steps."""
        shared = _through(self.trunk, x)
        return shared, _through(self.policy, shared)

    def decide(self, x: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Logits, and the next hidden state."""
        update, reset = tf.split(self.gates(tf.concat([x, hidden], -1)), 2, -1)
        hidden += update * (self.candidate(tf.concat([x, reset * hidden], -1)) - hidden)
        return self.logits(hidden), hidden

    def judge(self, shared: Tensor) -> Tensor:
        return _through(self.value, shared)


def spread_returns(returns: Tensor, change: Tensor) -> Tensor:
    """Convolves maps [B, H, W, 1] with the identity plus `change` [K, K] over its area.

    Adam moves every entry about as far, so without that division one update could double a return.
    """
    size = change.shape[0]
    identity = np.pad(np.ones((1, 1), np.float32), size // 2)
    return tf.nn.conv2d(returns, (identity + change / size**2)[..., None, None], 1, "SAME")
