"""Finds the observation entries that a user's Keras model needs as raw values or integer ids."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tfagents_lite.core.lazy import keras
from tfagents_lite.core.private import layers_of, producer
from tfagents_lite.core.spaces import Field


def _needed_form(layer: Any) -> str:
    """Returns "ids" for a lookup layer, "raw" for one that needs unscaled values, or else ""."""
    layers = keras.layers
    lookups = layers.Embedding, layers.IntegerLookup, layers.CategoryEncoding, layers.Hashing
    if isinstance(layer, lookups):
        return "ids"
    if isinstance(layer, layers.Normalization):  # Unless it has statistics, it changes nothing.
        return "raw" if layer.built and np.any(np.asarray(layer.variance) != 1) else ""
    return "raw" if isinstance(layer, layers.Masking | layers.Discretization) else ""


def _only_rearranges(operation: Any) -> bool:
    """Whether an operation only rearranges its inputs, judged mainly by its having no weights."""
    unbuilt = isinstance(operation, keras.layers.Layer) and not operation.built
    if unbuilt:
        return isinstance(operation, keras.layers.Flatten | keras.layers.Reshape)
    decodes = type(operation).__name__ == "Argmax"  # Such a model expects one-hot codes.
    return not (getattr(operation, "weights", None) or _needed_form(operation) or decodes)


def _first_needed_form(operation: Any) -> str:
    """Applies `_needed_form` to a layer, or to a Sequential's first layer that does not reshape."""
    if not isinstance(operation, keras.Sequential):
        return _needed_form(operation)
    first = next((layer for layer in operation.layers if not _only_rearranges(layer)), None)
    return _first_needed_form(first) if first is not None else ""


def _layer_readings(layer: Any, fields: Sequence[Field]) -> dict[str, str]:
    """Returns "ids" or "raw" for each of `fields` that `layer` needs in that form.

    If the layer's inner wiring cannot be seen, a lookup inside it is assumed to read all the
    integer fields, apart from flags and pictures.
    """
    if asked := _first_needed_form(layer):
        return {f.name: asked for f in fields if f.kind != "image" and _allows_form(f, asked)}
    opaque = isinstance(layer, keras.layers.Layer) and not isinstance(layer, keras.Sequential)
    inside = {_needed_form(inner) for inner in layers_of(layer)} if opaque else set()
    found = {f.name: "raw" for f in fields if "raw" in inside and f.kind == "vector"}
    for field in fields:
        whole = np.dtype(field.dtype).kind in "iu" and not field.zero_to_one
        if "ids" in inside and whole and field.kind in ("vector", "category"):
            found[field.name] = "ids"
    return found


def _allows_form(field: Field, asked: str) -> bool:
    return field.kind not in ("mask", "presence") and (asked == "ids" or field.kind != "category")


def _sources(tensor: Any, inputs: dict[int, Field], seen: set[int]) -> Iterator[Field]:
    """The fields that reach a functional model's tensor through no layer with weights."""
    if id(tensor) in inputs:
        yield inputs[id(tensor)]
    elif id(tensor) not in seen:
        seen.add(id(tensor))
        operation, arguments = producer(tensor) or (None, [])
        if _only_rearranges(operation):
            for argument in arguments:
                yield from _sources(argument, inputs, seen)


def readings(model: Any, fields: Sequence[Field], names: Sequence[str] | None) -> dict[str, str]:
    """Gives "ids" or "raw" for each field that standardizing or one-hot coding would spoil.

    Args:
        names: The field of each input, if the model is functional.
    """
    by_name = {field.name: field for field in fields}
    if names is None:
        found = _layer_readings(model, fields)
        lone = len(fields) == 1 and input_shape(model) is not None
        tensors, names = (model.inputs, [fields[0].name]) if lone else ([], [])
    elif producer(model.outputs[0]) is None:  # With no wiring to see, raw values are safest.
        found, tensors = _layer_readings(model, fields), keras.tree.flatten(model.input)
        if any(map(_needed_form, layers_of(model))):
            found = {field.name: "raw" for field in fields if field.kind == "vector"} | found
    else:
        found, tensors = {}, keras.tree.flatten(model.input)
        inputs = {id(x): by_name[name] for x, name in zip(tensors, names, strict=True)}
        waiting, visited = list(model.outputs), set(inputs)
        while waiting:
            if id(tensor := waiting.pop()) not in visited:
                visited.add(id(tensor))
                operation, arguments = producer(tensor) or (None, [])
                waiting += arguments
                if isinstance(operation, keras.layers.Layer):
                    read = [f for x in arguments for f in _sources(x, inputs, set())]
                    found = _layer_readings(operation, read) | found
    for x, name in zip(tensors, names, strict=True):
        if not x.dtype.startswith(("float", "bfloat")) and by_name[name].kind != "mask":
            found[name] = "ids"
    return found


def input_shape(model: Any) -> tuple[int | None, ...] | None:
    """Returns the declared shape of a model's only input, with the batch axis, or None."""
    inputs = list(getattr(model, "inputs", None) or ())
    return tuple(inputs[0].shape) if len(inputs) == 1 else None


def picture_side(model: Any) -> int:
    """The side of the square pictures that a model's inputs declare, or 0 if there is none."""
    shapes = [x.shape for x in getattr(model, "inputs", None) or () if len(x.shape) == 4]
    sides = {side for shape in shapes for side in shape[1:3]}
    return sides.pop() or 0 if len(sides) == 1 else 0
