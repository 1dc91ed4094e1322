"""Finds the user's own code by name."""

from __future__ import annotations

import importlib
import os
import sys
from types import ModuleType
from typing import Any

from tfagents_lite.core.errors import UsageError, suggest


def import_module(name: str, flag: str) -> ModuleType:
    """Imports a module, looking in the current folder too, as an installed command would not."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    if not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(f"--{flag}: {name!r} is not a module name; write my_file:Name.")
    importlib.invalidate_caches()
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name == name and name.endswith(".py"):
            raise UsageError(f"--{flag}: write {name[:-3]}, without the .py.") from None
        raise UsageError(
            f"--{flag}: there is no module {error.name!r}. Install it, or run from its folder."
        ) from None
    except ImportError as error:
        raise UsageError(f"--{flag}: {name} cannot be imported: {error}") from None


def install_hint(extra: str) -> str:
    return f"Install it with: pip install '.[{extra}]' in the tfagents_lite checkout."


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """A module that one of our extras installs."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise UsageError(f"{purpose} needs the {extra} extra. {install_hint(extra)}") from None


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
    if module != "__main__" and getattr(sys.modules.get(module), name, None) is function:
        return f"{module}:{name}"
    return f"<{name or type(function).__name__}>"
