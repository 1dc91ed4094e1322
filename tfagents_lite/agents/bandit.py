"""A contextual bandit: each decision is judged by its own reward, and affects no later one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, SupportsFloat

from tfagents_lite import losses
from tfagents_lite.agents.base import Agent
from tfagents_lite.agents.pictures import IMAGE
from tfagents_lite.bandits import chances
from tfagents_lite.bandits.models import Models, is_held_out
from tfagents_lite.core.config import SELF_PLAY_OPTIONS, DatasetConfig
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.options import option, options
from tfagents_lite.core.types import Decision, Key, Presets, Step, Tensor, Unroll
from tfagents_lite.engine.handover import CHANCES
from tfagents_lite.losses import Loss, weighted_sums
from tfagents_lite.networks import masked, update_target
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import jit, repeat, when
from tfagents_lite.replay import samplers
from tfagents_lite.replay.batches import ReplayBatch, transitions
from tfagents_lite.serving import distributions

GROWTH = 0.05  # Online, the models are refitted whenever the data has grown by this share.
CHECKS, CHECKED_ROWS = (
    20,
    2**18,
)  # From logs, the refits in a run, and the rows of all but the last.


# fmt: off
@options
class BanditConfig(DatasetConfig):
    """Bandit: one-step decisions, from logs or online."""

    unused = (*SELF_PLAY_OPTIONS, "fingerprint", "gamma", "n_step", "init_from", "input_penalty",
              "imitation_weight", "warmup_steps", "checkpoint_replay", "dependent_actions")

    env: str = option("", "The env to learn in. With --dataset, an optional one to evaluate on.")
    total_steps: int = option(10_000, "Decisions, or with --dataset, updates.", low=0)
    num_envs: int = 1
    unroll_length: int = 8
    gamma: float = 0.0
    n_step: int = option(1, "Rewards that a decision is judged by.")
    replay_capacity: int = 1_000_000
    warmup_steps: int = 0
    learning_rate: float = 1e-3
    max_grad_norm: float = 0.0
    activation: str = "relu"
    initializer: str = "fan_in"
    normalize_observations: bool = True
    normalize_returns: bool = True
    center_returns: bool = True
    imitation_fraction: float = 0.2
    eval_episodes: int = 1_000

    model: str = option(
        "auto", "The model of the reward. auto: the one that predicts held-out rows better.",
        choices=("auto", "linear", "neural"), fixed=True)
    exploration: str = option(
        "thompson", "Take the arm with the highest draw from the posterior, or the highest upper "
        "bound.", choices=("thompson", "ucb"))
    optimism: float = option(
        1.5, "Standard deviations that are added to each arm's expected reward, to explore.", low=0)
    thompson_scale: float = option(
        0.3, "The spread of a draw around that, as a share of the standard deviation.", above=0)
    epsilon: float = option(
        0.0, "Share of the exploring decisions that are made at random, so that their logs can "
        "evaluate any policy.", low=0, high=1)
    batch_size: int = option(
        256, "Rows of replay in an update of the network.", low=1, high=2**31 - 1)
    updates_per_unroll: int = option(1, "Updates after each unroll.", low=1, high=10**6)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.refuse_options_of_the_other_mode()
        if self.limits and self.offline:
            raise UsageError("From logs, take the cost off the reward in place of --cost_limit.")

    @classmethod
    def is_offline(cls, values: Mapping[str, Any]) -> bool:
        return bool(values.get("dataset"))

    @property
    def clones_baseline(self) -> bool:
        return False

    @property
    def one_step(self) -> bool:
        return True


PRESETS: Presets = {
    "grid": dict(torso="small", replay_capacity=200_000),
    "image": dict(IMAGE, replay_capacity=50_000, batch_size=64, learning_rate=2.5e-4),
    "choose": dict(replay_capacity=200_000),
    "baseline": dict(gamma=0.0, eval_episodes=1_000),
}
# fmt: on


class Bandit(Agent):
    """Chooses an offer, a price or a treatment from a context, and learns from its reward alone.

    Example:
        >>> visits = dict(observation=[20, 30, 40, 50], action=[0, 1, 0, 1], reward=[1, 0, 0, 2])
        >>> agent = tl.agents.Bandit(dataset=visits, model="linear")
    """

    Config: ClassVar[type[BanditConfig]] = BanditConfig
    config: BanditConfig
    presets = PRESETS
    search_space: ClassVar[dict[str, Any]] = {
        "learning_rate": {"low": 1e-4, "high": 1e-2, "log": True},
        "hidden_sizes": [[32], [64, 64], [128, 128]],
        "optimism": [0.5, 1.0, 1.5, 2.0],
    }
    action_kinds = ("Discrete",)
    learns_in_xla = False
    window = 2
    _unanswered = 0  # Calls of `act` that no `observe` has answered.

    def build_policy(self) -> None:
        self.models = Models(self)

    def build_learner(self) -> None:
        self.network: Any = None
        if self.models.network:
            self.network = self.models.add_network("trained")
            update_target(self.network, self.models.network)
            self.optimizer = self.add_optimizer([self.network])
        if not self.config.offline:
            self.replay = self.add_replay(self.window)
            self._fitted_rows = self.add_variable("fitted_rows", tf.constant(0, tf.int64))

    def _allowed(self, step: Step, like: Tensor) -> Tensor:
        mask = self.spaces.mask(step.observation)
        return tf.ones_like(like, tf.bool) if mask is None else mask

    def chances(self, step: Step) -> tuple[Tensor, Tensor]:
        """Returns each arm's chance while exploring, and its expected reward, both [B, arms]."""
        config, allowed = self.config, self._allowed(step, self.models.predict(step)[0])
        if config.offline and self.spaces.inferred and not self.spaces.limits_actions:
            # A gap among the logged ids may be no arm at all.
            allowed &= (self.models.tried > 0) | ~tf.reduce_any(self.models.tried > 0)
        means, deviations = tf.unstack(self.models.predict(step, allowed))
        bounds = means + config.optimism * deviations
        if config.exploration == "ucb":
            found = chances.of_best(bounds, allowed)
        else:
            found = chances.of_highest_draw(bounds, config.thompson_scale * deviations, allowed)
        return found + config.epsilon * (chances.of_best(0 * means, allowed) - found), means

    def policy(self, step: Step, state: Tensor, key: Key | None) -> Decision:
        if key is None:
            means = self.models.predict(step)[0]
            # Nothing is known of an arm that was never taken, so it is the last resort.
            untried = tf.where(self.models.tried > 0, 0.0, 1e4)
            action = tf.argmax(masked(means - untried, self._allowed(step, means)), -1)
            outputs = {"propensity": tf.ones_like(means[:, 0])}
        else:
            each, means = self.chances(step)
            action = keys.categorical(key, masked(tf.math.log(each), each > 0))
            outputs = {"probabilities": each, "propensity": tf.gather(each, action, batch_dims=1)}
        taken = tf.cast(
            tf.range(keys.shape_of(means)[1], dtype=tf.int64) == action[:, None], tf.float32
        )
        outputs |= {
            "q_values": masked(means, self._allowed(step, means)),
            "value": tf.reduce_sum(means * taken, -1),
        }
        return Decision(action, outputs, state)

    def explore(self, step: Step, state: Tensor, key: Key) -> Decision:
        action, outputs, state = self.policy(step, state, key)
        return Decision(action, {CHANCES: outputs["probabilities"]}, state)

    def _policy_distribution(self, step: Step, state: Tensor) -> Any:
        return distributions.from_parameters(
            self.spaces.actions, tf.math.log(self.chances(step)[0])
        )

    def learn(self, unroll: Unroll, key: Key) -> None:
        config, replay, every_row = self.config, self.replay, tf.constant(2**62, tf.int64)
        if config.offline:
            done, total = self.clock.steps + 1, self.clock.total_steps
            checks = self.network is not None and done % tf.maximum(total // CHECKS, 1) == 0
            due, most_rows = (
                (done == 1) | checks | (done >= total),
                tf.where(done >= total, every_row, CHECKED_ROWS),
            )
        else:
            jit(lambda: replay.add(unroll.after), not replay.on_host)
            kept = tf.cast(tf.minimum(self._fitted_rows, replay.rows), tf.float32)
            due, most_rows = (
                tf.cast(replay.written - self._fitted_rows, tf.float32) > GROWTH * kept,
                every_row,
            )
            self._fitted_rows.assign(tf.where(due, replay.written, self._fitted_rows))
        if self.network:
            count = tf.where(replay.written > replay.history + 1, config.updates_per_unroll, 0)
            repeat(count, lambda i: self._update(keys.fold_in(key, i)))
        else:
            self.clock.updates.assign_add(1)
        when(due, lambda: self.models.refit(replay, self.network, most_rows))

    def _update(self, key: Key) -> None:
        size, replay = self.config.batch_size, self.replay

        def drawn() -> ReplayBatch:
            start = samplers.uniform(replay, key, size, self.window)
            batch = transitions(self, replay, start, tf.ones([size]), self.window)
            trains = (batch["valid"] > 0) & ~is_held_out(replay, start)
            return {k: batch[k] for k in ("step", "action", "reward")} | {
                "weight": self.mean_weights(trains)
            }  # type: ignore[return-value]

        self.optimizer.minimize(
            self.loss, jit(drawn, not (replay.on_host or self.replicas.strategy))
        )

    def loss(self, batch: ReplayBatch) -> Loss:
        """The network's squared error on the reward of the arm that was taken.

        Args:
            batch: `step`, `action`, `reward` and `weight`, each [1, B, ...].

        Returns:
            The loss, with the terms to log.
        """
        outputs, _ = self.network(batch["step"], None, training=True)
        predicted = outputs["value"][..., 0] + losses.select(outputs["q"], batch["action"])
        terms = weighted_sums(
            {"loss/reward": losses.squared_error(predicted, batch["reward"])}, batch["weight"]
        )
        return Loss(terms["loss/reward"], terms)

    def act(self, observation: Any, info: Mapping[str, Any] | None = None) -> Any:
        """Chooses an exploring action, and sets `propensity` to the chance that it had.

        It may be called again before the reward is known. Pass `action` to `observe` in that case.

        Args:
            observation: The context.
            info: The env's info dict, if it holds the action mask.

        Returns:
            The action in the env's units.

        Example:
            >>> contexts, arms = gym.spaces.Box(0, 99, (1,)), gym.spaces.Discrete(3)
            >>> live = tl.agents.Bandit(observation_space=contexts, action_space=arms)
            >>> first, second = live.act([20.0]), live.act([60.0])
            >>> live.observe([60.0], 1.0, action=second)
            >>> live.observe([20.0], 0.0, action=first)
        """
        runner = self._by_hand.runner
        if runner.awaits_result:
            runner.cut_episode()
        action = super().act(observation, info)
        index = int(self.spaces.actions.flat(action)) - self.spaces.actions.starts[0]
        self.propensity = float(runner.decision_outputs[0][0, index])
        self._unanswered += 1
        return action

    def observe(
        self,
        observation: Any,
        reward: SupportsFloat,
        terminated: bool = True,
        truncated: bool = False,
        info: Mapping[str, Any] | None = None,
        *,
        action: Any = None,
    ) -> None:
        """Records a decision's reward, and learns whenever an unroll is complete.

        Args:
            observation: With `action`, the context that it was chosen for. Else as for any agent.
            reward: The reward, in the env's units.
            terminated: As for any agent. It is not used with `action`.
            truncated: As for any agent. It is not used with `action`.
            info: The env's info dict. With `action`, it holds any mask that the context had.
            action: The action that earned the reward, from any earlier `act` or from an export.
                Rewards may then come late and in any order. Default: that of the last `act`.

        Example:
            See `act`.
        """
        if action is None and self._unanswered > 1:
            raise UsageError(
                "Several decisions are waiting for a reward. Say which one this is for, with "
                "observe(its_observation, reward, action=its_action)."
            )
        if action is not None:
            runner = self._by_hand.runner
            runner.cut_episode_if_open()
            super().act(observation, info)
            runner.replace_action(action)
            terminated, truncated = True, False
        super().observe(observation, reward, terminated, truncated, info)
        self._unanswered = max(self._unanswered - 1, 0)

    def reset(self) -> None:
        """Gives up on the rewards that are still awaited, unless they come with their `action`.

        Example:
            >>> live.reset()
        """
        super().reset()
        self._unanswered = 0
