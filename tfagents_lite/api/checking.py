"""Checks an env for problems, without training on it."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import logging
import re
import traceback
import warnings
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import check_env

from tfagents_lite.core.config import Config
from tfagents_lite.core.errors import TrainingError, UsageError, log
from tfagents_lite.core.options import option, options
from tfagents_lite.core.run_config import EnvConfig
from tfagents_lite.core.text import amount
from tfagents_lite.envs import instances
from tfagents_lite.envs.checks import ENV_FAILURES, failure
from tfagents_lite.envs.reading import MOST_LINES, reading
from tfagents_lite.envs.source import EnvSource
from tfagents_lite.envs.survey import Survey
from tfagents_lite.networks.inputs import treatment
from tfagents_lite.settings import objects, sources
from tfagents_lite.settings.checks import fitting_agents

# Matches Gymnasium's warnings about things that this library handles, which are not reported.
_HANDLED = "infinity|symmetric and normalized|render|unconventional shape|unwrapped|upper and lower"


# fmt: off
@options
class CheckOptions(EnvConfig):
    """Plays an env at random, and says how it is read, which agents fit and what is suspect."""

    env: str = ""
    episodes: int = option(100, "Most episodes to play.", low=1)
    seconds: float = option(3.0, "Most time to play for.", above=0)
    seed: int = option(0, "Seeds the episodes and the actions.", low=0)
# fmt: on


@dataclasses.dataclass(frozen=True)
class Report:
    reading: str
    measured: dict[str, str]
    agents: list[str]
    suspect: list[str]
    fault: str  # What would stop a run, if anything.

    def __str__(self) -> str:
        width = max(map(len, self.measured), default=0)
        lines = [self.reading, "With random actions:"]
        lines += [f"  {name:<{width}}  {text}" for name, text in self.measured.items()]
        lines.append(f"Agents that fit: {', '.join(self.agents)}")
        found = [self.fault, *self.suspect] if self.fault else self.suspect
        lines += ["Suspect:", *(f"  - {x}" for x in found)] if found else ["Nothing is suspect."]
        return "\n".join(lines)


@contextlib.contextmanager
def _notices(found: list[str]) -> Iterator[None]:
    def keep(record: logging.LogRecord) -> bool:
        found.append(record.getMessage())
        return False

    log.addFilter(keep)
    try:
        yield
    finally:
        log.removeFilter(keep)


def _gymnasiums_findings(source: EnvSource) -> list[str]:
    """Returns the warnings and errors of Gymnasium's env checker.

    The checker supports only single envs. It also takes actions that a mask forbids, so errors
    raised by an env that has a mask are ignored.
    """
    spaces = source.spaces
    if spaces.players or spaces.seats or source.atari or isinstance(source, instances.VectorSource):
        return []
    found = []
    with source.surroundings(), warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        with contextlib.closing(source.single()) as env:
            try:
                check_env(env.unwrapped, skip_render_check=True, skip_close_check=True)
            except ENV_FAILURES as error:
                innermost, _ = list(traceback.walk_tb(error.__traceback__))[-1]
                if "env_checker" in innermost.f_code.co_filename or not spaces.limits_actions:
                    found.append(failure(error))
    found += [str(one.message) for one in said if one.category is UserWarning]
    plain = (re.sub(r"\x1b\[\d*m|WARN: ", "", x).partition("\n")[0] for x in found)
    return [f"Gymnasium's checker: {x}" for x in dict.fromkeys(plain) if not re.search(_HANDLED, x)]


def _span(values: Any) -> str:
    return f"{amount(float(np.min(values)))} to {amount(float(np.max(values)))}"


def _measured(survey: Survey) -> dict[str, str]:
    found = {name: _span(both) for name, both in list(survey.ranges.items())[:MOST_LINES]}
    if survey.rewards:
        found["reward"] = _span(survey.rewards)
        found["speed"] = f"{len(survey.rewards) / survey.seconds:,.0f} steps a second"
    if survey.returns:
        found["return"] = f"{_span(survey.returns)}, mean {amount(np.mean(survey.returns))}"
        count, steps = len(survey.returns), _span(survey.lengths)
        found["episodes"] = f"{count}, lasting {steps} steps; {survey.terminated} terminated"
    return found


def _suspect(survey: Survey, source: EnvSource) -> Iterator[str]:
    steps, spaces = len(survey.rewards), source.spaces
    if not survey.returns and not source.time_limit:
        yield f"No episode ended in {steps:,} steps. If none ever does, set --max_episode_steps."
    all_alike = len(survey.returns) == survey.terminated == survey.equally_long >= 5
    if all_alike and survey.lengths[0] > 1:
        yield (
            f"Every episode terminated after {survey.lengths[0]} steps. If that is a time limit "
            "which the observation does not show, return truncated instead."
        )
    if steps and not spaces.players:  # In a game, the players' rewards may sum to 0.
        if not any(survey.rewards):
            yield "Every reward was 0. If rewards are that rare, an agent may never find one."
        for field in spaces.fields:
            low, high = (np.asarray(x, float) / field.scale for x in survey.ranges[field.name])
            if field.kind not in ("mask", "presence", "links") and (low == high).all():
                yield f"{field.name} never changed."
            if field.kind == "image" and field.dtype == "uint8" and 0 < high.max() < 0.02:
                yield f"{field.name} stays under 2% of its Box's upper bound. Lower that bound."
    if not all(entry.bounded for entry in spaces.actions.entries.values()) and not spaces.players:
        yield "The actions are unbounded, so agents start by trying values near 0."
    if not survey.repeats:
        yield "The same seed and actions gave other steps, so runs cannot repeat or resume exactly."
    elif survey.draws_globally:
        yield "It draws from random or np.random. With self.np_random, runs also resume exactly."


def check(env: Any = None, **options: Any) -> Report:
    """Checks an env in a few seconds, with Gymnasium's checker and some random episodes.

    Args:
        env: As for `train`.
        **options: The flags of the `check` command.

    Returns:
        A report to print. It has the `agents` that fit, what is `suspect`, and any `fault` that
        would stop a run.

    Example:
        >>> report = tl.check("Pendulum-v1", episodes=2)
        >>> "sac" in report.agents, report.fault
        (True, '')
    """
    if env is None:
        raise UsageError("Say which env with --env=ID or --env=module:function.")
    asked = CheckOptions.from_keywords(objects.split(options | {"env": env})[0])
    source = instances.source_for(sources.env_config(asked), env)
    survey, suspect, fault = Survey(), list[str](), ""
    with _notices(suspect):
        source.announce()
        try:
            source.refuse_adapting_wrapper()
            survey.play(source, asked.episodes, asked.seconds, asked.seed)
        except (TrainingError, UsageError, gym.error.Error) as error:
            fault = f"A run would stop: {error}"
    if not fault:
        suspect += [*_suspect(survey, source), *_gymnasiums_findings(source)]
    as_by_default = Config(normalize_observations=not source.atari)
    read_as = reading(source, functools.partial(treatment, config=as_by_default))
    return Report(read_as, _measured(survey), fitting_agents(source.spaces), suspect, fault)
