"""ACER (Wang et al. 2016): an actor-critic that also learns from replayed sequences.

Retrace gives the Q targets, importance weights are truncated with a bias correction, and each
sample's policy gradient is kept within a trust region around an average policy.
"""

from __future__ import annotations

from typing import Any

from tfagents_lite.agents.actor_critic import combine
from tfagents_lite.core.config import AsyncConfig, PrefillConfig, RecurrentConfig, option, options
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Decision, Key, Step, Tensor, Unroll
from tfagents_lite.engine.algorithm import Context
from tfagents_lite.losses import policy as policy_ops
from tfagents_lite.losses import value
from tfagents_lite.losses.returns import retrace
from tfagents_lite.networks.distributions import Distribution, masked
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import repeat, take
from tfagents_lite.optimizers.optimizer import Loss, weighted_sums
from tfagents_lite.replay import samplers

ACTIONS = ("Discrete",)


# fmt: off
@options
class Config(RecurrentConfig, PrefillConfig, AsyncConfig):
    """ACER: an actor-critic with experience replay."""

    total_steps: int = 200_000
    num_envs: int = 16
    unroll_length: int = 20
    recurrent: bool = True
    learning_rate: float = 7e-4
    max_grad_norm: float = 10.0
    replay_capacity: int = 50_000

    replay_ratio: float = option(
        4.0, "Mean of the Poisson number of replay updates per unroll.", low=0, high=100)
    on_policy_only: bool = option(False, "Keep no replay.", fixed=True)
    batch_size: int | None = option(
        None, "Sequences in a replay update. auto: as many as there are envs.", low=1)
    truncation: float = option(10.0, "c, the largest importance weight.", above=0)
    trust_region: bool = option(True, "Stay near the average policy.", fixed=True)
    trust_region_delta: float = option(1.0, "The bound on the linearized KL.", low=0)
    average_decay: float = option(0.99, "Decay of the average policy's weights.", low=0, high=1)
    value_weight: float = option(0.5, "Weight of the squared Q error.", low=0)
    entropy_weight: float = option(0.01, "Weight of the entropy bonus.", low=0)


PRESETS: dict[str, dict[str, Any]] = {
    "vector": dict(lstm_size=64, learning_rate=1e-3, anneal_learning_rate=True,
                   normalize_observations=True, normalize_returns=True),
    "grid": dict(normalize_observations=True, total_steps=500_000),
    "image": dict(normalize_returns=True, learning_rate=2.5e-4, total_steps=2_000_000),
    "atari": dict(recurrent=False, optimizer="rmsprop", optimizer_epsilon=1e-5, value_weight=0.25,
                  clip_rewards=True, terminal_on_life_loss=True, replay_capacity=200_000,
                  warmup_steps=20_000, total_steps=10_000_000),
    "CartPole-v1": dict(recurrent=False, eval_episodes=30, eval_every=5_000),
    "Recall-v0": dict(eval_episodes=100),
}
# fmt: on


def _network(name: str, context: Context) -> Any:
    actions = context.spaces.actions.sizes[0]
    return context.network(name, {"policy": (actions, 0.01), "q": (actions, 1.0)})


class Policy:
    def __init__(self, config: Config, context: Context) -> None:
        self._spaces = context.spaces
        self.network = _network("network", context)
        self.state_size = self.network.state_size

    def unroll(self, network: Any, steps: Step, state: Tensor, training: bool = False) -> Any:
        """Logits and Q values [T, B, A], and the next state."""
        outputs, state = network(steps, state, training=training)
        return masked(outputs["policy"], self._spaces.mask(steps.observation)), outputs["q"], state

    def __call__(self, step: Step, state: Tensor, key: Key | None) -> Decision:
        logits, q, state = self.unroll(self.network, take(step, None), state)
        probs = tf.nn.softmax(logits[0])
        action = Distribution(self._spaces.actions, logits[0]).choose(key)
        shown = masked(q[0], self._spaces.mask(step.observation))
        outputs = {
            "probabilities": probs,
            "q_values": shown,
            "value": tf.reduce_sum(probs * q[0], -1),
        }
        return Decision(action, outputs, state)


class Agent:
    def __init__(self, config: Config, context: Context, policy: Policy) -> None:
        self._config, self._context, self._policy = config, context, policy
        self._optimizer = context.optimizer([policy.network])
        self.average = (
            context.shared("average", self._make_average) if config.trust_region else None
        )
        self._ring = None
        if not config.on_policy_only:
            extras = {"behaviour": context.spaces.actions.sizes[0], "state": policy.state_size}
            self._ring = context.replay(config.unroll_length + 1, extras)

    def _make_average(self) -> Any:
        average = _network("average", self._context)
        self._context.blend(average, self._policy.network, 1)
        return average

    def act(self, step: Step, state: Tensor, key: Key) -> Decision:
        action, outputs, state = self._policy(step, state, key)
        return Decision(action, {"behaviour": outputs["probabilities"]}, state)

    def learn(self, unroll: Unroll, key: Key) -> None:
        config, context, ring = self._config, self._context, self._ring
        self._update(unroll.steps, unroll.states[:1], unroll.outputs["behaviour"])
        if ring is None:
            return
        # Beside a step go the state on entering it and the probabilities of the action before it.
        ring.add(take(unroll.steps, slice(1, None)), unroll.outputs | {"state": unroll.states[1:]})

        def replay(i: Tensor) -> None:
            count, length = config.batch_size or context.num_envs, config.unroll_length + 1
            places = samplers.uniform(ring, keys.fork(key, i + 1), count, length).window(length)
            state = ring.extra("state", take(places, slice(1)))
            self._update(ring.steps(places), state, ring.extra("behaviour", places)[1:])

        count = context.replicas.chiefs(keys.poisson(keys.fork(key, 0), config.replay_ratio))
        repeat(tf.where(context.warmed_up(), count, 0), replay)

    def _update(self, steps: Step, state: Tensor, behaviour: Tensor) -> None:
        context = self._context
        batch = {"steps": steps, "state": state, "behaviour": behaviour}
        batch |= {
            "moves": context.rewards.transitions(steps),
            "weight": context.mean_weights(~steps.last[:-1]),
        }
        self._optimizer.step(self.loss, batch)
        if self.average:
            context.blend(self.average, self._policy.network, 1 - self._config.average_decay)

    def loss(self, batch: dict[str, Any]) -> Loss:
        config, policy = self._config, self._policy
        steps, state, behaviour = batch["steps"], batch["state"][0], batch["behaviour"]
        action = steps.action[1:]
        logits, q, _ = policy.unroll(policy.network, steps, state, training=True)
        values = tf.reduce_sum(tf.nn.softmax(logits) * q, -1)
        logits, q = logits[:-1], q[:-1]
        probs, q_taken = tf.nn.softmax(logits), value.select(q, action)
        logged_without = tf.reduce_sum(behaviour, -1, keepdims=True) == 0  # From --prefill.
        behaviour = tf.where(logged_without, tf.stop_gradient(probs), behaviour)
        ratio = value.select(probs, action) / (value.select(behaviour, action) + 1e-8)
        target = retrace(batch["moves"], q_taken, values, ratio)

        direction = policy_ops.acer_direction(
            probs, behaviour, action, q, target, config.truncation
        )
        if self.average:
            average = tf.nn.softmax(policy.unroll(self.average, take(steps, slice(-1)), state)[0])
            direction = policy_ops.trust_region(
                direction, probs, average, config.trust_region_delta
            )
        rows = {
            "loss/policy": policy_ops.follow(probs, direction),
            "loss/value": value.squared(q_taken, target),
            "train/entropy": Distribution(self._context.spaces.actions, logits).entropy(),
            "train/q": q_taken,
            "train/importance_weight": tf.minimum(ratio, config.truncation),
        }
        terms = weighted_sums(rows, batch["weight"])
        return Loss(combine(terms, config.value_weight, config.entropy_weight), terms)
