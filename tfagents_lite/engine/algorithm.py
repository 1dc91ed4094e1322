"""The interface that an algorithm implements, and the helpers that it builds with."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

from tfagents_lite.core import config as common
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import keras, tf
from tfagents_lite.core.types import Array, Decision, Key, Presets, Step, Tensor, Unroll, Variable
from tfagents_lite.engine.parts import Parts
from tfagents_lite.optimizers.optimizer import Optimizer
from tfagents_lite.replay import ReplayBuffer
from tfagents_lite.serving import distributions

T = TypeVar("T")


class Algorithm(abc.ABC):
    """The part of `Agent` that an algorithm's author implements and calls."""

    Config: ClassVar[type[common.Config]] = common.Config
    """The dataclass that declares the agent's options, which are its keywords and its flags."""
    presets: ClassVar[Presets] = {}
    """Option values by kind of observation ("vector", "grid", "image", "atari"), for "continuous"
    actions, for "recurrent" runs, by env id, or by a name for `preset=`."""
    search_space: ClassVar[dict[str, Any]] = {
        "learning_rate": {"low": 1e-4, "high": 3e-3, "log": True},
        "gamma": [0.9, 0.95, 0.98, 0.99, 0.995],
    }
    """What a sweep searches if it is given no ranges, in the form of its `search` option."""
    action_kinds: ClassVar[tuple[str, ...]] = ("Discrete", "MultiDiscrete", "MultiBinary", "Box")
    """The kinds of action space that the agent supports. "Tuple" and "Dict" may be added."""
    needs_bounds: ClassVar[bool] = False
    """Whether a Box of actions must be bounded."""
    reads_pictures: ClassVar[bool] = True
    """False if every entry of the observation must be a vector or a category."""
    reads_sets: ClassVar[bool] = True
    """False if no entry of the observation may be a set of rows or a graph."""
    has_policy: ClassVar[bool] = True
    """False for a model that only collects data, and has nothing to evaluate."""
    general_purpose: ClassVar[bool] = True
    """False for an agent that serves a single application, and is never suggested for an env."""
    reads_rewards: ClassVar[bool] = True
    """False for an offline agent that can learn from a dataset without rewards."""
    continued_by: ClassVar[tuple[str, ...]] = ()
    """For an offline agent, the online agents whose `init_from` can take its weights."""
    acts_in_xla: ClassVar[bool] = True
    """False if acting is mostly large convolutions, which a CPU runs faster without XLA."""
    learns_in_xla: ClassVar[bool] = True
    """False if `learn` has shapes that depend on its data, which XLA cannot compile."""
    state_size: int = 0
    """The width of the recurrent state. Set it in `build_policy`."""

    @property
    def config(self) -> common.Config:
        """The options, with presets applied."""
        return self._parts.config

    def _attach(self, parts: Parts) -> None:
        self._parts = parts
        self.spaces, self.num_envs = parts.spaces, parts.num_envs
        self.clock, self.metrics, self.replicas = parts.clock, parts.metrics, parts.replicas
        if not parts.spaces.players:  # Each policy in a game has its own.
            self.inputs, self.rewards = parts.normalizers.inputs, parts.normalizers.rewards

    @abc.abstractmethod
    def build_policy(self) -> None:
        """Makes what `policy` needs, with `add_network`, `add_model` and `add_weight`."""

    @abc.abstractmethod
    def build_learner(self) -> None:
        """Makes what only training needs: optimizers, targets and replay. An export skips it."""

    @abc.abstractmethod
    def policy(self, step: Step, state: Tensor, key: Key | None) -> Decision:
        """Chooses actions for evaluation, `predict` and the export.

        Args:
            step: [B]. In an export B is unknown; `ops.shape_of` gives it.
            state: [B, state_size]
            key: None for the greedy action, and else a key to sample with.

        Returns:
            The actions, the export's other outputs, and the next state.
        """

    def explore(self, step: Step, state: Tensor, key: Key) -> Decision:
        """Chooses actions in training. By default it samples from `policy`.

        Args:
            step: [B]
            state: [B, state_size]
            key: For random draws.

        Returns:
            The actions, what `learn` finds in `unroll.outputs`, and the next state.
        """
        return self.policy(step, state, key)

    @abc.abstractmethod
    def learn(self, unroll: Unroll, key: Key) -> None:
        """Learns from the latest steps.

        Args:
            unroll: `unroll_length` transitions of each env.
            key: For random draws.
        """

    def summaries(self, step: Step, state: Tensor) -> dict[str, Any]:
        """Returns pictures for TensorBoard. The method is called eagerly, at most once a minute.

        Args:
            step: [B], the envs' current step.
            state: [B, state_size]

        Returns:
            Images [H, W, 3] in [0, 1], by name.
        """
        return {}

    def signatures(self) -> dict[str, tuple[Callable[..., Any], dict[str, Any]]]:
        """Returns extra functions for the export.

        Returns:
            By name, a function of named tensors and the `tf.TensorSpec` of each.
        """
        return {}

    def _imitating(self) -> list[Any]:
        """Returns the models that are trained to imitate a baseline."""
        return [model for optimizer in self._parts.optimizers for model in optimizer.models]

    def _policy_distribution(self, step: Step, state: Tensor) -> Any:
        """Returns the policy at a step [B] as one of TensorFlow Probability's distributions."""
        decision = self.policy(step, state, None)
        if (chances := decision.outputs.get("probabilities")) is None or len(chances.shape) > 2:
            return distributions.certain(self.spaces.actions, decision.action)
        return distributions.from_parameters(self.spaces.actions, tf.math.log(chances))

    def _extras(self, data: Any) -> dict[str, Array]:
        """Returns float arrays [N, width], by name, to store with the steps of a dataset."""
        return {}

    def _widen_exploration(self) -> None:
        """Makes the policy more random, if it should be, once rewards have proved rare."""
        return

    def _complaint(self) -> str | None:
        """Returns a warning if the agent's own check of its learning finds a fault."""
        return None

    def _final_metrics(self, job: Any) -> dict[str, float]:
        """Returns the metrics that are logged once, at the end of training."""
        return {}

    @functools.cached_property
    def _shared_encoder(self) -> Any:
        """The encoder of pictures that every network reads, if the options ask for one."""
        from tfagents_lite.networks.shared_encoder import SharedEncoder

        inputs = self._parts.normalizers.inputs
        has_pictures = any(field.kind == "image" for field in inputs.fields)
        if not (self.config.encoder_size and has_pictures) or self._parts.torsos:
            return None
        with self.replicas.scope():
            encoder = SharedEncoder(inputs, self.config)
        self.add_model("encoder", lambda: encoder.model)
        return encoder

    def add_network(
        self,
        name: str,
        heads: Mapping[str, tuple[int, float]],
        *,
        takes_action: bool = False,
        image_torso: str = "nature",
    ) -> Any:
        """Makes a network: the user's torso or the one that suits the env, any LSTM, and heads.

        Args:
            name: The network's name in checkpoints.
            heads: For each linear output, its size and the gain of its initial weights. With
                `choose`, a head that has a whole number of outputs for each action scores the rows
                one by one, unless it is named "value".
            takes_action: Whether an action is also an input, as in a Q network for Box actions.
            image_torso: The torso that `torso="auto"` chooses for images.

        Returns:
            A `tfagents_lite.networks.Network`.
        """
        from tfagents_lite.networks.network import Network

        parts = self._parts
        given = self.spaces, parts.normalizers, self.config, parts.torsos, heads
        encoder = self._shared_encoder
        with self.replicas.scope():
            network = Network(name, *given, image_torso, takes_action, encoder)
        parts.store.add(f"weights/{name}", network.named_variables())
        parts.layers.append(network)
        parts.resolved.update(network.torso.resolved)
        return network

    def add_model(self, name: str, build: Callable[[], T]) -> T:
        """Makes any other Keras layer or model.

        Args:
            name: The model's name in checkpoints.
            build: A function that returns the model, with its weights built.

        Returns:
            What `build` returned.
        """
        with self.replicas.scope():
            model: Any = build()
        variables = model.variables  # For our running statistics, this is a dict by name.
        if isinstance(model, keras.layers.Layer):
            if not model.built:
                raise UsageError(f"The model {name} has no weights yet. Give it a keras.Input.")
            variables = {str(i): variable.value for i, variable in enumerate(variables)}
            self._parts.layers.append(model)
        self._parts.store.add(f"weights/{name}", variables)
        return model

    def add_weight(self, name: str, initial: Tensor) -> Variable:
        """Makes a trainable variable outside any network.

        Args:
            name: The variable's name in checkpoints.
            initial: The initial value.

        Returns:
            A `tf.Variable`.
        """
        with self.replicas.scope():
            variable = tf.Variable(initial)
        self._parts.store.add("weights", {name: variable})
        return variable

    def add_variable(self, name: str, initial: Tensor) -> Variable:
        """Makes state that is saved but neither trained nor exported, such as exploration noise.

        Args:
            name: The variable's name in checkpoints.
            initial: The initial value.

        Returns:
            A `tf.Variable`. Each actor and worker has its own.
        """
        return self._parts.add_variable(name, initial)

    def chosen_distributions(self, reparameterized: bool = False) -> Any:
        """Builds the policy distributions that the `distribution` option names.

        Args:
            reparameterized: Whether gradients must flow through samples.

        Returns:
            A function from a head's outputs, of which it takes `size`, to an object with the
            methods of `Distribution`. It is None if the option is left at its default.
        """
        return self._parts.family(reparameterized)

    def follow_rewards(self) -> Variable:
        """Adds a flag that says whether the env has yet given anything to learn from.

        Returns:
            A variable that is 0 until an episode terminates or its rewards differ, and then 1.
        """
        return self._parts.follow_rewards()

    def add_optimizer(
        self, trained: Sequence[Any], name: str = "main", learning_rate: float | None = None
    ) -> Optimizer:
        """Makes an optimizer as the options say. The first one's steps count as `updates`.

        Args:
            trained: Networks, models and weights that were made by the other `add_` methods.
            name: The optimizer's name in checkpoints and metrics. A second optimizer needs one.
            learning_rate: Overrides the `learning_rate` option.

        Returns:
            An object whose `minimize(loss, batch)` takes one gradient step on `loss(batch)`, which
            returns a `Loss`. Each tensor in `batch` is a scalar or [T, B, ...].
        """
        parts = self._parts
        optimizer = parts.optimizer_factory.build(trained, name, learning_rate, parts)
        parts.optimizers.append(optimizer)
        return optimizer

    def add_replay(self, window: int, extras: Mapping[str, int] | None = None) -> ReplayBuffer:
        """Makes the agent's one replay buffer. Its Config must extend `replay.ReplayConfig`.

        Args:
            window: The most consecutive steps that will be read.
            extras: The width of each float vector that is kept beside a step.

        Returns:
            A `tfagents_lite.replay.ReplayBuffer`.
        """
        config, parts = self.config, self._parts
        if not isinstance(config, common.ReplayConfig):
            raise UsageError(
                "To have a replay, let Config extend tfagents_lite.replay.ReplayConfig."
            )
        if parts.replay or (
            isinstance(config, common.MultiAgentConfig) and config.players != "auto"
        ):
            raise UsageError(
                "An agent can have one replay, and none in a game for several players."
            )
        parts.replay = ReplayBuffer.sized(
            config, self.spaces, window, extras or {}, self.replicas.here
        )
        return parts.replay

    def shared(self, name: str, build: Callable[[], T]) -> T:
        """Makes something once for all asynchronous actors, which otherwise each build their own.

        Args:
            name: A key that is unique among the shared objects.
            build: A function that makes the object. Only the first actor calls it.

        Returns:
            What `build` returned.
        """
        return self._parts.shared(f"own/{name}", build)

    def resolve_option(self, name: str, value: Any) -> None:
        """Records in `config.json` the value chosen for an option that was left at auto.

        Args:
            name: The option's name.
            value: The chosen value, which a resumed run will use.
        """
        self._parts.resolved[name] = value

    def mean_weights(self, valid: Tensor) -> Tensor:
        """Weights that turn a sum into the mean over the valid rows of all replicas.

        Args:
            valid: Booleans, such as `unroll.valid`.

        Returns:
            Floats of the same shape. Compute them outside the loss, and pass them in the batch.
        """
        return self.replicas.mean_weights(valid)
