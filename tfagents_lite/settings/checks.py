"""Refuses incompatible options and spaces, and fills in the options left at auto."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

from tfagents_lite.core import process
from tfagents_lite.core.config import Config, DatasetConfig, MultiAgentConfig
from tfagents_lite.core.errors import UsageError, log
from tfagents_lite.core.hardware import cores
from tfagents_lite.core.options import offered
from tfagents_lite.core.sets import bounded_like
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.distribute import loopback
from tfagents_lite.distribute.strategies import DEFAULT_WORKERS, needs_launcher
from tfagents_lite.engine import devices
from tfagents_lite.engine.algorithm import Algorithm
from tfagents_lite.envs.source import EnvSource
from tfagents_lite.settings import precision, registry
from tfagents_lite.settings.memory import check_memory


def check_spaces(saved: Spaces, source: EnvSource, run: str) -> None:
    """Refuses an env whose spaces differ from the `saved` ones.

    Spaces that were inferred from logs need only be compatible with the env, which then adopts
    them.
    """
    same = (saved.fields, saved.actions) == (source.spaces.fields, source.spaces.actions)
    if same:  # Steps keep the float dtypes that the run's replay and exports have.
        dtypes = {field.name: field.dtype for field in saved.all_fields}
        source.spaces = source.spaces.changed(
            lambda field: dataclasses.replace(field, dtype=dtypes.get(field.name, field.dtype))
        )
    if same or source.adopt(saved):
        return
    if saved.has_sets and bounded_like(saved, source.spaces) == source.spaces:
        raise UsageError(
            f"{source.config.env} has room for another number of rows than {run} trains with. Play "
            "it with evaluate or load_policy, or train on it with --init_from."
        )
    parts: list[Any] = [*saved.fields, saved.actions]
    if texts := [x.labels[0] for x in parts if x.labels and isinstance(x.labels[0], str)]:
        raise UsageError(
            f"{run} learned from logs with text such as {texts[0]!r}, and nothing says which of "
            f"{source.config.env}'s numbers that is. Save those columns as the env's own numbers, "
            "and train on them with this --env."
        )
    fix = "Use the same env, or start a new run."
    if saved.inferred:
        fix = "Its spaces were inferred from logs. Train it with this --env."
    for part, old, new in (
        ("observations", saved.fields, source.spaces.fields),
        ("actions", saved.actions, source.spaces.actions),
    ):
        if old != new:
            raise UsageError(
                f"{source.config.env} has other {part} than {run} was made for: "
                f"{new}, not {old}. {fix}"
            )


def _fits(cls: type[Algorithm], spaces: Spaces) -> bool:
    if spaces.seats and issubclass(cls.Config, DatasetConfig):
        return False
    if spaces.kind != "vector" and not cls.reads_pictures:
        return False
    if spaces.has_sets and not cls.reads_sets:
        return False
    if spaces.players:
        able = "players" in (field.name for field in offered(cls.Config))
        return able and all(_fits(cls, player.spaces) for player in spaces.players)
    takes = spaces.actions.kind in cls.action_kinds and (cls.has_policy or not spaces.seats)
    return takes and (spaces.actions.bounded or not cls.needs_bounds)


def fitting_agents(spaces: Spaces, offline: bool = False) -> list[str]:
    def suits(cls: type[Algorithm]) -> bool:
        is_offline = cls.Config.is_offline({"dataset": offline})
        return is_offline == offline and cls.general_purpose and _fits(cls, spaces)

    return [name for name in registry.names() if suits(registry.find(name))]


def check_actions(agent: str, cls: type[Algorithm], spaces: Spaces, offline: bool) -> None:
    if _fits(cls, spaces):
        return
    if spaces.players or (
        spaces.seats and (issubclass(cls.Config, DatasetConfig) or not cls.has_policy)
    ):
        raise UsageError(f"{agent} plays alone. For this PettingZoo game, use a2c or ppo.")
    kind, able = spaces.actions.kind, fitting_agents(spaces, offline)
    why = f"cannot take {kind} actions"
    if kind in cls.action_kinds:
        why = "scales its actions to their bounds, and this Box is unbounded"
    if spaces.kind != "vector" and not cls.reads_pictures:
        why = f"takes vectors and categories, and no {spaces.kind}s"
    if spaces.has_sets and not cls.reads_sets:
        why = "takes no sets, Sequences or Graphs"
    what = "these logs" if offline else "this env"
    message = f"{agent} {why}. These agents can serve {what}: {', '.join(able)}."
    if spaces.inferred:
        message += f" They are taken to be {spaces.actions}; --action_space overrides that."
    raise UsageError(message)


def _players(asked: str, spaces: Spaces) -> str:
    kinds = len({player.spaces for player in spaces.players})
    if asked == "shared" and kinds > 1:
        raise UsageError("These players have different spaces. Use --players=independent.")
    if asked != "auto" and not kinds:
        raise UsageError(
            f"--players={asked} needs a PettingZoo game in which all move at once. Drop it."
        )
    if asked == "auto" and kinds:
        return "shared" if kinds == 1 else "independent"
    return asked


def _refuse_open_port(config: Config) -> None:
    if needs_launcher(config) and loopback.can_confine():
        return
    why = "this system cannot hold it to one machine"
    why = why if needs_launcher(config) else "TF_CONFIG opens it to the network"
    raise UsageError(
        f"TensorFlow's cluster port runs code for anyone who reaches it, and {why}. If only "
        "machines that you trust can reach this one, add --trusted_network."
    )


def completed(config: Config, spaces: Spaces, named: Collection[str]) -> Config:
    """Fills in what is left at auto, and refuses options that contradict each other.

    Args:
        named: The options that the user has set.
    """
    if config.actor_count > 1 and config.strategy != "single":
        raise UsageError(
            f"--actors above 1 does not work with --strategy={config.strategy}. Use --actors=1 "
            "and more --num_envs, or train_a2c, to train synchronously."
        )
    if config.overlapped and config.actor_count > 1:
        raise UsageError("Asynchronous actors already overlap. Use --actors=1 or --nooverlap.")
    if config.overlapped and spaces.seats:
        raise UsageError(
            "In a turn-based game the opponent plays by the live weights. Use --nooverlap."
        )
    if config.limits and spaces.seats:
        raise UsageError("--cost_limit does not work in a game, whose steps have no costs.")
    if config.is_reviewed and spaces.players:
        raise UsageError(
            "--baseline and --cost_limit are for one player, and this game has several."
        )
    if config.limits and (config.hindsight or vars(config).get("prefill")):
        raise UsageError(
            "--cost_limit needs the cost of every step, and steps from --prefill or --her have "
            "none. Drop one of the two."
        )
    if config.bonus_weight != 0 and spaces.players:
        raise UsageError("--curiosity is for one player, and this game has several.")
    if config.stop_at_return is not None and not config.eval_episodes:
        raise UsageError("--stop_at_return needs evaluation. Set --eval_episodes above 0.")
    if config.hindsight and config.lstm_units:
        raise UsageError("--her relabels single steps, and so does not work with an LSTM.")
    if config.num_workers and config.strategy == "single":
        raise UsageError("--num_workers needs --strategy=mirrored or multi_worker.")
    if devices.parsed(config.device)[-2:] not in ("", ":0") and config.strategy != "single":
        raise UsageError("A strategy uses every visible GPU. Choose them by CUDA_VISIBLE_DEVICES.")
    if config.eager and config.strategy != "single":
        raise UsageError("--eager runs on one device. Drop --strategy.")
    if config.strategy == "multi_worker" and not config.trusted_network:
        _refuse_open_port(config)
    if config.profile and not config.logdir:
        raise UsageError("--profile needs a logdir to write to.")
    if isinstance(config, MultiAgentConfig):
        config = dataclasses.replace(config, players=_players(config.players, spaces))
    dtype = precision.chosen(config, spaces, asked="precision" in named)
    config = dataclasses.replace(config, precision=dtype)
    check_memory(config, spaces)
    if config.num_envs % (actors := config.actor_count):
        log.warning("Each of the %d actors gets %d envs.", actors, config.num_envs // actors + 1)
    if config.threads is None and (process.chooses_threads() or config.strategy == "multi_worker"):
        config = dataclasses.replace(config, threads=_threads(config, spaces))
    return config


def _threads(config: Config, spaces: Spaces) -> int:
    if devices.is_tiny(config, spaces):
        return 1
    workers = config.num_workers or DEFAULT_WORKERS
    return max(1, cores() // (workers if needs_launcher(config) else config.actor_count))


def with_num_envs(config: Config, size: int, asked: Mapping[str, Any]) -> Config:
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
