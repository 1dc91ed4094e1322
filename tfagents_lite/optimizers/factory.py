"""Makes an agent's optimizers, from its options or from the user's Keras optimizer."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from tfagents_lite.core import private
from tfagents_lite.core.config import Config
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import keras, tf
from tfagents_lite.core.metrics import Metrics
from tfagents_lite.core.spaces import Field
from tfagents_lite.core.types import Variable
from tfagents_lite.distribute.replicas import Replicas
from tfagents_lite.networks import cloning
from tfagents_lite.optimizers.input_penalty import InputPenalty
from tfagents_lite.optimizers.optimizer import Optimizer
from tfagents_lite.optimizers.rules import KerasRule, PackedRule, UpdateRule
from tfagents_lite.optimizers.schedules import Clock
from tfagents_lite.saving.store import VariableStore

T = TypeVar("T")


class Owner(Protocol):
    """The actor that an optimizer is made for."""

    store: VariableStore
    metrics: Metrics

    @property
    def xla_gradients(self) -> bool: ...

    @property
    def input_penalty(self) -> InputPenalty | None: ...

    @property
    def cropped_fields(self) -> Sequence[Field]: ...

    def shared(self, name: str, build: Callable[[], T]) -> T: ...


def _clone(optimizer: Any, rate: float | None) -> Any:
    """Copies a Keras optimizer, with `rate` as its learning rate if that is given."""
    own = rate if rate is not None else private.learning_rate_function(optimizer)
    changes = {} if own is None else {"learning_rate": own}
    return type(optimizer).from_config(optimizer.get_config() | changes)


class OptimizerFactory:
    """Builds an agent's optimizers.

    If the user gave a Keras optimizer, the first optimizer with no learning rate of its own uses
    that object, and the others use clones of it.

    Attributes:
        followers: The rules whose rate is the `learning_rate` option.
    """

    def __init__(
        self, config: Config, clock: Clock, replicas: Replicas, optimizer: Any, schedule: Any
    ) -> None:
        self._config, self._clock, self._replicas = config, clock, replicas
        self._optimizer, self._schedule = optimizer, schedule
        self._undecayed = private.decay_exclusions(optimizer)
        self.followers: list[UpdateRule] = []

    def set_learning_rate(self, rate: float) -> None:
        """Sets the rate of every optimizer that follows the option, in place of any annealing."""
        for rule in self.followers:
            rule.set_learning_rate(rate)

    def build(
        self, trained: Sequence[Any], name: str, rate: float | None, owner: Owner
    ) -> Optimizer:
        """Builds an optimizer as the options say. `rate` overrides their learning rate."""

        def rule(weights: Sequence[Any], originals: Sequence[Any]) -> UpdateRule:
            made = self._rule(weights, originals, rate)
            if rate is None:
                self.followers.append(made)
            self._clock.count_updates_by(made.count)
            return made

        return self._build(trained, name, rule, owner)

    def build_adam(
        self, trained: Sequence[Any], name: str, schedule: Callable[[Any], Any], owner: Owner
    ) -> Optimizer:
        """Builds a plain Adam, whatever optimizer the options or the user have chosen."""
        plain = Config(optimizer="adam", max_grad_norm=0.0)

        def rule(weights: Sequence[Any], _: Sequence[Any]) -> UpdateRule:
            return PackedRule(weights, plain, self._clock, schedule)

        return self._build(trained, name, rule, owner)

    def _build(
        self, trained: Sequence[Any], name: str, make: Callable[..., UpdateRule], owner: Owner
    ) -> Optimizer:
        models = [part for part in trained if isinstance(part, keras.layers.Layer)]
        originals: list[Any] = []
        for part in trained:
            originals += part.trainable_weights if isinstance(part, keras.layers.Layer) else [part]
        variables = [w.value if isinstance(w, keras.Variable) else w for w in originals]
        if not variables or {id(v) for v in variables} - set(map(id, owner.store.weights.values())):
            raise UsageError(
                f"The optimizer {name!r} needs weights that a checkpoint holds. Make them with "
                "add_network, add_model or add_weight."
            )
        if owner.store.has(f"optimizer/{name}/count"):
            raise UsageError(f"The agent already has an optimizer {name!r}. Give this one a name.")

        def build_rule() -> UpdateRule:
            # Two optimizers of one variable must change the same weight.
            weights = [
                owner.shared(
                    f"weight/{id(variable)}", functools.partial(self._weight, own, variable)
                )
                for own, variable in zip(originals, variables, strict=True)
            ]
            return make(weights, originals)

        rule = owner.shared(f"optimizer/{name}", build_rule)
        owner.store.add(f"optimizer/{name}", rule.variables)
        if self._config.actor_count > 1:
            shared = {str(i): weight.value for i, weight in enumerate(rule.weights)}
            owner.store.add(f"optimizer/{name}/weights", shared)
        label = "" if name == "main" else f"{name}_"
        # A model that the user built is on one device, and XLA cannot read it from another.
        everywhere = all(len(self._replicas.copies(v)) == self._replicas.local for v in variables)
        xla = owner.xla_gradients and everywhere
        return Optimizer(
            variables,
            models,
            rule,
            self._replicas,
            owner.metrics,
            label,
            xla,
            owner.input_penalty,
            owner.cropped_fields,
        )

    def _weight(self, original: Any, variable: Variable) -> Any:
        """Returns the weight to update: the first device's copy, or one that actors share."""
        shared = self._config.actor_count > 1
        changed = tf.Variable(variable) if shared else self._replicas.copies(variable)[0]
        if not isinstance(original, keras.Variable):
            return private.as_keras(changed)
        if changed is variable:
            return original
        weight = private.as_keras(changed, original.name)
        weight.constraint = original.constraint
        return weight

    def _rule(
        self, weights: Sequence[Any], originals: Sequence[Any], rate: float | None
    ) -> UpdateRule:
        config, optimizer = self._config, self._optimizer
        if optimizer is None:
            usual = self._schedule or config.learning_rate
            return PackedRule(weights, config, self._clock, usual if rate is None else rate)
        if self._schedule:
            raise UsageError("Give the schedule to the Keras optimizer, as its learning_rate.")
        if rate is not None or self.followers:
            optimizer = _clone(optimizer, rate)
        elif optimizer.built:
            raise UsageError(
                f"This {type(optimizer).__name__} already trains other weights. Make a new one."
            )
        elif isinstance(optimizer.learning_rate, keras.Variable):
            optimizer.learning_rate = config.learning_rate  # A resumed run may have a new one.
        # The user's exclusions name their own model's variables, of which these may be copies.
        is_excluded, patterns = self._undecayed
        if is_excluded or patterns:
            pairs = zip(weights, map(cloning.original_of, originals), strict=True)
            spared = [weight for weight, own in pairs if is_excluded and is_excluded(own)]
            optimizer.exclude_from_weight_decay(spared, patterns)
        return KerasRule(weights, config.max_grad_norm, optimizer)
