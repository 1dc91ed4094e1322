"""Everything that defines a run, once its options are resolved."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfagents_lite.core import process
from tfagents_lite.core.config import Config, DatasetConfig
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.core.types import Array
from tfagents_lite.datasets.dataset import Dataset
from tfagents_lite.datasets.supply import Supply
from tfagents_lite.distribute.replicas import Replicas
from tfagents_lite.engine.algorithm import Algorithm
from tfagents_lite.engine.multi_agent import MultiAgent, by_player
from tfagents_lite.engine.parts import Parts
from tfagents_lite.envs.reading import reading
from tfagents_lite.envs.source import EnvSource
from tfagents_lite.networks.inputs import treatment
from tfagents_lite.saving import checkpoint, files
from tfagents_lite.saving.keras_objects import KerasObjects
from tfagents_lite.serving import saved_model
from tfagents_lite.serving.signatures import ServingPolicy


@dataclasses.dataclass
class Job:
    """One run's settings. The trainer, the runners and the algorithm all read `config` from here,
    so a change that `fit` makes to it reaches them all."""

    agent: str  # The agent's name in `config.json`.
    algorithm: type[Algorithm]
    config: Config
    spaces: Spaces
    keras_objects: KerasObjects
    opponent: Any = None  # The object, if any, that the option stands for.
    supply: Supply | None = None  # Provides an offline agent's dataset.
    given: tuple[str, ...] = ()  # The options that the user has set, in this or an earlier launch.
    baseline: Any = None  # The object, if any, that the option stands for.

    def dataset_parts(self) -> tuple[Dataset, Dataset]:
        """Returns the training part and the held-out part of the dataset."""
        assert self.supply and isinstance(self.config, DatasetConfig)
        return self.supply.parts(self.config, self.spaces)

    def reading(self, source: EnvSource) -> str:
        """Describes how the job's dataset and env are read."""
        text = reading(source, functools.partial(treatment, config=self.config))
        if not (self.supply and isinstance(self.config, DatasetConfig)):
            return text
        share = self.config.validation_split
        held_out = f"\n  held out {share:.0%}, for evaluation" if share else ""
        return f"{self.supply.whole(self.config, self.spaces)}{held_out}\n{text}"

    def settings(self) -> dict[str, Any]:
        return {"agent": self.agent} | dataclasses.asdict(self.config)

    def with_options(self, **changes: Any) -> Job:
        return dataclasses.replace(self, config=dataclasses.replace(self.config, **changes))

    def parts(self, replicas: Replicas | None = None) -> Parts:
        return Parts.new(self, self.spaces, self.keras_objects, replicas or Replicas())

    def build_policy(self, parts: Parts, instance: Algorithm | None = None) -> Algorithm:
        """Builds an algorithm's policy, but not its learner. Uses `instance` first, if given."""
        unused = [instance] if instance is not None else []

        def attached(parts: Parts) -> Algorithm:
            algorithm = unused.pop() if unused else self.algorithm.__new__(self.algorithm)
            algorithm._attach(parts)
            return algorithm

        algorithm = MultiAgent(parts, attached) if self.spaces.players else attached(parts)
        algorithm.build_policy()
        return algorithm

    def policy_from(self, tensors: Mapping[str, Array]) -> Algorithm:
        """A float32 policy on one device with these weights, and no optimizer or replay."""
        job = dataclasses.replace(self, keras_objects=self.keras_objects.for_policy())
        with process.building(self.config.seed):
            parts = job.with_options(precision="float32").parts()
            algorithm = job.build_policy(parts)
        checkpoint.assign(parts.store.weights, tensors)
        return algorithm

    def export(
        self, saved: checkpoint.Contents, parent: Path, litert: bool = False, onnx: bool = False
    ) -> Path:
        """Writes a SavedModel of these weights into a new numbered folder, and returns its path."""
        files.check_folder(parent)
        policies = by_player(self.policy_from(saved.tensors))
        about = {"agent": self.agent, "env": self.config.env, "step": saved.state["step"]}
        samples = about["samples"] = saved.state.get("samples", False)
        served = {name: ServingPolicy(policy, True, samples) for name, policy in policies.items()}
        return saved_model.write(served, about, parent, litert, onnx)
