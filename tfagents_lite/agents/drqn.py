"""DRQN (Hausknecht and Stone 2015): DQN with an LSTM, trained on replayed sequences.

Stored states and burn-in are from R2D2 (Kapturowski et al. 2019). A sequence may cross into the
next episode, where the LSTM starts again from zero.
"""

from __future__ import annotations

from typing import Any

from tfagents_lite.agents import dqn
from tfagents_lite.agents.off_policy import Memory
from tfagents_lite.agents.q_learning import QLearner, QPolicy
from tfagents_lite.core.config import RecurrentConfig, option, options
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Key, Tensor, Unroll
from tfagents_lite.engine.algorithm import Context
from tfagents_lite.losses.returns import n_step
from tfagents_lite.ops.control import take, widen
from tfagents_lite.optimizers.optimizer import Loss
from tfagents_lite.replay.buffer import Place

ACTIONS, Policy = dqn.ACTIONS, dqn.Policy


# fmt: off
@options
class Config(dqn.Config, RecurrentConfig):
    """DRQN: a recurrent DQN for envs that show only part of their state."""

    total_steps: int = 300_000
    atari_frames: str = "grey"
    recurrent: bool = True
    unroll_length: int = 8
    batch_size: int = 16

    sequence_length: int = option(16, "Steps of a sequence to learn from.", low=1, fixed=True)
    burn_in: int = option(4, "Steps before those, which only set the state.", low=0, fixed=True)
    stored_state: bool = option(
        True, "Start a sequence from the state it was acted with; else from zero.", fixed=True)


_SWITCHES = dict(double=True, dueling=True, n_step=3, target_period=100)
_PIXELS = dict(_SWITCHES, num_envs=8, lstm_size=256, learning_rate=2.5e-4, target_period=400,
               optimizer_epsilon=1.5e-4, warmup_steps=10_000, epsilon_end=0.01,
               total_steps=2_000_000)
PRESETS: dict[str, dict[str, Any]] = {
    "vector": dict(_SWITCHES, hidden_sizes=(64,), lstm_size=64, num_envs=4, unroll_length=4,
                   learning_rate=2e-3, anneal_learning_rate=True, target_period=25, n_step=5,
                   loss="squared", normalize_observations=True, epsilon_end=0.02),
    "grid": dict(_SWITCHES, num_envs=8, learning_rate=5e-4, normalize_observations=True,
                 exploration_fraction=0.3),
    "image": dict(_PIXELS, normalize_returns=True),
    "atari": dict(_PIXELS, clip_rewards=True, terminal_on_life_loss=True, replay_capacity=400_000),
    "CartPole-v1": dict(reward_scale=0.1, stored_state=False, burn_in=8, exploration_fraction=0.05,
                        eval_episodes=30, eval_every=10_000),
}
# fmt: on


class Agent:
    def __init__(self, config: Config, context: Context, policy: QPolicy) -> None:
        self._config, self._context, self._policy = config, context, policy
        self.learner = QLearner(config, context, policy)
        extras = {"state": policy.state_size if config.stored_state else 0}
        self.memory = Memory(config, context, config.burn_in + config.sequence_length, extras)
        self.act = self.learner.act

    def learn(self, unroll: Unroll, key: Key) -> None:
        def update(place: Place, importance: Tensor, _: Key) -> Tensor:
            return self.learner.update(self.loss, self.sequences(place, importance))

        self.memory.learn(unroll, key, update)

    def sequences(self, place: Place, importance: Tensor) -> dict[str, Any]:
        config, ring = self._config, self.memory.ring
        whole = ring.steps(place.window(self.memory.window))
        steps = take(whole, slice(config.burn_in, None))
        reward, discount, ahead = n_step(self._context.rewards.transitions(steps), config.n_step)
        valid = ~steps.last[: config.sequence_length]
        state = tf.zeros([1, config.batch_size, self._policy.state_size])
        return {
            "steps": whole,
            "state": ring.extra("state", take(place, None)) if config.stored_state else state,
            "action": steps.action[1 : config.sequence_length + 1],
            "reward": reward,
            "discount": discount,
            "ahead": ahead,
            "valid": tf.cast(valid, tf.float32),
            "weight": self._context.mean_weights(valid),
            "importance": importance[None],
        }

    def loss(self, batch: dict[str, Any]) -> Loss:
        config, policy = self._config, self._policy
        burn_in, length = config.burn_in, config.sequence_length
        steps = take(batch["steps"], slice(burn_in, None))
        state = batch["state"][0]
        judged = policy.predict(self.learner.target, batch["steps"], state)[0][burn_in:]
        if burn_in:
            _, state = policy.predict(policy.network, take(batch["steps"], slice(burn_in)), state)
        online, _ = policy.predict(policy.network, steps, tf.stop_gradient(state), training=True)

        def at_bootstrap(x: Tensor) -> Tensor:
            found = x[1 : length + 1]
            for k in range(2, config.n_step + 1):
                found = tf.where(widen(batch["ahead"] == k, x), x[k : length + k], found)
            return found

        next_q = policy.q_values(online if config.double else judged, steps)
        return self.learner.loss(batch, online[:length], at_bootstrap(judged), at_bootstrap(next_q))
