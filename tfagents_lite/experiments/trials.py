"""`sweep.json`: each trial's setting and outcome. All else is in the runs' own folders."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import math
import re
import statistics
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfagents_lite.core.arguments import same
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.imports import is_renamed
from tfagents_lite.core.options import as_text
from tfagents_lite.saving import files
from tfagents_lite.saving.folder import FORMAT_VERSION, read_versioned

RECORD = "sweep.json"


@dataclasses.dataclass(eq=False)
class Trial:
    """One setting. `scores` and `errors` are by seed."""

    name: str
    options: dict[str, Any]
    scores: dict[int, float] = dataclasses.field(default_factory=dict)
    errors: dict[int, str] = dataclasses.field(default_factory=dict)
    pruned: bool = False

    @property
    def score(self) -> float | None:
        """The mean over seeds of the final return, if every seed got there."""
        whole = self.scores and not self.errors and not self.pruned
        return statistics.fmean(self.scores.values()) if whole else None


def folder_name(setting: Mapping[str, Any]) -> str:
    text = ",".join(f"{name}={as_text(value)}" for name, value in sorted(setting.items()))
    safe = re.sub(r"[^\w.,=+-]", "_", text, flags=re.ASCII)[:120]
    return (safe or "default") if safe == text else f"{safe}-{zlib.crc32(text.encode()):08x}"


def was_pruned(run: Path) -> bool:
    """Whether the run in this folder belongs to a trial that its sweep gave up."""
    trial = run.resolve().parent
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        trials = json.loads((trial.parent / RECORD).read_bytes())["trials"]
        return any(t["pruned"] for t in trials if t["name"] == trial.name)
    return False


def _renamed(old: Any, new: Any) -> bool:
    return isinstance(old, str) and isinstance(new, str) and is_renamed(old, new)


class Record:
    """Every trial that a sweep's folder has had, by name.

    Args:
        shared: What all its runs have in common. Of that, only `total_steps` may change, upwards.
    """

    def __init__(self, root: Path, shared: Mapping[str, Any]) -> None:
        self._path, self._shared = root / RECORD, shared
        self.trials = self._read() if self._path.exists() else {}

    def _read(self) -> dict[str, Trial]:
        """Errors are forgotten, so that what failed is tried again from its last checkpoint."""
        stored = read_versioned(self._path, "a sweep's record", ("shared", "trials"))
        old, new = stored["shared"], self._shared
        longer = new.get("total_steps", 0) > old.get("total_steps", math.inf)
        for name in sorted({*old, *new} - ({"total_steps"} if longer else set())):
            if not same(old.get(name), new.get(name)) and not _renamed(
                old.get(name), new.get(name)
            ):
                was, now = (json.dumps(side.get(name)) for side in (old, new))
                raise UsageError(
                    f"{self._path.parent} holds a sweep with --{name}={was}, not {now}. Use "
                    "another --logdir."
                )
        found = {}
        for t in stored["trials"]:
            scores = {} if longer else {int(seed): x for seed, x in t["scores"].items()}
            found[t["name"]] = Trial(t["name"], t["options"], scores, pruned=t["pruned"])
        return found

    def add(self, name: str, setting: dict[str, Any]) -> Trial:
        return self.trials.setdefault(name, Trial(name, setting))

    def write(self) -> None:
        trials = [dataclasses.asdict(trial) for trial in self.trials.values()]
        whole = {"format_version": FORMAT_VERSION, "shared": self._shared, "trials": trials}
        files.write_json(self._path, whole)
