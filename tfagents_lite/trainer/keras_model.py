"""An agent's policy as a Keras model."""

from __future__ import annotations

import dataclasses
import json
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np

from tfagents_lite.core import process
from tfagents_lite.core.config import named_functions
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.private import as_keras
from tfagents_lite.core.secrets import shareable
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.core.types import Tensor, Variable
from tfagents_lite.engine.algorithm import Algorithm
from tfagents_lite.engine.job import Job
from tfagents_lite.engine.multi_agent import by_player
from tfagents_lite.engine.parts import Parts
from tfagents_lite.runners.group import RunnerGroup
from tfagents_lite.saving import migration
from tfagents_lite.saving.folder import FORMAT_VERSION
from tfagents_lite.saving.keras_objects import KerasObjects, describe_torso
from tfagents_lite.serving.signatures import ServingPolicy
from tfagents_lite.settings import registry


def _as_tensor(x: Any, dtype: Any) -> Tensor:
    x = x if tf.is_tensor(x) else tf.constant(np.asarray(x))
    return x if x.dtype == dtype else tf.cast(x, dtype)


class _OptimizerView:
    """The object that a Keras callback sees as `model.optimizer`.

    Setting its learning rate sets that of every optimizer that follows the `learning_rate` option,
    and replaces annealing.
    """

    built = False  # This makes Keras's `summary` skip the optimizer.

    def __init__(self, parts: Parts) -> None:
        self._parts = parts

    @property
    def learning_rate(self) -> Tensor:
        return self._parts.optimizer_factory.followers[0].learning_rate()

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self._parts.optimizer_factory.set_learning_rate(float(rate))

    @property
    def iterations(self) -> Variable:
        return self._parts.clock.updates


@keras.saving.register_keras_serializable("tfagents_lite")
class PolicyModel(keras.Model):
    """Maps a batch of raw observations to the outputs of the export's `serving_default`.

    It takes one array, a Dict or Tuple observation as the env gives it, or a dict with the export's
    input names. A recurrent policy's `state` and `reward` are zeros unless the dict has them.
    """

    _saved = ""  # The saved JSON config, from which `build_from_config` builds the model.

    def __init__(self, name: str) -> None:
        # With autocast, Keras would cast float64 observations to float32.
        super().__init__(name=name, autocast=False)

    def _hold(
        self, job: Job, algorithm: Algorithm, layers: Sequence[Any], weights: Mapping[str, Variable]
    ) -> None:
        policies = list(by_player(algorithm).values())
        served = ServingPolicy(policies[0] if len(policies) == 1 else algorithm)
        # A closure hides these objects from Keras, which would search them for layers.
        self._about = lambda: (job, served, algorithm._parts)
        self.networks = list(layers)
        owned = {id(variable.value) for layer in layers for variable in layer.variables}
        loose = {name: weight for name, weight in weights.items() if id(weight) not in owned}
        self.statistics, self._statistic_names = list(map(as_keras, loose.values())), tuple(loose)
        self.built = True

    @classmethod
    def live(cls, runners: RunnerGroup) -> PolicyModel:
        model = cls(name=runners.job.algorithm.__name__.lower())
        model._hold(runners.job, runners.algorithm, runners.policy_layers, runners.policy_variables)
        model.optimizer = _OptimizerView(runners.parts)
        return model

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        self.build_from_config({})
        return super().__call__(self._named(inputs), *args, **kwargs)

    def _named(self, inputs: Any) -> dict[str, Tensor]:
        served = self._about()[1]
        specs = served.for_clients("serving_default", float64=True)[1]
        given = inputs if isinstance(inputs, Mapping) else {}
        named = {}
        for field in served.spaces.fields:
            try:
                named[field.name] = (
                    given[field.name] if field.name in given else field.find(inputs, given)
                )
            except UsageError:
                raise UsageError(
                    f"The model takes {list(specs)}, and {field.name} is missing."
                ) from None
        if named.keys() <= given.keys():  # A Dict observation may have a `state` of its own.
            named = {name: given[name] for name in specs if name in given} | named
        named = {name: _as_tensor(x, specs[name].dtype) for name, x in named.items()}
        for name, x in named.items():
            if not specs[name].shape.is_compatible_with(x.shape):
                raise UsageError(
                    f"{name} must be a batch, {specs[name].shape}, not {tuple(x.shape)}. "
                    "agent.predict takes a single observation."
                )
        for name in specs.keys() - named.keys() - {"state", "reward"}:
            raise UsageError(f"The model takes a dict of {list(specs)}, and {name} is missing.")
        return named

    def call(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        function, specs = self._about()[1].for_clients("serving_default", float64=True)
        batch = tf.shape(next(iter(inputs.values())))[0]
        zeros = {
            name: tf.zeros([batch, *specs[name].shape[1:]]) for name in specs.keys() - inputs.keys()
        }
        return function(**zeros, **inputs)

    def load_own_variables(self, store: Any) -> None:
        """Loads the statistics, and migrates a file of format version 1, which has fewer."""
        values, job = [store[str(i)][()] for i in range(len(store.keys()))], self._about()[0]
        if len(values) < len(self.statistics):
            run = job.settings() | {"spaces": dataclasses.asdict(job.spaces)}
            values = migration.keras_statistics(values, list(self._statistic_names), run) or values
        super().load_own_variables({str(i): value for i, value in enumerate(values)})

    def get_config(self) -> dict[str, Any]:
        job, _, parts = self._about()
        objects = {}
        if parts.torsos:
            objects["network"] = describe_torso(parts.torsos.first, parts.torsos.as_observed)
            if objects["network"]["config"] is None:
                raise UsageError(
                    f"{type(parts.torsos.first).__name__} needs get_config to be saved as .keras. "
                    "save_weights, agent.save and agent.export work without it."
                )
        described = {
            "format_version": FORMAT_VERSION,
            "agent": job.agent,
            "settings": shareable(dataclasses.asdict(job.config)),
            "spaces": dataclasses.asdict(job.spaces),
            "objects": objects,
        }
        # Keras stores a JSON string unchanged.
        return {"name": self.name, "policy": json.dumps(described)}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> PolicyModel:
        """Returns an unbuilt model, because Keras cannot build the user's torso in this method."""
        model = cls(name=config["name"])
        model._saved = config["policy"]
        return model

    def get_build_config(self) -> dict[str, Any]:
        return {"from_policy": True}

    def build_from_config(self, config: Mapping[str, Any]) -> None:
        if self.built:
            return
        stored = json.loads(self._saved)
        if stored["format_version"] > FORMAT_VERSION:
            raise UsageError("This model is from a newer tfagents_lite. Upgrade to open it.")
        module, _, name = stored["agent"].rpartition(":")
        given = keras.saving.get_registered_object(name.strip("<>").rpartition(".")[2])
        # Like Keras, loading never imports a module by itself.
        if module and module not in sys.modules and not given:
            raise UsageError(
                f"This model is the policy of {stored['agent']}. Import {module} first."
            )
        algorithm = registry.find(
            given if given and stored["agent"] not in registry.BUILT_IN else stored["agent"]
        )
        settings = stored["settings"] | {"agent": stored["agent"], "spaces": stored["spaces"]}
        if stored["format_version"] == 1:
            settings = migration.settings(settings | {"applied_wrappers": ["Resize"]})
        # The torso is stored in the file, so the function that built it is never imported.
        settings |= {"precision": "float32", "network": "<model>" if stored["objects"] else ""}
        users = KerasObjects(_registered_functions(settings), stored["objects"])
        options, spaces = algorithm.Config.from_values(settings), settings["spaces"]
        job = Job(stored["agent"], algorithm, options, Spaces.from_json(spaces), users)
        with process.building(job.config.seed):
            parts = job.parts()
            policy = job.build_policy(parts)
        self._hold(job, policy, parts.layers, parts.store.weights)


def _registered_functions(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the user's functions from `custom_objects`, since loading imports nothing."""
    found = {}
    for name in named_functions(settings):
        if (function := keras.saving.get_registered_object(name)) is None:
            raise UsageError(
                f"This model uses {settings[name]}. Pass that function in "
                f'custom_objects={{"{name}": ...}}.'
            )
        found[name] = function
    return found
