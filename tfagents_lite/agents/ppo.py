"""PPO (Schulman et al. 2017): several epochs of clipped policy updates on each unroll.

Advantages are standardized over the whole unroll, and minibatches are made equal in size, so a
small remainder cannot give a noisy or undefined update. With `overlap`, the ratio is clipped
around the policy at the start of an unroll's updates, and an importance weight corrects for the
older policy that acted (Hilton et al. 2022).
"""

from __future__ import annotations

import math
from typing import Any

from tfagents_lite import losses
from tfagents_lite.agents.actor_critic import ActorCritic, ActorCriticConfig, total_loss
from tfagents_lite.agents.pictures import ATARI, IMAGE
from tfagents_lite.core.config import MultiAgentConfig, OverlapConfig
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.options import option, options
from tfagents_lite.core.types import Key, Presets, Tensor, Unroll
from tfagents_lite.losses import Loss, weighted_sums
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import jit, tree_map, while_loop
from tfagents_lite.replay.batches import UnrollBatch

LARGEST_LAG_WEIGHT = 2.0


# fmt: off
@options
class PPOConfig(ActorCriticConfig, MultiAgentConfig, OverlapConfig):
    """PPO: proximal policy optimization."""

    total_steps: int = 300_000
    unroll_length: int = 128
    gae_lambda: float = 0.95
    entropy_weight: float = 0.0
    optimizer_epsilon: float = 1e-5

    batch_size: int = option(
        256, "Most steps in a minibatch. A recurrent network takes whole sequences.", low=1,
        high=2**31 - 1)
    sequence_length: int | None = option(
        None, "Steps that a recurrent network learns from in a row. auto: the unroll.", low=1,
        high=10**7)
    epochs: int = option(4, "Passes over each unroll.", low=1, high=10_000)
    clip: float = option(0.2, "Clip range of the probability ratio, on each side of 1.", above=0)
    anneal_clip: bool = option(False, "Lower the clip range linearly to 0 over the run.")
    value_clip: float = option(0.0, "Clip range of the change in the value; 0 turns it off.", low=0)
    kl_stop: float = option(
        0.0, "End an unroll's epochs once a minibatch's KL exceeds this; 0 never does.", low=0)
    normalize_advantages: bool = option(True, "Standardize advantages over each unroll.")

    def rebatched(self, num_envs: int) -> dict[str, Any]:
        kept = {"sequence_length": self.sequence_length or self.unroll_length}
        return super().rebatched(num_envs) | kept


_PIXELS = dict(num_envs=16, unroll_length=32, epochs=3, batch_size=128, learning_rate=5e-4,
               anneal_learning_rate=True, gae_lambda=0.9, entropy_weight=0.01,
               total_steps=2_000_000)
PRESETS: Presets = {
    "vector": dict(activation="relu", layer_norm=True, epochs=8, learning_rate=1e-3,
                   anneal_learning_rate=True, entropy_weight=0.01),
    # Before the first sparse reward, normalized advantages are only the critic's noise, enlarged.
    "grid": dict(learning_rate=1e-3, anneal_learning_rate=True, entropy_weight=0.01,
                 normalize_advantages=False, total_steps=500_000, eval_episodes=50),
    "image": IMAGE | _PIXELS,
    "atari": ATARI | _PIXELS,
    "paper": dict(total_steps=10_000_000, torso="unreal", epochs=3, learning_rate=2.5e-4,
                  anneal_learning_rate=True, clip=0.1, anneal_clip=True, value_weight=1.0,
                  entropy_weight=0.01),
    "continuous": dict(hidden_sizes=(128, 128), num_envs=16, unroll_length=64, epochs=5,
                       batch_size=128, learning_rate=3e-4, entropy_weight=0.0,
                       initial_log_deviation=-1.0, total_steps=1_000_000),
    # Most of a return is the luck of which rows arrive, and a shorter horizon leaves that out.
    "choose": dict(gamma=0.95, gae_lambda=0.8, epochs=4),
    "graph": dict(epochs=4),
    "baseline": dict(gae_lambda=0.8),
    "pretrained": dict(learning_rate=1e-4, entropy_weight=0.0, kl_stop=0.02),
    "turns": dict(num_envs=64, unroll_length=32, epochs=4, batch_size=512, learning_rate=2e-3,
                  gae_lambda=0.8, entropy_weight=0.05, normalize_advantages=True,
                  total_steps=1_000_000, eval_episodes=100),
    # Nothing needs normalizing: a board's cells are 0 or 1, and a game pays -1, 0 or 1.
    "board": dict(normalize_observations=False, normalize_returns=False, total_steps=3_000_000),
    "classic/tictactoe-v3": dict(total_steps=200_000),
}
# fmt: on


class PPO(ActorCritic):
    """Proximal policy optimization (Schulman et al. 2017).

    Example:
        >>> agent = tl.agents.PPO("CartPole-v1", clip=0.1)
    """

    Config = PPOConfig
    config: PPOConfig
    search_space = ActorCritic.search_space | {
        "epochs": [4, 8, 16],
        "clip": [0.1, 0.2, 0.3],
    }
    presets = PRESETS

    def build_learner(self) -> None:
        super().build_learner()
        config = self.config
        # Minibatches are drawn as sequences. Without a recurrent state, a sequence is one step.
        self._length = (config.sequence_length or config.unroll_length) if self.state_size else 1
        if config.unroll_length % self._length:
            raise UsageError(
                f"--sequence_length={self._length} must divide --unroll_length="
                f"{config.unroll_length}."
            )
        self._sequences = self.num_envs * config.unroll_length // self._length
        self._minibatches = math.ceil(self._sequences / max(config.batch_size // self._length, 1))
        self._width = math.ceil(self._sequences / self._minibatches)

    def learn(self, unroll: Unroll, key: Key) -> None:
        config = self.config
        data = self.prepare(unroll)
        schedules = {
            "clip": self.clock.annealed(config.clip, config.anneal_clip),
            "entropy_weight": self.clock.annealed(config.entropy_weight, config.anneal_entropy),
        }
        order = jit(lambda: self._shuffled(key))

        def update(i: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
            chosen = tf.gather(order, i)
            batch = tree_map(lambda x: tf.gather(x, chosen % self._sequences, axis=1), data)
            batch["weight"] = self.mean_weights(batch.pop("valid") & (chosen < self._sequences))
            logged = self.optimizer.minimize(self.loss, batch | schedules).metrics
            return i + 1, logged["train/kl"] if config.kl_stop else tf.constant(0.0)

        def going(i: Tensor, kl: Tensor) -> Tensor:
            more = i < config.epochs * self._minibatches
            return more & (kl <= config.kl_stop) if config.kl_stop else more

        while_loop(going, update, (tf.constant(0), tf.constant(0.0)))

    def _shuffled(self, key: Key) -> Tensor:
        """One row of sequence numbers per update. Numbers past the last sequence are padding."""
        size = self._minibatches * self._width
        orders = keys.permutations(key, self.config.epochs, size)
        return tf.reshape(orders, [-1, self._width])

    def prepare(self, unroll: Unroll) -> dict[str, Any]:
        """Everything that the loss needs, as [length, sequences, ...]."""
        action = unroll.steps.action[1:]
        log_prob = self.distribution(unroll.outputs["parameters"]).log_prob(action)
        now = self.forward(unroll.steps, unroll.states[0])[0] if self.config.overlap else None
        target, advantage = jit(
            lambda: self.targets(unroll, now.value if now else self.values(unroll))
        )
        old_value = target - advantage
        if self.config.normalize_advantages:
            advantage = self.standardize(advantage, unroll.valid)
        if now:
            acted, log_prob = log_prob, self.distribution(now.parameters[:-1]).log_prob(action)
            ratio = tf.exp(tf.where(unroll.valid, log_prob - acted, 0.0))
            advantage *= tf.minimum(ratio, LARGEST_LAG_WEIGHT)
        data = {
            "steps": unroll.before,
            "state": unroll.states[:-1],
            "action": action,
            "log_prob": log_prob,
            "value": old_value,
            "target": target,
            "advantage": advantage,
            "valid": unroll.valid,
        }

        def cut(x: Tensor) -> Tensor:
            if 1 < self._length < x.shape[0]:
                return tf.concat(tf.split(x, x.shape[0] // self._length), 1)
            return tf.reshape(x, [self._length, self._sequences, *x.shape[2:]])

        data = tree_map(cut, data)
        return data | {"state": data["state"][:1]}

    def loss(self, batch: UnrollBatch) -> Loss:
        """The policy, value and entropy terms of one minibatch. Override it to add to them.

        Args:
            batch: `steps`, `action`, its old `log_prob` and `value`, `target`, `advantage` and
                `weight`, each [T, B, ...]; the first `state`, [1, B, S]; `clip` and
                `entropy_weight`.

        Returns:
            The loss, with the terms to log.
        """
        config, clip = self.config, batch["clip"]
        predicted, _ = self.forward(batch["steps"], batch["state"][0], training=True)
        distribution = self.distribution(predicted.parameters)
        change = distribution.log_prob(batch["action"]) - batch["log_prob"]
        change = tf.where(batch["weight"] > 0, change, 0.0)  # Its exponential must stay finite.
        ratio = tf.exp(change)
        if config.value_clip:
            error = losses.clipped_squared_error(
                predicted.value, batch["target"], batch["value"], config.value_clip
            )
        else:
            error = losses.squared_error(predicted.value, batch["target"])
        rows = {
            "loss/policy": self.policy_loss(ratio, batch["advantage"], clip),
            "loss/value": error,
            "train/entropy": distribution.entropy(),
            "train/kl": ratio - 1 - change,
            "train/clipped_fraction": tf.cast(tf.abs(ratio - 1) > clip, tf.float32),
        }
        terms = weighted_sums(rows, batch["weight"])
        return Loss(total_loss(terms, config.value_weight, batch["entropy_weight"]), terms)

    def policy_loss(self, ratio: Tensor, advantage: Tensor, clip: Tensor) -> Tensor:
        """The clipped surrogate. Override it for another objective.

        Args:
            ratio: [T, B], each action's current probability divided by its probability when taken.
            advantage: [T, B]
            clip: The clip range, after any annealing.

        Returns:
            [T, B], to be minimized.
        """
        return losses.clipped_surrogate(ratio, advantage, clip)
