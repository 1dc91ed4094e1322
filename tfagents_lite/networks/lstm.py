"""An LSTM that resets at episode starts, with only the recurrence inside its time loops.

The input projection is one matrix product over all steps. So is the recurrent kernel's gradient,
which automatic differentiation would add up step by step; hence the hand-written backward pass.
"""

from __future__ import annotations

from typing import Any

from tfagents_lite.core.lazy import keras, tf
from tfagents_lite.core.types import Tensor
from tfagents_lite.ops.control import jit, scan


def _gates(z: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Returns the input, candidate, forget and output gates (TF1's order, forget bias 1)."""
    i, g, f, o = tf.split(z, 4, -1)
    return tf.sigmoid(i), tf.tanh(g), tf.sigmoid(f + 1.0), tf.sigmoid(o)


def _cell(x: Tensor, c: Tensor, h: Tensor, kernel: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    z = x + tf.matmul(h, kernel)
    i, g, f, o = _gates(z)
    c = f * c + i * g
    return z, c, o * tf.tanh(c)


def _unroll(x: Tensor, keep: Tensor, c0: Tensor, h0: Tensor, kernel: Tensor) -> Any:
    """Every step's c and h. `keep` [T, B, 1] is 0 where the state is cleared before the step."""
    length, _, width = x.shape

    @tf.custom_gradient
    def unroll(*arguments: Tensor) -> Any:
        x, c0, h0, kernel = map(tf.stop_gradient, arguments)

        def forward(state: Any, t: Tensor) -> Any:
            kept = tf.gather(keep, t)
            z, c, h = _cell(tf.gather(x, t), state[0] * kept, state[1] * kept, kernel)
            return (c, h), (z, c, h)

        zs, cs, hs = jit(lambda: scan(forward, (c0, h0), length)[1])

        def gradient(d_cs: Tensor, d_hs: Tensor) -> Any:
            def through_time() -> Any:
                c_in = tf.concat([c0[None], cs[:-1]], 0) * keep
                transposed = tf.transpose(kernel)

                def backward(later: Any, t: Tensor) -> Any:
                    i, g, f, o = _gates(tf.gather(zs, t))
                    squashed, kept = tf.tanh(tf.gather(cs, t)), tf.gather(keep, t)
                    dh = later[1] + tf.gather(d_hs, t)
                    dc = later[0] + tf.gather(d_cs, t) + dh * o * (1 - squashed**2)
                    di, dg = dc * g * i * (1 - i), dc * i * (1 - g**2)
                    df, do = dc * tf.gather(c_in, t) * f * (1 - f), dh * squashed * o * (1 - o)
                    dz = tf.concat([di, dg, df, do], -1)
                    return (dc * f * kept, tf.matmul(dz, transposed) * kept), dz

                zeros = (tf.zeros_like(c0), tf.zeros_like(h0))
                h_in = tf.concat([h0[None], hs[:-1]], 0) * keep
                return *scan(backward, zeros, length, reverse=True), h_in

            (d_c0, d_h0), d_zs, h_in = jit(through_time)
            d_kernel = tf.matmul(
                tf.reshape(h_in, [-1, width // 4]), tf.reshape(d_zs, [-1, width]), transpose_a=True
            )
            return d_zs, d_c0, d_h0, d_kernel

        return (cs, hs), gradient

    return unroll(x, c0, h0, kernel)


class LSTM(keras.layers.Layer):
    """Maps inputs [T, B, F] to outputs [T, B, units]. The state is [c, h], flat."""

    def __init__(self, units: int, input_width: int) -> None:
        super().__init__(name="lstm")
        self.units = units
        bound = (6 / (input_width + 5 * units)) ** 0.5  # Glorot, over both kernels as one.

        def kernel(name: str, rows: int) -> Any:
            start = keras.initializers.RandomUniform(-bound, bound)
            return self.add_weight(shape=(rows, 4 * units), initializer=start, name=name)

        self.kernel = kernel("kernel", input_width)
        self.recurrent_kernel = kernel("recurrent_kernel", units)
        self.bias = self.add_weight(shape=(4 * units,), initializer="zeros", name="bias")
        self.built = True

    def call(self, inputs: Tensor, first: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        length, _, width = inputs.shape
        x = tf.nn.bias_add(tf.matmul(tf.reshape(inputs, [-1, width]), self.kernel), self.bias)
        keep = 1.0 - tf.cast(first, tf.float32)[..., None]
        c, h = tf.split(state, 2, -1)
        kernel = tf.convert_to_tensor(self.recurrent_kernel)
        if length == 1:
            _, c, h = _cell(x, c * keep[0], h * keep[0], kernel)
            return h[None], tf.concat([c, h], -1)
        cs, hs = _unroll(tf.reshape(x, [length, -1, 4 * self.units]), keep, c, h, kernel)
        return hs, tf.concat([cs[-1], hs[-1]], -1)
