"""DQN (Mnih et al. 2015), with double, dueling, n-step and prioritized switches.

C51 and QR-DQN are this agent with a distribution of returns in place of the mean.
"""

from __future__ import annotations

from typing import Any, ClassVar

from tfagents_lite import losses
from tfagents_lite.agents.exploration import (
    BOLTZMANN_DEFAULTS,
    NEAR_BASELINE,
    ExplorationConfig,
    exploration_rate,
    rate_metric,
    sample_action,
    with_bonus_noise,
)
from tfagents_lite.agents.off_policy import INPUT_PENALTY, OffPolicyAgent, OffPolicyConfig
from tfagents_lite.agents.pictures import ATARI, IMAGE, SHIFTS
from tfagents_lite.core.config import CuriosityConfig
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.options import option, options
from tfagents_lite.core.types import Decision, Key, Presets, Step, Tensor
from tfagents_lite.losses import Loss, weighted_sums
from tfagents_lite.networks import branches, parameter_count, update_target
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import take, when
from tfagents_lite.replay.batches import ReplayBatch


# fmt: off
@options
class QConfig(OffPolicyConfig, ExplorationConfig, CuriosityConfig):
    learning_rate: float = 1e-4
    max_grad_norm: float = 10.0
    imitation_fraction: float = 0.6

    double: bool = option(False, "Choose the next action with the online network.")
    dueling: bool = option(False, "Predict a state value and advantages.", fixed=True)
    target_period: int = option(1_000, "Updates between changes of the target network.", low=1)
    target_rate: float = option(
        1.0, "How far the target network moves at each change. 1 is a hard copy, and less is a "
        "soft update.", above=0, high=1)
    noisy: bool = option(False, "Explore by learned noise on dense layers' weights.", fixed=True)
    noisy_sigma: float = option(
        0.5, "Initial scale of the weight noise, which is divided by the square root of a layer's "
        "fan-in.", above=0, fixed=True)

    @property
    def weight_noise(self) -> float:
        return self.noisy_sigma if self.noisy else 0.0


@options
class DQNConfig(QConfig):
    """DQN: deep Q-learning, with double, dueling, n-step and prioritized switches."""

    loss: str = option("huber", "The loss on the TD error.", choices=("huber", "squared"))


_SWITCHES = dict(double=True, dueling=True, n_step=3)
_NORMALIZED = _SWITCHES | BOLTZMANN_DEFAULTS
_PIXELS = dict(_SWITCHES, torso="pooled", n_step=8, prioritized=True, num_envs=16,
               updates_per_unroll=2, learning_rate=1e-3, anneal_learning_rate=True,
               optimizer_epsilon=1.5e-4, target_period=100, warmup_steps=5_000,
               exploration_fraction=0.08, epsilon_end=0.01, epsilon_repeat=0.9,
               total_steps=1_000_000)
# What the papers of DQN and its relatives share: 200M frames, with an update every fourth step.
PAPER = dict(total_steps=50_000_000, torso="nature", unroll_length=4, batch_size=32,
             replay_capacity=1_000_000, warmup_steps=50_000, target_period=2_500, max_grad_norm=0.0,
             exploration_fraction=0.02)
PRESETS: Presets = {
    "vector": dict(_NORMALIZED, hidden_sizes=(128, 128), layer_norm=True, num_envs=4,
                   updates_per_unroll=2, batch_size=128, learning_rate=1e-3,
                   anneal_learning_rate=True, target_period=100, exploration_fraction=0.2,
                   epsilon_repeat=0.93, input_penalty=INPUT_PENALTY),
    "grid": dict(_NORMALIZED, torso="small", layer_norm=True, num_envs=32, learning_rate=1e-3,
                 anneal_learning_rate=True, target_period=100, epsilon_end=0.02,
                 total_steps=500_000),
    "board": dict(torso="auto"),
    # Most of a return is the luck of which rows arrive, and a shorter horizon leaves that out.
    "choose": dict(gamma=0.9, hidden_sizes=(64,), exploration="boltzmann", temperature_start=0.02,
                   temperature_end=0.002, epsilon_repeat=0.0),
    "graph": dict(gamma=0.97),
    "her": dict(n_step=1, gamma=0.98, epsilon_repeat=0.0),
    "baseline": NEAR_BASELINE | dict(noisy=False),
    "vector_baseline": dict(updates_per_unroll=4, batch_size=256, n_step=4),
    "pretrained": dict(epsilon_end=0.02, epsilon_repeat=0.0, learning_rate=2.5e-4),
    "image": IMAGE | _PIXELS | BOLTZMANN_DEFAULTS,
    "atari": dict(ATARI | _PIXELS, gamma=0.98, n_step=7, replay_capacity=250_000,
                  checkpoint_every=250_000),
    "camera": SHIFTS,
    "paper": dict(PAPER, optimizer="rmsprop", rmsprop_decay=0.95, optimizer_epsilon=1e-5,
                  learning_rate=2.5e-4, epsilon_end=0.1),
    "tf1": dict(hidden_sizes=(32, 16), loss="squared", optimizer="rmsprop", rmsprop_decay=0.9,
                optimizer_epsilon=1e-10, learning_rate=2.5e-4, max_grad_norm=0.0, batch_size=64,
                replay_capacity=3_000, warmup_steps=64, target_period=100, initializer="uniform"),
}
# fmt: on


# The presets that the distributional agents build on.
TUNED = {name: preset for name, preset in PRESETS.items() if name not in ("paper", "tf1")}
TUNED["vector_baseline"] = dict(updates_per_unroll=4, n_step=4)  # Their updates cost more.
PRESETS["choose"] = TUNED["choose"] | dict(loss="squared")  # Such returns have long tails.


class DQN(OffPolicyAgent):
    """Deep Q-learning (Mnih et al. 2015), with double, dueling, n-step and prioritized switches.

    A network predicts `return_size` numbers for each action. C51 and QR-DQN change that, `mean`,
    `td_loss` and `td_error`, and nothing else.

    Example:
        >>> agent = tl.agents.DQN("CartPole-v1", prioritized=True)
    """

    Config: ClassVar[type[QConfig]] = DQNConfig
    config: Any
    search_space = OffPolicyAgent.search_space | {
        "n_step": [1, 3, 5],
        "target_period": [50, 100, 250, 1000],
        "epsilon_end": {"low": 0.005, "high": 0.1, "log": True},
    }
    presets = PRESETS
    action_kinds = ("Discrete", "MultiDiscrete")
    _reward_has_varied: Any = None

    @property
    def return_size(self) -> int:
        return 1

    def build_policy(self) -> None:
        self.network = self._add_network("network")
        self.state_size = self.network.state_size

    def _add_network(self, name: str) -> Any:
        heads = {"q": (parameter_count(self.spaces.actions) * self.return_size, 1.0)}
        if self.config.dueling or branches.has_branches(self.spaces.actions):
            heads["value"] = (self.return_size, 1.0)
        return self.add_network(name, heads)

    def build_learner(self) -> None:
        self.target_network = self._add_network("target")
        update_target(self.target_network, self.network)
        self.optimizer = self.add_optimizer([self.network])
        self.build_replay()
        config = self.config
        learns_otherwise = config.hindsight or config.prefill or config.init_from
        if not (learns_otherwise or config.offline):
            self._reward_has_varied = self.follow_rewards()

    def forward(
        self,
        network: Any,
        steps: Step,
        state: Tensor = None,
        training: bool = False,
        key: Key | None = None,
    ) -> Any:
        """Predictions [T, B, A, return_size], and the next state. `key` is for noisy layers."""
        outputs, state = network(steps, state, training=training, key=key)
        count = keys.shape_of(outputs["q"])[-1] // self.return_size
        q = tf.reshape(outputs["q"], [steps.first.shape[0], -1, count, self.return_size])
        if "value" in outputs:
            among = self.spaces.mask(steps.observation) if self.spaces.chosen else None
            q = branches.with_value(self.spaces.actions, q, outputs["value"], among)
        return q, state

    def mean(self, prediction: Tensor) -> Tensor:
        """The expected return [...] of a prediction [..., return_size]."""
        return prediction[..., 0]

    def q_values(self, prediction: Tensor, steps: Step) -> Tensor:
        """Returns Q values [..., A], with those of masked actions far below all others."""
        mask = self.spaces.mask(steps.observation)
        return branches.q_values(self.spaces.actions, self.mean(prediction), mask)

    def exploration_rate(self, progress: Tensor) -> Tensor:
        """Returns the current exploration rate. Override it for another schedule.

        Args:
            progress: The fraction of the run that is done.

        Returns:
            Epsilon, or the Boltzmann temperature.
        """
        return exploration_rate(self.config, progress)

    def _exploration_progress(self) -> Tensor:
        """The run's progress, or 0 if half of the decay has passed and no reward has yet told one
        action from another. There is then nothing to exploit, and only exploring can find it."""
        progress = self.clock.progress()
        if self._reward_has_varied is None:
            return progress
        overdue = progress > self.config.exploration_fraction / 2
        return tf.where(overdue & (self._reward_has_varied == 0), tf.zeros_like(progress), progress)

    def policy(self, step: Step, state: Tensor, key: Key | None) -> Decision:
        prediction, state = self.forward(self.network, take(step, None), state)
        q = self.q_values(prediction[0], step)
        if key is None:
            action = branches.greedy(self.spaces.actions, q)
        else:
            mask, rate = self.spaces.mask(step.observation), self.exploration_rate(tf.constant(1.0))
            action = sample_action(self.config, self.spaces.actions, q, mask, step, key, rate)
        return Decision(action, {"q_values": q, "value": tf.reduce_max(q, -1)}, state)

    def explore(self, step: Step, state: Tensor, key: Key) -> Decision:
        # The network runs on random steps too, so that its state follows the episode.
        noise = keys.fold_in(key, 2) if self.config.noisy else None
        prediction, state = self.forward(self.network, take(step, None), state, key=noise)
        rate, warming_up = self.exploration_rate(self._exploration_progress()), self.warming_up()
        q, mask = self.q_values(prediction[0], step), self.spaces.mask(step.observation)
        q = with_bonus_noise(q, self.rewards, key)
        repeat = self.config.epsilon_repeat
        action = sample_action(
            self.config, self.spaces.actions, q, mask, step, key, rate, warming_up, repeat
        )
        return Decision(action, {}, state)

    def update(self, batch: ReplayBatch, key: Key) -> Tensor:
        config = self.config
        batch = batch | {"key": key} if config.noisy else batch
        per_sample = self._minimize(batch).per_sample

        def move_target() -> None:
            update_target(self.target_network, self.network, config.target_rate)

        if config.target_period == 1:
            move_target()
        else:
            when(self.clock.updates % config.target_period == 0, move_target)
        self.metrics.add({rate_metric(config): self.exploration_rate(self.clock.progress())})
        return per_sample

    def _minimize(self, batch: ReplayBatch) -> Loss:
        return self.optimizer.minimize(self.loss, batch)

    def noise_keys(self, batch: ReplayBatch, count: int) -> list[Key | None]:
        """Returns a random key for each of `count` passes, or Nones if layers are not noisy."""
        return [keys.fold_in(batch["key"], i) if "key" in batch else None for i in range(count)]

    def predictions(self, batch: ReplayBatch) -> tuple[Tensor, Tensor, Tensor]:
        """Runs the networks on a batch, for the TD loss.

        Returns the online network's prediction at the current step, the target network's at the
        next step, and the Q values that choose the next action.
        """
        noise = self.noise_keys(batch, 3)
        now, _ = self.forward(self.network, batch["step"], training=True, key=noise[0])
        chooser = following = self.forward(self.target_network, batch["next"], key=noise[1])[0]
        if self.config.double:
            chooser, _ = self.forward(self.network, batch["next"], key=noise[2])
        return now, following, self.q_values(chooser, batch["next"])

    def bootstrap(self, prediction: Tensor, q_values: Tensor) -> Tensor:
        """Returns the next step's prediction for the greedy action. Override it for another target.

        Args:
            prediction: [T, B, A, return_size], the target network's at the next step.
            q_values: [T, B, A], which choose the action there. With `double` they are the online
                network's.

        Returns:
            [T, B, return_size]
        """
        actions = self.spaces.actions
        return branches.taken(actions, prediction, branches.greedy(actions, q_values))

    def td_loss(self, taken: Tensor, reward: Tensor, discount: Tensor, following: Tensor) -> Tensor:
        """The distance from the Bellman target. Override it for another loss.

        Args:
            taken: [T, B, return_size], the prediction for the action taken.
            reward: [T, B], summed over `n_step` steps.
            discount: [T, B], 0 after a terminal step.
            following: [T, B, return_size], from `bootstrap`.

        Returns:
            [T, B]
        """
        distance = losses.huber if self.config.loss == "huber" else losses.squared_error
        return distance(taken[..., 0], reward + discount * following[..., 0])

    def td_error(
        self, taken: Tensor, reward: Tensor, discount: Tensor, following: Tensor
    ) -> Tensor:
        """Returns the TD error [T, B], whose magnitude is the priority. See `td_loss`."""
        return reward + discount * self.mean(following) - self.mean(taken)

    def loss(self, batch: ReplayBatch) -> Loss:
        """The TD loss of a batch. Override it to add a term.

        Args:
            batch: What `sample` gave.

        Returns:
            The loss, with the terms to log.
        """
        return self.loss_from(batch, *self.predictions(batch))

    def loss_from(self, batch: ReplayBatch, now: Tensor, following: Tensor, next_q: Tensor) -> Loss:
        """Computes `loss` from the outputs of `predictions`."""
        taken = branches.taken(self.spaces.actions, now, batch["action"])
        following = tf.stop_gradient(self.bootstrap(following, next_q))
        each = self.td_loss(taken, batch["reward"], batch["discount"], following) * batch["valid"]
        q = self.mean(taken)
        error = batch["reward"] + batch["discount"] * self.mean(following) - q
        rows = {"loss/q": each * batch["importance"], "train/q": q, "train/td_error": tf.abs(error)}
        terms = weighted_sums(rows, batch["weight"])
        distance = self.td_error(taken, batch["reward"], batch["discount"], following)
        return Loss(terms["loss/q"], terms, self.priorities(distance, batch["valid"]))

    def _best_prediction(self, step: Step, state: Tensor) -> Tensor:
        """Returns the prediction [return_size] for the greedy action in the first env."""
        prediction = self.forward(self.network, take(step, None), state)[0]
        best = branches.greedy(self.spaces.actions, self.q_values(prediction, take(step, None)))
        return branches.taken(self.spaces.actions, prediction, best)[0, 0]
