"""Scores sequences of actions in an ensemble, and chooses the best.

A value network carries what lies beyond the horizon (Hansen et al. 2024). It is fitted by value
iteration in the model, so it needs no policy of its own, and sees none of the env's luck.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Key, Tensor
from tfagents_lite.engine.algorithm import Algorithm
from tfagents_lite.losses import Loss, weighted_sums
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import take, while_loop
from tfagents_lite.planning import search
from tfagents_lite.planning.ensemble import Ensemble, Transitions
from tfagents_lite.planning.influence import Influence
from tfagents_lite.planning.support import Support

BOX_ACTIONS = 8  # The Box actions that value iteration tries in a state. It tries every choice.
MOST_STATES, MOST_TRIALS = 64, 512  # The states of a value update, and their actions in all.
AVERAGED_SHARE = 0.25  # The share of the run over which a served multiplier is averaged.
MOST_DETOUR = 6  # The most imagined steps that lead to a state whose value is trained.


class Stance(NamedTuple):
    """How plans are weighed."""

    values: Sequence[Any]  # Each member's network that values the state at the end of a plan.
    caution: Any
    multipliers: Tensor  # [K], the reward that a unit of each cost takes away.


def cautious(returns: Tensor, caution: Any) -> Tensor:
    """Returns scores [B, N] from each member's returns [members, B, N] of N alternatives.

    A score is the mean return less `caution` standard deviations. Only a disagreement on how the
    alternatives compare counts, and none on the level that they share.
    """
    relative = returns - tf.reduce_mean(returns, -1, keepdims=True)
    return tf.reduce_mean(returns, 0) - caution * tf.math.reduce_std(relative, 0)


def _values(networks: Sequence[Any], flat: Tensor) -> Tensor:
    """Returns each member's values [members, N] of its flat observations [members, N, width]."""
    return tf.stack([network(flat[i])[:, 0] for i, network in enumerate(networks)])


class Planner:
    """Builds its networks in `agent`, whose options say how to search."""

    def __init__(self, agent: Algorithm, ensemble: Ensemble) -> None:
        self._agent, self.ensemble = agent, ensemble
        self._config: Any = agent.config
        self._discrete, costs = bool(agent.spaces.actions.sizes), len(agent.config.limits)
        self.values = self.add_values("value")
        self.influence = Influence(agent, ensemble)
        restricted = agent.config.offline or agent.spaces.masks
        self.support = Support(agent, ensemble) if restricted else None
        # The latest multipliers and their average are a weight, since an export plans with them.
        self._multipliers: Any = np.zeros([2, costs], np.float32)
        if costs:
            self._multipliers = agent.add_weight("rewards/multipliers", self._multipliers)

    def follow_limits(self, multipliers: Tensor, steps: int) -> None:
        """Takes the controller's `multipliers` [K] after so many more steps."""
        share = steps * self._agent.clock.share_of_a_step()
        average = self._multipliers[1]
        average += tf.minimum(share / AVERAGED_SHARE, 1.0) * (multipliers - average)
        self._multipliers.assign(tf.stack([multipliers, average]))

    def stance(self, training: bool) -> Stance:
        """Returns how to weigh plans in training, or else in evaluation and the export.

        The controller lowers a multiplier until costs return, and a planner responds at once. So
        the policy that is served never goes below the multiplier's recent average.
        """
        multipliers = self._multipliers[0] if training else tf.reduce_max(self._multipliers, 0)
        return Stance(self.values, self._config.caution, multipliers)

    def add_values(self, name: str) -> list[Any]:
        """Adds a value network for each member, so that they too disagree where data is scarce."""
        ensemble = self.ensemble
        names = (f"{name}_{i}" for i in range(ensemble.size))
        return [ensemble.add_perceptron(own, ensemble.flat.width) for own in names]

    def _gain(self, step: Transitions, multipliers: Tensor) -> tuple[Tensor, Tensor]:
        """Returns an imagined step's reward as the agent learns it, and its discount."""
        discount = self._config.gamma * (1 - step.terminal)
        penalty = tf.reduce_sum(step.costs * multipliers, -1) if self.ensemble.cost_count else 0.0
        reward = self._agent.rewards.as_learned(step.reward, penalty, discount)
        return reward - self.support.penalty(step) if self.support else reward, discount

    def scores(self, start: Tensor, plans: Tensor, stance: Stance) -> Tensor:
        """Returns the scores [B, N] of plans [B, N, H, W], from flat observations [B, width]."""
        ensemble, (_, count, horizon, width) = self.ensemble, plans.shape
        actions = tf.transpose(tf.reshape(plans, [-1, horizon, width]), [1, 0, 2])
        now = ensemble.for_each(tf.reshape(tf.tile(start, [1, count]), [-1, start.shape[-1]]))

        def advance(t: Tensor, now: Tensor, total: Tensor, weight: Tensor) -> tuple[Tensor, ...]:
            step = ensemble.imagine(now, ensemble.for_each(tf.gather(actions, t)))
            step = step._replace(following=self.influence.shared(step.following, count))
            reward, discount = self._gain(step, stance.multipliers)
            return t + 1, step.following, total + weight * reward, weight * discount

        first = 0, now, tf.zeros_like(now[..., 0]), tf.ones_like(now[..., 0])
        _, end, total, weight = while_loop(lambda t, *_: t < horizon, advance, first)
        returns = total + weight * _values(stance.values, end)
        return cautious(tf.reshape(returns, [ensemble.size, -1, count]), stance.caution)

    def plan(
        self, now: Tensor, last: Tensor, mask: Tensor | None, stance: Stance
    ) -> tuple[Tensor, Tensor]:
        """Returns the best plans [B, H, W] from flat observations, and their scores [B].

        The search starts from the rest of the `last` plan, which is zeros if there is none.
        """
        score = functools.partial(self.scores, now, stance=stance)
        return search.best_plan(
            last, score, self._config.candidates, self._config.rounds, self._discrete, mask
        )

    def _detour(self, now: Tensor, key: Key) -> Tensor:
        """Returns where a random action leads when it is repeated a few times, short of an end."""
        ensemble, count = self.ensemble, now.shape[0]
        action = ensemble.for_each(ensemble.random_actions(keys.fold_in(key, 0), count))
        lengths = tf.cast(keys.integers(keys.fold_in(key, 1), [count], MOST_DETOUR), tf.int32)

        def advance(t: Tensor, now: Tensor) -> tuple[Tensor, Tensor]:
            step = ensemble.imagine(now, action)
            moves = (t <= lengths) & (tf.reduce_mean(step.terminal, 0) < 0.5)
            return t + 1, tf.where(moves[:, None], step.following, now)

        return while_loop(lambda t, _: t < MOST_DETOUR, advance, (0, ensemble.for_each(now)))[1][0]

    def value_batch(
        self, real: Transitions, valid: Tensor, targets: Sequence[Any], key: Key
    ) -> dict[str, Tensor]:
        """Returns the batch for `value_loss`: states, with the scores of their best single steps.

        Half of the states are imagined, since a search also asks about states off the usual path.
        """
        width = self.ensemble.action_width
        size = max(min(MOST_STATES, MOST_TRIALS // (width if self._discrete else BOX_ACTIONS)), 8)
        real, valid = take((real, valid), slice(size))
        size, half = valid.shape[0], valid.shape[0] // 2
        now = tf.concat([real.now[:half], self._detour(real.now[half:], keys.fold_in(key, 0))], 0)
        if self._discrete:
            tried = tf.eye(width, batch_shape=[size])
        else:  # Some draws are beyond a bound, so that the bounds themselves are tried.
            drawn = keys.uniform(keys.fold_in(key, 1), [size, BOX_ACTIONS - 1, width], -1.25, 1.25)
            tried = tf.clip_by_value(tf.concat([real.action[:, None], drawn], 1), -1.0, 1.0)
        best = tf.reduce_max(
            self.scores(
                now, tried[:, :, None], self.stance(training=True)._replace(values=targets)
            ),
            -1,
        )
        low, high = self._agent.rewards.return_range()
        best = tf.clip_by_value(best, 2 * low - high, 2 * high - low)
        return take({"now": now, "target": best, "weight": self._agent.mean_weights(valid)}, None)

    def value_loss(self, batch: dict[str, Tensor]) -> Loss:
        value = _values(self.values, self.ensemble.for_each(batch["now"][0]))
        rows = {"loss/value": tf.square(value - batch["target"]), "train/value": value}
        rows = {name: tf.reduce_mean(x, 0, keepdims=True) for name, x in rows.items()}
        terms = weighted_sums(rows, batch["weight"])
        return Loss(terms["loss/value"], terms)
