"""The data that moves through a run, and the protocols of the parts that handle it.

Data is time-major, `[T, B, ...]`. An episode's last observation stays in the stream and the reset
comes on the next step. The transition between those two is the *joining row*: no loss may use it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Protocol, TypeAlias

from tfagents_lite.core.lazy import tf

Tensor: TypeAlias = Any
Variable: TypeAlias = Any
Array: TypeAlias = Any
Key: TypeAlias = Any  # A scalar uint64; see `ops.keys`.


class Step(NamedTuple):
    """What a batch of envs shows after one move."""

    observation: dict[str, Tensor]  # Keyed by the export's input names.
    reward: Tensor  # Paid on arriving here.
    first: Tensor  # An episode starts here.
    last: Tensor  # An episode ends here, so the next action is ignored.
    terminal: Tensor  # Nothing is bootstrapped from here. False at a time limit.
    action: Tensor = ()  # The action that led here, in the agent's units. The loop fills it in.

    def packed(self) -> Packed:
        return Packed(self.observation, tf.stack([tf.cast(x, tf.float32) for x in self[1:5]], -2))


class Packed(NamedTuple):
    """A `Step` in as few tensors as can be, since each costs time on every turn of a loop."""

    observation: dict[str, Tensor]
    signals: Tensor  # [..., 4, B]: reward, first, last and terminal.

    def unpacked(self, action: Tensor = ()) -> Step:
        reward, first, last, terminal = tf.unstack(self.signals, axis=-2)
        return Step(self.observation, reward, first > 0, last > 0, terminal > 0, action)


class Decision(NamedTuple):
    """A policy's answer to a `Step`."""

    action: Tensor
    outputs: dict[str, Tensor]
    state: Tensor  # [B, S]; S is 0 for a feed-forward network.


class Unroll(NamedTuple):
    """T transitions of B envs."""

    steps: Step  # [T + 1, B]
    outputs: dict[str, Tensor]  # [T, B], from `Agent.act` on `steps[:-1]`.
    states: Tensor  # [T + 1, B, S], the recurrent state on entering each step.

    @property
    def valid(self) -> Tensor:
        """[T, B], false on joining rows."""
        return ~self.steps.last[:-1]


class Resumable(Protocol):
    """State that is saved as arrays rather than as variables."""

    def snapshot(self) -> Iterator[tuple[str, Array]]: ...

    def restore(self, arrays: Mapping[str, Array]) -> None: ...


class Env(Protocol):
    """A batch of environments. `step` is a TensorFlow function; the rest is called from Python."""

    compiled: bool
    variables: dict[str, Variable]

    def reset(self, seed: int) -> Step: ...

    def step(self, action: Tensor) -> Step: ...

    def packed_step(self, action: Tensor) -> Packed: ...

    def render(self) -> Array | None:
        """An RGB picture of the first env."""

    def drain_info(self) -> dict[str, float]:
        """Means of the numbers seen in `info` since the last call."""

    def close(self) -> None: ...


class Policy(Protocol):
    """What is evaluated and exported. Built as `Policy(config, context)`.

    It may also have `signatures()`: more functions to export, with their inputs' specs, by name.
    """

    state_size: int

    def __call__(self, step: Step, state: Tensor, key: Key | None) -> Decision:
        """Acts greedily without a key and explores with one. The outputs are the export's."""


class Agent(Protocol):
    """What trains a policy. Built as `Agent(config, context, policy)`.

    It may also have `pictures(step, state)`, which returns images and `Histogram`s by name, and
    `ACTS_IN_XLA = False` if acting is mostly large convolutions.
    """

    def act(self, step: Step, state: Tensor, key: Key) -> Decision: ...

    def learn(self, unroll: Unroll, key: Key) -> None: ...


class Histogram(NamedTuple):
    """A discrete distribution to show in TensorBoard."""

    values: Tensor
    weights: Tensor
