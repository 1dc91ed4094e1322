"""Sets up threads, devices and runners, and writes the lines that open and close a run."""

from __future__ import annotations

import dataclasses
from typing import Any

from tfagents_lite.core import process
from tfagents_lite.core.config import Config
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.distribute import strategies
from tfagents_lite.distribute.replicas import Replicas
from tfagents_lite.engine import devices
from tfagents_lite.engine.algorithm import Algorithm
from tfagents_lite.engine.evaluation import Evaluation
from tfagents_lite.engine.imitation import cloning_steps
from tfagents_lite.engine.job import Job
from tfagents_lite.envs.source import EnvSource
from tfagents_lite.evaluation import review
from tfagents_lite.runners.group import RunnerGroup
from tfagents_lite.saving import checkpoint
from tfagents_lite.saving.folder import RunFolder
from tfagents_lite.trainer.evaluation_budget import describe_cost
from tfagents_lite.trainer.validation import holds_out


def prepare(job: Job) -> tuple[Job, Replicas]:
    """Sets up threads, device and strategy. The returned job has the settings in force."""
    device = devices.choose(job).device
    chains = max(strategies.local_devices(job.config, device), job.config.actor_count)
    threads = process.use_threads(job.config.threads, chains)
    if job.config.deterministic:
        tf.config.experimental.enable_op_determinism()
    config = dataclasses.replace(job.config, threads=threads)
    replicas = strategies.make_replicas(config, device)
    return dataclasses.replace(job, config=strategies.agreed(config, replicas)), replicas


def opening_lines(job: Job, source: EnvSource) -> str:
    """Says how the env is read, where the run trains, and what evaluation will cost."""
    config, lines = job.config, [job.reading(source), str(devices.choose(job))]
    if config.imitates and config.clones_baseline:
        horizon = f"about {1 / (1 - config.gamma):.0f} steps" if config.gamma < 1 else "to the end"
        lines.append(
            f"The policy is cloned from the baseline over the first "
            f"{cloning_steps(config.total_steps):,} steps. With --gamma={config.gamma} it looks "
            f"{horizon} ahead; raise that if an action's effects come later."
        )
    elif config.imitates:
        lines.append("The planner's actions are held near the baseline's at first, and then freed.")
    spare = not source.lent or (config.offline and config.env)
    if config.eval_episodes and (config.eval_env or spare):
        lines.append(describe_cost(config, source))
    return "\n".join(lines)


def build_runners(
    job: Job, replicas: Replicas, weights: Any, instance: Algorithm | None
) -> RunnerGroup:
    try:
        return RunnerGroup(job, replicas, weights, instance)
    except checkpoint.OtherNetwork as error:
        origin = job.config.init_from
        if origin and (agent := RunFolder(origin).read_config()["agent"]) != job.agent:
            raise UsageError(
                f"--init_from={origin} is a run of {agent}, whose networks are not those of "
                f"{job.agent}. Start from a run of {job.agent}."
            ) from error
        raise


def closing_lines(config: Config, result: Evaluation | None) -> str:
    """Says whether the policy beat the run's baseline and kept its limits."""
    if result is None and config.offline:
        return (
            "The policy was not played in an env, so its gain and its cost are not measured. "
            "limit/NAME/estimate in TensorBoard is the cost that its model expects."
        )
    if result is None:
        return (
            "The policy was not evaluated, so nothing is known of its gain or its cost. Call "
            "evaluate, or train with eval_episodes above 0 and, for an env instance, an eval_env."
        )
    return "\n  ".join([review.heading(result, holds_out(config)), *result.verdicts()])
