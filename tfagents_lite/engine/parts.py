"""The resources from which an algorithm builds itself."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import numpy as np

from tfagents_lite.core.config import Config
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.metrics import Metrics
from tfagents_lite.core.private import layers_of
from tfagents_lite.core.spaces import Field, Spaces
from tfagents_lite.core.types import BASELINE_ACTION, COSTS, Array, Tensor, Unroll, Variable
from tfagents_lite.distribute.replicas import Replicas
from tfagents_lite.networks import probability
from tfagents_lite.networks.custom import TorsoSource
from tfagents_lite.networks.inputs import ObservationEncoder, blank_inputs, read_fields, treatment
from tfagents_lite.networks.normalizers import Normalizers
from tfagents_lite.networks.rewards import RewardNormalizer
from tfagents_lite.ops.control import jit
from tfagents_lite.ops.placement import off_host
from tfagents_lite.optimizers.factory import OptimizerFactory
from tfagents_lite.optimizers.input_penalty import InputPenalty
from tfagents_lite.optimizers.optimizer import Optimizer
from tfagents_lite.optimizers.schedules import Clock
from tfagents_lite.replay import ReplayBuffer
from tfagents_lite.saving.keras_objects import KerasObjects
from tfagents_lite.saving.store import VariableStore

T = TypeVar("T")


class HasConfig(Protocol):
    config: Config


@dataclasses.dataclass
class Parts:
    """An algorithm's resources. Each asynchronous actor and each policy in a game has its own."""

    job: HasConfig
    spaces: Spaces
    num_envs: int
    replicas: Replicas
    clock: Clock
    torsos: TorsoSource | None  # The user's own network, if any.
    optimizer_factory: OptimizerFactory
    functions: dict[str, Callable[..., Any]]  # The user's functions, by option.
    metrics: Metrics = dataclasses.field(default_factory=Metrics)
    store: VariableStore = dataclasses.field(default_factory=VariableStore)
    common: dict[str, Any] = dataclasses.field(default_factory=dict)  # Shared by all actors.
    resolved: dict[str, Any] = dataclasses.field(default_factory=dict)  # Values chosen for auto.
    # What has been built from these parts:
    layers: list[Any] = dataclasses.field(default_factory=list)
    optimizers: list[Optimizer] = dataclasses.field(default_factory=list)
    replay: ReplayBuffer | None = None
    logged: ReplayBuffer | None = None  # An offline agent's dataset, which no checkpoint holds.
    _reward_has_varied: Variable | None = dataclasses.field(default=None, init=False)

    @classmethod
    def new(cls, job: HasConfig, spaces: Spaces, users: KerasObjects, replicas: Replicas) -> Parts:
        config = job.config
        clock, envs = Clock(config.total_steps), math.ceil(config.num_envs / config.actor_count)
        factory = OptimizerFactory(config, clock, replicas, users.optimizer, users.schedule)
        torsos, functions = users.torsos(config.network), users.functions(vars(config))
        return cls(job, spaces, envs, replicas, clock, torsos, factory, functions)

    @property
    def config(self) -> Config:
        return self.job.config

    def for_actor(self) -> Parts:
        own: dict[str, Any] = {"metrics": Metrics(), "store": VariableStore(), "replay": None}
        return dataclasses.replace(self, layers=[], optimizers=[], **own)

    def for_players(self, name: str, spaces: Spaces, count: int) -> Parts:
        """Returns the parts for one policy in a game, which records into these under `name`."""
        return dataclasses.replace(
            self,
            spaces=spaces,
            num_envs=self.num_envs * count,
            metrics=self.metrics.labelled(name),
            store=self.store.for_player(name),
            common={},
        )

    def shared(self, name: str, build: Callable[[], T]) -> T:
        if name not in self.common:
            self.common[name] = build()
        return self.common[name]

    def blank_observation(self) -> dict[str, Array]:
        """Returns zeros for each entry of a training step's observation, as [B, ...]."""
        blank, size, actions = self.spaces.zeros(self.num_envs), self.num_envs, self.spaces.actions
        if limits := self.config.limits:
            blank[COSTS] = np.zeros((size, len(limits)), np.float32)
        if self.config.imitates:
            blank[BASELINE_ACTION] = np.zeros((size, *actions.shape), actions.dtype)
        return blank

    def add_variable(self, name: str, initial: Tensor) -> Variable:
        variable = tf.Variable(initial, trainable=False)
        self.store.add("local", {name: variable})
        return variable

    @functools.cached_property
    def normalizers(self) -> Normalizers:
        def build() -> tuple[ObservationEncoder, RewardNormalizer]:
            config, declared = self.config, {}
            with self.replicas.scope():
                if self.torsos:
                    fields = read_fields(self.spaces)
                    usual = {field.name: treatment(field, config) for field in fields}
                    declared = self.torsos.declared(fields, blank_inputs(fields, usual))
                return ObservationEncoder(self.spaces, config, declared), RewardNormalizer(config)

        inputs, rewards = self.shared("normalizers", build)
        self.store.add("weights/inputs", inputs.variables)
        self.store.add("weights/rewards", rewards.variables)
        if rewards.limits:
            self.store.add("optimizer/cost_limits", rewards.limits.variables)
        running = self.add_variable("discounted_return", tf.zeros([self.num_envs]))
        return Normalizers(inputs, rewards, running, self.replicas, not self.replicas.strategy)

    @functools.cached_property
    def input_penalty(self) -> InputPenalty | None:
        """The input penalty, or None if it is off, no input is a vector, or the network is the
        user's. A user's model has its own regularizers."""
        inputs, weight = self.normalizers.inputs, self.config.input_penalty
        if not weight or self.torsos or all(f.kind != "vector" or f.rows for f in inputs.fields):
            return None
        penalty = self.shared("input_penalty", lambda: InputPenalty(inputs, weight))
        self.store.add("optimizer/input_penalty", {"sums": penalty.sums})
        return penalty

    @property
    def cropped_fields(self) -> tuple[Field, ...]:
        """The fields whose padding an optimizer may crop. A user's model may need all of it."""
        return () if self.torsos else self.spaces.fields

    def family(self, reparameterized: bool = False) -> probability.Family | None:
        """Returns the distributions that the user has chosen for the policy, or None for ours."""
        spaces, function = self.spaces, self.functions.get("distribution")
        found = probability.family(
            self.config, function, spaces.actions, spaces.limits_actions, reparameterized
        )
        if found and function and not spaces.chosen:
            self.resolved["distribution_size"] = found.size
        return found

    def follow_rewards(self) -> Variable:
        """Adds a flag that is set once an episode has terminated or its rewards have differed."""
        if self._reward_has_varied is None:
            self._reward_has_varied = self.add_variable("reward_has_varied", tf.constant(0.0))
        return self._reward_has_varied

    def _note_rewards(self, flag: Variable, unroll: Unroll) -> None:
        steps = unroll.steps
        # An episode of one step has no two rewards to compare, and needs no search for one.
        differs = tf.where(steps.first[:-1], steps.last[1:], steps.reward[1:] != steps.reward[:-1])
        varied = tf.reduce_any(unroll.valid & (differs | steps.terminal[1:]))
        flag.assign(tf.maximum(flag, tf.cast(varied, tf.float32)))

    def update_around(self, unroll: Unroll, learn: Callable[[], None]) -> None:
        """Calls `learn` and updates the normalizers from `unroll`.

        A multi-player game has no normalizers of its own; each of its policies has them.
        """
        if self.spaces.players:
            learn()
            return
        self.normalizers.update_around(unroll, learn)
        if (flag := self._reward_has_varied) is not None:
            jit(lambda: self._note_rewards(flag, unroll), self.normalizers.compilable)
        if self.optimizers and (penalty := self.input_penalty):
            seen, paired = unroll.steps.observation, unroll.valid & ~unroll.steps.terminal[1:]
            jit(lambda: penalty.update(seen, paired, self.replicas), self.normalizers.compilable)

    @property
    def xla_gradients(self) -> bool:
        """Whether XLA should compute the gradients.

        On a CPU, oneDNN differentiates convolutions about twice as fast as XLA does.
        """
        convolutional = any(len(weight.shape) > 2 for weight in self.store.weights.values())
        return self.config.compile == "xla" or off_host(self.replicas.device) or not convolutional

    @property
    def xla_allowed(self) -> bool:
        """Whether XLA may be used, given the `compile` option and the user's layers.

        Keras marks the layers that XLA cannot compile, such as cuDNN's and random rotations.
        """
        model = self.torsos and self.torsos.first
        layers = layers_of(model) if model is not None else []
        unmarked = all(getattr(layer, "supports_jit", True) for layer in layers)
        return self.config.compile == "xla" or (self.config.compile == "auto" and unmarked)
