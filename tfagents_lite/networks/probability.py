"""Action distributions from TensorFlow Probability, which the `distribution` option chooses."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tfagents_lite.core.actions import Actions
from tfagents_lite.core.errors import UsageError, suggest
from tfagents_lite.core.imports import import_extra
from tfagents_lite.core.lazy import silenced, tf
from tfagents_lite.core.types import Key, Tensor
from tfagents_lite.networks.distributions import parameter_count, tanh_log_slope
from tfagents_lite.ops import keys

NAMES = ("gaussian", "beta", "mixture")
COMPONENTS = 4  # The Gaussians in a mixture.
LEAST_LOG_DEVIATION = -3.5  # Without a floor, the likelihood of repeated actions has no maximum.
INSIDE = 1e-4  # An action on a bound is moved this far in, where its density is finite.
USUAL_LOG_DEVIATION = -1.0  # For an agent that has no `initial_log_deviation`.


@functools.cache
def tfp() -> Any:
    with silenced():
        return import_extra("tensorflow_probability", "tfp", "TensorFlow Probability")


def beta(numbers: Tensor, log_deviation: float) -> Any:
    """A Beta distribution with one mode, for each entry of the action.

    The numbers give its mode and how concentrated it is. At 0 its spread is about `log_deviation`.
    """
    mode, sharpness = tf.split(numbers, 2, -1)
    usual = max(math.exp(-2 * log_deviation) - 3, 1.0)
    weight = usual * tf.exp(6 * tf.tanh(sharpness / 6))
    return tfp().distributions.Beta(
        1 + weight * tf.sigmoid(2 * mode), 1 + weight * tf.sigmoid(-2 * mode)
    )


def mixture(numbers: Tensor, log_deviation: float, width: int, reparameterize: bool) -> Any:
    """A mixture of Gaussians, whose means are offsets from one that they share.

    Cloning a baseline then moves them all. They start apart, so that they can learn apart.
    """
    known, each = tfp().distributions, COMPONENTS * width
    shared, offsets, spreads, logits = tf.split(numbers, [width, each, each, COMPONENTS], -1)
    offsets, spreads = (tf.reshape(x, [-1, COMPONENTS, width]) for x in (offsets, spreads))
    apart = math.exp(log_deviation) * np.linspace(-0.5, 0.5, COMPONENTS, dtype="f4")[:, None]
    above = tf.nn.softplus(tf.minimum(spreads + log_deviation, 2.0) - LEAST_LOG_DEVIATION)
    normal = known.Normal(shared[:, None] + offsets + apart, tf.exp(LEAST_LOG_DEVIATION + above))
    return known.MixtureSameFamily(
        known.Categorical(logits), known.Independent(normal, 1), reparameterize=reparameterize
    )


def _support(distribution: Any) -> list[float]:
    """Returns the lowest and the highest value of a distribution. Either may be infinite."""
    if isinstance(distribution, tfp().distributions.Independent):
        return _support(distribution.distribution)
    if hasattr(distribution, "components_distribution"):
        return _support(distribution.components_distribution)
    if isinstance(distribution, tfp().distributions.Dirichlet):
        return [0.0, 1.0]
    bijector = None
    with contextlib.suppress(NotImplementedError):
        bijector = distribution.experimental_default_event_space_bijector()
    if (
        not bijector
        or bijector.forward_event_shape(distribution.event_shape) != distribution.event_shape
    ):
        return [-math.inf, math.inf]
    shape = [*distribution.batch_shape, *distribution.event_shape]
    ends = np.array([bijector.forward(tf.fill(shape, x)) for x in (-1e30, 1e30)])
    return [x if abs(x) < 1e20 else x * math.inf for x in (float(ends.min()), float(ends.max()))]


def _mode(distribution: Any) -> Tensor:
    """Returns the likeliest value, or the nearest thing to it that has a formula.

    A mixture's mean can lie between its modes, so it takes the likeliest of its components' modes.
    """
    known = tfp().distributions
    if isinstance(distribution, known.Independent):
        return _mode(distribution.distribution)
    if isinstance(distribution, known.Mixture):
        return _likeliest(distribution, list(map(_mode, distribution.components)))
    if isinstance(distribution, known.MixtureSameFamily):
        modes = _mode(distribution.components_distribution)
        return _likeliest(distribution, tf.unstack(modes, axis=len(distribution.batch_shape)))
    found = []
    for statistic in (distribution.mode, distribution.mean):
        with contextlib.suppress(NotImplementedError):
            found.append(statistic())
            if found[0].dtype.is_integer:
                break
    if len(found) == 2:  # Some distributions have no mode at some values of their parameters.
        return tf.where(tf.math.is_nan(found[0]), found[1], found[0])
    if found:
        return found[0]
    if isinstance(distribution, known.TransformedDistribution):
        return distribution.bijector.forward(_mode(distribution.distribution))
    raise UsageError(
        f"--distribution gives a {type(distribution).__name__}, with no mode or mean to act by."
    )


def _likeliest(distribution: Any, candidates: list[Tensor]) -> Tensor:
    densities = tf.stack([distribution.log_prob(x) for x in candidates])
    best = tf.one_hot(tf.argmax(densities), len(candidates), axis=0, dtype=distribution.dtype)
    return tf.reduce_sum(
        tf.stack(candidates) * best[..., *[None] * len(distribution.event_shape)], 0
    )


class Family:
    """Makes a distribution over an agent's actions from a head's numbers.

    A distribution with fixed bounds, such as a Beta, is stretched over the Box's whole range.

    Attributes:
        size: How many numbers the head gives.
        shape: The shape in which the distribution holds one action.
    """

    def __init__(self, make: Callable[[Tensor], Any], actions: Actions, sizes: list[int]) -> None:
        self.make, self.actions = make, actions
        self.size, probes = self._probed(sizes)
        self.shape = [*probes[0].batch_shape, *probes[0].event_shape][1:]
        (low, high), other = map(_support, probes)
        is_fixed = actions.kind == "Box" and [low, high] == other
        self.bounds = (low, high) if is_fixed else (-math.inf, math.inf)
        self.is_bounded = bool(np.isfinite(self.bounds).all())
        self.scale = 2 / (high - low) if self.is_bounded and actions.bounded else 1.0
        starts_at_bound = math.isfinite(self.bounds[0]) and actions.bounded
        self.shift = -1 - self.scale * self.bounds[0] if starts_at_bound else 0.0
        self.is_reparameterized = (
            probes[0].reparameterization_type == tfp().distributions.FULLY_REPARAMETERIZED
        )

    def _probed(self, sizes: list[int]) -> tuple[int, list[Any]]:
        """Returns the first size for which `make` gives a distribution over each row's action,
        and two such distributions."""
        faults = []
        for size in sizes:
            try:
                found = [
                    self.make(tf.fill([2, size], x) + 0.01 * tf.range(size, dtype="float32"))
                    for x in (0.1, 0.7)
                ]
                if not isinstance(found[0], tfp().distributions.Distribution):
                    raise UsageError(
                        "--distribution must return one of TensorFlow Probability's distributions, "
                        f"not {found[0]!r:.80}."
                    )
                shape = found[0].sample(seed=(0, 0)).shape
                if shape[:1] == [2] and shape[1:].num_elements() == self.actions.width:
                    return size, found
                faults.append(f"its samples have the shape {shape}")
            except UsageError:
                raise
            except (ValueError, TypeError, LookupError, tf.errors.OpError) as error:
                faults.append(f"it fails with {error!s:.200}")
        raise UsageError(
            f"--distribution must turn [batch, size] numbers into a distribution over [batch, "
            f"{self.actions.width}]. For [2, {sizes[0]}], {faults[0]}. If it takes another number, "
            "give that as --distribution_size."
        )

    def __call__(self, numbers: Tensor) -> ChosenDistribution:
        return ChosenDistribution(self, numbers)


def family(
    config: Any,
    function: Callable[..., Any] | None,
    actions: Actions,
    masked: bool,
    reparameterized: bool = False,
) -> Family | None:
    """Returns the family that `config.distribution` names, or None for our own distributions.

    Args:
        function: The user's function, if the option stands for one.
        masked: Whether some actions may be forbidden. The numbers are then logits.
        reparameterized: Whether gradients must flow through samples.
    """
    name, width = config.distribution, actions.width
    if not function and name not in ("", *NAMES):
        hint = suggest(name, NAMES) or f" Choose from {', '.join(NAMES)}, or write module:function."
        raise UsageError(f"--distribution={name} is not known.{hint}")
    if not name or (name == "gaussian" and actions.box_width):
        return None
    if actions.parts or actions.dependent or not (function or actions.kind == "Box"):
        raise UsageError(f"--distribution={name} does not fit the actions {actions}. Drop it.")
    if name == "beta" and not actions.bounded:
        raise UsageError("--distribution=beta needs a Box with bounds.")
    spread = vars(config).get("initial_log_deviation", USUAL_LOG_DEVIATION)
    if name == "beta":
        return Family(lambda x: beta(x, spread), actions, [2 * width])
    if not function:
        size = width + COMPONENTS * (2 * width + 1)
        return Family(lambda x: mixture(x, spread, width, reparameterized), actions, [size])
    usual = 2 * width if actions.kind == "Box" else parameter_count(actions)
    if masked and config.distribution_size not in (None, usual):
        raise UsageError(f"With an action mask, --distribution gets the {usual} masked logits.")
    sizes = [usual, width] if actions.kind == "Box" else [usual]
    found = Family(
        function, actions, [config.distribution_size] if config.distribution_size else sizes
    )
    if reparameterized and not found.is_reparameterized:
        raise UsageError(
            "This agent learns through its samples, so --distribution must be reparameterized. A "
            "MixtureSameFamily is, with reparameterize=True."
        )
    return found


class ChosenDistribution:
    """A `Family`'s distribution, with the methods of `Distribution`."""

    def __init__(self, own: Family, numbers: Tensor) -> None:
        self._family, self._leading = own, keys.shape_of(numbers)[:-1]
        self._inner = own.make(tf.reshape(numbers, [-1, keys.shape_of(numbers)[-1]]))
        self._width, self._kind = own.actions.width, own.actions.kind

    def _summed(self, x: Tensor) -> Tensor:
        return tf.reshape(tf.reduce_sum(x, list(range(1, len(x.shape)))), self._leading)

    def _as_action(self, sample: Tensor) -> Tensor:
        own = self._family
        flat = own.shift + own.scale * tf.reshape(
            tf.cast(sample, tf.float32), [*self._leading, self._width]
        )
        return own.actions.from_floats(flat)

    def _inside(self, sample: Tensor) -> Tensor:
        low, high = self._family.bounds
        margin = INSIDE / self._family.scale
        return (
            tf.clip_by_value(sample, low + margin, high - margin) if math.isfinite(low) else sample
        )

    def _density(self, sample: Tensor) -> Tensor:
        stretch = self._width * math.log(self._family.scale)
        return self._summed(self._inner.log_prob(self._inside(sample))) - stretch

    def log_prob(self, action: Tensor, clipped: bool = False) -> Tensor:
        own = self._family
        sample = (tf.cast(action, tf.float32) - own.shift) / own.scale
        return self._density(tf.cast(tf.reshape(sample, [-1, *own.shape]), self._inner.dtype))

    def entropy(self) -> Tensor:
        """Returns the entropy or, where it has no formula, an estimate from two samples."""
        try:
            return self._summed(self._inner.entropy()) + self._width * math.log(self._family.scale)
        except NotImplementedError:
            samples = tf.stop_gradient(self._inner.sample(2, seed=(0, 0)))
        first, second = map(self._density, tf.unstack(samples))
        surrogate = -tf.square(first - second) / 4  # Its gradient is the score-function estimate.
        return tf.stop_gradient(-(first + second) / 2 - surrogate) + surrogate

    def choose(self, key: Key | None) -> Tensor:
        if key is None:
            return self._as_action(_mode(self._inner))
        seed = tf.cast(keys.integers(key, [2], 2**31 - 1), tf.int32)
        return self._as_action(self._inside(self._inner.sample(seed=seed)))

    def squashed(self, noise: Any) -> tuple[Tensor, Tensor]:
        """Returns a reparameterized action in [-1, 1] and its log density, for SAC.

        `noise` only seeds the draw, and the number 0 gives the greedy action.
        """
        sample = _mode(self._inner) if isinstance(noise, float) else None
        if sample is None:
            seed = tf.bitcast(tf.stack([tf.reduce_sum(noise), tf.reduce_max(noise)]), tf.int32)
            sample = self._inside(self._inner.sample(seed=seed))
        action, density = self._as_action(sample), self._density(sample)
        if self._family.is_bounded:
            return action, density
        return tf.tanh(action), density - tf.reduce_sum(tanh_log_slope(action), -1)

    def outputs(self) -> dict[str, Tensor]:
        """Returns the probabilities of a Discrete action, if the distribution gives them."""
        if self._kind != "Discrete" or not isinstance(self._inner, tfp().distributions.Categorical):
            return {}
        return {"probabilities": tf.reshape(self._inner.probs_parameter(), [*self._leading, -1])}

    def as_tfp(self) -> Any:
        """Returns the distribution over flat actions in the agent's units."""
        known, inner, own = tfp().distributions, self._inner, self._family
        inner = (
            known.Independent(inner, len(inner.batch_shape) - 1)
            if len(inner.batch_shape) > 1
            else inner
        )
        if self._kind != "Box":
            return inner
        bijectors = tfp().bijectors
        steps = [
            bijectors.Shift(own.shift),
            bijectors.Scale(own.scale),
            bijectors.Reshape([self._width], own.shape),
        ]
        return known.TransformedDistribution(inner, bijectors.Chain(steps))
