"""The policy as its users call it. Evaluation and the export share this one function."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Policy, Step, Tensor
from tfagents_lite.engine.algorithm import Context
from tfagents_lite.ops import keys


class Served:
    """Maps named inputs to named outputs, all in the env's units. `docs/serving.md` lists them.

    The outer state is the policy's own, followed by the last action.
    """

    def __init__(self, policy: Policy, context: Context) -> None:
        self._policy, self._context = policy, context
        self.spaces, self._actions = context.spaces, context.spaces.actions
        fields = context.spaces.fields
        self.specs = {f.name: tf.TensorSpec([None, *f.shape], f.dtype) for f in fields}
        self.state_size = policy.state_size and policy.state_size + self._actions.width
        if self.state_size:
            self.specs["reward"] = tf.TensorSpec([None], tf.float32)
            self.specs["state"] = tf.TensorSpec([None, self.state_size], tf.float32)

    def __call__(self, **inputs: Tensor) -> dict[str, Tensor]:
        """Explores if there is a `seed`, and else acts greedily."""
        seed = inputs.get("seed")
        key = None if seed is None else keys.from_pair(seed)
        action, outputs, state = self._policy(*self._unpack(inputs), key)
        served = dict(outputs, action=self._actions.to_env(action))
        for name in {"value", "q_values"} & set(outputs):
            served[name] = self._context.rewards.to_env(outputs[name])
        if self.state_size:
            served["state"] = tf.concat([state, self._actions.to_floats(action)], -1)
        return served

    def _unpack(self, inputs: Mapping[str, Tensor]) -> tuple[Step, Tensor]:
        observation = {field.name: inputs[field.name] for field in self._context.spaces.fields}
        batch = tf.shape(next(iter(observation.values())))[0]
        no, action = tf.fill([batch], False), self._actions.zeros(batch)
        if not self.state_size:
            return Step(observation, tf.zeros([batch]), no, no, no, action), tf.zeros([batch, 0])
        state, last = tf.split(inputs["state"], [self._policy.state_size, self._actions.width], -1)
        return Step(
            observation, inputs["reward"], no, no, no, self._actions.from_floats(last)
        ), state

    def by_player(self) -> dict[str, Served]:
        """What is exported. A policy that is the only one has an empty name."""
        if not self.spaces.players:
            return {"": self}
        return {seat.name: Served(seat.policy, seat.context) for seat in self._policy.seats}  # type: ignore[attr-defined]

    def signatures(self) -> dict[str, tuple[Callable[..., Any], dict[str, Any]]]:
        """Each of an export's functions, with the specs of its inputs. A policy may add its own."""
        seed = {"seed": tf.TensorSpec([2], tf.int32)}
        usual = {"serving_default": (self, self.specs), "sample": (self, self.specs | seed)}
        own: dict[str, Any] = getattr(self._policy, "signatures", dict)()
        return own if "serving_default" in own else usual | own

    def concrete(self, name: str = "serving_default") -> Any:
        function, specs = self.signatures()[name]

        def serve(**inputs: Tensor) -> dict[str, Tensor]:
            return function(**inputs)

        named = {key: tf.TensorSpec(spec.shape, spec.dtype, key) for key, spec in specs.items()}
        return tf.function(serve, autograph=False).get_concrete_function(**named)
