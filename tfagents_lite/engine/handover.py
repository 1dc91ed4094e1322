"""Hands control from a baseline to an agent.

The agent is at first held near the baseline, and that *hold* fades over `imitation_fraction` of
the run. `imitation.py` holds a policy network by training it; this holds any agent's actions.
"""

from __future__ import annotations

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import BASELINE_ACTION, Decision, Key, Step, Tensor, Unroll, Variable
from tfagents_lite.engine.parts import Parts
from tfagents_lite.ops import keys

# A planner may at first change a Box action by this share of its range, or this share of choices.
FIRST_LEEWAY = 0.1
OWN_STREAM = 2**30  # Folded into an actor's keys, so that these draws are not the agent's.
CHANCES = "bandit_chances"  # The output of a bandit's `explore` that has each arm's chance.


class Handover:
    """Keeps an agent's actions near the baseline's, within a leeway that widens to everything.

    This is all that a planner needs, since it has no policy network to clone.
    """

    def __init__(self, parts: Parts) -> None:
        self._parts, self._actions = parts, parts.spaces.actions
        self._released = self._add_counter("released", 0.0)  # How far the hold has faded, to 1.

    def _add_counter(self, name: str, start: Tensor) -> Variable:
        counter = self._parts.shared(
            f"handover/{name}", lambda: tf.Variable(start, trainable=False)
        )
        self._parts.store.add("optimizer/imitation_schedule", {name: counter})
        return counter

    def freedom(self) -> Tensor:
        """Returns how free the agent is to leave the baseline, which rises from 0 to 1."""
        return tf.square(self._released)

    def _label(self, step: Step) -> Tensor:
        return self._actions.from_env(step.observation[BASELINE_ACTION])

    def _leeway(self) -> Tensor:
        return FIRST_LEEWAY + (1 - FIRST_LEEWAY) * self.freedom()

    def steered(self, step: Step, decision: Decision, key: Key) -> Decision:
        """Returns the decision with the action of `steer`, and any `CHANCES` changed to match."""
        outputs = dict(decision.outputs)
        if CHANCES in outputs:
            rules = tf.one_hot(self._label(step), outputs[CHANCES].shape[-1])
            outputs[CHANCES] = rules + self._leeway() * (outputs[CHANCES] - rules)
        return Decision(self.steer(step, decision.action, key), outputs, decision.state)

    def steer(self, step: Step, action: Tensor, key: Key) -> Tensor:
        """Returns the actions [B] to take in place of the agent's own."""
        label, leeway = self._label(step), self._leeway()
        if self._actions.kind == "Box":
            return label + tf.clip_by_value(action - label, -2 * leeway, 2 * leeway)
        draw = keys.uniform(keys.fold_in(key, OWN_STREAM), step.first.shape)
        return tf.where(step.last | (draw < leeway), action, label)

    def learn(self, unroll: Unroll, key: Key) -> None:
        """Moves the schedule on. Call it after the agent's `learn`, and before the unroll's steps
        are counted."""
        self._advance(unroll)

    def _advance(self, unroll: Unroll) -> Tensor:
        """Lets the hold fade, and returns the steps so far.

        A hold that has faded stays so, even if the run is then made longer.
        """
        parts, new_steps = self._parts, tf.reduce_sum(tf.cast(unroll.valid, tf.float32))
        steps = tf.cast(parts.clock.steps, tf.float32) + parts.replicas.total(new_steps)
        faded = steps * parts.clock.share_of_a_step() / parts.config.imitation_fraction
        self._released.assign(tf.clip_by_value(faded, self._released, 1.0))
        return steps
