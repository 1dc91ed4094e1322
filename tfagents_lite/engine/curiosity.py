"""The exploration bonus, which pays for reaching what is new within the episode.

A step's novelty is its distance from the nearest earlier step of its episode, much as in Never Give
Up (Badia et al. 2020). Distances are between embeddings of the agent's own torso features. They
are trained to tell which action led from one observation to the next, so they show its effects.
"""

from __future__ import annotations

import functools
import math
from typing import Any

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import BONUS, Key, Step, Tensor, Unroll
from tfagents_lite.engine.algorithm import Algorithm
from tfagents_lite.engine.parts import Parts
from tfagents_lite.losses import Loss, weighted_sums
from tfagents_lite.losses.novelty import inverse_dynamics_error, nearest_earlier
from tfagents_lite.networks.static import StaticFilter, without_static
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import jit, repeat, tree_map
from tfagents_lite.replay import Position, samplers

USUAL_WEIGHT = 0.05
# Box actions often have a cost of effort, which the normalization of returns enlarges for as long
# as it is the only reward. Their automatic weight has this boost, which is halved once the run has
# had this many rare rewards. It never returns, since it would outweigh a goal that has been found.
BOX_BOOST, BOOST_FADING_COUNT = 0.45, 5
HIDDEN_SIZE, EMBEDDING_SIZE = 128, 32
MEMORY = 256  # The number of earlier steps that a step is compared with.
LEARNING_RATE, BATCH_STEPS, SEQUENCE_LENGTH, FEWEST_SEQUENCES = 1e-3, 128, 4, 8
AVERAGED_STEPS = 10_000  # The running means follow about this many of the latest steps.
FADING_SHARE = 0.01  # The weight is halved once this share of steps has a rare reward.
LARGEST_BONUS = 5.0
OWN_STREAM = 2**30 + 1  # Folded into an actor's keys, so that these draws are not the agent's.


def can_be_curious(algorithm: Algorithm) -> bool:
    """Whether an algorithm has the torso that the bonus reads. A user's variant may not."""
    return hasattr(vars(algorithm).get("network"), "torso")


class Curiosity:
    """Adds each step's bonus to an actor's unrolls, and trains the embeddings.

    The bonus is standardized, and its mean of 0 gives no reason to end an episode or to put off its
    goal. `RewardNormalizer.transitions` weighs it and adds it to the rewards.

    Args:
        usual_reward: The bonus fades as rewards above this become common.
    """

    def __init__(self, algorithm: Algorithm, parts: Parts, usual_reward: float) -> None:
        from tfagents_lite.networks.heads import InverseDynamics

        if not can_be_curious(algorithm):
            raise UsageError("--curiosity needs an agent whose `network` is from add_network.")
        self._algorithm, self._parts, actions = algorithm, parts, parts.spaces.actions
        self._torso = torso = vars(algorithm)["network"].torso
        sizes = HIDDEN_SIZE, EMBEDDING_SIZE, actions.encode(actions.zeros(1)).shape[-1]
        self._model = algorithm.add_model(
            "curiosity", lambda: InverseDynamics(torso.encoded_width, *sizes)
        )
        self._optimizer = parts.optimizer_factory.build_adam(
            [self._model, *torso.convolutions], "curiosity", self._learning_rate, parts
        )
        parts.optimizers.append(self._optimizer)

        self._static, size = StaticFilter(algorithm.inputs), [parts.num_envs, MEMORY]
        parts.store.add("local/curiosity/static", self._static.variables)
        add = parts.add_variable
        self._embeddings = add("curiosity/embeddings", tf.zeros([*size, EMBEDDING_SIZE]))
        # Episodes are numbered back from the running one, which has 0.
        self._episodes = add("curiosity/episodes", tf.fill(size, -1))
        # Decaying sums of 1, of novelty, of its square and of rare rewards.
        self._sums = add("curiosity/sums", tf.zeros([4]))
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

    def _learning_rate(self, count: Tensor) -> Tensor:
        return self._parts.clock.annealed(LEARNING_RATE)

    def _embed(self, coded: dict[str, Tensor], static: dict[str, Tensor], length: int) -> Tensor:
        """Returns the embeddings [length, B, size] of preprocessed observations."""
        features = self._torso.encode(without_static(coded, static))
        embeddings = self._model.embed(tf.cast(features, tf.float32))
        return tf.reshape(embeddings, [length, -1, EMBEDDING_SIZE])

    def rewarded(self, unroll: Unroll) -> Unroll:
        """Returns the unroll with each step's `BONUS`, and remembers its steps."""
        parts, after, (rows, envs) = self._parts, unroll.after, unroll.valid.shape
        coded = self._algorithm.inputs(unroll.steps.observation)
        kept, compilable = math.exp(-rows * envs / AVERAGED_STEPS), parts.normalizers.compilable
        jit(lambda: self._static.update(coded, unroll.valid, kept, parts.replicas), compilable)
        later = {name: x[envs:] for name, x in coded.items()}
        embeddings = self._embed(later, self._static.found(), rows)
        bonus = jit(lambda: self._bonus(embeddings, after, kept), compilable)
        seen = unroll.steps.observation | {BONUS: tf.pad(bonus, [[1, 0], [0, 0]])}
        return unroll._replace(steps=unroll.steps._replace(observation=seen))

    def _novelty(self, latest: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
        """Adds embeddings [T, B, size] to the memory. Returns their novelty [T, B], and whether
        each had an earlier step to be compared with."""
        started = tf.cumsum(tf.cast(tf.transpose(first), tf.int32), 1)
        episodes = tf.concat([self._episodes, started], 1)
        embeddings = tf.concat([self._embeddings, tf.transpose(latest, [1, 0, 2])], 1)
        self._embeddings.assign(embeddings[:, -MEMORY:])
        self._episodes.assign(episodes[:, -MEMORY:] - started[:, -1:])
        nearest, known = map(tf.transpose, nearest_earlier(embeddings, episodes, first.shape[0]))
        if self._torso.convolutions:
            return nearest, known
        # Among continuous numbers every step is a little new, so being far out counts too.
        far = tf.norm(latest - tf.reduce_mean(embeddings[:, -MEMORY:], [0, 1]), axis=-1)
        # With Box actions no state recurs, and the nearest one shows only the actions' noise.
        return far if self._parts.spaces.actions.box_width else nearest * far, known

    def _bonus(self, embeddings: Tensor, steps: Step, kept: float) -> Tensor:
        """Returns the standardized novelty [T, B], and updates the weight that it is given."""
        parts, usual = self._parts, self._usual_reward
        novelty, known = self._novelty(embeddings, steps.first)
        rare = (steps.reward > usual) | (steps.terminal & (usual < 0))
        each = tf.stack([tf.ones_like(novelty), novelty, novelty**2, tf.cast(rare, tf.float32)])
        added = parts.replicas.total(tf.reduce_sum(tf.where(known, each, 0.0), [1, 2]))
        self._sums.assign(sums := kept * self._sums + added)
        mean, square, share = tf.unstack(tf.math.divide_no_nan(sums[1:], sums[0]))
        spread = tf.sqrt(tf.nn.relu(square - mean**2))
        bonus = tf.where(known, tf.math.divide_no_nan(novelty - mean, spread), 0.0)
        bonus = tf.clip_by_value(bonus, -LARGEST_BONUS, LARGEST_BONUS)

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
        """Trains the embeddings on short sequences, from the agent's replay if it has one."""
        parts, replay, (rows, envs) = self._parts, self._parts.replay, unroll.valid.shape
        length = SEQUENCE_LENGTH if replay else min(SEQUENCE_LENGTH, rows)
        count = max(min(rows * envs, BATCH_STEPS) // length, FEWEST_SEQUENCES)
        key, static = keys.fold_in(key, OWN_STREAM), self._static.found()
        if parts.replicas.local > 1:  # Each device takes its share of every tensor in a batch.
            static = {name: tf.repeat(x, count, 1) for name, x in static.items()}

        def draw(key: Key) -> Step:
            if replay:
                start = samplers.uniform(replay, key, count, length + 1)
                return replay.steps(start.window(length + 1))
            index = keys.integers(key, [count], (rows - length + 1) * envs)
            at = tf.stack(Position(index // envs, index % envs).window(length + 1), -1)
            return tree_map(lambda x: tf.gather_nd(x, at), unroll.steps)

        def update(i: Tensor) -> None:
            steps = draw(keys.fold_in(key, i))
            weight = self._algorithm.mean_weights(~steps.last[:-1])
            self._optimizer.minimize(self._loss, dict(steps=steps, weight=weight, static=static))

        updates = math.ceil(rows * envs / BATCH_STEPS)
        if replay:
            updates = tf.where(samplers.starts(replay, length + 1) > 0, updates, 0)
        repeat(updates, update)

    def _loss(self, batch: dict[str, Any]) -> Loss:
        steps, weight = batch["steps"], batch["weight"]
        coded = self._algorithm.inputs(steps.observation)
        embeddings = self._embed(coded, batch["static"], steps.first.shape[0])
        pairs = (tf.reshape(x, [-1, EMBEDDING_SIZE]) for x in (embeddings[:-1], embeddings[1:]))
        action = tf.reshape(steps.action[1:], [-1, *steps.action.shape[2:]])
        actions, guess = self._parts.spaces.actions, self._model.guess(*pairs)
        error = tf.reshape(inverse_dynamics_error(actions, guess, action), weight.shape)
        terms = weighted_sums({"curiosity/action_error": error}, weight)
        return Loss(terms["curiosity/action_error"], terms)
