"""The heads of UNREAL's auxiliary tasks, and of the exploration bonus."""

from __future__ import annotations

from tfagents_lite.core.config import Config
from tfagents_lite.core.lazy import keras, tf
from tfagents_lite.core.types import Tensor
from tfagents_lite.losses.auxiliary import CELLS, REWARD_FRAMES
from tfagents_lite.networks.dense import Dense, initializers


class PixelHead(keras.Model):
    """Dueling Q maps [T, B, 20, 20, A] from features [T, B, F].

    One transposed convolution gives the value map, in channel 0, and the advantage maps.
    """

    def __init__(self, config: Config, width: int, actions: int, relu: bool) -> None:
        super().__init__(name="pixel_control")
        self.spread = keras.layers.Dense(9 * 9 * 32, "relu", **initializers(config, width))
        start, activation = initializers(config, 4 * 4 * 32, 0.1), "relu" if relu else None
        self.maps = keras.layers.Conv2DTranspose(1 + actions, 4, 2, activation=activation, **start)
        self.spread.build((None, width))
        self.maps.build((None, 9, 9, 32))
        self.built = True

    def call(self, features: Tensor) -> Tensor:
        length, batch, width = features.shape
        x = tf.reshape(self.spread(tf.reshape(features, [-1, width])), [-1, 9, 9, 32])
        return tf.reshape(self.maps(x), [length, batch, CELLS, CELLS, -1])

    @staticmethod
    def q_values(maps: Tensor) -> Tensor:
        value, advantage = maps[..., :1], maps[..., 1:]
        return value + advantage - tf.reduce_mean(advantage, -1, keepdims=True)


class RewardHead(keras.Model):
    """Logits [B, 3] for a zero, positive or negative reward, from three frames' features."""

    def __init__(self, config: Config, width: int) -> None:
        super().__init__(name="reward_prediction")
        self.logits = keras.layers.Dense(3, **initializers(config, REWARD_FRAMES * width, 0.01))
        self.logits.build((None, REWARD_FRAMES * width))
        self.built = True

    def call(self, features: Tensor) -> Tensor:
        """`features` is [3 * B, F], the oldest frames first."""
        return self.logits(tf.concat(tf.split(features, REWARD_FRAMES), -1))


class Embedder(keras.Model):
    """Embeds a torso's features.

    Args:
        actions: If above 0, `guess` gives this many numbers, which describe an action.
    """

    def __init__(self, width: int, hidden: int, size: int, actions: int) -> None:
        super().__init__(name="embedder")
        config = Config(layer_norm=True)  # The agent's own options might ask for noisy layers.
        self.encoder = [
            Dense(config, width, hidden, activation="relu"),
            Dense(config, hidden, size, 1.0),
        ]
        if actions:
            self.decoder = [
                Dense(config, 2 * size, hidden, activation="relu"),
                Dense(config, hidden, actions, 0.1),
            ]
        self.built = True

    def embed(self, features: Tensor) -> Tensor:
        return self.encoder[1](self.encoder[0](features))

    def guess(self, before: Tensor, after: Tensor) -> Tensor:
        """Guesses the action that led from one embedding to the next."""
        return self.decoder[1](self.decoder[0](tf.concat([before, after - before], -1)))
