"""Lagrange multipliers that keep the mean episode's costs within their limits.

An agent learns from its reward less each cost times its multiplier (Tessler et al. 2019), so its
own critics predict the costs to come. A proportional-integral controller sets each multiplier
(Stooke et al. 2020). It works on the multiplier's logarithm and on the cost's relative error, so
it needs no tuning for the units of rewards or costs.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import COSTS, Tensor, Unroll, Variable
from tfagents_lite.networks.moments import RunningMeanStd, Workers
from tfagents_lite.ops.control import scan

# Other episodes have other costs, so training aims below a limit: by this many standard deviations
# of an episode's cost, but within these shares of the limit.
MARGIN, LEAST_MARGIN, MOST_MARGIN = 0.7, 0.02, 0.5
WINDOW = 1 / 30  # The share of the run over which the cost is averaged, if that is two episodes.
# The change in a multiplier's logarithm for an error of 1: at once, and over each window.
# A policy itself integrates the multiplier's error, so more integral gain makes the two swing.
PROPORTIONAL_GAIN, INTEGRAL_GAIN = 1.0, 0.25
LARGEST_ERROR = 2.0
# A multiplier of 1 makes a usual cost weigh as much as one standard deviation of the rewards. It
# is the exponential of the controller's output less OFFSET, so it can reach 0 and soon come back.
OFFSET, LARGEST = 0.05, 1e3


def estimate_metric(name: str) -> str:
    """Returns the name under which training logs its estimate of an episode's `info[name]`."""
    return f"limit/{name}/estimate"


def _state(*shape: int) -> Variable:
    return tf.Variable(tf.zeros(shape, tf.float64), trainable=False)


class CostLimits:
    """A multiplier for each of K limited costs, with the running estimates that set it."""

    def __init__(self, limits: Mapping[str, float]) -> None:
        self._names, self._limits, count = list(limits), np.array([*limits.values()]), len(limits)
        self._rewards = RunningMeanStd(())
        self._sizes = _state(2, count)  # The sums of each cost's absolute values and squares.
        self._recent = _state(count + 1)  # Fading sums of each cost, and of the steps.
        self._episodes = _state(2)  # More slowly fading counts of the steps and the episodes.
        self._finished = _state(
            3, count
        )  # Fading sums over episodes of 1, the cost and its square.
        self._integral, self._error = _state(count), _state(count)
        self.variables = {f"rewards/{name}": x for name, x in self._rewards.variables.items()} | {
            "sizes": self._sizes, "recent": self._recent, "episodes": self._episodes,
            "finished": self._finished, "integral": self._integral, "error": self._error,
        }  # fmt: skip

    def _usual_cost(self) -> Tensor:
        """Returns the size [K] of a step's cost when it is not 0."""
        return tf.math.divide_no_nan(self._sizes[1], self._sizes[0])

    def multipliers(self) -> Tensor:
        """Returns the reward [K] that one unit of each cost takes away."""
        spread, size = self._rewards.spread, tf.abs(self._rewards.mean)
        usual_reward = tf.where(spread > 1e-3 * size, spread, tf.where(size > 0, size, 1.0))
        relative = tf.nn.relu(tf.exp(self._integral + PROPORTIONAL_GAIN * self._error) - OFFSET)
        each = relative * tf.cast(usual_reward, tf.float64)
        return tf.cast(tf.math.divide_no_nan(each, self._usual_cost()), tf.float32)

    def penalty(self, costs: Tensor) -> Tensor:
        """Returns what `costs` [..., K] take from the reward [...]."""
        return tf.reduce_sum(costs * self.multipliers(), -1)

    def measure_units(self, unroll: Unroll, reward: Tensor, workers: Workers) -> None:
        """Adds an unroll's `reward` [T, B] and costs to the running measures of their sizes."""
        self._rewards.update(reward, unroll.valid, workers.total)
        costs = tf.cast(unroll.after.observation[COSTS], tf.float64)
        sizes = tf.reduce_sum(tf.stack([tf.abs(costs), tf.square(costs)]), [1, 2])
        self._sizes.assign_add(workers.total(sizes))

    def update(
        self,
        unroll: Unroll,
        running: Variable,
        share_of_a_step: Tensor,
        freedom: Tensor,
        workers: Workers,
        least_margin: float = LEAST_MARGIN,
    ) -> dict[str, Tensor]:
        """Moves the multipliers after an unroll, and returns the metrics to log.

        Args:
            running: [B, K], the costs so far in each env's episode.
            freedom: From 0 to 1, how free the policy is to respond. While it is held to a
                baseline, the integral would only wind up.
        """
        run = 1 / tf.cast(share_of_a_step, tf.float64)
        cost, windows = self._estimate(unroll, run, workers)
        sizes = np.abs(self._limits)
        spread = self._episode_spread(unroll, running, windows, workers)
        margin = tf.clip_by_value(MARGIN * spread, least_margin * sizes, MOST_MARGIN * sizes)
        scale = tf.where(sizes > 0, sizes, 0.01 * self._usual_cost())
        error = tf.math.divide_no_nan(cost - (self._limits - margin), scale)
        error = tf.where(error > 1, 1 + tf.math.log(tf.maximum(error, 1)), error)
        # Until a cost has occurred, a multiplier has had no effect to be judged by.
        error = tf.sign(self._sizes[0]) * tf.clip_by_value(error, -1.0, LARGEST_ERROR)
        self._error.assign(error)
        moved = self._integral + INTEGRAL_GAIN * tf.cast(freedom, tf.float64) * windows * error
        self._integral.assign(tf.clip_by_value(moved, math.log(OFFSET), math.log(LARGEST)))
        logged, multipliers = dict[str, Tensor](), self.multipliers()
        for k, name in enumerate(self._names):
            logged |= {estimate_metric(name): cost[k], f"limit/{name}/multiplier": multipliers[k]}
        return logged

    def _estimate(self, unroll: Unroll, run: Tensor, workers: Workers) -> tuple[Tensor, Tensor]:
        """Returns the recent costs [K] of a mean episode, and the unroll's length in windows.

        The estimate is the cost per step times the steps per episode, so it need not wait for long
        episodes to end.
        """
        flags = tf.cast(tf.stack([unroll.valid, unroll.after.last], -1), tf.float32)
        columns = tf.cast(tf.concat([unroll.after.observation[COSTS], flags], -1), tf.float64)
        sums = workers.total(tf.reduce_sum(columns, [0, 1]))
        steps, envs = sums[-2], unroll.valid.shape[1] * workers.workers

        def length() -> Tensor:
            """Until each env has ended an episode, this is the time that they have run for."""
            return self._episodes[0] / tf.maximum(self._episodes[1], envs)

        kept = tf.exp(-steps / tf.maximum(run / 10, 20 * length() * envs))
        self._episodes.assign(self._episodes * kept + sums[-2:])
        windows = steps / tf.maximum(WINDOW * run, 2 * length())
        recent = self._recent * tf.exp(-windows) + sums[:-1]
        self._recent.assign(recent)
        return tf.math.divide_no_nan(recent[:-1], recent[-1]) * length(), windows

    def _episode_spread(
        self, unroll: Unroll, running: Variable, windows: Tensor, workers: Workers
    ) -> Tensor:
        """Returns the standard deviation [K] of the recent episodes' costs."""
        costs = tf.cast(unroll.after.observation[COSTS], tf.float64)
        kept = tf.cast(~unroll.after.first, tf.float64)[..., None]

        def add(before: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
            return (tf.gather(kept, t) * before + tf.gather(costs, t),) * 2

        latest, sums = scan(add, running.value(), costs.shape[0])
        running.assign(latest)
        powers = tf.stack([tf.ones_like(sums), sums, tf.square(sums)])
        ended = tf.reduce_sum(powers * tf.cast(unroll.after.last, tf.float64)[..., None], [1, 2])
        finished = self._finished * tf.exp(-windows / 4) + workers.total(ended)
        self._finished.assign(finished)
        mean, square = tf.unstack(tf.math.divide_no_nan(finished[1:], finished[0]))
        return tf.sqrt(tf.nn.relu(square - tf.square(mean)))
