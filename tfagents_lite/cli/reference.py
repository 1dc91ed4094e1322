"""The flag reference: `python -m tfagents_lite.cli.reference > docs/flags.md`."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterator, Mapping

from tfagents_lite.cli import commands, flags
from tfagents_lite.core.options import offered
from tfagents_lite.settings import registry

_START = """# Flags

Generated from the options by `python -m tfagents_lite.cli.reference > docs/flags.md`.

A [preset](agents.md#presets) overrides these defaults, and a flag overrides both. Write `1e6` or
`1_000_000` for a count, hyphens or underscores in a name, and `--noNAME` to turn a switch off.
A flag marked * is fixed for a run's life.

`--flagfile=FILE` reads flags from a file as a shell would, with quotes and `#` comments. JSON and
wrappers need no quotes there.
"""


def _row(fields: Mapping[str, dataclasses.Field], among: list[str]) -> str:
    """One flag, from its field in each command of `among` that has it."""
    by_default = collections.defaultdict(list)
    for command, field in fields.items():
        by_default[flags.default_text(field)].append(command)
    usual, *others = sorted(by_default, key=lambda text: -len(by_default[text]))
    defaults = [f"`{usual}`", *(f"`{text}` for {', '.join(by_default[text])}" for text in others)]
    field = fields[by_default[usual][0]]
    meaning = field.metadata["help"].replace("*", r"\*")
    if choices := field.metadata["choices"]:
        meaning += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
    if lacking := [command for command in among if command not in fields]:
        meaning += f" Not for {', '.join(lacking)}."
    return (
        f"| `--{field.name}`{'*' * field.metadata['fixed']} | {'; '.join(defaults)} | {meaning} |"
    )


def _sections() -> Iterator[tuple[str, list[str]]]:
    every, found = registry.names(), collections.defaultdict[tuple, dict](dict)
    for agent in every:
        cls = registry.find(agent).Config
        for field in offered(cls):
            found[field.name, flags.declared_in(cls, field)][agent] = field
    sections = collections.defaultdict(list)
    for (_, cls), fields in found.items():
        among = [agent for agent in every if issubclass(registry.find(agent).Config, cls)]
        sections[tuple(among)].append(_row(fields, among))
    for having in sorted(sections, key=lambda names: (-len(names), names)):
        names = "every agent" if len(having) == len(every) else ", ".join(having)
        yield f"Training {names}", sections[having]
    for name in sorted(name for name in commands.names() if not name.startswith("train_")):
        yield name, [_row({name: field}, []) for field in offered(commands.find(name).options)]


def page() -> str:
    header = "| Flag | Default | Meaning |\n|---|---|---|\n"
    tables = (f"\n## {title}\n\n{header}" + "\n".join(rows) + "\n" for title, rows in _sections())
    return _START + "".join(tables)


if __name__ == "__main__":
    print(page(), end="")
