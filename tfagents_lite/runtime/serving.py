"""The policy as its users call it. Evaluation and the export share this one function."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tfagents_lite.context import Context
from tfagents_lite.lazy import tf
from tfagents_lite.ops import keys
from tfagents_lite.types import Policy, Step, Tensor


class Served:
    """Maps named inputs to named outputs, all in the env's units. `docs/serving.md` lists them.

    The outer state is the policy's own, followed by the last action.
    """

    def __init__(self, policy: Policy, context: Context) -> None:
        self._policy, self._context = policy, context
        self._actions = context.spaces.actions
        fields = context.spaces.fields
        self.specs = {f.name: tf.TensorSpec([None, *f.shape], f.dtype, f.name) for f in fields}
        self.state_size = policy.state_size and policy.state_size + self._actions.width
        if self.state_size:
            self.specs["reward"] = tf.TensorSpec([None], tf.float32, "reward")
            self.specs["state"] = tf.TensorSpec([None, self.state_size], tf.float32, "state")

    def __call__(self, **inputs: Tensor) -> dict[str, Tensor]:
        """Explores if there is a `seed`, and else acts greedily."""
        seed = inputs.get("seed")
        key = None if seed is None else keys.fork(keys.new(seed[0]), tf.cast(seed[1], tf.int64))
        action, outputs, state = self._policy(*self._unpack(inputs), key)
        served = dict(outputs, action=self._actions.to_env(action))
        for name in {"value", "q_values"} & set(outputs):
            served[name] = self._context.rewards.to_env(outputs[name])
        if self.state_size:
            flat = tf.reshape(tf.cast(action, tf.float32), [-1, self._actions.width])
            served["state"] = tf.concat([state, flat], -1)
        return served

    def _unpack(self, inputs: Mapping[str, Tensor]) -> tuple[Step, Tensor]:
        observation = {field.name: inputs[field.name] for field in self._context.spaces.fields}
        batch = tf.shape(next(iter(observation.values())))[0]
        no, action = tf.fill([batch], False), self._actions.zeros(batch)
        if not self.state_size:
            return Step(observation, tf.zeros([batch]), no, no, no, action), tf.zeros([batch, 0])
        state, last = tf.split(inputs["state"], [self._policy.state_size, self._actions.width], -1)
        action = tf.cast(last[:, 0] if self._actions.kind == "Discrete" else last, action.dtype)
        return Step(observation, inputs["reward"], no, no, no, action), state

    def concrete(self, sampling: bool = False) -> Any:
        seed = {"seed": tf.TensorSpec([2], tf.int32, "seed")} if sampling else {}

        def serve(**inputs: Tensor) -> dict[str, Tensor]:
            return self(**inputs)

        return tf.function(serve, autograph=False).get_concrete_function(**self.specs, **seed)
