"""Copies a user's Keras model, with its weights and what is frozen in it."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.layers import custom_objects
from tfagents_lite.core.lazy import keras
from tfagents_lite.core.private import layers_of


def trainable_flags(model: Any) -> list[bool]:
    return [bool(part.trainable) for part in (*layers_of(model), *model.weights)]


def set_trainable_flags(model: Any, flags: Sequence[bool]) -> None:
    # Setting a layer's flag also sets the flags of all its contents, so outer layers come first.
    for part, flag in zip((*layers_of(model), *model.weights), flags, strict=True):
        if part.trainable != flag:
            part.trainable = flag


def _arguments(layer: Any) -> dict[str, Any]:
    """Returns a layer's constructor arguments, read from its attributes of the same names.

    Keras cannot infer the arguments of a layer that was given another, such as a pretrained one.
    """
    parameters = inspect.signature(type(layer)).parameters.values()
    return {p.name: getattr(layer, p.name) for p in parameters if p.kind != p.VAR_KEYWORD}


def clone(model: Any) -> Any:
    """Copies a model's architecture, with new variables. Call `copy_weights` once it is built."""
    copies: dict[int, Any] = {}

    def copy(layer: Any) -> Any:
        if not isinstance(layer, keras.layers.Layer) or not layer.variables:
            return layer  # Such as a Lambda, which Keras's config would refuse.
        if id(layer) not in copies:
            copies[id(layer)] = rebuild(layer)
        return copies[id(layer)]

    def rebuild(layer: Any) -> Any:
        if isinstance(layer, keras.Sequential | keras.Function):
            return keras.models.clone_model(layer, clone_function=copy)
        try:
            return type(layer).from_config({k: copy(v) for k, v in layer.get_config().items()})
        except (NotImplementedError, TypeError):  # Older Keras gives a config with no arguments.
            return type(layer)(**keras.tree.map_structure(copy, _arguments(layer)))

    try:
        with keras.saving.custom_object_scope(custom_objects(model)):
            return copy(model)
    except (AttributeError, TypeError, ValueError) as error:
        raise _uncopyable(model, str(error).strip().splitlines()[0]) from error


def copy_weights(target: Any, source: Any) -> None:
    if [w.shape for w in target.weights] != [w.shape for w in source.weights]:
        raise _uncopyable(source, "a copy has other weights")
    if {id(w) for w in target.weights} & {id(w) for w in source.weights}:
        raise _uncopyable(source, "a copy shares weights with it")
    target.set_weights(source.get_weights())
    for copy, weight in zip(target.weights, source.weights, strict=True):
        copy._copied_from = original_of(weight)
    set_trainable_flags(target, trainable_flags(source))


def original_of(weight: Any) -> Any:
    """Returns the user's variable that `weight` was copied from, or else `weight` itself."""
    return getattr(weight, "_copied_from", weight)


def _uncopyable(model: Any, why: str) -> UsageError:
    return UsageError(
        f"Targets, critics and exports need copies of the network, and {type(model).__name__} "
        f"cannot be copied ({why}). Give it get_config and from_config, or pass a function that "
        "builds a new model at each call."
    )
