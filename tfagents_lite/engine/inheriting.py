"""Starts a policy from the weights of another run, which `init_from` names."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from tfagents_lite.core.errors import UsageError, log
from tfagents_lite.core.sets import bounded_like
from tfagents_lite.core.text import abridged
from tfagents_lite.core.types import Array
from tfagents_lite.engine.job import Job
from tfagents_lite.engine.parts import Parts
from tfagents_lite.saving import checkpoint
from tfagents_lite.saving.folder import RunFolder


def fitted(job: Job, parts: Parts, weights: Mapping[str, Array]) -> Mapping[str, Array]:
    """Returns the other run's `weights`, extended if this env has more inputs or actions."""
    from tfagents_lite.networks import growing

    if not job.config.init_from:
        return weights
    before = bounded_like(RunFolder(job.config.init_from, "init_from").read_spaces(), job.spaces)
    added = growing.additions(before, job.spaces)
    if added and before.actions != job.spaces.actions and vars(job.config).get("distribution"):
        raise UsageError("--init_from cannot add actions to a policy with another --distribution.")
    if not added or (parts.torsos and before.fields != job.spaces.fields):
        return weights
    windows = [
        {f.name: f.shape for f in x.fields if len(f.shape) == 2} for x in (before, job.spaces)
    ]
    if job.config.torso == "conv1d" and windows[0].items() - windows[1].items():
        raise UsageError(
            f"--init_from: that run convolves windows of the shapes {windows[0]}, and this env has "
            f"{windows[1]}. Keep their shapes, or start without --init_from."
        )
    earlier = dataclasses.replace(job, spaces=before, keras_objects=job.keras_objects.for_policy())
    earlier.build_policy(theirs := earlier.parts())
    start_from(theirs, weights)
    log.warning(
        "--init_from: %s start%s afresh. An array that has grown is taken to have its new entries "
        "at the end.", abridged(added), "s" if len(added) == 1 else "",
    )  # fmt: skip
    old, new = (growing.BuiltPolicy(x.spaces, x.layers, x.store.weights) for x in (theirs, parts))
    return growing.grown_weights(old, new)


def start_from(parts: Parts, weights: Mapping[str, Array]) -> None:
    """Assigns another run's weights to the policy that has been built from `parts`.

    That run may have extra networks, such as targets, but no extra weights in a network that both
    runs have.
    """
    variables = parts.store.weights
    owners = {"inputs", "rewards", *(name.split("/")[1] for name in variables)}
    for name in sorted(weights.keys() - variables.keys()):
        if name.startswith("weights/") and name.split("/")[1] in owners:
            raise checkpoint.OtherNetwork(
                f"The saved weights are for another network: they also have {name}. Use the same "
                "network and normalization options."
            )
    if not any(name.startswith("weights/critic/") for name in weights):  # BC has no critic.
        variables = {k: v for k, v in variables.items() if not k.startswith("weights/critic/")}
    checkpoint.assign(variables, weights)
    for layer in parts.layers:
        getattr(layer, "forget_unvaried_inputs", lambda: None)()
