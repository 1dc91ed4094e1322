"""Writes a run's policy as a SavedModel, and for LiteRT and ONNX if asked."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tfagents_lite.core.errors import UsageError, log
from tfagents_lite.core.lazy import silenced, tf
from tfagents_lite.core.version import FORMAT_VERSION
from tfagents_lite.saving import files
from tfagents_lite.serving import onnx_model
from tfagents_lite.serving.signatures import ServingPolicy, twin_name

ABOUT = "assets.extra/tfagents_lite.json"
LITERT = "policy.tflite"
ONNX = "policy.onnx"


def write(
    policies: Mapping[str, ServingPolicy],
    about: Mapping[str, Any],
    parent: Path,
    litert: bool = False,
    onnx: bool = False,
) -> Path:
    """Exports into the next numbered folder of `parent`, which is the one that Serving loads.

    A lone policy has an empty name. With a policy per player, each goes into `parent/PLAYER`, and
    `parent` is returned.
    """
    paths = []
    for name, served in policies.items():
        paths.append(parent / name / str(max(files.numbered(parent / name), default=0) + 1))
        _save(served, about, paths[-1], litert, onnx)
    return paths[0] if paths[0].parent == parent else parent


def _save(
    served: ServingPolicy, about: Mapping[str, Any], path: Path, litert: bool, onnx: bool
) -> None:
    signatures, too_fine = served.exported(), ", ".join(served.too_fine_for_float32())
    if too_fine and litert:
        raise UsageError(
            f"LiteRT has no float64, and float32 cannot tell the values of {too_fine} apart. "
            "Export without --litert, or have the env subtract their offset."
        )
    if too_fine:
        log.warning(
            "float32 cannot tell the values of %s apart, so clients must call the export's "
            "signature float64. load_policy does.", too_fine,
        )  # fmt: skip
    greedy = "greedy" if served.samples else "serving_default"
    if served.samples and (litert or onnx):
        log.warning(
            "This policy scores higher when it samples its actions, and LiteRT and ONNX get its "
            "greedy form. Have the client draw from its other outputs."
        )
    about = {"format_version": FORMAT_VERSION, **about, "spaces": dataclasses.asdict(served.spaces)}
    root = tf.Module()
    root.weights = _variables(signatures.values())
    with files.atomically(path) as draft:
        tf.saved_model.save(root, str(draft), signatures)
        (draft / ABOUT).parent.mkdir()
        (draft / ABOUT).write_text(files.as_json(about))
        if litert:
            (draft / LITERT).write_bytes(_to_litert(str(draft), greedy))
        if onnx:
            exact = signatures.get(twin_name("float64", greedy)) if too_fine else None
            model = onnx_model.convert(exact or signatures[greedy], served.spaces)
            (draft / ONNX).write_bytes(model)


def _variables(functions: Iterable[Any]) -> list[Any]:
    """Lists the variables in order of first use, as `function.variables` has no fixed order."""
    found: dict[int, Any] = {}
    for function in functions:
        by_handle = {id(variable.handle): variable for variable in function.variables}
        found |= {id(x): by_handle[id(x)] for x in function.captured_inputs if id(x) in by_handle}
    return list(found.values())


def _to_litert(folder: str, signature: str) -> bytes:
    try:
        with silenced():
            return tf.lite.TFLiteConverter.from_saved_model(folder, [signature]).convert()
    except Exception as error:  # The converter's own error class is not public.
        cause = next((line for line in str(error).splitlines() if "error" in line), str(error))
        raise UsageError(
            f"LiteRT cannot run this policy ({cause[:300]}). Export without --litert."
        ) from None
