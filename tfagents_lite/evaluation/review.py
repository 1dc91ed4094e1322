"""`review.json`: how a run's exported policy compares with its baseline and its limits."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from tfagents_lite.core.errors import UsageError, log
from tfagents_lite.core.version import FORMAT_VERSION
from tfagents_lite.engine.evaluation import Evaluation
from tfagents_lite.evaluation.samples import Sample
from tfagents_lite.saving import files
from tfagents_lite.saving.folder import RunFolder, read_versioned
from tfagents_lite.serving.signatures import ServingPolicy

FILE = "review.json"
_ENTRIES = ("step", "evaluation", "episodes", "dependence", "held_out")


def heading(result: Evaluation, held_out: bool) -> str:
    """Says which episodes a verdict rests on."""
    count = len(result.returns)
    env = "the held-out env" if held_out else "the env that it trained on"
    return f"On {count} episode{'s' if count > 1 else ''} of {env}:"


@dataclasses.dataclass(frozen=True)
class Review:
    """The result of a run's served weights, on episodes that had no part in choosing them.

    Attributes:
        episodes: The first of those episodes, as the "policy" and any "baseline" played it.
        dependence: How much the policy's action depends on each input, from most to least.
        held_out: Whether the episodes are of another env than training's, or other arguments.
    """

    evaluation: Evaluation
    episodes: dict[str, dict[str, dict[str, list[float]]]] = dataclasses.field(default_factory=dict)
    dependence: dict[str, float] = dataclasses.field(default_factory=dict)
    held_out: bool = False

    @classmethod
    def of(
        cls,
        result: Evaluation,
        samples: Mapping[str, Sample],
        policy: ServingPolicy,
        held_out: bool,
    ) -> Review:
        episodes = {who: sample.episode() for who, sample in samples.items()}
        return cls(result, episodes, samples["policy"].dependence(policy), held_out)

    def summary(self) -> dict[str, Any]:
        """Returns the entries for `summary.json`. A number that is not finite becomes None."""

        def finite(x: float) -> float | None:
            return x if math.isfinite(x) else None

        result, found = self.evaluation, dict[str, Any]()
        if interval := result.gain_interval:
            found |= {"gain": result.gain, "gain_interval": list(map(finite, interval))}
        if result.cost_limit:
            costs = {name: finite(mean) for name, mean in result.mean_costs.items()}
            found |= {"mean_costs": costs, "keeps_limit": result.keeps_limit}
        return found

    def write(self, folder: RunFolder, step: int) -> None:
        if (path := folder.path / FILE).exists() and _stored(folder) is None:
            log.warning("%s is not this run's, so the report will lack its review.", path)
            return
        stored = {"format_version": FORMAT_VERSION, "step": step} | dataclasses.asdict(self)
        files.write_json(path, stored)

    @classmethod
    def read(cls, folder: RunFolder) -> Review | None:
        """Returns the review of the run as it last finished, or None if it has none."""
        stored = _stored(folder)
        if stored is None or stored["step"] != folder.finished_at():
            return None
        try:
            episodes = {
                who: {
                    k: {n: list(map(float, x)) for n, x in own.items()} for k, own in kinds.items()
                }
                for who, kinds in stored["episodes"].items()
            }
            dependence = {name: float(x) for name, x in stored["dependence"].items()}
            (result := Evaluation.from_json(stored["evaluation"])).verdicts()
        except (KeyError, TypeError, ValueError, AttributeError):
            log.warning("%s is damaged, and left out.", folder.path / FILE)
            return None
        return cls(result, episodes, dependence, stored["held_out"] is True)


def _stored(folder: RunFolder) -> dict[str, Any] | None:
    with contextlib.suppress(UsageError):
        return read_versioned(folder.path / FILE, "a run's review", _ENTRIES)
    return None
