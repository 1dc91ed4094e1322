"""PPO (Schulman et al. 2017): several epochs of clipped policy updates on each unroll.

Advantages are standardized over the whole unroll, and minibatches are made equal in size, so a
small remainder cannot give a noisy or undefined update.
"""

from __future__ import annotations

import math
from typing import Any

from tfagents_lite.agents import actor_critic
from tfagents_lite.agents.actor_critic import ActorCriticConfig, combine
from tfagents_lite.core.config import TeamConfig, option, options
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Decision, Key, Step, Tensor, Unroll
from tfagents_lite.engine.algorithm import Context
from tfagents_lite.losses import value
from tfagents_lite.losses.policy import clipped_surrogate
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import fuse, loop, take, tree_map
from tfagents_lite.optimizers.optimizer import Loss, weighted_sums

ACTIONS = actor_critic.ACTIONS
Policy = actor_critic.ActorCritic


# fmt: off
@options
class Config(ActorCriticConfig, TeamConfig):
    """PPO: proximal policy optimization."""

    total_steps: int = 300_000
    unroll_length: int = 128
    gae_lambda: float = 0.95
    entropy_weight: float = 0.0
    optimizer_epsilon: float = 1e-5

    batch_size: int = option(
        256, "Most steps in a minibatch. A recurrent network takes whole unrolls.", low=1)
    epochs: int = option(4, "Passes over each unroll.", low=1)
    clip: float = option(0.2, "How far from 1 the probability ratio is rewarded.", above=0)
    anneal_clip: bool = option(False, "Lower that linearly to 0 over the run.")
    value_clip: float = option(0.0, "The same for the value's change; 0 turns it off.", low=0)
    kl_stop: float = option(
        0.0, "End an unroll's epochs once a minibatch's KL exceeds this; 0 never does.", low=0)
    normalize_advantages: bool = option(True, "Standardize advantages over each unroll.")


PRESETS: dict[str, dict[str, Any]] = {
    "vector": dict(epochs=8, learning_rate=1e-3, anneal_learning_rate=True, entropy_weight=0.01,
                   normalize_observations=True, normalize_returns=True),
    # Before the first sparse reward, normalized advantages are only the critic's noise, enlarged.
    "grid": dict(learning_rate=1e-3, anneal_learning_rate=True, entropy_weight=0.01,
                 normalize_observations=True, normalize_advantages=False, total_steps=500_000,
                 eval_episodes=50),
    "image": dict(learning_rate=2.5e-4, anneal_learning_rate=True, entropy_weight=0.01,
                  normalize_returns=True, total_steps=2_000_000),
    "atari": dict(learning_rate=2.5e-4, anneal_learning_rate=True, clip=0.1, entropy_weight=0.01,
                  clip_rewards=True, terminal_on_life_loss=True, total_steps=10_000_000),
    "continuous": dict(unroll_length=256, epochs=10, batch_size=128, learning_rate=3e-4,
                       entropy_weight=0.0, total_steps=1_000_000),
    "CartPole-v1": dict(unroll_length=32, epochs=10, gae_lambda=0.9, anneal_clip=True,
                        entropy_weight=0.0, total_steps=100_000, eval_episodes=30),
    "Acrobot-v1": dict(total_steps=200_000, eval_episodes=30),
    "MountainCar-v0": dict(num_envs=16, unroll_length=16, epochs=4, gae_lambda=0.98,
                           learning_rate=3e-3, entropy_weight=0.02, total_steps=1_000_000,
                           eval_episodes=30),
    "Pendulum-v1": dict(unroll_length=128, gamma=0.95, learning_rate=1e-3, entropy_weight=0.01,
                        activation="relu", total_steps=200_000, eval_episodes=50),
    "LunarLander-v3": dict(num_envs=16, unroll_length=256, gamma=0.999, gae_lambda=0.98,
                           total_steps=1_000_000, eval_episodes=30),
    "Recall-v0": dict(num_envs=32, unroll_length=24, total_steps=200_000, eval_episodes=100),
}
# fmt: on


class Agent:
    def __init__(self, config: Config, context: Context, policy: Policy) -> None:
        self._config, self._context, self._policy = config, context, policy
        self._optimizer = context.optimizer(policy.parts)
        # What gets shuffled is sequences. Without a state to carry, each step is one.
        self._length = config.unroll_length if policy.state_size else 1
        self._sequences = context.num_envs * config.unroll_length // self._length
        self._minibatches = math.ceil(self._sequences / max(config.batch_size // self._length, 1))
        self._width = math.ceil(self._sequences / self._minibatches)

    def act(self, step: Step, state: Tensor, key: Key) -> Decision:
        return self._policy.decide(step, state, key)

    def learn(self, unroll: Unroll, key: Key) -> None:
        config, context = self._config, self._context
        data = self.prepare(unroll)
        clip = context.annealed(config.clip, config.anneal_clip)
        entropy_weight = context.annealed(config.entropy_weight, config.anneal_entropy)
        order = fuse(lambda: self._shuffled(key))

        def update(i: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
            chosen = tf.gather(order, i)
            batch = tree_map(lambda x: tf.gather(x, chosen % self._sequences, axis=1), data)
            batch["weight"] = context.mean_weights(batch.pop("valid") & (chosen < self._sequences))
            loss = self._optimizer.step(lambda share: self.loss(share, clip, entropy_weight), batch)
            return i + 1, loss.metrics["train/kl"]

        def going(i: Tensor, kl: Tensor) -> Tensor:
            more = i < config.epochs * self._minibatches
            return more & (kl <= config.kl_stop) if config.kl_stop else more

        loop(going, update, (tf.constant(0), tf.constant(0.0)))

    def _shuffled(self, key: Key) -> Tensor:
        """One row of sequence numbers per update. Numbers past the last sequence are padding."""
        size = self._minibatches * self._width
        orders = keys.permutations(key, self._config.epochs, size)
        return tf.reshape(orders, [-1, self._width])

    def prepare(self, unroll: Unroll) -> dict[str, Any]:
        """Everything that the loss needs, as [length, sequences, ...]."""
        policy, action = self._policy, unroll.steps.action[1:]
        target, advantage = fuse(lambda: policy.targets(unroll))
        old_value = target - advantage
        if self._config.normalize_advantages:
            advantage = actor_critic.standardize(advantage, unroll.valid, self._context)
        data = {
            "steps": take(unroll.steps, slice(-1)),
            "state": unroll.states[:-1],
            "action": action,
            "log_prob": policy.distribution(unroll.outputs["parameters"]).log_prob(action),
            "value": old_value,
            "target": target,
            "advantage": advantage,
            "valid": unroll.valid,
        }
        data = tree_map(
            lambda x: tf.reshape(x, [self._length, self._sequences, *x.shape[2:]]), data
        )
        return data | {"state": data["state"][:1]}

    def loss(self, batch: dict[str, Any], clip: Tensor, entropy_weight: Tensor) -> Loss:
        config = self._config
        predicted, _ = self._policy.unroll(batch["steps"], batch["state"][0], training=True)
        distribution = self._policy.distribution(predicted.parameters)
        change = distribution.log_prob(batch["action"]) - batch["log_prob"]
        change = tf.where(batch["weight"] > 0, change, 0.0)  # Its exponential must stay finite.
        ratio = tf.exp(change)
        if config.value_clip:
            error = value.clipped_squared(
                predicted.value, batch["target"], batch["value"], config.value_clip
            )
        else:
            error = value.squared(predicted.value, batch["target"])
        rows = {
            "loss/policy": clipped_surrogate(ratio, batch["advantage"], clip),
            "loss/value": error,
            "train/entropy": distribution.entropy(),
            "train/kl": ratio - 1 - change,
            "train/clipped_fraction": tf.cast(tf.abs(ratio - 1) > clip, tf.float32),
        }
        terms = weighted_sums(rows, batch["weight"])
        return Loss(combine(terms, config.value_weight, entropy_weight), terms)
