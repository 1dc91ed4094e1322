"""Returns and losses.

A loss gives one value for each row, and no gradient reaches its target. Shapes are checked, and
never broadcast: `...` stands for the same axes in every argument.
"""

from tfagents_lite.losses.distributional import categorical_projection, cross_entropy, quantile_loss
from tfagents_lite.losses.policy import clipped_surrogate, policy_gradient
from tfagents_lite.losses.reduction import Loss, weighted_sums
from tfagents_lite.losses.returns import (
    Transitions,
    lambda_returns,
    n_step_returns,
    retrace,
    vtrace,
)
from tfagents_lite.losses.value import (
    clipped_squared_error,
    conservative_gap,
    expectile_loss,
    huber,
    select,
    squared_error,
)

__all__ = [
    "Loss",
    "Transitions",
    "categorical_projection",
    "clipped_squared_error",
    "clipped_surrogate",
    "conservative_gap",
    "cross_entropy",
    "expectile_loss",
    "huber",
    "lambda_returns",
    "n_step_returns",
    "policy_gradient",
    "quantile_loss",
    "retrace",
    "select",
    "squared_error",
    "vtrace",
    "weighted_sums",
]
