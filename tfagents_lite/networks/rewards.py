"""The rewards that agents learn from: clipped, scaled and normalized as the options say."""

from __future__ import annotations

import numpy as np

from tfagents_lite.core.config import Config
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import BONUS, COSTS, Step, Tensor, Unroll, Variable
from tfagents_lite.losses.returns import Transitions
from tfagents_lite.networks.limits import CostLimits
from tfagents_lite.networks.moments import RunningMeanStd, Workers
from tfagents_lite.ops.control import scan

# The bound on a normalized return's size (Lee et al. 2025). So no reward exceeds twice this.
LARGEST_RETURN = 5.0


class RewardNormalizer:
    """Converts env rewards to those that agents learn from, and values back to the env's units.

    The normalizer tracks each env's discounted sum of rewards so far. The sum continues through a
    time limit, as a bootstrapped value does, so that values stay within the range of sums seen.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        self._moments = RunningMeanStd(()) if config.normalize_returns else None
        # The largest return, negated return, reward and negated reward.
        self._extremes = tf.Variable(tf.zeros([4]), trainable=False)
        self.variables = dict(self._moments.variables) if self._moments else {}
        self.variables["extremes"] = self._extremes
        self.limits = CostLimits(config.limits) if config.limits else None
        self._centred = config.center_returns and config.normalize_returns
        self.bonus_weight: Variable | None = None  # It is set if the run has an exploration bonus.
        self._input_unit = None
        if self._moments and config.lstm_units:
            self._input_unit = self.variables["input_unit"] = tf.Variable(0.0, trainable=False)

    def _scaled(self, reward: Tensor) -> Tensor:
        reward = tf.clip_by_value(reward, -1.0, 1.0) if self._config.clip_rewards else reward
        return reward * self._config.reward_scale

    def _penalized(self, steps: Step) -> Tensor:
        """Returns the scaled rewards [T, B] of the transitions between T + 1 steps, less any
        penalty for their costs."""
        reward = self._scaled(steps.reward[1:])
        return reward - self.limits.penalty(steps.observation[COSTS][1:]) if self.limits else reward

    def _divisor(self) -> Tensor:
        """Returns the reward divisor: the standard deviation of returns, with a lower limit.

        The limit keeps the largest return within `LARGEST_RETURN` once it is normalized.
        """
        if not self._moments:
            return 1.0
        largest = tf.reduce_max(self._extremes[:2]) / LARGEST_RETURN
        return tf.where(largest > 0, tf.maximum(self._moments.spread, largest), 1.0)

    def _level(self) -> Tensor:
        """Returns the mean discounted return if values are learned relative to it, or else 0."""
        return self._moments.mean if self._moments and self._centred else 0.0

    def transitions(self, steps: Step) -> Transitions:
        """The T transitions between T + 1 steps."""
        reward = self._penalized(steps)
        discount = tf.where(steps.terminal[1:], 0.0, self._config.gamma)
        if self._centred:  # Shaping by a constant potential, which changes no action's rank.
            reward += (discount - 1) * self._level()
        if self._moments:
            reward = reward / self._divisor()
        if BONUS in steps.observation:
            reward += self.bonus_unit() * steps.observation[BONUS][1:]
        return Transitions(reward, discount, steps.last[1:])

    def bonus_unit(self) -> Tensor:
        """Returns what a bonus of 1 is worth in the units that agents learn."""
        if self._moments:
            return tf.convert_to_tensor(self.bonus_weight)
        largest = tf.reduce_max(self._extremes[:2])
        return tf.where(largest > 0, largest, 1.0) / LARGEST_RETURN * self.bonus_weight

    def bonus_in_env_units(self, bonus: Tensor) -> Tensor:
        return bonus * self.bonus_unit() * self._divisor() / self._config.reward_scale

    def as_learned(self, reward: Tensor, penalty: Tensor, discount: Tensor) -> Tensor:
        """Converts a reward that a model predicts, as `transitions` does those of real steps."""
        return (self._scaled(reward) - penalty + (discount - 1) * self._level()) / self._divisor()

    def to_env(self, value: Tensor) -> Tensor:
        """A predicted value in the env's own units."""
        return (value * self._divisor() + self._level()) / self._config.reward_scale

    def as_input(self, reward: Tensor) -> Tensor:
        """An env's reward as a recurrent network reads it, within [-1, 1]."""
        if (unit := self._input_unit) is not None:
            reward = tf.where(unit > 0, self._scaled(reward) / tf.where(unit > 0, unit, 1.0), 0.0)
        return tf.clip_by_value(reward, -1.0, 1.0)

    def update_input(self) -> None:
        """From now on `as_input` divides by the largest reward so far."""
        if self._input_unit is not None:
            self._input_unit.assign(tf.reduce_max(self._extremes[2:]))

    def return_range(self) -> tuple[Tensor, Tensor]:
        """Returns the lowest and highest return or reward so far, in the units that agents learn.

        The range always includes a return of 0.
        """
        high, low = tf.unstack(tf.reduce_max(tf.reshape(self._extremes, [2, 2]), 0))
        return (-low - self._level()) / self._divisor(), (high - self._level()) / self._divisor()

    def _returns(self, unroll: Unroll, running: Variable) -> tuple[Tensor, Tensor]:
        """The rewards [T, B] and the discounted sums up to them, which `running` [B] carries."""
        reward = tf.where(unroll.valid, self._penalized(unroll.steps), 0.0)
        kept = tf.where(
            unroll.valid, self._config.gamma, tf.where(unroll.steps.terminal[:-1], 0.0, 1.0)
        )

        def add(before: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
            return (tf.gather(kept, t) * before + tf.gather(reward, t),) * 2

        latest, returns = scan(add, running.value(), reward.shape[0])
        running.assign(latest)
        return reward, returns

    def measure_limits(self, unroll: Unroll, workers: Workers) -> None:
        """Shows any cost limits the sizes of an unroll's rewards and costs."""
        if self.limits:
            self.limits.measure_units(unroll, self._scaled(unroll.after.reward), workers)

    def update(self, unroll: Unroll, running: Variable, workers: Workers) -> None:
        self.measure_limits(unroll, workers)
        reward, returns = self._returns(unroll, running)
        seen = tf.reduce_max(tf.stack([returns, -returns, reward, -reward]), [1, 2])
        self._extremes.assign(tf.maximum(self._extremes, workers.largest(seen)))
        if self._moments:
            self._moments.update(returns, unroll.valid, workers.total)

    def cover(self, steps: Step, known: Tensor, workers: Workers) -> None:
        """Widens `return_range` to the returns that follow each of these steps [T + 1, B].

        `update` sums the rewards up to a step, and a value sums those after it. The two differ most
        where a cost comes before its gain. Rewards that are not `known` [T, B] count as 0.
        """
        reward = tf.where(known & ~steps.last[:-1], self._penalized(steps), 0.0)[::-1]
        discount = tf.where(steps.terminal[1:], 0.0, self._config.gamma)[::-1]

        def add(later: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
            return (tf.gather(reward, t) + tf.gather(discount, t) * later,) * 2

        _, returns = scan(add, tf.zeros_like(reward[0]), reward.shape[0])
        seen = tf.stack([tf.reduce_max(returns), tf.reduce_max(-returns), 0.0, 0.0])
        self._extremes.assign(tf.maximum(self._extremes, workers.largest(seen)))

    def fit(self, steps: Step) -> None:
        """Fits the statistics to one stream of NumPy steps as `update` would, unless they exist."""
        from scipy.signal import lfilter

        if self._extremes.numpy().any() or (self._moments and self._moments.count > 0):
            return
        gamma, reward = self._config.gamma, np.asarray(self._scaled(steps.reward[~steps.first]))
        returns, ends = lfilter([1.0], [1.0, -gamma], reward), steps.terminal[~steps.first]
        if len(ends := np.flatnonzero(ends[:-1])):  # Nothing is carried past a termination.
            latest = np.repeat(ends, np.diff(ends, append=len(reward) - 1))
            later = np.arange(ends[0] + 1, len(reward))
            returns[later] -= returns[latest] * gamma ** (later - latest)
        seen = [returns.max(), -returns.min(), reward.max(), -reward.min()]
        self._extremes.assign(np.maximum(seen, 0, dtype=np.float32))
        if self._moments:
            for some in np.array_split(returns, len(returns) // 2**20 + 1):
                self._moments.update(tf.constant(some), 1.0, lambda x: x)
