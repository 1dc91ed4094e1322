"""A policy at one observation or a batch, as one of TensorFlow Probability's distributions."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfagents_lite.core import factors
from tfagents_lite.core.actions import Actions
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Tensor
from tfagents_lite.networks.distributions import parameter_count
from tfagents_lite.networks.probability import Family, tfp


def in_env_units(actions: Actions, distribution: Any) -> Any:
    """Turns a distribution over an agent's flat Box actions into one over the env's."""
    bijectors, (*_, middle, half) = tfp().bijectors, actions._ranges()
    shift = bijectors.Shift((middle + actions._origin()).astype(np.float32))
    reshape = bijectors.Reshape(actions.shape, [actions.width])
    steps = bijectors.Chain([reshape, shift, bijectors.Scale(half)])
    return tfp().distributions.TransformedDistribution(distribution, steps)


def _part(actions: Actions, numbers: Tensor) -> Any:
    known = tfp().distributions
    if actions.kind == "Discrete":
        return known.Categorical(numbers, dtype=tf.int64)
    if actions.kind == "MultiBinary":
        return known.Independent(known.Bernoulli(numbers), 1)
    mean, log_deviation = tf.split(numbers, 2, -1)
    return in_env_units(actions, known.Independent(known.Normal(mean, tf.exp(log_deviation)), 1))


def from_parameters(actions: Actions, parameters: Tensor) -> Any:
    """Returns the distribution that `networks.Distribution` makes of these parameters.

    An action with several parts has a joint distribution over a list of them.
    """
    if not actions.parts and actions.kind != "MultiDiscrete":
        return _part(actions, parameters)
    parts, count = factors.factors(actions), parameter_count(actions)
    tables = factors.tables(actions, parameters[..., :count])
    spreads = tf.split(parameters[..., count:], [part.actions.box_width for part in parts], -1)

    def given(i: int, *latest_first: Tensor) -> Any:
        earlier = [
            x for x, part in zip(latest_first, reversed(parts[:i]), strict=True) if part.is_choice
        ]
        row = factors.row_for(tables[i], earlier[0] if earlier else None)
        spread = spreads[i] + 0 * row[..., :1]
        return _part(parts[i].actions, tf.concat([row, spread], -1))

    def model() -> Any:
        joint, drawn = tfp().distributions.JointDistributionCoroutine, list[Tensor]()
        for i, part in enumerate(parts):
            own = given(i, *reversed(drawn))
            drawn.append((yield joint.Root(own) if part.rows == 1 else own))

    return tfp().distributions.JointDistributionCoroutine(model)


def of_head(actions: Actions, family: Family | None, parameters: Tensor) -> Any:
    """Returns the distribution of a head's `parameters` [B, size], in any `family`."""
    if not family:
        return from_parameters(actions, parameters)
    own = family(parameters).as_tfp()
    return in_env_units(actions, own) if actions.kind == "Box" else own


def squashed(actions: Actions, distribution: Any) -> Any:
    """Returns the distribution of the tanh of an unbounded one's samples, in the env's units."""
    known = tfp().distributions
    return in_env_units(
        actions, known.TransformedDistribution(distribution, tfp().bijectors.Tanh())
    )


def certain(actions: Actions, action: Tensor) -> Any:
    """Returns the distribution that always gives this action."""
    if actions.kind == "Box":
        action = tf.cast(actions.to_env(action), tf.float32)
    return tfp().distributions.Independent(
        tfp().distributions.Deterministic(action), len(action.shape) - 1
    )
