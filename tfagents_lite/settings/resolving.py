"""Resolves options: defaults, then a preset or a run's saved settings, then what the user gave."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tfagents_lite.core import arguments
from tfagents_lite.core.arguments import Arguments
from tfagents_lite.core.config import FUNCTION_OPTIONS, Config, named_functions
from tfagents_lite.core.errors import UsageError, log
from tfagents_lite.core.imports import is_renamed
from tfagents_lite.core.options import Label, offered, parsed
from tfagents_lite.core.run_config import EnvConfig, RunConfig
from tfagents_lite.core.sets import bounded_like
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.core.types import Array
from tfagents_lite.engine.algorithm import Algorithm
from tfagents_lite.engine.job import Job
from tfagents_lite.envs import goals, instances
from tfagents_lite.envs.source import EnvSource
from tfagents_lite.evaluation import baselines, opponents
from tfagents_lite.networks import declared
from tfagents_lite.saving import checkpoint
from tfagents_lite.saving.folder import BOOKKEEPING, RunFolder
from tfagents_lite.saving.keras_objects import KerasObjects, serialized
from tfagents_lite.settings import init_from, objects, offline, registry
from tfagents_lite.settings.checks import check_actions, check_spaces, completed, with_num_envs
from tfagents_lite.settings.naming import PER_LAUNCH, default_logdir, differing
from tfagents_lite.settings.presets import (
    follows_baseline,
    for_baseline,
    for_trained_policy,
    overridden,
    preset,
)

_NEW_RUN_HINT = "Use another --logdir; --init_from starts it from this run's weights."


class Resolved(NamedTuple):
    job: Job
    source: EnvSource | None  # None for a run that is loaded without an env.
    eval_env: Any  # The object, if any, that the option stands for.
    given: set[str]  # The options that the user set in this call.
    weights: dict[str, Array] | None  # The initial weights, from `init_from`.


class _Request:
    """The agent and the keywords of one call, parsed."""

    def __init__(self, agent: Any, keywords: Mapping[str, Any]) -> None:
        keywords = dict(keywords)
        self.custom_objects = keywords.pop("custom_objects", None)
        self.cls = registry.find(agent, self.custom_objects)
        self.agent = registry.name_for(self.cls)
        plain, self.objects = objects.split(keywords)
        self.asked = parsed(self.cls.Config, plain)  # The options that the user set.
        self.implied = objects.implied(plain, self.objects)  # By a Keras optimizer or schedule.
        self.supply = offline.supply_for(self.cls, self.objects)

    @property
    def given(self) -> dict[str, Any]:
        return self.implied | self.asked

    @functools.cached_property
    def copied(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The options and the Keras objects of what `--config` names, if it is given."""
        path = self.asked.get("config")
        return _read_copied(self.agent, self.cls, path) if path else ({}, {})

    def env_source(self, values: Mapping[str, Any], spaces: Spaces | None) -> EnvSource:
        """Inspects the env that `values` name. Without one, `spaces` or the dataset stands in."""
        whole: Any = self.cls.Config(**values)
        config = EnvConfig.from_values(vars(whole))
        if self.supply and not config.env:
            if not whole.offline:
                raise UsageError(f"Give {self.agent} an --env, or logs to learn from as --dataset.")
            return instances.NoEnv(config, spaces or self.supply.whole(whole, None).spaces)
        return instances.source_for(config, self.objects.get("env"))


class _Settings(NamedTuple):
    """A new or a resumed run's settings, before the checks that both get."""

    values: dict[str, Any]
    spaces: Spaces
    source: EnvSource | None
    keras_objects: dict[str, Any]  # Their stored configs.
    named: set[str]  # The options that the user has set, in this or an earlier launch.


def resolve(agent: Any, keywords: Mapping[str, Any], origin: RunFolder | None = None) -> Resolved:
    """Resolves an agent's keywords into a job, which has a run folder only if one is given.

    Args:
        keywords: The flags. Some may be Python objects, and `custom_objects` may be among them.
        origin: A run that is loaded. Its env may be replaced, or left out.
    """
    return _resolve(_Request(agent, keywords), origin)


def resolve_run(agent: Any, keywords: Mapping[str, Any]) -> Resolved:
    """Resolves options for a command, which always has a run folder and trains to `total_steps`."""
    request = _Request(agent, keywords)
    if not request.asked.get("logdir"):
        request.asked["logdir"] = _default_logdir(request)
    resolved = _resolve(request, None)
    # A later `fit` of this run keeps the budget and the periods, as if the user had given them.
    fixed = {"total_steps", "checkpoint_every", "log_every"}
    resolved.job.config = resolved.job.config.with_periods()
    return resolved._replace(given=resolved.given | fixed)


def _default_logdir(request: _Request) -> str:
    copied, theirs = request.copied
    given, things = copied | request.asked, request.objects
    own = {k: x["config"] for k, x in theirs.items() if k not in request.asked}
    own |= {k: serialized(things[k]) for k in things.keys() & {"optimizer", "learning_rate"}}
    return default_logdir(request.agent, request.cls.Config(**given), given, own)


def _resolve(request: _Request, origin: RunFolder | None) -> Resolved:
    name, cls, asked, things = request.agent, request.cls, request.asked, request.objects
    folder = origin or (RunFolder(asked["logdir"]) if asked.get("logdir") else None)
    if folder and (origin or folder.config.exists()):
        values, spaces, source, stored, named = _resumed_run(request, folder, bool(origin))
    else:
        values, spaces, source, stored, named = _new_run(request)
    check_actions(name, cls, spaces, cls.Config.is_offline(values))
    config = cls.Config(**values)
    supply = request.supply if config.offline else None
    if supply and not origin:
        config = offline.with_fingerprint(config, cls, supply, spaces)
    if source:
        source.refuse_adapting_wrapper()
        source.compiled &= not config.is_reviewed
        source.refuse_idle_cluster()
        if config.baseline and not origin:
            baselines.check(things.get("baseline") or config.baseline, spaces)
        if config.hindsight:
            goals.check(source)
        if source.size and not supply:
            config = with_num_envs(config, source.size, asked)
        if config.num_envs > 1 or (config.eval_episodes and not config.eval_env):
            source.refuse_repeats()
        if config.eval_episodes:
            opponents.find(things.get("opponent") or config.opponent, spaces)
    own = {k: x for k, x in things.items() if k in ("network", "optimizer", "learning_rate")}
    functions = {k: x for k, x in things.items() if k in FUNCTION_OPTIONS}
    users = KerasObjects(own | functions, stored, request.custom_objects)
    if config.anneal_learning_rate and {*own, *stored} & {"optimizer", "learning_rate"}:
        raise UsageError(
            "anneal_learning_rate does not work with a Keras optimizer or schedule. Use "
            "keras.optimizers.schedules.PolynomialDecay, which counts updates."
        )
    weights = None
    if config.init_from and not (folder and checkpoint.listed(folder.checkpoints, "step")):
        config, weights = init_from.initial_weights(config)
    config, opponent = completed(config, spaces, named), things.get("opponent")
    baseline = things.get("baseline")
    job = Job(name, cls, config, spaces, users, opponent, supply, tuple(sorted(named)), baseline)
    return Resolved(job, source, things.get("eval_env"), set(asked), weights)


def _new_run(request: _Request) -> _Settings:
    """Layers the preset, what `init_from`'s weights need, `--config` and the user's options."""
    name, cls, asked = request.agent, request.cls, request.asked
    copied, keras_objects = request.copied
    given = copied | request.given
    if asked.get("config"):
        _require_trust(_settings_folder(asked["config"]), given, request)
    start = RunFolder(given["init_from"], "init_from") if given.get("init_from") else None
    switches = (
        ["baseline"] if follows_baseline(given, start.read_config() if start else None) else []
    )
    logged = None  # The spaces of `start`, if it is an offline run.
    if start:
        given = init_from.inherited_options(name, cls, start, given) | given
        if start.read_config().get("dataset"):
            switches, logged = [*switches, "pretrained"], start.read_spaces()
    switches = [*filter(given.get, ("recurrent", "her")), *switches]
    if given.get("network"):  # The user's own model gets pictures at the size that it declares.
        given = {"image_size": declared.picture_side(request.objects.get("network"))} | given
    source = request.env_source(given, logged)
    values = preset(name, cls, given.get("preset", "auto"), source, switches)
    values = overridden(values, cls, given)
    if EnvConfig.from_values(vars(cls.Config(**values))) != source.config:
        source = request.env_source(values, logged)  # The preset changed how the env is wrapped.
    if logged:  # The offline run's weights are only valid for its own bounds.
        logged = bounded_like(logged, source.spaces)
        check_spaces(logged, source, f"the run in {given['init_from']}")
    spaces = init_from.with_readings(source.spaces, start.read_spaces()) if start else source.spaces
    if "baseline" in switches:
        values = values | for_baseline(cls.Config(**values), spaces) | given
    if asked.get("init_from"):
        trained = for_trained_policy(cls.Config(**values))
        values |= {k: x for k, x in trained.items() if k not in asked}
    return _Settings(values, spaces, source, keras_objects, set(asked))


def _resumed_run(request: _Request, folder: RunFolder, loading: bool) -> _Settings:
    """Applies the user's options to a run's saved ones. A loaded run may do without its env."""
    name, given = request.agent, request.given
    stored, keras_objects = folder.read_config(), folder.read_keras_objects()
    if not loading and stored["agent"] != name and not is_renamed(stored["agent"], name):
        raise UsageError(
            f"{folder.path} holds a run of {stored['agent']}, not {name}. {_NEW_RUN_HINT}"
        )
    saved = request.cls.Config.from_values(stored)
    if loading:
        saved = _for_loading(saved, given, request.objects.get("env", given.get("env")))
    values, spaces = _merged(folder, saved, given), folder.read_spaces()
    if request.cls.Config.is_offline(values) != saved.offline:
        origin = "logs" if saved.offline else "an env"
        raise UsageError(f"{folder.path} holds a run that learns from {origin}. {_NEW_RUN_HINT}")
    _require_trust(folder, values, request)
    named = {*request.asked, *stored.get("given", ())}
    # A resumed run keeps its own settings, so an edit to its `--config` would have no effect.
    if not loading and Path(given.get("config", "")).is_file():
        from_file = {k: x for k, x in request.copied[0].items() if k not in named}
        if edited := differing(stored, from_file):
            raise UsageError(
                f"{given['config']} has another {edited[0]} than the run in {folder.path}. Give "
                f"--{edited[0]} to change that run, or another --logdir to start a new one."
            )
    source = None
    if "env" in given or not (loading and saved.env):
        source = request.env_source(values, spaces)
        check_spaces(spaces, source, f"the run in {folder.path}")
    _drop_replaced_rate(keras_objects, saved, request.asked)
    return _Settings(values, spaces, source, keras_objects, named)


def stored_agent(
    folder: RunFolder, custom_objects: Mapping[str, Any] | None, trust: bool
) -> type[Algorithm]:
    """The class of a run's agent."""
    stored = folder.read_config()
    if registry.class_name(stored["agent"]) not in (custom_objects or {}):
        folder.require_trust(stored, ["agent"], trust)
    return registry.find(stored["agent"], custom_objects)


def stored_job(
    folder: RunFolder,
    network: Any = None,
    custom_objects: Mapping[str, Any] | None = None,
    trust: bool = False,
) -> Job:
    """The job of a run, from its folder alone."""
    stored, cls = folder.read_config(), stored_agent(folder, custom_objects, trust)
    folder.require_trust(stored, FUNCTION_OPTIONS, trust)
    if network is None:
        folder.require_trust(stored, ["network", "keras_objects"], trust)
    given = {} if network is None else {"network": network}
    users = KerasObjects(given, folder.read_keras_objects(), custom_objects)
    return Job(stored["agent"], cls, cls.Config.from_values(stored), folder.read_spaces(), users)


def stored_env(folder: RunFolder, env: Any, trust: bool) -> RunConfig:
    """Returns the config for making a run's env, without loading its agent class or network.

    Args:
        env: The env that the caller gives in place of the run's own, if any.
    """
    stored, replaced = folder.read_config(), instances.is_made(env) or env
    folder.require_trust(stored, ["wrappers"] if replaced else ["env", "wrappers"], trust)
    return RunConfig.from_values(stored)


def _require_trust(folder: RunFolder, values: Mapping[str, Any], request: _Request) -> None:
    """Requires trust for code named by settings that come from the file rather than the call."""
    given = request.given
    from_the_file = {name for name in values if given.get(name) != values[name]}
    if any(values.get(name) for name in from_the_file & {"env_kwargs", "eval_env_kwargs"}):
        from_the_file |= {"env", "eval_env"}  # Naming an env does not approve a file's arguments.
    if folder.read_keras_objects().keys() - request.objects.keys():
        from_the_file.add("keras_objects")
    stored = folder.read_config()  # Approval covers a name together with the file's arguments.
    used = [name for name in from_the_file if values.get(name) != ""]
    folder.require_trust(stored, used, given.get("trust", False))


def _settings_folder(path: str) -> RunFolder:
    """The folder of what `--config` names, which is a run or a file."""
    if (folder := RunFolder(path, "config")).path.is_file():
        name, folder = folder.path.name, RunFolder(folder.path.parent, "config")
        folder.config_name = name
    return folder


def _read_copied(
    agent: str, cls: type[Algorithm], path: str
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns another run's options, and the config of its Keras optimizer or schedule.

    A Keras model is not copied: it has weights, so the user must pass it again.
    """
    folder = _settings_folder(path)
    stored, objects = folder.read_config(), folder.read_keras_objects()
    if (theirs := stored["agent"]) != agent:
        raise UsageError(f"--config={path} is for {theirs}. Use {registry.command_for(theirs)}.")
    # If a run wrote the file, any option that it lacks is newer, and takes its default, not a
    # preset's value.
    if "spaces" in stored:
        defaults = vars(cls.Config())
        stored = {field.name: defaults[field.name] for field in offered(cls.Config)} | stored
    unused = {*cls.Config.unused, *PER_LAUNCH} - {"stop_at_return"}
    kept = {k: v for k, v in stored.items() if k not in unused | BOOKKEEPING}
    if "precision" not in stored.get("given", stored):  # It was chosen for that run's machine.
        kept.pop("precision", None)
    if "optimizer" in objects:
        kept["optimizer"] = Label(kept["optimizer"])
    return parsed(cls.Config, kept), {k: v for k, v in objects.items() if k != "network"}


def _for_loading(saved: Config, given: Mapping[str, Any], env: Any) -> Config:
    """Applies overrides to a loaded run's config. The run accepts any env with the same spaces, and
    any model with the same weight shapes."""
    changes = {} if env is None else instances.replaced(saved, env)
    functions = named_functions(vars(saved))
    free = ("network", *functions, *(() if env is None else EnvConfig.__dataclass_fields__))
    changes |= {name: given[name] for name in free if name in given}
    if instances.is_made(env) and not saved.eval_env:  # The kwargs were for the replaced env.
        changes["eval_env_kwargs"] = None
    if saved.eval_env.startswith("<"):
        changes |= {"eval_env": given.get("eval_env", ""), "eval_env_kwargs": None}
    if saved.baseline and given.get("baseline"):
        changes["baseline"] = given["baseline"]
    if saved.opponent.startswith("<"):
        changes["opponent"] = given.get("opponent", opponents.RANDOM)
    return dataclasses.replace(saved, **changes)


def _merged(folder: RunFolder, config: Config, given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the saved options with the `given` changes. Refuses to change a fixed option."""
    saved = vars(config)
    values = {name: value for name, value in saved.items() if name not in PER_LAUNCH}
    for name in given.keys() & values.keys():
        if _is_same_setting(name, values[name], given[name]):
            values[name] = given[name]
    changed = {k: v for k, v in given.items() if k in values and v != values[k]}
    if changed.get("precision") == "auto":  # A run keeps what was chosen for it.
        del changed["precision"]
    in_the_policy = (
        ["initial_log_deviation"] if saved.get("distribution") in ("beta", "mixture") else []
    )
    for field in dataclasses.fields(config):
        if field.name in changed and (field.metadata["fixed"] or field.name in in_the_policy):
            if changed.pop(field.name) in (None, "auto") and field.name != "preset":
                continue
            old, new = (json.dumps(side[field.name]) for side in (saved, given))
            raise UsageError(
                f"{folder.path} holds a run with --{field.name}={old}, not {new}. {_NEW_RUN_HINT}"
            )
    for name in changed.keys() - {"total_steps"}:
        log.warning("--%s changes from %s to %s.", name, saved[name], changed[name])
    if given.get("strategy", "single") != saved["strategy"]:
        log.warning("This run last trained with --strategy=%s.", saved["strategy"])
    return dict(given) | values | changed


def _is_same_setting(name: str, old: Any, new: Any) -> bool:
    """Whether a setting is the saved one, though given in another form or by a new name."""
    if isinstance(new, Arguments):
        return arguments.same(old, new)
    if name == "env" and old.count(":") == new.count(":") == 1:  # Its spaces are checked.
        old = f"{old.partition(':')[0]}:{new.partition(':')[2]}"
    code = "env", "eval_env", "wrappers", "network", "baseline", *FUNCTION_OPTIONS
    return name in code and is_renamed(old, new)


def _drop_replaced_rate(stored: dict[str, Any], saved: Config, asked: Mapping[str, Any]) -> None:
    """A new `learning_rate` takes the place of a stored schedule."""
    if asked.get("learning_rate", saved.learning_rate) != saved.learning_rate:
        stored.pop("learning_rate", None)
        optimizer = stored.get("optimizer", {}).get("config") or {}
        if isinstance(optimizer.get("config", {}).get("learning_rate"), dict):
            raise UsageError(
                "This run's optimizer follows a schedule. For another rate, pass optimizer=."
            )
