"""The options that may change while an agent lives: its budget, periods and evaluation."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from tfagents_lite.core.config import Config
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.options import parsed
from tfagents_lite.envs.source import EnvSource
from tfagents_lite.runners.group import RunnerGroup
from tfagents_lite.settings import objects, sources
from tfagents_lite.settings.resolving import Resolved

_PERIODS = ("eval_every", "checkpoint_every", "log_every")
_EVALUATION = ("eval_env", "eval_env_kwargs", "eval_episodes", "stop_at_return")
_PER_FIT = (*_PERIODS, *_EVALUATION, "mlflow", "wandb")  # One call of `fit` may change these.


def is_due(period: int | None, last: int, steps: int) -> bool:
    """Whether a multiple of `period` has been passed since step `last`."""
    return steps // period > max(last, 0) // period if period else False


def next_due(steps: int, *periods: int | None) -> list[int]:
    """Returns the next multiple of each period that is switched on."""
    return [(steps // period + 1) * period for period in periods if period]


class Plan:
    """The only code that changes the config of a run once it is built.

    `total_steps` and the periods follow each call of `fit`, unless the user has set them.
    """

    def __init__(self, runners: RunnerGroup, resolved: Resolved) -> None:
        self._runners, self._job, self._given = runners, runners.job, resolved.given
        self._default_eval_env = resolved.eval_env
        self._eval_source: EnvSource | None = None
        self._evaluation: tuple[Any, ...] = ()  # The env and the options that it was made from.
        # The values that hold whenever a call of `fit` gives no others.
        self._defaults = {
            name: getattr(self._job.config, name) for name in (*_PER_FIT, "total_steps")
        }
        self._state: dict[str, Any] = {}

    def get_state(self) -> dict[str, Any]:
        rules = self._runners.parts.optimizer_factory.followers
        rate = self._job.config.learning_rate, rules[0].rate_set_by_hand() if rules else None
        return {"extra": self._state, "learning_rate": rate}

    def set_state(self, state: Mapping[str, Any], new: bool) -> None:
        """Restores the plan. `new` says that the run has neither trained nor been loaded."""
        unset = [name for name in _PERIODS if self._defaults[name] is None]
        self._state = dict(state.get("extra", {}))
        automatic = self._state.get("automatic", [*unset, "total_steps"] if new else unset)
        self._state["automatic"] = [name for name in automatic if name not in self._given]
        self._defaults |= {name: None for name in self._state["automatic"] if name in _PERIODS}
        self.apply(self._defaults)
        # A rate that a callback set holds until the options ask for another.
        option, by_hand = state.get("learning_rate", (None, None))
        if by_hand is not None and option == self._job.config.learning_rate:
            self._runners.parts.optimizer_factory.set_learning_rate(by_hand)

    def apply(self, changes: Mapping[str, Any]) -> None:
        job = self._job
        job.config = dataclasses.replace(job.config, **changes).with_periods()
        self._runners.parts.clock.set_total_steps(job.config.total_steps)
        if "warmup_steps" not in job.given:
            self._runners.fit_warmup_into(job.config.total_steps)

    def next_fit(
        self, steps: Any, keywords: Mapping[str, Any], source: EnvSource, monitored: bool
    ) -> int:
        """Applies the options of one call of `Agent.fit`, and returns the step at which it ends.

        If a callback has `monitored` evaluation, none is skipped. A refused call changes nothing.
        """
        plain, things = objects.split(keywords)
        changes = parsed(type(self._job.config), plain)
        if refused := sorted(changes.keys() - _PER_FIT):
            raise UsageError(
                f"Give {refused[0]} when you make or load the agent. fit takes "
                f"{', '.join(_PER_FIT)} and logdir."
            )
        goal, automatic = self._goal(steps), "total_steps" in self._state["automatic"]
        # A later goal lengthens the run, as a larger --total_steps does for a command.
        total = goal if automatic else max(self._defaults["total_steps"], goal)
        values: dict[str, Any] = self._defaults | changes | {"total_steps": total}
        config = dataclasses.replace(self._job.config, **values)
        if config.stop_at_return is not None and not config.eval_episodes:
            raise UsageError("stop_at_return needs evaluation. Set eval_episodes above 0.")
        env = things.get("eval_env") if "eval_env" in changes else self._default_eval_env
        self._make_evaluation_source(config, source, env)
        self.apply(values | {"eval_every": config.eval_period} if monitored else values)
        self._state["goal"] = goal
        if not automatic:
            self._defaults["total_steps"] = total
        return goal

    def _goal(self, steps: Any) -> int:
        """Returns the step that is `steps` further on. Those by which the last call overshot its
        goal, to finish an unroll, count among them."""
        runners, config = self._runners, self._job.config
        if steps is None:
            return self._defaults["total_steps"]
        try:
            count = parsed(type(config), {"total_steps": steps})["total_steps"]
        except UsageError:
            raise UsageError(f"fit takes a whole number of steps, not {steps!r:.60}.") from None
        now = runners.steps + runners.pending_steps
        last_goal = self._state.get("goal", now)
        envs = runners.parts.num_envs * config.actor_count * runners.parts.replicas.workers
        return count + (last_goal if 0 <= now - last_goal < envs * config.unroll_length else now)

    def evaluation_source(self, training: EnvSource) -> EnvSource | None:
        """Returns the source of evaluation's envs, or None if the run is not evaluated."""
        if not self._evaluation:
            self._make_evaluation_source(self._job.config, training, self._default_eval_env)
        return self._eval_source

    def _make_evaluation_source(self, config: Config, training: EnvSource, env: Any) -> None:
        """Keeps the last source if the same is asked for, to avoid tracing again."""
        asked = env, *(getattr(config, name) for name in _EVALUATION)
        if asked != self._evaluation:
            self._eval_source = sources.for_evaluation(config, training, env)
            self._evaluation = asked

    def extend_past(self, steps: int) -> None:
        """Doubles `total_steps` whenever steps taken by `act` and `observe` reach it.

        Otherwise an annealed learning rate would stay at its end, and nothing would be learned.
        """
        total = self._job.config.total_steps
        if steps < total:
            return
        while total <= steps:
            total = max(2 * total, 1)
        self._runners.settle()
        self._defaults["total_steps"] = total
        self.apply({"total_steps": total})
