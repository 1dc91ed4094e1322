"""The exploration bonus, which pays for reaching what is new. `novelty.py` measures how new."""

from __future__ import annotations

import functools
import math
from typing import Any

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import BONUS, Key, Step, Tensor, Unroll
from tfagents_lite.engine.algorithm import Algorithm
from tfagents_lite.engine.novelty import novelty_for
from tfagents_lite.engine.parts import Parts
from tfagents_lite.losses.novelty import action_surprise
from tfagents_lite.networks.static import StaticFilter
from tfagents_lite.ops.control import jit

USUAL_WEIGHT = 0.05
# Box actions often have a cost of effort, which the normalization of returns enlarges for as long
# as it is the only reward. So the automatic weight starts higher by BOX_BOOST. The boost is halved
# after BOOST_FADING_COUNT rare rewards and keeps fading, or it would outweigh the goal's reward.
BOX_BOOST, BOOST_FADING_COUNT = 0.45, 5
AVERAGED_STEPS = 10_000  # The running means follow about this many of the latest steps.
FADING_SHARE = 0.01  # The weight is halved once this share of steps has a rare reward.
LARGEST_BONUS = 5.0


def can_be_curious(algorithm: Algorithm) -> bool:
    """Whether an algorithm has the torso that the bonus reads. A user's variant may not."""
    return hasattr(vars(algorithm).get("network"), "torso")


class Curiosity:
    """Adds each step's bonus to an actor's unrolls.

    The bonus is standardized, and its mean of 0 gives no reason to end an episode or to put off its
    goal. `RewardNormalizer.transitions` weighs it and adds it to the rewards.

    Args:
        usual_reward: The bonus fades as rewards above this become common.
    """

    def __init__(self, algorithm: Algorithm, parts: Parts, usual_reward: float) -> None:
        if not can_be_curious(algorithm):
            raise UsageError("--curiosity needs an agent whose `network` is from add_network.")
        self._algorithm, self._parts = algorithm, parts
        self._novelty, self._static = novelty_for(algorithm, parts), StaticFilter(algorithm.inputs)
        parts.store.add("local/curiosity/static", self._static.variables)
        # Decaying sums of 1, of novelty, of its square and of rare rewards.
        self._sums = parts.add_variable("curiosity/sums", tf.zeros([4]))
        # From pictures, turning always shows something new, and a policy would settle on turning
        # one way. So an action also earns a bonus for being seldom taken.
        self._action_counts, actions = None, parts.spaces.actions
        masked = parts.spaces.limits_actions  # An action may then be rare for being barred.
        if parts.spaces.kind == "image" and actions.kind == "Discrete" and not masked:
            self._action_counts = parts.add_variable("curiosity/actions", tf.zeros(actions.sizes))
        common = {"usual_reward": usual_reward, "weight": 0.0, "rare_rewards": 0.0}
        for name, x in common.items():
            common[name] = parts.shared(f"curiosity/{name}", functools.partial(tf.Variable, x))
        parts.store.add("optimizer/curiosity", common)
        self._usual_reward: Tensor = common["usual_reward"]
        self._weight: Any = common["weight"]
        self._rare_rewards: Any = common["rare_rewards"]
        parts.normalizers.rewards.bonus_weight = self._weight
        if parts.replay:
            parts.replay.keep_bonus(True)

    def rewarded(self, unroll: Unroll) -> Unroll:
        """Returns the unroll with each step's `BONUS`, and remembers its steps."""
        parts, after, (rows, envs) = self._parts, unroll.after, unroll.valid.shape
        coded = self._algorithm.inputs(unroll.steps.observation)
        kept, compilable = math.exp(-rows * envs / AVERAGED_STEPS), parts.normalizers.compilable
        jit(lambda: self._static.update(coded, unroll.valid, kept, parts.replicas), compilable)
        later = {name: x[envs:] for name, x in coded.items()}
        embeddings = self._novelty.embed(later, self._static.found(), rows)
        bonus = jit(lambda: self._bonus(embeddings, after, kept), compilable)
        seen = unroll.steps.observation | {BONUS: tf.pad(bonus, [[1, 0], [0, 0]])}
        return unroll._replace(steps=unroll.steps._replace(observation=seen))

    def _bonus(self, embeddings: Tensor, steps: Step, kept: float) -> Tensor:
        """Returns the standardized novelty [T, B], and updates the weight that it is given."""
        parts, usual = self._parts, self._usual_reward
        novelty, known = self._novelty.measure(embeddings, steps.first, kept)
        rare = (steps.reward > usual) | (steps.terminal & (usual < 0))
        each = tf.stack([tf.ones_like(novelty), novelty, novelty**2, tf.cast(rare, tf.float32)])
        added = parts.replicas.total(tf.reduce_sum(tf.where(known, each, 0.0), [1, 2]))
        self._sums.assign(sums := kept * self._sums + added)
        mean, square, share = tf.unstack(tf.math.divide_no_nan(sums[1:], sums[0]))
        spread = tf.sqrt(tf.nn.relu(square - mean**2))
        bonus = tf.math.divide_no_nan(novelty - mean, spread)
        if (counts := self._action_counts) is not None:
            chosen = (
                tf.one_hot(steps.action, counts.shape[0]) * tf.cast(known, tf.float32)[..., None]
            )
            counts.assign(latest := kept * counts + tf.reduce_sum(chosen, [0, 1]))
            bonus += action_surprise(chosen, latest)
        bonus = tf.where(known, tf.clip_by_value(bonus, -LARGEST_BONUS, LARGEST_BONUS), 0.0)

        asked = parts.config.bonus_weight
        weight = (asked or USUAL_WEIGHT) / (1 + (share / FADING_SHARE) ** 2)
        if parts.spaces.actions.box_width and not asked:
            self._rare_rewards.assign(found := self._rare_rewards + added[3])
            weight += BOX_BOOST / (1 + (found / BOOST_FADING_COUNT) ** 2)
        self._weight.assign(weight := weight * (1 - parts.clock.progress()))
        sizes = {
            "curiosity/bonus": parts.normalizers.rewards.bonus_in_env_units(tf.abs(bonus)),
            "curiosity/env_reward": tf.abs(steps.reward),
        }
        means = {name: tf.reduce_mean(x) for name, x in sizes.items()}
        parts.metrics.add(means | {"curiosity/weight": weight})
        return bonus

    def learn(self, unroll: Unroll, key: Key) -> None:
        self._novelty.learn(unroll, key, self._static.found())
