"""SAC (Haarnoja et al. 2018): a maximum-entropy actor-critic with a learned temperature.

With `n_step` above 1, the entropy of the steps in between is left out of the target.

For larger problems the critics are XQC's (Palenicek et al. 2025), but far smaller: they predict a
categorical distribution, and have batch normalization and weights of unit norm.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tfagents_lite import losses
from tfagents_lite.agents import continuous
from tfagents_lite.agents.continuous import ContinuousAgent, ContinuousConfig, Window
from tfagents_lite.core.config import DistributionConfig
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.options import option, options
from tfagents_lite.core.types import Array, Decision, Key, Presets, Step, Tensor
from tfagents_lite.losses import Loss, weighted_sums
from tfagents_lite.networks import squashed_normal
from tfagents_lite.networks.probability import tfp
from tfagents_lite.networks.rewards import LARGEST_RETURN
from tfagents_lite.networks.targets import update_targets
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import tree_map, when
from tfagents_lite.replay.batches import ReplayBatch
from tfagents_lite.serving import distributions


# fmt: off
@options
class SACConfig(ContinuousConfig, DistributionConfig):
    """SAC: soft actor-critic."""

    learning_rate: float = 3e-4

    temperature: float = option(1.0, "Weight of entropy, at the start.", above=0, fixed=True)
    learn_temperature: bool = option(
        True, "Tune the temperature to reach the target entropy.", fixed=True)
    target_entropy: float | None = option(
        None, "The entropy that the temperature is tuned for, in nats. auto: minus the action's "
        "dimension, or 2.5 times that with a baseline, so that it explores less.")
    initial_log_deviation: float = option(
        0.0, "Initial log standard deviation of the policy's Gaussian, before tanh.", fixed=True)
    actor_delay: int = option(1, "Critic updates per update of the actor.", low=1, high=10**6)
    atoms: int = option(
        0, "With normalize_returns, the critics predict a distribution over this many atoms. "
        "0 predicts the mean.", low=0, high=4096, fixed=True)
    batch_norm: bool = option(
        False, "Give the critics batch normalization and weights of unit norm, in place of layer "
        "normalization.", fixed=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.batch_norm and self.recurrent:
            raise UsageError("--batch_norm does not work with --recurrent.")

    @property
    def critics_batch_norm(self) -> bool:
        return self.batch_norm

    @property
    def categorical(self) -> bool:
        """Whether the critics have atoms, which span the range of normalized returns."""
        return self.atoms > 1 and self.normalize_returns

    @classmethod
    def in_reward_units(cls, given: Mapping[str, Any]) -> bool:
        return "temperature" in given and not given.get("learn_temperature", True)


# Normalized rewards are small, and so is the weight of entropy that suits them.
TUNED: Presets = {kind: own | dict(temperature=0.01) for kind, own in continuous.PRESETS.items()}
PRESETS: Presets = TUNED | {
    "large": dict(TUNED["vector"] | TUNED["large"], atoms=51, batch_norm=True, n_step=1,
                  updates_per_unroll=3, actor_delay=2, learning_rate=1e-3, warmup_steps=2_000),
}
# fmt: on


class _Following(NamedTuple):
    """The policy's action at the next step, and the target critics' `returns` for it."""

    inputs: tuple[Any, Tensor]  # The next step and the noise that they are for.
    action: Tensor
    log_prob: Tensor
    returns: Tensor


class SAC(ContinuousAgent):
    """The soft actor-critic, with a learned temperature (Haarnoja et al. 2018).

    Example:
        >>> agent = tl.agents.SAC("Pendulum-v1", temperature=0.1)
    """

    Config: ClassVar[type[SACConfig]] = SACConfig
    config: SACConfig
    presets = PRESETS
    critic_count = 2
    _family: Any = None  # The distributions that the user has chosen, if any.

    @property
    def return_size(self) -> int:
        return self.config.atoms if self.config.categorical else 1

    @property
    def support(self) -> Array:
        """The normalized return at each atom of a categorical critic."""
        return np.linspace(-LARGEST_RETURN, LARGEST_RETURN, self.config.atoms, dtype="f4")

    def mean(self, predicted: Tensor) -> Tensor:
        if not self.config.categorical:
            return super().mean(predicted)
        return tf.reduce_sum(tf.nn.softmax(predicted) * self.support, -1)

    def build_policy(self) -> None:
        self._family = self.chosen_distributions(reparameterized=True)
        size = self._family.size if self._family else 2 * self.spaces.actions.width
        self.actor = self.add_network("actor", {"action": (size, 0.01)})
        super().build_policy()

    def build_learner(self) -> None:
        super().build_learner()
        config = self.config
        self.log_temperature = self.add_weight("log_temperature", math.log(config.temperature))
        trained = [self.actor, *([self.log_temperature] if config.learn_temperature else [])]
        self.actor_optimizer = self.add_optimizer(trained, "actor", config.actor_learning_rate)
        given = config.target_entropy
        self.target_entropy = -self.spaces.actions.width if given is None else given

    def choose(
        self, steps: Step | Window, noise: Any, training: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Actions [T, B, A] and their log densities. Zero noise gives the greedy action."""
        outputs = self.actor_outputs(self.actor, steps, training)
        if self._family:
            return self._family(outputs).squashed(noise)
        return squashed_normal(*self._gaussian(outputs), noise)

    def _gaussian(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the mean and the log standard deviation, before the tanh."""
        mean, log_deviation = tf.split(outputs, 2, -1)
        return mean, tf.clip_by_value(log_deviation + self.config.initial_log_deviation, -20.0, 2.0)

    def _policy_distribution(self, step: Step, state: Tensor) -> Any:
        actions, outputs = (
            self.spaces.actions,
            self.actor_outputs(self.actor, self.arrive(step, state)[0])[0],
        )
        if self._family and self._family.is_bounded:
            return distributions.of_head(actions, self._family, outputs)
        if self._family:
            return distributions.squashed(actions, self._family(outputs).as_tfp())
        mean, log_deviation = self._gaussian(outputs)
        return distributions.squashed(
            actions, tfp().distributions.MultivariateNormalDiag(mean, tf.exp(log_deviation))
        )

    def action_value(self, steps: Step | Window, action: Tensor) -> Tensor:
        """Returns the value [T, B] that the actor maximizes: the smaller of the critics' Qs."""
        return tf.reduce_min(self.q_values(self.critics, steps, action), 0)

    def policy(self, step: Step, state: Tensor, key: Key | None) -> Decision:
        steps, state = self.arrive(step, state)
        noise = 0.0 if key is None else keys.normal(key, keys.shape_of(step.action))
        action, _ = self.choose(steps, noise)
        value = self.action_value(steps, action)[0]
        return Decision(action[0], {"value": value}, state)

    def explore(self, step: Step, state: Tensor, key: Key) -> Decision:
        noise = keys.normal(keys.fold_in(key, 0), step.action.shape)
        steps, state = self.arrive(step, state)
        action, _ = self.choose(steps, noise)
        return Decision(self.random_until_learning(key, action[0]), {}, state)

    def update(self, batch: ReplayBatch, key: Key) -> Tensor:
        noise, next_noise = tf.unstack(keys.normal(key, [2, *batch["action"].shape]))
        batch = batch | {"noise": noise, "next_noise": next_noise}
        per_sample = self.optimizer.minimize(self.critic_loss, batch).per_sample
        update_actor = functools.partial(self.actor_optimizer.minimize, self.actor_loss, batch)
        if self.config.actor_delay == 1:
            update_actor()
        else:
            when(self.clock.updates % self.config.actor_delay == 0, update_actor)
        update_targets(self.target_critics, self.critics, self.config.target_rate)
        return per_sample

    def _returns_beside(self, critics: Sequence[Any], batch: ReplayBatch, action: Tensor) -> Tensor:
        """Returns `returns` for the replayed actions and for the next ones, as two tensors.

        Both go through a critic together, so that batch normalization treats them alike (Bhatt et
        al. 2024).
        """
        now = batch["step"], batch["action"] * batch["valid"][..., None]
        both = tree_map(lambda *pair: tf.concat(pair, 0), now, (batch["next"], action))
        return tf.split(self.returns(critics, *both, training=True), 2, 1)

    def _following(self, batch: ReplayBatch) -> _Following:
        seen = self._next(batch)
        action, log_prob = self.choose(seen, batch["next_noise"])
        if self.config.batch_norm:
            returns = self._returns_beside(self.target_critics, batch, action)[1]
        else:
            returns = self.returns(self.target_critics, seen, action)
        return _Following((batch["next"], batch["next_noise"]), action, log_prob, returns)

    def next_value(self, batch: ReplayBatch) -> Tensor:
        known = batch.get("following")  # An override may have changed what that was for.
        inputs = batch["next"], batch["next_noise"]
        if not (known and all(map(operator.is_, known.inputs, inputs))):
            known = self._following(batch)
        *_, log_prob, returns = known
        return tf.reduce_min(self.mean(returns), 0) - tf.exp(self.log_temperature) * log_prob

    def critic_loss(self, batch: ReplayBatch) -> Loss:
        """The critics' squared TD error, or with `atoms`, their cross-entropy.

        The next step's distribution is the lower target critic's, with `next_value` as its mean.

        Args:
            batch: What `sample` gave.

        Returns:
            The loss, with the terms to log.
        """
        following = self._following(batch)
        value = self.next_value(batch | {"following": following})
        if self.config.batch_norm:
            predicted = self._returns_beside(self.critics, batch, following.action)[0]
        else:
            predicted = self.returns(self.critics, batch["step"], batch["action"], training=True)
        target, q = batch["reward"] + batch["discount"] * value, self.mean(predicted)
        if not self.config.categorical:
            errors = losses.squared_error(q, tf.broadcast_to(target, q.shape))
            return self.reduced(batch, tf.reduce_sum(errors, 0), q, target)
        means = self.mean(following.returns)[..., None]
        lowest = tf.one_hot(tf.argmin(means, 0), self.critic_count, axis=0)
        mass = tf.nn.softmax(tf.reduce_sum(lowest * following.returns, 0))
        spread = batch["discount"][..., None] * (self.support - tf.reduce_min(means, 0))
        wanted = losses.categorical_projection(target[..., None] + spread, mass, self.support)
        errors = losses.cross_entropy(predicted, tf.stack([wanted] * self.critic_count))
        return self.reduced(batch, tf.reduce_sum(errors, 0), q, target)

    def actor_loss(self, batch: ReplayBatch) -> Loss:
        """Sums the actor's and the temperature's losses. No gradient passes between the two.

        Args:
            batch: What `sample` gave.

        Returns:
            The loss, with the terms to log.
        """
        seen = self._encoded(batch["step"])
        action, log_prob = self.choose(seen, batch["noise"], training=True)
        q = self.action_value(seen, action)
        temperature = tf.stop_gradient(tf.exp(self.log_temperature))
        surplus = tf.stop_gradient(-log_prob - self.target_entropy)
        rows = {
            "loss/actor": temperature * log_prob - q,
            "loss/temperature": self.log_temperature * surplus,
            "train/entropy": -log_prob,
            "train/temperature": temperature,
        }
        terms = weighted_sums(rows, batch["weight"])
        return Loss(terms["loss/actor"] + terms["loss/temperature"], terms)
