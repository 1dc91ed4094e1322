"""The options and the result of estimating a return from logs."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.core.options import Options, option, options
from tfagents_lite.core.run_config import TRUST_HELP
from tfagents_lite.core.types import Array
from tfagents_lite.datasets.dataset import Dataset

ESTIMATED, UNUSUAL = "eval/estimated_return", "eval/unusual"
NORMAL_QUANTILE, MOST_SKEW = 1.96, 0.35  # Beyond that skewness of a mean, its correction fails.
MOST_UNTRIED_STEPS = 0.1  # The largest share of untried actions that still gets an estimate.


# fmt: off
@options
class EstimateOptions(Options):
    dataset: str = option(
        "", "Estimate the return from these logs, and play no env. Of a run's own dataset, only "
        "the episodes that it held out are used.")
    columns: dict[str, Any] | None = option(
        None, "The dataset's columns, written as for training. auto: those of the run.")
    gamma: float = option(0.99, "With --dataset, the discount of the returns.", low=0, high=0.9999)
    updates: int = option(4_000, "With --dataset, the updates of the Q networks.", low=1)
    seed: int = option(0, "Seeds the episodes, which are not those of training.", low=0)
    explore: bool = option(False, "Sample actions rather than act greedily.")
    trust: bool = option(False, TRUST_HELP)
# fmt: on


class Mean(NamedTuple):
    """An estimated mean and its 95% interval."""

    value: float = math.nan
    interval: tuple[float, float] = (math.nan, math.nan)

    @classmethod
    def of_shares(cls, value: float, shares: Array, variance: float = 0.0) -> Mean:
        """From each independent unit's share in the error, and any further `variance`."""
        from scipy.special import stdtrit

        if (count := len(shares)) < 2:
            return cls(float(value))
        variance += count * shares.var(ddof=1)
        margin = float(stdtrit(count - 1, 0.975)) * math.sqrt(variance)
        return cls(float(value), (float(value) - margin, float(value) + margin))

    @classmethod
    def of_values(cls, values: Array, variance: float = 0.0) -> Mean:
        """From independent values. The interval allows for their skewness (Hall 1992), since a
        sample that misses some rare large values has both a low mean and a small spread."""
        mean, plain = values.mean(), cls.of_shares(values.mean(), values / len(values), variance)
        if not (margin := plain.interval[1] - plain.value) > 0:
            return plain
        error = margin / NORMAL_QUANTILE
        skew = np.clip(
            np.mean(((values - mean) / error) ** 3) / len(values) ** 2, -MOST_SKEW, MOST_SKEW
        )
        if abs(skew) < 1e-6:
            return plain
        quantiles = np.array([NORMAL_QUANTILE, -NORMAL_QUANTILE])
        low, high = mean - error * 3 * (np.cbrt(1 + skew * (quantiles - skew / 6)) - 1) / skew
        return cls(plain.value, (float(low), float(high)))

    def __str__(self) -> str:
        if not math.isfinite(self.interval[0]):
            return f"{self.value:,.5g}"
        return "{:,.5g} (95% interval {:,.5g} to {:,.5g})".format(self.value, *self.interval)


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A policy's gain over the one that made some logs, estimated from those logs.

    One-step decisions get the doubly robust estimate. Episodes get fitted Q evaluation, and their
    returns are discounted, start at the logged first steps, and extend past a truncated episode.

    Args:
        gain: The policy's return less the logged policy's. It is NaN if there is no estimate.
        gain_interval: The 95% interval of `gain`.
        mean_return: The policy's estimated return, or NaN.
        interval: The 95% interval of `mean_return`.
        logged_return: The return of the behaviour policy, which made the logs.
        logged_interval: The 95% interval of `logged_return`.
        unsupported: Why the logs cannot support an estimate, or "" if they can.
        caveat: Any actions of the policy that the logs never tried, too few to withhold the
            estimate. The interval does not allow for what they might do.
        unusual: The share of steps in which the logs never tried the policy's action.
        deviation: For Discrete actions, the share of steps in which the policy's action is not the
            logged one. For others, the mean distance between the two, as a share of their range.
        effective_samples: How many steps of the policy's own would say as much as these logs.
        ips_gain: For one-step decisions, the gain by inverse propensities alone.
        ips_interval: The 95% interval of `ips_gain`.
        fitted_propensities: Whether one-step logs had no propensities, so that they were fitted.
        one_step: Whether the logs are one-step decisions.
        gamma: The discount of episodes' returns.
        episodes: The number of episodes that the estimate uses.
        steps: The number of transitions in those episodes.
        discrete: Whether the actions are Discrete.

    Example:
        >>> logs = tl.record(lambda x: int(x[2] > 0), "pushes.npz", env="CartPole-v1", episodes=2)
        >>> tl.evaluate(lambda x: int(x[2] > 0), dataset=logs, updates=10).deviation
        0.0
    """

    gain: float
    gain_interval: tuple[float, float]
    mean_return: float
    interval: tuple[float, float]
    logged_return: float
    logged_interval: tuple[float, float]
    ips_gain: float
    ips_interval: tuple[float, float]
    unusual: float
    unsupported: str
    caveat: str
    deviation: float
    gamma: float
    episodes: int
    steps: int
    discrete: bool
    one_step: bool
    effective_samples: float = math.nan
    fitted_propensities: bool = False

    @classmethod
    def of(
        cls,
        data: Dataset,
        support: tuple[float, str, str],
        deviation: float,
        gamma: float,
        **figures: Any,
    ) -> Estimate:
        """Builds an estimate from the `Mean`s gain, policy, logged and ips, where they exist."""
        means = [
            x for name in ("gain", "policy", "logged", "ips") for x in figures.pop(name, Mean())
        ]
        kind = data.spaces.actions.kind == "Discrete", data.is_one_step
        return cls(*means, *support, deviation, gamma, data.episodes, data.steps, *kind, **figures)  # type: ignore[call-arg]

    def __str__(self) -> str:
        what = "Reward per decision" if self.one_step else f"Return discounted by {self.gamma:g}"
        size = (
            f"{self.steps:,} rows"
            if self.one_step
            else f"{self.episodes:,} episodes ({self.steps:,} steps)"
        )
        if self.unsupported:
            return (
                f"There is no estimate from these {size}. {self.unsupported}\n"
                "Log more of what the policy does, or keep the policy closer to the logs."
            )
        rows = {
            "gain": Mean(self.gain, self.gain_interval),
            "this policy": Mean(self.mean_return, self.interval),
            "the logs": Mean(self.logged_return, self.logged_interval),
            "gain by IPS": Mean(self.ips_gain, self.ips_interval),
        }
        lines = [f"{what}, estimated from {size}:"]
        lines += [f"  {name:<12} {x}" for name, x in rows.items() if not math.isnan(x.value)]
        low, high = self.gain_interval
        verdict = "beats" if low > 0 else "is worse than" if high < 0 else "cannot be told from"
        differs = (
            f"takes another action in {self.deviation:.0%} of steps"
            if self.discrete
            else f"is {self.deviation:.0%} of the actions' range from its action"
        )
        lines.append(
            f"The policy {verdict} the logged one, and {differs}. The effective sample size is "
            f"{self.effective_samples:,.0f}."
        )
        if self.caveat:
            lines.append(
                f"{self.caveat} The figures hold only if those do as well as a model guesses."
            )
        if self.fitted_propensities:
            lines.append(
                "The logs have no propensity column, so the propensities were fitted. That is "
                "right only if the observation holds all that the logged actions depended on."
            )
        return "\n".join(lines)

    def metrics(self) -> dict[str, float]:
        """Returns the results under the metric names that a run logs, apart from those it lacks."""
        found = {
            ESTIMATED: self.mean_return,
            "eval/estimated_gain": self.gain,
            "eval/logged_return": self.logged_return,
            "eval/deviation": self.deviation,
            UNUSUAL: self.unusual,
        }
        return {name: x for name, x in found.items() if math.isfinite(x)}
