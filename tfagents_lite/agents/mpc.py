"""Model-predictive control in a learned ensemble of models (Chua et al. 2018).

At each step the agent searches for the actions whose predicted return is highest, and takes the
first. It keeps the plan as its recurrent state, and the next search starts from there.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from tfagents_lite.agents.base import Agent
from tfagents_lite.core.config import SELF_PLAY_OPTIONS, SET_OPTIONS, DatasetConfig
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.options import option, options
from tfagents_lite.core.types import Decision, Key, Presets, Step, Tensor, Unroll
from tfagents_lite.monitoring import trajectories
from tfagents_lite.networks import masked
from tfagents_lite.networks.targets import update_targets
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import repeat, take, when
from tfagents_lite.planning import accuracy, forecast
from tfagents_lite.planning.ensemble import Ensemble
from tfagents_lite.planning.planner import Planner, Stance
from tfagents_lite.planning.rehearsal import Rehearsal
from tfagents_lite.replay import Position, ReplayBuffer, samplers

# How far the target of the value network moves at each update. A short run has few updates, and
# with a slower target the values have not converged, so the planner stays in a local optimum.
TARGET_RATE = 0.2
OPTIMISM = 2.0  # What a choice first gains from the members' disagreement, with a baseline.
LOGGED_WINDOWS = 16  # The held-out windows of logs that are measured at once, at every 16th step.


# fmt: off
@options
class MPCConfig(DatasetConfig):
    """MPC: plans in a learned model of the env, or of logs."""

    unused = (*SELF_PLAY_OPTIONS, "fingerprint", "torso", "center_images", "input_penalty",
              "row_size", "graph_rounds", "dependent_actions", *SET_OPTIONS,
              "imitation_weight")

    env: str = option("", "The env to learn in. With --dataset, an optional one to evaluate on.")
    total_steps: int = option(
        10_000, "Steps of the env, or with --dataset, rounds of updates.", low=0)
    num_envs: int = 1
    gamma: float = 0.98
    unroll_length: int = 16
    warmup_steps: int = 200
    learning_rate: float = 3e-3
    anneal_learning_rate: bool = True
    max_grad_norm: float = 10.0
    hidden_sizes: tuple[int, ...] | None = (64, 64)
    activation: str = "relu"
    normalize_observations: bool = True
    normalize_returns: bool = True
    center_returns: bool = True
    imitation_fraction: float = 0.4

    horizon: int = option(12, "Steps that a plan looks ahead.", low=1, high=1000, fixed=True)
    candidates: int = option(48, "Plans that each round of the search tries.", low=2, high=10**5)
    rounds: int = option(
        4, "Rounds of the search, each around the last one's best.", low=1, high=100)
    ensemble_size: int = option(3, "Models in the ensemble.", low=2, high=100, fixed=True)
    caution: float = option(
        1.0, "A plan loses this many standard deviations of the models' disagreement on it.", low=0)
    exploration_noise: float = option(
        0.2, "In training, the noise on a Box action, which spans [-1, 1], or twice the chance of "
        "a random choice. It falls to 0 over the run.", low=0)
    batch_size: int = option(128, "Transitions in each model's update.", low=1, high=2**31 - 1)
    updates_per_step: int = option(3, "Updates for each step.", low=1, high=1000)
    dynamics_function: str = option(
        "", "Your own model, as module:function of (observation, action). The ensemble learns what "
        "it gets wrong of the next observation.", fixed=True)
    reward_function: str = option(
        "", "The reward, as module:function of (observation, action, next_observation). Default: "
        "it is learned.", fixed=True)
    cost_function: str = option(
        "", "The limited cost, in the form of --reward_function. Default: it is learned.",
        fixed=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.refuse_options_of_the_other_mode()

    @classmethod
    def is_offline(cls, values: Mapping[str, Any]) -> bool:
        return bool(values.get("dataset"))

    @property
    def clones_baseline(self) -> bool:
        return False


PRESETS: Presets = {"baseline": dict(gamma=0.98)}
# fmt: on


class MPC(Agent):
    """Plans in a learned ensemble of models, and so needs thousands of steps, not millions.

    Example:
        >>> agent = tl.agents.MPC("Pendulum-v1", horizon=15)
    """

    Config: ClassVar[type[MPCConfig]] = MPCConfig
    config: MPCConfig
    presets = PRESETS
    search_space: ClassVar[dict[str, Any]] = {
        "learning_rate": {"low": 1e-3, "high": 1e-2, "log": True},
        "gamma": [0.95, 0.98, 0.99],
        "horizon": [4, 8, 16],
        "caution": [0.0, 1.0, 2.0],
    }
    action_kinds = ("Box", "Discrete")
    needs_bounds = True
    reads_pictures = reads_sets = False
    continued_by = ("mpc",)
    held_out: ReplayBuffer | None = None  # The part of the logs that is not trained on.

    @property
    def window(self) -> int:
        return self.config.horizon + 1

    def build_policy(self) -> None:
        self.ensemble = Ensemble(self, self.config.ensemble_size)
        self.planner = Planner(self, self.ensemble)
        self.state_size = self.config.horizon * self.ensemble.action_width

    def build_learner(self) -> None:
        config, planner = self.config, self.planner
        self.target_values = planner.add_values("target_value")
        update_targets(self.target_values, planner.values)
        self.optimizer = self.add_optimizer(self.ensemble.models)
        self.value_optimizer = self.add_optimizer(planner.values, "value")
        if planner.support:
            self.support_optimizer = self.add_optimizer([planner.support.model], "support")
        self.accuracy = accuracy.Accuracy(self, self.ensemble)
        self._rehearsal = Rehearsal(self, planner) if config.offline and config.limits else None
        if not config.offline:
            self.replay = self.add_replay(self.window + 2)

    def _planned(self, step: Step, state: Tensor, stance: Stance) -> Decision:
        shape = [-1, self.config.horizon, self.ensemble.action_width]
        last = tf.reshape(tf.where(step.first[:, None], 0.0, state), shape)
        now, mask = self.ensemble.flat(step.observation), self.spaces.mask(step.observation)
        plan, value = self.planner.plan(now, last, mask, stance)
        action = tf.argmax(plan[:, 0], -1) if self.spaces.actions.sizes else plan[:, 0]
        return Decision(action, {"value": value}, tf.reshape(plan, [-1, self.state_size]))

    def _with_noise(
        self, step: Step, action: Tensor, key: Key, noise: Any, random: Any = False
    ) -> Tensor:
        shape, first, second = keys.shape_of(action), keys.fold_in(key, 0), keys.fold_in(key, 1)
        if not self.spaces.actions.sizes:
            noisy = tf.clip_by_value(action + noise * keys.normal(first, shape), -1.0, 1.0)
            return tf.where(random, keys.uniform(second, shape, -1.0, 1.0), noisy)
        even = masked(0 * self.spaces.actions.encode(action), self.spaces.mask(step.observation))
        random |= keys.uniform(first, shape) < noise / 2
        return tf.where(random, keys.categorical(second, even), action)

    def policy(self, step: Step, state: Tensor, key: Key | None) -> Decision:
        decision = self._planned(step, state, self.planner.stance(training=False))
        if key is None:
            return decision
        noisy = self._with_noise(step, decision.action, key, self.config.exploration_noise)
        return decision._replace(action=noisy)

    def explore(self, step: Step, state: Tensor, key: Key) -> Decision:
        config, stance = self.config, self.planner.stance(training=True)
        if config.baseline and self.spaces.actions.sizes:
            # In place of random choices, it tries those that some member hopes the most of.
            optimism = (OPTIMISM + config.caution) * self.clock.annealed(1.0)
            hopeful = stance._replace(caution=config.caution - optimism)
            return self._planned(step, state, hopeful)._replace(outputs={})
        action, _, state = self._planned(step, state, stance)
        random = False if config.init_from else self.clock.updates == 0
        noise = self.clock.annealed(config.exploration_noise)
        return Decision(self._with_noise(step, action, key, noise, random), {}, state)

    def learn(self, unroll: Unroll, key: Key) -> None:
        config, replay = self.config, self.replay
        if config.offline:
            steps, updates = 1, config.updates_per_step
            self._check_on_logs(keys.fold_in(key, 0))
        else:
            replay.add(unroll.after)
            steps = unroll.valid.shape.num_elements()
            updates = tf.where(replay.ready(), config.updates_per_step * steps, 0)
            newest = tf.fill([self.num_envs], tf.maximum(replay.written - self.window, 0))
            windows = Position(newest, tf.range(self.num_envs, dtype=tf.int64)).window(self.window)
            self.accuracy.measure(replay.steps(windows), self.clock.updates > 0)
        if limits := self.rewards.limits:
            self.planner.follow_limits(limits.multipliers(), steps * self.replicas.workers)
        repeat(updates, lambda i: self._update(keys.fold_in(key, i + 1)))

    def _check_on_logs(self, key: Key) -> None:
        if self._rehearsal:
            self._rehearsal.step(key)
        if held_out := self.held_out:

            def measure() -> None:
                start = samplers.uniform(
                    held_out, keys.fold_in(key, 1), LOGGED_WINDOWS, self.window
                )
                self.accuracy.measure(held_out.steps(start.window(self.window)), tf.constant(True))

            when(self.clock.steps % LOGGED_WINDOWS == 0, measure)

    def _update(self, key: Key) -> None:
        config, planner = self.config, self.planner
        # Sampling a longer window holds an env's newest steps out until they have been measured.
        length = self.window + (0 if config.offline else 2)
        start = self.ensemble.sample(self.replay, keys.fold_in(key, 0), config.batch_size, length)
        now, then = (self.replay.steps(start.ahead(t)) for t in range(2))
        real, valid = self.ensemble.real(now, then), ~now.last
        self.optimizer.minimize(self.ensemble.loss, self.ensemble.batch(real, valid))

        if support := planner.support:
            own = take((real, valid), slice(config.batch_size))
            mask = self.spaces.mask(take(now.observation, slice(config.batch_size)))
            batch = support.batch(*own, mask, keys.fold_in(key, 1))
            self.support_optimizer.minimize(support.loss, batch)
        planner.influence.update(real.now, keys.fold_in(key, 2))
        batch = planner.value_batch(real, valid, self.target_values, keys.fold_in(key, 3))
        self.value_optimizer.minimize(planner.value_loss, batch)
        update_targets(self.target_values, planner.values, TARGET_RATE)

    def signatures(self) -> dict[str, Any]:
        return {"predict": forecast.signature(self.ensemble, self.spaces, list(self.config.limits))}

    def summaries(self, step: Step, state: Tensor) -> dict[str, Any]:
        """Draws the latest held-out steps of one episode, and their prediction from the first."""
        replay = self.held_out or self.replay
        if replay.written < self.window:
            return {}
        start = Position(replay.written[None] - self.window, tf.zeros([1], tf.int64))
        if self.held_out:
            start = samplers.uniform(replay, keys.key(int(self.clock.steps)), 1, self.window)
        steps = replay.steps(start.window(self.window))
        if (length := int(np.argmax([*steps.last[:-1, 0], True]))) < 2:
            return {}
        names, flat = list(self.config.limits), self.ensemble.flat
        both = take(self.accuracy.predicted(steps), (slice(length), 0))
        drawn = (forecast.in_env_units(flat, one, names) for one in both)
        return {"model/real_and_predicted": trajectories.draw(*drawn)}

    def _complaint(self) -> str | None:
        return self.accuracy.complaint()
