"""The result of playing episodes."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfagents_lite.core.actions import with_tuples
from tfagents_lite.core.run_config import COST
from tfagents_lite.core.text import amount
from tfagents_lite.monitoring import notebooks

EXCESS = "eval/cost_excess"
UNKNOWN_EXCESS = 1e30  # A cost that could not be measured counts as far over its limit.


def cost_metric(name: str) -> str:
    """Returns the name under which evaluation logs the mean episode's sum of `info[name]`."""
    return "eval/cost" if name == COST else f"eval/cost/{name}"


def confidence_interval(samples: Any) -> tuple[float, float]:
    """Returns Student's 95% confidence interval for the mean of `samples`."""
    if (count := len(samples)) < 2:
        return -math.inf, math.inf
    from scipy.special import stdtrit  # The inverse of Student's distribution function.

    margin = float(stdtrit(count - 1, 0.975) * np.std(samples, ddof=1)) / math.sqrt(count)
    return float(np.mean(samples)) - margin, float(np.mean(samples)) + margin


def _interval_text(interval: tuple[float, float]) -> str:
    low, high = interval
    return f" (95% interval {amount(low)} to {amount(high)})" if math.isfinite(low) else ""


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """Raw returns and lengths of episodes. `cut` of them were stopped at the cap.

    Args:
        returns: The return of each episode, in the env's units.
        lengths: The length of each episode, in steps.
        cut: How many episodes reached `eval_max_steps`.
        wins: In a turn-based game, the games with a higher return than every other player's.
        draws: The games with the same return as the best other player's.
        losses: The games with a lower return than the best other player's.
        success_rate: In a goal env, the share of episodes that ended with `info["is_success"]`.
        gif: The animation's file, if one was asked for. A notebook shows it.
        info: The mean of each number in `info`, over the steps that gave it.
        sums: For each number in `info`, its sum over each episode.
        cost_limit: The limit on each cost, by its name in `info`.
        baseline: The baseline's own result on the same episodes, if one was given.

    Example:
        >>> result = tl.evaluate(lambda observation: 0, "CartPole-v1", episodes=5)
        >>> result.interval[0] < result.mean_return < result.interval[1]
        True
    """

    returns: tuple[float, ...]
    lengths: tuple[int, ...]
    cut: int = 0
    wins: int = 0
    draws: int = 0
    losses: int = 0
    success_rate: float | None = None
    gif: str = dataclasses.field(default="", compare=False, repr=False)
    info: dict[str, float] = dataclasses.field(default_factory=dict, hash=False)
    sums: dict[str, tuple[float, ...]] = dataclasses.field(
        default_factory=dict, hash=False, repr=False
    )
    cost_limit: dict[str, float] = dataclasses.field(default_factory=dict, hash=False)
    baseline: Evaluation | None = None

    @property
    def mean_return(self) -> float:
        return float(np.mean(self.returns))

    @property
    def mean_length(self) -> float:
        return float(np.mean(self.lengths))

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% confidence interval of the mean return."""
        return confidence_interval(self.returns)

    @property
    def mean_costs(self) -> dict[str, float]:
        """The mean episode's sum of each limited cost, and of `info["cost"]` if the env gives it.
        A limited cost that the env never gave is NaN."""
        names = dict.fromkeys([*self.cost_limit, *({COST} & self.sums.keys())])
        return {name: float(np.mean(self.sums.get(name, math.nan))) for name in names}

    @property
    def mean_cost(self) -> float | None:
        """The mean episode's cost: the one that is limited, or else `info["cost"]`, or None."""
        return self.mean_costs.get(min(self.cost_limit) if len(self.cost_limit) == 1 else COST)

    @property
    def excess(self) -> float:
        """The most by which a mean cost exceeds its limit, as a share of that limit, or else 0."""
        means = self.mean_costs
        shares = [(means[name] - x) / (abs(x) or 1.0) for name, x in self.cost_limit.items()]
        return float(np.nan_to_num(shares, nan=UNKNOWN_EXCESS).max(initial=0.0))

    @property
    def keeps_limit(self) -> bool | None:
        """Whether every mean cost is within its limit, or None if there is no limit."""
        return self.excess == 0 if self.cost_limit else None

    @property
    def gain(self) -> float | None:
        """The mean return less the baseline's, or None if no baseline was played."""
        return self.mean_return - self.baseline.mean_return if self.baseline else None

    @property
    def gain_interval(self) -> tuple[float, float] | None:
        """The 95% confidence interval of `gain`, from the difference in each episode."""
        return (
            confidence_interval(np.subtract(self.returns, self.baseline.returns))
            if self.baseline
            else None
        )

    def __str__(self) -> str:
        spread = _interval_text(self.interval)
        text = (
            f"Mean return {amount(self.mean_return)}{spread}, mean length {self.mean_length:.1f}, "
            f"over {len(self.returns)} episode{'s' if len(self.returns) > 1 else ''}."
        )
        if self.success_rate is not None:
            text += f" Success rate {self.success_rate:.0%}."
        if self.wins or self.draws or self.losses:
            text += f" Wins {self.wins}, draws {self.draws}, losses {self.losses}."
        if COST in self.sums and COST not in self.cost_limit:
            text += f" Mean cost {amount(self.mean_costs[COST])}."
        return "\n".join([text, *self.verdicts()])

    def verdicts(self) -> list[str]:
        """Returns sentences on whether the policy beats the baseline, and keeps each limit."""
        found = [self._limit_verdict(name, limit) for name, limit in self.cost_limit.items()]
        if not (self.baseline and (interval := self.gain_interval)):
            return found
        verdict = "These episodes cannot tell the policy from the baseline"
        if interval[0] > 0:
            verdict = "The policy beats the baseline"
        elif interval[1] < 0:
            verdict = "The policy is worse than the baseline"
        ours, theirs = amount(self.mean_return), amount(self.baseline.mean_return)
        gain = f"{amount(self.gain)}{_interval_text(interval)}"
        return [f"{verdict}: it returns {ours} against {theirs}, a gain of {gain}.", *found]

    def _limit_verdict(self, name: str, limit: float) -> str:
        if math.isnan(mean := self.mean_costs[name]):
            return f"The limit on {name} could not be checked: the env gave no number for it."
        interval = confidence_interval(self.sums[name])
        text = (
            f"The policy {'keeps' if mean <= limit else 'breaks'} the limit of {amount(limit)} on "
            f"{name}, with {amount(mean)} in a mean episode{_interval_text(interval)}."
        )
        if interval[0] < limit < interval[1]:
            text += " The limit is within that interval, so play more episodes to be sure."
        if self.baseline and name in self.baseline.sums:
            text += f" The baseline has {amount(np.mean(self.baseline.sums[name]))}."
        return text

    def _repr_html_(self) -> str:
        drawn = Path(self.gif).is_file()
        return notebooks.text(self) + (
            notebooks.animation(Path(self.gif).read_bytes()) if drawn else ""
        )

    def metrics(self) -> dict[str, float]:
        """Returns the results under the metric names that a run logs."""
        counts = {"eval/wins": self.wins, "eval/draws": self.draws, "eval/losses": self.losses}
        more = {k: n / len(self.returns) for k, n in counts.items() if any(counts.values())}
        more |= {} if self.success_rate is None else {"eval/success_rate": self.success_rate}
        more |= {f"eval/info/{name}": mean for name, mean in self.info.items()}
        more |= {cost_metric(name): mean for name, mean in self.mean_costs.items()}
        more |= {EXCESS: self.excess} if self.cost_limit else {}
        if self.baseline:
            theirs = self.baseline.mean_return
            more |= {"eval/baseline_return": theirs, "eval/gain": self.mean_return - theirs}
        return {"eval/return": self.mean_return, "eval/length": self.mean_length} | more

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Evaluation:
        """The inverse of `dataclasses.asdict`, after a trip through JSON."""
        sums = {str(name): tuple(map(float, x)) for name, x in data["sums"].items()}
        baseline = cls.from_json(data["baseline"]) if data["baseline"] else None
        return dataclasses.replace(cls(**with_tuples(data)), sums=sums, baseline=baseline)


def mean_excess(results: Sequence[Evaluation]) -> float:
    """Returns the `excess` of several runs of one setting, by the mean of their costs."""
    if not results:
        return 0.0
    limits = results[0].cost_limit
    sums = {name: tuple(x.mean_costs.get(name, math.nan) for x in results) for name in limits}
    return Evaluation((), (), sums=sums, cost_limit=limits).excess
