"""Where a sweep's settings come from: a grid, or an Optuna search."""

from __future__ import annotations

import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.imports import import_extra
from tfagents_lite.core.options import Options, offered, parsed

MOST_SETTINGS = 100_000
# The number of random trials before the search starts to learn from results, or to prune.
_RANDOM_TRIALS = 5
_BELOW_ANY_RETURN = 1e40
_RANGE = '{"low": 0.9, "high": 0.999}, with "log": true if you like'


def plain(cls: type[Options], values: Mapping[str, Any]) -> dict[str, Any]:
    """Validates the options, and returns them in their canonical JSON form."""
    return json.loads(json.dumps(parsed(cls, values)))


def expand(cls: type[Options], grids: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Returns every combination within each grid. A value that is not a list is held fixed."""
    found: dict[str, dict[str, Any]] = {}
    for grid in grids or [{}]:
        axes = [x if isinstance(x, list) else [x] for x in grid.values()]
        if [] in axes:
            raise UsageError(f"--grid gives no value for {list(grid)[axes.index([])]}.")
        for values in itertools.product(*axes):
            setting = plain(cls, dict(zip(grid, values, strict=True)))
            found[json.dumps(setting, sort_keys=True)] = setting
            if len(found) > MOST_SETTINGS:
                raise UsageError(f"--grid has over {MOST_SETTINGS:,} settings. Use --search.")
    return list(found.values())


def usual_space(agent: Any, shared: Mapping[str, Any]) -> dict[str, Any]:
    """Returns an agent's own search space, without the options that the user has set."""
    space = dict(agent.search_space)
    if shared.get("baseline") and not shared.get("init_from"):
        space["imitation_weight"] = {"low": 0.1, "high": 3.0, "log": True}
    free = {field.name for field in offered(agent.Config)} - shared.keys()
    if str(shared.get("optimizer")).startswith("<"):  # A Keras optimizer has its own rate.
        free.discard("learning_rate")
    return {name: axis for name, axis in space.items() if name in free}


def objective(score: float, excess: float) -> float:
    """Returns what the search maximizes. Its sampler and pruner only compare values, so a setting
    that breaks a limit is given one below any return."""
    return -_BELOW_ANY_RETURN * (1 + excess) if excess else score


class Search:
    """An in-memory Optuna study. A resumed sweep replays its earlier trials into it."""

    def __init__(
        self, cls: type[Options], ranges: Mapping[str, Any], prune: bool, seed: int
    ) -> None:
        self._optuna = optuna = import_extra("optuna", "search", "--search")
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._space = {k: self._distribution(cls, k, v) for k, v in ranges.items()}
        pruners = optuna.pruners
        self._study = optuna.create_study(
            direction="maximize",
            sampler=optuna.samplers.TPESampler(
                n_startup_trials=_RANDOM_TRIALS, constant_liar=True, seed=seed
            ),
            # Early returns say little, so no trial is pruned at its first two evaluations.
            pruner=pruners.MedianPruner(_RANDOM_TRIALS, 2) if prune else pruners.NopPruner(),
        )

    def _distribution(self, cls: type[Options], name: str, given: Any) -> Any:
        kinds = self._optuna.distributions
        # Choices are stored as JSON text, since Optuna does not accept a list as a choice.
        if isinstance(given, list) and given:
            choices = (json.dumps(plain(cls, {name: x})[name]) for x in given)
            return kinds.CategoricalDistribution(list(dict.fromkeys(choices)))
        if not isinstance(given, dict) or given.keys() - {"log"} != {"low", "high"}:
            raise UsageError(f"--search: give {name} a list of choices, or a range like {_RANGE}.")
        low, high = (plain(cls, {name: given[end]})[name] for end in ("low", "high"))
        if {type(low), type(high)} not in ({int}, {float}):
            raise UsageError(f"--search: {name} is no number, so give it a list of choices.")
        try:
            whole = isinstance(low, int)
            make = kinds.IntDistribution if whole else kinds.FloatDistribution
            return make(low, high, log=bool(given.get("log")))
        except ValueError as error:
            raise UsageError(f"--search: the range of {name} cannot be used: {error}") from None

    def _is_choice(self, name: str) -> bool:
        return hasattr(self._space[name], "choices")

    def ask(self, earlier: Mapping[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Returns an Optuna trial and its setting, which is new unless `earlier` is given."""
        if earlier is not None:
            self._study.enqueue_trial(
                {k: json.dumps(v) if self._is_choice(k) else v for k, v in earlier.items()}
            )
        trial = self._study.ask(self._space)
        return trial, {
            k: json.loads(v) if self._is_choice(k) else self._rounded(k, v)
            for k, v in trial.params.items()
        }

    def _rounded(self, name: str, value: Any) -> Any:
        """Rounds a float to four digits, for a readable command, if it stays close and in range."""
        short, space = float(f"{value:.4g}"), self._space[name]
        near = abs(short - value) <= (space.high - space.low) / 100
        inside = space.low <= short <= space.high
        return short if isinstance(value, float) and near and inside else value

    def hopeless(self, trial: Any, curve: Sequence[float]) -> bool:
        """Notes a trial's evaluations so far, and says whether it trails the finished ones."""
        for number in range(len(trial.user_attrs.get("told", ())), len(curve)):
            trial.report(curve[number], number)
        trial.set_user_attr("told", list(curve))
        return bool(trial.should_prune())

    def tell(self, trial: Any, score: float | None, pruned: bool) -> None:
        """Reports a trial's result to Optuna. With no score it has failed, unless pruned."""
        states = self._optuna.trial.TrialState
        if pruned or score is None:
            self._study.tell(trial, state=states.PRUNED if pruned else states.FAIL)
        else:
            self._study.tell(trial, score)
