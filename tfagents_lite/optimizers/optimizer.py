"""The one gradient step: differentiate on each replica, sum, clip, apply.

The update rules are written here rather than taken from Keras, whose optimizers reduce across
replicas a second time, clip before that sum, and trace and launch each small variable separately.
The tests hold them to Keras's results.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tfagents_lite.core.config import Config
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.metrics import Metrics
from tfagents_lite.core.types import Tensor, Variable
from tfagents_lite.distribute.replicas import Replicas
from tfagents_lite.ops.control import fuse

# Smaller variables share one flat vector of statistics. This is part of the checkpoint format.
_LARGE = 2**14


class Loss(NamedTuple):
    """What a loss function returns for its share of a batch.

    `total` and `metrics` are sums over rows weighted by `Context.mean_weights`, so that adding up
    the replicas gives means over all their valid rows.
    """

    total: Tensor
    metrics: dict[str, Tensor]
    columns: Tensor | None = None  # [B]: one number per column, such as a new priority.


def weighted_sums(terms: dict[str, Tensor], weight: Tensor) -> dict[str, Tensor]:
    return {name: tf.reduce_sum(weight * term) for name, term in terms.items()}


class Rule:
    """Adam or RMSProp over packs of `weights`. Asynchronous actors share one."""

    def __init__(self, weights: Sequence[Variable], config: Config) -> None:
        self.weights, self._config = list(weights), config
        sizes = [weight.shape.num_elements() for weight in weights]
        small = [i for i, size in enumerate(sizes) if size < _LARGE]
        self._packs = [[i] for i in range(len(sizes)) if i not in small] + (
            [small] if small else []
        )
        self._sizes = [[sizes[i] for i in pack] for pack in self._packs]
        self.count = tf.Variable(0, dtype=tf.int64, trainable=False)

        def statistic(start: float) -> list[Variable]:
            return [tf.Variable(tf.fill([sum(s)], start), trainable=False) for s in self._sizes]

        adam = config.optimizer == "adam"
        self._means = statistic(0.0) if adam else []
        self._squares = statistic(0.0 if adam else 1.0)  # TF1's RMSProp starts at 1.
        self.variables = {"count": self.count}
        self.variables |= {f"mean/{i}": v for i, v in enumerate(self._means)}
        self.variables |= {f"square/{i}": v for i, v in enumerate(self._squares)}

    def pack(self, gradients: Sequence[Tensor]) -> list[Tensor]:
        return [tf.concat([tf.reshape(gradients[i], [-1]) for i in p], 0) for p in self._packs]

    def apply(self, packs: Sequence[Tensor], rate: Tensor) -> Tensor:
        """Clips and applies packed gradients. Returns their norm from before clipping."""
        config = self._config
        norm = tf.sqrt(tf.add_n([tf.reduce_sum(tf.square(pack)) for pack in packs]))
        limit = config.max_grad_norm
        scale = limit / tf.maximum(norm, limit) if limit else 1.0
        count = tf.cast(self.count.assign_add(1), tf.float32)
        for n, pack in enumerate(packs):
            change = rate * self._direction(n, pack * scale, count)
            for i, part in zip(self._packs[n], tf.split(change, self._sizes[n]), strict=True):
                self.weights[i].assign_sub(tf.reshape(part, self.weights[i].shape))
        return norm

    def _direction(self, n: int, gradient: Tensor, count: Tensor) -> Tensor:
        def follow(statistic: Variable, value: Tensor, decay: float) -> Tensor:
            updated = decay * statistic + (1 - decay) * value
            statistic.assign(updated)
            return updated

        epsilon = self._config.optimizer_epsilon
        if not self._means:
            square = follow(self._squares[n], tf.square(gradient), self._config.rmsprop_decay)
            return gradient * tf.math.rsqrt(square + epsilon)
        mean = follow(self._means[n], gradient, 0.9)
        square = follow(self._squares[n], tf.square(gradient), 0.999)
        return (
            mean * (1 / (1 - 0.9**count)) / (tf.sqrt(square * (1 / (1 - 0.999**count))) + epsilon)
        )


class Optimizer:
    """Trains `variables` by a `Rule`, whose weights are those variables or a shared original.

    Args:
        label: Goes before the names of this optimizer's own metrics.
        xla_gradients: Whether XLA, if it is on, compiles the whole forward and backward pass.
    """

    def __init__(
        self,
        variables: Sequence[Variable],
        rule: Rule,
        rate: Callable[[], Tensor],
        replicas: Replicas,
        metrics: Metrics,
        label: str,
        xla_gradients: bool,
    ) -> None:
        self._variables, self.rule, self._rate = list(variables), rule, rate
        self._replicas, self._metrics, self._label = replicas, metrics, label
        self._xla_gradients = xla_gradients

    def step(self, loss_function: Callable[[Any], Loss], batch: Any) -> Loss:
        """One update. Every tensor in `batch` is [T, B, ...], and B is split over devices.

        The loss function may read network weights, and no other variable.
        """
        names: list[str] = []

        def differentiate(share: Any) -> tuple[list[Tensor], Tensor]:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(self._variables)
                loss = loss_function(share)
            gradients = tape.gradient(loss.total, self._variables, unconnected_gradients="zero")
            names[:] = loss.metrics
            numbers = tf.stack([loss.total, *loss.metrics.values()])
            columns = tf.zeros([0]) if loss.columns is None else loss.columns
            return [*self.rule.pack(list(map(tf.convert_to_tensor, gradients))), numbers], columns

        def apply() -> None:
            rate = self._rate()
            norm = self.rule.apply(packs, rate)
            own = {
                "loss/{}total": total,
                "train/{}gradient_norm": norm,
                "train/{}learning_rate": rate,
            }
            self._metrics.add({k.format(self._label): v for k, v in own.items()} | metrics)

        (*packs, numbers), columns = self._replicas.sum_over_batch(
            lambda share: fuse(lambda: differentiate(share), self._xla_gradients), batch
        )
        total, *values = tf.unstack(numbers)
        metrics = dict(zip(names, values, strict=True))
        fuse(apply)
        fuse(self.refresh, self._replicas.local == 1 and self._is_copy)
        return Loss(total, metrics, columns)

    @property
    def _is_copy(self) -> bool:
        return self._variables[0] is not self.rule.weights[0]

    def refresh(self) -> None:
        """Brings other devices' copies, or an actor's own, up to the rule's weights."""
        for variable, weight in zip(self._variables, self.rule.weights, strict=True):
            for copy in self._replicas.copies(variable):
                if copy is not weight:
                    copy.assign(weight)
