"""Writes a run's policy as a SavedModel, and as a LiteRT model if asked."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path

from tfagents_lite.errors import UsageError
from tfagents_lite.lazy import silenced, tf
from tfagents_lite.runtime import checkpoint, files
from tfagents_lite.runtime.folder import FORMAT_VERSION, RunFolder
from tfagents_lite.runtime.job import Job, keeping_global_randomness
from tfagents_lite.runtime.serving import Served
from tfagents_lite.types import Array

ABOUT = "assets.extra/tfagents_lite.json"
LITERT = "policy.tflite"


@keeping_global_randomness()
def rebuild(job: Job, tensors: Mapping[str, Array]) -> Served:
    """A float32 policy on one device, with no optimizer or replay."""
    job = dataclasses.replace(job, config=dataclasses.replace(job.config, precision="float32"))
    context = job.context()
    policy = job.module.Policy(job.config, context)
    checkpoint.assign(context.variables, tensors)
    return Served(policy, context)


def write(job: Job, folder: RunFolder, which: str, parent: Path, litert: bool = False) -> Path:
    """Exports a checkpoint into the next numbered folder of `parent`: the one Serving loads."""
    contents = folder.weights(which)
    served = rebuild(job, contents.tensors)
    signatures = {"serving_default": served.concrete(), "sample": served.concrete(sampling=True)}
    root = tf.Module()
    root.weights = list({id(v): v for f in signatures.values() for v in f.variables}.values())
    path = parent / str(max(files.numbered(parent), default=0) + 1)
    with files.atomically(path) as draft:
        tf.saved_model.save(root, str(draft), signatures)
        about = {"format_version": FORMAT_VERSION, "agent": job.agent, "env": job.config.env}
        about |= {"step": contents.state["step"], "spaces": dataclasses.asdict(job.spaces)}
        (draft / ABOUT).parent.mkdir()
        (draft / ABOUT).write_text(json.dumps(about, indent=2))
        if litert:
            (draft / LITERT).write_bytes(_to_litert(draft))
    return path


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
