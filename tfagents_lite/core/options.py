"""Options as dataclasses. Flags, validation and `config.json` are all generated from them."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import json
import math
import numbers
import os
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

from tfagents_lite.core.arguments import Arguments
from tfagents_lite.core.errors import UsageError, suggest_option

T = TypeVar("T")


class Label(str):
    """A placeholder for a Python object in the options, such as "<AdamW>" for a Keras optimizer."""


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
    """Declares an option, which is a keyword of the agent and a flag of its command.

    Args:
        default: The default value. The field's annotation gives the type: bool, int, float, str or
            tuple[int, ...].
        help: A sentence for `--help`.
        low: The minimum, inclusive.
        above: An exclusive lower bound.
        high: The maximum, inclusive.
        choices: The only strings allowed.
        fixed: Whether the option must stay the same when a run resumes.

    Returns:
        A dataclass field.

    Example:
        >>> floor: float = tl.option(0.0, "Lower advantages count as this.", high=0)
    """
    rules = dict(help=help, low=low, above=above, high=high, choices=choices, fixed=fixed)
    if isinstance(default, dict):
        return dataclasses.field(default_factory=default.copy, metadata=rules)
    return dataclasses.field(default=default, metadata=rules)


@dataclass_transform(kw_only_default=True, frozen_default=True)
def options(cls: type[T]) -> type[T]:
    """Declares a class of options.

    An inherited option that is given a plain new default keeps its help and limits.

    Args:
        cls: A subclass of an agent's `Config`.

    Returns:
        A frozen dataclass.

    Example:
        >>> @tl.options
        ... class Config(tl.agents.PPO.Config):
        ...     epochs: int = 2
        ...     floor: float = tl.option(0.0, "Lower advantages count as this.", high=0)
    """
    for base in cls.__mro__[1:]:
        for name, field in getattr(base, "__dataclass_fields__", {}).items():
            if name in vars(cls) and not isinstance(vars(cls)[name], dataclasses.Field):
                setattr(cls, name, option(vars(cls)[name], **field.metadata))
    declared = {name for name, x in vars(cls).items() if isinstance(x, dataclasses.Field)}
    if name := min(declared ^ inspect.get_annotations(cls).keys(), default=""):
        raise UsageError(f'Declare {name} as `{name}: TYPE = option(DEFAULT, "Help.")`.')
    return dataclasses.dataclass(frozen=True, kw_only=True)(cls)


def offered(cls: type[Options]) -> list[dataclasses.Field]:
    """The options that a user may set: all but the inherited ones that the class has no use for."""
    return [f for f in dataclasses.fields(cls) if f.name not in cls.unused]


option_types: Callable[[type], dict[str, Any]] = functools.cache(typing.get_type_hints)


def parse_option(cls: type, name: str, value: Any) -> Any:
    """Converts a flag's text, or a Python or JSON value, to the option's type and checks it."""
    kind = option_types(cls)[name]
    if isinstance(kind, types.UnionType):
        if value is None or value == "auto":
            return None
        # An option that is a number or a JSON object lists those types in that order.
        *kinds, _ = typing.get_args(kind)
        kind = kinds[-1 if isinstance(value, Mapping) or str(value).lstrip()[:1] == "{" else 0]
    rules = cls.__dataclass_fields__[name].metadata  # type: ignore[attr-defined]
    try:
        if name.endswith("env_kwargs"):
            return Arguments.of(value if isinstance(value, Mapping) else _convert(kind, value))
        parsed = _convert(kind, value)
        for item in parsed if isinstance(parsed, tuple) else (parsed,):
            _check(item, rules)
    except ValueError as error:
        raise UsageError(f"--{name}={value}: {error}.") from None
    return parsed


def parsed(cls: type[Options], given: Mapping[str, Any]) -> dict[str, Any]:
    """Converts and checks the `given` options of `cls`, and refuses unknown names."""
    known = [field.name for field in offered(cls)]
    if unknown := given.keys() - known:
        name = unknown.pop()
        raise UsageError(f"There is no option --{name} here.{suggest_option(name, known)}")
    return {name: parse_option(cls, name, value) for name, value in given.items()}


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
    if kind == dict[str, float]:
        value = value if isinstance(value, Mapping) else _convert(dict[str, Any], value)
        return {str(name): _number(float, x) for name, x in value.items()}
    if origin in (dict, list):  # A list option takes JSON objects, or a single one.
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
        if isinstance(value, Label):
            return value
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
    if isinstance(value, Label):
        return
    if rules["choices"] and value not in rules["choices"]:
        raise ValueError(f"choose one of {', '.join(rules['choices'])}")
    if isinstance(value, int | float):
        if value < rules["low"]:
            raise ValueError(f"must be at least {rules['low']}")
        if value <= rules["above"]:
            raise ValueError(f"must be above {rules['above']}")
        if value > rules["high"]:
            raise ValueError(f"must be at most {rules['high']:,}")


class _NoOptions:
    """A base class for attributes that must not appear among the dataclass's fields."""

    unused: ClassVar[tuple[str, ...]] = ()  # Inherited options that a user may not set.


@options
class Options(_NoOptions):
    """Parses and checks every field on construction."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = parse_option(type(self), field.name, getattr(self, field.name))
            object.__setattr__(self, field.name, value)

    @classmethod
    def from_keywords(cls, given: Mapping[str, Any]) -> Self:
        return cls(**parsed(cls, given))

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> Self:
        """Builds the options from stored settings, ignoring any that this class does not have."""
        own = {f.name: values[f.name] for f in dataclasses.fields(cls) if f.name in values}
        labels = {k: Label(v) for k, v in own.items() if isinstance(v, str) and v.startswith("<")}
        return cls(**own | labels)
