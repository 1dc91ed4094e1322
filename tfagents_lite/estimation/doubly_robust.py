"""The doubly robust estimate (Dudik et al. 2011) of a policy's reward, from one-step decisions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tfagents_lite.bandits import posterior, regression
from tfagents_lite.bandits.models import LARGEST_LINEAR
from tfagents_lite.core.config import Config
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Array
from tfagents_lite.datasets.dataset import Dataset
from tfagents_lite.distribute.replicas import Replicas
from tfagents_lite.engine.estimates import EstimateOptions, Mean
from tfagents_lite.estimation import logging_policy
from tfagents_lite.estimation.support import Support, named
from tfagents_lite.networks.inputs import ObservationEncoder
from tfagents_lite.ops.control import take

FOLDS, CHUNK_NUMBERS = 4, 2**22
MOST_UNTRIED_ROWS = 0.05
FEWEST_SAMPLES = 10  # With fewer effective samples there is no estimate.
FEWEST_EVENTS = 20  # With fewer rare rewards among those, their spread cannot be measured on them.
SURE = 4.0  # The standard errors by which the weights' mean must miss 1 to count as a fault.


def predicted_rewards(data: Dataset, rows: Array, taken: Array, chosen: Array) -> Array:
    """Returns [2, N]: the reward that a linear model expects of the logged arm and of the policy's.

    Each row is predicted by a model that was fitted on other rows. The estimate is unbiased however
    poor the model is, so where a linear one is impossible or too large, it has only intercepts.
    """
    spaces, seen, arms = data.spaces, data.stream.observation, data.spaces.actions.sizes[0]
    inputs = ObservationEncoder(spaces, Config(normalize_observations=True), {})
    is_linear, shape = posterior.has_plain_features(inputs.fields), (1, 1)
    if is_linear:
        shape = posterior.plain_features(inputs.fields, inputs.blank()).shape
        is_linear = (1 if spaces.chosen else arms) * shape[-1] ** 3 <= LARGEST_LINEAR
    size = max(CHUNK_NUMBERS // math.prod(shape[1:]), 1)
    for count in (16, 128, min(size, 20_000)) if is_linear else ():
        inputs.update(take(seen, np.random.default_rng(count).choice(rows, count)), Replicas())

    def features(some: slice) -> Any:
        if not is_linear:
            return tf.ones([len(rows[some]), 1])
        return posterior.plain_features(inputs.fields, inputs(take(seen, rows[some])))

    reward = data.stream.reward[rows + 1].astype(float)
    mean, spread = reward.mean(), reward.std() or 1.0
    reward, fold = ((reward - mean) / spread).astype(np.float32), np.arange(len(rows)) % FOLDS
    chunks = [slice(start, start + size) for start in range(0, len(rows), size)]
    groups, sums = 1 if is_linear and spaces.chosen else arms, 0
    for some in chunks:
        own, group = posterior.of_arm(features(some), taken[some])
        sums += regression.sums_by_group(
            own, reward[some], group + groups * fold[some], FOLDS * groups
        )
    sums = tf.reshape(sums, [FOLDS, groups, *sums.shape[1:]])  # type: ignore[attr-defined]
    weights = np.array([regression.fit(tf.reduce_sum(sums, 0) - own).weights for own in sums])
    found = np.empty((2, len(rows)))
    for some in chunks:
        each = features(some)
        for i, arm in enumerate((taken, chosen)):
            own, group = map(np.asarray, posterior.of_arm(each, arm[some]))
            found[i, some] = np.einsum("nd,nd->n", own, weights[fold[some], group])
    return mean + spread * found


def _propensities(
    data: Dataset, rows: Array, chosen: Array, asked: EstimateOptions
) -> tuple[Array, Array]:
    """Returns the chance that each logged action had, and the rows in which the policy's action is
    known to have had next to none."""
    actions, taken = data.spaces.actions, data.stream.action[rows + 1]
    least, untried = logging_policy.least_chance(actions.sizes[0]), ~np.isin(chosen, taken)
    if data.behaviour is not None:
        theirs, ours = (data.behaviour[rows + 1, x - actions.starts[0]] for x in (taken, chosen))
        return theirs, untried | (ours < least)
    if data.propensity is not None:
        return data.propensity[rows + 1], untried
    model = logging_policy.fit(data, asked.updates, asked.seed)
    theirs = np.exp(model.log_prob(data, rows, taken)).clip(least)
    return theirs, untried | model.is_untried(data, rows, chosen)


def _untried_by_arm(arm: Array, weight: Array, untried: Array, usual_weight: float) -> Array:
    """Returns, for each arm, the number of the policy's rows in which the logs could not take it.

    An arm's importance weights sum to the rows in which they could, apart from sampling error.
    """
    wanted, covered, squares, known = (
        np.bincount(arm, x) for x in (None, weight, weight**2, untried)
    )
    usual = np.where(covered > 0, squares / np.maximum(covered, 1e-9), usual_weight)
    noise = SURE * np.sqrt(wanted * np.maximum(usual - 1, 0)) + 1e-6 * wanted
    return np.maximum(known, np.where(wanted - covered > noise, wanted - covered, 0))


def _support(data: Dataset, chosen: Array, weight: Array, missing: Array, fitted: bool) -> Support:
    """Judges the importance weights, and the `missing` rows that `_untried_by_arm` gives."""
    actions, share = data.spaces.actions, float(missing.sum() / len(weight))
    said = ""
    if share:
        arms = np.repeat(np.arange(len(missing)) + actions.starts[0], np.ceil(missing).astype(int))
        which = named(actions, arms)
        said = f"The policy takes {which} where the logs never tried that, in {share:.1%} of rows."
    if share > MOST_UNTRIED_ROWS:
        in_percent = weight.any() and weight.mean() < 0.02 and not fitted
        return Support(share, said + (" Or are the propensities in percent?" if in_percent else ""))
    if (samples := _effective_samples(weight)) < FEWEST_SAMPLES:
        return Support(
            share,
            f"The policy takes {named(actions, chosen)}, which the logs tried too seldom: they are "
            f"worth only {samples:.0f} rows of its own.",
        )
    if not fitted and weight.mean() > 1.05 + SURE * weight.std() / np.sqrt(len(weight)):
        return Support(
            share,
            f"The importance weights average {weight.mean():.2f} and should average 1, so the "
            "propensities are not the chances that the logged actions had. Correct them, or give "
            '"propensity": null in --columns to have them fitted.',
        )
    return Support(share, "", said)


def _effective_samples(weight: Array) -> float:
    return float(weight.sum() ** 2 / (weight**2).sum()) if weight.any() else 0.0


def estimate(
    data: Dataset, chosen: Array, asked: EstimateOptions
) -> tuple[Support, dict[str, Any]]:
    """Returns the support and the `Estimate`'s figures, from the policy's action at each step."""
    steps, start = data.stream, data.spaces.actions.starts[0]
    rows = np.flatnonzero(steps.first)
    taken, chosen, reward = (
        steps.action[rows + 1],
        chosen[rows],
        steps.reward[rows + 1].astype(float),
    )
    propensity, untried = _propensities(data, rows, chosen, asked)
    weight = np.where(taken == chosen, 1 / propensity.astype(float), 0)
    fitted = data.behaviour is None and data.propensity is None
    figures: dict[str, Any] = {
        "logged": Mean.of_values(reward),
        "effective_samples": _effective_samples(weight),
        "fitted_propensities": fitted,
    }
    missing = _untried_by_arm(
        chosen - start, weight, untried & (taken != chosen), np.mean(1 / propensity)
    )
    if (support := _support(data, chosen, weight, missing, fitted)).cause:
        return support, figures
    theirs, ours = predicted_rewards(
        data, rows, *((x - start).astype(np.int64) for x in (taken, chosen))
    )
    residual = reward - theirs
    value = ours + weight * residual
    # A few rare rewards, such as clicks, can all have missed the rows that agree with the policy.
    # The variance then allows for two more of them.
    kurtosis, unseen = np.mean(residual**4) / max(np.mean(residual**2) ** 2, 1e-300), 0.0
    if figures["effective_samples"] < FEWEST_EVENTS * kurtosis:
        unseen = 2 * (np.abs(residual).max() / figures["effective_samples"]) ** 2
    for name, each in (("policy", value), ("gain", value - reward)):
        figures[name] = Mean.of_values(each, unseen)
    return support, figures | {"ips": Mean.of_values((weight - 1) * reward)}
