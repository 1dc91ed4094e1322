"""Action distributions, with noise from `ops.keys`.

The default distributions are written out here, because TensorFlow Probability needs `tf-keras`, and
pip replaces a user's TensorFlow to suit the newest one. `probability.py` has the others.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfagents_lite.core import factors
from tfagents_lite.core.actions import Actions
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Key, Tensor
from tfagents_lite.ops import keys

FORBIDDEN = -1e9  # Finite, so that a row with no allowed action gives no NaN.
_LOG_ROOT_TAU = 0.5 * math.log(2 * math.pi)


def masked(values: Tensor, mask: Tensor | None) -> Tensor:
    """Rules out forbidden actions.

    Args:
        values: Logits or Q values, [..., A].
        mask: From `agent.spaces.mask(observation)`. None allows all.

    Returns:
        `values`, with -1e9 where the mask is false.

    Example:
        >>> int(tf.argmax(tl.networks.masked(tf.constant([5.0, 1.0]), [False, True])))
        1
    """
    return values if mask is None else tf.where(mask, values, FORBIDDEN)


def is_highest(values: Tensor) -> Tensor:
    """Marks the highest values on the last axis. XLA may compute a value twice and round the two
    differently, so the comparison allows for that."""
    highest = tf.reduce_max(values, -1, keepdims=True)
    return values >= highest - 2e-6 * (1 + tf.abs(highest))


def parameter_count(actions: Actions) -> int:
    """How many numbers a policy head gives: logits, or a Gaussian's means.

    Args:
        actions: `agent.spaces.actions`.

    Returns:
        The head's size.

    Example:
        >>> tl.networks.parameter_count(tl.agents.PPO("CartPole-v1").spaces.actions)
        2
    """
    return factors.output_count(actions)


def _log_normal_cdf(z: Tensor) -> Tensor:
    """Returns the standard normal's log CDF, using Mills's ratio where erfc underflows."""
    near, far = tf.maximum(z, -8.0), tf.minimum(z, -8.0)
    tail = -0.5 * tf.square(far) - _LOG_ROOT_TAU - tf.math.log(-far - 1 / far)
    return tf.where(z > -8, tf.math.log(0.5 * tf.math.erfc(-near / math.sqrt(2))), tail)


class Distribution:
    """A policy's distribution over an action space. The parts of an action are independent,
    unless `dependent_actions` or the mask makes each depend on the choice before it.

    Args:
        actions: `agent.spaces.actions`.
        parameters: [..., parameter_count], then a log standard deviation for each Box dimension.

    Example:
        >>> actions = tl.agents.PPO("CartPole-v1").spaces.actions
        >>> int(tl.networks.Distribution(actions, tf.constant([0.0, 1.0])).choose(None))
        1
    """

    def __new__(cls, actions: Actions, *_: Any, **__: Any) -> Distribution:
        return super().__new__(_Chain if cls is Distribution and actions.dependent else cls)

    def __init__(self, actions: Actions, parameters: Tensor) -> None:
        self._kind, self._location = actions.kind, parameters
        self._entries: dict[str, Distribution] = {}
        if actions.parts:
            leaves = actions.entries.values()
            sizes = [*map(parameter_count, leaves), *(leaf.box_width for leaf in leaves)]
            pieces = tf.split(parameters, sizes, -1)
            for i, (name, leaf) in enumerate(actions.entries.items()):
                own = [pieces[i], pieces[len(leaves) + i]] if leaf.kind == "Box" else [pieces[i]]
                self._entries[name] = Distribution(leaf, tf.concat(own, -1))
            self._split = actions.split
        elif self._kind == "Box":
            self._location, log_deviation = tf.split(parameters, 2, -1)
            self._deviation, self._bound_reached = tf.exp(log_deviation), actions._bound_reached
        elif self._kind == "MultiDiscrete":  # One row per choice, padded to the widest.
            counts = np.array(actions.sizes)[:, None]
            place = np.arange(counts.max())
            index = np.cumsum(counts)[:, None] - counts + np.minimum(place, counts - 1)
            self._location = masked(tf.gather(parameters, index, axis=-1), place < counts)

    def _summed(self, x: Tensor) -> Tensor:
        return x if self._kind == "Discrete" else tf.reduce_sum(x, -1)

    def log_prob(self, action: Tensor, clipped: bool = False) -> Tensor:
        """Returns the log probability [...] of an action, summed over its entries.

        Args:
            action: In the agent's units.
            clipped: Whether the action was clipped to a Box's bounds, as the env got it. An action
                at a bound then has the probability of all samples beyond that bound.

        Returns:
            The log probability, or the log density for continuous actions.
        """
        if self._entries:
            each = self._split(action).items()
            return sum(self._entries[name].log_prob(x, clipped) for name, x in each)
        x = self._location
        if self._kind == "Box":
            action, deviation = tf.cast(action, x.dtype), self._deviation
            distance = tf.math.squared_difference(action / deviation, x / deviation)
            each = -0.5 * distance - (_LOG_ROOT_TAU + tf.math.log(deviation))
            if clipped:
                side = self._bound_reached(action)
                each = tf.where(side == 0, each, _log_normal_cdf(side * (x - action) / deviation))
            return self._summed(each)
        if self._kind == "MultiBinary":
            return self._summed(-tf.nn.softplus(tf.where(tf.cast(action, tf.bool), -x, x)))
        # The zeros broadcast each to the other's shape.
        chosen = tf.cast(action, tf.int64) + tf.zeros_like(x[..., 0], tf.int64)
        logits = x + tf.zeros_like(chosen, x.dtype)[..., None]
        return self._summed(-tf.nn.sparse_softmax_cross_entropy_with_logits(chosen, logits))

    def entropy(self) -> Tensor:
        """Returns the entropy [...], in nats."""
        if self._entries:
            return sum(entry.entropy() for entry in self._entries.values())
        x = self._location
        if self._kind == "Box":
            return self._summed(0.5 + (_LOG_ROOT_TAU + tf.math.log(self._deviation)))
        if self._kind == "MultiBinary":
            x = tf.stack([tf.zeros_like(x), x], -1)
        log_probs = tf.nn.log_softmax(x)
        probs = tf.exp(log_probs)
        return self._summed(-tf.reduce_sum(tf.where(probs == 0, 0.0, log_probs) * probs, -1))

    def choose(self, key: Key | None) -> Tensor:
        """A sample, or the mode if there is no key."""
        x, chosen = self._location, []
        for i, entry in enumerate(self._entries.values()):
            own = tf.cast(entry.choose(None if key is None else keys.fold_in(key, i)), tf.float32)
            chosen.append(own[..., None] if entry._kind == "Discrete" else own)
        if chosen:
            return tf.concat(chosen, -1)
        if self._kind == "Box":
            return x if key is None else x + self._deviation * keys.normal(key, keys.shape_of(x))
        if self._kind == "MultiBinary":
            threshold = 0.5 if key is None else keys.uniform(key, keys.shape_of(x))
            return tf.cast(tf.sigmoid(x) > threshold, tf.int64)
        return tf.argmax(x, -1) if key is None else keys.categorical(key, x)

    def outputs(self) -> dict[str, Tensor]:
        """Returns the action probabilities that an export outputs. A Box has none."""
        if self._entries or self._kind == "Box":
            return {
                name.replace("action", output, 1): x
                for name, entry in self._entries.items()
                for output, x in entry.outputs().items()
            }
        squash = tf.sigmoid if self._kind == "MultiBinary" else tf.nn.softmax
        return {"probabilities": squash(self._location)}


class _Chain(Distribution):
    """Draws the parts of an action in order, each from the row of its table that the choice before
    it picks."""

    def __init__(self, actions: Actions, parameters: Tensor) -> None:
        self._actions, self._factors = actions, factors.factors(actions)
        start = parameter_count(actions)
        self._tables = factors.tables(actions, parameters[..., :start])
        for i, factor in enumerate(self._factors):
            if width := factor.actions.box_width:
                spread = parameters[..., None, start : start + width] + 0 * self._tables[i]
                self._tables[i], start = tf.concat([self._tables[i], spread], -1), start + width

    def log_prob(self, action: Tensor, clipped: bool = False) -> Tensor:
        each = factors.along(self._actions, self._tables, action)
        return sum(Distribution(x.actions, row).log_prob(own, clipped) for x, row, own in each)

    def _marginals(self) -> Iterator[tuple[Distribution, Tensor, Tensor | None]]:
        """Yields each part's distributions, one for each row; the chance of each row; and the
        part's probabilities over all rows, which a Box does not have."""
        earlier = tf.ones_like(self._tables[0][..., 0])
        for factor, table in zip(self._factors, self._tables, strict=True):
            own = Distribution(factor.actions, table)
            chances = own.outputs().get("probabilities")
            overall = None if chances is None else tf.reduce_sum(earlier[..., None] * chances, -2)
            yield own, earlier, overall
            earlier = overall if factor.is_choice else earlier

    def entropy(self) -> Tensor:
        return sum(tf.reduce_sum(own.entropy() * rows, -1) for own, rows, _ in self._marginals())

    def choose(self, key: Key | None) -> Tensor:
        chosen, earlier = [], None
        for i, (factor, table) in enumerate(zip(self._factors, self._tables, strict=True)):
            own = Distribution(factor.actions, factors.row_for(table, earlier))
            value = own.choose(None if key is None else keys.fold_in(key, i))
            earlier = value if factor.is_choice else earlier
            chosen.append(tf.cast(value[..., None] if factor.is_choice else value, tf.float32))
        return self._actions.from_floats(tf.concat(chosen, -1))

    def outputs(self) -> dict[str, Tensor]:
        """Returns each part's probabilities, over all values of the earlier parts."""
        logits, spreads = [], []
        for factor, table, (*_, overall) in zip(
            self._factors, self._tables, self._marginals(), strict=True
        ):
            if overall is None:  # A Box outputs nothing, so any of its rows will do.
                logits.append(table[..., 0, : factor.outputs])
                spreads.append(table[..., 0, factor.outputs :])
                continue
            own = masked(tf.math.log(overall + 1e-30), overall > 0)
            logits.append(own if factor.is_choice else own - tf.math.log(1 - overall + 1e-7))
        apart = dataclasses.replace(self._actions, dependent=False)
        return Distribution(apart, tf.concat([*logits, *spreads], -1)).outputs()


def squashed_normal(mean: Tensor, log_deviation: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """SAC's reparameterized action, tanh(mean + deviation * noise).

    Args:
        mean: [..., A]
        log_deviation: [..., A]
        noise: Standard normal draws, [..., A], or 0 for the greedy action.

    Returns:
        The action [..., A] and its log density [...].

    Example:
        >>> action, log_prob = tl.networks.squashed_normal(tf.zeros([8, 2]), tf.zeros([8, 2]), 0.0)
    """
    raw = mean + tf.exp(log_deviation) * noise
    normal = -0.5 * tf.square(noise) - log_deviation - _LOG_ROOT_TAU
    return tf.tanh(raw), tf.reduce_sum(normal - tanh_log_slope(raw), -1)


def tanh_log_slope(x: Tensor) -> Tensor:
    return 2 * (math.log(2) - x - tf.nn.softplus(-2 * x))
