"""A model of the policy that made the logs, which tells what they have tried."""

from __future__ import annotations

import dataclasses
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
# An action that is not Discrete was tried if it is within FAR standard deviations of a component
# whose weight is at least LIGHT.
FAR, LIGHT = 4.0, 0.02
EPOCHS, FEWEST_UPDATES = 8, 600  # More would memorize which action each logged step took.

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
    def fitted(cls: type[Model], data: Dataset, updates: int, **options: Any) -> Model:
        model, given = cls(), dict(dataset=data, total_steps=updates, **options)
        Trainer(resolve(cls, given), agent=model).fit(updates)
        return model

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
    """A softmax over Discrete actions, and a mixture of Gaussians over any others."""

    def build_policy(self) -> None:
        actions = self.spaces.actions
        self._is_discrete = actions.kind == "Discrete"
        self._width = actions.encode(actions.zeros(1)).shape[-1]
        size = self._width if self._is_discrete else COMPONENTS * (1 + 2 * self._width)
        self.network = self.add_network("network", {"policy": (size, 0.01)})

    def build_learner(self) -> None:
        self.optimizer = self.add_optimizer([self.network])

    def _mixture(self, steps: Step, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns each component's log weight, and the action's distance from it in standard
        deviations and the logarithm of those, for each entry."""
        outputs = self.network(steps, None)[0]["policy"]
        outputs = tf.reshape(outputs, [1, -1, COMPONENTS, 1 + 2 * self._width])
        logits, means, spreads = tf.split(outputs, [1, self._width, self._width], -1)
        means += np.linspace(-0.8, 0.8, COMPONENTS, dtype=np.float32)[:, None]
        deviations = LEAST_DEVIATION + tf.nn.softplus(spreads - 1)
        away = (self.spaces.actions.encode(action)[:, :, None] - means) / deviations
        return tf.nn.log_softmax(logits[..., 0]), away, tf.math.log(deviations)

    def log_prob(self, steps: Step, action: Tensor) -> Tensor:
        if self._is_discrete:
            logits = masked(
                self.network(steps, None)[0]["policy"], self.spaces.mask(steps.observation)
            )
            return losses.select(tf.nn.log_softmax(logits), action)
        weights, away, spreads = self._mixture(steps, action)
        return tf.reduce_logsumexp(weights - tf.reduce_sum(0.5 * away**2 + spreads, -1), -1)

    def is_untried(self, steps: Step, action: Tensor) -> Tensor:
        if self._is_discrete:
            return tf.exp(self.log_prob(steps, action)) < least_chance(self._width)
        weights, away, _ = self._mixture(steps, action)
        return ~tf.reduce_any(
            (weights > math.log(LIGHT)) & tf.reduce_all(tf.abs(away) < FAR, -1), -1
        )

    def learn(self, unroll: Unroll, key: Key) -> None:
        self.optimizer.minimize(self.loss, self.sample(key)[1])

    def loss(self, batch: ReplayBatch) -> Loss:
        each = tf.where(batch["valid"] > 0, -self.log_prob(batch["step"], batch["action"]), 0.0)
        terms = weighted_sums({"loss/policy": each}, batch["weight"])
        return Loss(terms["loss/policy"], terms)


def least_chance(choices: int) -> float:
    """Returns the chance below which a Discrete action counts as never tried."""
    return min(0.003, 0.02 / choices)


def fit(data: Dataset, most_updates: int, seed: int) -> LoggingPolicy:
    updates = max(EPOCHS * len(data.stream.first) // LogModelConfig.batch_size, FEWEST_UPDATES)
    plain = dataclasses.replace(data, behaviour=None, propensity=None)
    return LoggingPolicy.fitted(plain, min(updates, max(most_updates, FEWEST_UPDATES)), seed=seed)
