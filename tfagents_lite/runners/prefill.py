"""Fills a new run's replay from logged episodes."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tfagents_lite.core.errors import OFFLINE, UsageError, log
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Array, Unroll
from tfagents_lite.datasets.dataset import read
from tfagents_lite.datasets.supply import USE_BANDIT
from tfagents_lite.datasets.tables import Misfit
from tfagents_lite.ops.control import take, tree_map
from tfagents_lite.replay import ReplayBuffer
from tfagents_lite.runners.group import RunnerGroup

_CHUNK = 512  # Steps that go to the replay at a time.


def _columns(count: int, envs: int, capacity: int) -> Array:
    """Returns indices that split a stream of `count` steps into `envs` columns.

    A column has at most `capacity` rows, and the newest steps are kept. Neighbouring columns share
    one step, so that no transition is lost. -1 is padding.
    """
    moves = min(-(-(count - 1) // envs), capacity - 1)
    starts = count - 1 - moves * np.arange(envs, 0, -1)
    return np.maximum(starts + np.arange(moves + 1)[:, None], -1)


def _blank_extras(replay: ReplayBuffer, rows: int) -> dict[str, Array]:
    return {name: tf.zeros([rows, replay.envs, width]) for name, width in replay.extras.items()}


def prefill(runners: RunnerGroup, path: str) -> None:
    spaces = runners.parts.spaces
    config: Any = runners.parts.config
    try:
        logged = read(path, config.columns, spaces, trust=config.trust, one_step=config.one_step)
    except Misfit as error:
        hint = f", which is the default: name yours with --env. {OFFLINE}"
        ending = hint if config.env == type(config).env else "."
        raise UsageError(f"{error} It was read for {config.env}{ending}") from None
    if not config.one_step:
        logged.warn_if_rows_look_separate(USE_BANDIT, unless_read_so=False)
    if logged.steps >= 10 * config.total_steps:
        log.warning(
            "This run takes few steps of its own beside those of %s, and will overrate the actions "
            "that they lack. %s", path, OFFLINE,
        )  # fmt: skip
    ends = np.flatnonzero(logged.stream.terminal & config.hindsight)
    if len(ends) and all(
        (x[ends] == x[ends - 1]).all() for x in logged.stream.observation.values()
    ):
        raise UsageError(
            f"{path} lacks its episodes' last observations, and --her needs the goals that "
            "those achieved. End each episode with a row for it."
        )
    actions = spaces.actions.from_env(tf.constant(logged.stream.action)).numpy()
    stream, kept = logged.stream._replace(action=actions), 0
    for runner in runners.members:
        actor = runner.actor
        parts, (current, _) = actor.parts, actor.current
        replay = parts.replay
        assert replay is not None
        index = _columns(len(actions), replay.envs, replay.rows - 1)
        first, last = stream.first[index] | (index < 0), stream.last[index] | (index < 0)
        first[0] = last[-1] = True
        kept += int((~last).sum())
        rows = max(1, min(_CHUNK // replay.envs, replay.rows // 2))
        for start in range(0, len(index), rows):
            # An unroll begins with the row before those that it adds.
            here = np.arange(start - 1, min(start + rows, len(index)))
            steps = take(stream, index[here])._replace(first=first[here], last=last[here])
            unroll = Unroll(tree_map(tf.constant, steps), {}, ())
            added, extras = unroll.after, _blank_extras(replay, len(here) - 1)
            if logged.behaviour is not None and "behaviour" in extras:
                extras["behaviour"] = logged.behaviour[index[here[1:]]]
            parts.update_around(unroll, functools.partial(replay.add, added, extras))
            if runner.unroller.relabel:
                runner.unroller.relabel(last[here[1:]])
        restart = take(current._replace(first=tf.ones_like(current.first)), None)
        replay.add(restart, _blank_extras(replay, 1))
    total = int((~stream.last).sum()) * len(runners.members)
    log.info("Replay starts with %s steps from %s.", f"{kept // len(runners.members):,}", path)
    if kept < total:
        log.warning("The earlier steps of %s do not fit. Raise --replay_capacity.", path)
    if logged.behaviour is None and replay and "behaviour" in replay.extras:
        log.warning("%s has no probabilities, so the current policy's stand in for them.", path)
