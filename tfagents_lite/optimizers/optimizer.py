"""The gradient step that all agents use: differentiate on each replica, sum, clip and apply."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.metrics import Metrics
from tfagents_lite.core.spaces import Field
from tfagents_lite.core.types import Tensor, Variable
from tfagents_lite.distribute.replicas import Replicas
from tfagents_lite.losses import Loss
from tfagents_lite.ops.control import jit
from tfagents_lite.optimizers.cropping import without_padding
from tfagents_lite.optimizers.input_penalty import InputPenalty
from tfagents_lite.optimizers.rules import UpdateRule


class Optimizer:
    """Trains `variables` by a `UpdateRule`, whose weights are those variables or a shared original.

    Args:
        models: The models whose regularizers are added to every loss.
        label: A prefix for the names of this optimizer's own metrics.
        xla_gradients: Whether XLA, if it is on, compiles the whole forward and backward pass.
        input_penalty: Shrinks the rows of first layers after every update, if there is one.
        fields: The fields of observations, if the unused padding of their sets is to be cropped.
    """

    def __init__(
        self,
        variables: Sequence[Variable],
        models: Sequence[Any],
        rule: UpdateRule,
        replicas: Replicas,
        metrics: Metrics,
        label: str,
        xla_gradients: bool,
        input_penalty: InputPenalty | None = None,
        fields: Sequence[Field] = (),
    ) -> None:
        self._variables, self.models, self.rule = list(variables), list(models), rule
        self._weights = [weight.value for weight in rule.weights]
        self._replicas, self._metrics, self._label = replicas, metrics, label
        self._xla_gradients, self._fields = xla_gradients, fields
        changed = {id(v): weight for v, weight in zip(variables, self._weights, strict=True)}
        # Weights that are kept at unit norm would only shift their shrinking onto other inputs.
        ours = (x for x in models if hasattr(x, "rows_that_read") and not x.torso.input_norm)
        self._input_penalty = input_penalty
        self._penalized = [
            (changed[id(kernel)], places)
            for model in (ours if input_penalty else ())
            for kernel, places in model.rows_that_read(input_penalty.places)  # type: ignore[union-attr]
            if id(kernel) in changed
        ]

    def minimize(self, loss_function: Callable[[Any], Loss], batch: Any) -> Loss:
        """One update. A tensor in `batch` is a scalar or [T, B, ...], and B is split over devices.

        The loss function may read network weights, and no other variable.
        """
        names: list[str] = []

        def differentiate(share: Any) -> tuple[list[Tensor], Tensor]:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(self._variables)
                loss = self._regularized(_checked(loss_function(share)))
            gradients = tape.gradient(loss.total, self._variables, unconnected_gradients="zero")
            names[:] = loss.metrics
            numbers = tf.stack([loss.total, *loss.metrics.values()])
            per_sample = tf.zeros([0]) if loss.per_sample is None else loss.per_sample
            return [
                *self.rule.pack(list(map(tf.convert_to_tensor, gradients))),
                numbers,
            ], per_sample

        def apply() -> None:
            rate = self.rule.learning_rate()
            norm = self.rule.apply(packs)
            if self._input_penalty and self._penalized:
                self._input_penalty.shrink(self._penalized, rate)
            own = {
                "loss/{}total": total,
                "train/{}gradient_norm": norm,
                "train/{}learning_rate": rate,
            }
            self._metrics.add({k.format(self._label): v for k, v in own.items()} | metrics)

        def on_share(share: Any) -> tuple[list[Tensor], Tensor]:
            return jit(
                lambda: without_padding(self._fields, differentiate, share), self._xla_gradients
            )

        (*packs, numbers), per_sample = self._replicas.sum_over_batch(on_share, batch)
        total, *values = tf.unstack(numbers)
        metrics = dict(zip(names, values, strict=True))
        jit(apply)
        jit(self.refresh, self._replicas.local == 1 and self._is_copy)
        return Loss(total, metrics, per_sample)

    def _regularized(self, loss: Loss) -> Loss:
        penalties = [tf.reduce_sum(x) for model in self.models for x in model.losses]
        if not penalties:
            return loss
        # The replicas' losses are summed.
        penalty = tf.add_n(penalties) / (self._replicas.local * self._replicas.workers)
        metrics = loss.metrics | {f"loss/{self._label}regularization": penalty}
        return Loss(loss.total + penalty, metrics, loss.per_sample)

    @property
    def _is_copy(self) -> bool:
        return self._variables[0] is not self._weights[0]

    def refresh(self) -> None:
        """Copies the rule's weights to other devices' copies, or to an actor's own variables."""
        for variable, weight in zip(self._variables, self._weights, strict=True):
            for copy in self._replicas.copies(variable):
                if copy is not weight:
                    copy.assign(weight)

    def finalize(self) -> None:
        """Ends a stretch of training as Keras's `fit` does: an optimizer that averages its weights
        puts the averages in their place."""
        if self.rule.finalize():
            self.refresh()

    def adopt(self) -> None:
        """Copies this actor's variables, which Python may have changed, to the rule's weights."""
        for variable, weight in zip(self._variables, self._weights, strict=True):
            weight.assign(variable)


def _checked(loss: Any) -> Loss:
    numbers = {"total": loss.total, **loss.metrics} if isinstance(loss, Loss) else {}
    wide = [name for name, x in numbers.items() if tf.convert_to_tensor(x).shape.rank]
    if wide or not numbers:
        raise UsageError(
            "A loss function must return Loss(total, metrics), each one number"
            + (f", and {wide[0]} is not" if wide else "")
            + ". losses.weighted_sums makes those from a value for each row."
        )
    return loss
