"""Evaluates a run's policy on logs: finds the episodes that it has not seen, and fits Q to them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tfagents_lite.core.errors import UsageError, log
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.core.types import Array
from tfagents_lite.datasets.dataset import Dataset, read
from tfagents_lite.engine import estimates
from tfagents_lite.engine.algorithm import Algorithm
from tfagents_lite.engine.estimates import Estimate, EstimateOptions
from tfagents_lite.engine.job import Job
from tfagents_lite.serving.signatures import ServingPolicy
from tfagents_lite.settings import objects


def wanted(env: Any, keywords: Mapping[str, Any], own_env: str) -> bool:
    """Whether an evaluation is to be from logs: it is given some, or there is no env to play."""
    given = keywords.get("dataset")
    if given is None or (isinstance(given, str) and not given):
        return env is None and not own_env
    if env is not None:
        raise UsageError("Give an env to play, or a dataset to estimate from, and not both.")
    return True


def parse(keywords: Mapping[str, Any]) -> tuple[EstimateOptions, Any]:
    """The options, and what `dataset` stands for."""
    plain, things = objects.split(keywords)
    for name in sorted(plain.keys() - EstimateOptions.__dataclass_fields__.keys()):
        raise UsageError(f"An estimate from logs plays no env. Drop --{name}, or give an --env.")
    asked = EstimateOptions.from_keywords(plain)
    return asked, things.get("dataset", asked.dataset)


def unseen(data: Dataset, run: Mapping[str, Any]) -> Dataset:
    """What a run with these settings has held out, if it is its own dataset, and else all."""
    if data.fingerprint != run.get("fingerprint"):
        if run.get("fingerprint"):
            log.warning(
                "All of %s is used. It should hold no episode that the run trained on.", data.name
            )
        return data
    if (held_out := data.split(run["validation_split"])[1]).steps:
        return held_out
    log.warning("The run trained on all of %s, so the estimate flatters it.", data.name)
    return data


def dataset_for(
    source: Any, asked: EstimateOptions, run: Mapping[str, Any], spaces: Spaces
) -> Dataset:
    if isinstance(source, str) and (source := source or run["dataset"]).startswith("<"):
        raise UsageError(f"This run's dataset was {source}, in Python. Pass it again as dataset=.")
    if spaces.players or spaces.seats:
        raise UsageError("Only a single player's return can be estimated from logs.")
    columns = run.get("columns") if asked.columns is None else asked.columns
    actions = spaces.actions
    if not (spaces.inferred and actions.kind == "Box") or getattr(source, "spaces", None) == spaces:
        return unseen(read(source, columns, spaces, trust=asked.trust), run)
    # Its bounds are only what its own logs spanned, and these may go further.
    free = replace(actions, low=(None,) * actions.width, high=(None,) * actions.width)
    data = read(source, columns, replace(spaces, actions=free), trust=asked.trust)
    return unseen(_widened(replace(data, spaces=spaces), data.stream.action), run)


def _widened(data: Dataset, taken: Array) -> Dataset:
    """With a Box of actions that holds these too. A network would read them as its bounds."""
    if (actions := data.spaces.actions).kind != "Box" or not actions.bounded:
        return data
    rows = np.vstack([taken.reshape(-1, actions.width), np.array([actions.low, actions.high])])
    wider = replace(actions, low=tuple(rows.min(0).tolist()), high=tuple(rows.max(0).tolist()))
    return replace(data, spaces=replace(data.spaces, actions=wider))


def estimate(data: Dataset, chosen: Array, asked: EstimateOptions) -> Estimate:
    """`chosen` has the policy's action at each of the stream's steps."""
    from tfagents_lite.agents import fitted_q

    estimates.check_known(chosen, data)
    return fitted_q.estimate(_widened(data, chosen), chosen, asked)


def of_live(job: Job, algorithm: Algorithm, keywords: Mapping[str, Any]) -> Estimate:
    """For the weights that it has now, and by default from the dataset that it has in memory."""
    asked, source = parse(keywords)
    if job.supply and isinstance(source, str) and not source:
        source = job.supply.whole(job.config, job.spaces)  # type: ignore[arg-type]
    data, served = (
        dataset_for(source, asked, vars(job.config), job.spaces),
        ServingPolicy(algorithm),
    )
    serve = served.concrete("sample" if asked.explore else "serving_default")
    return estimate(data, estimates.served_actions(serve, served.state_size, data, asked), asked)
