"""Chooses what Ray copies to a cluster's nodes, so that the user's code can run there."""

from __future__ import annotations

import os
import site
import sys
import sysconfig
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from tfagents_lite.core.errors import UsageError

_LIBRARY = Path(__file__).parents[1]
_IN_A_RUN = "checkpoints", "export", "config.json", "summary.json", "metrics.jsonl", "events.out.*"
_IN_A_SWEEP = "sweep.json", "*/seed*"


def runtime_env(needed: Collection[str] = ()) -> dict[str, Any]:
    """Returns Ray's runtime environment: the current folder, and the modules outside it that are
    not installed. Hidden files, which often hold secrets, stay here.

    Args:
        needed: The paths of any runs in the current folder that are to be copied too.
    """
    here = Path.cwd().resolve()
    if Path.home().resolve().is_relative_to(here):
        raise UsageError(
            f"--ray copies the current folder to the cluster, and {here} holds all of your files. "
            "Run the command in a folder that has only the env's code and data."
        )
    hidden = ".?*"  # Ray calls the folder itself ".", so ".*" would match that too.
    excludes = [hidden, *_left_out(here, {Path(path).resolve() for path in needed})]
    modules = sorted(str(path) for path in {_LIBRARY, *_own_modules()} if path.parent != here)
    return {"working_dir": str(here), "excludes": excludes, "py_modules": modules}


def _left_out(root: Path, needed: Collection[Path]) -> Iterator[str]:
    """Yields .gitignore patterns for the virtual environments, runs and sweeps under `root`."""
    for name, folders, files in os.walk(root):
        folders[:] = [x for x in folders if not x.startswith(".")]
        path, inside = Path(name), tuple[str, ...]()
        if any(own.is_relative_to(path) for own in needed):
            continue
        if "pyvenv.cfg" in files or "conda-meta" in folders:
            inside = "bin", "include", "lib", "lib64", "share", "Lib", "Scripts", "conda-meta"
        elif "sweep.json" in files:
            inside = _IN_A_SWEEP
        elif "config.json" in files and "metrics.jsonl" in files:
            inside = _IN_A_RUN
        if inside and path != root:
            folders.clear()
        yield from (f"/{(path / x).relative_to(root).as_posix()}" for x in inside)


def _own_modules() -> Iterator[Path]:
    """Yields the imported top-level modules that are neither Python's own nor installed."""
    installed = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    for name, module in list(sys.modules.items()):
        spec: Any = getattr(module, "__dict__", {}).get("__spec__")
        if "." in name or getattr(spec, "name", None) != name:
            continue
        for place in spec.submodule_search_locations or [spec.origin or ""]:
            path = Path(place)
            source = path.is_absolute() and (path.is_dir() or path.suffix == ".py")
            if source and not any(map(path.is_relative_to, installed)):
                yield path.parent.resolve() / path.name
