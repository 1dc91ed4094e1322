"""Records which code this user has approved, so that a file alone can never choose what runs.

Each approval is an empty file in the user's state folder, named by the hash of the code's name and
its arguments. So the record holds no secret, and parallel runs never write to the same file.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import platformdirs

from tfagents_lite.core.errors import UsageError

_adopted: set[str] = set()


def _folder() -> Path:
    return platformdirs.user_state_path("tfagents_lite") / "trusted"


def _approval(code: Any) -> Path:
    return _folder() / hashlib.sha256(json.dumps(code, sort_keys=True).encode()).hexdigest()


def _is_approved(code: Any) -> bool:
    return (path := _approval(code)).name in _adopted or path.exists()


def approvals() -> set[str]:
    """Returns this user's approvals, for a process that works for them on another machine."""
    return {path.name for path in _folder().glob("*")}


def adopt(given: Collection[str]) -> None:
    """Takes another machine's `approvals`, for the life of this process."""
    _adopted.update(given)


def record(code: Mapping[str, Any]) -> None:
    """Approves these names and arguments. With no folder to write to, the user is asked again."""
    with contextlib.suppress(OSError):
        for path in map(_approval, code.values()):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()


def require(file: object, code: Mapping[str, Any], trust: bool) -> None:
    """Refuses code that `file` names, unless this user has approved it before or does so now.

    Args:
        code: Maps each setting that names code to a list of that code's name and any arguments.
    """
    if trust:
        record(code)
    elif unknown := [name for name in code if not _is_approved(code[name])]:
        named = " and ".join(f"{name} {json.dumps(code[name][0]):.200}" for name in unknown)
        raise UsageError(
            f"{file} names code that you have not run with these arguments: {named}. Read that "
            "file, and if you trust it, add --trust (in Python, trust=True) this once."
        )
