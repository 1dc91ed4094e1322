"""The running statistics of observations and returns that one policy learns with."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tfagents_lite.core.types import Unroll, Variable
from tfagents_lite.networks.inputs import ObservationEncoder
from tfagents_lite.networks.moments import Workers
from tfagents_lite.networks.rewards import RewardNormalizer
from tfagents_lite.ops.control import jit


class Normalizers(NamedTuple):
    inputs: ObservationEncoder
    rewards: RewardNormalizer
    discounted_return: Variable  # [B], each env's running discounted return.
    workers: Workers
    compilable: bool  # Whether updates may use XLA, which cannot sum over workers.

    def update_around(self, unroll: Unroll, learn: Callable[[], None]) -> None:
        """Calls `learn`, and adds `unroll` to the statistics."""
        if self.rewards.variables:
            running = self.discounted_return
            jit(lambda: self.rewards.update(unroll, running, self.workers), self.compilable)
        learn()
        self.rewards.update_input()  # Afterwards, since learning must see what the policy saw.
        if self.inputs.variables:
            seen = unroll.after.observation
            jit(lambda: self.inputs.update(seen, self.workers), self.compilable)
