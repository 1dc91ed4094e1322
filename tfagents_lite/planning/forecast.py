"""What an ensemble expects a given sequence of actions to lead to."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tfagents_lite.core.actions import tensor_name
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.core.types import Tensor
from tfagents_lite.ops.control import tree_map, while_loop
from tfagents_lite.planning.ensemble import Ensemble, Transitions
from tfagents_lite.planning.flat import FlatObservations


def rollout(ensemble: Ensemble, start: Tensor, actions: Tensor) -> Transitions:
    """Returns the steps [T, members, B, ...] that follow flat observations `start` [B, width] under
    encoded `actions` [T, B, W]. T may be unknown until the graph runs."""
    length, now = tf.shape(actions)[0], ensemble.for_each(start)
    costs = ensemble.cost_count

    def advance(t: Tensor, now: Tensor, rows: Any) -> tuple[Any, ...]:
        step = ensemble.imagine(now, ensemble.for_each(tf.gather(actions, t)))
        signals = tf.stack([step.reward, step.terminal], -1)
        row = tf.concat([step.following, step.costs, signals], -1)
        return t + 1, tf.ensure_shape(step.following, now.shape), rows.write(t, row)

    shape = [*now.shape[:2], now.shape[2] + costs + 2]
    rows = tf.TensorArray(tf.float32, actions.shape[0] or length, element_shape=shape)
    made = while_loop(lambda t, *_: t < length, advance, (0, now, rows))[2].stack()
    following, cost = made[..., : now.shape[2]], made[..., now.shape[2] : -2]
    return Transitions((), (), following, made[..., -2], cost, made[..., -1])


def in_env_units(
    flat: FlatObservations, steps: Transitions, costs: Sequence[str]
) -> dict[str, Tensor]:
    """Names the reward, costs, chance of termination and next observation of steps [N]."""
    named = {tensor_name("info", name): steps.costs[:, k] for k, name in enumerate(costs)}
    outcomes = {"reward": steps.reward, **named, "terminated": steps.terminal}
    return outcomes | flat.restored(steps.following)


def signature(
    ensemble: Ensemble, spaces: Spaces, costs: Sequence[str]
) -> tuple[Callable[..., Any], dict[str, Any]]:
    """Returns the export's `predict` function, and the specs of its inputs."""
    flat, space = ensemble.flat, spaces.actions
    specs = {f.name: tf.TensorSpec([None, *f.shape], f.dtype) for f in flat.fields}
    specs["actions"] = tf.TensorSpec([None, None, *space.shape], space.dtype)

    def predict(actions: Tensor, **observation: Tensor) -> dict[str, Tensor]:
        batch, length = tf.unstack(tf.shape(actions)[:2])

        def by_row(x: Tensor) -> Tensor:
            return tf.reshape(x, [batch, length, *x.shape[1:]])

        def mean(x: Tensor) -> Tensor:
            """Averages [T, members, B, ...] over the members, as [B * T, ...]."""
            x = tf.einsum("tb...->bt...", tf.reduce_mean(x, 1))
            return tf.reshape(x, [batch * length, *x.shape[2:]])

        coded = by_row(space.encode(space.from_env(actions)))
        made = rollout(ensemble, flat(observation), tf.transpose(coded, [1, 0, 2]))
        outputs = tree_map(by_row, in_env_units(flat, tree_map(mean, made), costs))
        return outputs | {"reward_deviation": tf.transpose(tf.math.reduce_std(made.reward, 1))}

    return predict, specs
