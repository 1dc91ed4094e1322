"""PQN (Gallici et al. 2025): Q-learning on fresh unrolls, with no replay and no target network.

Many envs take the place of replay, and layer normalization replaces the target network.
"""

from __future__ import annotations

import math

from tfagents_lite import losses
from tfagents_lite.agents.base import Agent
from tfagents_lite.agents.exploration import (
    BOLTZMANN_DEFAULTS,
    NEAR_BASELINE,
    ExplorationConfig,
    exploration_rate,
    rate_metric,
    sample_action,
    with_bonus_noise,
)
from tfagents_lite.agents.pictures import ATARI, IMAGE
from tfagents_lite.core.config import CuriosityConfig
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.options import option, options
from tfagents_lite.core.types import Decision, Key, Presets, Step, Tensor, Unroll
from tfagents_lite.losses import Loss, weighted_sums
from tfagents_lite.networks import branches, parameter_count
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import jit, repeat, take, tree_map
from tfagents_lite.replay.batches import UnrollBatch


# fmt: off
@options
class PQNConfig(ExplorationConfig, CuriosityConfig):
    """PQN: parallel Q-learning, without replay."""

    total_steps: int = 500_000
    num_envs: int = 32
    unroll_length: int = 32
    learning_rate: float = 5e-4
    max_grad_norm: float = 10.0
    activation: str = "relu"
    initializer: str = "fan_in"
    layer_norm: bool = True
    imitation_fraction: float = 1.0

    q_lambda: float = option(0.65, "Lambda of the returns; 0 looks one step ahead.", low=0, high=1)
    epochs: int = option(2, "Passes over each unroll.", low=1, high=10_000)
    batch_size: int = option(128, "Most steps in a minibatch.", low=1, high=2**31 - 1)


_ANY = dict(BOLTZMANN_DEFAULTS, anneal_learning_rate=True)
PRESETS: Presets = {
    "vector": dict(_ANY, hidden_sizes=(128, 128), learning_rate=1e-3, epochs=4,
                   exploration_fraction=0.2, epsilon_end=0.02, epsilon_repeat=0.8),
    "grid": dict(_ANY, torso="small", learning_rate=1e-3, q_lambda=0.8, epsilon_end=0.02,
                 total_steps=1_000_000),
    "baseline": NEAR_BASELINE,
    "board": dict(torso="auto"),
    "image": dict(IMAGE | _ANY, learning_rate=2.5e-4, total_steps=2_000_000),
    "atari": dict(ATARI | _ANY, learning_rate=2.5e-4, epsilon_end=0.001, total_steps=10_000_000),
    "paper": dict(total_steps=50_000_000, torso="nature", num_envs=128, learning_rate=2.5e-4,
                  epsilon_end=0.001),
}
# fmt: on


class PQN(Agent):
    """Q-learning on lambda returns from many envs, without replay (Gallici et al. 2025).

    Example:
        >>> agent = tl.agents.PQN("CartPole-v1", q_lambda=0.9)
    """

    Config = PQNConfig
    config: PQNConfig
    search_space = Agent.search_space | {
        "q_lambda": [0.5, 0.65, 0.8, 0.9],
        "epochs": [2, 4, 8],
        "epsilon_end": {"low": 0.005, "high": 0.1, "log": True},
    }
    presets = PRESETS
    action_kinds = ("Discrete", "MultiDiscrete")

    def build_policy(self) -> None:
        heads = {"q": (parameter_count(self.spaces.actions), 1.0)}
        heads |= {"value": (1, 1.0)} if branches.has_branches(self.spaces.actions) else {}
        self.network = self.add_network("network", heads)

    def build_learner(self) -> None:
        self.optimizer = self.add_optimizer([self.network])

    def _predictions(self, steps: Step, training: bool = False) -> Tensor:
        """Returns [T, B, A, 1], as `networks.branches` takes it."""
        outputs, _ = self.network(steps, None, training=training)
        q = outputs["q"][..., None]
        return (
            branches.with_value(self.spaces.actions, q, outputs["value"])
            if "value" in outputs
            else q
        )

    def q_values(self, step: Step) -> Tensor:
        """Returns Q values [B, A], with those of masked actions far below all others."""
        q = self._predictions(take(step, None))[0, ..., 0]
        return branches.q_values(self.spaces.actions, q, self.spaces.mask(step.observation))

    def policy(self, step: Step, state: Tensor, key: Key | None) -> Decision:
        q, mask = self.q_values(step), self.spaces.mask(step.observation)
        action = branches.greedy(self.spaces.actions, q)
        if key is not None:
            rate = exploration_rate(self.config, tf.constant(1.0))
            action = sample_action(self.config, self.spaces.actions, q, mask, step, key, rate)
        return Decision(action, {"q_values": q, "value": tf.reduce_max(q, -1)}, state)

    def explore(self, step: Step, state: Tensor, key: Key) -> Decision:
        q, mask = self.q_values(step), self.spaces.mask(step.observation)
        config, rate = self.config, exploration_rate(self.config, self.clock.progress())
        action = sample_action(
            config,
            self.spaces.actions,
            with_bonus_noise(q, self.rewards, key),
            mask,
            step,
            key,
            rate,
            repeat=config.epsilon_repeat,
        )
        return Decision(action, {"value": tf.reduce_max(q, -1)}, state)

    def targets(self, unroll: Unroll) -> Tensor:
        """Peng's Q(lambda), from the values seen while acting. Override it for another target.

        Args:
            unroll: T transitions.

        Returns:
            [T, B]
        """
        final = tf.reduce_max(self.q_values(take(unroll.steps, -1)), -1)
        values = tf.concat([unroll.outputs["value"], final[None]], 0)
        transitions = self.rewards.transitions(unroll.steps)
        return losses.lambda_returns(transitions, values, self.config.q_lambda)

    def learn(self, unroll: Unroll, key: Key) -> None:
        config, size = self.config, self.num_envs * self.config.unroll_length
        data = {
            "steps": unroll.before,
            "action": unroll.after.action,
            "target": jit(lambda: self.targets(unroll)),
            "valid": unroll.valid,
        }
        data = tree_map(lambda x: tf.reshape(x, [1, size, *x.shape[2:]]), data)
        count = math.ceil(size / config.batch_size)
        width = math.ceil(size / count)  # Numbers past the last step are padding.
        order = jit(lambda: keys.permutations(key, config.epochs, count * width))

        def update(i: Tensor) -> None:
            chosen = tf.gather(tf.reshape(order, [-1, width]), i)
            batch = tree_map(lambda x: tf.gather(x, chosen % size, axis=1), data)
            batch["weight"] = self.mean_weights(batch.pop("valid") & (chosen < size))
            self.optimizer.minimize(self.loss, batch)

        repeat(config.epochs * count, update)
        self.metrics.add({rate_metric(config): exploration_rate(config, self.clock.progress())})

    def loss(self, batch: UnrollBatch) -> Loss:
        """The squared error of one minibatch. Override it to change or add to it.

        Args:
            batch: `steps`, `action`, `target` and `weight`, each [1, B, ...].

        Returns:
            The loss, with the terms to log.
        """
        predictions = self._predictions(batch["steps"], training=True)
        q = branches.taken(self.spaces.actions, predictions, batch["action"])[..., 0]
        rows = {
            "loss/q": losses.squared_error(q, batch["target"]),
            "train/q": q,
            "train/td_error": tf.abs(batch["target"] - q),
        }
        terms = weighted_sums(rows, batch["weight"])
        return Loss(terms["loss/q"], terms)
