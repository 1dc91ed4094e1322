"""Starts a policy as a clone of the baseline, and then lets it improve on that.

The baseline labels every state that training visits, as in DAgger (Ross et al. 2011). At first it
also acts, while the policy is cloned from it. Each of the agent's updates is matched by one towards
the baseline, at a learning rate that fades to 0. That is the *hold*.

Those updates have an Adam of their own, so their size does not depend on the agent's loss or its
units. A noisy gradient of the agent's then loses to them, and a consistent one wins.
"""

from __future__ import annotations

import math
from typing import Any

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import BASELINE_ACTION, Key, Step, Tensor, Unroll
from tfagents_lite.engine.algorithm import Algorithm
from tfagents_lite.engine.handover import OWN_STREAM, Handover
from tfagents_lite.engine.parts import Parts
from tfagents_lite.losses import Loss
from tfagents_lite.losses.imitation import imitation_error
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import expand_like, repeat, take
from tfagents_lite.replay import ReplayBuffer, samplers

# Cloning takes this share of the run, within these numbers of steps.
CLONING_SHARE, FEWEST_CLONING_STEPS, MOST_CLONING_STEPS = 0.1, 1_000, 20_000
CLONING_UPDATES, CLONING_RATE, BATCH_SIZE = 3_000, 3e-3, 128
# A new critic misleads the policy. So the hold is this firm during cloning, whatever the options
# say, and that firmness fades until the run is this many times as long as the cloning was.
FIRST_HOLD, FIRST_HOLD_ENDS = 1.5, 4.0
CAPACITY, MOST_BYTES = 50_000, 2**28  # The bounds on the labelled steps that are kept.


def cloning_steps(total_steps: int) -> int:
    return int(min(max(CLONING_SHARE * total_steps, FEWEST_CLONING_STEPS), MOST_CLONING_STEPS))


class Imitation(Handover):
    """Trains any agent's `policy` towards the baseline, and hands control from one to the other.

    Attributes:
        labelled: The latest steps, each with the baseline's action.
    """

    def __init__(self, algorithm: Algorithm, parts: Parts) -> None:
        if not parts.optimizers:
            raise UsageError("An agent with no optimizer cannot learn from a baseline.")
        config, spaces = parts.config, parts.spaces
        super().__init__(parts)
        self._algorithm = algorithm
        capacity = min(CAPACITY, MOST_BYTES * spaces.frame_stack // spaces.observation_bytes)
        fewest_rows = config.unroll_length + 2 * spaces.frame_stack
        rows = max(math.ceil(capacity / config.num_envs), fewest_rows)
        extras = {"label": self._actions.width, "state": algorithm.state_size}
        self.labelled = ReplayBuffer(spaces, rows, parts.num_envs, extras)
        # The steps so far in lengths of the cloning, and the agent's updates that are matched.
        self._elapsed = self._add_counter("elapsed", 0.0)
        self._matched = self._add_counter("matched", tf.constant(0, tf.int64))
        self._agents = parts.optimizers[-1].rule  # An actor's optimizer follows its critics'.
        self._optimizer = parts.optimizer_factory.build_adam(
            algorithm._imitating(), "imitation", self._learning_rate, parts
        )
        parts.optimizers.append(self._optimizer)

    def freedom(self) -> Tensor:
        return 1 - tf.maximum(self._first_hold_left(), tf.square(1 - self._released))

    def _first_hold_left(self) -> Tensor:
        return tf.clip_by_value((FIRST_HOLD_ENDS - self._elapsed) / (FIRST_HOLD_ENDS - 1), 0.0, 1.0)

    def _hold(self) -> Tensor:
        """Returns the learning rate of the matching updates, as a share of the agent's."""
        usual = self._parts.config.imitation_weight * tf.square(1 - self._released)
        return tf.maximum(FIRST_HOLD * self._first_hold_left(), usual)

    def _learning_rate(self, count: Tensor) -> Tensor:
        cloning = CLONING_RATE * (1 - tf.cast(count, tf.float32) / CLONING_UPDATES)
        return tf.maximum(cloning, self._hold() * self._agents.learning_rate())

    def steer(self, step: Step, action: Tensor, key: Key) -> Tensor:
        """Returns the actions [B] to take. They are the baseline's for the first half of cloning,
        and in the second half the agent's own `action` takes their place more and more often."""
        draw = keys.uniform(keys.fold_in(key, OWN_STREAM), step.first.shape)
        own = step.last | (draw < 2 * self._elapsed - 1)  # An episode's last step has no label.
        return tf.where(expand_like(own, action), action, self._label(step))

    def learn(self, unroll: Unroll, key: Key) -> None:
        """Stores an unroll's labels, and takes the updates that are due."""
        steps, actions, key = unroll.before, self._actions, keys.fold_in(key, OWN_STREAM)
        given = tf.reshape(steps.observation[BASELINE_ACTION], [-1, *actions.shape])
        label = tf.reshape(actions.to_floats(actions.from_env(given)), [*unroll.valid.shape, -1])
        self.labelled.add(steps, {"label": label, "state": unroll.states[:-1]})

        def update(i: Tensor) -> None:
            at = take(samplers.uniform(self.labelled, keys.fold_in(key, i), BATCH_SIZE, 1), None)
            drawn = self.labelled.steps(at)
            batch = {name: self.labelled.extra(name, at) for name in self.labelled.extras}
            weight = self._algorithm.mean_weights(~drawn.last)
            self._optimizer.minimize(self._loss, batch | {"steps": drawn, "weight": weight})

        due = self._updates_due(self._advance(unroll))
        repeat(tf.where(self.labelled.written > self.labelled.history, due, 0), update)

    def _updates_due(self, steps: Tensor) -> Tensor:
        """Moves the cloning on to `steps`, and returns the number of updates that are due."""
        per_step, agents = self._parts.clock.share_of_a_step(), self._agents.count.read_value()
        length = tf.clip_by_value(
            CLONING_SHARE / per_step, FEWEST_CLONING_STEPS, MOST_CLONING_STEPS
        )
        self._elapsed.assign(tf.maximum(steps / length, self._elapsed))
        goal = tf.cast(CLONING_UPDATES * tf.minimum(self._elapsed, 1.0), tf.int64)
        holding = tf.where(self._hold() > 0, agents - self._matched, 0)
        self._matched.assign(agents)
        return tf.cast(tf.maximum(goal - self._optimizer.rule.count, holding), tf.int32)

    def _loss(self, batch: dict[str, Any]) -> Loss:
        decision = self._algorithm.policy(take(batch["steps"], 0), batch["state"][0], None)
        label = self._actions.from_floats(batch["label"][0])
        error, weight = imitation_error(self._actions, decision, label), batch["weight"][0]
        return Loss(tf.reduce_sum(tf.where(weight > 0, error, 0.0) * weight), {})
