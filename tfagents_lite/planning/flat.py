"""Observations as one flat vector of standardized numbers and one-hot codes.

A planner chains its model's predictions in this form, and converts back only for its user.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import numpy as np

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Tensor
from tfagents_lite.networks.inputs import ObservationEncoder
from tfagents_lite.networks.moments import CLIP


class FlatObservations:
    """Converts observations to and from flat vectors [N, width].

    Attributes:
        is_number: [width], 0 for the entries of a one-hot code, and else 1.
        mean: [width], the vector with mean numbers, and with all categories equally likely.
        sizes: For each field, the sizes of its one-hot codes, if it has any.
    """

    def __init__(self, inputs: ObservationEncoder) -> None:
        self._inputs, self.fields = inputs, inputs.fields
        self._shapes = {name: tuple(x.shape[1:]) for name, x in inputs.blank().items()}
        self._widths = [math.prod(shape) for shape in self._shapes.values()]
        self.width, bounds = sum(self._widths), list[float]()
        # The size of each run of numbers and of each category's code, and whether it is a code.
        self._pieces: list[tuple[int, bool]] = []
        for field, width in zip(self.fields, self._widths, strict=True):
            if (how := inputs.treatments[field.name]) == "ids":
                raise UsageError(
                    f"--network reads {field.name} as ids, and a planner predicts a category as "
                    "a one-hot code. Replace its Embedding with a Dense layer."
                )
            self._pieces += (
                [(n, True) for n in field.sizes] if how == "one_hot" else [(width, False)]
            )
            bounds += [CLIP if how == "standardized" else float(np.finfo("f4").max)] * width
        self.is_number = np.concatenate([np.full(n, not code, "f4") for n, code in self._pieces])
        self.mean = np.concatenate([np.full(n, code / n, "f4") for n, code in self._pieces])
        self.sizes = [
            f.sizes if inputs.treatments[f.name] == "one_hot" else () for f in self.fields
        ]
        self._bounds = np.array(bounds, "f4")

    def __call__(self, observation: Mapping[str, Tensor]) -> Tensor:
        coded = zip(self._inputs(observation).values(), self._widths, strict=True)
        return tf.concat([tf.reshape(x, [-1, width]) for x, width in coded], -1)

    def coded(self, flat: Tensor) -> dict[str, Tensor]:
        """Splits flat vectors into the inputs that a torso takes."""
        each = zip(self._shapes.items(), tf.split(flat, self._widths, -1), strict=True)
        return {name: tf.reshape(x, [-1, *shape]) for (name, shape), x in each}

    def restored(self, flat: Tensor) -> dict[str, Tensor]:
        """Returns the observations [N, ...], in the env's units, that are nearest to `flat`."""
        coded = self.coded(flat)
        return {
            field.name: self._inputs.restored(field, coded[field.name]) for field in self.fields
        }

    def joined(self, numbers: Tensor, codes: Tensor, each: Callable[[Tensor], Tensor]) -> Tensor:
        """Returns flat vectors of these `numbers`, and of `each` of every category's `codes`."""
        numbers = tf.clip_by_value(numbers, -self._bounds, self._bounds)
        if self.is_number.all():
            return numbers
        sizes = [size for size, _ in self._pieces]
        parts = zip(self._pieces, *(tf.split(x, sizes, -1) for x in (numbers, codes)), strict=True)
        return tf.concat([each(code) if is_code else x for (_, is_code), x, code in parts], -1)
