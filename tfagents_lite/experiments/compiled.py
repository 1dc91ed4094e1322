"""Lets a sweep's runs share the programs that XLA has compiled."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

_FLAGS, _FOLDER_FLAG = "TF_XLA_FLAGS", "--tf_xla_persistent_cache_directory"


class SharedPrograms:
    """A private folder of machine code, which is deleted as the sweep ends."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(
            prefix="tfagents_lite-", ignore_cleanup_errors=True
        )
        self.close = self._folder.cleanup

    def environment(self, threads: object) -> dict[str, str]:
        """Returns the variables for a run, or none if the user has set a cache of their own."""
        flags = os.environ.get(_FLAGS, "")
        path = Path(self._folder.name, f"threads-{threads}").as_posix()  # Programs depend on them.
        if _FOLDER_FLAG in flags or "'" in path:
            return {}
        return {_FLAGS: f"{flags} {_FOLDER_FLAG}='{path}'".strip()}
