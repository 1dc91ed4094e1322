"""Keeps a network from memorizing its replay through inputs that are only noise.

An input that is drawn afresh at every step gives each transition a fingerprint, so a network that
replays it dozens of times can memorize its random outcome. The first layer's weights for such an
input are therefore under a group lasso, which only a steady gradient overcomes. An input that
carries over between steps, such as a position, is exempt, since the lasso can remove useful ones.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Array, Tensor, Variable
from tfagents_lite.networks.autocorrelation import autocorrelation, pair_sums
from tfagents_lite.networks.inputs import ObservationEncoder
from tfagents_lite.networks.moments import Workers

EXEMPT_CORRELATION = 0.2  # The size of the lag-1 autocorrelation at which the penalty is 0.


def shrunk_rows(kernel: Tensor, amounts: Tensor) -> Tensor:
    """The proximal step of a group lasso: each row's root mean square falls by its amount, to 0."""
    size = tf.sqrt(tf.reduce_mean(tf.square(kernel), 1))
    return kernel * tf.nn.relu(1 - tf.math.divide_no_nan(amounts, size))[:, None]


class InputPenalty:
    """Tracks the lag-1 autocorrelation of each vector input, and penalizes the uncorrelated ones.

    Attributes:
        places: For each field, the index of each of its entries among all vector inputs, from 1.
    """

    def __init__(self, inputs: ObservationEncoder, weight: float) -> None:
        self._inputs, self._weight, self.places = inputs, weight, dict[str, Array]()
        blank, width = inputs.blank(), 0
        for name in (f.name for f in inputs.fields if f.kind == "vector" and not f.rows):
            shape = tuple(blank[name].shape[1:])
            self.places[name] = 1 + width + np.arange(math.prod(shape)).reshape(shape)
            width += math.prod(shape)
        self.sums = tf.Variable(tf.zeros([4, width], tf.float64), trainable=False)

    def update(self, observation: Mapping[str, Tensor], paired: Tensor, workers: Workers) -> None:
        """Adds observations [T + 1, B]. `paired` [T, B] marks consecutive steps of one episode."""
        coded, (length, envs) = self._inputs(observation), paired.shape
        each = [tf.reshape(coded[name], [length + 1, envs, -1]) for name in self.places]
        x = tf.concat([tf.cast(numbers, tf.float64) for numbers in each], -1)
        self.sums.assign_add(workers.total(pair_sums(x, paired)))

    def weights(self) -> Tensor:
        """Returns each input's penalty weight, after a leading 0 for unpenalized kernel rows."""
        correlation = autocorrelation(self.sums)
        share = tf.cast(tf.nn.relu(1 - (correlation / EXEMPT_CORRELATION) ** 2), tf.float32)
        return tf.pad(self._weight * share, [[1, 0]])

    def shrink(self, kernels: list[tuple[Variable, Array]], rate: Tensor) -> None:
        """Applies the group lasso's step to kernels, each paired with its rows' input indices."""
        amounts = rate * self.weights()
        for kernel, places in kernels:
            kernel.assign(shrunk_rows(kernel, tf.gather(amounts, places)))
