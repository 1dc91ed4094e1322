"""Update rules: from packed gradients to new weights.

The built-in Adam and RMSProp update all small variables as one vector, whereas Keras's update them
one by one. The tests check that the results match Keras's.
"""

from __future__ import annotations

import abc
import math
from collections.abc import Sequence
from typing import Any

from tfagents_lite.core.config import Config
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Tensor, Variable
from tfagents_lite.optimizers.schedules import Clock

# Smaller variables share one flat vector of statistics. This is part of the checkpoint format.
_LARGE = 2**14
_SCHEDULED = (
    "The learning rate follows a Keras schedule, and cannot be set too. Use one of the two."
)


class UpdateRule(abc.ABC):
    """Changes `weights`, which are Keras variables. Asynchronous actors share one rule."""

    def __init__(self, weights: Sequence[Any], max_grad_norm: float) -> None:
        self.weights, self._limit = list(weights), max_grad_norm
        self.count = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.variables = {"count": self.count}

    @abc.abstractmethod
    def learning_rate(self) -> Tensor:
        """Returns the learning rate of the next update."""

    @abc.abstractmethod
    def set_learning_rate(self, rate: float) -> None:
        """Fixes the learning rate at `rate`, without retracing."""

    @abc.abstractmethod
    def rate_set_by_hand(self) -> float | None:
        """Returns the learning rate if it was changed from the configured one, or else None."""

    @abc.abstractmethod
    def pack(self, gradients: Sequence[Tensor]) -> list[Tensor]:
        """Flattens gradients into vectors, which replicas can sum."""

    @abc.abstractmethod
    def _apply(self, packs: Sequence[Tensor]) -> None: ...

    def finalize(self) -> bool:
        """Runs any end-of-training step of the rule, and returns whether the weights changed."""
        return False

    def apply(self, packs: Sequence[Tensor]) -> Tensor:
        """Clips and applies packed gradients. Returns their norm from before clipping."""
        norm = tf.sqrt(tf.add_n([tf.reduce_sum(tf.square(pack)) for pack in packs]))
        scale = self._limit / tf.maximum(norm, self._limit) if self._limit else 1.0
        self._apply([pack * scale for pack in packs])
        return norm


class KerasRule(UpdateRule):
    """A user's optimizer, with Keras's own arithmetic."""

    def __init__(self, weights: Sequence[Any], max_grad_norm: float, optimizer: Any) -> None:
        super().__init__(weights, max_grad_norm)
        self.optimizer, self._finalized = optimizer, 0
        optimizer.build(self.weights)
        self._rate = next((v for v in optimizer.variables if v is optimizer.learning_rate), None)
        self._first_rate = float(self.learning_rate())
        slots = [v.value for v in optimizer.variables if v is not self._rate]
        self.variables |= {f"keras/{i}": slot for i, slot in enumerate(slots)}

    def learning_rate(self) -> Tensor:
        return tf.cast(self.optimizer.learning_rate, tf.float32)

    def set_learning_rate(self, rate: float) -> None:
        if self._rate is None:
            raise UsageError(_SCHEDULED)
        self._rate.assign(rate)

    def rate_set_by_hand(self) -> float | None:
        rate = float(self.learning_rate())
        return None if self._rate is None or rate == self._first_rate else rate

    def pack(self, gradients: Sequence[Tensor]) -> list[Tensor]:
        return [tf.reshape(gradient, [-1]) for gradient in gradients]

    def _apply(self, packs: Sequence[Tensor]) -> None:
        gradients = [tf.reshape(x, w.shape) for x, w in zip(packs, self.weights, strict=True)]
        # Keras's fit multiplies the loss by any `loss_scale_factor`, and `apply` divides by it.
        self.optimizer.apply(list(map(self.optimizer.scale_loss, gradients)), self.weights)
        self.count.assign_add(1)

    def finalize(self) -> bool:
        averaged = bool(self.optimizer.use_ema and self.count > self._finalized)
        if averaged:
            self._finalized = int(self.count)
            self.optimizer.finalize_variable_values(self.weights)
        return averaged


class PackedRule(UpdateRule):
    """Adam or RMSProp.

    Args:
        rate: A number, or a Keras schedule.
    """

    def __init__(self, weights: Sequence[Any], config: Config, clock: Clock, rate: Any) -> None:
        super().__init__(weights, config.max_grad_norm)
        self._config, self._clock = config, clock
        self._schedule, self._by_hand = rate if callable(rate) else None, False
        self._rate = tf.Variable(0.0 if callable(rate) else rate, False, dtype=tf.float32)
        self._annealing = tf.Variable(float(config.anneal_learning_rate), trainable=False)
        sizes = [math.prod(weight.shape) for weight in weights]
        small = [i for i, size in enumerate(sizes) if size < _LARGE]
        self._packs = [[i] for i in range(len(sizes)) if i not in small]
        if small:
            self._packs.append(small)
        self._sizes = [[sizes[i] for i in pack] for pack in self._packs]

        def statistic(start: float) -> list[Variable]:
            return [tf.Variable(tf.fill([sum(s)], start), trainable=False) for s in self._sizes]

        adam = config.optimizer == "adam"
        self._means = statistic(0.0) if adam else []
        self._squares = statistic(0.0 if adam else 1.0)  # TF1's RMSProp starts at 1.
        self.variables |= {f"mean/{i}": v for i, v in enumerate(self._means)}
        self.variables |= {f"square/{i}": v for i, v in enumerate(self._squares)}

    def learning_rate(self) -> Tensor:
        if self._schedule:
            return tf.cast(self._schedule(self.count), tf.float32)
        return self._rate * (1.0 - self._annealing * self._clock.progress())

    def set_learning_rate(self, rate: float) -> None:
        if self._schedule:
            raise UsageError(_SCHEDULED)
        self._rate.assign(rate)
        self._annealing.assign(0.0)
        self._by_hand = True

    def rate_set_by_hand(self) -> float | None:
        return float(self._rate) if self._by_hand else None

    def pack(self, gradients: Sequence[Tensor]) -> list[Tensor]:
        return [tf.concat([tf.reshape(gradients[i], [-1]) for i in p], 0) for p in self._packs]

    def _apply(self, packs: Sequence[Tensor]) -> None:
        rate = self.learning_rate()
        count = tf.cast(self.count.assign_add(1), tf.float32)
        for n, pack in enumerate(packs):
            change = rate * self._direction(n, pack, count)
            for i, part in zip(self._packs[n], tf.split(change, self._sizes[n]), strict=True):
                self.weights[i].value.assign_sub(tf.reshape(part, self.weights[i].shape))
        for weight in self.weights:
            if weight.constraint:
                weight.assign(weight.constraint(weight))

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
        unbiased_mean = mean * (1 / (1 - 0.9**count))
        unbiased_square = square * (1 / (1 - 0.999**count))
        return unbiased_mean / (tf.sqrt(unbiased_square) + epsilon)
