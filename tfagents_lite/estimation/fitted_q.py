"""Fitted Q evaluation (Le et al. 2019): a policy's return, estimated from another's episodes."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np

from tfagents_lite import losses
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Array, Key, Step, Tensor, Unroll
from tfagents_lite.datasets.dataset import Dataset
from tfagents_lite.engine.estimates import EstimateOptions, Mean
from tfagents_lite.estimation.correction import corrected
from tfagents_lite.estimation.logging_policy import LogModel
from tfagents_lite.losses import Loss, weighted_sums
from tfagents_lite.networks.targets import update_targets
from tfagents_lite.ops.control import take
from tfagents_lite.replay.batches import ReplayBatch

MEMBERS = 3  # Q networks, which differ in their initial weights.
# The targets update fast enough to look ahead this many horizons of 1 / (1 - gamma) steps.
HORIZONS = 6
FEWEST_EPISODES, BLOCK = 20, 100  # With fewer episodes, blocks of steps count as independent.


class FittedQBatch(ReplayBatch):
    target: Tensor  # [1, B, MEMBERS + 1]


class FittedQ(LogModel):
    """Q networks for the policy's actions, and last a network for the logged policy's value.

    The policy's action at each step is given beforehand, as `dataset.behaviour`.
    """

    def _add_networks(self, prefix: str) -> list[Any]:
        chooses = bool(self.spaces.chosen)
        heads = {"q": (self.spaces.actions.sizes[0] if chooses else 1, 1.0)}
        members = [
            self.add_network(f"{prefix}q_{i}", heads, takes_action=not chooses)
            for i in range(MEMBERS)
        ]
        return [*members, self.add_network(f"{prefix}logged", {"value": (1, 1.0)})]

    def build_policy(self) -> None:
        self.networks = self._add_networks("")

    def build_learner(self) -> None:
        self.targets = self._add_networks("target_")
        update_targets(self.targets, self.networks)
        self.optimizer = self.add_optimizer(self.networks)

    def _extras(self, data: Dataset) -> dict[str, Array]:
        # Values are bounded by the return of earning the best or the worst reward for ever.
        ends = np.array([data.stream.reward.min(), data.stream.reward.max()])
        self._value_range = (ends / (1 - self.config.gamma)).astype(np.float32)
        return {"chosen": data.behaviour}

    def _outputs(self, network: Any, steps: Step, action: Tensor) -> tuple[Tensor, Tensor]:
        """Returns a network's value [1, B], and the features that it is linear in."""
        if network.heads[0].name == "value":
            outputs = network(steps, None)[0]
            return outputs["value"][..., 0], outputs["features"]
        if not self.spaces.chosen:
            outputs = network(steps, None, self.spaces.actions.encode(action))[0]
            return outputs["q"][..., 0], outputs["features"]
        outputs = network(steps, None)[0]
        return losses.select(outputs["q"], action), tf.gather(outputs["rows"], action, batch_dims=2)

    def values(self, networks: list[Any], steps: Step, action: Tensor) -> Tensor:
        return tf.stack([self._outputs(network, steps, action)[0] for network in networks], -1)

    def described(self, network: Any, steps: Step, action: Tensor) -> Tensor:
        """Returns [1, B, 1 + d]: the value in the env's units, and then the features."""
        value, features = self._outputs(network, steps, action)
        return tf.concat([self.rewards.to_env(value)[..., None], features], -1)

    def learn(self, unroll: Unroll, key: Key) -> None:
        config, (start, batch) = self.config, self.sample(key)
        chosen = self.replay.extra("chosen", take(start, None).ahead(1))
        following = self.values(
            self.targets, batch["next"], self.spaces.actions.from_floats(chosen)
        )
        zero, one = self.rewards.to_env(0.0), self.rewards.to_env(1.0)
        following = tf.clip_by_value(
            following, *((x - zero) / (one - zero) for x in self._value_range)
        )
        target = batch["reward"][..., None] + batch["discount"][..., None] * following
        self.optimizer.minimize(self.loss, batch | {"target": target})
        rate = min(HORIZONS / (1 - config.gamma) / config.total_steps + 0.01, 1)
        update_targets(self.targets, self.networks, rate)

    def loss(self, batch: FittedQBatch) -> Loss:
        errors = losses.squared_error(
            self.values(self.networks, batch["step"], batch["action"]), batch["target"]
        )
        terms = weighted_sums({"loss/q": tf.reduce_sum(errors, -1)}, batch["weight"])
        return Loss(terms["loss/q"], terms)


def estimate(data: Dataset, chosen: Array, asked: EstimateOptions) -> dict[str, Any]:
    """Returns the `Estimate`'s figures, from `chosen`, the policy's action at each logged step."""
    actions, steps, gamma = data.spaces.actions, data.stream, asked.gamma
    floats = actions.to_floats(actions.from_env(tf.constant(chosen))).numpy()
    labelled = dataclasses.replace(data, behaviour=floats)
    model, trainer = FittedQ.untrained(labelled, asked.updates, gamma=gamma, seed=asked.seed)
    trainer.fit(asked.updates)

    firsts, lasts, rows = map(np.flatnonzero, (steps.first, steps.last, ~steps.last))
    age = np.arange(len(steps.first)) - np.repeat(firsts, lasts - firsts + 1)
    opens = steps.first if len(firsts) >= FEWEST_EPISODES else (age % BLOCK == 0) & ~steps.last
    block = np.cumsum(opens) - 1
    moves = steps.reward[rows + 1].astype(float), np.where(steps.terminal[rows + 1], 0, gamma)

    def mean_of(network: Any, at: Array, factor: Array, known: Array) -> tuple[float, Array, Array]:
        """Estimates the episodes' mean of `known`, plus `factor` times the value at the rows `at`.
        Returns that, each block's share in its error, and the transitions' weights."""
        describe = functools.partial(model.described, network)
        now = model.at(data, rows, steps.action[rows + 1], describe)
        following, queried = (model.at(data, x, chosen[x], describe) for x in (rows + 1, at))
        found = corrected(now, following, *moves, queried, factor / len(at))
        each = known + factor * found.queried
        errors = np.bincount(block[rows], found.errors, block[-1] + 1)
        errors += np.bincount(block[firsts], (each - each.mean()) / len(each), block[-1] + 1)
        return each.mean(), errors, found.weights

    ones = np.ones(len(firsts))
    means, errors, weights = zip(
        *(mean_of(q, firsts, ones, 0 * ones) for q in model.networks[:-1]), strict=True
    )
    # The logged rewards are known, so only the return after a truncation is estimated.
    earned = np.add.reduceat(steps.reward * gamma ** np.maximum(age - 1.0, 0), firsts)
    if len(firsts) >= FEWEST_EPISODES:
        logged, its_errors, _ = mean_of(
            model.networks[-1], lasts, gamma ** age[lasts] * ~steps.terminal[lasts], earned
        )
    else:  # A few starts would make that mostly luck.
        logged, its_errors, _ = mean_of(model.networks[-1], firsts, ones, 0 * ones)
    ours, error, doubt = np.mean(means), np.mean(errors, 0), np.var(means, ddof=1)
    weight = np.mean(weights, 0)
    return {
        "policy": Mean.of_shares(ours, error, doubt),
        "logged": Mean.of_shares(logged, its_errors),
        "gain": Mean.of_shares(ours - logged, error - its_errors, doubt),
        "effective_samples": float(np.abs(weight).sum() ** 2 / (weight**2).sum()),
    }
