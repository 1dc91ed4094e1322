"""Inspects a user's Keras model, and pickles it for the library's child processes."""

from __future__ import annotations

import inspect
import io
import sys
from collections.abc import Callable
from typing import Any

import cloudpickle

from tfagents_lite.core.lazy import keras
from tfagents_lite.core.private import layers_of


def custom_objects(model: Any) -> dict[str, Any]:
    """The classes and functions in a model that Keras could not find by their names."""
    found = [x for layer in layers_of(model) for x in (layer, *vars(layer).values()) if callable(x)]
    named = (x if inspect.isfunction(x) else type(x) for x in found)
    return {x.__name__: x for x in named if not x.__module__.startswith(("keras.", "builtins"))}


def _rebuilt(parts: dict[str, Any], load: Callable[..., Any], arguments: tuple) -> Any:
    with keras.saving.custom_object_scope(parts):
        return load(*arguments)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, thing: Any) -> Any:
        if "keras" not in sys.modules or not isinstance(thing, keras.layers.Layer):
            return super().reducer_override(thing)
        parts = custom_objects(thing)
        parts |= {keras.saving.get_registered_name(part): part for part in parts.values()}
        return _rebuilt, (parts, *thing.__reduce__())


def pickled(thing: Any) -> bytes:
    """Pickles an object together with the custom classes and functions of its Keras models.

    Keras pickles only their names, which is not enough for a class defined in a notebook cell.
    """
    buffer = io.BytesIO()
    _Pickler(buffer).dump(thing)
    return buffer.getvalue()
