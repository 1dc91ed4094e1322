"""Behaviour cloning: the policy under which the logged actions are likeliest.

Its networks are named as an actor-critic's are, so that PPO can continue training them.
"""

from __future__ import annotations

from typing import Any, ClassVar

from tfagents_lite.agents.actor_critic import ActorCritic
from tfagents_lite.agents.offline import OfflineAgent, OfflineConfig
from tfagents_lite.core.config import DistributionConfig
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.options import options
from tfagents_lite.core.types import Decision, Key, Step, Tensor
from tfagents_lite.losses import Loss, weighted_sums
from tfagents_lite.networks import Distribution, masked, parameter_count
from tfagents_lite.ops.control import take
from tfagents_lite.replay.batches import ReplayBatch
from tfagents_lite.serving import distributions

# Without this floor, the likelihood of deterministic logged actions would grow without bound.
LEAST_LOG_DEVIATION = -3.0


@options
class BCConfig(OfflineConfig, DistributionConfig):
    """BC: behaviour cloning, from logs alone."""

    unused = (*OfflineConfig.unused, "n_step")


class BC(OfflineAgent):
    """Behaviour cloning (Pomerleau 1988). It ignores rewards, and only imitates the logged policy.

    Example:
        >>> logs = tl.record(lambda x: int(x[2] + x[3] > 0), "logs.csv", env="CartPole-v1")
        >>> agent = tl.agents.BC(dataset=logs)
    """

    Config: ClassVar[Any] = BCConfig
    action_kinds = ActorCritic.action_kinds
    continued_by = ("ppo", "a2c", "a3c")
    reads_rewards = False

    def build_policy(self) -> None:
        actions = self.spaces.actions
        self._family = self.chosen_distributions()
        size = self._family.size if self._family else parameter_count(actions)
        self.network = self.add_network("network", {"policy": (size, 0.01)})
        self.trained = [self.network]
        if actions.box_width and not self._family:
            self.log_deviation = self.add_weight("log_deviation", -tf.ones([actions.box_width]))
            self.trained.append(self.log_deviation)

    def build_learner(self) -> None:
        self.optimizer = self.add_optimizer(self.trained)

    def distribution(self, steps: Step, training: bool = False) -> Any:
        """Returns the action `Distribution`, with batch shape [B], for steps [1, B]."""
        parameters = self._parameters(steps, training)
        if self._family:
            return self._family(parameters)
        return Distribution(self.spaces.actions, parameters)

    def _policy_distribution(self, step: Step, state: Tensor) -> Any:
        parameters = self._parameters(take(step, None), training=False)
        return distributions.of_head(self.spaces.actions, self._family, parameters)

    def _parameters(self, steps: Step, training: bool) -> Tensor:
        outputs = self.network(steps, None, training=training)[0]["policy"]
        parameters = masked(outputs, self.spaces.mask(steps.observation))[0]
        if (width := self.spaces.actions.box_width) and not self._family:
            spread = tf.maximum(self.log_deviation, LEAST_LOG_DEVIATION)
            parameters = tf.concat([parameters, tf.zeros_like(parameters[:, :width]) + spread], -1)
        return parameters

    def policy(self, step: Step, state: Tensor, key: Key | None) -> Decision:
        distribution = self.distribution(take(step, None))
        return Decision(distribution.choose(key), distribution.outputs(), state)

    def update(self, batch: ReplayBatch, key: Key) -> Tensor:
        return self.optimizer.minimize(self.loss, batch).per_sample

    def log_prob(self, batch: ReplayBatch) -> Tensor:
        """Returns the log probabilities [1, B] of the logged actions, or 0 between episodes."""
        valid, action = batch["valid"] > 0, batch["action"][0]
        each = self.distribution(batch["step"], True).log_prob(action, clipped=True)
        return tf.where(valid, each[None], 0.0)

    def loss(self, batch: ReplayBatch) -> Loss:
        """The negative log likelihood of the logged actions.

        Args:
            batch: What `sample` gave.

        Returns:
            The loss, with the terms to log.
        """
        terms = weighted_sums({"loss/policy": -self.log_prob(batch)}, batch["weight"])
        return Loss(terms["loss/policy"], terms)
