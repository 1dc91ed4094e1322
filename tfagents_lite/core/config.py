"""Options as dataclasses. Flags, validation and `config.json` are all generated from them."""

from __future__ import annotations

import dataclasses
import functools
import json
import math
import numbers
import os
import types
import typing
from collections.abc import Iterable
from typing import Any, TypeVar, dataclass_transform

from tfagents_lite.core.errors import UsageError

T = TypeVar("T")


def option(
    default: Any,
    help: str,
    *,
    low: float = -math.inf,
    above: float = -math.inf,
    high: float = math.inf,
    choices: tuple[str, ...] = (),
    fixed: bool = False,
) -> Any:
    """Declares an option. A `fixed` one cannot change when a run resumes."""
    rules = dict(help=help, low=low, above=above, high=high, choices=choices, fixed=fixed)
    if isinstance(default, dict):
        return dataclasses.field(default_factory=default.copy, metadata=rules)
    return dataclasses.field(default=default, metadata=rules)


@dataclass_transform(kw_only_default=True, frozen_default=True)
def options(cls: type[T]) -> type[T]:
    """Makes a dataclass of options. A plain default on an inherited one keeps help and limits."""
    for base in cls.__mro__[1:]:
        for name, field in getattr(base, "__dataclass_fields__", {}).items():
            if name in vars(cls) and not isinstance(vars(cls)[name], dataclasses.Field):
                setattr(cls, name, option(vars(cls)[name], **field.metadata))
    return dataclasses.dataclass(frozen=True, kw_only=True)(cls)


def offered(cls: type) -> list[dataclasses.Field]:
    """The options that a user may set: all but the inherited ones that the class has no use for."""
    return [f for f in dataclasses.fields(cls) if f.name not in getattr(cls, "UNUSED", ())]


@functools.cache
def option_types(cls: type) -> dict[str, Any]:
    return typing.get_type_hints(cls)


def parse_option(cls: type, name: str, value: Any) -> Any:
    """Converts a flag's text, or a Python or JSON value, to the option's type and checks it."""
    kind = option_types(cls)[name]
    if isinstance(kind, types.UnionType):
        if value is None or value == "auto":
            return None
        kind = typing.get_args(kind)[0]
    rules = cls.__dataclass_fields__[name].metadata  # type: ignore[attr-defined]
    try:
        parsed = _convert(kind, value)
        for item in parsed if isinstance(parsed, tuple) else (parsed,):
            _check(item, rules)
    except ValueError as error:
        raise UsageError(f"--{name}={value}: {error}.") from None
    return parsed


def as_text(value: Any) -> str:
    """An option's value, as it is written in a flag."""
    if isinstance(value, tuple | list):
        return ",".join(map(str, value))
    if value is None:
        return "auto"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _convert(kind: Any, value: Any) -> Any:
    origin = typing.get_origin(kind)
    if origin is tuple:
        if isinstance(value, str):
            value = [part for part in value.strip("()[] ").split(",") if part.strip()]
        return tuple(_number(int, v) for v in (value if isinstance(value, Iterable) else [value]))
    if origin in (dict, list):  # A list holds objects, and one of them may stand for it.
        try:
            value = json.loads(value if isinstance(value, str) else json.dumps(value))
        except (TypeError, ValueError) as error:
            raise ValueError(f"not JSON ({error}); write it like '{{\"size\": 5}}'") from None
        objects = value if origin is list and isinstance(value, list) else [value]
        if not all(isinstance(item, dict) for item in objects):
            raise ValueError("expected a JSON object, like '{\"size\": 5}'")
        return objects if origin is list else value
    if kind is bool:
        text = str(value).lower()
        if text not in ("true", "false", "1", "0", "yes", "no"):
            raise ValueError("expected true or false")
        return text in ("true", "1", "yes")
    if kind is str:
        if hasattr(value, "reset") and hasattr(value, "step"):
            raise ValueError("a run makes its own envs, so pass an id, a class or a function")
        if not isinstance(value, str | os.PathLike):
            raise ValueError("expected text")
        return os.path.expanduser(value)  # A shell leaves the ~ in --flag=~/path alone.
    return _number(kind, value)


def _number(kind: type, value: Any) -> Any:
    expected = "expected a whole number" if kind is int else "expected a finite number"
    if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
        raise ValueError(expected)
    try:
        number = float(value)
    except (ValueError, OverflowError):
        raise ValueError(expected) from None
    if not math.isfinite(number) or (kind is int and not number.is_integer()):
        raise ValueError(expected)
    if kind is int and abs(number) >= 2**53:
        raise ValueError("too large")
    return kind(number)


def _check(value: Any, rules: Any) -> None:
    if rules["choices"] and value not in rules["choices"]:
        raise ValueError(f"choose one of {', '.join(rules['choices'])}")
    if isinstance(value, int | float):
        if value < rules["low"]:
            raise ValueError(f"must be at least {rules['low']}")
        if value <= rules["above"]:
            raise ValueError(f"must be above {rules['above']}")
        if value > rules["high"]:
            raise ValueError(f"must be at most {rules['high']}")


@options
class Options:
    """Parses and checks every field on construction."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = parse_option(type(self), field.name, getattr(self, field.name))
            object.__setattr__(self, field.name, value)


# fmt: off
@options
class EnvConfig(Options):
    """Which env, and how it is wrapped."""

    env: str = option("CartPole-v1", "A Gymnasium id, module:Id, or module:function.", fixed=True)
    env_kwargs: dict[str, Any] = option({}, "Arguments for the env, as JSON.", fixed=True)
    wrappers: str = option(
        "", "Wrappers, innermost first: 'FrameStackObservation(4),my_module:Mine(scale=2)'.",
        fixed=True)
    max_episode_steps: int | None = option(
        None, "Time limit in steps; auto keeps the env's own.", low=1, fixed=True)
    flicker: float = option(
        0.0, "Probability that an observation is blanked.", low=0, high=1, fixed=True)
    env_workers: int = option(
        0, "Processes that step slow Gymnasium envs; 0 steps them in this one.", low=0)
    atari_frames: str = option(
        "stack", "Atari observations: four grey frames, one grey frame or one RGB frame.",
        choices=("stack", "grey", "rgb"), fixed=True)
    terminal_on_life_loss: bool = option(
        False, "On Atari, bootstrap nothing across a lost life. The game and its score go on.")


@options
class RunConfig(EnvConfig):
    """How long a run lasts, where it is kept and how it executes."""

    logdir: str = option(
        "", "The run folder; the same command resumes it. Default: runs/AGENT-ENV-seedN.")
    seed: int = option(0, "Seeds the weights, the envs and exploration.", low=0, fixed=True)
    total_steps: int = option(100_000, "Agent steps, summed over all envs and workers.", low=0)
    preset: str = option(
        "auto", "auto (tuned for the env or its kind), none, or a preset's name.", fixed=True)
    config: str = option(
        "", "Take the settings in this config.json, or in this run's, in place of a preset.",
        fixed=True)
    init_from: str = option("", "Start from the weights of this run folder.", fixed=True)
    eval_every: int | None = option(
        None, "Steps between evaluations; 0 evaluates only at the end. auto: a tenth of the run.",
        low=0)
    eval_episodes: int = option(10, "Episodes per evaluation; 0 turns evaluation off.", low=0)
    eval_max_steps: int = option(
        10_000, "Steps at which evaluation cuts an episode of an env with no time limit.", low=1)
    stop_at_return: float | None = option(None, "Stop once an evaluation's mean reaches this.")
    checkpoint_every: int | None = option(
        None, "Steps between checkpoints; 0 saves only at the end. auto: a tenth of the run.",
        low=0)
    log_every: int | None = option(
        None, "Steps between logged points. auto: a hundredth of the run.", low=0)
    compile: str = option(
        "auto", "auto uses XLA except for convolution gradients on a CPU; graph uses none.",
        choices=("auto", "xla", "graph"))
    precision: str = option(
        "float32", "Arithmetic of the torso. Weights and exports stay float32.",
        choices=("float32", "bfloat16"))
    eager: bool = option(False, "Run op by op, for a debugger.")
    threads: int | None = option(
        None, "Threads per op. auto: one for small networks, else every core.", low=1)
    profile: bool = option(False, "Write a profiler trace of a few unrolls.")
    strategy: str = option(
        "single", "The tf.distribute strategy.", choices=("single", "mirrored", "multi_worker"))
    num_workers: int | None = option(
        None, "Logical CPU devices (mirrored) or local processes (multi_worker).", low=1)


@options
class Config(RunConfig):
    """The options that every agent has. Each agent's own Config extends it."""

    num_envs: int = option(8, "Envs per process.", low=1, fixed=True)
    unroll_length: int = option(5, "Steps per env between calls of learn.", low=1)
    gamma: float = option(0.99, "Discount per step.", low=0, high=1)
    clip_rewards: bool = option(False, "Learn from rewards clipped to [-1, 1].")
    reward_scale: float = option(1.0, "Learn from rewards times this.", above=0, fixed=True)
    normalize_returns: bool = option(
        False, "Divide rewards by the running spread of discounted returns.", fixed=True)
    normalize_observations: bool = option(
        False, "Standardize vectors and grids by running statistics.", fixed=True)
    center_images: bool = option(
        False, "Subtract each pixel's running mean from images, which removes a still background.",
        fixed=True)

    optimizer: str = option("adam", "The update rule.", choices=("adam", "rmsprop"), fixed=True)
    learning_rate: float = option(3e-4, "Step size.", low=0)
    anneal_learning_rate: bool = option(False, "Lower the rate linearly to 0 over the run.")
    optimizer_epsilon: float = option(
        1e-8, "Added to the root (adam) or inside it (rmsprop).", above=0)
    rmsprop_decay: float = option(0.99, "Decay of RMSProp's mean square.", low=0, high=1)
    max_grad_norm: float = option(0.5, "Global gradient clip; 0 turns it off.", low=0)

    torso: str = option(
        "auto", "Network for images and grids; conv1d reads [time, features] windows.",
        choices=("auto", "mlp", "grid", "nature", "unreal", "resnet", "conv1d"), fixed=True)
    network: str = option("", "module:function that returns your own Keras torso.", fixed=True)
    hidden_sizes: tuple[int, ...] | None = option(
        None, "Dense layers, after any convolutions. auto suits the torso.", low=1, fixed=True)
    activation: str = option(
        "auto", "Of the dense layers. auto: relu after convolutions, else tanh.",
        choices=("auto", "relu", "tanh", "elu"), fixed=True)
    initializer: str = option(
        "orthogonal", "fan_in draws weights and biases uniformly in +-1/sqrt(fan-in).",
        choices=("orthogonal", "fan_in"), fixed=True)


NETWORK_OPTIONS = ("torso", "network", "hidden_sizes", "activation", "initializer")


@options
class RecurrentConfig(Config):
    """For agents that can have an LSTM."""

    recurrent: bool = option(
        False, "Add an LSTM over the features, last action and last reward.", fixed=True)
    lstm_size: int = option(128, "Units in the LSTM.", low=1, fixed=True)


@options
class ReplayConfig(Config):
    """For agents that keep a replay."""

    replay_capacity: int = option(100_000, "Steps kept, per process.", low=1, fixed=True)
    warmup_steps: int = option(1_000, "Steps stored before replay is used, per process.", low=0)
    checkpoint_replay: bool = option(
        True, "Save replay in checkpoints. Without it a resumed run refills it and is not exact.")


@options
class PrefillConfig(ReplayConfig):
    """For agents that can learn from another policy's steps."""

    prefill: str = option(
        "", "Start replay with the episodes in this .npz or CSV file. They count as warm-up.",
        fixed=True)


@options
class TeamConfig(Config):
    """For agents that can play a PettingZoo game."""

    players: str = option(
        "auto", "In a PettingZoo game: one policy for all, or a learner for each. auto shares one "
        "if all have the same spaces.", choices=("auto", "shared", "independent"), fixed=True)


@options
class AsyncConfig(Config):
    """For agents that can train from asynchronous threads."""

    actors: int = option(
        1, "Asynchronous actor-learner threads, which divide the envs and replay between them.",
        low=1, fixed=True)
# fmt: on
