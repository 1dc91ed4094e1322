"""DRQN (Hausknecht and Stone 2015): DQN with an LSTM, trained on replayed sequences.

Stored states and burn-in are from R2D2 (Kapturowski et al. 2019). A sequence may cross into the
next episode, where the LSTM starts again from zero.
"""

from __future__ import annotations

from tfagents_lite.agents import dqn
from tfagents_lite.agents.exploration import BOLTZMANN_DEFAULTS, NEAR_BASELINE
from tfagents_lite.agents.off_policy import INPUT_PENALTY, SequenceConfig
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.options import options
from tfagents_lite.core.types import Presets, Tensor
from tfagents_lite.ops.control import expand_like, take
from tfagents_lite.replay import Position
from tfagents_lite.replay.batches import ReplayBatch


# fmt: off
@options
class DRQNConfig(dqn.DQNConfig, SequenceConfig):
    """DRQN: a recurrent DQN for envs that show only part of their state."""

    total_steps: int = 300_000
    atari_frames: str = "grey"
    recurrent: bool = True
    unroll_length: int = 8
    batch_size: int = 16


_SWITCHES = dict(double=True, dueling=True, n_step=3, target_period=100)
_NORMALIZED = _SWITCHES | BOLTZMANN_DEFAULTS
_PIXELS = dict(torso="light", gamma=0.99, n_step=8, unroll_length=1, updates_per_unroll=1,
               batch_size=8, total_steps=2_000_000)
PRESETS: Presets = {
    "baseline": NEAR_BASELINE,
    "vector": dict(_NORMALIZED, hidden_sizes=(64,), layer_norm=True, lstm_size=64,
                   num_envs=4, unroll_length=4, learning_rate=2e-3, anneal_learning_rate=True,
                   target_period=25, n_step=5, loss="squared", epsilon_end=0.02,
                   input_penalty=INPUT_PENALTY),
    "grid": dict(_NORMALIZED, num_envs=8, learning_rate=5e-4, exploration_fraction=0.3),
    "image": dqn.PRESETS["image"] | _PIXELS,
    "atari": dqn.PRESETS["atari"] | _PIXELS,
    "paper": dict(total_steps=10_000_000, torso="nature", hidden_sizes=(), lstm_size=512,
                  num_envs=1, unroll_length=1, batch_size=32, sequence_length=10, burn_in=0,
                  stored_state=False, replay_capacity=400_000, warmup_steps=50_000,
                  target_period=10_000, epsilon_end=0.1),
}
# fmt: on


class DRQN(dqn.DQN):
    """DQN with an LSTM, trained on replayed sequences (Hausknecht and Stone 2015).

    Example:
        >>> agent = tl.agents.DRQN("CartPole-v1", sequence_length=8)
    """

    Config = DRQNConfig
    config: DRQNConfig
    presets = PRESETS

    def build_replay(self, steps: int = 1, store_state: bool = False) -> None:
        config = self.config
        super().build_replay(config.burn_in + config.sequence_length, config.stored_state)

    def sample(self, start: Position, importance: Tensor) -> ReplayBatch:
        return self.sample_sequences(start, importance, self.config.burn_in)

    def predictions(self, batch: ReplayBatch) -> tuple[Tensor, Tensor, Tensor]:
        config = self.config
        burn_in, length = config.burn_in, config.sequence_length
        steps = take(batch["steps"], slice(burn_in, None))
        state = batch["state"][0]
        own, others = self.noise_keys(batch, 2)
        target = self.forward(self.target_network, batch["steps"], state, key=others)[0][burn_in:]
        if burn_in:
            _, state = self.forward(self.network, take(batch["steps"], slice(burn_in)), state)
        online, _ = self.forward(self.network, steps, tf.stop_gradient(state), True, own)

        def at_bootstrap(x: Tensor) -> Tensor:
            found = x[1 : length + 1]
            for k in range(2, config.n_step + 1):
                found = tf.where(expand_like(batch["ahead"] == k, x), x[k : length + k], found)
            return found

        next_q = self.q_values(online if config.double else target, steps)
        return online[:length], at_bootstrap(target), at_bootstrap(next_q)
