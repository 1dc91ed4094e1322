"""Off-policy evaluation: its options, its result, and the policy's actions on logged steps."""

from __future__ import annotations

import dataclasses
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tfagents_lite.core.config import TRUST_HELP
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.masks import MASK
from tfagents_lite.core.options import Options, option, options
from tfagents_lite.core.types import Array
from tfagents_lite.datasets.dataset import Dataset
from tfagents_lite.engine.evaluation import Evaluation
from tfagents_lite.serving.loading import Signature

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
        cls, starts: Array, logged: Evaluation, data: Dataset, gamma: float, *strays: float
    ) -> Estimate:
        """Builds an estimate from `starts` [episodes, members], the first steps' Q values."""
        from scipy.special import stdtrit

        episodes, members = starts.shape
        variance = starts.mean(0).var(ddof=1) + starts.mean(1).var() / max(episodes - 1, 1)
        mean, margin = (
            float(starts.mean()),
            float(stdtrit(members - 1, 0.975)) * math.sqrt(variance),
        )
        ours, theirs = (mean, (mean - margin, mean + margin)), (logged.mean_return, logged.interval)
        (deviation, unusual), discrete = strays, data.spaces.actions.kind == "Discrete"
        return cls(*ours, *theirs, gamma, deviation, unusual, episodes, data.steps, discrete)

    def __str__(self) -> str:
        def line(mean: float, interval: tuple[float, float]) -> str:
            known = math.isfinite(interval[0])
            return f"{mean:,.5g}" + " (95% interval {:,.5g} to {:,.5g})".format(*interval) * known

        strays = (
            f"takes another action than the logs in {self.deviation:.0%} of steps"
            if self.discrete
            else f"is {self.deviation:.0%} of the actions' range from the logged action"
        )
        lines = [
            f"Return discounted by {self.gamma:g}, estimated from {self.episodes:,} episodes "
            f"({self.steps:,} steps):",
            f"  this policy  {line(self.mean_return, self.interval)}",
            f"  the logs     {line(self.logged_return, self.logged_interval)}",
            f"It {strays}. In {self.unusual:.0%} of steps the logs hardly ever have its action.",
        ]
        doubt = "Do not trust the estimate: the logs do not show what those actions lead to."
        return "\n".join(lines + [doubt] * (self.unusual > TRUSTED))

    def metrics(self) -> dict[str, float]:
        """Returns the results under the metric names that a run logs."""
        return {
            ESTIMATED: self.mean_return,
            "eval/logged_return": self.logged_return,
            "eval/deviation": self.deviation,
            "eval/unusual": self.unusual,
        }


def rows_at_once(data: Dataset) -> int:
    """Returns how many of the dataset's steps a network is given in one call."""
    return max(2**22 // (512 + data.spaces.observation_bytes), 1)


def served_actions(serve: Signature, state_size: int, data: Dataset, asked: Any) -> Array:
    """Returns a policy's action at each logged step. A recurrent one is fed the logged actions."""
    steps, actions = data.stream, data.spaces.actions
    chosen, random = np.empty_like(steps.action), np.random.default_rng(asked.seed)
    firsts, lasts = np.flatnonzero(steps.first), np.flatnonzero(steps.last)
    size = rows_at_once(data)

    def choose(rows: Array, **memory: Array) -> Any:
        inputs = {name: x[rows] for name, x in steps.observation.items()} | memory
        inputs |= {"seed": random.integers(2**31, size=2, dtype=np.int32)} if asked.explore else {}
        outputs = serve(**{name: tf.constant(x) for name, x in inputs.items()})
        chosen[rows] = actions.from_outputs(outputs)
        return outputs.get("state")

    if not state_size:
        for start in range(0, len(chosen), size):
            choose(np.arange(start, min(start + size, len(chosen))))
        return chosen
    taken = actions.to_floats(actions.from_env(tf.constant(steps.action))).numpy()
    for start in range(0, len(firsts), size):
        rows, ends = firsts[start : start + size], lasts[start : start + size]
        state = np.zeros((len(rows), state_size), np.float32)
        while len(rows):
            state = np.array(choose(rows, state=state, reward=steps.reward[rows]))[rows < ends]
            rows, ends = rows[rows < ends] + 1, ends[rows < ends]
            state[:, -actions.width :] = taken[rows]
    return chosen


def function_actions(function: Callable[..., Any], data: Dataset) -> Array:
    """Returns a function's action at each logged step, calling it as `FunctionPlayer` does."""
    steps, spaces = data.stream, data.spaces
    extras = {"reward", "info"} & inspect.signature(function).parameters.keys()
    chosen, actions = np.empty_like(steps.action), spaces.actions
    for row in range(len(chosen)):
        if steps.first[row]:
            getattr(function, "reset", lambda: None)()
        if steps.terminal[row]:
            chosen[row] = steps.action[row]
            continue
        seen = {name: x[row] for name, x in steps.observation.items()}
        known = {"reward": steps.reward[row], "info": {MASK: seen[MASK]} if MASK in seen else {}}
        given = function(spaces.as_observed(seen), **{name: known[name] for name in extras})
        try:
            chosen[row] = actions.flat(given)
        except (TypeError, ValueError, LookupError):
            raise UsageError(
                f"The function gave {given!r:.80}, and the logs have {actions}."
            ) from None
    return chosen


def check_known(chosen: Array, data: Dataset) -> None:
    """Refuses actions outside the dataset's space, for which a Q network has no output."""
    actions = data.spaces.actions
    if actions.sizes and not actions.parts:
        counted = chosen.reshape(len(chosen), -1) - actions.starts
        if (outside := ((counted < 0) | (counted >= actions.sizes)).any(1)).any():
            raise UsageError(
                f"The policy takes the action {chosen[outside.argmax()]}, which {data.name} never "
                "does, so nothing there tells what it leads to."
            )
