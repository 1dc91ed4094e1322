"""A2C: the advantage actor-critic of Mnih et al. 2016, on one synchronous batch of envs."""

from __future__ import annotations

from typing import Any

from tfagents_lite.agents import actor_critic
from tfagents_lite.agents.actor_critic import ActorCriticConfig, combine
from tfagents_lite.core.config import TeamConfig, option, options
from tfagents_lite.core.types import Decision, Key, Step, Tensor, Unroll
from tfagents_lite.engine.algorithm import Context
from tfagents_lite.ops.control import fuse, take
from tfagents_lite.optimizers.optimizer import Loss, weighted_sums

ACTIONS = actor_critic.ACTIONS
Policy = actor_critic.ActorCritic


# fmt: off
@options
class Config(ActorCriticConfig, TeamConfig):
    """A2C: a synchronous advantage actor-critic."""

    total_steps: int = 300_000
    num_envs: int = 16
    optimizer: str = "rmsprop"
    learning_rate: float = 7e-4
    optimizer_epsilon: float = 1e-5

    normalize_advantages: bool = option(False, "Standardize advantages over each unroll.")


PRESETS: dict[str, dict[str, Any]] = {
    "vector": dict(optimizer="adam", learning_rate=1e-3, anneal_learning_rate=True,
                   unroll_length=8, gae_lambda=0.95, normalize_observations=True,
                   normalize_returns=True, entropy_weight=0.003),
    "grid": dict(optimizer="adam", learning_rate=1e-3, unroll_length=8, gae_lambda=0.95,
                 normalize_observations=True, total_steps=500_000),
    "image": dict(normalize_returns=True, total_steps=2_000_000),
    "atari": dict(clip_rewards=True, terminal_on_life_loss=True, value_weight=0.25,
                  total_steps=10_000_000),
    "continuous": dict(entropy_weight=0.0),
    "CartPole-v1": dict(eval_episodes=30),
    "MountainCar-v0": dict(entropy_weight=0.02, total_steps=1_000_000, eval_episodes=30),
    "LunarLander-v3": dict(num_envs=8, gamma=0.995, entropy_weight=0.0, eval_episodes=30),
    "Pendulum-v1": dict(gamma=0.95, gae_lambda=0.9, entropy_weight=0.01, activation="relu",
                        total_steps=1_000_000),
}
# fmt: on


class Agent:
    def __init__(self, config: Config, context: Context, policy: Policy) -> None:
        self._config, self._context, self._policy = config, context, policy
        self._optimizer = context.optimizer(policy.parts)

    def act(self, step: Step, state: Tensor, key: Key) -> Decision:
        decision = self._policy.decide(step, state, key)
        del decision.outputs["parameters"]
        return decision

    def learn(self, unroll: Unroll, key: Key) -> None:
        config, context = self._config, self._context
        target, advantage = fuse(lambda: self._policy.targets(unroll))
        if config.normalize_advantages:
            advantage = actor_critic.standardize(advantage, unroll.valid, context)
        entropy_weight = context.annealed(config.entropy_weight, config.anneal_entropy)
        batch = {
            "steps": take(unroll.steps, slice(-1)),
            "state": unroll.states[:1],
            "action": unroll.steps.action[1:],
            "target": target,
            "advantage": advantage,
            "weight": context.mean_weights(unroll.valid),
        }
        self._optimizer.step(lambda share: self.loss(share, entropy_weight), batch)

    def loss(self, batch: dict[str, Any], entropy_weight: Tensor) -> Loss:
        predicted, _ = self._policy.unroll(batch["steps"], batch["state"][0], training=True)
        rows = self._policy.losses(predicted, batch["action"], batch["advantage"], batch["target"])
        terms = weighted_sums(rows, batch["weight"])
        return Loss(combine(terms, self._config.value_weight, entropy_weight), terms)
