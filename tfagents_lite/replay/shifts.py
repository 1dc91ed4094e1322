"""Random shifts of replayed pictures, as in DrQ (Kostrikov et al. 2021).

A network that has seen an event in one place then knows it a few pixels away too. A step carries
only its offset. `ObservationEncoder` applies that after it has subtracted a picture's background,
which would otherwise not line up.
"""

from __future__ import annotations

from typing import TypeVar

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import SHIFT, Key, Step, Tensor, with_steps_changed
from tfagents_lite.ops import keys

T = TypeVar("T")


def with_shifts(tree: T, key: Key, most: int, share: Tensor) -> T:
    """Gives the steps [T, B] in a nest their offsets, which are the same along a sequence.

    Args:
        most: The largest offset, in pixels.
        share: The chance that a sequence is moved at all.
    """

    def shifted(steps: Step) -> Step:
        length, count = steps.first.shape
        drawn = keys.integers(keys.fold_in(key, 0), [1, count, 2], 2 * most + 1)
        moves = keys.uniform(keys.fold_in(key, 1), [1, count, 1]) < share
        offsets = tf.tile(tf.where(moves, tf.cast(drawn, tf.int32) - most, 0), [length, 1, 1])
        return steps._replace(observation=steps.observation | {SHIFT: offsets})

    return with_steps_changed(tree, shifted)
