"""How the Q agents explore: epsilon-greedy or by a softmax, on a schedule."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tfagents_lite.core import factors
from tfagents_lite.core.actions import Actions
from tfagents_lite.core.config import Config
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.options import option, options
from tfagents_lite.core.types import Key, Step, Tensor
from tfagents_lite.networks import Distribution, masked
from tfagents_lite.networks.distributions import is_highest
from tfagents_lite.networks.rewards import RewardNormalizer
from tfagents_lite.ops import keys


# fmt: off
@options
class ExplorationConfig(Config):
    exploration: str = option(
        "epsilon", "Epsilon-greedy, or a softmax over Q.", choices=("epsilon", "boltzmann"))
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
    temperature_start: float = option(1.0, "First Boltzmann temperature.", above=0)
    temperature_end: float = option(0.05, "Last Boltzmann temperature.", above=0)

    @classmethod
    def in_reward_units(cls, given: Mapping[str, Any]) -> bool:
        return bool(given.keys() & {"temperature_start", "temperature_end"})


# Boltzmann temperatures are low because normalized Q values are small.
BOLTZMANN_DEFAULTS = dict(temperature_start=0.2, temperature_end=0.005)
# A softmax tries the actions that are nearly as good as the baseline's, and none at random.
NEAR_BASELINE = dict(exploration="boltzmann", temperature_start=0.005, temperature_end=0.002,
                     exploration_fraction=1.0, learning_rate=5e-4)
# fmt: on


def exploration_rate(config: ExplorationConfig, progress: Tensor) -> Tensor:
    """Returns epsilon or the Boltzmann temperature, which decays as `progress` grows."""
    start, end = config.epsilon_start, config.epsilon_end
    if config.exploration == "boltzmann":
        start, end = config.temperature_start, config.temperature_end
    fraction = config.exploration_fraction
    done = tf.minimum(progress / fraction, 1.0) if fraction else tf.constant(1.0)
    if config.exploration_decay == "linear":
        return start + (end - start) * done
    return tf.where(done < 1, start * (max(end, 1e-3) / max(start, 1e-3)) ** done, end)


def rate_metric(config: ExplorationConfig) -> str:
    """Returns the name under which the exploration rate is logged."""
    return "train/epsilon" if config.exploration == "epsilon" else "train/temperature"


def with_bonus_noise(q: Tensor, rewards: RewardNormalizer, key: Key) -> Tensor:
    """In a run with an exploration bonus, adds Gumbel noise of the bonus's size to Q values.

    The greedy action is then drawn from a softmax. A policy cannot see what its episode has already
    visited, so without the noise it would repeat one loop, and earn no bonus.
    """
    if rewards.bonus_weight is None:
        return q
    draws = keys.uniform(keys.fold_in(key, 3), keys.shape_of(q))
    return q - rewards.bonus_unit() * tf.math.log(-tf.math.log(draws + 1e-20))


def sample_action(
    config: ExplorationConfig,
    actions: Actions,
    q: Tensor,
    mask: Tensor | None,
    step: Step,
    key: Key,
    rate: Any,
    random: Any = False,
    repeat: Any = None,
) -> Tensor:
    """Returns exploring actions [B] at an exploration `rate`, or uniform ones if `random`."""
    allowed, epsilon = masked(tf.zeros_like(q), mask), tf.where(random, 1.0, rate)
    if config.exploration == "boltzmann":
        return Distribution(actions, tf.where(random, 0.0, q / rate) + allowed).choose(key)
    if actions.kind == "Discrete":
        return epsilon_greedy(q, mask, step, key, epsilon, repeat)
    # Each part is random by a draw of its own, and else takes the best value that is left to it.
    draws = keys.uniform(keys.fold_in(key, 0), [keys.shape_of(q)[0], len(actions.sizes)])
    is_random = tf.gather(draws < epsilon, factors.owners(actions), axis=-1)
    logits = tf.where(is_random | is_highest(q), allowed, allowed - 100)
    return Distribution(actions, logits).choose(keys.fold_in(key, 1))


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
