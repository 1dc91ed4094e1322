"""What an agent is built from. Whatever it makes through here is saved and resumed with the run."""

from __future__ import annotations

import copy
import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from tfagents_lite.core.config import Config, ReplayConfig
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.imports import import_object
from tfagents_lite.core.lazy import keras, tf
from tfagents_lite.core.metrics import Metrics
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.core.types import Step, Tensor, Unroll, Variable
from tfagents_lite.distribute.replicas import Replicas
from tfagents_lite.networks.inputs import Inputs
from tfagents_lite.networks.rewards import Rewards
from tfagents_lite.ops.control import fuse, take
from tfagents_lite.optimizers.optimizer import Optimizer, Rule
from tfagents_lite.replay.buffer import Ring

if TYPE_CHECKING:
    from tfagents_lite.networks.network import Network

T = TypeVar("T")


def _check_keras() -> None:
    """Keras's global settings would change our networks, and a run would not record them."""
    found = {
        "backend": (keras.config.backend(), "tensorflow"),
        "image_data_format": (keras.config.image_data_format(), "channels_last"),
        "floatx": (keras.config.floatx(), "float32"),
        "dtype policy": (keras.config.dtype_policy().name, "float32"),
    }
    for name, (value, needed) in found.items():
        if value != needed:
            raise UsageError(
                f"Keras's {name} is {value}, and must be {needed}. Change it in your program, in "
                "KERAS_BACKEND or in ~/.keras/keras.json."
            )


class Behaviour(Protocol):
    """Another run's policy."""

    state_size: int

    def __call__(self, step: Step, state: Tensor, seed: Tensor) -> tuple[Tensor, Tensor]:
        """An exploring action in the env's units, and the next state."""


class Context:
    """One per agent. Asynchronous actors each have their own, made by `for_actor`.

    `variables` is keyed by checkpoint name. `weights/...` and `optimizer/...` are the same on every
    worker; `local/...` and `replay/...` are one actor's own.

    Args:
        custom_torso: Stands in for `--network` when the user passed a Python function.
    """

    def __init__(
        self,
        config: Config,
        spaces: Spaces,
        replicas: Replicas | None = None,
        custom_torso: Callable[..., Any] | None = None,
        first: Context | None = None,
    ) -> None:
        self.config, self.spaces, self.replicas = config, spaces, replicas or Replicas()
        self.actors: int = getattr(config, "actors", 1)
        self.num_envs = math.ceil(config.num_envs / self.actors)
        self.metrics = Metrics()
        self.variables: dict[str, Variable] = {}
        self.optimizers: list[Optimizer] = []
        self.ring: Ring | None = None
        self.resolved: dict[str, Any] = {}  # What options left at auto came to.
        self.behaviour: Behaviour | None = None  # For an agent with `--policy`.
        self._custom_torso, self._player = custom_torso, ""
        self._shared: dict[str, Any] = first._shared if first else {}
        if first is None:
            _check_keras()
            keras.utils.set_random_seed(config.seed % 2**32)
        self.steps = self.shared("steps", lambda: tf.Variable(0, dtype=tf.int64, trainable=False))
        self._add_normalizers()

    def _add_normalizers(self) -> None:
        config, whole_game = self.config, bool(self.spaces.players)  # Its players have their own.
        if whole_game:
            config = dataclasses.replace(
                config, normalize_observations=False, center_images=False, normalize_returns=False
            )
        with self.replicas.scope():
            self.inputs = self.shared(
                "inputs",
                lambda: Inputs(self.spaces, config.normalize_observations, config.center_images),
            )
            self.rewards = self.shared("rewards", lambda: Rewards(config))
        self.keep("weights/inputs", self.inputs.variables)
        self.keep("weights/rewards", self.rewards.variables)
        self._discounted = (
            None if whole_game else self.variable("discounted_return", tf.zeros([self.num_envs]))
        )

    def for_actor(self) -> Context:
        return Context(self.config, self.spaces, self.replicas, self._custom_torso, first=self)

    def for_players(self, name: str, spaces: Spaces, count: int) -> Context:
        """For one policy in a game. What is made there is recorded here, under `name`."""
        own = copy.copy(self)
        own.spaces, own.num_envs = spaces, self.num_envs * count
        own._player, own._shared = name, {}
        own.metrics = self.metrics.labelled(name)
        own._add_normalizers()
        return own

    def policy_variables(self) -> dict[str, Variable]:
        """Call it once the policy is built, and before the agent is."""
        return {k: v for k, v in self.variables.items() if k.startswith("weights/")}

    def shared(self, name: str, build: Callable[[], T]) -> T:
        """The one object of this name that all asynchronous actors use."""
        if name not in self._shared:
            self._shared[name] = build()
        return self._shared[name]

    def keep(self, prefix: str, variables: Mapping[str, Variable]) -> None:
        if self._player:
            kind, slash, rest = prefix.partition("/")
            prefix = f"{kind}/{self._player}{slash}{rest}"
        self.variables |= {f"{prefix}/{name}": variable for name, variable in variables.items()}

    def variable(self, name: str, initial: Tensor) -> Variable:
        """State of this actor's own, such as its exploration noise."""
        variable = tf.Variable(initial, trainable=False)
        self.keep("local", {name: variable})
        return variable

    def weight(self, name: str, initial: Tensor) -> Variable:
        """A trainable variable outside any network."""
        with self.replicas.scope():
            variable = tf.Variable(initial)
        self.keep("weights", {name: variable})
        return variable

    def model(self, name: str, build: Callable[[], Any]) -> Any:
        """A Keras model, which `build` must return with its weights made."""
        with self.replicas.scope():
            model = build()
        self.keep(f"weights/{name}", {str(i): v.value for i, v in enumerate(model.variables)})
        return model

    def network(self, name: str, heads: Mapping[str, tuple[int, float]], **more: Any) -> Network:
        """A `Network` with the torso and core that the options ask for."""
        from tfagents_lite.networks.network import Network

        custom = self._custom_torso
        if custom is None and self.config.network.startswith("<"):
            raise UsageError(
                f"This run's network was the Python function {self.config.network}. "
                "Pass it again as network=."
            )
        if custom is None and self.config.network:
            custom = import_object(self.config.network, "network")
        with self.replicas.scope():
            network = Network(self.spaces, self.inputs, self.config, custom, heads, **more)
        self.keep(f"weights/{name}", network.named_variables())
        self.resolved |= dict(network.torso.resolved)
        return network

    def optimizer(
        self, parts: Sequence[Any], label: str = "", rate: float | None = None
    ) -> Optimizer:
        """An optimizer for models and weights. The first one's steps count as the run's updates."""
        variables: list[Variable] = []
        for part in parts:
            layer = isinstance(part, keras.layers.Layer)
            variables += [w.value for w in part.trainable_weights] if layer else [part]
        name = f"optimizer/{label or 'main'}"
        if self.actors > 1:  # Each actor trains a local copy of the shared weights.
            weights = self.shared(f"{name}/weights", lambda: [tf.Variable(v) for v in variables])
            self.keep(f"{name}/weights", {str(i): weight for i, weight in enumerate(weights)})
        else:
            weights = [self.replicas.copies(variable)[0] for variable in variables]
        rule = self.shared(name, lambda: Rule(weights, self.config))
        self.keep(name, rule.variables)
        start = self.config.learning_rate if rate is None else rate
        optimizer = Optimizer(
            variables,
            rule,
            lambda: self.annealed(start, self.config.anneal_learning_rate),
            self.replicas,
            self.metrics,
            f"{label}_" if label else "",
            self.xla_gradients,
        )
        self.optimizers.append(optimizer)
        return optimizer

    def replay(self, window: int, extras: Mapping[str, int] | None = None) -> Ring:
        """The agent's replay, from which it will read up to `window` consecutive steps."""
        config = self.config
        assert isinstance(config, ReplayConfig)
        envs = self.num_envs * self.actors
        rows = math.ceil(config.replay_capacity / envs)
        needed = window + config.unroll_length + 2 * (self.spaces.frame_stack - 1)
        if rows < needed:
            raise UsageError(
                f"--replay_capacity={config.replay_capacity} is too small for {envs} envs and "
                f"these sequence lengths. It must be at least {needed * envs}."
            )
        sharers = self.actors * self.replicas.here
        self.ring = Ring(self.spaces, rows, self.num_envs, extras or {}, sharers)
        self._warmup_rows = max(math.ceil(config.warmup_steps / envs), window + self.ring.history)
        return self.ring

    def learn(self, unroll: Unroll, use: Callable[[], None]) -> None:
        """Calls `use`, and lets the normalizers follow `unroll`."""
        total, alone = self.replicas.total, self.replicas.strategy is None
        if self.rewards.variables:
            fuse(lambda: self.rewards.update(unroll, self._discounted, total), alone)
        use()
        if self.inputs.variables:  # Afterwards, since learning must see what the policy saw.
            seen = take(unroll.steps.observation, slice(1, None))
            fuse(lambda: self.inputs.update(seen, total), alone)

    def warmed_up(self) -> Tensor:
        """Whether replay holds enough to learn from. Workers write in step, so they agree."""
        assert self.ring is not None
        return self.ring.written >= self._warmup_rows

    @property
    def updates(self) -> Variable:
        return self.optimizers[0].rule.count

    @property
    def xla_gradients(self) -> bool:
        """On a CPU, oneDNN differentiates convolutions about twice as fast as XLA does."""
        convolutional = any(
            len(v.shape) > 2 for name, v in self.variables.items() if name.startswith("weights/")
        )
        gpu = bool(tf.config.list_logical_devices("GPU"))
        return self.config.compile == "xla" or gpu or not convolutional

    def progress(self) -> Tensor:
        """The fraction of the run that is done."""
        return tf.minimum(tf.cast(self.steps, tf.float32) / max(self.config.total_steps, 1), 1.0)

    def annealed(self, start: float, anneal: bool) -> Tensor:
        return start * (1.0 - self.progress()) if anneal else tf.constant(start)

    def mean_weights(self, valid: Tensor) -> Tensor:
        """Weights that turn a sum over all replicas into the mean over valid rows, or 0 if none."""
        valid = tf.cast(valid, tf.float32)
        return valid / tf.maximum(self.replicas.total(tf.reduce_sum(valid)), 1.0)

    def blend(self, target: Any, source: Any, rate: float) -> None:
        """Moves one model's weights towards another's. A rate of 1 copies them."""

        def move() -> None:
            for old, new in zip(target.weights, source.weights, strict=True):
                old, new = old.value, tf.convert_to_tensor(new.value)
                exact = rate == 1 or not new.dtype.is_floating
                old.assign(new if exact else old + rate * (new - old))

        fuse(move, self.replicas.local == 1)
