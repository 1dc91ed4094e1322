"""Keeps target networks near the trained ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfagents_lite.core.lazy import tf
from tfagents_lite.ops.control import jit


def update_target(target: Any, source: Any, rate: float = 1.0) -> None:
    """Moves a target model's weights towards a source model's (Polyak averaging).

    Args:
        target: The Keras model that changes.
        source: A model with weights of the same shapes.
        rate: The fraction of the difference to apply, often called tau. 1 copies the weights.

    Example:
        >>> source = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])
        >>> target = keras.models.clone_model(source)
        >>> tl.networks.update_target(target, source)
        >>> bool(target.weights[0] == source.weights[0])
        True
    """
    pairs = [(a.value, b.value) for a, b in zip(target.weights, source.weights, strict=True)]

    def move() -> None:
        for old, new in pairs:
            new = tf.convert_to_tensor(new)
            exact = rate == 1 or not new.dtype.is_floating
            old.assign(new if exact else old + rate * (new - old))

    jit(move, not any(isinstance(old, tf.distribute.DistributedValues) for old, _ in pairs))


def update_targets(targets: Sequence[Any], sources: Sequence[Any], rate: float = 1.0) -> None:
    for target, source in zip(targets, sources, strict=True):
        update_target(target, source, rate)
