"""Replay as the off-policy agents use it: store an unroll, then update from drawn batches."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from tfagents_lite.core.config import PrefillConfig, option, options
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Key, Tensor, Unroll
from tfagents_lite.engine.algorithm import Context
from tfagents_lite.losses.returns import n_step
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import repeat, take
from tfagents_lite.replay import samplers
from tfagents_lite.replay.buffer import Place
from tfagents_lite.replay.prioritized import Prioritized


# fmt: off
@options
class OffPolicyConfig(PrefillConfig):
    num_envs: int = 1
    unroll_length: int = 1
    initializer: str = "fan_in"
    activation: str = "relu"

    batch_size: int = option(64, "Transitions, or sequences, in an update.", low=1)
    updates_per_unroll: int = option(1, "Updates after each unroll.", low=1)
    n_step: int = option(1, "Rewards summed before bootstrapping.", low=1, high=100, fixed=True)
    prioritized: bool = option(False, "Draw transitions by their last loss.", fixed=True)
    priority: str = option(
        "proportional", "Whether priority is the loss or one over its rank.",
        choices=("proportional", "rank"), fixed=True)
    priority_alpha: float = option(0.6, "Exponent on priorities.", low=0, fixed=True)
    priority_beta: float = option(
        0.4, "Exponent on importance weights at the start; it rises to 1.", low=0, high=1)
# fmt: on


class Memory:
    """Holds windows of `steps` + `n_step` consecutive steps."""

    def __init__(
        self,
        config: OffPolicyConfig,
        context: Context,
        steps: int = 1,
        extras: Mapping[str, int] | None = None,
    ) -> None:
        self._config, self._context = config, context
        self.window = steps + config.n_step
        self.ring = context.replay(self.window, extras)
        self._priorities = None
        if config.prioritized:
            self._priorities = Prioritized(
                self.ring, self.window, config.priority_alpha, config.priority == "rank"
            )
            context.keep("replay/priorities", self._priorities.variables)

    def learn(
        self, unroll: Unroll, key: Key, update: Callable[[Place, Tensor, Key], Tensor]
    ) -> None:
        """Once warm, calls `update(starts, importance weights, key)`, which returns [B] losses."""
        config = self._config
        self.ring.add(take(unroll.steps, slice(1, None)), {"state": unroll.states[1:]})

        def once(i: Tensor) -> None:
            draw_key, update_key = keys.fork(key, 2 * i), keys.fork(key, 2 * i + 1)
            if self._priorities:
                beta = config.priority_beta + (1 - config.priority_beta) * self._context.progress()
                place, weight = self._priorities.sample(draw_key, config.batch_size, beta)
                self._priorities.update(place, update(place, weight, update_key))
            else:
                place = samplers.uniform(self.ring, draw_key, config.batch_size, self.window)
                update(place, tf.ones([config.batch_size]), update_key)

        repeat(tf.where(self._context.warmed_up(), config.updates_per_unroll, 0), once)

    def transitions(self, place: Place, importance: Tensor) -> dict[str, Any]:
        """n-step transitions as [1, B, ...]. Only their two ends' observations are read."""
        ring, start = self.ring, take(place, None)
        signals = ring.signals(place.window(self.window))
        reward, discount, ahead = n_step(
            self._context.rewards.transitions(signals), self._config.n_step
        )
        valid = ~signals.last[:1]
        return {
            "step": ring.steps(start),
            "action": ring.actions(start.ahead(1)),
            "reward": reward,
            "discount": discount,
            "next": ring.steps(start.ahead(ahead)),
            "valid": tf.cast(valid, tf.float32),
            "weight": self._context.mean_weights(valid),
            "importance": importance[None],
        }
