"""Makes new training crops out of old ones, so that a few photographs are not learned by heart."""

from __future__ import annotations

import math

import numpy as np

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Tensor
from tfagents_lite.envs.compiled import Random


def _disc(count: int, side: int, random: Random) -> Tensor:
    """Returns masks [count, side, side, 1] of discs whose soft edge passes near the centre."""
    each = [count, 1, 1, 1]
    down, right = (np.mgrid[:side, :side] - side / 2).astype(np.float32)[..., None]
    radius = tf.exp(random.uniform(each, math.log(6), math.log(400)))
    angle = random.uniform(each, 0.0, 2 * math.pi)
    away = radius + random.uniform(each, -side / 3, side / 3)
    distance = tf.sqrt((down - away * tf.sin(angle)) ** 2 + (right - away * tf.cos(angle)) ** 2)
    return tf.sigmoid((radius - distance) / random.uniform(each, 0.2, 0.8))


def varied(crops: Tensor, random: Random) -> Tensor:
    """Varies clean square crops [B, S, S, 1] in [0, 1].

    Each gets another gamma, and may become its negative. Half are then blended with a second crop,
    which makes new textures, and half are partly covered by a third, which makes new edges.
    """
    count, side = crops.shape[:2]
    each = [count, 1, 1, 1]

    def sometimes(share: float) -> Tensor:
        return tf.cast(random.uniform(each) < share, tf.float32)

    crops **= tf.exp(random.uniform(each, -0.5, 0.5))
    crops += sometimes(0.3) * (1 - 2 * crops)
    second, third = (tf.concat([crops[i:], crops[:i]], 0) for i in (1, 2))
    crops += sometimes(0.5) * random.uniform(each, 0.0, 0.5) * (second - crops)
    return crops + sometimes(0.5) * _disc(count, side, random) * (third - crops)
