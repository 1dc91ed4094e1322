"""Removes the bias of a fitted value function, and gives the sampling error of the result.

A network's values are corrected by least-squares temporal differences on its last layer. The same
equations give each transition's weight in the estimate, which is the density ratio of double
reinforcement learning (Kallus and Uehara 2022). The weighted TD errors are then its sampling error.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tfagents_lite.core.types import Array

ROWS_PER_FEATURE, MOST_FEATURES = 40, 128
DAMPING = 0.005  # Directions that are this much less determined than a constant are left alone.


class Correction(NamedTuple):
    queried: Array  # [Q], the corrected values that were asked for.
    errors: Array  # [N], each transition's share in the error of the weighted sum of those.
    weights: Array  # [N], each transition's weight in that sum.


def corrected(
    now: Array, following: Array, reward: Array, discount: Array, queried: Array, weight: Array
) -> Correction:
    """Corrects values so that no feature is correlated with their TD errors.

    Args:
        now: [N, 1 + d], the value and then the features, of each logged state and action.
        following: The same for the next state, with the policy's action there.
        discount: [N]
        queried: The same for the Q states and actions whose values are wanted.
        weight: [Q], their weights in the sum that is estimated.
    """
    count, pooled = len(now), np.vstack([now, following[discount > 0]]).astype(float)
    mean = pooled.mean(0)
    spread = np.where(pooled.std(0) > 0, pooled.std(0), 1)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov((pooled / spread).T, ddof=0)))
    most = min(count // ROWS_PER_FEATURE, MOST_FEATURES)
    kept = np.flatnonzero(variances > 1e-8 * max(variances[-1], 1))[::-1][:most]
    basis = axes[:, kept] / np.sqrt(variances[kept]) / spread[:, None]
    here, there, asked = (
        np.c_[np.ones(len(x)), (x - mean) @ basis] for x in (now, following, queried)
    )
    steps = here - discount[:, None] * there
    left, sizes, right = np.linalg.svd(here.T @ steps / count)
    inverse = right.T * (sizes / (sizes**2 + (DAMPING * (1 - discount.max())) ** 2)) @ left.T
    td_errors = reward + discount * following[:, 0] - now[:, 0]
    change = inverse @ (here.T @ td_errors) / count
    weights = here @ (inverse.T @ (weight @ asked)) / count
    errors = weights * (td_errors - steps @ change) * np.sqrt(count / max(count - len(change), 1))
    return Correction(queried[:, 0] + asked @ change, errors, weights)
