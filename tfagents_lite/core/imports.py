"""Finds the user's own code by name."""

from __future__ import annotations

import contextlib
import importlib
import importlib.machinery
import importlib.util
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any

import wrapt

from tfagents_lite.core.errors import UsageError, suggest


@contextlib.contextmanager
def searching_current_folder() -> Iterator[None]:
    """Temporarily adds the current folder to `sys.path`, which an installed command leaves out."""
    with contextlib.ExitStack() as stack:
        if (folder := os.getcwd()) not in sys.path:
            sys.path.append(folder)
            stack.callback(sys.path.remove, folder)
        yield


@searching_current_folder()
def import_module(name: str, flag: str) -> ModuleType:
    if not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(f"--{flag}: {name!r} is not a module name; write my_file:Name.")
    importlib.invalidate_caches()
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name == name and name.endswith(".py"):
            raise UsageError(f"--{flag}: write {name[:-3]}, without the .py.") from None
        raise UsageError(
            f"--{flag}: there is no module {error.name!r}. Install it, run from its folder, or "
            "give its new name."
        ) from None
    except ImportError as error:
        raise UsageError(f"--{flag}: {name} cannot be imported: {error}") from None
    except SystemExit as error:
        raise UsageError(
            f"--{flag}: importing {name} calls sys.exit({error.code!r}). Put its script's part "
            "under `if __name__ == '__main__':`."
        ) from None


@searching_current_folder()
def _exists(module: str) -> bool:
    """Whether a module exists, found without importing anything.

    The name comes from a file, and `find_spec` on a dotted name would import the parent packages.
    """
    if module in sys.modules:
        return True
    name, *below = module.split(".")
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return False
    for part in below:
        places = list(getattr(spec, "submodule_search_locations", None) or ())
        spec = importlib.machinery.PathFinder.find_spec(part, places)
    return bool(spec)


def is_renamed(old: str, new: str) -> bool:
    """Whether `new` may name the same code as `old`, whose module is gone or was not named."""
    module = r"[\w.]+:"
    if old.startswith("<"):
        return old == f"<{new.rpartition(':')[2]}>"

    importlib.invalidate_caches()
    gone = not all(_exists(name[:-1]) for name in re.findall(module, old))
    return gone and re.sub(module, "", old) == re.sub(module, "", new)


def install_hint(extra: str) -> str:
    return f"Install it with: pip install '.[{extra}]' in the tfagents_lite checkout."


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Imports an optional dependency, or raises an error that names the extra to install."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise UsageError(f"{purpose} needs the {extra} extra. {install_hint(extra)}") from None


def is_a(value: Any, module: str, name: str) -> bool:
    """Whether `value` is an instance of the class `module.name`. The module is not imported."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def import_object(name: str, flag: str) -> Any:
    """The object that `module:attribute` names."""
    module_name, colon, attribute = name.partition(":")
    if not colon:
        raise UsageError(f"--{flag}={name}: expected module:name.")
    module = import_module(module_name, flag)
    if not hasattr(module, attribute):
        hint = suggest(attribute, vars(module))
        raise UsageError(f"--{flag}: module {module_name} has no {attribute!r}.{hint}")
    return getattr(module, attribute)


def name_of(function: Any) -> str:
    """`module:function` if another process could import it so, else a label in angle brackets."""
    module, name = getattr(function, "__module__", ""), getattr(function, "__qualname__", "")
    importable = getattr(sys.modules.get(module), name, None) is function
    if importable and module not in ("__main__", "__mp_main__"):
        return f"{module}:{name}"
    return f"<{name or type(function).__name__}>"


def lazy_attributes(package: str, modules: Mapping[str, str]) -> Callable[[str], Any]:
    """A package's `__getattr__`, which imports each name from its module on first use."""

    def find(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"{package} has no {name!r}.{suggest(name, modules)}")
        return getattr(importlib.import_module(modules[name]), name)

    return find


def import_with(trigger: str, module: str) -> None:
    """Imports `module` as soon as `trigger` has been imported, by anyone."""
    wrapt.register_post_import_hook(lambda _: importlib.import_module(module), trigger)
