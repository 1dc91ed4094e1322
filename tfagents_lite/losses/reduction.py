"""Reduces per-row losses to the scalars that an optimizer takes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Tensor
from tfagents_lite.losses import shapes


class Loss(NamedTuple):
    """What a loss function returns for its share of a batch.

    Weigh rows by `Agent.mean_weights` and sum them. Adding up the replicas then gives means.

    Args:
        total: The number to minimize.
        metrics: Numbers to log, by names such as "loss/value".
        per_sample: [B], each sample's priority in replay, such as its absolute TD error.

    Example:
        >>> terms = tl.losses.weighted_sums({"loss/q": tf.constant([1.0, 3.0])}, [0.5, 0.5])
        >>> float(tl.losses.Loss(terms["loss/q"], terms).total)
        2.0
    """

    total: Tensor
    metrics: dict[str, Tensor]
    per_sample: Tensor | None = None


def weighted_sums(terms: Mapping[str, Tensor], weight: Tensor) -> dict[str, Tensor]:
    """Sums each term over its rows.

    Args:
        terms: Each is [...], or one number for all rows.
        weight: [...], usually from `Agent.mean_weights`.

    Returns:
        One number for each term.

    Example:
        >>> float(tl.losses.weighted_sums({"x": tf.constant([1.0, 9.0])}, [1.0, 0.0])["x"])
        1.0
    """
    rows = {name: (x, "...") for name, x in terms.items() if tf.convert_to_tensor(x).shape.rank}
    shapes.check("weighted_sums", {"weight": (weight, "..."), **rows})
    return {name: tf.reduce_sum(weight * term) for name, term in terms.items()}
