"""Fitted Q evaluation (Le et al. 2019): a policy's return, estimated from another's episodes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from tfagents_lite import losses
from tfagents_lite.core.config import DatasetConfig
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.options import option, options
from tfagents_lite.core.types import Array, Decision, Key, Presets, Step, Tensor, Unroll
from tfagents_lite.datasets.dataset import Dataset
from tfagents_lite.engine.algorithm import Algorithm
from tfagents_lite.engine.estimates import Estimate, EstimateOptions
from tfagents_lite.engine.evaluation import Evaluation
from tfagents_lite.estimation.actions import rows_at_once
from tfagents_lite.losses import Loss, weighted_sums
from tfagents_lite.networks import masked
from tfagents_lite.networks.targets import update_targets
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import take, tree_map
from tfagents_lite.replay import ReplayBuffer, samplers
from tfagents_lite.replay.batches import ReplayBatch, transitions
from tfagents_lite.settings.resolving import resolve
from tfagents_lite.trainer.loop import Trainer

MEMBERS = 4  # Q networks, each fitted to its own resampling of the episodes.
# The targets update fast enough to look ahead this many horizons of 1 / (1 - gamma) steps.
HORIZONS = 6
# An action is unusual if its probability is below RARE, or if it lies more than FAR standard
# deviations from the logged policy's mean.
RARE, FAR = 0.02, 3.0
BLOCK = 200  # Steps of a long episode that are resampled together.


@options
class FittedQConfig(DatasetConfig):
    num_envs: int = 1
    unroll_length: int = 1
    validation_split: float = 0.0
    learning_rate: float = 1e-3
    anneal_learning_rate: bool = True
    max_grad_norm: float = 0.0
    normalize_observations: bool = True
    normalize_returns: bool = True
    layer_norm: bool = True
    initializer: str = "fan_in"
    activation: str = "relu"

    batch_size: int = option(128, "Transitions in an update.")
    n_step: int = option(1, "Rewards summed before bootstrapping.")


_PIXELS = dict(torso="light", center_images=True, learning_rate=2.5e-4)
PRESETS: Presets = {
    "vector": dict(hidden_sizes=(128, 128)),
    "grid": dict(torso="small"),
    "image": _PIXELS,
    "atari": _PIXELS,
}


class FittedQBatch(ReplayBatch):
    target: Tensor  # [1, B, MEMBERS + 1]
    resampled: Tensor  # [1, B, MEMBERS], each member's weight on the row.


class FittedQ(Algorithm):
    """Q networks for the policy's actions, and a model of the logged policy and its value.

    The policy's action at each step is given beforehand, as `dataset.behaviour`.
    """

    Config = FittedQConfig
    config: FittedQConfig
    action_kinds = ("Discrete", "MultiDiscrete", "MultiBinary", "Box", "Tuple", "Dict")
    presets = PRESETS
    general_purpose = False
    window = 2  # The steps in a sample.
    replay: ReplayBuffer  # The dataset, once the runner has read it.

    def _add_networks(self, prefix: str) -> list[Any]:
        actions = self.spaces.actions
        self._choices = actions.sizes[0] if actions.kind == "Discrete" else 0
        heads, width = {"q": (self._choices or 1, 1.0)}, actions.encode(actions.zeros(1)).shape[-1]
        return [
            self.add_network(f"{prefix}q_{i}", heads, takes_action=not self._choices)
            for i in range(MEMBERS)
        ] + [self.add_network(f"{prefix}logged", {"value": (1, 1.0), "policy": (2 * width, 0.01)})]

    def build_policy(self) -> None:
        self.networks = self._add_networks("")

    def build_learner(self) -> None:
        self.targets = self._add_networks("target_")
        update_targets(self.targets, self.networks)
        self.optimizer = self.add_optimizer(self.networks)

    def policy(self, step: Step, state: Tensor, key: Key | None) -> Decision:
        return Decision(step.action, {}, state)

    def _extras(self, data: Dataset) -> dict[str, Array]:
        """Returns the policy's actions, and each step's resampling weight for each Q network.

        The weights are a Bayesian bootstrap (Rubin 1981), which leaves no episode out altogether.
        """
        first = data.stream.first
        age = np.arange(len(first)) - np.flatnonzero(first)[np.cumsum(first) - 1]
        block = np.cumsum(age % BLOCK == 0 if data.episodes < 20 else first) - 1
        draws = np.random.default_rng(self.config.seed).exponential(size=(block[-1] + 1, MEMBERS))
        # Values are bounded by the return of earning the best or the worst reward for ever.
        self._reward_range = float(data.stream.reward.min()), float(data.stream.reward.max())
        return {"chosen": data.behaviour, "resampled": draws.astype(np.float32)[block]}

    def values(self, networks: list[Any], steps: Step, action: Tensor) -> Tensor:
        """[1, B, MEMBERS + 1]: each member's Q, and last the logged policy's V."""
        *members, logged = networks
        if self._choices:
            each = [losses.select(q(steps, None)[0]["q"], action) for q in members]
        else:
            coded = self.spaces.actions.encode(action)
            each = [q(steps, None, coded)[0]["q"][..., 0] for q in members]
        return tf.stack([*each, logged(steps, None)[0]["value"][..., 0]], -1)

    def surprise(self, steps: Step, action: Tensor) -> tuple[Tensor, Tensor]:
        """[1, B]: an action's negative log likelihood in the logs, and whether it is unusual."""
        middle, spread = tf.split(self.networks[-1](steps, None)[0]["policy"], 2, -1)
        if self._choices:
            logits = masked(middle, self.spaces.mask(steps.observation))
            log_prob = losses.select(tf.nn.log_softmax(logits), action)
            return -log_prob, tf.exp(log_prob) < min(RARE, 0.2 / self._choices)
        deviation = 0.05 + tf.nn.softplus(spread)
        away = (self.spaces.actions.encode(action) - middle) / deviation
        each = 0.5 * tf.square(away) + tf.math.log(deviation)
        return tf.reduce_mean(each, -1), tf.reduce_any(tf.abs(away) > FAR, -1)

    def learn(self, unroll: Unroll, key: Key) -> None:
        config, replay = self.config, self.replay
        start = samplers.uniform(replay, keys.fold_in(key, 0), config.batch_size, self.window)
        batch = transitions(self, replay, start, tf.ones([config.batch_size]), self.window)
        chosen = replay.extra("chosen", take(start, None).ahead(1))
        resampled = replay.extra("resampled", take(start, None))
        next_action = self.spaces.actions.from_floats(chosen)
        following = self.values(self.targets, batch["next"], next_action)
        low, high = (x / self.rewards.to_env(1 - config.gamma) for x in self._reward_range)
        following = tf.clip_by_value(following, low, high)
        target = batch["reward"][..., None] + batch["discount"][..., None] * following
        self.optimizer.minimize(self.loss, batch | {"target": target, "resampled": resampled})
        rate = min(HORIZONS / (1 - config.gamma) / config.total_steps + 0.01, 1)
        update_targets(self.targets, self.networks, rate)

    def loss(self, batch: FittedQBatch) -> Loss:
        values = self.values(self.networks, batch["step"], batch["action"])
        errors = losses.squared_error(values, batch["target"])
        surprise = self.surprise(batch["step"], batch["action"])[0]
        rows = {
            "loss/q": tf.reduce_sum(errors[..., :-1] * batch["resampled"], -1),
            "loss/value": errors[..., -1],
            "loss/policy": tf.where(batch["valid"] > 0, surprise, 0.0),
        }
        terms = weighted_sums(rows, batch["weight"])
        return Loss(terms["loss/q"] + terms["loss/value"] + 0.01 * terms["loss/policy"], terms)

    def at(self, data: Dataset, rows: Array, function: Callable[[Step, Tensor], Tensor]) -> Array:
        """Applies `function`, in batches, to the steps at `rows` and the policy's actions there."""
        size = rows_at_once(data)
        results = []
        for some in np.split(rows, range(size, len(rows), size)):
            steps, chosen = take((data.stream, data.behaviour), some[None])
            action = self.spaces.actions.from_floats(tf.constant(chosen))
            results.append(function(tree_map(tf.constant, steps), action)[0].numpy())
        return np.concatenate(results)


def estimate(data: Dataset, chosen: Array, asked: EstimateOptions) -> Estimate:
    """Estimates the return of a policy from `chosen`, its action at each step in env units."""
    if not data.stream.reward.any():
        raise UsageError(f"Every reward in {data.name} is 0, so there is no return to estimate.")
    actions, steps, gamma = data.spaces.actions, data.stream, asked.gamma
    ours, theirs = (actions.from_env(tf.constant(x)) for x in (chosen, steps.action))
    data = dataclasses.replace(data, behaviour=actions.to_floats(ours).numpy())
    agent, given = FittedQ(), dict(dataset=data, gamma=gamma, seed=asked.seed)
    resolved = resolve(FittedQ, given | {"total_steps": asked.updates})
    Trainer(resolved, agent=agent).fit(asked.updates)

    def values(steps: Step, action: Tensor) -> Tensor:
        return agent.rewards.to_env(agent.values(agent.networks, steps, action))

    firsts, lasts = np.flatnonzero(steps.first), np.flatnonzero(steps.last)
    starts = agent.at(data, firsts, values)[:, :MEMBERS].astype(float)
    # The logged rewards are known, so only the return after a truncation is estimated.
    age = np.arange(len(steps.first)) - np.repeat(firsts, lasts - firsts + 1)
    earned = np.add.reduceat(steps.reward * gamma ** np.maximum(age - 1.0, 0), firsts)
    tails = agent.at(data, lasts, values)[:, -1] * ~steps.terminal[lasts]
    logged = Evaluation(tuple(earned + gamma ** age[lasts] * tails), ())

    acting = np.flatnonzero(~steps.last)
    acting = acting[:: max(len(acting) // 50_000, 1)]
    ours, theirs = tf.gather(ours, acting), tf.gather(theirs, acting + 1)
    apart = tf.abs(actions.encode(ours) - actions.encode(theirs)).numpy()
    deviation = apart.max(1).mean() if actions.kind == "Discrete" else apart.mean() / 2
    unusual = agent.at(data, acting, lambda *both: agent.surprise(*both)[1]).mean()
    return Estimate.of(starts, logged, data, gamma, float(deviation), float(unusual))
