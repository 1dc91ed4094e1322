"""A model of the policy that made the logs, which tells what they have tried."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tfagents_lite import losses
from tfagents_lite.core.config import DatasetConfig
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.options import option, options
from tfagents_lite.core.types import Array, Decision, Key, Presets, Step, Tensor, Unroll
from tfagents_lite.datasets.dataset import Dataset
from tfagents_lite.engine.algorithm import Algorithm
from tfagents_lite.estimation.actions import rows_at_once
from tfagents_lite.losses import Loss, weighted_sums
from tfagents_lite.networks import masked
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import take, tree_map
from tfagents_lite.replay import ReplayBuffer, samplers
from tfagents_lite.replay.batches import ReplayBatch, transitions
from tfagents_lite.settings.resolving import resolve
from tfagents_lite.trainer.loop import Trainer

COMPONENTS, LEAST_DEVIATION = 5, 0.03  # Of the mixture of Gaussians over actions in [-1, 1].
# An action that is not Discrete was tried unless its log density is this far below that of all but
# this share of the logged actions.
BELOW, RAREST = 1.0, 0.005
FIRST_CHECK, MOST_CHECKED, FEWEST_UPDATES = 16, 20_000, 1_024

Model = TypeVar("Model", bound="LogModel")


@options
class LogModelConfig(DatasetConfig):
    num_envs: int = 1
    unroll_length: int = 1
    validation_split: float = 0.0
    learning_rate: float = 3e-3
    anneal_learning_rate: bool = True
    max_grad_norm: float = 0.0
    normalize_observations: bool = True
    normalize_returns: bool = True
    center_returns: bool = True
    layer_norm: bool = True
    initializer: str = "fan_in"
    activation: str = "relu"

    batch_size: int = option(128, "Transitions in an update.")
    n_step: int = option(1, "Rewards summed before bootstrapping.")

    @property
    def warns_of_one_step_logs(self) -> bool:
        return False


_PIXELS = dict(torso="light", center_images=True, learning_rate=2.5e-4)


class LogModel(Algorithm):
    """The base of the models that an estimate fits to logs. They never act."""

    Config = LogModelConfig
    config: LogModelConfig
    action_kinds = ("Discrete", "MultiDiscrete", "MultiBinary", "Box", "Tuple", "Dict")
    presets: Presets = {"grid": dict(torso="small"), "image": _PIXELS, "atari": _PIXELS}  # type: ignore[misc]  # noqa: RUF012
    general_purpose = reads_rewards = False
    window = 2  # The steps in a sample.
    replay: ReplayBuffer  # The dataset, once the runner has read it.

    @classmethod
    def untrained(
        cls: type[Model], data: Dataset, updates: int, **options: Any
    ) -> tuple[Model, Trainer]:
        model, given = cls(), dict(dataset=data, total_steps=updates, **options)
        return model, Trainer(resolve(cls, given), agent=model)

    def policy(self, step: Step, state: Tensor, key: Key | None) -> Decision:
        return Decision(step.action, {}, state)

    def sample(self, key: Key) -> tuple[Any, ReplayBatch]:
        size = self.config.batch_size
        start = samplers.uniform(self.replay, keys.fold_in(key, 0), size, self.window)
        return start, transitions(self, self.replay, start, tf.ones([size]), self.window)

    def at(
        self, data: Dataset, rows: Array, actions: Array, function: Callable[..., Tensor]
    ) -> Array:
        """Applies `function`, in batches, to the steps at `rows` and the env's `actions`."""
        size, space, results = rows_at_once(data), self.spaces.actions, []
        for start in range(0, len(rows), size):
            steps = take(data.stream._replace(action=()), rows[None, start : start + size])
            action = space.from_env(tf.constant(actions[start : start + size]))[None]
            results.append(function(tree_map(tf.constant, steps), action)[0].numpy())
        return np.concatenate(results)


class LoggingPolicy(LogModel):
    """A softmax over Discrete actions, and a mixture of Gaussians over any others.

    Each of two networks learns from half of the steps and judges the other half, since a network
    comes to remember which action each of its own steps took.
    """

    def build_policy(self) -> None:
        actions = self.spaces.actions
        self._is_discrete = actions.kind == "Discrete"
        self._width = actions.encode(actions.zeros(1)).shape[-1]
        size = self._width if self._is_discrete else COMPONENTS * (1 + 2 * self._width)
        self.networks = [self.add_network(f"half_{i}", {"policy": (size, 0.01)}) for i in range(2)]

    def build_learner(self) -> None:
        self.optimizer = self.add_optimizer(self.networks)

    def _extras(self, data: Dataset) -> dict[str, Array]:
        self._half = np.random.default_rng(0).integers(
            2, size=len(data.stream.first), dtype=np.int8
        )
        return {"half": self._half[:, None].astype(np.float32)}

    def _log_prob(self, network: Any, steps: Step, action: Tensor) -> Tensor:
        outputs = network(steps, None)[0]["policy"]
        if self._is_discrete:
            logits = masked(outputs, self.spaces.mask(steps.observation))
            return losses.select(tf.nn.log_softmax(logits), action)
        outputs = tf.reshape(outputs, [1, -1, COMPONENTS, 1 + 2 * self._width])
        logits, means, spreads = tf.split(outputs, [1, self._width, self._width], -1)
        means += np.linspace(-0.8, 0.8, COMPONENTS, dtype=np.float32)[:, None]
        deviations = LEAST_DEVIATION + tf.nn.softplus(spreads - 1)
        away = (self.spaces.actions.encode(action)[:, :, None] - means) / deviations
        each = tf.reduce_sum(0.5 * away**2 + tf.math.log(deviations), -1)
        return tf.reduce_logsumexp(tf.nn.log_softmax(logits[..., 0]) - each, -1)

    def log_prob(self, data: Dataset, rows: Array, actions: Array) -> Array:
        """Returns the log chance or density of `actions` at `rows`, by the network that did not
        learn from each."""
        found = np.empty(len(rows))
        for half, network in enumerate(self.networks):
            if (own := self._half[rows] != half).any():
                function = functools.partial(self._log_prob, network)
                found[own] = self.at(data, rows[own], actions[own], function)
        return found

    def is_untried(self, data: Dataset, rows: Array, actions: Array) -> Array:
        if self._is_discrete:
            return self.log_prob(data, rows, actions) < math.log(least_chance(self._width))
        logged = self.log_prob(data, rows, data.stream.action[rows + 1])
        return self.log_prob(data, rows, actions) < np.quantile(logged, RAREST) - BELOW

    def learn(self, unroll: Unroll, key: Key) -> None:
        start, batch = self.sample(key)
        half = self.replay.extra("half", take(start, None))[..., 0]
        self.optimizer.minimize(self.loss, batch | {"half": half})

    def loss(self, batch: Any) -> Loss:
        each = (self._log_prob(x, batch["step"], batch["action"]) for x in self.networks)
        own = tf.where(batch["half"] == 0, *each)
        terms = weighted_sums(
            {"loss/policy": tf.where(batch["valid"] > 0, -own, 0.0)}, batch["weight"]
        )
        return Loss(terms["loss/policy"], terms)


def least_chance(choices: int) -> float:
    """Returns the chance below which a Discrete action counts as never tried."""
    return min(0.003, 0.02 / choices)


def fit(data: Dataset, most_updates: int, seed: int) -> LoggingPolicy:
    """Trains for twice as many updates again and again, and keeps the likeliest weights."""
    plain, updates = dataclasses.replace(data, behaviour=None, propensity=None), FIRST_CHECK
    most = max(most_updates, FEWEST_UPDATES)
    model, trainer = LoggingPolicy.untrained(plain, most, seed=seed)
    rows = np.flatnonzero(~data.stream.last)[:MOST_CHECKED]
    scores, weights = list[float](), list[Any]()
    while trainer.runners.steps < most and (not scores or np.argmax(scores) >= len(scores) - 2):
        trainer.fit(min(updates, most))
        scores.append(float(model.log_prob(data, rows, data.stream.action[rows + 1]).mean()))
        weights.append([network.get_weights() for network in model.networks])
        updates *= 2
    for network, own in zip(model.networks, weights[np.argmax(scores)], strict=True):
        network.set_weights(own)
    return model
