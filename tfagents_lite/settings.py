"""Resolves options: defaults, then a preset or a run's saved settings, then what the user gave."""

from __future__ import annotations

import dataclasses
import itertools
import json
import math
import os
import re
from collections.abc import Mapping
from typing import Any, TypeVar

from tfagents_lite import agents
from tfagents_lite.core.config import Config, EnvConfig, TeamConfig, offered, parse_option
from tfagents_lite.core.errors import UsageError, log, suggest_option
from tfagents_lite.core.hardware import available_memory, cores, native_bfloat16
from tfagents_lite.core.imports import name_of
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.distribute.strategies import DEFAULT_WORKERS, needs_launcher
from tfagents_lite.engine.job import Job
from tfagents_lite.envs.source import EnvSource
from tfagents_lite.saving.folder import RunFolder

T = TypeVar("T")

# These describe one launch, so a resumed run does not inherit them.
_PER_LAUNCH = ("logdir", "eager", "profile", "stop_at_return", "strategy", "num_workers")


def _names(cls: type) -> list[str]:
    return [field.name for field in dataclasses.fields(cls)]


def _only(cls: type, values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: values[name] for name in _names(cls) if name in values}


def parsed(cls: type, given: Mapping[str, Any]) -> dict[str, Any]:
    """Some of the options of `cls`, each converted and checked."""
    known = [field.name for field in offered(cls)]
    for name in given.keys() - known:
        raise UsageError(f"There is no option --{name} here.{suggest_option(name, known)}")
    return {name: parse_option(cls, name, value) for name, value in given.items()}


def build(cls: type[T], given: Mapping[str, Any]) -> T:
    """A command's options, from keyword arguments."""
    return cls(**parsed(cls, given))


def env_config(config: Config, **changes: Any) -> EnvConfig:
    """The env's own options. A change to None is no change."""
    values = _only(EnvConfig, dataclasses.asdict(config))
    return EnvConfig(**values | {k: v for k, v in changes.items() if v is not None})


def resolve(agent: str, options: Mapping[str, Any]) -> tuple[Job, EnvSource]:
    """`env` and `network` may be functions. Everything else is as on the command line."""
    module, given = agents.find(agent), dict(options)
    functions = {name: given[name] for name in ("env", "network") if callable(given.get(name))}
    given |= {name: name_of(function) for name, function in functions.items()}
    given = parsed(module.Config, given)
    copying = given.get("config") and not (
        given.get("logdir") and RunFolder(given["logdir"]).config.exists()
    )
    if copying:
        given = _copied(agent, module, given["config"]) | given
    if not given.get("logdir"):
        asked = module.Config(**given)
        name = re.sub(r"[^\w.-]+", "-", asked.env).strip("-")
        given["logdir"] = f"runs/{agent}-{name}-seed{asked.seed}"
        if "<" in asked.env + asked.network:  # Nameless functions cannot be told apart.
            folders = (f"{given['logdir']}-{i}" for i in itertools.count(1))
            given["logdir"] = next(path for path in folders if not os.path.exists(path))

    def probe(values: Mapping[str, Any]) -> EnvSource:
        return EnvSource(env_config(module.Config(**values)), functions.get("env"))

    folder = RunFolder(given["logdir"])
    if folder.config.exists():
        stored = folder.read_config()
        values = _resumed(agent, module, folder, stored, given)
        source = probe(values)
        check_spaces(Spaces.from_json(stored["spaces"]), source, folder)
    else:
        source = probe(given)
        values = _preset(agent, module, given.get("preset", "auto"), source) | given
        if env_config(module.Config(**values)) != source.config:
            source = probe(values)
    _check_actions(agent, module, source.spaces)
    config = _completed(module.Config(**values), source)
    return Job(agent, module, config, source.spaces, functions.get("network")), source


def stored_job(folder: RunFolder, network: Any = None) -> Job:
    """The job of a run, from its folder alone."""
    stored = folder.read_config()
    module = agents.find(stored["agent"])
    config = module.Config(**_only(module.Config, stored))
    return Job(stored["agent"], module, config, Spaces.from_json(stored["spaces"]), network)


def _copied(agent: str, module: Any, path: str) -> dict[str, Any]:
    folder = RunFolder(path, "config")
    if folder.path.is_file():
        folder.config = folder.path
    stored = folder.read_config()
    if stored["agent"] != agent:
        raise UsageError(f"--config={path} is for {stored['agent']}. Use train_{stored['agent']}.")
    unused = {*getattr(module.Config, "UNUSED", ()), *_PER_LAUNCH} - {"stop_at_return"}
    bookkeeping = {"format_version", "agent", "applied_wrappers", "spaces", "versions"}
    return parsed(module.Config, {k: v for k, v in stored.items() if k not in unused | bookkeeping})


def _preset(agent: str, module: Any, name: str, source: EnvSource) -> dict[str, Any]:
    """`auto` stacks the presets for the kind of observation, the kind of action and the env."""
    if name == "auto":
        seen = source.spaces.players[0].spaces if source.spaces.players else source.spaces
        actions = "continuous" if seen.actions.kind == "Box" else ""
        layers = ["atari" if source.atari else source.spaces.kind, actions, source.name]
        return {k: v for layer in layers for k, v in module.PRESETS.get(layer, {}).items()}
    if name != "none" and name not in module.PRESETS:
        choices = ", ".join(["auto", "none", *module.PRESETS])
        raise UsageError(f"--preset={name}: {agent} has the presets {choices}.")
    return dict(module.PRESETS.get(name, {}))


def _resumed(
    agent: str, module: Any, folder: RunFolder, stored: Mapping[str, Any], given: Mapping[str, Any]
) -> dict[str, Any]:
    way_out = "Use another --logdir; --init_from starts it from this run's weights."
    if stored["agent"] != agent:
        raise UsageError(f"{folder.path} holds a run of {stored['agent']}, not {agent}. {way_out}")
    saved = dataclasses.asdict(module.Config(**_only(module.Config, stored)))
    values = {name: value for name, value in saved.items() if name not in _PER_LAUNCH}
    changed = {k: v for k, v in given.items() if k in values and v != values[k]}
    for field in dataclasses.fields(module.Config):
        if field.name in changed and field.metadata["fixed"]:
            if changed.pop(field.name) in (None, "auto") and field.name != "preset":
                continue
            old, new = (json.dumps(side[field.name]) for side in (saved, given))
            raise UsageError(
                f"{folder.path} holds a run with --{field.name}={old}, not {new}. {way_out}"
            )
    for name in changed.keys() - {"total_steps"}:
        log.warning("--%s changes from %s to %s.", name, saved[name], changed[name])
    if given.get("strategy", "single") != saved["strategy"]:
        log.warning("This run last trained with --strategy=%s.", saved["strategy"])
    return dict(given) | values | changed


def check_spaces(saved: Spaces, source: EnvSource, folder: RunFolder) -> None:
    for part, old, new in (
        ("observations", saved.fields, source.spaces.fields),
        ("actions", saved.actions, source.spaces.actions),
    ):
        if old != new:
            raise UsageError(
                f"{source.config.env} has other {part} than the run in {folder.path} was trained "
                f"on: {new}, not {old}. Use the same env, or another --logdir."
            )


def _check_actions(agent: str, module: Any, spaces: Spaces) -> None:
    if spaces.players:
        if "players" not in (field.name for field in offered(module.Config)):
            raise UsageError(f"{agent} plays alone. For a PettingZoo game, use a2c or ppo.")
        return
    kind = spaces.actions.kind
    needs_bounds = getattr(module, "NEEDS_BOUNDS", False) and not spaces.actions.bounded
    if kind in module.ACTIONS and not needs_bounds:
        return
    others = {name: agents.find(name) for name in agents.names()}
    able = [
        name
        for name, other in others.items()
        if kind in other.ACTIONS
        and not getattr(other, "SPECIALIST", False)
        and (spaces.actions.bounded or not getattr(other, "NEEDS_BOUNDS", False))
    ]
    why = (
        "scales its actions to their bounds, and this Box is unbounded"
        if kind in module.ACTIONS
        else f"cannot take {kind} actions"
    )
    raise UsageError(f"{agent} {why}. These agents can serve this env: {', '.join(able)}.")


def _players(asked: str, spaces: Spaces) -> str:
    kinds = len({player.spaces for player in spaces.players})
    if asked == "shared" and kinds > 1:
        raise UsageError("These players have different spaces. Use --players=independent.")
    if asked != "auto" and not kinds:
        raise UsageError(
            f"--players={asked} needs a PettingZoo parallel env, as --env=module:parallel_env."
        )
    return asked if asked != "auto" or not kinds else "shared" if kinds == 1 else "independent"


def _completed(config: Config, source: EnvSource) -> Config:
    """Fills in what is left at auto, and refuses options that contradict each other."""
    if getattr(config, "actors", 1) > 1 and config.strategy != "single":
        raise UsageError(
            f"--actors above 1 does not work with --strategy={config.strategy}. Use --actors=1 "
            "and more --num_envs, or train_a2c, to train synchronously."
        )
    if config.stop_at_return is not None and not config.eval_episodes:
        raise UsageError("--stop_at_return needs evaluation. Set --eval_episodes above 0.")
    if config.num_workers and config.strategy == "single":
        raise UsageError("--num_workers needs --strategy=mirrored or multi_worker.")
    if config.eager and config.strategy != "single":
        raise UsageError("--eager runs on one device. Drop --strategy.")
    if config.eager and config.precision != "float32":
        raise UsageError("--eager runs in float32. Drop --precision.")
    if getattr(config, "prefill", "") and getattr(config, "on_policy_only", False):
        raise UsageError("--prefill needs a replay. Drop --on_policy_only.")
    if isinstance(config, TeamConfig):
        config = dataclasses.replace(config, players=_players(config.players, source.spaces))
    slow = config.precision == "bfloat16" and not native_bfloat16()
    if slow and not tf.config.list_physical_devices("GPU"):
        # TensorFlow's stand-in makes convolutions over a hundred times slower.
        log.warning("This CPU has no bfloat16 arithmetic, so the run uses float32.")
        config = dataclasses.replace(config, precision="float32")
    step_bytes = sum(4 * math.prod(field.shape) for field in source.spaces.fields)
    unroll_bytes = config.num_envs * (config.unroll_length + 1) * step_bytes
    if unroll_bytes > available_memory():
        raise UsageError(
            f"An unroll would take {unroll_bytes / 1e9:,.0f} GB, and this machine has "
            f"{available_memory() / 1e9:,.0f} GB. Lower --num_envs or --unroll_length."
        )
    widest = max(config.hidden_sizes or (64,))
    small = source.spaces.kind == "vector" and not config.network
    small = small and widest**2 * (getattr(config, "batch_size", None) or 64) < 2**23
    sharing = getattr(config, "actors", 1)
    if config.num_envs % sharing:
        log.warning("Each of the %d actors gets %d envs.", sharing, config.num_envs // sharing + 1)
    if needs_launcher(config):
        sharing = config.num_workers or DEFAULT_WORKERS
    tenth = max(config.total_steps // 10, 1000)
    automatic: dict[str, Any] = {
        "eval_every": min(tenth, 250_000),
        "checkpoint_every": min(tenth, 500_000),
        "log_every": min(max(config.total_steps // 100, 100), 50_000),
        "threads": 1 if small else max(1, cores() // sharing),
    }
    return dataclasses.replace(
        config, **{k: v for k, v in automatic.items() if getattr(config, k) is None}
    )
