"""The one shape of network: a torso, an optional LSTM and linear heads."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tfagents_lite.core.config import Config
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import keras, tf
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.core.types import Step, Tensor, Variable
from tfagents_lite.networks.custom import TorsoSource
from tfagents_lite.networks.inputs import ObservationEncoder
from tfagents_lite.networks.lstm import LSTM
from tfagents_lite.networks.torsos import Torso, initializers


class Network(keras.Model):
    """Maps steps [T, B] and a state [B, S] to outputs [T, B, size] and the next state.

    Acting is an unroll of length one, and without an LSTM the state is empty.

    `Agent.add_network` makes one. Calling it returns each head's output by name, with the
    `features` that the heads read, and then the state.

    Example:
        >>> network = tl.agents.DQN("CartPole-v1").network
        >>> no = tf.constant([[False]])
        >>> steps = tl.Step({"observation": tf.zeros([1, 1, 4])}, tf.zeros([1, 1]), ~no, no, no)
        >>> outputs, state = network(steps, None)
        >>> outputs["q"].shape.as_list()
        [1, 1, 2]
    """

    def __init__(
        self,
        name: str,
        spaces: Spaces,
        inputs: ObservationEncoder,
        config: Config,
        custom: TorsoSource | None,
        heads: Mapping[str, tuple[int, float]],
        image_torso: str,
        takes_action: bool,
    ) -> None:
        super().__init__(name=name.replace("/", "_"))
        if taken := heads.keys() & {"torso", "lstm", "features"}:
            raise UsageError(f"A network has its own {taken.pop()}. Give the head another name.")
        self._inputs, self._actions = inputs, spaces.actions
        shapes = {name: tuple(x.shape[1:]) for name, x in inputs(spaces.zeros(1)).items()}
        action_width = self._actions.encode(self._actions.zeros(1)).shape[-1]
        extra = action_width if takes_action else 0
        usual = {"image": image_torso, "grid": "board" if spaces.seats else "grid"}
        self.torso = Torso(inputs.fields, shapes, config, usual, custom, extra)
        self.width, self.lstm, self.state_size = self.torso.width, None, 0
        if config.lstm_units:
            self.lstm = LSTM(config.lstm_units, self.width + action_width + 1)
            self.width, self.state_size = self.lstm.units, 2 * self.lstm.units
        self.heads = [
            keras.layers.Dense(size, name=name, **initializers(config, self.width, gain))
            for name, (size, gain) in heads.items()
        ]
        for head in self.heads:
            head.build((None, self.width))
        self.built = True

    @property
    def losses(self) -> list[Tensor]:
        """Those of the regularizers in a user's torso."""
        return self.torso.losses

    @property
    def output_shape(self) -> str:
        """For Keras's `summary`."""
        return ", ".join(f"{head.name} {head.units}" for head in self.heads)

    def named_variables(self) -> dict[str, Variable]:
        """Names for checkpoints. Keras's own change from one process or version to the next."""
        parts: list[Any] = [self.torso, *([self.lstm] if self.lstm else []), *self.heads]
        return {f"{part.name}/{i}": v.value for part in parts for i, v in enumerate(part.variables)}

    def __call__(
        self, steps: Step, state: Tensor, action: Tensor = None, training: bool = False
    ) -> Any:
        # Keras would search and convert the nested arguments at every trace, to no purpose.
        return self.call(steps, state, action, training)

    def call(
        self, steps: Step, state: Tensor, action: Tensor = None, training: bool = False
    ) -> tuple[dict[str, Tensor], Tensor]:
        length = steps.first.shape[0]

        def by_time(x: Tensor) -> Tensor:
            return tf.reshape(x, [length, -1, x.shape[-1]])

        extra = None if action is None else tf.reshape(action, [-1, action.shape[-1]])
        x = self.torso.call(self._inputs(steps.observation), extra, training)
        if self.lstm:
            x, state = self.lstm(
                tf.concat([by_time(x), self._history(steps)], -1), steps.first, state
            )
            x = tf.reshape(x, [-1, self.width])
        outputs = {head.name: by_time(head(x)) for head in self.heads}
        return outputs | {"features": by_time(x)}, state

    def _history(self, steps: Step) -> Tensor:
        """The last action and the clipped last reward. An episode starts with zero for both."""
        first = steps.first[..., None]
        action = tf.where(
            first,
            self._actions.encode(tf.zeros_like(steps.action)),
            self._actions.encode(steps.action),
        )
        reward = tf.where(first, 0.0, tf.clip_by_value(steps.reward, -1.0, 1.0)[..., None])
        return tf.concat([action, reward], -1)
