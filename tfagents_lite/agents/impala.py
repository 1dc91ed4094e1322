"""IMPALA (Espeholt et al. 2018): an actor-critic that acts while it learns, corrected by V-trace.

Departures from the paper: acting lags by exactly one unroll, so that a run can be repeated, and
each worker has a learner of its own. A compiled env has no lag.
"""

from __future__ import annotations

from tfagents_lite import losses
from tfagents_lite.agents import a2c
from tfagents_lite.agents.actor_critic import ActorCritic, ActorCriticConfig, total_loss
from tfagents_lite.agents.pictures import ATARI, IMAGE
from tfagents_lite.core.config import MultiAgentConfig, OverlapConfig
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.options import options
from tfagents_lite.core.types import Decision, Key, Presets, Step, Tensor, Unroll
from tfagents_lite.losses import Loss, weighted_sums
from tfagents_lite.ops.control import take
from tfagents_lite.replay.batches import UnrollBatch


# fmt: off
@options
class IMPALAConfig(ActorCriticConfig, MultiAgentConfig, OverlapConfig):
    """IMPALA: an actor-critic that collects while it learns, with V-trace."""

    total_steps: int = 300_000
    num_envs: int = 16
    unroll_length: int = 20
    learning_rate: float = 6e-4
    overlap: bool = True


_PIXELS = dict(unroll_length=10, anneal_learning_rate=True, gae_lambda=0.9, value_weight=0.25,
               entropy_weight=0.003)
PRESETS: Presets = {
    **{name: a2c.PRESETS[name] for name in ("vector", "grid", "continuous")},
    # With less exploration, the policy converges before it learns to use its memory.
    "recurrent": dict(num_envs=16, entropy_weight=0.01),
    "image": dict(IMAGE | _PIXELS, total_steps=2_000_000),
    "atari": dict(ATARI | _PIXELS, total_steps=5_000_000),
    # The paper sums its loss over a batch's 640 steps, and we average.
    "paper": dict(total_steps=50_000_000, torso="resnet", num_envs=32, optimizer="rmsprop",
                  optimizer_epsilon=0.01 / 640**2, anneal_learning_rate=True, value_weight=0.25,
                  max_grad_norm=40 / 640),
    "turns": dict(overlap=False),
}
# fmt: on


class IMPALA(ActorCritic):
    """The importance-weighted actor-learner (Espeholt et al. 2018).

    Example:
        >>> agent = tl.agents.IMPALA("CartPole-v1", num_envs=8)
    """

    Config = IMPALAConfig
    config: IMPALAConfig
    presets = PRESETS

    def explore(self, step: Step, state: Tensor, key: Key) -> Decision:
        action, outputs, state = super().explore(step, state, key)
        return Decision(action, {"parameters": outputs["parameters"]}, state)

    def learn(self, unroll: Unroll, key: Key) -> None:
        config, behaviour = self.config, self.distribution(unroll.outputs["parameters"])
        batch = {
            "steps": unroll.steps,
            "state": unroll.states[:1],
            "log_prob": behaviour.log_prob(unroll.steps.action[1:]),
            "transitions": self.rewards.transitions(unroll.steps),
            "weight": self.mean_weights(unroll.valid),
            "entropy_weight": self.clock.annealed(config.entropy_weight, config.anneal_entropy),
        }
        self.optimizer.minimize(self.loss, batch)

    def loss(self, batch: UnrollBatch) -> Loss:
        """The policy, value and entropy terms. Override it to change or add to them.

        Args:
            batch: `steps`, [T + 1, B]; the first `state`, [1, B, S]; each action's `log_prob` at
                the time of acting, the `transitions` and `weight`, each [T, B]; `entropy_weight`.

        Returns:
            The loss, with the terms to log.
        """
        config, action = self.config, batch["steps"].action[1:]
        predicted, _ = self.forward(batch["steps"], batch["state"][0], training=True)
        acted = take(predicted, slice(-1))
        change = self.distribution(acted.parameters).log_prob(action) - batch["log_prob"]
        ratio = tf.exp(tf.where(batch["weight"] > 0, change, 0.0))
        target = losses.vtrace(batch["transitions"], predicted.value, ratio, config.gae_lambda)
        rows = self.loss_terms(acted, action, target - acted.value, target)
        rows["train/importance_weight"] = tf.minimum(ratio, 1.0)
        terms = weighted_sums(rows, batch["weight"])
        return Loss(total_loss(terms, config.value_weight, batch["entropy_weight"]), terms)
