"""Draws indices in proportion to their weights, in time logarithmic in their number."""

from __future__ import annotations

import math

import numpy as np

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Tensor, Variable

FAN_OUT = 32  # Wide nodes make few levels, and a node is one vector operation.


class SumTree:
    """Each level is [nodes, FAN_OUT], and each entry is the sum of one node of the level below.

    Sums are always worked out afresh from their children, so no error builds up and an index may
    appear twice in one update.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._levels: list[Variable] = []
        while not self._levels or size > 1:
            size = math.ceil(size / FAN_OUT)
            self._levels.append(tf.Variable(tf.zeros([size, FAN_OUT]), trainable=False))
        self.variables = {str(depth): level for depth, level in enumerate(self._levels)}

    def set(self, index: Tensor, weight: Tensor) -> None:
        for level in self._levels:
            level.scatter_nd_update(tf.stack([index // FAN_OUT, index % FAN_OUT], -1), weight)
            index //= FAN_OUT
            if level is not self._levels[-1]:
                weight = tf.reduce_sum(level.sparse_read(index), -1)

    def set_all(self, weights: Tensor) -> None:
        for level in self._levels:
            padding = level.shape.num_elements() - weights.shape[0]
            nodes = tf.reshape(tf.pad(weights, [[0, padding]]), level.shape)
            level.assign(nodes)
            weights = tf.reduce_sum(nodes, -1)

    def weights(self) -> Tensor:
        return tf.reshape(self._levels[0], [-1])[: self._size]

    def find(self, fraction: Tensor) -> tuple[Tensor, Tensor]:
        """The indices at `fraction` of the total weight, and their weights."""
        earlier = np.triu(np.ones([FAN_OUT, FAN_OUT], np.float32), 1)
        places = np.arange(FAN_OUT, dtype=np.int64)
        index = tf.zeros_like(fraction, tf.int64)
        mass = fraction * tf.reduce_sum(self._levels[-1])
        for level in self._levels[::-1]:
            children = level.sparse_read(index)
            begins = tf.matmul(children, earlier)
            # The last child with weight that starts at or before `mass`: rounding cannot
            # lead to an empty one.
            candidates = (children > 0) & (begins <= mass[:, None])
            child = tf.reduce_max(tf.where(candidates, places, 0), -1)
            mass = tf.nn.relu(mass - tf.gather(begins, child, batch_dims=1))
            index = index * FAN_OUT + child
        return index, tf.gather(children, child, batch_dims=1)
