"""The policy as its users call it. Evaluation and the export share this one function."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.pictures import shrunk_in_graph, with_size
from tfagents_lite.core.spaces import Field, Spaces, narrowed
from tfagents_lite.core.types import Decision, Key, Step, Tensor
from tfagents_lite.networks.inputs import ObservationEncoder
from tfagents_lite.networks.rewards import RewardNormalizer
from tfagents_lite.ops import keys

# Functions and their inputs' specs.
Signatures = dict[str, tuple[Callable[..., Any], dict[str, Any]]]
# TensorFlow Serving's REST API carries no uint16 or float16, and takes no 0 or 1 for a bool.
_AS_NUMBERS = {"uint16": "int32", "float16": "float32", "bool": "int32"}


class Policy(Protocol):
    """The part of an agent that is served."""

    spaces: Spaces
    state_size: int
    inputs: ObservationEncoder
    rewards: RewardNormalizer

    def policy(self, step: Step, state: Tensor, key: Key | None) -> Decision: ...

    def signatures(self) -> Signatures: ...


class ServingPolicy:
    """Maps named inputs to named outputs, all in the env's units. `docs/serving.md` lists them.

    The served state is the policy's own state, followed by the last action.

    Args:
        frozen: Whether the policy will learn no more, as in an export.
        samples: Whether `serving_default` samples its actions. `greedy` is then added.
    """

    def __init__(self, policy: Policy, frozen: bool = False, samples: bool = False) -> None:
        self._frozen, self.samples = frozen, samples
        self._policy, self.spaces, self._actions = policy, policy.spaces, policy.spaces.actions
        fields = policy.spaces.fields
        self.specs = {f.name: tf.TensorSpec(_batch_shape(f), f.dtype) for f in fields}
        self.state_size = policy.state_size and policy.state_size + self._actions.width
        if self.state_size:
            self.specs["reward"] = tf.TensorSpec([None], tf.float32)
            self.specs["state"] = tf.TensorSpec([None, self.state_size], tf.float32)

    def __call__(self, **inputs: Tensor) -> dict[str, Tensor]:
        """Explores if there is a `seed`, and else acts greedily."""
        seed = inputs.get("seed")
        key = None if seed is None else keys.from_pair(seed)
        action, outputs, state = self._policy.policy(*self.unpack(inputs), key)
        served = dict(outputs) | self._actions.outputs(action)
        for name in {"value", "q_values"} & set(outputs):
            served[name] = self._policy.rewards.to_env(outputs[name])
        if not self.spaces.players:
            served |= self._policy.inputs.distance(inputs, self._frozen)
        if self.state_size:
            served["state"] = tf.concat([state, self._actions.to_floats(action)], -1)
        return served

    def _sampled(self, **inputs: Tensor) -> dict[str, Tensor]:
        return self(**inputs, seed=tf.random.uniform([2], maxval=2**31 - 1, dtype=tf.int32))

    def unpack(self, inputs: Mapping[str, Tensor]) -> tuple[Step, Tensor]:
        """Returns the step and the recurrent state that the named `inputs` stand for."""
        observation = {field.name: inputs[field.name] for field in self.spaces.fields}
        batch = tf.shape(next(iter(observation.values())))[0]
        no, action = tf.fill([batch], False), self._actions.zeros(batch)
        if not self.state_size:
            return Step(observation, tf.zeros([batch]), no, no, no, action), tf.zeros([batch, 0])
        state, last = tf.split(inputs["state"], [self._policy.state_size, self._actions.width], -1)
        action = self._actions.from_floats(last)
        return Step(observation, inputs["reward"], no, no, no, action), state

    def signatures(self) -> Signatures:
        """Each of an export's functions, with the specs of its inputs. A policy may add its own."""
        seed = {"seed": tf.TensorSpec([2], tf.int32)}
        usual: Signatures = {
            "serving_default": (self, self.specs),
            "sample": (self, self.specs | seed),
        }
        if self.samples:
            usual |= {"serving_default": (self._sampled, self.specs), "greedy": (self, self.specs)}
        own = self._policy.signatures()
        return own if "serving_default" in own else usual | own

    def concrete(self, name: str = "serving_default") -> Any:
        """Traces the signature `name`, which takes observations in the form that a `Step` holds."""
        return _concrete(*self.signatures()[name])

    def for_clients(self, name: str, float64: bool) -> tuple[Callable[..., Any], dict[str, Any]]:
        """Wraps the signature `name` to use the client's values: full-size pictures, and the labels
        of categories and actions. Unless `float64` is set, float64 inputs become float32."""
        function, specs = self.signatures()[name]
        fields = {field.name: field for field in self.spaces.fields if field.name in specs}
        labels = self._actions.labels
        labelled = {name: field.labels for name, field in fields.items()} | {"action": labels}

        def serve(**inputs: Tensor) -> dict[str, Tensor]:
            inputs |= {name: _as_stored(field, inputs[name]) for name, field in fields.items()}
            if labels and "actions" in inputs:
                inputs["actions"] = _indices(labels, inputs["actions"])
            return {
                name: _labels(labelled[name], x) if labelled.get(name) else x
                for name, x in function(**inputs).items()
            }

        if labels and "actions" in specs:
            specs = specs | {"actions": tf.TensorSpec([None, None], _label_dtype(labels))}
        return serve, specs | {name: _client_spec(f, float64) for name, f in fields.items()}

    def exported(self) -> dict[str, Any]:
        """Returns an export's concrete signatures, with float64 and JSON variants where needed."""
        found, wide = {}, {field.name for field in self.spaces.fields if field.dtype == "float64"}
        for name, (_, specs) in self.signatures().items():
            found[name] = _concrete(*self.for_clients(name, float64=False))
            if wide & specs.keys():
                found[twin_name("float64", name)] = _concrete(*self.for_clients(name, float64=True))
        return found | _for_json(found)

    def too_fine_for_float32(self) -> list[str]:
        return self._policy.inputs.too_fine_for_float32()


def self_seeded(sample: Callable[..., Any], seed: int = 0) -> Callable[..., Any]:
    """Wraps a function that takes a `seed`, so that by default it gets the next of a series."""
    latest = tf.Variable([seed % 2**31, 0])

    def serve(**inputs: Tensor) -> dict[str, Tensor]:
        return sample(**{"seed": latest.assign_add([0, 1])} | inputs)

    return serve


def twin_name(kind: str, name: str) -> str:
    return kind if name == "serving_default" else f"{kind}_{name}"


def _label_dtype(labels: tuple[Any, ...]) -> Any:
    return tf.string if isinstance(labels[0], str) else tf.int64


def _constant(labels: tuple[Any, ...]) -> Tensor:
    return tf.constant(labels, _label_dtype(labels))


def _labels(labels: tuple[Any, ...], places: Tensor) -> Tensor:
    return tf.gather(_constant(labels), places)


def _indices(labels: tuple[Any, ...], values: Tensor) -> Tensor:
    """Returns each value's index in `labels`, or `len(labels)` for an unknown value.

    An unknown value's one-hot code is then all zeros, and an Embedding cannot take it for a known
    one.
    """
    equal, count = tf.cast(tf.equal(values[..., None], _constant(labels)), tf.int32), len(labels)
    return tf.cast(count - tf.reduce_sum(equal * tf.range(count, 0, -1), -1), tf.int64)


def _batch_shape(field: Field) -> list[int | None]:
    """A policy takes a batch of any size, and a set of any number of rows."""
    return [None, None, *field.shape[1:]] if field.rows else [None, *field.shape]


def _client_spec(field: Field, float64: bool) -> Any:
    dtype = field.dtype if float64 else narrowed(field.dtype)
    dtype = "string" if field.labels and isinstance(field.labels[0], str) else dtype
    if not field.full_size:
        return tf.TensorSpec(_batch_shape(field), dtype)
    return tf.TensorSpec([None, *with_size(field.shape, field.height_axis, (None, None))], dtype)


def _as_stored(field: Field, x: Tensor) -> Tensor:
    if field.labels:
        return _indices(field.labels, x)
    if field.full_size:
        return shrunk_in_graph(x, field.height_axis, field.size, field.full_size)
    return x


def for_steps(signatures: Mapping[str, Any], name: str, spaces: Spaces) -> Callable[..., Any]:
    """The inverse of `ServingPolicy.for_clients`, for a loaded export's signature."""
    signature = signatures.get(twin_name("float64", name)) or signatures[name]
    specs, labels = signature.structured_input_signature[1], spaces.actions.labels

    def serve(**inputs: Tensor) -> dict[str, Tensor]:
        for field in spaces.fields:
            x = inputs[field.name]
            x = _labels(field.labels, x) if field.labels else tf.cast(x, specs[field.name].dtype)
            inputs[field.name] = x
        outputs = signature(**inputs)
        return outputs | {"action": _indices(labels, outputs["action"])} if labels else outputs

    return serve


def _concrete(function: Callable[..., Any], specs: Mapping[str, Any]) -> Any:
    def serve(**inputs: Tensor) -> dict[str, Tensor]:
        return function(**inputs)

    named = {key: tf.TensorSpec(spec.shape, spec.dtype, key) for key, spec in specs.items()}
    return tf.function(serve, autograph=False).get_concrete_function(**named)


def _for_json(signatures: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a JSON-friendly variant of each signature that has a dtype in `_AS_NUMBERS`."""

    def plain(dtype: Any) -> Any:
        return _AS_NUMBERS.get(dtype.name, dtype)

    def twin(signature: Any, specs: Mapping[str, Any]) -> Any:
        def serve(**inputs: Tensor) -> dict[str, Tensor]:
            outputs = signature(**{k: tf.cast(x, specs[k].dtype) for k, x in inputs.items()})
            return {name: tf.cast(x, plain(x.dtype)) for name, x in outputs.items()}

        plain_specs = {k: tf.TensorSpec(x.shape, plain(x.dtype)) for k, x in specs.items()}
        return _concrete(serve, plain_specs)

    twins = {}
    for name, signature in signatures.items():
        specs = signature.structured_input_signature[1]
        ends = [*specs.values(), *signature.structured_outputs.values()]
        if any(x.dtype.name in _AS_NUMBERS for x in ends):
            twins[twin_name("json", name)] = twin(signature, specs)
    return twins
