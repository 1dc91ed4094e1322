"""absl flags and help text, generated from a dataclass of options."""

from __future__ import annotations

import dataclasses
import inspect
import re
import shutil
import textwrap
from collections.abc import Sequence
from typing import Any

from absl import flags

from tfagents_lite.cli.flag_files import expanded
from tfagents_lite.core.config import Config
from tfagents_lite.core.errors import UsageError, suggest_option
from tfagents_lite.core.options import Options, as_text, offered, option_types

# The options that most users set. An agent's help and its page list first those that it has.
MAIN_FLAGS = (
    *("env", "env_kwargs", "dataset", "columns", "logdir", "total_steps", "seed"),
    *("baseline", "cost_limit", "gamma", "learning_rate", "hidden_sizes", "recurrent"),
    *("entropy_weight", "replay_capacity", "conservative_weight", "expectile", "alpha"),
)


def parse(classes: Sequence[type[Options]], argv: Sequence[str], rest: str = "") -> dict[str, Any]:
    """The flags that were given, as text or booleans. The options themselves convert them.

    Positional arguments go under the name `rest`, or are refused if `rest` is empty.
    """
    values = flags.FlagValues()
    for cls in classes:
        for field in (field for field in offered(cls) if field.name not in values):
            boolean = option_types(cls)[field.name] in (bool, bool | None)
            define: Any = flags.DEFINE_boolean if boolean else flags.DEFINE_string
            define(field.name, None, field.metadata["help"], flag_values=values)
    try:
        words = [_normalized(word, values) for word in expanded(argv)]
        stray = values(["", *words])[1:]
    except flags.UnrecognizedFlagError as error:
        hint = suggest_option(error.flagname, list(values)) or " See --help."
        raise UsageError(f"This command has no flag --{error.flagname}.{hint}") from None
    except flags.Error as error:
        raise UsageError(str(error)) from None
    if stray and not rest:
        raise UsageError(
            f"Unexpected argument {stray[0]!r}. Write flags as --name=value, and quote a "
            "value with spaces."
        )
    given = {name: values[name].value for name in values if values[name].present}
    return given | ({rest: stray} if rest else {})


def value_of(name: str, argv: Sequence[str]) -> str:
    """Returns the value of one flag, such as --agent, that decides which other flags exist."""
    values = flags.FlagValues()
    flags.DEFINE_string(name, "", "", flag_values=values)
    try:
        values(["", *expanded(argv)], known_only=True)
    except flags.Error as error:
        raise UsageError(str(error)) from None
    return values[name].value or ""


def _normalized(word: str, values: flags.FlagValues) -> str:
    """Normalizes a flag's name: hyphens become underscores, and --no-name becomes --noname."""
    if not (flag := re.match(r"--([\w-]+)", word)):
        return word
    name = flag[1].replace("-", "_")
    return f"--{name if name in values else re.sub('^no_', 'no', name)}{word[flag.end() :]}"


def default_text(field: dataclasses.Field) -> str:
    value = {} if field.default is dataclasses.MISSING else field.default
    if value is None and field.name in ("stop_at_return", "grid"):
        return "none"
    return as_text(value) or '""'


def declared_in(cls: type[Options], field: dataclasses.Field) -> type:
    return next(c for c in reversed(cls.__mro__) if field.name in inspect.get_annotations(c))


def grouped(cls: type[Options]) -> dict[str, list[dataclasses.Field]]:
    """A command's options, under their headings. Only an agent has enough to need two groups.

    Among the others, an agent's own options come before those that it inherits.
    """
    fields = sorted(offered(cls), key=lambda field: cls.__mro__.index(declared_in(cls, field)))
    if not issubclass(cls, Config):
        return {"Flags": fields}
    named = {field.name: field for field in fields}
    main = [named.pop(name) for name in MAIN_FLAGS if name in named]
    return {"Main flags": main, "Other flags": list(named.values())}


def help_text(cls: type[Options], command: str, closing: str = "") -> str:
    width, indent = min(shutil.get_terminal_size().columns, 100), " " * 6
    lines = [inspect.getdoc(cls) or "", "", f"Usage: {command} [--flag=value ...]"]
    for heading, fields in grouped(cls).items():
        lines += ["", f"{heading}:"]
        for field in fields:
            choices = field.metadata["choices"]
            listed = f"  ({'|'.join(choices)})" if choices else ""
            lines.append(f"  --{field.name}={default_text(field)}{listed}")
            meaning = field.metadata["help"]
            lines += textwrap.wrap(meaning, width, initial_indent=indent, subsequent_indent=indent)
    return "\n".join([*lines, "", *textwrap.wrap(closing, width)]).rstrip()
