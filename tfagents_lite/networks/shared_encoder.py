"""One encoder of pictures for an actor, its critics and their targets, as in DrQ-v2.

Only the critics' optimizer trains it (Yarats et al. 2022). Its few features keep an action from
being lost among a picture's thousands, and an update convolves a third as many pictures.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from tfagents_lite.core.config import Config
from tfagents_lite.core.lazy import keras, tf
from tfagents_lite.core.types import Array, Step, Tensor
from tfagents_lite.networks.inputs import ObservationEncoder
from tfagents_lite.networks.torsos import Torso

FEATURES = "picture_features"  # An entry of `Step.observation` that saves encoding it again.


class SharedEncoder:
    """Stands in for a network's `ObservationEncoder`, and gives each picture as a short vector.

    Attributes:
        model: Holds the weights. No network owns them, so targets have no copy.
    """

    def __init__(self, inputs: ObservationEncoder, config: Config) -> None:
        self._inputs, self._size = inputs, config.encoder_size
        self._pictures = [field for field in inputs.fields if field.kind == "image"]
        own = dict(hidden_sizes=(self._size,), activation="tanh", layer_norm=True)
        narrow, blank = dataclasses.replace(config, **own), inputs.blank()  # type: ignore[arg-type]
        self.model = keras.layers.Layer(name="encoder")
        self.model.torsos = [
            Torso([field], blank, narrow, {"image": "nature"}, None, 0) for field in self._pictures
        ]
        self.model.built = True
        vector: Any = dict(kind="vector", shape=(self._size,))
        self.fields = [
            dataclasses.replace(field, **vector) if field in self._pictures else field
            for field in inputs.fields
        ]

    def blank(self) -> dict[str, Tensor]:
        return self._inputs.blank() | {f.name: tf.zeros([2, self._size]) for f in self._pictures}

    def never_varied(self) -> dict[str, Array]:
        pictures = {field.name for field in self._pictures}
        return {name: x for name, x in self._inputs.never_varied().items() if name not in pictures}

    def _features(self, observation: Mapping[str, Tensor]) -> Tensor:
        """Returns [N, pictures, size], with the leading axes merged."""
        if FEATURES in observation:
            return tf.reshape(observation[FEATURES], [-1, len(self._pictures), self._size])
        coded = self._inputs(observation, self._pictures)
        return tf.stack([torso.call(coded) for torso in self.model.torsos], 1)

    def __call__(self, observation: Mapping[str, Tensor]) -> dict[str, Tensor]:
        others = [field for field in self._inputs.fields if field not in self._pictures]
        features = zip(self._pictures, tf.unstack(self._features(observation), axis=1), strict=True)
        return self._inputs(observation, others) | {field.name: x for field, x in features}

    def with_features(self, steps: Step) -> Step:
        """Encodes steps [T, B] once, for all the networks that are then given them."""
        shape = [steps.first.shape[0], -1, len(self._pictures) * self._size]
        features = tf.reshape(self._features(steps.observation), shape)
        return steps._replace(observation=steps.observation | {FEATURES: features})
