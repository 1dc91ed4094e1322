"""The result of playing episodes."""

from __future__ import annotations

import dataclasses
import math
from pathlib import Path
from typing import Any

import numpy as np

from tfagents_lite.core.text import amount
from tfagents_lite.monitoring import notebooks


def _interval(samples: Any) -> tuple[float, float]:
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
        costs: Each episode's sum of `info["cost"]`. It is empty if the env gives no cost.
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
    costs: tuple[float, ...] = ()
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
        return _interval(self.returns)

    @property
    def mean_cost(self) -> float | None:
        """The mean over episodes of the sum of `info["cost"]`, or None if the env gives no cost."""
        return float(np.mean(self.costs)) if self.costs else None

    @property
    def gain(self) -> float | None:
        """The mean return less the baseline's, or None if no baseline was played."""
        return self.mean_return - self.baseline.mean_return if self.baseline else None

    @property
    def gain_interval(self) -> tuple[float, float] | None:
        """The 95% confidence interval of `gain`, from the difference in each episode."""
        return (
            _interval(np.subtract(self.returns, self.baseline.returns)) if self.baseline else None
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
        if self.mean_cost is not None:
            text += f" Mean cost {amount(self.mean_cost)}."
        if self.baseline and (interval := self.gain_interval):
            verdict = "These episodes cannot tell which is better."
            if interval[0] > 0 or interval[1] < 0:
                verdict = f"The policy returns {'more' if interval[0] > 0 else 'less'}."
            text += f"\nThe baseline: {self.baseline}"
            text += f"\nGain over it {amount(self.gain)}{_interval_text(interval)}. {verdict}"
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
        more |= {} if self.mean_cost is None else {"eval/cost": self.mean_cost}
        return {"eval/return": self.mean_return, "eval/length": self.mean_length} | more
