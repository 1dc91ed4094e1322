"""The rewards that agents learn from: clipped, scaled and normalized as the options say."""

from __future__ import annotations

from collections.abc import Callable

from tfagents_lite.core.config import Config
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Step, Tensor, Unroll, Variable
from tfagents_lite.losses.returns import Transitions
from tfagents_lite.networks.moments import CLIP, RunningMeanStd
from tfagents_lite.ops.control import scan


class RewardNormalizer:
    """Turns the env's rewards into those that agents learn from, and values back."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._moments = RunningMeanStd(()) if config.normalize_returns else None
        self.variables = self._moments.variables if self._moments else {}

    def _scaled(self, reward: Tensor) -> Tensor:
        reward = tf.clip_by_value(reward, -1.0, 1.0) if self._config.clip_rewards else reward
        return reward * self._config.reward_scale

    def _divisor(self) -> Tensor:
        """The spread, unless that is so small beside the mean that rewards would all be clipped."""
        if not self._moments:
            return 1.0
        return tf.maximum(self._moments.spread, tf.abs(self._moments.mean) / (CLIP / 2))

    def transitions(self, steps: Step) -> Transitions:
        """The T transitions between T + 1 steps."""
        reward = self._scaled(steps.reward[1:])
        if self._moments:
            reward = tf.clip_by_value(reward / self._divisor(), -CLIP, CLIP)
        discount = tf.where(steps.terminal[1:], 0.0, self._config.gamma)
        return Transitions(reward, discount, steps.last[1:])

    def to_env(self, value: Tensor) -> Tensor:
        """A predicted value in the env's own units."""
        return value * self._divisor() / self._config.reward_scale

    def update(self, unroll: Unroll, running: Variable, total: Callable[[Tensor], Tensor]) -> None:
        """Follows the spread of each env's discounted return, which `running` [B] carries."""
        if not self._moments:
            return
        reward, valid = self._scaled(unroll.steps.reward[1:]), unroll.valid

        def add(before: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
            now = self._config.gamma * before + tf.gather(reward, t)
            return (tf.where(tf.gather(valid, t), now, 0.0),) * 2

        latest, returns = scan(add, running.value(), reward.shape[0])
        running.assign(latest)
        self._moments.update(returns, valid, total)
