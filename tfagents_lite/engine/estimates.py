"""The options and the result of estimating a return from logs."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

from tfagents_lite.core.options import Options, option, options
from tfagents_lite.core.run_config import TRUST_HELP
from tfagents_lite.core.types import Array
from tfagents_lite.datasets.dataset import Dataset
from tfagents_lite.engine.evaluation import Evaluation

ESTIMATED = "eval/estimated_return"
TRUSTED = 0.1  # The largest share of unusual actions that passes without a warning.


# fmt: off
@options
class EstimateOptions(Options):
    dataset: str = option(
        "", "Estimate the return from these logs, and play no env. Of a run's own dataset, only "
        "the episodes that it held out are used.")
    columns: dict[str, Any] | None = option(
        None, "The dataset's columns, written as for training. auto: those of the run.")
    gamma: float = option(0.99, "With --dataset, the discount of the returns.", low=0, high=0.9999)
    updates: int = option(10_000, "With --dataset, the updates of the Q networks.", low=1)
    seed: int = option(0, "Seeds the episodes, which are not those of training.", low=0)
    explore: bool = option(False, "Sample actions rather than act greedily.")
    trust: bool = option(False, TRUST_HELP)
# fmt: on


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A policy's discounted return, estimated from logs by fitted Q evaluation.

    Both returns start at the logged episodes' first steps, and extend past a truncated episode.

    Args:
        mean_return: The policy's estimated return.
        interval: The 95% interval of `mean_return`. It covers sampling error, not estimator bias.
        logged_return: The return of the behaviour policy, which made the logs.
        logged_interval: The 95% interval of `logged_return`.
        gamma: The discount of both returns.
        deviation: For Discrete actions, the share of steps in which the policy's action is not the
            logged one. For others, the mean distance between the two, as a share of their range.
        unusual: The share of steps in which the logs hardly ever have the policy's action. The
            estimate is a guess there.
        episodes: The number of episodes that the estimate uses.
        steps: The number of transitions in those episodes.
        discrete: Whether the actions are Discrete.

    Example:
        >>> logs = tl.record(lambda x: int(x[2] > 0), "pushes.npz", env="CartPole-v1", episodes=2)
        >>> tl.evaluate(lambda x: int(x[2] > 0), dataset=logs, updates=10).deviation
        0.0
    """

    mean_return: float
    interval: tuple[float, float]
    logged_return: float
    logged_interval: tuple[float, float]
    gamma: float
    deviation: float
    unusual: float
    episodes: int
    steps: int
    discrete: bool

    @classmethod
    def of(
        cls, starts: Array, logged: Evaluation, data: Dataset, gamma: float, *distances: float
    ) -> Estimate:
        """Builds an estimate from `starts` [episodes, members], the first steps' Q values.

        `distances` are `deviation` and `unusual`.
        """
        from scipy.special import stdtrit

        episodes, members = starts.shape
        variance = starts.mean(0).var(ddof=1) + starts.mean(1).var() / max(episodes - 1, 1)
        mean, margin = (
            float(starts.mean()),
            float(stdtrit(members - 1, 0.975)) * math.sqrt(variance),
        )
        ours, theirs = (mean, (mean - margin, mean + margin)), (logged.mean_return, logged.interval)
        (deviation, unusual), discrete = distances, data.spaces.actions.kind == "Discrete"
        return cls(*ours, *theirs, gamma, deviation, unusual, episodes, data.steps, discrete)

    def __str__(self) -> str:
        def line(mean: float, interval: tuple[float, float]) -> str:
            if not math.isfinite(interval[0]):
                return f"{mean:,.5g}"
            return "{:,.5g} (95% interval {:,.5g} to {:,.5g})".format(mean, *interval)

        differs = (
            f"takes another action than the logs in {self.deviation:.0%} of steps"
            if self.discrete
            else f"is {self.deviation:.0%} of the actions' range from the logged action"
        )
        lines = [
            f"Return discounted by {self.gamma:g}, estimated from {self.episodes:,} episodes "
            f"({self.steps:,} steps):",
            f"  this policy  {line(self.mean_return, self.interval)}",
            f"  the logs     {line(self.logged_return, self.logged_interval)}",
            f"It {differs}. In {self.unusual:.0%} of steps the logs hardly ever have its action.",
        ]
        if self.unusual > TRUSTED:
            lines += ["Do not trust the estimate: the logs do not show what those actions lead to."]
        return "\n".join(lines)

    def metrics(self) -> dict[str, float]:
        """Returns the results under the metric names that a run logs."""
        return {
            ESTIMATED: self.mean_return,
            "eval/logged_return": self.logged_return,
            "eval/deviation": self.deviation,
            "eval/unusual": self.unusual,
        }
