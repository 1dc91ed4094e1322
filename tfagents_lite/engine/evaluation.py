"""The result of playing episodes."""

from __future__ import annotations

import dataclasses
import math
from pathlib import Path

import numpy as np

from tfagents_lite.core.text import amount
from tfagents_lite.monitoring import notebooks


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

    @property
    def mean_return(self) -> float:
        return float(np.mean(self.returns))

    @property
    def mean_length(self) -> float:
        return float(np.mean(self.lengths))

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% confidence interval of the mean return."""
        freedom = len(self.returns) - 1
        if not freedom:
            return -math.inf, math.inf
        from scipy.special import stdtrit  # The inverse of Student's distribution function.

        t = float(stdtrit(freedom, 0.975))
        margin = t * float(np.std(self.returns, ddof=1)) / math.sqrt(freedom + 1)
        return self.mean_return - margin, self.mean_return + margin

    def __str__(self) -> str:
        low, high = self.interval
        spread = f" (95% interval {amount(low)} to {amount(high)})" if math.isfinite(low) else ""
        text = (
            f"Mean return {amount(self.mean_return)}{spread}, mean length {self.mean_length:.1f}, "
            f"over {len(self.returns)} episode{'s' if len(self.returns) > 1 else ''}."
        )
        if self.success_rate is not None:
            text += f" Success rate {self.success_rate:.0%}."
        if self.wins or self.draws or self.losses:
            text += f" Wins {self.wins}, draws {self.draws}, losses {self.losses}."
        return text

    def _repr_html_(self) -> str:
        drawn = Path(self.gif).is_file()
        return notebooks.text(self) + (
            notebooks.animation(Path(self.gif).read_bytes()) if drawn else ""
        )

    def metrics(self) -> dict[str, float]:
        """Returns the results under the metric names that a run logs."""
        counts = {"eval/wins": self.wins, "eval/draws": self.draws, "eval/losses": self.losses}
        shares = {k: n / len(self.returns) for k, n in counts.items() if any(counts.values())}
        shares |= {} if self.success_rate is None else {"eval/success_rate": self.success_rate}
        return {"eval/return": self.mean_return, "eval/length": self.mean_length} | shares
