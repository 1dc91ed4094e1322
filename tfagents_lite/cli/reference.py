"""Writes the manual's pages of flags: `python -m tfagents_lite.cli.reference docs`."""

from __future__ import annotations

import dataclasses
import inspect
import sys
from collections.abc import Iterable
from pathlib import Path

from tfagents_lite.cli import commands, flags
from tfagents_lite.core.options import offered
from tfagents_lite.settings import registry

_INDEX = """# Flags

`make generated` writes these pages from the options in the source.

Write `1e6` or `1_000_000` for a count, hyphens or underscores in a name, and `--noNAME` to turn a
switch off. `--flagfile=FILE` reads flags from a file as a shell would, with quotes and `#`
comments. JSON and wrappers need no quotes there.

## Training

Each agent has its own page: {links}.

```{{toctree}}
:hidden:
:glob:

flags/*
```
"""
_AGENT = """# `train_{agent}`

{summary}

A [preset](../agents.md#presets) overrides these defaults, and a flag overrides both. A flag
marked * cannot change when a run resumes. In Python each flag is a keyword of the agent.
"""


def _row(field: dataclasses.Field) -> str:
    meaning = field.metadata["help"].replace("*", r"\*")
    if choices := field.metadata["choices"]:
        meaning += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
    mark = "*" if field.metadata["fixed"] else ""
    return f"| `--{field.name}`{mark} | `{flags.default_text(field)}` | {meaning} |\n"


def _table(title: str, fields: Iterable[dataclasses.Field]) -> str:
    header = "| Flag | Default | Meaning |\n|---|---|---|\n"
    return f"\n## {title}\n\n{header}{''.join(map(_row, fields))}"


def _agent_page(agent: str) -> str:
    config = registry.find(agent).Config
    summary = (inspect.getdoc(config) or "").partition("\n\n")[0]
    tables = (_table(title, fields) for title, fields in flags.grouped(config).items())
    return _AGENT.format(agent=agent, summary=summary) + "".join(tables)


def _index() -> str:
    links = ", ".join(f"[{agent}](flags/{agent}.md)" for agent in registry.names())
    others = sorted(name for name in commands.names() if not name.startswith("train_"))
    tables = (_table(name, offered(commands.find(name).options)) for name in others)
    return _INDEX.format(links=links) + "".join(tables)


def pages(docs: Path) -> dict[Path, str]:
    """The text of every generated page, by its path."""
    agents = {docs / "flags" / f"{agent}.md": _agent_page(agent) for agent in registry.names()}
    return {docs / "flags.md": _index()} | agents


if __name__ == "__main__":
    for path, text in pages(Path(sys.argv[1])).items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
