"""Converts an export's greedy signature to ONNX, and checks it against TensorFlow."""

from __future__ import annotations

import logging
from typing import Any

import numpy as np

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.imports import import_extra
from tfagents_lite.core.lazy import silenced, tf
from tfagents_lite.core.spaces import Field, Spaces
from tfagents_lite.core.types import Array
from tfagents_lite.networks.inputs import DISTANCE, FARTHEST_INPUT

OPSET = 18
TOLERANCE = 1e-3  # Relative to an output's largest value. Catches wrong ops, not rounding.
_WAY_OUT = "Export without --onnx."


def output_name(name: str, inputs: Any) -> str:
    """Returns an output's ONNX name, which must differ from every input's name."""
    return f"next_{name}" if name in inputs else name


def convert(signature: Any, spaces: Spaces) -> bytes:
    """Converts a concrete function with named inputs and outputs to a serialized ONNX model."""
    with silenced():
        tf2onnx, runtime = (import_extra(x, "onnx", "--onnx") for x in ("tf2onnx", "onnxruntime"))
    specs = signature.structured_input_signature[1]
    if any(x.dtype == tf.string for x in (*specs.values(), *signature.structured_outputs.values())):
        raise UsageError(
            f"This policy takes or gives text, which opset {OPSET} cannot compare. {_WAY_OUT}"
        )

    @tf.function(autograph=False)
    def served(*inputs: Any) -> Any:
        outputs = signature(**dict(zip(specs, inputs, strict=True)))
        return {output_name(name, specs): x for name, x in outputs.items()}

    theirs = logging.getLogger("tf2onnx")
    level = theirs.level
    theirs.setLevel(logging.CRITICAL)
    try:
        with silenced():
            model, _ = tf2onnx.convert.from_function(served, list(specs.values()), OPSET)
            # A client that unpacks the outputs by position finds the decision first.
            model.graph.output.sort(key=lambda x: x.name in (DISTANCE, FARTHEST_INPUT))
            data = model.SerializeToString()
            session = runtime.InferenceSession(data, providers=["CPUExecutionProvider"])
        pairs: list[tuple[str, Any, Any]] = []
        for batch in (1, 7):
            inputs = _inputs(specs, spaces, batch)
            expected = served(*map(tf.constant, inputs.values()))
            found = session.run(list(expected), inputs)
            pairs += zip(expected, expected.values(), found, strict=True)
    except Exception as error:  # Neither library has one class for its errors.
        raise UsageError(f"ONNX cannot run this policy ({str(error)[:300]}). {_WAY_OUT}") from None
    finally:
        theirs.setLevel(level)
    for name, right, given in pairs:
        if name != FARTHEST_INPUT and not _agree(
            np.asarray(right, float), np.asarray(given, float)
        ):
            raise UsageError(f"The ONNX model's {name} is not the SavedModel's. {_WAY_OUT}")
    return data


def _agree(right: Array, given: Array) -> bool:
    largest = np.abs(right[np.abs(right) < 1e8]).max(initial=1e-3)  # Masked Q values are larger.
    return right.shape == given.shape and np.allclose(given, right, TOLERANCE, TOLERANCE * largest)


def _inputs(specs: dict[str, Any], spaces: Spaces, batch: int) -> dict[str, Array]:
    random, fields = np.random.default_rng(batch), {field.name: field for field in spaces.fields}
    inputs = {}
    for name, spec in specs.items():
        field = fields.get(name)
        shape = batch, *(field.env_shape if field else (size or 16 for size in spec.shape[1:]))
        inputs[name] = _draw(random, field, shape).astype(spec.dtype.as_numpy_dtype)
    return inputs


def _draw(random: np.random.Generator, field: Field | None, shape: tuple[int, ...]) -> Array:
    if field and field.labels:
        return random.choice(np.array(field.labels), shape)
    if field and field.kind == "category":
        choices = random.integers(
            field.sizes, size=(np.prod(shape) // len(field.sizes), len(field.sizes))
        )
        return (choices + field.starts).reshape(shape)
    if field and np.dtype(field.dtype).kind != "f":
        return random.integers(min(max(int(field.scale), 1), 127), size=shape, endpoint=True)
    return random.random(shape)
