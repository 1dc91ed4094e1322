"""The two measures of how new a step is, which the exploration bonus pays for.

Both read the agent's own torso features. Each has `embed`, which turns observations into points,
`measure`, which says how new those are, and `learn`.
"""

from __future__ import annotations

import math
from typing import Any

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Key, Step, Tensor, Unroll
from tfagents_lite.engine.algorithm import Algorithm
from tfagents_lite.engine.parts import Parts
from tfagents_lite.losses import Loss, weighted_sums
from tfagents_lite.losses.novelty import inverse_dynamics_error, nearest_earlier
from tfagents_lite.networks.static import without_static
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import repeat, tree_map
from tfagents_lite.replay import Position, samplers

HIDDEN_SIZE, EMBEDDING_SIZE = 128, 32
MEMORY = 256  # The number of earlier steps that a step is compared with.
LEARNING_RATE, BATCH_STEPS, SEQUENCE_LENGTH, FEWEST_SEQUENCES = 1e-3, 128, 4, 8
OWN_STREAM = 2**30 + 1  # Folded into an actor's keys, so that these draws are not the agent's.


def novelty_for(algorithm: Algorithm, parts: Parts) -> DistanceFromMean | EpisodicNovelty:
    torso = vars(algorithm)["network"].torso
    if parts.spaces.actions.box_width and not torso.convolutions:
        return DistanceFromMean(torso, parts)
    return EpisodicNovelty(algorithm, torso, parts)


def _features(torso: Any, coded: dict[str, Tensor], static: dict[str, Tensor]) -> Tensor:
    """Returns the torso's features of preprocessed observations, with their noise left out."""
    return tf.cast(torso.encode(without_static(coded, static)), tf.float32)


class DistanceFromMean:
    """For Box actions on vectors: the distance of a step's features from their recent mean.

    No state recurs there, so the nearest earlier one would show only the actions' noise. And an
    embedding that guesses actions would come to show the policy itself, and reward it for pushing
    ever harder in one direction.
    """

    def __init__(self, torso: Any, parts: Parts) -> None:
        self._torso = torso
        # Decaying sums of 1 and of each feature.
        self._sums = parts.add_variable("curiosity/features", tf.zeros([1 + torso.encoded_width]))

    def embed(self, coded: dict[str, Tensor], static: dict[str, Tensor], length: int) -> Tensor:
        """Returns the features [length, B, width] of preprocessed observations."""
        features = _features(self._torso, coded, static)
        return tf.reshape(features, [length, -1, self._torso.encoded_width])

    def measure(self, latest: Tensor, first: Tensor, kept: float) -> tuple[Tensor, Tensor]:
        """Adds features [T, B, width] to sums that are first multiplied by `kept`. Returns their
        novelty [T, B], and whether each has one, which an episode's first step does not."""
        added = tf.pad(tf.reduce_mean(latest, [0, 1]), [[1, 0]], constant_values=1.0)
        self._sums.assign(sums := kept * self._sums + added)
        return tf.norm(latest - sums[1:] / sums[0], axis=-1), ~first

    def learn(self, unroll: Unroll, key: Key, static: dict[str, Tensor]) -> None:
        """Nothing is trained."""


class EpisodicNovelty:
    """A step's distance from the nearest earlier step of its episode, much as in Never Give Up
    (Badia et al. 2020).

    Distances are between embeddings that are trained to tell which action led from one observation
    to the next, so they show the actions' effects.
    """

    def __init__(self, algorithm: Algorithm, torso: Any, parts: Parts) -> None:
        from tfagents_lite.networks.heads import InverseDynamics

        self._algorithm, self._torso, self._parts = algorithm, torso, parts
        actions, size = parts.spaces.actions, [parts.num_envs, MEMORY]
        sizes = HIDDEN_SIZE, EMBEDDING_SIZE, actions.encode(actions.zeros(1)).shape[-1]
        self._model = algorithm.add_model(
            "curiosity", lambda: InverseDynamics(torso.encoded_width, *sizes)
        )
        self._optimizer = parts.optimizer_factory.build_adam(
            [self._model, *torso.convolutions], "curiosity", self._learning_rate, parts
        )
        parts.optimizers.append(self._optimizer)
        add = parts.add_variable
        self._embeddings = add("curiosity/embeddings", tf.zeros([*size, EMBEDDING_SIZE]))
        # Episodes are numbered back from the running one, which has 0.
        self._episodes = add("curiosity/episodes", tf.fill(size, -1))

    def _learning_rate(self, count: Tensor) -> Tensor:
        return self._parts.clock.annealed(LEARNING_RATE)

    def embed(self, coded: dict[str, Tensor], static: dict[str, Tensor], length: int) -> Tensor:
        """Returns the embeddings [length, B, size] of preprocessed observations."""
        embeddings = self._model.embed(_features(self._torso, coded, static))
        return tf.reshape(embeddings, [length, -1, EMBEDDING_SIZE])

    def measure(self, latest: Tensor, first: Tensor, kept: float) -> tuple[Tensor, Tensor]:
        """Adds embeddings [T, B, size] to the memory. Returns their novelty [T, B], and whether
        each had an earlier step to be compared with. The memory does not decay by `kept`."""
        started = tf.cumsum(tf.cast(tf.transpose(first), tf.int32), 1)
        episodes = tf.concat([self._episodes, started], 1)
        embeddings = tf.concat([self._embeddings, tf.transpose(latest, [1, 0, 2])], 1)
        self._embeddings.assign(embeddings[:, -MEMORY:])
        self._episodes.assign(episodes[:, -MEMORY:] - started[:, -1:])
        nearest, known = map(tf.transpose, nearest_earlier(embeddings, episodes, first.shape[0]))
        if self._torso.convolutions:
            return nearest, known
        # Among continuous numbers every step is a little new, so being far out counts too.
        centre = tf.reduce_mean(embeddings[:, -MEMORY:], [0, 1])
        return nearest * tf.norm(latest - centre, axis=-1), known

    def learn(self, unroll: Unroll, key: Key, static: dict[str, Tensor]) -> None:
        """Trains the embeddings on short sequences, from the agent's replay if it has one."""
        parts, replay, (rows, envs) = self._parts, self._parts.replay, unroll.valid.shape
        length = SEQUENCE_LENGTH if replay else min(SEQUENCE_LENGTH, rows)
        count = max(min(rows * envs, BATCH_STEPS) // length, FEWEST_SEQUENCES)
        key = keys.fold_in(key, OWN_STREAM)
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
        embeddings = self.embed(coded, batch["static"], steps.first.shape[0])
        pairs = (tf.reshape(x, [-1, EMBEDDING_SIZE]) for x in (embeddings[:-1], embeddings[1:]))
        action = tf.reshape(steps.action[1:], [-1, *steps.action.shape[2:]])
        actions, guess = self._parts.spaces.actions, self._model.guess(*pairs)
        error = tf.reshape(inverse_dynamics_error(actions, guess, action), weight.shape)
        terms = weighted_sums({"curiosity/action_error": error}, weight)
        return Loss(terms["curiosity/action_error"], terms)
