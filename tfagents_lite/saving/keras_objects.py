"""Stores the user's Keras model, optimizer and schedule in a run, as Keras configs."""

from __future__ import annotations

import json
import pickle
import re
import warnings
from collections.abc import Mapping
from typing import Any

from tfagents_lite.core.config import FUNCTION_OPTIONS, named_functions
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.imports import import_object
from tfagents_lite.core.layers import pickled
from tfagents_lite.core.lazy import keras
from tfagents_lite.core.private import decay_exclusions
from tfagents_lite.networks import cloning
from tfagents_lite.networks.custom import TorsoSource


def serialized(thing: Any) -> dict[str, Any] | None:
    """Returns the Keras config of `thing`, or None if the config could not rebuild it."""
    if any(decay_exclusions(thing)):
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return json.loads(json.dumps(keras.saving.serialize_keras_object(thing)))
    except (NotImplementedError, TypeError, ValueError):
        return None


def describe_torso(model: Any, as_observed: bool) -> dict[str, Any]:
    flags = cloning.trainable_flags(model)
    return {"config": serialized(model), "trainable": flags, "as_observed": as_observed}


class KerasObjects:
    """The user's Keras objects, keyed by option: `network`, `optimizer` and `learning_rate`.

    `network` may also be a function, and a planner's functions are kept here too. `stored` holds
    the configs that a run saved. A stored object that is not given again is rebuilt from its config
    when it is first needed.
    """

    def __init__(
        self,
        given: Mapping[str, Any] | None = None,
        stored: Mapping[str, Any] | None = None,
        custom_objects: Mapping[str, Any] | None = None,
    ) -> None:
        self._given: dict[str, Any] | bytes = dict(given or {})
        self.stored = {k: v for k, v in (stored or {}).items() if k not in self._given}
        self._custom_objects, self._borrowed = dict(custom_objects or {}), False

    def __getstate__(self) -> dict[str, Any]:
        """Pickles the objects as bytes: a worker must not start TensorFlow before its strategy."""
        return vars(self) | {"_given": pickled(self._objects)}

    @property
    def _objects(self) -> dict[str, Any]:
        if isinstance(self._given, bytes):  # From our own parent process.
            self._given = dict(pickle.loads(self._given))
        return self._given

    def _get(self, name: str) -> Any:
        if name in self.stored and name not in self._objects:
            self._objects[name] = self._rebuilt(name)
        return self._objects.get(name)

    def _rebuilt(self, name: str) -> Any:
        if (config := self.stored[name]["config"]) is None:
            raise UsageError(
                f"Keras's config cannot hold this run's {name}. Pass it again as {name}=."
            )
        try:
            return keras.saving.deserialize_keras_object(config, self._custom_objects)
        except (TypeError, ValueError, ImportError) as error:
            missing = re.search(r"Could not locate (class|function) '[^']*'", str(error))
            why = missing[0] if missing else str(error).strip().splitlines()[0][:200]
            raise UsageError(
                f"This run's {name} cannot be rebuilt ({why}). Pass its classes and functions as "
                f"custom_objects=, or pass it again as {name}=."
            ) from None

    @property
    def optimizer(self) -> Any:
        return self._get("optimizer")

    @property
    def schedule(self) -> Any:
        return self._get("learning_rate")

    @property
    def devices(self) -> dict[str, str]:
        """The device, such as GPU:0, of each of the user's objects that already has variables."""
        given = {} if isinstance(self._given, bytes) else self._given
        return {
            name: thing.variables[0].value.device.rpartition("device:")[2]
            for name, thing in given.items()
            if name not in self.stored and getattr(thing, "variables", None)
        }

    def torsos(self, option: str) -> TorsoSource | None:
        """Returns the source of the user's torsos, if any. `option` is the value of `--network`."""
        network, stored = self._get("network"), self.stored.get("network", {})
        if network is None and option.startswith("<"):
            raise UsageError(f"This run's network was {option}. Pass it again as network=.")
        if network is None and not option:
            return None
        network = import_object(option, "network") if network is None else network
        as_observed = stored.get("as_observed", isinstance(network, keras.layers.Layer))
        return TorsoSource(network, as_observed, stored.get("trainable"), self._borrowed)

    def functions(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the user's functions, by option. `options` holds their names."""
        found = {}
        for name in named_functions(options):
            given = self._objects.get(name) or (self._custom_objects or {}).get(name)
            if not given and options[name].startswith("<"):
                raise UsageError(
                    f"This run's {name} was {options[name]}. Pass it again as {name}= or in "
                    f"custom_objects={{{name!r}: ...}}, or train with one that can be imported."
                )
            found[name] = given or import_object(options[name], name)
        return found

    def for_policy(self) -> KerasObjects:
        """Returns a copy for building a second policy without changing the user's objects."""
        given = {k: v for k, v in self._objects.items() if k in ("network", *FUNCTION_OPTIONS)}
        copy = KerasObjects(given, None, self._custom_objects)
        copy.stored, copy._borrowed = {k: v for k, v in self.stored.items() if k == "network"}, True
        return copy

    def to_json(self) -> dict[str, Any]:
        """Returns the objects' configs, once the model is built. Lambdas are code, so a config that
        has one is never stored."""
        found = dict(self.stored)
        for name, thing in self._objects.items():
            if name in ("optimizer", "learning_rate"):
                found.setdefault(name, {"config": serialized(thing)})
            elif name == "network" and isinstance(thing, keras.layers.Layer):
                found.setdefault(name, describe_torso(thing, True))
        return {
            name: entry | {"config": None} if '"__lambda__"' in json.dumps(entry) else entry
            for name, entry in found.items()
        }
