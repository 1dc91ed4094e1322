"""ACER (Wang et al. 2016): an actor-critic that also learns from replayed sequences.

Retrace gives the Q targets, importance weights are truncated with a bias correction, and each
sample's policy gradient is kept within a trust region around an average policy.
"""

from __future__ import annotations

from typing import Any

from tfagents_lite import losses
from tfagents_lite.agents.actor_critic import total_loss
from tfagents_lite.agents.base import Agent
from tfagents_lite.agents.pictures import ATARI, IMAGE
from tfagents_lite.core.config import (
    AsyncConfig,
    CuriosityConfig,
    OverlapConfig,
    PrefillConfig,
    RecurrentConfig,
)
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.options import option, options
from tfagents_lite.core.types import Decision, Key, Presets, Step, Tensor, Unroll
from tfagents_lite.losses import Loss, weighted_sums
from tfagents_lite.losses.policy import acer_direction, follow, trust_region
from tfagents_lite.networks import Distribution, masked, update_target
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import repeat, take
from tfagents_lite.replay import samplers
from tfagents_lite.replay.batches import UnrollBatch


# fmt: off
@options
class ACERConfig(RecurrentConfig, PrefillConfig, AsyncConfig, OverlapConfig, CuriosityConfig):
    """ACER: an actor-critic with experience replay."""

    total_steps: int = 200_000
    num_envs: int = 16
    unroll_length: int = 20
    recurrent: bool = True
    learning_rate: float = 7e-4
    max_grad_norm: float = 10.0
    replay_capacity: int = 50_000

    imitation_weight: float = 0.1
    imitation_fraction: float = 0.25

    replay_ratio: float = option(
        4.0, "Mean of the Poisson number of replay updates per unroll.", low=0, high=100)
    on_policy_only: bool = option(
        False, "Learn only from fresh unrolls, and keep no replay buffer.", fixed=True)
    batch_size: int | None = option(
        None, "Sequences in a replay update. auto: as many as there are envs.", low=1,
        high=2**31 - 1)
    truncation: float = option(
        10.0, "The value c at which importance weights are truncated.", above=0)
    trust_region: bool = option(True, "Stay near the average policy.", fixed=True)
    trust_region_delta: float = option(1.0, "The bound on the linearized KL.", low=0)
    average_decay: float = option(0.99, "Decay of the average policy's weights.", low=0, high=1)
    value_weight: float = option(0.5, "Weight of the squared Q error.", low=0)
    entropy_weight: float = option(0.01, "Weight of the entropy bonus.", low=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.prefill and self.on_policy_only:
            raise UsageError("--prefill needs a replay. Drop --on_policy_only.")


PRESETS: Presets = {
    "vector": dict(lstm_size=64, learning_rate=1e-3, anneal_learning_rate=True, gamma=0.995,
                   entropy_weight=0.001),
    "grid": dict(total_steps=500_000),
    "image": dict(IMAGE, learning_rate=2.5e-4, total_steps=2_000_000),
    "atari": dict(ATARI, recurrent=False, optimizer="rmsprop", optimizer_epsilon=1e-5,
                  value_weight=0.25, replay_capacity=200_000, warmup_steps=20_000,
                  total_steps=10_000_000),
    "paper": dict(total_steps=50_000_000, torso="nature", recurrent=False, optimizer="rmsprop",
                  optimizer_epsilon=1e-5, anneal_learning_rate=True, value_weight=0.25,
                  entropy_weight=0.001, replay_capacity=16 * 50_000),
}
# fmt: on


class ACER(Agent):
    """The actor-critic with experience replay (Wang et al. 2016).

    Example:
        >>> agent = tl.agents.ACER("CartPole-v1", replay_ratio=2)
    """

    Config = ACERConfig
    config: ACERConfig
    search_space = Agent.search_space | {
        "entropy_weight": {"low": 1e-4, "high": 0.03, "log": True},
        "replay_ratio": [1.0, 4.0, 8.0],
    }
    presets = PRESETS
    action_kinds = ("Discrete",)

    def build_policy(self) -> None:
        self.network = self._add_network("network")
        self.state_size = self.network.state_size

    def _add_network(self, name: str) -> Any:
        actions = self.spaces.actions.sizes[0]
        return self.add_network(name, {"policy": (actions, 0.01), "q": (actions, 1.0)})

    def build_learner(self) -> None:
        def add_average() -> Any:
            average = self._add_network("average")
            update_target(average, self.network)
            return average

        config = self.config
        self.optimizer = self.add_optimizer([self.network])
        self.average = self.shared("average", add_average) if config.trust_region else None
        self.replay = None
        if not config.on_policy_only:
            extras = {"behaviour": self.spaces.actions.sizes[0], "state": self.state_size}
            self.replay = self.add_replay(config.unroll_length + 1, extras)

    def forward(self, network: Any, steps: Step, state: Tensor, training: bool = False) -> Any:
        """Logits and Q values [T, B, A], and the next state."""
        outputs, state = network(steps, state, training=training)
        return masked(outputs["policy"], self.spaces.mask(steps.observation)), outputs["q"], state

    def policy(self, step: Step, state: Tensor, key: Key | None) -> Decision:
        logits, q, state = self.forward(self.network, take(step, None), state)
        probs = tf.nn.softmax(logits[0])
        action = Distribution(self.spaces.actions, logits[0]).choose(key)
        outputs = {
            "probabilities": probs,
            "q_values": masked(q[0], self.spaces.mask(step.observation)),
            "value": tf.reduce_sum(probs * q[0], -1),
        }
        return Decision(action, outputs, state)

    def explore(self, step: Step, state: Tensor, key: Key) -> Decision:
        action, outputs, state = self.policy(step, state, key)
        return Decision(action, {"behaviour": outputs["probabilities"]}, state)

    def learn(self, unroll: Unroll, key: Key) -> None:
        config, replay = self.config, self.replay
        self._update(unroll.steps, unroll.states[:1], unroll.outputs["behaviour"])
        if replay is None:
            return
        # Each step is stored with the recurrent state on entering it, and with the behaviour
        # policy's probabilities for the action that led to it.
        replay.add(unroll.after, unroll.outputs | {"state": unroll.states[1:]})

        def replayed_update(i: Tensor) -> None:
            count, length = config.batch_size or self.num_envs, config.unroll_length + 1
            start = samplers.uniform(replay, keys.fold_in(key, i + 1), count, length)
            window = start.window(length)
            state = replay.extra("state", take(window, slice(1)))
            self._update(replay.steps(window), state, replay.extra("behaviour", window)[1:])

        count = self.replicas.chiefs(keys.poisson(keys.fold_in(key, 0), config.replay_ratio))
        repeat(tf.where(replay.ready(), count, 0), replayed_update)

    def _update(self, steps: Step, state: Tensor, behaviour: Tensor) -> None:
        batch = {
            "steps": steps,
            "state": state,
            "behaviour": behaviour,
            "transitions": self.rewards.transitions(steps),
            "weight": self.mean_weights(~steps.last[:-1]),
        }
        self.optimizer.minimize(self.loss, batch)
        if self.average:
            update_target(self.average, self.network, 1 - self.config.average_decay)

    def loss(self, batch: UnrollBatch) -> Loss:
        """The policy, Q and entropy terms, of a fresh or a replayed sequence.

        Args:
            batch: `steps`, [T + 1, B]; the first `state`, [1, B, S]; the `behaviour`'s
                probabilities, the `transitions` and `weight`, each [T, B, ...].

        Returns:
            The loss, with the terms to log.
        """
        config = self.config
        steps, state, behaviour = batch["steps"], batch["state"][0], batch["behaviour"]
        action = steps.action[1:]
        logits, q, _ = self.forward(self.network, steps, state, training=True)
        values = tf.reduce_sum(tf.nn.softmax(logits) * q, -1)
        logits, q = logits[:-1], q[:-1]
        probs, q_taken = tf.nn.softmax(logits), losses.select(q, action)
        # Steps from --prefill may have no logged probabilities.
        logged_without = tf.reduce_sum(behaviour, -1, keepdims=True) == 0
        behaviour = tf.where(logged_without, tf.stop_gradient(probs), behaviour)
        ratio = losses.select(probs, action) / (losses.select(behaviour, action) + 1e-8)
        target = losses.retrace(batch["transitions"], q_taken, values, ratio)

        direction = acer_direction(probs, behaviour, action, q, target, config.truncation)
        if self.average:
            average = tf.nn.softmax(self.forward(self.average, take(steps, slice(-1)), state)[0])
            direction = trust_region(direction, probs, average, config.trust_region_delta)
        rows = {
            "loss/policy": follow(probs, direction),
            "loss/value": losses.squared_error(q_taken, target),
            "train/entropy": Distribution(self.spaces.actions, logits).entropy(),
            "train/q": q_taken,
            "train/importance_weight": tf.minimum(ratio, config.truncation),
        }
        terms = weighted_sums(rows, batch["weight"])
        return Loss(total_loss(terms, config.value_weight, config.entropy_weight), terms)
