"""Measures an ensemble on steps that it has not trained on."""

from __future__ import annotations

from typing import Any

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Step, Tensor
from tfagents_lite.ops.control import take, tree_map
from tfagents_lite.planning.ensemble import Ensemble, Transitions
from tfagents_lite.planning.forecast import rollout

POOR = 0.75  # The share of the variance that a model leaves unexplained, above which it is poor.
FEWEST_WINDOWS, MOST_WINDOWS = 30, 200  # The windows that the verdict is averaged over.


class Accuracy:
    """Logs errors at one step and at the horizon, and judges whether the model can be planned in.

    An observation's error is the mean square over its standardized entries, so that 1 is the error
    of always predicting the mean. A reward's error is a share of the rewards' variance likewise.
    """

    def __init__(self, agent: Any, ensemble: Ensemble) -> None:
        self._agent, self._ensemble = agent, ensemble
        # Fading sums of windows, and of their errors at the horizon or at their episode's end.
        self._recent = agent.add_variable("held_out_errors", tf.zeros([6]))

    def predicted(self, steps: Step) -> tuple[Transitions, Transitions]:
        """Returns the real transitions [T, B] of T + 1 steps, and the members' mean prediction of
        them from the first observation and the actions."""
        pairs = take(steps, slice(-1)), take(steps, slice(1, None))
        shape = pairs[0].first.shape
        rows = tree_map(lambda x: tf.reshape(x, [shape.num_elements(), *x.shape[2:]]), pairs)
        real = tree_map(lambda x: tf.reshape(x, [*shape, *x.shape[1:]]), self._ensemble.real(*rows))
        made = rollout(self._ensemble, real.now[0], real.action)
        return real, tree_map(lambda x: tf.reduce_mean(x, 1), made)

    def measure(self, steps: Step, wanted: Tensor) -> None:
        """Logs the errors in windows of held-out steps [T + 1, B], if they are `wanted`."""
        (real, made), rewards = self.predicted(steps), self._ensemble.rewards
        valid = tf.cumsum(tf.cast(steps.last[:-1], tf.float32)) == 0
        weight = tf.cast(valid & wanted, tf.float32)

        def error(guess: Tensor) -> Tensor:
            return tf.reduce_mean(tf.square(guess - real.following), -1)

        def reward_error(guess: Tensor) -> Tensor:
            return tf.square(tf.math.divide_no_nan(guess - real.reward, rewards.spread))

        errors = {
            "error": error(made.following),
            "error_of_copying": error(real.now[0]),
            "reward_error": reward_error(made.reward),
        }
        for t, name in ((0, "held_out/{}"), (-1, "held_out/horizon_{}")):
            sums = {name.format(k): tf.reduce_sum(x[t] * weight[t]) for k, x in errors.items()}
            self._agent.metrics.add(sums, tf.reduce_sum(weight[t]))
        each = [
            tf.ones_like(weight),
            *errors.values(),
            error(self._ensemble.flat.mean),
            reward_error(rewards.mean),
        ]
        farthest = weight - tf.concat([weight[1:], tf.zeros_like(weight[:1])], 0)
        sums = tf.reduce_sum(tf.stack(each) * farthest, [1, 2])
        self._recent.assign(self._recent * tf.exp(-sums[0] / MOST_WINDOWS) + sums)

    def complaint(self) -> str | None:
        """Returns a warning if neither observations nor rewards are predictable at the horizon."""
        windows, error, copying, reward, constant, guessing = self._recent.numpy()
        plainest = min(copying, constant)
        if windows < FEWEST_WINDOWS or error <= POOR * plainest or reward < POOR * guessing:
            return None
        return (
            f"The model is too poor to plan in. Up to {self._agent.config.horizon} held-out steps "
            "ahead, it predicts neither observations nor rewards much better than a plain "
            "guess. If the observation hides part of the state, add that. Otherwise train for "
            "longer, lower --horizon, or use an agent that needs no model, such as sac or dqn."
        )
