"""DQN (Mnih et al. 2015), with double, dueling, n-step and prioritized switches.

C51 and QR-DQN are this agent with another description of returns.
"""

from __future__ import annotations

from typing import Any

from tfagents_lite.agents.off_policy import Memory
from tfagents_lite.agents.q_learning import QConfig, QLearner, QPolicy
from tfagents_lite.core.config import option, options
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Key, Tensor, Unroll
from tfagents_lite.engine.algorithm import Context
from tfagents_lite.losses import value
from tfagents_lite.optimizers.optimizer import Loss
from tfagents_lite.replay.buffer import Place

ACTIONS = ("Discrete",)


# fmt: off
@options
class Config(QConfig):
    """DQN: deep Q-learning, with double, dueling, n-step and prioritized switches."""

    loss: str = option("huber", "On the TD error.", choices=("huber", "squared"))


_SWITCHES = dict(double=True, dueling=True, n_step=3)
_PIXELS = dict(_SWITCHES, prioritized=True, num_envs=8, batch_size=64, learning_rate=2.5e-4,
               optimizer_epsilon=1.5e-4, target_period=500, warmup_steps=10_000, epsilon_end=0.01,
               total_steps=1_000_000)
PRESETS: dict[str, dict[str, Any]] = {
    "vector": dict(_SWITCHES, hidden_sizes=(128, 128), num_envs=4, updates_per_unroll=2,
                   batch_size=128, learning_rate=1e-3, anneal_learning_rate=True,
                   target_period=100, exploration_fraction=0.2),
    "grid": dict(_SWITCHES, num_envs=8, learning_rate=5e-4, target_period=200,
                 normalize_observations=True, exploration_fraction=0.3, total_steps=300_000),
    "image": dict(_PIXELS, normalize_returns=True),
    "atari": dict(_PIXELS, clip_rewards=True, terminal_on_life_loss=True, anneal_learning_rate=True,
                  replay_capacity=1_000_000, checkpoint_every=250_000),
    "CartPole-v1": dict(eval_episodes=30, eval_every=5_000),
    "Acrobot-v1": dict(eval_episodes=30),
    "MountainCar-v0": dict(normalize_observations=True, hidden_sizes=(64, 64), batch_size=64,
                           learning_rate=2e-3, epsilon_repeat=0.95, epsilon_end=0.01,
                           warmup_steps=10_000, total_steps=150_000, eval_episodes=30,
                           eval_every=10_000),
    "LunarLander-v3": dict(normalize_returns=True, gamma=0.995, n_step=5),
    "tf1": dict(hidden_sizes=(32, 16), loss="squared", optimizer="rmsprop", rmsprop_decay=0.9,
                optimizer_epsilon=1e-10, learning_rate=2.5e-4, max_grad_norm=0.0, batch_size=64,
                replay_capacity=3_000, warmup_steps=64, target_period=100),
}
# fmt: on
# What the distributional agents start from. The other two presets are for this agent alone.
TUNED = {name: preset for name, preset in PRESETS.items() if name not in ("tf1", "LunarLander-v3")}


class Expected:
    """A return as one number."""

    size = 1

    def __init__(self, config: Config) -> None:
        self._distance = value.huber if config.loss == "huber" else value.squared

    def mean(self, prediction: Tensor) -> Tensor:
        return prediction[..., 0]

    def loss(
        self, prediction: Tensor, reward: Tensor, discount: Tensor, following: Tensor
    ) -> Tensor:
        return self._distance(prediction[..., 0], reward + discount * following[..., 0])

    def histogram(self, prediction: Tensor) -> None:
        return None


class Policy(QPolicy):
    def __init__(self, config: Config, context: Context) -> None:
        super().__init__(config, context, Expected(config))


class Agent:
    def __init__(self, config: QConfig, context: Context, policy: QPolicy) -> None:
        self._config, self._policy = config, policy
        self.learner, self.memory = QLearner(config, context, policy), Memory(config, context)
        self.act, self.pictures = self.learner.act, self.learner.pictures

    def learn(self, unroll: Unroll, key: Key) -> None:
        def update(place: Place, importance: Tensor, _: Key) -> Tensor:
            return self.learner.update(self.loss, self.memory.transitions(place, importance))

        self.memory.learn(unroll, key, update)

    def loss(self, batch: dict[str, Any]) -> Loss:
        policy, stateless = self._policy, tf.zeros([0])
        now, _ = policy.predict(policy.network, batch["step"], stateless, training=True)
        chooser = judged = policy.predict(self.learner.target, batch["next"], stateless)[0]
        if self._config.double:
            chooser, _ = policy.predict(policy.network, batch["next"], stateless)
        return self.learner.loss(batch, now, judged, policy.q_values(chooser, batch["next"]))
