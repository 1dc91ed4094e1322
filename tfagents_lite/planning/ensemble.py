"""An ensemble of models that predict the next observation, the reward, costs and termination.

The members predict means, so an imagined step holds none of the env's luck. Each has its own
resampling of the data, so that they do not all fit the same noise.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import COSTS, Key, Step, Tensor, Variable
from tfagents_lite.engine.algorithm import Algorithm
from tfagents_lite.losses import Loss, weighted_sums
from tfagents_lite.losses.prediction import gaussian_error, prediction_error
from tfagents_lite.networks.moments import RunningMeanStd, Workers
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import tree_map
from tfagents_lite.planning import known
from tfagents_lite.planning.flat import FlatObservations
from tfagents_lite.planning.members import Member, perceptron
from tfagents_lite.replay import Position, ReplayBuffer, samplers

_HASH = 2_654_435_761  # The prime near 2**32 over the golden ratio, of multiplicative hashing.
KNOWN_LOGIT = 8.0  # The head start of the category that the user's dynamics predict.


class Transitions(NamedTuple):
    """Real or imagined steps, with flat observations, and rewards and costs in the env's units."""

    now: Tensor
    action: Tensor  # Encoded: one-hot, or within [-1, 1].
    following: Tensor
    reward: Tensor
    costs: Tensor  # [..., K], for K limited costs.
    terminal: Tensor  # The chance that the episode ends here.


class _Outputs(NamedTuple):
    change: Tensor
    noise: Tensor
    following: Tensor
    reward: Tensor
    # The logits of termination, and of where each cost lies between its lowest and its highest.
    events: Tensor


def _standardized(x: Tensor, moments: RunningMeanStd) -> Tensor:
    """Standardizes without clipping, which would shrink a rare, large reward."""
    return tf.math.divide_no_nan(x - moments.mean, moments.spread)


class Ensemble:
    """Builds its members in `agent`. Its predictions are tensors [members, N, ...].

    Attributes:
        rewards: The mean and the spread of a step's reward.
    """

    def __init__(self, agent: Algorithm, size: int) -> None:
        self._agent, self.size, costs = agent, size, list(agent.config.limits)
        self.flat = flat = FlatObservations(agent.inputs)
        self._known = known.KnownFunctions(agent._parts.functions, flat, agent.spaces, costs)
        self.action_width = sum(agent.spaces.actions.sizes) or agent.spaces.actions.width
        self._members = [Member(agent, i, flat, self.action_width, 1 / size) for i in range(size)]
        self.models = [model for member in self._members for model in member.models]
        self._changes = agent.add_model("changes", lambda: RunningMeanStd((flat.width,)))
        self.rewards = agent.add_model("rewards/steps", lambda: RunningMeanStd(()))
        self.cost_count = len(costs)
        self._cost_range: Any = np.zeros([2, len(costs)], np.float32)
        if costs:
            self._cost_range = agent.add_weight("rewards/cost_range", self._cost_range)

    def add_perceptron(self, name: str, inputs: int) -> Any:
        """Adds a network with one output, and the same hidden layers as the members have."""
        build = functools.partial(perceptron, inputs, 1, *self._members[0].layout)
        return self._agent.add_model(name, build)

    def for_each(self, x: Tensor) -> Tensor:
        """Gives every member a copy of `x` [N, ...]."""
        return tf.stack([x] * self.size)

    def random_actions(self, key: Key, count: int) -> Tensor:
        """Returns encoded actions [count, W], drawn uniformly."""
        if self._agent.spaces.actions.sizes:
            return tf.one_hot(keys.integers(key, [count], self.action_width), self.action_width)
        return keys.uniform(key, [count, self.action_width], -1.0, 1.0)

    def sample(self, replay: ReplayBuffer, key: Key, count: int, length: int) -> Position:
        """Samples `count` starts of windows for each member, as [members * count].

        Each step belongs to one member, by a hash. When that member draws it, it gets the next.
        """
        start = samplers.uniform(replay, key, self.size * count, length)
        owner = (replay.slot(start) * _HASH // 2**16) % self.size
        members = np.repeat(np.arange(self.size, dtype=np.int64), count)
        return start.ahead(tf.cast(owner == members, tf.int64))

    def real(self, now: Step, then: Step) -> Transitions:
        """Returns the transitions [N] between two batches of replayed steps."""
        action = self._agent.spaces.actions.encode(then.action)
        step = self.flat(now.observation), action, self.flat(then.observation)
        costs = tf.zeros([then.reward.shape[0], 0])
        if self.cost_count:  # Logs need no column of costs if the user has a function for them.
            logged = then.observation.get(COSTS)
            costs = self._known.costs(*step) if logged is None else logged
        return Transitions(*step, then.reward, costs, tf.cast(then.terminal, tf.float32))

    def _on_all(self, function: Callable[..., Tensor], *arguments: Tensor) -> Tensor:
        """Calls a function of rows [N, ...] once, on all the members' rows."""
        result = function(*(tf.reshape(x, [-1, x.shape[-1]]) for x in arguments))
        return tf.reshape(result, [self.size, -1, *result.shape[1:]])

    def _base(self, now: Tensor, action: Tensor) -> Tensor:
        """Returns the next observation that the members correct: the user's, or else no change."""
        if known.DYNAMICS not in self._known:
            return now
        return self._on_all(self._known.following, now, action)

    def _outputs(self, now: Tensor, action: Tensor, base: Tensor, training: bool) -> _Outputs:
        members, flat = list(enumerate(self._members)), self.flat
        each = (member.change(now[i], action[i], training) for i, member in members)
        change, noise = map(tf.stack, zip(*each, strict=True))
        if known.DYNAMICS in self._known:
            change += KNOWN_LOGIT * (1 - flat.is_number) * base
        numbers = base + self._changes.mean + self._changes.spread * change
        following = flat.joined(numbers, change, tf.nn.softmax)
        step = tf.concat([now, action, tf.stop_gradient(following)], -1)
        each = (member.outcomes(step[i]) for i, member in members)
        return _Outputs(change, noise, following, *map(tf.stack, zip(*each, strict=True)))

    def imagine(self, now: Tensor, action: Tensor) -> Transitions:
        """Returns what each member expects to follow from flat observations and encoded actions."""
        made = self._outputs(now, action, self._base(now, action), training=False)
        step, chances = (now, action, made.following), tf.sigmoid(made.events)
        low, high = self._cost_range[0], self._cost_range[1]
        reward = self.rewards.mean + self.rewards.spread * made.reward
        costs = low + (high - low) * chances[..., 1:]
        if known.REWARD in self._known:
            reward = self._on_all(self._known.reward, *step)
        if known.COST in self._known:
            costs = self._on_all(self._known.costs, *step)
        return Transitions(*step, reward, costs, chances[..., 0])

    def batch(self, real: Transitions, valid: Tensor) -> dict[str, Tensor]:
        """Deals real transitions [members * N] out to the members, as the batch for `loss`.

        It also adds them to the statistics that the targets are standardized by.
        """
        replicas, shape = self._agent.replicas, [self.size, valid.shape[0] // self.size]
        real, valid = tree_map(lambda x: tf.reshape(x, [*shape, *x.shape[1:]]), (real, valid))
        base, weight = self._base(real.now, real.action), tf.cast(valid, tf.float32)
        self._changes.update(real.following - base, weight[..., None], replicas.total)
        self.rewards.update(real.reward, weight, replicas.total)
        change, events = (
            _standardized(real.following - base, self._changes),
            [real.terminal[..., None]],
        )
        if self.cost_count:
            costs = weight[..., None] * real.costs
            events.append(_share_of(costs, widen(self._cost_range, costs, replicas)))
        return {
            "now": real.now,
            "action": real.action,
            "base": base,
            "change": tf.where(self.flat.is_number > 0, change, real.following),
            "reward": _standardized(real.reward, self.rewards),
            "events": tf.concat(events, -1),
            "weight": self._agent.mean_weights(valid),
        }

    def loss(self, batch: dict[str, Tensor]) -> Loss:
        """Returns the mean error of the members, each on its own rows of the batch."""
        made = self._outputs(batch["now"], batch["action"], batch["base"], training=True)
        fields = (self.flat.coded(x).values() for x in (made.change, made.noise, batch["change"]))
        errors = [
            prediction_error(change, target, sizes)
            if sizes
            else gaussian_error(change, noise, target)
            for change, noise, target, sizes in zip(*fields, self.flat.sizes, strict=True)
        ]
        events = tf.nn.sigmoid_cross_entropy_with_logits(batch["events"], made.events)
        rows = {
            "loss/observation": tf.reshape(tf.add_n(errors), [self.size, -1]),
            "loss/reward": tf.square(made.reward - batch["reward"]),
            "loss/termination": events[..., 0],
        }
        if self.cost_count:
            rows["loss/cost"] = tf.reduce_sum(events[..., 1:], -1)
        terms = weighted_sums(rows, batch["weight"])
        return Loss(tf.add_n(list(terms.values())), terms)


def widen(known_range: Variable, seen: Tensor, workers: Workers) -> Tensor:
    """Widens a lowest and a highest value [2, K] to include `seen` [..., K], and returns them."""
    signs, rows = np.array([[-1], [1]], "f4"), tf.reshape(seen, [-1, 1, seen.shape[-1]])
    ends = workers.largest(tf.reduce_max(signs * rows, 0))
    known_range.assign(wider := signs * tf.maximum(signs * known_range, ends))
    return wider


def _share_of(x: Tensor, whole_range: Tensor) -> Tensor:
    low, high = tf.unstack(whole_range)
    return tf.math.divide_no_nan(x - low, high - low)
