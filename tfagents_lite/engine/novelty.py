"""The measures of how new a step is, which the exploration bonus pays for.

All read the agent's own torso features. Each has `embed`, which turns observations into points,
`measure`, which says how new those are, and `learn`.
"""

from __future__ import annotations

import abc
import math
from typing import Any

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Key, Step, Tensor, Unroll
from tfagents_lite.engine.algorithm import Algorithm
from tfagents_lite.engine.parts import Parts
from tfagents_lite.losses import Loss, novelty, weighted_sums
from tfagents_lite.networks.static import without_static
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import repeat, tree_map
from tfagents_lite.replay import Position, samplers

HIDDEN_SIZE, EMBEDDING_SIZE = 128, 32
MEMORY = 256  # The number of earlier steps that a step is compared with.
LEARNING_RATE = 1e-3
BATCH_STEPS = 128  # The embeddings get an update for every so many steps.
STEPS_PER_WINDOW, FEWEST_WINDOWS = 4, 8  # These give the number of windows in an update.
LONGEST_GAP = 16  # Pictures up to this many steps apart are taken to show nearby places.
LARGEST_RARITY = 2.0  # Rarity multiplies novelty by at most the exponential of this.
OWN_STREAM = 2**30 + 1  # Folded into an actor's keys, so that these draws are not the agent's.


def novelty_for(algorithm: Algorithm, parts: Parts) -> DistanceFromMean | EpisodicNovelty:
    torso = vars(algorithm)["network"].torso
    if parts.spaces.actions.box_width and not torso.convolutions:
        return DistanceFromMean(torso, parts)
    pictures = parts.spaces.kind == "image"
    return (VisitCount if pictures else NearestEarlierStep)(algorithm, torso, parts)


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


class EpisodicNovelty(abc.ABC):
    """Compares a step's embedding with those of the earlier steps of its episode.

    The embeddings are trained on windows of steps, from the agent's replay if it has one. A
    subclass says what they learn from a window, and how distances become novelty.
    """

    guesses_actions = False

    def __init__(self, algorithm: Algorithm, torso: Any, parts: Parts) -> None:
        from tfagents_lite.networks.heads import Embedder

        self._algorithm, self._torso, self._parts = algorithm, torso, parts
        actions, size = parts.spaces.actions, [parts.num_envs, MEMORY]
        guessed = actions.encode(actions.zeros(1)).shape[-1] if self.guesses_actions else 0
        self._model = algorithm.add_model(
            "curiosity", lambda: Embedder(torso.encoded_width, HIDDEN_SIZE, EMBEDDING_SIZE, guessed)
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
        found, known = self._novelty(embeddings, episodes, first.shape[0])
        return tf.transpose(tf.where(known, found, 0.0)), tf.transpose(known)

    def learn(self, unroll: Unroll, key: Key, static: dict[str, Tensor]) -> None:
        parts, replay, (rows, envs) = self._parts, self._parts.replay, unroll.valid.shape
        span = self._span(replay.rows - replay.history - 1 if replay else rows)
        count = max(min(rows * envs, BATCH_STEPS) // min(STEPS_PER_WINDOW, span), FEWEST_WINDOWS)
        key = keys.fold_in(key, OWN_STREAM)
        if parts.replicas.local > 1:  # Each device takes its share of every tensor in a batch.
            static = {name: tf.repeat(x, count, 1) for name, x in static.items()}

        def draw(key: Key) -> Position:
            if replay:
                return samplers.uniform(replay, key, count, span + 1)
            index = keys.integers(key, [count], (rows - span + 1) * envs)
            return Position(index // envs, index % envs)

        def read(at: Position) -> Step:
            if replay:
                return replay.steps(at)
            return tree_map(lambda x: tf.gather_nd(x, tf.stack(at, -1)), unroll.steps)

        def update(i: Tensor) -> None:
            window = draw(own := keys.fold_in(key, i)).window(span + 1)
            last = (replay.signals(window) if replay else read(window)).last
            chosen, valid = self._examples(window, ~last[:-1], keys.fold_in(own, 1))
            weight = self._algorithm.mean_weights(valid)
            batch = dict(steps=read(chosen), weight=weight, static=static)
            self._optimizer.minimize(self._loss, batch)

        updates = math.ceil(rows * envs / BATCH_STEPS)
        if replay:
            updates = tf.where(samplers.starts(replay, span + 1) > 0, updates, 0)
        repeat(updates, update)

    def _loss(self, batch: dict[str, Any]) -> Loss:
        steps, weight, name = batch["steps"], batch["weight"], "curiosity/embedding_error"
        coded = self._algorithm.inputs(steps.observation)
        error = self._error(self.embed(coded, batch["static"], steps.first.shape[0]), steps)
        terms = weighted_sums({name: tf.reshape(error, weight.shape)}, weight)
        return Loss(terms[name], terms)

    @abc.abstractmethod
    def _span(self, available: int) -> int:
        """Returns the number of transitions in a window, given how many each env has in a row."""

    @abc.abstractmethod
    def _novelty(self, embeddings: Tensor, episodes: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Takes what `distances_to_earlier` does. Returns the novelty [B, count] of the latest
        steps, and whether each had an earlier one."""

    @abc.abstractmethod
    def _examples(self, window: Position, valid: Tensor, key: Key) -> tuple[Position, Tensor]:
        """Chooses the steps of each window that the embeddings learn from.

        Args:
            valid: [span, B], whether each of the window's transitions lies within an episode.

        Returns:
            The positions [L + 1, B], and whether each successive pair lies within one episode.
        """

    @abc.abstractmethod
    def _error(self, embeddings: Tensor, steps: Step) -> Tensor:
        """Returns the loss of each successive pair of the chosen steps, [L * B]."""


class NearestEarlierStep(EpisodicNovelty):
    """For grids and vectors: a step's distance from the nearest earlier step of its episode, much
    as in Never Give Up (Badia et al. 2020).

    The embeddings are trained to tell which action led from one observation to the next, so they
    show the actions' effects.
    """

    guesses_actions = True

    def _span(self, available: int) -> int:
        return min(STEPS_PER_WINDOW, available)

    def _novelty(self, embeddings: Tensor, episodes: Tensor, count: int) -> tuple[Tensor, Tensor]:
        squared, known = novelty.distances_to_earlier(embeddings, episodes, count)
        nearest = tf.sqrt(tf.reduce_min(squared, -1))
        if self._torso.convolutions:
            return nearest, known
        # Among continuous numbers every step is a little new, so being far out counts too.
        centre = tf.reduce_mean(embeddings[:, -MEMORY:], [0, 1])
        return nearest * tf.norm(embeddings[:, -count:] - centre, axis=-1), known

    def _examples(self, window: Position, valid: Tensor, key: Key) -> tuple[Position, Tensor]:
        return window, valid

    def _error(self, embeddings: Tensor, steps: Step) -> Tensor:
        pairs = (tf.reshape(x, [-1, EMBEDDING_SIZE]) for x in (embeddings[:-1], embeddings[1:]))
        action = tf.reshape(steps.action[1:], [-1, *steps.action.shape[2:]])
        actions = self._parts.spaces.actions
        return novelty.inverse_dynamics_error(actions, self._model.guess(*pairs), action)


class VisitCount(EpisodicNovelty):
    """For pictures: novelty falls with the episode's visits to a place, and rises with its rarity.

    A camera that turns on the spot never sees the same picture twice, so the distance from the
    nearest one would pay for spinning. These embeddings are trained to be close for steps that are
    close in time, so that all views from one place count as visits to it. Savinov et al. (2019) use
    reachability in the same way. An embedding's last number is its rarity among recent steps,
    without which lapping a loop would pay as much as leaving it.
    """

    def _span(self, available: int) -> int:
        return min(LONGEST_GAP, math.ceil(available / 2))  # Windows need different starts too.

    @staticmethod
    def _place_and_rarity(embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """Splits embeddings, at a scale at which an untrained network's logits do not saturate."""
        return embeddings[..., :-1] / 4, embeddings[..., -1] / 2

    def _novelty(self, embeddings: Tensor, episodes: Tensor, count: int) -> tuple[Tensor, Tensor]:
        places, rarity = self._place_and_rarity(embeddings)
        squared, known = novelty.distances_to_earlier(places, episodes, count)
        rarity = rarity[:, -count:] - tf.reduce_mean(rarity)
        factor = tf.exp(tf.clip_by_value(rarity, -LARGEST_RARITY, LARGEST_RARITY))
        return factor * novelty.count_novelty(squared), known

    def _examples(self, window: Position, valid: Tensor, key: Key) -> tuple[Position, Tensor]:
        span, count = valid.shape
        gap = 1 + keys.integers(key, [count], span)
        unbroken = tf.reduce_all(valid | (tf.range(span, dtype=tf.int64)[:, None] >= gap), 0)
        rows = tf.stack([window.row[0], window.row[0] + gap])
        return Position(rows, window.env[:2]), unbroken[None]

    def _error(self, embeddings: Tensor, steps: Step) -> Tensor:
        return novelty.contrastive_error(*self._place_and_rarity(embeddings))
