"""A batch of envs that run in Python."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.surroundings import Surroundings
from tfagents_lite.core.types import Array, Packed, Step, Tensor, Variable
from tfagents_lite.ops.control import tree_map


def _tensors(step: Step) -> Step:
    return Step(*tree_map(tf.constant, step[:5]))


class HostEnv:
    """Adapts an `EnvGroup`, or anything with its methods, to `Env`. It works only in eager mode.

    A loop enters `surroundings` and steps `envs` itself, with NumPy arrays. TensorFlow may share
    their memory, so no array is ever overwritten.
    """

    compiled = False

    def __init__(self, make: Callable[[], Any], surroundings: Surroundings) -> None:
        self.surroundings = surroundings
        self.variables: dict[str, Variable] = {}
        with surroundings:
            self.envs = make()

    def reset(self, seed: int) -> Step:
        with self.surroundings:
            return _tensors(self.envs.reset(seed))

    def step(self, action: Tensor) -> Step:
        with self.surroundings:
            return _tensors(self.envs.step(np.asarray(action)))

    def packed_step(self, action: Tensor) -> Packed:
        return self.step(action).packed()

    def infos(self) -> list[Any]:
        """Returns each env's latest `info`, or nothing for Atari and games, which give none."""
        return getattr(self.envs, "infos", list)()

    def get_state(self) -> dict[str, Array]:
        return self.envs.get_state()

    def abandon(self) -> None:
        self.envs.abandon()

    def rejoin(self, step: Step, saved: Mapping[str, Array]) -> bool:
        with self.surroundings:
            again = self.envs.replay(saved) if saved.keys() == self.get_state().keys() else None
        return again is not None and all(
            np.array_equal(ours, theirs)
            for ours, theirs in zip(
                tf.nest.flatten((again.observation, again.last)),
                tf.nest.flatten((step.observation, step.last)),
                strict=True,
            )
        )

    def render(self) -> Array | None:
        with self.surroundings:
            return self.envs.render()

    def drain_info(self) -> dict[str, float]:
        return {name: total / count for name, (total, count) in self.envs.drain_info().items()}

    def close(self) -> None:
        with self.surroundings:
            self.envs.close()
