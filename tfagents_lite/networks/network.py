"""The network architecture that all agents use: a torso, an optional LSTM and linear heads."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfagents_lite.core.config import Config
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import keras, tf
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.core.types import Array, Key, Step, Tensor, Variable
from tfagents_lite.networks.custom import TorsoSource
from tfagents_lite.networks.dense import Dense
from tfagents_lite.networks.lstm import LSTM
from tfagents_lite.networks.normalizers import Normalizers
from tfagents_lite.networks.sets import RowContext, merged
from tfagents_lite.networks.shared_encoder import SharedEncoder
from tfagents_lite.networks.torsos import Torso
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import take


class Network(keras.Model):
    """Maps steps [T, B] and a state [B, S] to outputs [T, B, size] and the next state.

    Acting is an unroll of length one, and without an LSTM the state is empty. The LSTM follows the
    dense layers, unless the options put it first or the dense layers take an action as input, which
    the LSTM must not remember.

    `Agent.add_network` makes one. Calling it returns each head's output by name, with the
    `features` that the heads read, and then the state. With `choose`, `rows` has those of each row.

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
        normalizers: Normalizers,
        config: Config,
        custom: TorsoSource | None,
        heads: Mapping[str, tuple[int, float]],
        image_torso: str,
        takes_action: bool,
        encoder: SharedEncoder | None = None,
    ) -> None:
        super().__init__(name=name.replace("/", "_"))
        if taken := heads.keys() & {"torso", "lstm", "features", "rows"}:
            raise UsageError(f"A network has its own {taken.pop()}. Give the head another name.")
        self._inputs, self._rewards = encoder or normalizers.inputs, normalizers.rewards
        self._actions = spaces.actions
        self._chooses = bool(spaces.chosen)
        action_width = self._coded_action(self._actions.zeros(1)).shape[-1]
        self._takes_action, units = takes_action, config.lstm_units
        self._lstm_first = bool(units) and (takes_action or config.lstm_first)
        extra = (action_width if takes_action else 0) + (units if self._lstm_first else 0)
        usual = {"image": image_torso, "grid": "board" if spaces.seats else "grid"}
        seen, batch_norm = self._inputs, takes_action and config.critics_batch_norm
        given = seen.fields, seen.blank(), config, usual, custom, extra, batch_norm
        self.torso = Torso(*given, after_encoder=bool(encoder))
        self.width, self.lstm, self.state_size = self.torso.width, None, 2 * units
        if self._lstm_first:
            self.lstm = LSTM(units, self.torso.encoded_width + action_width + 1)
        elif units:
            self.lstm, self.width = LSTM(units, self.width + action_width + 1), units
        count = self._actions.sizes[0] if spaces.chosen else 0
        self._by_row = tuple(
            k for k, (n, _) in heads.items() if count and k != "value" and n % count == 0
        )
        self.rows = None
        if spaces.chosen and self._by_row:
            self.rows = RowContext(config, spaces.chosen, self.torso.row_width, self.width)
        self.heads = [
            Dense(config, config.row_size, size // count, gain, name=name)
            if name in self._by_row
            else Dense(config, self.width, size, gain, name=name)
            for name, (size, gain) in heads.items()
        ]
        self.built = True

    @property
    def whole_heads(self) -> list[Dense]:
        """The heads that read the features of the whole observation, and not those of a row."""
        return [head for head in self.heads if head.name not in self._by_row]

    def _coded_action(self, action: Tensor) -> Tensor:
        """Encodes the last action. The number of a chosen row says nothing, so its code is 0."""
        if self._chooses:
            return tf.zeros_like(action, tf.float32)[..., None]
        return self._actions.encode(action)

    @property
    def losses(self) -> list[Tensor]:
        """The regularization losses of a user's torso."""
        return self.torso.losses

    @property
    def output_shape(self) -> str:
        """The name and size of each head, for Keras's `summary`."""
        return ", ".join(f"{head.name} {head.units}" for head in self.heads)

    def named_variables(self) -> dict[str, Variable]:
        """Returns the variables by checkpoint name. Keras's names vary by process and version."""
        parts: list[Any] = [x for x in (self.torso, self.lstm, self.rows, *self.heads) if x]
        return {f"{part.name}/{i}": v.value for part in parts for i, v in enumerate(part.variables)}

    def rows_that_read(self, chosen: Mapping[str, Array]) -> list[tuple[Variable, Array]]:
        """Returns the kernels that read the observation directly, each with a mark per row.

        `chosen` gives marks to some entries of some fields. A kernel's row has the mark of the
        entry that it reads, or 0.
        """
        columns, hidden = self.torso.columns_of(chosen), list(self.torso.hidden)
        layers = hidden[:1] or ([] if self.lstm and not self._lstm_first else self.whole_heads)
        kernels = [x.kernel for layer in layers for x in (layer.linear, layer.sigma) if x]
        if self.lstm and (self._lstm_first or not hidden):
            kernels.append(self.lstm.kernel)
        rows = (np.pad(columns, (0, kernel.shape[0] - len(columns))) for kernel in kernels)
        return [(k.value, r) for k, r in zip(kernels, rows, strict=True) if columns.any()]

    def forget_unvaried_inputs(self) -> None:
        """Zeroes the weights of inputs that have never varied, which are still untrained.

        No output changes now, and none will when those inputs start to vary.
        """
        for kernel, rows in self.rows_that_read(self._inputs.never_varied()):
            kernel.assign(np.where(rows[:, None] > 0, np.float32(0), kernel.numpy()))

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        # Keras would search and convert the nested arguments at every trace, to no purpose.
        return self.call(*arguments, **keywords)

    def call(
        self,
        steps: Step,
        state: Tensor,
        action: Tensor = None,
        training: bool = False,
        *,
        at: Tensor = None,
        key: Key | None = None,
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Runs the network.

        Args:
            steps: [T, B]
            state: [B, S], the recurrent state before the first step.
            action: [T, B, A], for a network that takes one.
            training: Whether dropout and batch normalization are on.
            at: [N, B]. A recurrent network reads all the steps, and gives outputs for these
                times only. `action` is then [N, B, A].
            key: Draws the noise of noisy layers, which have none without it.

        Returns:
            The outputs by name, and the state after the last step.
        """
        length = steps.first.shape[0] if at is None else at.shape[0]
        layer_keys = [
            None if key is None else keys.fold_in(key, i) for i in range(1 + len(self.heads))
        ]
        x, rows = self.torso.encode_with_rows(coded := self._inputs(steps.observation), training)
        extra = [] if action is None else [_rows(action)]
        if self._lstm_first:
            memory, state = self._run_lstm(tf.cast(x, tf.float32), steps, state)
            x, extra = _rows_at(x, steps, at), [_rows_at(memory, steps, at), *extra]
        x = self.torso.dense(x, tf.concat(extra, -1) if extra else None, layer_keys[0], training)
        if self.lstm and not self._lstm_first:
            memory, state = self._run_lstm(x, steps, state)
            x = _rows_at(memory, steps, at)
        outputs, mixed = {}, self.rows.mix(rows, x) if self.rows else None
        for head, own in zip(self.heads, layer_keys[1:], strict=True):
            if self.rows and head.name in self._by_row:
                outputs[head.name] = self.rows.spread(head(merged(mixed), own), rows, coded)
            else:
                outputs[head.name] = head(x, own)
        outputs = {k: _by_time(y, length) for k, y in (outputs | {"features": x}).items()}
        if mixed is not None:
            outputs["rows"] = tf.reshape(mixed, [length, -1, *keys.shape_of(mixed)[1:]])
        return outputs, state

    def hidden_units(self, steps: Step) -> Tensor:
        """Returns the last dense layer's output [B, units] for steps [B], from a zero state."""
        x = self.torso.encode(self._inputs(steps.observation))
        extra = [self._actions.encode(steps.action)] if self._takes_action else []
        if self._lstm_first:
            blank = tf.zeros([x.shape[0], self.state_size])
            extra.insert(0, self._run_lstm(tf.cast(x, tf.float32), take(steps, None), blank)[0])
        return self.torso.dense(x, tf.concat(extra, -1) if extra else None)

    def _run_lstm(self, x: Tensor, steps: Step, state: Tensor) -> tuple[Tensor, Tensor]:
        """Runs the LSTM on `x` and the last action and reward, both zero at an episode's start."""
        assert self.lstm is not None
        x, first = _by_time(x, steps.first.shape[0]), steps.first[..., None]
        no_action = self._coded_action(tf.zeros_like(steps.action))
        action = tf.where(first, no_action, self._coded_action(steps.action))
        reward = tf.where(first, 0.0, self._rewards.as_input(steps.reward)[..., None])
        history = tf.concat([action, reward], -1)
        memory, state = self.lstm(tf.concat([x, history], -1), steps.first, state)
        return _rows(memory), state


def _rows(x: Tensor) -> Tensor:
    return tf.reshape(x, [-1, x.shape[-1]])


def _by_time(x: Tensor, length: int) -> Tensor:
    return tf.reshape(x, [length, -1, keys.shape_of(x)[-1]])


def _rows_at(rows: Tensor, steps: Step, at: Tensor) -> Tensor:
    """Selects the rows at times `at`, by a one-hot product that keeps the gradient dense."""
    if at is None:
        return rows
    length = steps.first.shape[0]
    chosen = tf.one_hot(at, length, dtype=rows.dtype)
    return _rows(tf.einsum("nbt,tbf->nbf", chosen, _by_time(rows, length)))
