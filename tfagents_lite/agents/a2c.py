"""A2C: the advantage actor-critic of Mnih et al. 2016, on one synchronous batch of envs."""

from __future__ import annotations

from tfagents_lite.agents.actor_critic import ActorCritic, ActorCriticConfig, total_loss
from tfagents_lite.agents.pictures import ATARI, IMAGE
from tfagents_lite.core.config import MultiAgentConfig
from tfagents_lite.core.options import option, options
from tfagents_lite.core.types import Key, Presets, Unroll
from tfagents_lite.losses import Loss, weighted_sums
from tfagents_lite.ops.control import jit
from tfagents_lite.replay.batches import UnrollBatch


# fmt: off
@options
class A2CConfig(ActorCriticConfig, MultiAgentConfig):
    """A2C: a synchronous advantage actor-critic."""

    total_steps: int = 300_000
    num_envs: int = 16
    optimizer: str = "rmsprop"
    learning_rate: float = 7e-4
    optimizer_epsilon: float = 1e-5

    normalize_advantages: bool = option(False, "Standardize advantages over each unroll.")


PRESETS: Presets = {
    "vector": dict(activation="relu", layer_norm=True, optimizer="adam", learning_rate=1e-3,
                   anneal_learning_rate=True, num_envs=4, unroll_length=16, gamma=0.995,
                   gae_lambda=0.9, entropy_weight=0.0003),
    "grid": dict(optimizer="adam", learning_rate=1e-3, unroll_length=8, gae_lambda=0.95,
                 total_steps=500_000),
    "image": dict(IMAGE, total_steps=2_000_000),
    "atari": dict(ATARI, value_weight=0.25, total_steps=10_000_000),
    "paper": dict(total_steps=10_000_000, torso="nature", value_weight=0.25,
                  anneal_learning_rate=True),
    "continuous": dict(gamma=0.985, entropy_weight=0.0003),
}
# fmt: on


class A2C(ActorCritic):
    """The synchronous advantage actor-critic (Mnih et al. 2016).

    Example:
        >>> agent = tl.agents.A2C("CartPole-v1", entropy_weight=0.02)
    """

    Config = A2CConfig
    config: A2CConfig
    search_space = ActorCritic.search_space | {
        "unroll_length": [8, 16, 32],
    }
    presets = PRESETS

    def learn(self, unroll: Unroll, key: Key) -> None:
        config = self.config
        target, advantage = jit(lambda: self.targets(unroll, self.values(unroll)))
        if config.normalize_advantages:
            advantage = self.standardize(advantage, unroll.valid)
        batch = {
            "steps": unroll.before,
            "state": unroll.states[:1],
            "action": unroll.steps.action[1:],
            "target": target,
            "advantage": advantage,
            "weight": self.mean_weights(unroll.valid),
            "entropy_weight": self.clock.annealed(config.entropy_weight, config.anneal_entropy),
        }
        self.optimizer.minimize(self.loss, batch)

    def loss(self, batch: UnrollBatch) -> Loss:
        """The policy, value and entropy terms. Override it to change or add to them.

        Args:
            batch: `steps`, `action`, `target`, `advantage` and `weight`, each [T, B, ...]; the
                first `state`, [1, B, S]; and `entropy_weight`.

        Returns:
            The loss, with the terms to log.
        """
        predicted, _ = self.forward(batch["steps"], batch["state"][0], training=True)
        rows = self.loss_terms(predicted, batch["action"], batch["advantage"], batch["target"])
        terms = weighted_sums(rows, batch["weight"])
        return Loss(total_loss(terms, self.config.value_weight, batch["entropy_weight"]), terms)
