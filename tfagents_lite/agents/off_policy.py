"""The base of the off-policy agents: store an unroll, then update from drawn batches."""

from __future__ import annotations

import abc
from typing import Any

from tfagents_lite import losses
from tfagents_lite.agents.base import Agent
from tfagents_lite.core.config import OverlapConfig, PrefillConfig, RecurrentConfig
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.options import option, options
from tfagents_lite.core.types import Key, Tensor, Unroll
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import repeat, take
from tfagents_lite.replay import Position, PrioritizedSampler, hindsight, samplers
from tfagents_lite.replay.batches import ReplayBatch, transitions
from tfagents_lite.replay.shifts import with_shifts

INPUT_PENALTY = 0.1  # The `input_penalty` of the presets for vector observations.


# fmt: off
@options
class OffPolicyConfig(PrefillConfig, OverlapConfig):
    num_envs: int = 1
    unroll_length: int = 1
    initializer: str = "fan_in"
    activation: str = "relu"

    batch_size: int = option(64, "Transitions, or sequences, in an update.", low=1, high=2**31 - 1)
    updates_per_unroll: int = option(1, "Updates after each unroll.", low=1, high=10**6)
    n_step: int = option(1, "Rewards summed before bootstrapping.", low=1, high=100, fixed=True)
    prioritized: bool = option(
        False, "Use prioritized replay, which draws transitions by their last TD error.",
        fixed=True)
    priority: str = option(
        "proportional", "Whether priority is the error or one over its rank.",
        choices=("proportional", "rank"), fixed=True)
    priority_alpha: float = option(0.6, "Exponent on priorities.", low=0, fixed=True)
    priority_beta: float = option(
        0.4, "Exponent on importance weights at the start; it rises to 1.", low=0, high=1)
    image_shift: int = option(
        0, "Move replayed pictures at random by up to this many pixels each way, less and less "
        "often as the run goes on. Grids are never moved.", low=0, high=64)
    random_warmup: bool = option(True, "Act at random until the first update; else by the policy.")
    her: bool = option(
        False, "In a goal env, also replay steps with goals that their episode achieved later.",
        fixed=True)
    her_share: float = option(0.8, "Share of each batch that has a hindsight goal.", low=0, high=1)

    @property
    def hindsight(self) -> bool:
        return self.her

    def rebatched(self, num_envs: int) -> dict[str, Any]:
        """Keeps the number of updates for each step, too."""
        changes = super().rebatched(num_envs)
        growth = num_envs * changes["unroll_length"] / (self.num_envs * self.unroll_length)
        return changes | {"updates_per_unroll": round(growth * self.updates_per_unroll)}


@options
class SequenceConfig(RecurrentConfig):
    """For agents that replay sequences to an LSTM."""

    sequence_length: int = option(
        16, "Steps of a sequence to learn from.", low=1, fixed=True, high=10**7)
    burn_in: int = option(
        4, "Steps before each replayed sequence that only warm up the LSTM's state.", low=0,
        fixed=True, high=10**6)
    stored_state: bool = option(
        True, "Start a sequence from the state it was acted with; else from zero.", fixed=True)
# fmt: on


class OffPolicyAgent(Agent):
    """The base of agents that store each unroll, and then learn from batches drawn from replay.

    A subclass writes `build_policy`, `build_learner`, `policy` and `update`, and calls
    `build_replay` in `build_learner`. It gets n-step returns and prioritized replay.

    Example:
        >>> issubclass(tl.agents.DQN, tl.agents.OffPolicyAgent)
        True
    """

    Config = OffPolicyConfig
    config: OffPolicyConfig

    def build_replay(self, steps: int = 1, store_state: bool = False) -> None:
        """Sets `replay`.

        Args:
            steps: How many consecutive steps a sample has, before the `n_step` that follow them.
            store_state: Whether the recurrent state is kept, as the extra "state".
        """
        config = self.config
        self.window = steps + config.n_step
        extras = {"state": self.state_size} if store_state else {}
        if config.her:
            extras[hindsight.EXTRA] = hindsight.WIDTH
        self.replay = self.add_replay(self.window, extras)
        self._sampler = None
        if config.prioritized:
            by_rank = config.priority == "rank"
            self._sampler = PrioritizedSampler(
                self.replay, self.window, config.priority_alpha, by_rank
            )

    def learn(self, unroll: Unroll, key: Key) -> None:
        config, replay, sampler = self.config, self.replay, self._sampler
        extras = dict.fromkeys(replay.extras, unroll.states[1:])
        if config.her:  # No goal is known until the episode has ended.
            extras[hindsight.EXTRA] = tf.zeros([*unroll.valid.shape, hindsight.WIDTH])
        replay.add(unroll.after, extras)

        def batch(start: Position, importance: Tensor, key: Key) -> ReplayBatch:
            drawn = self.sample(start, importance)
            if config.her:
                own, share = keys.fold_in(key, 7), config.her_share
                drawn = hindsight.relabelled(drawn, replay, start, own, share, self.rewards)
            return self._shifted(drawn, keys.fold_in(key, 8)) if config.image_shift else drawn

        def once(i: Tensor) -> None:
            draw_key, update_key = keys.fold_in(key, 2 * i), keys.fold_in(key, 2 * i + 1)
            if sampler:
                beta = config.priority_beta + (1 - config.priority_beta) * self.clock.progress()
                start, importance = sampler.sample(draw_key, config.batch_size, beta)
                sampler.update(start, self.update(batch(start, importance, draw_key), update_key))
            else:
                start = samplers.uniform(replay, draw_key, config.batch_size, self.window)
                self.update(batch(start, tf.ones([config.batch_size]), draw_key), update_key)

        repeat(tf.where(replay.ready(), config.updates_per_unroll, 0), once)

    def _shifted(self, batch: ReplayBatch, key: Key) -> ReplayBatch:
        """Shifts the pictures that are learned from, and not those that are bootstrapped from.

        Ever fewer are shifted, so that the final policy knows exactly where things are. The next
        step gets offsets of zero, so that a loss can still join it with the current one.
        """
        most, share = self.config.image_shift, 1 - self.clock.progress()
        shifted: Any = {
            name: with_shifts(x, key, most, 0.0 if name == "next" else share)
            for name, x in batch.items()
        }
        return shifted

    def warming_up(self) -> Tensor:
        """Whether actions are to be random, as they are until the first update."""
        return self.clock.updates == 0 if self.config.random_warmup else tf.constant(False)

    def sample(self, start: Position, importance: Tensor) -> ReplayBatch:
        """Reads n-step transitions. Only the first and last observation of each is read.

        Args:
            start: [B], the replay position at which each sample begins.
            importance: [B], prioritized replay's weights, or ones.

        Returns:
            `step`, `action`, `reward`, `discount`, the `next` step, `importance`, `valid` (0
            between episodes) and `weight` (to average over the valid), each [1, B, ...].
        """
        return transitions(self, self.replay, start, importance, self.window)

    def sample_sequences(self, start: Position, importance: Tensor, burn_in: int) -> ReplayBatch:
        """Reads whole windows, for a recurrent network. One may cross into the next episode.

        Args:
            start: [B], the replay position at which each sample begins.
            importance: [B], prioritized replay's weights, or ones.
            burn_in: The number of first steps that only warm up the recurrent state.

        Returns:
            All the `steps`, and the first `state` [1, B, S]. For the T steps to learn from, the
            rest of what `sample` gives, and how far `ahead` each bootstraps.
        """
        replay, n_step = self.replay, self.config.n_step
        whole, length = replay.steps(start.window(self.window)), self.window - burn_in - n_step
        steps = take(whole, slice(burn_in, None))
        reward, discount, ahead = losses.n_step_returns(self.rewards.transitions(steps), n_step)
        valid = ~steps.last[:length]
        state = tf.zeros([1, start.row.shape[0], self.state_size])
        return {
            "steps": whole,
            "state": replay.extra("state", take(start, None)) if replay.extras else state,
            "action": steps.action[1 : length + 1],
            "reward": reward,
            "discount": discount,
            "ahead": ahead,
            "valid": tf.cast(valid, tf.float32),
            "weight": self.mean_weights(valid),
            "importance": importance[None],
        }

    def priorities(self, error: Tensor, valid: Tensor) -> Tensor:
        """Returns priorities [B]: the mean absolute TD `error` [T, B] over each valid sequence."""
        each = tf.abs(error) * valid
        return tf.math.divide_no_nan(tf.reduce_sum(each, 0), tf.reduce_sum(valid, 0))

    @abc.abstractmethod
    def update(self, batch: ReplayBatch, key: Key) -> Tensor:
        """Learns from one batch.

        Args:
            batch: What `sample` gave.
            key: For random draws.

        Returns:
            [B], each sample's priority, such as its absolute TD error.
        """
