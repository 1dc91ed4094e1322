"""The errors a user may see, and the channel for notices."""

import difflib
import logging
from collections.abc import Iterable

log = logging.getLogger("tfagents_lite")


class UsageError(ValueError):
    """A request that cannot be served. The message names the cause and the fix."""


class TrainingError(RuntimeError):
    """A fault that stopped a run: a broken env, a diverged loss, a full disk."""


class Aborted(Exception):
    """Raised inside an env step to leave an unroll that is too slow to wait for."""


def suggest(word: str, known: Iterable[str], prefix: str = "") -> str:
    """A sentence that offers the nearest known word, or nothing."""
    near = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {prefix}{near[0]}?" if near else ""
