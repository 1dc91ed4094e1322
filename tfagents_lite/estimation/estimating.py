"""Off-policy evaluation of a run: picks the logs that it has not seen, and the estimator."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tfagents_lite.core.errors import UsageError, log
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.core.types import Array
from tfagents_lite.datasets.dataset import Dataset, read
from tfagents_lite.datasets.supply import reads_one_step
from tfagents_lite.engine.algorithm import Algorithm
from tfagents_lite.engine.estimates import Estimate, EstimateOptions
from tfagents_lite.engine.job import Job
from tfagents_lite.estimation import doubly_robust, fitted_q, support
from tfagents_lite.estimation.actions import check_known, served_actions
from tfagents_lite.serving.signatures import ServingPolicy
from tfagents_lite.settings import objects


def wanted(env: Any, keywords: Mapping[str, Any], own_env: str) -> bool:
    """Whether to evaluate from logs: either a dataset is given, or there is no env to play."""
    given = keywords.get("dataset")
    if given is None or (isinstance(given, str) and not given):
        return env is None and not own_env
    if env is not None:
        raise UsageError("Give an env to play, or a dataset to estimate from, and not both.")
    return True


def parse(keywords: Mapping[str, Any]) -> tuple[EstimateOptions, Any]:
    """Returns the estimate's options, and the `dataset` argument as a path or an object."""
    plain, things = objects.split(keywords)
    for name in sorted(plain.keys() - EstimateOptions.__dataclass_fields__.keys()):
        raise UsageError(f"An estimate from logs plays no env. Drop --{name}, or give an --env.")
    asked = EstimateOptions.from_keywords(plain)
    return asked, things.get("dataset", asked.dataset)


def unseen(data: Dataset, run: Mapping[str, Any]) -> Dataset:
    """Returns the held-out split if the run trained on this dataset, and otherwise all of it."""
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
    source: Any, asked: EstimateOptions, run: Mapping[str, Any], spaces: Spaces, is_bandit: bool
) -> Dataset:
    if isinstance(source, str) and (source := source or run["dataset"]).startswith("<"):
        raise UsageError(f"This run's dataset was {source}, in Python. Pass it again as dataset=.")
    if spaces.players or spaces.seats:
        raise UsageError("Only a single player's return can be estimated from logs.")
    columns = run.get("columns") if asked.columns is None else asked.columns
    actions, one_step = spaces.actions, reads_one_step(is_bandit, columns)
    if not (spaces.inferred and actions.kind == "Box") or getattr(source, "spaces", None) == spaces:
        return unseen(read(source, columns, spaces, trust=asked.trust, one_step=one_step), run)
    # The run's action bounds were inferred from its own logs, and these logs may exceed them.
    free = replace(actions, low=(None,) * actions.width, high=(None,) * actions.width)
    data = read(
        source, columns, replace(spaces, actions=free), trust=asked.trust, one_step=one_step
    )
    return unseen(_widened(replace(data, spaces=spaces), data.stream.action), run)


def _widened(data: Dataset, taken: Array) -> Dataset:
    """Widens a Box action space to include `taken`, which would otherwise be clipped to it."""
    if (actions := data.spaces.actions).kind != "Box" or not actions.bounded:
        return data
    rows = np.vstack([taken.reshape(-1, actions.width), np.array([actions.low, actions.high])])
    wider = replace(actions, low=tuple(rows.min(0).tolist()), high=tuple(rows.max(0).tolist()))
    return replace(data, spaces=replace(data.spaces, actions=wider))


def _deviation(data: Dataset, chosen: Array) -> float:
    actions, rows = data.spaces.actions, np.flatnonzero(~data.stream.last)
    if actions.kind == "Discrete":
        return float(np.mean(chosen[rows] != data.stream.action[rows + 1]))
    rows = rows[:: max(len(rows) // 50_000, 1)]
    ours, theirs = (
        actions.encode(actions.from_env(tf.constant(x)))
        for x in (chosen[rows], data.stream.action[rows + 1])
    )
    return float(np.abs(ours - theirs).mean() / 2)


def estimate(data: Dataset, chosen: Array, asked: EstimateOptions) -> Estimate:
    """Estimates a policy's gain. `chosen` holds its action at each logged step."""
    check_known(chosen, data)
    if not data.stream.reward.any():
        raise UsageError(f"Every reward in {data.name} is 0, so there is no return to estimate.")
    data, figures = _widened(data, chosen), dict[str, Any]()
    if data.is_one_step and data.spaces.actions.kind == "Discrete":
        supported, figures = doubly_robust.estimate(data, chosen, asked)
    else:
        supported = support.of_episodes(data, chosen, asked.gamma, asked.updates, asked.seed)
        figures = {} if supported.cause else fitted_q.estimate(data, chosen, asked)
    return Estimate.of(data, supported, _deviation(data, chosen), asked.gamma, **figures)


def of_live(job: Job, algorithm: Algorithm, keywords: Mapping[str, Any]) -> Estimate:
    """Estimates the return of a live agent's weights, by default from its dataset in memory."""
    asked, source = parse(keywords)
    if job.supply and isinstance(source, str) and not source and asked.columns is None:
        source = job.supply.whole(job.config, job.spaces)  # type: ignore[arg-type]
    data = dataset_for(source, asked, vars(job.config), job.spaces, job.config.one_step)
    served = ServingPolicy(algorithm)
    serve = served.concrete("sample" if asked.explore else "serving_default")
    return estimate(data, served_actions(serve, served.state_size, data, asked), asked)
