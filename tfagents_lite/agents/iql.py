"""IQL (Kostrikov et al. 2022): values from logged actions alone, and a policy that clones the best.

Advantages are divided by their root mean square in the batch, so that `beta` has no units.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from tfagents_lite import losses
from tfagents_lite.agents.bc import BC
from tfagents_lite.agents.offline import OfflineConfig
from tfagents_lite.core.config import DistributionConfig
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.options import option, options
from tfagents_lite.core.types import Decision, Key, Step, Tensor
from tfagents_lite.losses import Loss, weighted_sums
from tfagents_lite.networks.targets import update_targets
from tfagents_lite.ops.control import take
from tfagents_lite.replay.batches import ReplayBatch


# fmt: off
@options
class IQLConfig(OfflineConfig, DistributionConfig):
    """IQL: implicit Q-learning, from logs alone."""

    expectile: float = option(
        0.7, "The expectile of Q over the logged actions that V learns. Near 1, V approaches the "
        "best logged action's value.", low=0.5, high=0.999)
    beta: float = option(
        2.0, "Inverse temperature of the advantage weights, per standard deviation of the "
        "advantages. 0 clones the logs.", low=0)
    max_weight: float = option(
        5.0, "Bound on an action's weight in cloning. At the paper's 100, a few lucky steps "
        "outweigh the rest of a batch.", low=1)
    target_rate: float = option(0.02, "How far the targets move at each update.", above=0, high=1)
# fmt: on


class IQL(BC):
    """Implicit Q-learning (Kostrikov et al. 2022). It never values an action that was not logged.

    Example:
        >>> agent = tl.agents.IQL(dataset=logs, expectile=0.9)
    """

    Config: ClassVar[Any] = IQLConfig
    search_space = BC.search_space | {
        "expectile": [0.6, 0.7, 0.8, 0.9],
        "beta": {"low": 0.5, "high": 10.0, "log": True},
    }
    reads_rewards = True

    def build_policy(self) -> None:
        super().build_policy()
        self.critic = self.add_network("critic", {"value": (1, 1.0)})

    def _add_twins(self, name: str) -> list[Any]:
        choices = self.spaces.actions.sizes[0] if self.spaces.actions.kind == "Discrete" else 0
        heads = {"q": (choices or 1, 1.0)}
        return [self.add_network(f"{name}_{i}", heads, takes_action=not choices) for i in range(2)]

    def build_learner(self) -> None:
        self.q_networks, self.target_q_networks = self._add_twins("q"), self._add_twins("target_q")
        update_targets(self.target_q_networks, self.q_networks)
        self.optimizer = self.add_optimizer([*self.trained, self.critic, *self.q_networks])

    def value(self, steps: Step, training: bool = False) -> Tensor:
        """Returns the state value V, [1, B]."""
        return self.critic(steps, None, training=training)[0]["value"][..., 0]

    def q_values(self, networks: Sequence[Any], batch: Any, training: bool = False) -> Tensor:
        """Each network's Q of the logged action, [2, 1, B]."""
        actions, steps = self.spaces.actions, batch["step"]
        if actions.kind == "Discrete":
            each = (q(steps, None, training=training)[0]["q"] for q in networks)
            return tf.stack([losses.select(q, batch["action"]) for q in each])
        action = actions.encode(batch["action"])
        return tf.stack([q(steps, None, action, training)[0]["q"][..., 0] for q in networks])

    def policy(self, step: Step, state: Tensor, key: Key | None) -> Decision:
        action, outputs, state = super().policy(step, state, key)
        return Decision(action, outputs | {"value": self.value(take(step, None))[0]}, state)

    def targets(self, batch: ReplayBatch) -> ReplayBatch:
        """Computes the targets of V and Q, and the cloning weights. Override it for other weights.

        Args:
            batch: What `sample` gave.

        Returns:
            The smaller `target_q`, the `td_target` and the `cloning_weight`, each [1, B].
        """
        config, q = self.config, tf.reduce_min(self.q_values(self.target_q_networks, batch), 0)
        advantage = (q - self.value(batch["step"])) * batch["valid"]
        spread = tf.sqrt(self.replicas.total(tf.reduce_sum(batch["weight"] * advantage**2)))
        exponent = config.beta * tf.math.divide_no_nan(advantage, spread)
        return {
            "target_q": q,
            "td_target": batch["reward"] + batch["discount"] * self.value(batch["next"]),
            "cloning_weight": tf.exp(tf.minimum(exponent, math.log(config.max_weight))),
        }

    def update(self, batch: ReplayBatch, key: Key) -> Tensor:
        per_sample = super().update(batch | self.targets(batch), key)
        update_targets(self.target_q_networks, self.q_networks, self.config.target_rate)
        return per_sample

    def loss(self, batch: ReplayBatch) -> Loss:
        """Sums the losses of V, Q and the policy. Each has gradients only for its own networks.

        Args:
            batch: What `sample` and `targets` gave.

        Returns:
            The loss, with the terms to log.
        """
        q, value = self.q_values(self.q_networks, batch, True), self.value(batch["step"], True)
        errors = losses.squared_error(q, tf.broadcast_to(batch["td_target"], q.shape))
        rows = {
            "loss/value": losses.expectile_loss(value, batch["target_q"], self.config.expectile),
            "loss/q": tf.reduce_sum(errors, 0),
            "loss/policy": losses.policy_gradient(self.log_prob(batch), batch["cloning_weight"]),
            "train/q": q[0],
        }
        terms = weighted_sums(rows, batch["weight"])
        return Loss(terms["loss/value"] + terms["loss/q"] + terms["loss/policy"], terms)
