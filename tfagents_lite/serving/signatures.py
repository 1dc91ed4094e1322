"""The policy as its users call it. Evaluation and the export share this one function."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.core.types import Decision, Key, Step, Tensor
from tfagents_lite.networks.rewards import RewardNormalizer
from tfagents_lite.ops import keys

Signatures = dict[
    str, tuple[Callable[..., Any], dict[str, Any]]
]  # Functions and their inputs' specs.
# TensorFlow Serving's REST API carries no uint16 or float16, and takes no 0 or 1 for a bool.
_AS_NUMBERS = {"uint16": "int32", "float16": "float32", "bool": "int32"}


class Policy(Protocol):
    """The part of an agent that is served."""

    spaces: Spaces
    state_size: int
    rewards: RewardNormalizer

    def policy(self, step: Step, state: Tensor, key: Key | None) -> Decision: ...

    def signatures(self) -> Signatures: ...


class ServingPolicy:
    """Maps named inputs to named outputs, all in the env's units. `docs/serving.md` lists them.

    The outer state is the policy's own, followed by the last action.
    """

    def __init__(self, policy: Policy) -> None:
        self._policy, self.spaces, self._actions = policy, policy.spaces, policy.spaces.actions
        fields = policy.spaces.fields
        self.specs = {f.name: tf.TensorSpec([None, *f.shape], f.dtype) for f in fields}
        self.state_size = policy.state_size and policy.state_size + self._actions.width
        if self.state_size:
            self.specs["reward"] = tf.TensorSpec([None], tf.float32)
            self.specs["state"] = tf.TensorSpec([None, self.state_size], tf.float32)

    def __call__(self, **inputs: Tensor) -> dict[str, Tensor]:
        """Explores if there is a `seed`, and else acts greedily."""
        seed = inputs.get("seed")
        key = None if seed is None else keys.from_pair(seed)
        action, outputs, state = self._policy.policy(*self._unpack(inputs), key)
        served = dict(outputs) | self._actions.outputs(action)
        for name in {"value", "q_values"} & set(outputs):
            served[name] = self._policy.rewards.to_env(outputs[name])
        if self.state_size:
            served["state"] = tf.concat([state, self._actions.to_floats(action)], -1)
        return served

    def _unpack(self, inputs: Mapping[str, Tensor]) -> tuple[Step, Tensor]:
        observation = {field.name: inputs[field.name] for field in self.spaces.fields}
        batch = tf.shape(next(iter(observation.values())))[0]
        no, action = tf.fill([batch], False), self._actions.zeros(batch)
        if not self.state_size:
            return Step(observation, tf.zeros([batch]), no, no, no, action), tf.zeros([batch, 0])
        state, last = tf.split(inputs["state"], [self._policy.state_size, self._actions.width], -1)
        return Step(
            observation, inputs["reward"], no, no, no, self._actions.from_floats(last)
        ), state

    def signatures(self) -> Signatures:
        """Each of an export's functions, with the specs of its inputs. A policy may add its own."""
        seed = {"seed": tf.TensorSpec([2], tf.int32)}
        usual = {"serving_default": (self, self.specs), "sample": (self, self.specs | seed)}
        own = self._policy.signatures()
        return own if "serving_default" in own else usual | own

    def concrete(self, name: str = "serving_default") -> Any:
        return _concrete(*self.signatures()[name])


def _concrete(function: Callable[..., Any], specs: Mapping[str, Any]) -> Any:
    def serve(**inputs: Tensor) -> dict[str, Tensor]:
        return function(**inputs)

    named = {key: tf.TensorSpec(spec.shape, spec.dtype, key) for key, spec in specs.items()}
    return tf.function(serve, autograph=False).get_concrete_function(**named)


def for_json(signatures: Mapping[str, Any]) -> dict[str, Any]:
    """A twin in plain numbers, for each concrete signature that has a dtype in `_AS_NUMBERS`."""

    def plain(dtype: Any) -> Any:
        return _AS_NUMBERS.get(dtype.name, dtype)

    def twin(signature: Any, specs: Mapping[str, Any]) -> Any:
        def serve(**inputs: Tensor) -> dict[str, Tensor]:
            outputs = signature(**{k: tf.cast(x, specs[k].dtype) for k, x in inputs.items()})
            return {name: tf.cast(x, plain(x.dtype)) for name, x in outputs.items()}

        return _concrete(
            serve, {k: tf.TensorSpec(x.shape, plain(x.dtype)) for k, x in specs.items()}
        )

    twins = {}
    for name, signature in signatures.items():
        specs = signature.structured_input_signature[1]
        ends = [*specs.values(), *signature.structured_outputs.values()]
        if any(x.dtype.name in _AS_NUMBERS for x in ends):
            twins["json" if name == "serving_default" else f"json_{name}"] = twin(signature, specs)
    return twins
