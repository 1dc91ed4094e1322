"""Evaluates a run's policy, or a plain function."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from tfagents_lite.agents.base import Agent
from tfagents_lite.core.config import RunConfig
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.options import option, options
from tfagents_lite.core.types import Location
from tfagents_lite.engine.evaluation import Evaluation
from tfagents_lite.engine.playing import PlayOptions, play, play_function
from tfagents_lite.envs import instances
from tfagents_lite.envs.source import EnvSource
from tfagents_lite.saving.folder import run_folder
from tfagents_lite.serving import loading
from tfagents_lite.serving.signatures import ServingPolicy
from tfagents_lite.settings import objects, registry, sources
from tfagents_lite.settings.resolving import stored_env, stored_job


# fmt: off
@options
class EvaluateOptions(PlayOptions):
    """Plays a run's policy, and prints its mean return with a 95% interval."""

    logdir: str = option("", "The run folder.")
    checkpoint: str = option(
        "auto", "Which weights. auto: the newest export, or else the best or latest checkpoint.",
        choices=("auto", "best", "latest"))
# fmt: on


def source_for_function(env: Any, **changes: Any) -> tuple[EnvSource, int]:
    """With the steps at which its episodes are cut, if it has no time limit."""
    if env is None:
        raise UsageError("A function needs an env to play: pass env=.")
    config = RunConfig.from_values({"env": instances.label(env)})
    return instances.source_for(sources.env_config(config, **changes), env), config.eval_max_steps


def evaluate(
    logdir: Location | Callable[..., Any] | Agent,
    env: Any = None,
    *,
    network: Any = None,
    custom_objects: Mapping[str, Any] | None = None,
    **options: Any,
) -> Evaluation:
    """Plays whole episodes. With the same `env` and `seed`, every policy gets the same ones.

    Args:
        logdir: A run folder; an agent; or a function from an observation to an action, such as a
            heuristic. A function also gets `reward` and `info` if it has parameters of those names.
        env: An id, a class or function that makes an env, or an instance. Default: the run's own.
        network: The run's function or model again, for a checkpoint, if it could not be stored.
        custom_objects: As for `load`.
        **options: The flags of the `evaluate` command. `opponent` may also be a function or an
            agent.

    Returns:
        The episodes' returns and lengths, with their means.

    Example:
        >>> trained = tl.evaluate(run, episodes=5)
        >>> heuristic = tl.evaluate(lambda x: int(x[2] + x[3] > 0), "CartPole-v1", episodes=5)
        >>> heuristic.mean_return > 100
        True
    """
    if isinstance(logdir, Agent):
        return logdir.evaluate(env, **options)
    if callable(logdir):
        played = PlayOptions.from_keywords(options)
        if played.explore:
            raise UsageError("A function explores as it sees fit. Drop explore.")
        source, cap = source_for_function(env, **played.env_changes)
        return play_function(logdir, source, played, cap)
    plain, things = objects.split(options)
    asked, folder = EvaluateOptions.from_keywords(plain), run_folder(logdir)
    config, spaces = stored_env(folder)
    if (agent := folder.read_config()["agent"]) in registry.BUILT_IN and not registry.find(
        agent
    ).has_policy:
        raise UsageError(
            f"{agent} has no policy to evaluate. TensorBoard shows its held-out error."
        )
    source = sources.another(config, spaces, f"the run in {folder.path}", env, **asked.env_changes)
    if asked.checkpoint == "auto" and not spaces.players and (path := folder.newest_export()):
        model, _, state_size = loading.load_acting(path)
        serve = model.signatures["sample" if asked.explore else "serving_default"]
    else:
        job = stored_job(folder, network, custom_objects)
        serve = ServingPolicy(job.policy_from(folder.weights(asked.checkpoint).tensors))
        state_size = serve.state_size
    return play(serve, state_size, source, asked, config.eval_max_steps, things.get("opponent"))
