"""The layers that read a set of rows or a graph. No result depends on padding or on order."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tfagents_lite.core.config import Config
from tfagents_lite.core.lazy import keras, tf
from tfagents_lite.core.rows import Rows
from tfagents_lite.core.sets import RowSet
from tfagents_lite.core.types import Tensor
from tfagents_lite.networks.dense import initializers
from tfagents_lite.networks.inputs import real_rows
from tfagents_lite.ops.keys import shape_of

REACH = 2.0  # The bound that a row's standardized features are squashed to.
POSITIONS = 3  # The numbers that tell a row of an ordered sequence where it is.


def _layer(config: Config, fan_in: int, activation: str | None = "relu", **more: Any) -> Any:
    layer = keras.layers.Dense(config.row_size, activation, **initializers(config, fan_in), **more)
    layer.build((None, fan_in))
    return layer


def merged(x: Tensor) -> Tensor:
    """Merges the first two axes of [M, N, width], so that a layer is one matrix product."""
    return tf.reshape(x, [-1, x.shape[-1]])


def by_row(x: Tensor, like: Tensor) -> Tensor:
    """The inverse of `merged`, to the first two axes of `like`."""
    return tf.reshape(x, [-1, shape_of(like)[1], x.shape[-1]])


def pooled(rows: Tensor, real: Tensor) -> Tensor:
    """Summarizes the real rows [M, N, width] by their mean, their maximum and their number."""
    count, keep = tf.reduce_sum(real, 1, keepdims=True), real[..., None] > 0
    mean = tf.reduce_sum(tf.where(keep, rows, 0.0), 1) / tf.maximum(count, 1.0)
    highest = tf.reduce_max(tf.where(keep, rows, -1e9), 1) * tf.minimum(count, 1.0)
    return tf.concat([mean, highest, tf.math.log(1 + count)], -1)


def _positions(real: Tensor) -> Tensor:
    """Returns [M, N, POSITIONS]: the nearness to each end, and the share of rows so far."""
    place, count = tf.cumsum(real, 1), tf.reduce_sum(real, 1, keepdims=True)
    share = place / tf.maximum(count, 1.0)
    return 2 * tf.stack([1 / tf.maximum(place, 1.0), 1 / (1 + count - place), share], -1)


class MessagePassing(keras.layers.Layer):
    """Lets nodes hear from their neighbours along both directions of each edge, several times.

    All rounds share their weights. Half of a message's numbers are gathered by their maximum, which
    suits paths and comparisons, and half by the logarithm of their sum, which can count.
    """

    def __init__(self, config: Config, edge_width: int) -> None:
        super().__init__()
        size, self._rounds = config.row_size, config.graph_rounds
        self.edge, self.sender = _layer(config, edge_width + 1, None), _layer(config, size, None)
        self.update = _layer(config, 2 * size)
        self.built = True

    def hear(self, nodes: Tensor, links: Tensor, edges: list[Tensor], real: Tensor) -> Tensor:
        """Updates nodes [M, N, size], from links [M, E, 2], their features and `real` [M, E]."""
        batch, count, size = shape_of(nodes)
        links = tf.minimum(tf.maximum(links, 0), tf.cast(count, tf.int64) - 1)
        links += (tf.range(tf.cast(batch, tf.int64)) * count)[:, None, None]
        starts, ends = tf.unstack(tf.reshape(links, [-1, 2]), axis=1)
        senders, receivers = tf.concat([starts, ends], 0), tf.concat([ends, starts], 0)
        real = real[..., None]
        both_ways = [merged(tf.concat([*edges, sign * real], -1)) for sign in (1.0, -1.0)]
        # A padded edge's message is far below 0, so the ReLU silences it.
        along = self.edge(tf.concat(both_ways, 0)) + 1e9 * (tf.tile(merged(real), [2, 1]) - 1)
        x = merged(nodes)
        for _ in range(self._rounds):
            messages = tf.nn.relu(tf.gather(self.sender(x), senders) + along)
            first, second = messages[:, : size // 2], messages[:, size // 2 :]
            highest = tf.nn.relu(tf.math.unsorted_segment_max(first, receivers, batch * count))
            total = tf.math.log(1 + tf.math.unsorted_segment_sum(second, receivers, batch * count))
            x = self.update(tf.reshape(tf.concat([x, highest, total], -1), [-1, 2 * size]))
        return by_row(x, nodes)


class SetEncoder(keras.layers.Layer):
    """Gives each row of a set a vector, by the same weights for every row."""

    def __init__(self, own: RowSet, blank: Mapping[str, Tensor], config: Config) -> None:
        super().__init__()
        self.describe = lambda: own  # As an attribute, Keras would copy and track the tuple.
        width = sum(1 if f.marks_rows else blank[f.name].shape[-1] for f in own.features)
        width += POSITIONS if own.rows.role == "ordered" else 0
        self.first, self.second = _layer(config, width), _layer(config, config.row_size)
        self._squashes, self.messages = config.normalize_observations, None
        if own.links:
            edge_width = sum(blank[field.name].shape[-1] for field in own.edge_features)
            self.messages = MessagePassing(config, edge_width)
        self.built = True

    def encode(self, coded: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Returns the rows' vectors [M, N, row_size], and which rows are real, [M, N]."""
        own = self.describe()
        features = [coded[field.name] for field in own.features if not field.marks_rows]
        real = real_rows(own.rows, coded, features[0])
        # A larger instance has more extreme rows, and a ReLU network would extrapolate to them.
        features = [REACH * tf.tanh(x / REACH) if self._squashes else x for x in features]
        allowed = (coded[field.name] for field in own.features if field.marks_rows)
        features += [x[:, : shape_of(real)[1], None] for x in allowed]
        if own.rows.role == "ordered":
            features.append(_positions(real))
        x = by_row(self.second(self.first(merged(tf.concat(features, -1)))), real)
        if self.messages and own.links and own.links.rows:
            links, edges = coded[own.links.name], [coded[f.name] for f in own.edge_features]
            x = self.messages.hear(x, links, edges, real_rows(own.links.rows, coded, links))
        return x, real


class RowContext(keras.layers.Layer):
    """Mixes each row's vector with the features of the whole observation, for a head to score."""

    def __init__(self, config: Config, rows: Rows, row_width: int, width: int) -> None:
        super().__init__(name="rows")
        self._present = rows.present
        self.own = _layer(config, row_width, None)
        self.whole = _layer(config, width, None, use_bias=False)
        self.built = True

    def mix(self, rows: Tensor, features: Tensor) -> Tensor:
        return tf.nn.relu(by_row(self.own(merged(rows)), rows) + self.whole(features)[:, None])

    def spread(self, scores: Tensor, rows: Tensor, coded: Mapping[str, Tensor]) -> Tensor:
        """Lays the scores [M * N, k] of `rows` out as a head's outputs, [M, bound * k]."""
        scores = by_row(scores, rows)
        bound = shape_of(coded[self._present] if self._present else rows)[1]
        scores = tf.pad(scores, [[0, 0], [0, bound - shape_of(rows)[1]], [0, 0]])
        return tf.reshape(scores, [-1, bound * scores.shape[-1]])
