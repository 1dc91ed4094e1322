"""The networks of one member of an ensemble."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from tfagents_lite.core.lazy import keras, tf
from tfagents_lite.core.types import Tensor
from tfagents_lite.engine.algorithm import Algorithm
from tfagents_lite.planning.flat import FlatObservations

EVENT_SIZES = (32, 32)
SPARSITY, DECAY = 1e-3, 1e-5  # The weights of the group lasso and of the L2 penalty, for events.


def perceptron(
    inputs: int, outputs: int, sizes: Sequence[int] = (), activation: str = "", lasso: float = 0.0
) -> Any:
    """Returns a dense network whose outputs start near 0.

    `lasso` scales a penalty that drops the inputs which the network can do without. The later
    layers then decay too, since they could otherwise make up for a first layer that has shrunk.
    """

    def on_inputs(kernel: Any) -> Tensor:
        return lasso * SPARSITY * tf.reduce_sum(tf.sqrt(tf.reduce_sum(kernel * kernel, 1) + 1e-8))

    layers = [keras.Input((inputs,))]
    for i, size in enumerate([*sizes, outputs]):
        own: dict[str, Any] = {"activation": activation}
        if i == len(sizes):
            own = {"kernel_initializer": keras.initializers.VarianceScaling(0.01)}
        if lasso:
            own["kernel_regularizer"] = keras.regularizers.L2(lasso * DECAY) if i else on_inputs
        layers.append(keras.layers.Dense(size, **own))
    return keras.Sequential(layers)


class Member:
    """Predicts a step with four models, which it builds in `agent`.

    - A network predicts the observation's change, and how noisy that is.
    - A linear map is added to the change. It extrapolates well, and copies entries exactly.
    - A network predicts the reward. It also reads the predicted next observation.
    - So does a network for termination and costs. Those are rare, and mostly a threshold on a few
      entries. A lasso finds which, so that a search cannot dodge a cost by way of the others.

    Args:
        share: This member's share of the ensemble's loss.
    """

    def __init__(
        self, agent: Algorithm, number: int, flat: FlatObservations, action_width: int, share: float
    ) -> None:
        def add(name: str, *arguments: Any) -> Any:
            return agent.add_model(f"{name}_{number}", functools.partial(perceptron, *arguments))

        heads = {"change": (flat.width, 0.1), "noise": (flat.width, 0.01)}
        self._flat, given = flat, flat.width + action_width
        self._network = agent.add_network(f"dynamics_{number}", heads, takes_action=True)
        resolved, events = self._network.torso.resolved, 1 + len(agent.config.limits)
        self.layout = resolved["hidden_sizes"], resolved["activation"]
        self._linear = add("linear", given, flat.width)
        self._reward = add("reward", given + flat.width, 1, *self.layout)
        self._events = add("events", given + flat.width, events, EVENT_SIZES, self.layout[1], share)
        self.models = [self._network, self._linear, self._reward, self._events]

    def change(self, now: Tensor, action: Tensor, training: bool) -> tuple[Tensor, Tensor]:
        """Returns each number's standardized change or each category's logits, and their noise."""
        torso = self._network.torso
        features = torso.dense(torso.encode(self._flat.coded(now), training), action)
        change, noise = (head(features) for head in self._network.heads)
        return change + self._linear(tf.concat([now, action], -1)), noise

    def outcomes(self, step: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the standardized reward [N], and the logits [N, 1 + K] of termination and costs.

        `step` joins the observation, the action and the predicted next observation.
        """
        return self._reward(step)[:, 0], self._events(step)
