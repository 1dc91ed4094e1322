"""A small U-Net that estimates the clean picture from the noisy one.

It plays the part of the pretrained denoiser that PixelRL starts from. It changes no pixel itself:
the policy reads its estimate, and chooses among the filters.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfagents_lite.applications.denoising.network import convolution
from tfagents_lite.core.lazy import keras, tf
from tfagents_lite.core.types import Tensor

_INPUT_GAIN, _OUTPUT_GAIN = 4.0, 0.1  # These bring pictures and their noise to about 1.


def _residual_blocks(channels: int, count: int) -> list[Any]:
    """Returns the two layers of each block, in turn."""
    gains_and_activations = [(2.0, "relu"), (0.1, None)] * count
    return [convolution(channels, channels, 3, g, activation=a) for g, a in gains_and_activations]


def _through(blocks: Sequence[Any], x: Tensor) -> Tensor:
    for first, second in zip(blocks[::2], blocks[1::2], strict=True):
        x += second(first(x))
    return x


def _add_upsampled(fine: Tensor, coarse: Tensor) -> Tensor:
    """Spreads each cell's channels over 2x2 cells, and adds them to `fine`, of odd or even size."""
    size = tf.shape(fine)
    spread = tf.nn.depth_to_space(coarse, 2)[:, : size[1], : size[2]]
    return tf.ensure_shape(fine + spread, fine.shape)


class Estimator(keras.layers.Layer):
    """Maps noisy pictures [B, H, W, 1] of any size to estimates of the clean ones.

    It works at a half and a quarter of their resolution, where a layer costs far less per pixel.
    """

    def __init__(self, channels: int) -> None:
        super().__init__(name="estimator")
        self.to_half = convolution(1, channels, 6, 1.0, strides=2)
        self.before = _residual_blocks(channels, 1)
        self.to_quarter = convolution(channels, 2 * channels, 2, 1.0, strides=2)
        self.middle = _residual_blocks(2 * channels, 2)
        self.from_quarter = convolution(2 * channels, 4 * channels, 1, 0.5)
        self.after = _residual_blocks(channels, 1)
        self.from_half = convolution(channels, 4, 3, 0.01)
        self.built = True

    def call(self, noisy: Tensor) -> Tensor:
        half = _through(self.before, self.to_half(_INPUT_GAIN * (noisy - 0.5)))
        quarter = _through(self.middle, self.to_quarter(half))
        half = _through(self.after, _add_upsampled(half, self.from_quarter(quarter)))
        return _add_upsampled(noisy, _OUTPUT_GAIN * self.from_half(half))

    def averaged(self, noisy: Tensor) -> Tensor:
        """Returns the mean estimate over the four mirror images, which is a little more exact."""
        mirrored = (tf.reverse(self(tf.reverse(noisy, x)), x) for x in ([1], [2], [1, 2]))
        return tf.add_n([self(noisy), *mirrored]) / 4
