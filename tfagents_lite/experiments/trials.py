"""`sweep.json`: each trial's setting and outcome. All else is in the runs' own folders."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import math
import re
import statistics
import zlib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from tfagents_lite.core.arguments import same
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.imports import is_renamed
from tfagents_lite.core.options import as_text
from tfagents_lite.core.secrets import shareable, texts_in
from tfagents_lite.core.version import FORMAT_VERSION
from tfagents_lite.saving import files
from tfagents_lite.saving.folder import read_versioned

RECORD = "sweep.json"


@dataclasses.dataclass(eq=False)
class Trial:
    """One setting. `scores` and `errors` are by seed. `excess` is the share by which its mean cost
    exceeds a limit, or 0."""

    name: str
    options: dict[str, Any]
    scores: dict[int, float] = dataclasses.field(default_factory=dict)
    errors: dict[int, str] = dataclasses.field(default_factory=dict)
    pruned: bool = False
    excess: float = 0.0

    @property
    def score(self) -> float | None:
        """The final return, averaged over seeds, or None if any failed or the trial was pruned."""
        whole = self.scores and not self.errors and not self.pruned
        return statistics.fmean(self.scores.values()) if whole else None


def varied_texts(settings: Iterable[Mapping[str, Any]]) -> set[str]:
    """Returns the strings in the env's arguments that differ between a sweep's settings."""
    each = [texts for setting in settings if (texts := texts_in(setting))]
    return set().union(*each) - set.intersection(*each) if each else set()


def folder_name(setting: Mapping[str, Any], shown: Collection[str] = ()) -> str:
    """Returns the folder name for a setting.

    The name reaches TensorBoard and the trackers, so it leaves out any string in the env's
    arguments that is not in `shown`.
    """

    def joined(values: Mapping[str, Any]) -> str:
        return ",".join(f"{name}={as_text(value)}" for name, value in sorted(values.items()))

    text, public = joined(setting), shareable(setting, lambda x: x if x in shown else "")
    safe = re.sub(r"[^\w.,=+-]", "_", joined(public), flags=re.ASCII)[:120]
    return (safe or "default") if safe == text else f"{safe}-{zlib.crc32(text.encode()):08x}"


def _trials_around(run: Path) -> list[Trial]:
    """Returns the trials of the sweep that contains this run's folder, if there is one."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads((run.resolve().parent.parent / RECORD).read_bytes())["trials"]
        return [Trial(t["name"], dict(t["options"]), pruned=t["pruned"]) for t in stored]
    return []


def was_pruned(run: Path) -> bool:
    """Whether the run in this folder belongs to a trial that its sweep gave up."""
    return any(t.pruned for t in _trials_around(run) if t.name == run.resolve().parent.name)


def varied_around(run: Path) -> set[str]:
    """The `varied_texts` of the sweep that the run in this folder belongs to."""
    return varied_texts(trial.options for trial in _trials_around(run))


def _renamed(old: Any, new: Any) -> bool:
    return isinstance(old, str) and isinstance(new, str) and is_renamed(old, new)


class Record:
    """Every trial that a sweep's folder has had, by name.

    Args:
        shared: The options that all runs share. Only `total_steps` may change, and only upwards.
    """

    def __init__(self, root: Path, shared: Mapping[str, Any]) -> None:
        self._path, self._shared = root / RECORD, shared
        self.trials = self._read() if self._path.exists() else {}

    def _read(self) -> dict[str, Trial]:
        """Reads the trials without their errors, so failed runs retry from the last checkpoint."""
        stored = read_versioned(self._path, "a sweep's record", ("shared", "trials"))
        old, new = stored["shared"], self._shared
        longer = new.get("total_steps", 0) > old.get("total_steps", math.inf)
        for name in sorted({*old, *new} - ({"total_steps"} if longer else set())):
            was, now = old.get(name), new.get(name)
            if not same(was, now) and not _renamed(was, now):
                raise UsageError(
                    f"{self._path.parent} holds a sweep with --{name}={json.dumps(was)}, not "
                    f"{json.dumps(now)}. Use another --logdir."
                )
        found = {}
        for t in stored["trials"]:
            if not re.fullmatch(r"\w[\w.,=+-]*", str(t["name"])):  # It becomes part of a path.
                raise UsageError(f"{self._path} has a trial {t['name']!r}, which no sweep wrote.")
            scores = {} if longer else {int(seed): x for seed, x in t["scores"].items()}
            found[t["name"]] = Trial(t["name"], t["options"], scores, pruned=t["pruned"])
        return found

    def add(self, name: str, setting: dict[str, Any]) -> Trial:
        """Returns the trial for a setting, adding it if new. A recorded trial keeps its name."""
        known = (trial for trial in self.trials.values() if same(trial.options, setting))
        trial = next(known, None) or self.trials.setdefault(name, Trial(name, setting))
        trial.options = setting  # Use the caller's options, never those read from the file.
        return trial

    def write(self) -> None:
        trials = [dataclasses.asdict(trial) for trial in self.trials.values()]
        trials = [{k: x for k, x in trial.items() if k != "excess"} for trial in trials]
        whole = {"format_version": FORMAT_VERSION, "shared": self._shared, "trials": trials}
        files.write_json(self._path, whole)
