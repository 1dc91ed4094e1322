"""The data that moves through a run, and the protocols of the parts that handle it.

Data is time-major, `[T, B, ...]`. An episode's last observation stays in the stream and the reset
comes on the next step. The transition between those two is the *joining row*: no loss may use it.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol, TypeAlias

from tfagents_lite.core.lazy import tf

Tensor: TypeAlias = Any
Variable: TypeAlias = Any
Array: TypeAlias = Any
Key: TypeAlias = Any  # A scalar uint64; see `ops.keys`.
Presets: TypeAlias = dict[str, dict[str, Any]]
Location: TypeAlias = str | os.PathLike[str]

# In training, `Step.observation` may hold these entries too. No network reads them.
COSTS = "costs"  # [B, K], the limited costs that came with the step's reward.
BONUS = "curiosity_bonus"  # [B], the standardized exploration bonus for reaching the step.
BASELINE_ACTION = "baseline_action"  # What the baseline would do at the step, in the env's units.
SHIFT = "picture_shift"  # [B, 2], the pixels down and right by which a step's pictures are moved.


class Step(NamedTuple):
    """One time step of a batch of envs. Each tensor is [B, ...] or [T, B, ...].

    Args:
        observation: Raw, and keyed by the export's input names.
        reward: The reward received on arriving at this step, in the env's units.
        first: An episode starts here.
        last: An episode ends here, so the next action is ignored.
        terminal: No value is bootstrapped from this step. The flag is false at a time limit.
        action: The action that led here. Choices count from 0, and a bounded Box spans [-1, 1].

    Example:
        >>> no = tf.constant([False])
        >>> step = tl.Step({"observation": tf.zeros([1, 4])}, tf.zeros([1]), ~no, no, no)
    """

    observation: dict[str, Tensor]
    reward: Tensor
    first: Tensor
    last: Tensor
    terminal: Tensor
    action: Tensor = ()

    def packed(self) -> Packed:
        return Packed(self.observation, tf.stack([tf.cast(x, tf.float32) for x in self[1:5]], -2))


class Packed(NamedTuple):
    """A `Step` packed into as few tensors as possible, since each slows every loop iteration."""

    observation: dict[str, Tensor]
    signals: Tensor  # [..., 4, B]: reward, first, last and terminal.

    def unpacked(self, action: Tensor = ()) -> Step:
        reward, first, last, terminal = tf.unstack(self.signals, axis=-2)
        return Step(self.observation, reward, first > 0, last > 0, terminal > 0, action)


class Decision(NamedTuple):
    """A policy's action, extra outputs and recurrent state for one `Step`.

    Args:
        action: int64 [B] for Discrete actions, and else [B, width], in the units of `Step.action`.
        outputs: More tensors [B, ...]. An export gives `value` and `q_values` in the env's units.
        state: [B, S], where S is 0 for a feed-forward network.

    Example:
        >>> decision = tl.Decision(tf.zeros([8], tf.int64), {}, tf.zeros([8, 0]))
    """

    action: Tensor
    outputs: dict[str, Tensor]
    state: Tensor


class Unroll(NamedTuple):
    """T transitions of B envs.

    The row from an episode's last step to the next episode's first is not a real transition, and
    `valid` masks it out.

    Args:
        steps: [T + 1, B]
        outputs: [T, B, ...], from `explore` on each step but the last.
        states: [T + 1, B, S], the recurrent state on entering each step.

    Example:
        >>> def mean_reward(unroll):
        ...     return tf.reduce_mean(unroll.after.reward[unroll.valid])
    """

    steps: Step
    outputs: dict[str, Tensor]
    states: Tensor

    @property
    def valid(self) -> Tensor:
        """A [T, B] mask that is false on joining rows, which lead from one episode to the next."""
        return ~self.steps.last[:-1]

    @property
    def before(self) -> Step:
        """[T, B], the steps that were acted on."""
        return tf.nest.map_structure(lambda x: x[:-1], self.steps)

    @property
    def after(self) -> Step:
        """[T, B], the steps that followed. Each holds the action that led to it."""
        return tf.nest.map_structure(lambda x: x[1:], self.steps)


class ArrayState(Protocol):
    """State that is saved as arrays rather than as variables."""

    def get_state(self) -> Iterator[tuple[str, Array]]: ...

    def set_state(self, arrays: Mapping[str, Array]) -> None: ...


class Env(Protocol):
    """A batch of environments. If it is `compiled`, its steps can be traced."""

    compiled: bool
    surroundings: Any  # A context manager, to enter around a stretch of steps.
    variables: dict[str, Variable]

    def reset(self, seed: int) -> Step: ...

    def step(self, action: Tensor) -> Step: ...

    def packed_step(self, action: Tensor) -> Packed: ...

    def get_state(self) -> dict[str, Array]:
        """Returns the state that `rejoin` needs, apart from `variables`."""

    def rejoin(self, step: Step, saved: Mapping[str, Array]) -> bool:
        """Restores the envs to `step` from `get_state` and `variables`, if it can."""

    def abandon(self) -> None:
        """Makes the next step start new episodes."""

    def render(self) -> Array | None:
        """An RGB picture of the first env."""

    def drain_info(self) -> dict[str, float]:
        """Means of the numbers seen in `info` since the last call."""

    def close(self) -> None: ...


class Histogram(NamedTuple):
    """A discrete distribution to show in TensorBoard."""

    values: Tensor
    weights: Tensor


def with_steps_changed(tree: Any, change: Callable[[Step], Step]) -> Any:
    """Applies `change` to every `Step` in a nest of dicts and named tuples."""
    if isinstance(tree, Step):
        return change(tree)
    if isinstance(tree, dict):
        return {name: with_steps_changed(x, change) for name, x in tree.items()}
    if isinstance(tree, tuple) and hasattr(tree, "_fields"):
        return type(tree)(*(with_steps_changed(x, change) for x in tree))
    return tree
