"""Evaluates a run's policy, or a plain function."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, overload

from tfagents_lite.agents.base import Agent
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.options import option, options
from tfagents_lite.core.run_config import RunConfig
from tfagents_lite.core.types import Location
from tfagents_lite.datasets.dataset import read
from tfagents_lite.engine.estimates import Estimate, EstimateOptions
from tfagents_lite.engine.evaluation import Evaluation
from tfagents_lite.envs import instances
from tfagents_lite.envs.source import EnvSource
from tfagents_lite.estimation import estimating
from tfagents_lite.estimation.actions import function_actions, served_actions
from tfagents_lite.evaluation.playing import PlayOptions, Served, play
from tfagents_lite.saving.folder import run_folder
from tfagents_lite.serving import loading
from tfagents_lite.serving.signatures import ServingPolicy, self_seeded
from tfagents_lite.settings import objects, registry, sources
from tfagents_lite.settings.resolving import stored_env, stored_job

Evaluated = Location | Callable[..., Any] | Agent


# fmt: off
@options
class EvaluateOptions(PlayOptions, EstimateOptions):
    """Plays a run's policy, or estimates its return from logs, and prints a 95% interval."""

    logdir: str = option("", "The run folder.")
    checkpoint: str = option(
        "auto", "Which weights. auto: the newest export, or else the weights that it would have.",
        choices=("auto", "best", "latest"))
# fmt: on


def source_for_function(env: Any, **changes: Any) -> tuple[EnvSource, int]:
    """Returns the source of a function's env, and the episode cap if it has no time limit."""
    if env is None:
        raise UsageError("A function needs an env to play: pass env=.")
    config = RunConfig.from_values({"env": instances.label(env)})
    return instances.source_for(sources.env_config(config, **changes), env), config.eval_max_steps


@overload
def evaluate(logdir: Evaluated, *, dataset: Any, **options: Any) -> Estimate: ...


@overload
def evaluate(logdir: Evaluated, env: Any = None, **options: Any) -> Evaluation: ...


def evaluate(
    logdir: Evaluated,
    env: Any = None,
    *,
    network: Any = None,
    custom_objects: Mapping[str, Any] | None = None,
    **options: Any,
) -> Any:
    """Plays whole episodes. With the same `env` and `seed`, every policy gets the same ones.

    A compiled env is the exception: it draws other episodes for a run that has a baseline or a
    limit. `baseline=` always compares two policies on the same episodes.

    With `dataset`, or for a run that has no env, it estimates the return from logs instead.

    Args:
        logdir: A run folder; an agent; or a function from an observation to an action, such as a
            heuristic. A function also gets `reward` and `info` if it has parameters of those names.
        env: An id, a class or function that makes an env, or an instance. Default: the run's own.
        network: The run's network function or model, if the run could not store it. It is needed
            to load a checkpoint.
        custom_objects: As for `load`.
        **options: The flags of the `evaluate` command. `baseline` and `opponent` may also be a
            function or an agent, and `dataset` anything that `datasets.load` takes or gives.

    Returns:
        The episodes' returns and lengths, with their means; or from logs, an `Estimate`.

    Example:
        >>> trained = tl.evaluate(run, episodes=5)
        >>> heuristic = tl.evaluate(lambda x: int(x[2] + x[3] > 0), "CartPole-v1", baseline=run)
        >>> heuristic.gain > 0
        True
    """
    if isinstance(logdir, Agent):
        return logdir.evaluate(env, **options)
    if callable(logdir):
        return _evaluate_function(logdir, env, options)
    folder, plain, things = run_folder(logdir), *objects.split(options)
    asked, stored = EvaluateOptions.from_keywords(plain), folder.read_config()
    spaces = folder.read_spaces()
    if (agent := stored["agent"]) in registry.BUILT_IN and not registry.find(agent).has_policy:
        raise UsageError(
            f"{agent} has no policy to evaluate. TensorBoard shows its held-out error."
        )

    def policy() -> tuple[loading.Signature, int]:
        if asked.checkpoint == "auto" and not spaces.players and (path := folder.newest_export()):
            return loading.load_acting(path, asked.explore, asked.seed)[::2]
        job = stored_job(folder, network, custom_objects, asked.trust)
        saved = folder.weights(asked.checkpoint)
        serve = ServingPolicy(job.policy_from(saved.tensors))
        return self_seeded(serve, asked.seed) if saved.state.get(
            "samples"
        ) else serve, serve.state_size

    if estimating.wanted(env, options, stored["env"]):
        own, logs = estimating.parse({k: v for k, v in options.items() if k != "checkpoint"})
        data = estimating.dataset_for(
            logs, own, stored, spaces, is_bandit="thompson_scale" in stored
        )
        serve, state_size = policy()
        return estimating.estimate(data, served_actions(serve, state_size, data, own), own)
    if stray := sorted(plain.keys() & {"columns", "gamma", "updates"}):
        raise UsageError(f"--{stray[0]} is for an estimate from logs. Give --dataset, or drop it.")
    config = stored_env(folder, env, asked.trust)
    source = sources.another(config, spaces, f"the run in {folder.path}", env, **asked.env_changes)
    return play(Served(*policy()), source, asked, config.eval_max_steps, things, "", config.limits)


def _evaluate_function(function: Callable[..., Any], env: Any, options: Mapping[str, Any]) -> Any:
    if options.get("explore"):
        raise UsageError("A function explores as it sees fit. Drop explore.")
    if estimating.wanted(env, options, "needed"):
        asked, logs = estimating.parse(options)
        data = read(logs, asked.columns, trust=asked.trust, one_step=None)
        data.warn_if_rows_look_separate('Give "one_step": true in columns.')
        return estimating.estimate(data, function_actions(function, data), asked)
    plain, things = objects.split({k: x for k, x in options.items() if k != "trust"})
    played = PlayOptions.from_keywords(plain)
    source, cap = source_for_function(env, **played.env_changes)
    return play(function, source, played, cap, things)
