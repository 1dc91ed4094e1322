"""How far a policy's decision is from the action that a baseline takes."""

from __future__ import annotations

from tfagents_lite.core import factors
from tfagents_lite.core.actions import Actions
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Decision, Tensor

EDGE = 0.98  # A target at a Box's bound is moved in to here, where a tanh still has a slope.
NEAR = 0.1  # The error in a Box action at which its loss turns from quadratic to linear.
SMOOTHING = 0.05  # The probability that is left to all choices alike, so that they are explored.
MARGIN = 0.025  # The lead of the baseline's action over the other Q values, in normalized returns.


def imitation_error(actions: Actions, decision: Decision, label: Tensor) -> Tensor:
    """Returns the loss [B] of a greedy `decision`, against the baseline's action `label`.

    Both actions are in the agent's units. A Box has a Huber loss, which follows a rule's jumps
    better than a squared one. A choice has a cross-entropy if the policy outputs probabilities,
    and otherwise a hinge loss on its Q values, which leaves them alone once they rank it first.
    """
    chosen, wanted, terms = actions.split(decision.action), actions.split(label), []
    for name, leaf in actions.entries.items():
        chances = decision.outputs.get(name.replace("action", "probabilities", 1))
        if leaf.kind == "Box":
            target = tf.clip_by_value(wanted[name], -EDGE, EDGE) if leaf.bounded else wanted[name]
            error = tf.abs(chosen[name] - target)
            terms.append(tf.where(error < NEAR, 0.5 * tf.square(error) / NEAR, error - NEAR / 2))
        elif chances is not None:
            both = tf.stack([1 - chances, chances], -1) if leaf.kind == "MultiBinary" else chances
            terms.append(_cross_entropy(both, wanted[name]))
        elif leaf.kind == "Discrete" and (q := decision.outputs.get("q_values")) is not None:
            terms.append(_hinge(q, label))
        elif (
            actions.kind == "MultiDiscrete" and (q := decision.outputs.get("q_values")) is not None
        ):
            terms += [
                _hinge(*x[1:]) for x in factors.along(actions, factors.tables(actions, q), label)
            ]
        else:
            raise UsageError(
                "To learn from a baseline, an agent's policy() must output probabilities or "
                "q_values for its choices."
            )
    return tf.add_n([tf.reduce_sum(x, list(range(1, len(x.shape)))) for x in terms])


def _hinge(q: Tensor, label: Tensor) -> Tensor:
    own = tf.one_hot(label, q.shape[-1])
    lead = tf.reduce_sum(q * own, -1, keepdims=True) - q
    return tf.nn.relu(1 - lead / MARGIN) * (1 - own)


def _cross_entropy(chances: Tensor, label: Tensor) -> Tensor:
    """Returns a term for each choice. A forbidden choice has no probability, and gets no share."""
    possible = tf.cast(chances > 0, tf.float32)
    even = possible / tf.reduce_sum(possible, -1, keepdims=True)
    target = (1 - SMOOTHING) * tf.one_hot(label, chances.shape[-1]) + SMOOTHING * even
    return -target * tf.math.log(chances + 1e-12)
