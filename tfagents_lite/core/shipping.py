"""Chooses what Ray copies to a cluster's nodes, so that the user's code can run there."""

from __future__ import annotations

import os
import site
import sys
import sysconfig
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from tfagents_lite.core.errors import UsageError

_LIBRARY = Path(__file__).parents[1]
_IN_A_RUN = "checkpoints", "export", "config.json", "summary.json", "metrics.jsonl", "events.out.*"
_IN_A_SWEEP = "sweep.json", "*/seed*"
ADVICE = (
    "Each node needs the env's packages and environment variables. It gets only those files in the "
    "current folder that are neither hidden nor listed in .gitignore or .rayignore."
)


def runtime_env(folder: str, needed: Collection[str] = ()) -> dict[str, Any]:
    """Returns Ray's runtime environment: the user's folder, and the modules outside it that are not
    installed. Hidden files and notebooks, which often hold secrets, stay here.

    Args:
        needed: The paths of any runs in the folder that are to be copied too.
    """
    here = Path(folder).resolve()
    if Path.home().resolve().is_relative_to(here):
        raise UsageError(
            f"--ray copies the current folder to the cluster, and {here} holds all of your files. "
            "Run the command in a folder that has only the env's code and data."
        )
    hidden = ".?*"  # Ray calls the folder itself ".", so ".*" would match that too.
    left_out = (x for _, _, own in _walk(here, [here / path for path in needed]) for x in own)
    excludes = [hidden, "*.ipynb", *(f"/{path.relative_to(here).as_posix()}" for path in left_out)]
    modules = sorted(str(path) for path in {_LIBRARY, *_own_modules()} if path.parent != here)
    return {"working_dir": str(here), "excludes": excludes, "py_modules": modules}


def stamps(files: Mapping[str, Any]) -> dict[Path, int]:
    """Returns the time at which each file of a runtime environment was last changed."""
    roots = [Path(path) for path in (files["working_dir"], *files["py_modules"])]
    inner = (path / x for root in roots for path, names, _ in _walk(root, ()) for x in names)
    return {path: path.stat().st_mtime_ns for path in (*roots, *inner) if path.is_file()}


def _walk(root: Path, needed: Collection[Path]) -> Iterator[tuple[Path, list[str], list[Path]]]:
    """Yields each folder under `root` with its files, or if it is a virtual environment, a run or a
    sweep, with patterns for what that consists of."""
    for name, folders, files in os.walk(root, followlinks=True):  # Ray follows links too.
        folders[:] = [x for x in folders if not x.startswith((".", "__pycache__"))]
        path, inside = Path(name), tuple[str, ...]()
        if any(own.is_relative_to(path) for own in needed):
            pass
        elif "pyvenv.cfg" in files or "conda-meta" in folders:
            inside = "bin", "include", "lib", "lib64", "share", "Lib", "Scripts", "conda-meta"
        elif "sweep.json" in files:
            inside = _IN_A_SWEEP
        elif "config.json" in files and "checkpoints" in folders:
            inside = _IN_A_RUN
        if inside and path != root:
            folders.clear()
        own = (
            [] if inside else [x for x in files if not (x.startswith(".") or x.endswith(".ipynb"))]
        )
        yield path, own, [path / x for x in inside]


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
