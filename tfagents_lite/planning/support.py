"""Keeps imagined steps to those that the model has data for.

A classifier learns which actions are possible after an observation. With an env, those are the
ones that its action mask allows. From logs, it tells the logged action from a random one, so its
logit is the log of how much more often the logs take an action than chance would.
"""

from __future__ import annotations

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Key, Tensor
from tfagents_lite.engine.algorithm import Algorithm
from tfagents_lite.losses import Loss
from tfagents_lite.planning.ensemble import Ensemble, Transitions, widen

LEAST_LOGIT = -3.0  # An action that is about 20 times rarer than chance is unsupported.
SLACK = 0.1  # In standard deviations, how far the model's own errors may leave the logs' range.
PENALTY = 0.25  # In normalized returns, for each logit or deviation beyond the support.


class Support:
    """Builds its classifier in `agent`."""

    def __init__(self, agent: Algorithm, ensemble: Ensemble) -> None:
        self._agent, self._ensemble, self._flat = agent, ensemble, ensemble.flat
        self.model = ensemble.add_perceptron("support", self._flat.width + ensemble.action_width)
        self._range = None  # The lowest and highest value of each entry in the logs.
        if agent.config.offline:
            self._range = agent.add_weight("logged_range", tf.zeros([2, self._flat.width]))

    def _logits(self, now: Tensor, action: Tensor) -> Tensor:
        return self.model(tf.concat([now, action], -1))[:, 0]

    def penalty(self, step: Transitions) -> Tensor:
        """Returns what imagined steps [members, N] lose for leaving the data, as [N]."""
        now, action, following = (tf.reduce_mean(x, 0) for x in step[:3])
        beyond = tf.nn.relu(LEAST_LOGIT - self._logits(now, action))
        if self._range is not None:
            outside = tf.maximum(self._range[0] - following, following - self._range[1])
            beyond += tf.reduce_sum(tf.nn.relu(outside - SLACK) * self._flat.is_number, -1)
        return PENALTY * beyond

    def batch(self, real: Transitions, valid: Tensor, mask: Tensor, key: Key) -> dict[str, Tensor]:
        """Returns the batch for `loss`, from real transitions [N] and their `mask`, if any."""
        other = self._ensemble.random_actions(key, valid.shape[0])
        if self._range is None:
            possible = tf.reduce_sum(other * tf.cast(mask, tf.float32), -1)
        else:
            possible = tf.zeros(valid.shape)
            widen(self._range, tf.stack([real.now, real.following]), self._agent.replicas)
        return {
            "now": tf.stack([real.now] * 2),
            "action": tf.stack([real.action, other]),
            "possible": tf.stack([tf.ones_like(possible), possible]),
            "weight": self._agent.mean_weights(tf.stack([valid] * 2)),
        }

    def loss(self, batch: dict[str, Tensor]) -> Loss:
        logits = tf.stack([self._logits(batch["now"][i], batch["action"][i]) for i in range(2)])
        each = tf.nn.sigmoid_cross_entropy_with_logits(batch["possible"], logits)
        return Loss(tf.reduce_sum(each * batch["weight"]), {})
