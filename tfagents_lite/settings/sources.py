"""The envs that a job trains and is evaluated on."""

from __future__ import annotations

from typing import Any

from tfagents_lite.core.config import Config
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.run_config import EnvConfig, RunConfig
from tfagents_lite.core.sets import bounded_like
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.envs import instances
from tfagents_lite.envs.source import EnvSource
from tfagents_lite.settings.checks import check_spaces


def env_config(config: EnvConfig, **changes: Any) -> EnvConfig:
    """Returns the env's options from `config`, with those `changes` that are not None."""
    changes = {name: value for name, value in changes.items() if value is not None}
    return EnvConfig.from_values(vars(config) | changes)


def another(
    config: EnvConfig, spaces: Spaces, run: str, env: Any = None, **changes: Any
) -> EnvSource:
    """Returns a source for a run's env, or for `env` instead, which must have the run's spaces."""
    reviewed = isinstance(config, RunConfig) and config.is_reviewed
    if instances.is_made(env) or env:
        config = EnvConfig.from_values(vars(config) | instances.replaced(config, env))
    if not config.env:
        raise UsageError(f"There is no env to play, since {run} learned from logs. Give an --env.")
    source = instances.source_for(env_config(config, **changes), env)
    check_spaces(bounded_like(spaces, source.spaces), source, run)
    source.compiled &= not reviewed
    return source


def for_evaluation(config: Config, source: EnvSource, env: Any = None) -> EnvSource | None:
    """Returns the source of the envs for evaluation during training, or None if there are none.

    `env` is the object, if any, that `config.eval_env` stands for. An env instance that is being
    trained on is never used for evaluation.
    """
    if not config.eval_episodes:
        return None
    if env is None and config.eval_env.startswith("<"):
        raise UsageError(
            f"This run was evaluated on {config.eval_env}. Pass it again as eval_env=."
        )
    if config.offline and config.env and not config.eval_env:
        if config.eval_env_kwargs is None:  # Nothing trains on it, so an instance will do.
            return source
    elif (
        instances.is_instance(env)
        and source.instance is not None
        and env.unwrapped is source.instance.unwrapped
    ):
        raise UsageError("eval_env is the env that is being trained on. Make a second one.")
    if not config.eval_env and config.eval_env_kwargs is None:
        if source.lent and config.stop_at_return is not None:
            raise UsageError(
                "stop_at_return needs evaluation, and an instance needs an eval_env for that."
            )
        return None if source.lent else source
    if not config.eval_env and source.lent:
        raise UsageError("eval_env_kwargs cannot change an instance. Give eval_env.")
    env = env if env is not None else config.eval_env or source.maker
    return another(config, source.spaces, "this agent", env, env_kwargs=config.eval_env_kwargs)
