"""Sets the multipliers of cost limits from logs alone, by playing the logged episodes again.

The planner acts in place of the logged policy. The next observation is the logged one, moved by the
difference that the model expects from the planner's own state and action (Buesing et al. 2019). So
a rehearsal meets the weather that the logs met, and errors of the model do not add up as they would
in a free rollout. The costs that the model expects then go to the usual controller.
"""

from __future__ import annotations

from typing import Any

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import COSTS, Key, Tensor, Unroll
from tfagents_lite.networks.limits import MOST_MARGIN
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import take, while_loop
from tfagents_lite.planning.flat import FlatObservations
from tfagents_lite.planning.planner import Planner
from tfagents_lite.replay import Position, samplers

WARM_UP = 0.1  # The share of the run before the model is good enough to move a multiplier.


def counterfactual(
    flat: FlatObservations, logged: Tensor, ours: Tensor, theirs: Tensor, key: Key
) -> Tensor:
    """Returns the flat observations [N, width] that would have followed in place of `logged`.

    `theirs` is what the model expects after the logged step, and `ours` after the rehearsed one.
    A category stays as it was logged for as often as our chances for it allow.
    """
    luck = keys.uniform(keys.fold_in(key, 0), logged.shape)
    stays = logged * tf.cast(luck * theirs <= ours, tf.float32)
    # Otherwise it is drawn in proportion to the chances that have grown, by an exponential race.
    delays = -tf.math.log(keys.uniform(key, logged.shape, 1e-6, 1 - 1e-6))
    weights = tf.where(stays > 0, 1e30, tf.nn.relu(ours - theirs) / delays)

    def heaviest(x: Tensor) -> Tensor:
        return tf.one_hot(tf.argmax(x, -1), x.shape[-1])

    return flat.joined(logged + ours - theirs, weights, heaviest)


class Rehearsal:
    """Plays logged episodes, drawn at random."""

    def __init__(self, agent: Any, planner: Planner) -> None:
        self._agent, self._planner, ensemble = agent, planner, planner.ensemble
        starts = {
            "row": tf.zeros([1], tf.int64),
            "now": tf.zeros([1, ensemble.flat.width]),
            "plan": tf.zeros([1, agent.config.horizon, ensemble.action_width]),
            "costs": tf.zeros([1, len(agent.config.limits)], tf.float64),
        }
        own = (agent.add_variable(f"rehearsal/{name}", x) for name, x in starts.items())
        self._row, self._now, self._plan, self._costs = own

    def _some_start(self, key: Key, wanted: Tensor) -> Tensor:
        """Returns the row [1] at which a random episode starts, if that is `wanted`."""
        replay, env = self._agent.replay, tf.zeros([1], tf.int64)
        row = samplers.uniform(replay, keys.fold_in(key, 1), 1, self._agent.window).row

        def within_episode(row: Tensor) -> Tensor:
            return wanted & ~replay.signals(Position(row, env)).first[0]

        return while_loop(within_episode, lambda row: (row - 1,), (row,))[0]

    def step(self, key: Key) -> None:
        """Rehearses one step, and moves the multipliers."""
        agent, ensemble = self._agent, self._planner.ensemble
        replay, limits = agent.replay, agent.rewards.limits
        steps = replay.steps(Position(self._row.value(), tf.zeros([1], tf.int64)).window(2))
        before, after = take(steps, 0), take(steps, 1)
        real, starting = ensemble.real(before, after), before.first[0]
        now, last = tf.where(starting, real.now, self._now), tf.where(starting, 0.0, self._plan)
        plan, _ = self._planner.plan(now, last, None, self._planner.stance(training=True))
        both = tf.concat([now, real.now], 0), tf.concat([plan[:, 0], real.action], 0)
        expected = ensemble.imagine(*map(ensemble.for_each, both))
        ours, theirs = tf.split(tf.reduce_mean(expected.following, 0), 2)
        following = counterfactual(ensemble.flat, real.following, ours, theirs, key)
        self._now.assign(following)
        self._plan.assign(plan)
        ended = before.last[0]
        self._row.assign(tf.where(ended, self._some_start(key, ended), self._row + 1))

        # What follows an episode's last step is the first of another, and never padding.
        flagged = steps._replace(last=tf.stack([before.last, after.last & ~before.last]))

        def with_costs(costs: Tensor) -> Unroll:
            counted = tf.where(before.last[:, None], 0.0, costs)
            return Unroll(flagged._replace(observation={COSTS: tf.stack([counted] * 2)}), {}, ())

        agent.rewards.measure_limits(with_costs(real.costs), agent.replicas)
        free = tf.cast(agent.clock.progress() > WARM_UP, tf.float32)
        played = with_costs(tf.reduce_mean(expected.costs, 0)[:1])
        share = agent.clock.share_of_a_step()
        # The model's own errors are unknown, so the controller keeps its widest margin.
        agent.metrics.add(
            limits.update(played, self._costs, share, free, agent.replicas, MOST_MARGIN)
        )
