"""The base of DDPG, TD3, SAC and TQC."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from tfagents_lite import losses
from tfagents_lite.agents.off_policy import (
    INPUT_PENALTY,
    OffPolicyAgent,
    OffPolicyConfig,
    SequenceConfig,
)
from tfagents_lite.agents.pictures import IMAGE, SHIFTS
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.options import option, options
from tfagents_lite.core.types import Key, Presets, Step, Tensor, with_steps_changed
from tfagents_lite.losses import Loss, weighted_sums
from tfagents_lite.networks.targets import update_targets
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import take, tree_map
from tfagents_lite.optimizers.optimizer import Optimizer
from tfagents_lite.replay import Position
from tfagents_lite.replay.batches import ReplayBatch


# fmt: off
@options
class ContinuousConfig(OffPolicyConfig, SequenceConfig):
    env: str = "Pendulum-v1"
    hidden_sizes: tuple[int, ...] | None = (256, 256)
    batch_size: int = 256
    replay_capacity: int = 1_000_000
    max_grad_norm: float = 0.0
    lstm_size: int = 64
    imitation_weight: float = 0.3
    learning_rate: float = option(1e-3, "Learning rate of the critics.", low=0)

    actor_learning_rate: float | None = option(
        None, "Learning rate of the actor. auto: that of the critics.", low=0)
    target_rate: float = option(
        0.005, "How far the targets move at each update.", above=0, high=1)
    picture_features: int = option(
        0, "Let the actor and the critics share one encoder, which turns each picture into this "
        "many features. 0 gives each network its own convolutions.", low=0, high=2**15, fixed=True)

    @property
    def encoder_size(self) -> int:
        return self.picture_features

    @property
    def lstm_first(self) -> bool:
        return True


PRESETS: Presets = {
    "vector": dict(hidden_sizes=(128, 128), layer_norm=True, batch_size=128, learning_rate=2e-3,
                   anneal_learning_rate=True, target_rate=0.02, n_step=2, warmup_steps=5_000,
                   input_penalty=INPUT_PENALTY),
    # Fast joints swing too quickly for their speeds to look correlated from step to step.
    "large": dict(input_penalty=0.0),
    "grid": dict(replay_capacity=200_000),
    "image": dict(IMAGE, picture_features=64, hidden_sizes=(128, 128), replay_capacity=100_000,
                  batch_size=64, unroll_length=4, learning_rate=1e-3, anneal_learning_rate=True,
                  target_rate=0.02, n_step=3, warmup_steps=2_000, total_steps=200_000),
    "camera": SHIFTS,
    "her": dict(n_step=1, gamma=0.95, warmup_steps=1_000),
    "vector_baseline": dict(updates_per_unroll=2),
    "pretrained": dict(actor_learning_rate=1e-4),
    "recurrent": dict(batch_size=8),  # A batch is 8 sequences of 16 steps each.
}
# fmt: on


class Window(NamedTuple):
    """A sequence of steps and its recurrent state. It replaces a `Step` in a recurrent batch."""

    steps: Step  # [W, B]
    state: Tensor  # [1, B, S], the states of the actor and each critic before the first step.
    at: Tensor  # [T, B], the time indices in `steps` at which outputs are wanted.


class ContinuousAgent(OffPolicyAgent):
    """An `actor`, and `critics` that give the Q value of an action, with their soft targets.

    With `recurrent`, each has an LSTM of its own (Ni et al. 2022).
    """

    Config: ClassVar[type[ContinuousConfig]] = ContinuousConfig
    config: ContinuousConfig
    search_space = OffPolicyAgent.search_space | {
        "n_step": [1, 2, 3, 5],
        "target_rate": {"low": 0.005, "high": 0.05, "log": True},
    }
    action_kinds = ("Box",)
    needs_bounds = True
    critic_count = 1
    actor: Any

    @property
    def return_size(self) -> int:
        """The number of values that a critic predicts."""
        return 1

    def _add_critics(self, prefix: str) -> list[Any]:
        names = [f"{prefix}_{i}" for i in range(self.critic_count)]
        heads = {"q": (self.return_size, 1.0)}
        return [self.add_network(name, heads, takes_action=True) for name in names]

    def build_policy(self) -> None:
        self.critics = self._add_critics("critic")
        self.state_size = sum(network.state_size for network in (self.actor, *self.critics))

    def build_learner(self) -> None:
        config = self.config
        self.target_critics = self._add_critics("target_critic")
        update_targets(self.target_critics, self.critics)
        self.optimizer = self.add_optimizer(self.critics)
        if config.recurrent:
            self.build_replay(config.burn_in + config.sequence_length, config.stored_state)
        else:
            self.build_replay()

    @property
    def _encoders(self) -> list[Any]:
        return [self._shared_encoder.model] if self._shared_encoder else []

    def add_optimizer(
        self, trained: Sequence[Any], name: str = "main", learning_rate: float | None = None
    ) -> Optimizer:
        if any(part is critic for part in trained for critic in self.critics):
            trained = [*trained, *self._encoders]  # Whatever trains a critic trains its encoder.
        return super().add_optimizer(trained, name, learning_rate)

    def _imitating(self) -> list[Any]:
        return [self.actor, *self._encoders]

    def _encoded(self, seen: Step | Window) -> Step | Window:
        """Runs any shared encoder, so that the networks that are then given `seen` need not."""
        encoder = self._shared_encoder
        return with_steps_changed(seen, encoder.with_features) if encoder else seen

    def _next(self, batch: ReplayBatch) -> Step | Window:
        """Encodes the step to bootstrap from, so that no target can train a shared encoder."""
        seen = self._encoded(batch["next"])
        return tree_map(tf.stop_gradient, seen) if self._shared_encoder else seen

    def sample(self, start: Position, importance: Tensor) -> ReplayBatch:
        if not self.config.recurrent:
            return super().sample(start, importance)
        batch = self.sample_sequences(start, importance, self.config.burn_in)
        steps, state, ahead = batch.pop("steps"), batch.pop("state"), batch.pop("ahead")
        times = self.config.burn_in + tf.range(ahead.shape[0], dtype=tf.int64)[:, None]
        now: Any = Window(steps, state, tf.broadcast_to(times, ahead.shape))
        return batch | {"step": now, "next": now._replace(at=times + ahead)}

    def _run(
        self, network: Any, place: int, seen: Step | Window, action: Tensor, training: bool
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Runs a network. `place` picks its recurrent state: 0 for an actor, 1 + i for critic i."""
        if not isinstance(seen, Window):
            return network(seen, None, action, training)
        size = network.state_size
        state = seen.state[0, :, place * size : (place + 1) * size]
        return network(seen.steps, state, action, training, at=seen.at)

    def actor_outputs(self, actor: Any, seen: Step | Window, training: bool = False) -> Tensor:
        """Returns the raw outputs [T, B, ...] of the actor or the target actor."""
        return self._run(actor, 0, seen, None, training)[0]["action"]

    def returns(
        self, critics: Sequence[Any], seen: Step | Window, action: Tensor, training: bool = False
    ) -> Tensor:
        """Predictions [critics, T, B, return_size], for actions [T, B, A] in [-1, 1]."""
        seen = self._encoded(seen)
        each = (self._run(q, 1 + i, seen, action, training) for i, q in enumerate(critics))
        return tf.stack([outputs["q"] for outputs, _ in each])

    def q_values(
        self, critics: Sequence[Any], seen: Step | Window, action: Tensor, training: bool = False
    ) -> Tensor:
        """Each critic's Q, [critics, T, B], for actions [T, B, A] in [-1, 1]."""
        return self.mean(self.returns(critics, seen, action, training))

    def mean(self, predicted: Tensor) -> Tensor:
        """The expected return [...] of a critic's prediction [..., return_size]."""
        return predicted[..., 0] if self.return_size == 1 else tf.reduce_mean(predicted, -1)

    def arrive(self, step: Step, state: Tensor) -> tuple[Step | Window, Tensor]:
        """Returns the networks' input for acting on a step [B], and the next recurrent state."""
        steps: Any = self._encoded(take(step, None))
        if not self.state_size:
            return steps, state
        seen = Window(steps, state[None], None)
        states = [self._run(self.actor, 0, seen, None, False)[1]]
        for place, critic in enumerate(self.critics, 1):
            states.append(self._run(critic, place, seen, steps.action, False)[1])
        return seen, tf.concat(states, -1)

    def random_until_learning(self, key: Key, action: Tensor) -> Tensor:
        """Uniform actions during warm-up, and `action` afterwards."""
        return tf.where(self.warming_up(), keys.uniform(key, action.shape, -1.0, 1.0), action)

    @abc.abstractmethod
    def next_value(self, batch: ReplayBatch) -> Tensor:
        """Returns the bootstrap value of the next step. Override it for another target.

        Args:
            batch: What `sample` gave.

        Returns:
            [T, B], where T is 1 unless the agent is recurrent.
        """

    def critic_loss(self, batch: ReplayBatch) -> Loss:
        """The critics' squared TD error.

        Args:
            batch: What `sample` gave.

        Returns:
            The loss, with the terms to log.
        """
        target = batch["reward"] + batch["discount"] * self.next_value(batch)
        q = self.q_values(self.critics, batch["step"], batch["action"], training=True)
        errors = losses.squared_error(q, tf.broadcast_to(target, q.shape))
        return self.reduced(batch, tf.reduce_sum(errors, 0), q, target)

    def reduced(self, batch: ReplayBatch, each: Tensor, q: Tensor, target: Tensor) -> Loss:
        """Builds the critics' `Loss` from the row losses `each`, `q` and the mean TD `target`."""
        each, error = each * batch["valid"], tf.abs(target - q)
        rows = {
            "loss/critic": each * batch["importance"],
            "train/q": q[0],
            "train/td_error": error[0],
        }
        terms = weighted_sums(rows, batch["weight"])
        priorities = self.priorities(tf.reduce_mean(error, 0), batch["valid"])
        return Loss(terms["loss/critic"], terms, priorities)
