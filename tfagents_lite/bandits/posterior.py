"""A fitted regression as variables, which gives each arm's expected reward and its uncertainty."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tfagents_lite.bandits import regression
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.sets import sets_of
from tfagents_lite.core.spaces import Field
from tfagents_lite.core.types import Tensor
from tfagents_lite.ops.keys import shape_of


def has_plain_features(fields: Sequence[Field]) -> bool:
    """Whether an observation is only vectors and categories, and perhaps a set of arms."""
    simple_sets = all(own.rows.role == "chosen" and not own.links for own in sets_of(fields))
    return simple_sets and all(field.kind not in ("image", "grid") for field in fields)


def plain_features(fields: Sequence[Field], coded: Mapping[str, Tensor]) -> Tensor:
    """Returns the linear model's features, from an `ObservationEncoder`'s result.

    They are [B, d] or, for arms with features of their own, [B, arms, d]: the products of each of
    an arm's numbers with each of the context's.
    """
    first = coded[fields[0].name]
    flat = [coded[f.name] for f in fields if not (f.rows or f.kind == "mask")]
    flat = [tf.reshape(x, [-1, x.shape[1:].num_elements()]) for x in flat]
    context = tf.concat([tf.ones([shape_of(first)[0], 1]), *flat], -1)
    if not (rows := [coded[f.name] for f in fields if f.rows and not f.marks_rows]):
        return context
    arms = regression.with_intercept(tf.concat(rows, -1))
    products = context[:, None, :, None] * arms[:, :, None]
    return tf.reshape(products, [-1, shape_of(arms)[1], context.shape[-1] * arms.shape[-1]])


def of_arm(features: Tensor, arm: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the features [B, d] of the arms that were taken, and the regression that has each."""
    if len(features.shape) == 2:
        return features, arm
    return tf.gather(features, arm, batch_dims=1), tf.zeros_like(arm)


class Posterior:
    """The weights of `regression.fit`. Arms with features of their own share one regression."""

    def __init__(self, features: Tensor, arms: int) -> None:
        self.groups, self.size = arms if len(features.shape) == 2 else 1, features.shape[-1]
        self._weights = tf.Variable(tf.zeros([self.groups, self.size]), trainable=False)
        self._covariance = tf.Variable(
            tf.eye(self.size, batch_shape=[self.groups]), trainable=False
        )
        self.variables = {"weights": self._weights, "covariance": self._covariance}

    def assign(self, fitted: regression.Fit) -> None:
        self._weights.assign(tf.cast(fitted.weights, tf.float32))
        self._covariance.assign(tf.cast(fitted.covariance, tf.float32))

    def means(self, features: Tensor) -> Tensor:
        """Returns each arm's expected reward, [B, arms]."""
        if len(features.shape) == 2:
            return tf.matmul(features, self._weights, transpose_b=True)
        return tf.reduce_sum(features * self._weights[0], -1)

    def deviations(self, features: Tensor, allowed: Tensor) -> Tensor:
        """Returns the standard deviations [B, arms] of `means`, without what all arms share."""
        if len(features.shape) == 2:
            spread = tf.einsum("bi,kij->bkj", features, self._covariance) * features[:, None]
        else:
            weight = tf.cast(allowed, tf.float32)[..., None]
            features -= tf.reduce_sum(features * weight, 1, True) / tf.reduce_sum(weight, 1, True)
            spread = tf.einsum("bki,ij->bkj", features, self._covariance[0]) * features
        return tf.sqrt(tf.nn.relu(tf.reduce_sum(spread, -1)))
