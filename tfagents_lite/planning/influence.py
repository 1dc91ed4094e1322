"""Finds the entries of the observation that no action changes, such as the weather.

A learned model always gives actions a slight effect on those, and a search exploits it: it plans
for the heater to warm the sky. Members of an ensemble agree on a real effect, and differ on such a
spurious one. So all of a search's candidates share the entries on which they differ.
"""

from __future__ import annotations

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Key, Tensor
from tfagents_lite.engine.algorithm import Algorithm
from tfagents_lite.ops.control import when
from tfagents_lite.planning.ensemble import Ensemble
from tfagents_lite.planning.forecast import rollout

# An effect's agreement is its mean's share of its mean square. Over states it averages 0.3 to 0.55
# if the effect is spurious. An entry's effects fade in as that average goes from SPURIOUS to REAL.
SPURIOUS, REAL = 0.5, 0.65
# An effect that occurs only in rare states counts there, if it is this large and this well agreed.
LARGE, CERTAIN = 0.3, 0.95
# A measurement's states and steps, the updates between two, and its share of the running average.
STATES, STEPS, PERIOD, RATE = 32, 6, 32, 0.1


def _agreement(effects: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Returns the mean of the members' `effects` along `axis`, and its agreement from 0 to 1."""
    members, (mean, variance) = effects.shape[axis], tf.nn.moments(effects, [axis])
    square = tf.square(mean)
    return mean, square / (square + variance * (members / (members - 1)) + 1e-30)


class Influence:
    """Keeps, as a weight of `agent`, how well the members agree on each entry's response."""

    def __init__(self, agent: Algorithm, ensemble: Ensemble) -> None:
        self._agent, self._ensemble = agent, ensemble
        self.agreement = agent.add_weight("agreement", tf.ones([STEPS, ensemble.flat.width]))

    def update(self, now: Tensor, key: Key) -> None:
        """Measures the agreement from some of these flat observations, if that is due."""
        when(self._agent.clock.updates % PERIOD == 0, lambda: self._measure(now[:STATES], key))

    def _measure(self, now: Tensor, key: Key) -> None:
        """Compares what two random plans lead to from each flat observation [N, width]."""
        ensemble, count = self._ensemble, now.shape[0]
        plans = tf.reshape(ensemble.random_actions(key, STEPS * 2 * count), [STEPS, 2 * count, -1])
        one, other = tf.split(rollout(ensemble, tf.tile(now, [2, 1]), plans).following, 2, 2)
        shares, replicas = _agreement(one - other, 1)[1], self._agent.replicas
        measured = replicas.total(tf.reduce_mean(shares, 1)) / replicas.workers
        self.agreement.assign_add(RATE * (measured - self.agreement))

    def shared(self, following: Tensor, candidates: int) -> Tensor:
        """Gives the `candidates` from each start their mean of the entries that actions do not
        change. `following` is [members, starts * candidates, width]."""
        members, _, width = following.shape
        grouped = tf.reshape(following, [members, -1, candidates, width])
        mean = tf.reduce_mean(grouped, 2, keepdims=True)
        usual = (tf.reduce_max(self.agreement, 0) - SPURIOUS) / (REAL - SPURIOUS)
        effect, agreement = _agreement(grouped - mean, 0)
        plain = (tf.abs(effect) > LARGE) & (agreement > CERTAIN)
        kept = tf.where(plain, 1.0, tf.clip_by_value(usual, 0.0, 1.0))
        return tf.reshape(mean + kept * (grouped - mean), [members, -1, width])
