"""Epsilon-greedy exploration, and its schedule."""

from __future__ import annotations

from typing import Any

from tfagents_lite.core.config import Config
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.options import option, options
from tfagents_lite.core.types import Key, Step, Tensor
from tfagents_lite.networks import masked
from tfagents_lite.ops import keys


# fmt: off
@options
class EpsilonConfig(Config):
    exploration_decay: str = option(
        "linear", "Shape of the decay of epsilon or of the temperature.",
        choices=("linear", "exponential"))
    exploration_fraction: float = option(
        0.1, "Share of the run over which exploration decays.", low=0, high=1)
    epsilon_start: float = option(
        1.0, "Probability of a random action at the start.", low=0, high=1)
    epsilon_end: float = option(
        0.05, "Probability of a random action once exploration has decayed.", low=0, high=1)
    epsilon_repeat: float = option(
        0.0, "Chance that a random action in training is the last one again.", low=0, high=1)
# fmt: on


def falling(config: EpsilonConfig, start: float, end: float, progress: Tensor) -> Tensor:
    """Returns the exploration rate, which decays from `start` to `end` as `progress` grows."""
    fraction = config.exploration_fraction
    done = tf.minimum(progress / fraction, 1.0) if fraction else tf.constant(1.0)
    if config.exploration_decay == "linear":
        return start + (end - start) * done
    return tf.where(done < 1, start * (max(end, 1e-3) / max(start, 1e-3)) ** done, end)


def epsilon_greedy(
    q: Tensor, mask: Tensor | None, step: Step, key: Key, epsilon: Any, repeat: Any = None
) -> Tensor:
    """Returns epsilon-greedy actions [B]. A random action repeats the last with chance `repeat`."""
    allowed, greedy = masked(tf.zeros_like(q), mask), tf.argmax(q, -1)
    if repeat is not None:  # Runs of one action get further than dithering (Dabney et al. 2021).
        again = (keys.uniform(keys.fold_in(key, 1), greedy.shape) < repeat) & ~step.first
        allowed += tf.where(again[:, None], 100 * tf.one_hot(step.action, q.shape[-1]), 0.0)
    chance = keys.uniform(keys.fold_in(key, 0), keys.shape_of(greedy))
    return tf.where(chance < epsilon, keys.categorical(key, allowed), greedy)
