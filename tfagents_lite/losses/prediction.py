"""The errors of a model's prediction of the next observation."""

from __future__ import annotations

from collections.abc import Sequence

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Tensor

LEAST_LOG_VARIANCE = -6.0  # Of standardized targets. It bounds the weight of an exact entry.


def prediction_error(predicted: Tensor, target: Tensor, sizes: Sequence[int] = ()) -> Tensor:
    """Returns the summed squared errors [N] of numbers [N, ...].

    For categories of these `sizes`, it returns the cross-entropy of logits against one-hot codes.
    """
    if sizes:
        logs = [tf.nn.log_softmax(x) for x in tf.split(predicted, sizes, -1)]
        return -tf.reduce_sum(target * tf.concat(logs, -1), -1)
    return tf.reduce_sum(tf.square(predicted - target), list(range(1, len(target.shape))))


def gaussian_error(predicted: Tensor, noise: Tensor, target: Tensor) -> Tensor:
    """Returns the beta-NLL [N] of means [N, ...], for a beta of 0.5 (Seitzer et al. 2022).

    `noise` is the predicted log variance, before a soft floor. Each squared error is then divided
    by its deviation, so that entries and states that are mostly luck do not crowd out the others.
    """
    log_variance = LEAST_LOG_VARIANCE + tf.nn.softplus(noise - LEAST_LOG_VARIANCE)
    surprise = tf.square(predicted - target) * tf.exp(-log_variance) + log_variance
    weighted = tf.stop_gradient(tf.exp(log_variance / 2)) * surprise
    return tf.reduce_sum(weighted, list(range(1, len(target.shape))))
