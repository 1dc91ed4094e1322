"""Writes a run's policy as a SavedModel, and as a LiteRT model if asked."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import silenced, tf
from tfagents_lite.core.types import Array
from tfagents_lite.engine.job import Job, keeping_global_randomness
from tfagents_lite.saving import checkpoint, files
from tfagents_lite.saving.folder import FORMAT_VERSION, RunFolder
from tfagents_lite.serving.signatures import Served

ABOUT = "assets.extra/tfagents_lite.json"
LITERT = "policy.tflite"


@keeping_global_randomness()
def rebuild(job: Job, tensors: Mapping[str, Array]) -> Served:
    """A float32 policy on one device, with no optimizer or replay."""
    job = dataclasses.replace(job, config=dataclasses.replace(job.config, precision="float32"))
    context = job.context()
    policy = job.make_policy(context)
    checkpoint.assign(context.policy_variables(), tensors)
    return Served(policy, context)


def write(job: Job, folder: RunFolder, which: str, parent: Path, litert: bool = False) -> Path:
    """Exports a checkpoint into the next numbered folder of `parent`: the one Serving loads.

    Independent players each get theirs in `parent/PLAYER`, and then `parent` is returned.
    """
    contents = folder.weights(which)
    about = {"format_version": FORMAT_VERSION, "agent": job.agent, "env": job.config.env}
    about["step"] = contents.state["step"]
    paths = []
    for name, served in rebuild(job, contents.tensors).by_player().items():
        paths.append(parent / name / str(max(files.numbered(parent / name), default=0) + 1))
        _save(served, about, paths[-1], litert)
    return paths[0] if paths[0].parent == parent else parent


def _save(served: Served, about: Mapping[str, Any], path: Path, litert: bool) -> None:
    signatures = {name: served.concrete(name) for name in served.signatures()}
    root = tf.Module()
    root.weights = list({id(v): v for f in signatures.values() for v in f.variables}.values())
    with files.atomically(path) as draft:
        tf.saved_model.save(root, str(draft), signatures)
        (draft / ABOUT).parent.mkdir()
        (draft / ABOUT).write_text(
            files.as_json({**about, "spaces": dataclasses.asdict(served.spaces)})
        )
        if litert:
            (draft / LITERT).write_bytes(_to_litert(draft))


def _to_litert(saved_model: Path) -> bytes:
    try:
        with silenced():
            converter = tf.lite.TFLiteConverter.from_saved_model(
                str(saved_model), ["serving_default"]
            )
            return converter.convert()
    except Exception as error:  # The converter's own error class is not public.
        cause = next((line for line in str(error).splitlines() if "error" in line), str(error))
        raise UsageError(
            f"LiteRT cannot run this policy ({cause[:300]}). Export without --litert."
        ) from None
