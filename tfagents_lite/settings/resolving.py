"""Resolves options: defaults, then a preset or a run's saved settings, then what the user gave."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tfagents_lite.core import arguments
from tfagents_lite.core.arguments import Arguments
from tfagents_lite.core.config import Config, EnvConfig, RunConfig
from tfagents_lite.core.errors import UsageError, log
from tfagents_lite.core.imports import is_renamed
from tfagents_lite.core.options import Label, offered, parsed
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.core.types import Array
from tfagents_lite.engine.algorithm import Algorithm
from tfagents_lite.engine.job import Job
from tfagents_lite.envs import goals, instances
from tfagents_lite.envs.source import EnvSource
from tfagents_lite.evaluation import opponents
from tfagents_lite.networks import declared
from tfagents_lite.saving import checkpoint
from tfagents_lite.saving.folder import BOOKKEEPING, RunFolder
from tfagents_lite.saving.keras_objects import KerasObjects, serialized
from tfagents_lite.settings import objects, offline, registry
from tfagents_lite.settings.checks import check_actions, check_spaces, completed
from tfagents_lite.settings.naming import PER_LAUNCH, default_logdir, differing
from tfagents_lite.settings.presets import for_trained_policy, preset, under

_KERAS = ("network", "optimizer", "learning_rate")
_READING = (
    "inputs",
    "image_size",
    "normalize_observations",
    "normalize_returns",
    "center_images",
    "doom_health",
)
_SHAPING = (
    *(
        "torso",
        "hidden_sizes",
        "activation",
        "layer_norm",
        "recurrent",
        "lstm_size",
        "shared_torso",
    ),
    *("dueling", "noisy", "atoms", "min_return", "max_return", "quantiles", "reward_scale"),
    "pixel_control_relu",
)
_WAY_OUT = "Use another --logdir; --init_from starts it from this run's weights."


class Resolved(NamedTuple):
    job: Job
    source: EnvSource | None  # None for a run that is loaded without an env.
    eval_env: Any  # The object, if any, that the option stands for.
    given: set[str]  # The options that the user set in this call.
    weights: dict[str, Array] | None  # The initial weights, from `init_from`.


def resolve(agent: Any, keywords: Mapping[str, Any], origin: RunFolder | None = None) -> Resolved:
    """Resolves an agent's keywords into a job, which has a run folder only if one is given.

    Args:
        keywords: The flags. Some may be Python objects, and `custom_objects` may be among them.
        origin: A run that is loaded. Its env may be replaced, or left out.
    """
    keywords = dict(keywords)
    custom_objects = keywords.pop("custom_objects", None)
    cls = registry.find(agent, custom_objects)
    name = registry.name_for(cls)
    plain, things = objects.split(keywords)
    asked = parsed(cls.Config, plain)
    given = objects.implied(plain, things) | asked
    folder = origin or (RunFolder(given["logdir"]) if given.get("logdir") else None)
    stored_objects: dict[str, Any] = {}
    named = set(asked)

    supply = offline.supply_for(cls, things)

    def probe(values: Mapping[str, Any], spaces: Spaces | None = None) -> EnvSource:
        whole: Any = cls.Config(**values)
        config = EnvConfig.from_values(vars(whole))
        if supply and not config.env:
            return instances.NoEnv(config, spaces or supply.whole(whole, None).spaces)
        return instances.source_for(config, things.get("env"))

    if folder and (origin or folder.config.exists()):
        stored, stored_objects = folder.read_config(), folder.read_keras_objects()
        if not origin and stored["agent"] != name and not is_renamed(stored["agent"], name):
            raise UsageError(
                f"{folder.path} holds a run of {stored['agent']}, not {name}. {_WAY_OUT}"
            )
        saved = cls.Config.from_values(stored)
        if origin:
            saved = _for_loading(saved, given, things.get("env", given.get("env")))
        values, spaces = _resumed(folder, saved, given), folder.read_spaces()
        _require_trust(folder, values, given, things)
        named |= set(stored.get("given", ()))
        if not origin and Path(given.get("config", "")).is_file():
            _refuse_edited_config(name, cls, given["config"], folder, named)
        source = probe(values, spaces) if "env" in given or not (origin and saved.env) else None
        if source:
            check_spaces(spaces, source, f"the run in {folder.path}")
        _drop_replaced_rate(stored_objects, saved, asked)
    else:
        if given.get("config"):
            copied, stored_objects = _copied(name, cls, given["config"])
            _require_trust(_settings_folder(given["config"]), copied | given, given, things)
            given = copied | given
        switches, logged = [name for name in ("recurrent", "her") if given.get(name)], None
        if given.get("init_from"):
            start = RunFolder(given["init_from"], "init_from")
            given = _inherited(name, cls, start, given.get("trust", False)) | given
            if "dataset" in start.read_config():
                switches, logged = [*switches, "pretrained"], start.read_spaces()
        if given.get("network"):  # The user's own model gets pictures at the size that it declares.
            given = {"image_size": declared.picture_side(things.get("network"))} | given
        source = probe(given, logged)
        values = preset(name, cls, given.get("preset", "auto"), source, switches)
        values = under(values, cls, given)
        if EnvConfig.from_values(vars(cls.Config(**values))) != source.config:
            source = probe(values, logged)
        if logged:  # The offline run's weights are only valid for its own bounds.
            check_spaces(logged, source, f"the run in {given['init_from']}")
        spaces = source.spaces
        if given.get("init_from"):
            spaces = _read_alike(spaces, start.read_spaces())
        if asked.get("init_from"):
            values |= {
                k: x for k, x in for_trained_policy(cls.Config(**values)).items() if k not in asked
            }
    check_actions(name, cls, spaces)
    config = cls.Config(**values)
    if supply and not origin:
        config = offline.settled(config, cls, supply, spaces)
    if source:
        source.refuse_adapting_wrapper()
    if source and config.hindsight:
        goals.check(source)
    if source and source.size and not supply:
        config = _sized(config, source.size, asked)
    if source and (config.num_envs > 1 or (config.eval_episodes and not config.eval_env)):
        source.refuse_repeats()
    if source and config.eval_episodes:
        opponents.find(things.get("opponent") or config.opponent, spaces)
    users = KerasObjects(
        {k: things[k] for k in _KERAS if k in things}, stored_objects, custom_objects
    )
    if config.anneal_learning_rate and (things.keys() | stored_objects.keys()) & {*_KERAS[1:]}:
        raise UsageError(
            "anneal_learning_rate does not work with a Keras optimizer or schedule. Use "
            "keras.optimizers.schedules.PolynomialDecay, which counts updates."
        )
    weights = None
    if config.init_from and not (folder and checkpoint.listed(folder.checkpoints, "step")):
        config, weights = _initialized(config)
    config = completed(config, spaces)
    job = Job(
        name, cls, config, spaces, users, things.get("opponent"), supply, tuple(sorted(named))
    )
    return Resolved(job, source, things.get("eval_env"), set(asked), weights)


def resolve_run(agent: Any, keywords: Mapping[str, Any]) -> Resolved:
    """Resolves options for a command, which always has a run folder and trains to `total_steps`."""
    if not keywords.get("logdir"):
        cls = registry.find(agent)
        plain, things = objects.split({k: v for k, v in keywords.items() if k != "custom_objects"})
        given, name = parsed(cls.Config, plain), registry.name_for(cls)
        copied, theirs = _copied(name, cls, given["config"]) if given.get("config") else ({}, {})
        own = {k: x["config"] for k, x in theirs.items() if k not in given}
        own |= {k: serialized(things[k]) for k in things.keys() & {"optimizer", "learning_rate"}}
        logdir = default_logdir(name, cls.Config(**copied | given), copied | given, own)
        keywords = {**keywords, "logdir": logdir}
    resolved = resolve(agent, keywords)
    # A later `fit` of this run keeps the budget and the periods, as if the user had given them.
    fixed = "total_steps", "eval_every", "checkpoint_every", "log_every"
    resolved.job.config = resolved.job.config.with_periods()
    return resolved._replace(given={*resolved.given, *fixed})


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
    if network is None:
        folder.require_trust(stored, ["network", "keras_objects"], trust)
    given = {} if network is None else {"network": network}
    users = KerasObjects(given, folder.read_keras_objects(), custom_objects)
    return Job(
        stored["agent"],
        cls,
        cls.Config.from_values(stored),
        folder.read_spaces(),
        users,
    )


def stored_env(folder: RunFolder, env: Any, trust: bool) -> RunConfig:
    """Returns the config for making a run's env, without loading its agent class or network.

    Args:
        env: The env that the caller gives in place of the run's own, if any.
    """
    stored, replaced = folder.read_config(), instances.is_made(env) or env
    folder.require_trust(stored, ["wrappers"] if replaced else ["env", "wrappers"], trust)
    return RunConfig.from_values(stored)


def _require_trust(
    folder: RunFolder,
    values: Mapping[str, Any],
    given: Mapping[str, Any],
    things: Mapping[str, Any],
) -> None:
    """Requires trust for code named by settings that come from the file rather than the call."""
    from_the_file = {name for name in values if given.get(name) != values[name]}
    if any(values.get(name) for name in from_the_file & {"env_kwargs", "eval_env_kwargs"}):
        from_the_file |= {"env", "eval_env"}  # Naming an env does not approve a file's arguments.
    if folder.read_keras_objects().keys() - things.keys():
        from_the_file.add("keras_objects")
    stored = folder.read_config()  # Approval covers a name together with the file's arguments.
    used = [name for name in from_the_file if values.get(name) != ""]
    folder.require_trust(stored, used, given.get("trust", False))


def _refuse_edited_config(
    agent: str, cls: type[Algorithm], path: str, folder: RunFolder, flags: set[str]
) -> None:
    """A resumed run keeps its own settings, so an edit to its `--config` would have no effect."""
    stored = folder.read_config()
    copied = _copied(agent, cls, path)[0]
    if edited := differing(stored, {k: x for k, x in copied.items() if k not in flags}):
        raise UsageError(
            f"{path} has another {edited[0]} than the run in {folder.path}. Give "
            f"--{edited[0]} to change that run, or another --logdir to start a new one."
        )


def _read_alike(spaces: Spaces, earlier: Spaces) -> Spaces:
    """Copies each entry's preprocessing from `earlier`, since inherited weights depend on it."""
    readings = {field.name: field.reading for field in earlier.all_fields}
    return spaces.changed(
        lambda f: dataclasses.replace(f, reading=f.reading or readings.get(f.name, ""))
    )


def _settings_folder(path: str) -> RunFolder:
    """The folder of what `--config` names, which is a run or a file."""
    if (folder := RunFolder(path, "config")).path.is_file():
        name, folder = folder.path.name, RunFolder(folder.path.parent, "config")
        folder.config_name = name
    return folder


def _copied(agent: str, cls: type[Algorithm], path: str) -> tuple[dict[str, Any], dict[str, Any]]:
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
    if "optimizer" in objects:
        kept["optimizer"] = Label(kept["optimizer"])
    return parsed(cls.Config, kept), {k: v for k, v in objects.items() if k != "network"}


def _inherited(agent: str, cls: type[Algorithm], origin: RunFolder, trust: bool) -> dict[str, Any]:
    """The options that another run's weights depend on, whatever the presets say today."""
    stored = origin.read_config()
    continued = offline.continues(agent, cls, stored, origin, trust)
    names = [*_READING, *(_SHAPING if stored["agent"] == agent or continued else ())]
    if continued:
        stored["shared_torso"] = False
    theirs = vars(cls.Config.from_values({k: stored[k] for k in names if k in stored}))
    return {f.name: theirs[f.name] for f in offered(cls.Config) if f.name in names}


def _for_loading(saved: Config, given: Mapping[str, Any], env: Any) -> Config:
    """Applies overrides to a loaded run's config. The run accepts any env with the same spaces, and
    any model with the same weight shapes."""
    changes = {} if env is None else instances.replaced(saved, env)
    free = ("network", *(() if env is None else EnvConfig.__dataclass_fields__))
    changes |= {name: given[name] for name in free if name in given}
    if instances.is_made(env) and not saved.eval_env:  # The kwargs were for the replaced env.
        changes["eval_env_kwargs"] = None
    if saved.eval_env.startswith("<"):
        changes |= {"eval_env": given.get("eval_env", ""), "eval_env_kwargs": None}
    if saved.opponent.startswith("<"):
        changes["opponent"] = given.get("opponent", opponents.RANDOM)
    return dataclasses.replace(saved, **changes)


def _resumed(folder: RunFolder, config: Config, given: Mapping[str, Any]) -> dict[str, Any]:
    saved = vars(config)
    values = {name: value for name, value in saved.items() if name not in PER_LAUNCH}
    for name in given.keys() & values.keys():
        if _stands_for(name, values[name], given[name]):
            values[name] = given[name]
    changed = {k: v for k, v in given.items() if k in values and v != values[k]}
    for field in dataclasses.fields(config):
        if field.name in changed and field.metadata["fixed"]:
            if changed.pop(field.name) in (None, "auto") and field.name != "preset":
                continue
            old, new = (json.dumps(side[field.name]) for side in (saved, given))
            raise UsageError(
                f"{folder.path} holds a run with --{field.name}={old}, not {new}. {_WAY_OUT}"
            )
    for name in changed.keys() - {"total_steps"}:
        log.warning("--%s changes from %s to %s.", name, saved[name], changed[name])
    if given.get("strategy", "single") != saved["strategy"]:
        log.warning("This run last trained with --strategy=%s.", saved["strategy"])
    return dict(given) | values | changed


def _stands_for(name: str, old: Any, new: Any) -> bool:
    """Whether a setting is the saved one, though given in another form or by a new name."""
    if isinstance(new, Arguments):
        return arguments.same(old, new)
    if name == "env" and old.count(":") == new.count(":") == 1:  # Its spaces are checked.
        old = f"{old.partition(':')[0]}:{new.partition(':')[2]}"
    return name in ("env", "eval_env", "wrappers", "network") and is_renamed(old, new)


def _drop_replaced_rate(stored: dict[str, Any], saved: Config, asked: Mapping[str, Any]) -> None:
    """A new `learning_rate` takes the place of a stored schedule."""
    if asked.get("learning_rate", saved.learning_rate) != saved.learning_rate:
        stored.pop("learning_rate", None)
        optimizer = stored.get("optimizer", {}).get("config") or {}
        if isinstance(optimizer.get("config", {}).get("learning_rate"), dict):
            raise UsageError(
                "This run's optimizer follows a schedule. For another rate, pass optimizer=."
            )


def _sized(config: Config, size: int, asked: Mapping[str, Any]) -> Config:
    """Fits `config` to an env that the user has already made, which fixes the number of envs."""
    for name, needed in (("num_envs", size), ("actors", 1)):
        if asked.get(name, needed) != needed:
            if config.single_instance:
                raise UsageError(f"With --single_instance, --{name} is {needed}.")
            raise UsageError(
                f"{config.env} cannot be copied, so --{name} is {needed}. For more, pass an id or "
                "a function that makes an env."
            )
    if config.strategy == "multi_worker":
        raise UsageError("Each worker makes its own envs. Pass an id or a function that makes one.")
    if (config.num_envs, config.actor_count) == (size, 1):
        return config
    changes = {k: v for k, v in config.rebatched(size).items() if k not in asked}
    return dataclasses.replace(config, **changes)


def _initialized(config: Config) -> tuple[Config, dict[str, Array]]:
    origin = RunFolder(config.init_from, "init_from")
    stored = origin.read_config()
    if config.activation not in ("auto", theirs := stored.get("activation", config.activation)):
        raise UsageError(
            f"--init_from={origin.path} is a run of {stored['agent']} with --activation={theirs}. "
            "Use that agent and that activation."
        )
    return dataclasses.replace(config, activation=theirs), origin.weights("auto").tensors
