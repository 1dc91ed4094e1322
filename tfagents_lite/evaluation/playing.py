"""Evaluates on request: a served policy or a plain function, with an animation if asked."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.core.errors import TrainingError, UsageError, log
from tfagents_lite.core.options import Options, option, options
from tfagents_lite.core.run_config import limits_by_name
from tfagents_lite.core.surroundings import seed_globally
from tfagents_lite.core.types import Array
from tfagents_lite.engine.algorithm import Algorithm
from tfagents_lite.engine.evaluation import Evaluation
from tfagents_lite.envs.checks import as_info, as_reward, failure
from tfagents_lite.envs.infos import EpisodeInfos, plain_data
from tfagents_lite.envs.source import EnvSource
from tfagents_lite.evaluation import baselines
from tfagents_lite.evaluation.evaluator import Evaluator, Watcher, batch_size
from tfagents_lite.monitoring import animation
from tfagents_lite.ops.keys import derive_seed
from tfagents_lite.saving import files
from tfagents_lite.serving.loading import Signature

LONGEST_GIF = 2000  # Frames.


# fmt: off
@options
class PlayOptions(Options):
    episodes: int = option(100, "Episodes to play.", low=1, high=10**8)
    env: str = option("", "Another env with the same spaces. Default: the run's own.")
    env_kwargs: dict[str, Any] | None = option(None, "Arguments for the env, as JSON.")
    max_episode_steps: int | None = option(None, "Time limit; auto keeps the run's.", low=1)
    max_rows: int | None = option(None, "The most rows of a set; auto keeps the run's.", low=1)
    max_edges: int | None = option(None, "The most edges of a graph; auto keeps the run's.", low=1)
    seed: int = option(0, "Seeds the episodes, which are not those of training.", low=0)
    baseline: str = option(
        "", "Also play this run, export or module:function on the same episodes, for the gain.")
    cost_limit: float | dict[str, float] | None = option(
        None, "Say whether a mean episode keeps this limit, as in training. auto: the run's own.")
    opponent: str = option("random", "In a turn-based game: random, a run, or module:function.")
    single_instance: bool | None = option(None, "Keep only one env alive. auto: as the run did.")
    explore: bool = option(False, "Sample actions rather than act greedily.")
    gif: str = option("", "Write an animation to this file.")
    window: bool = option(False, "Show the episodes live.")

    @property
    def env_changes(self) -> dict[str, Any]:
        """None is no change."""
        names = "env_kwargs", "max_episode_steps", "max_rows", "max_edges", "single_instance"
        return {name: getattr(self, name) for name in names}
# fmt: on


@contextlib.contextmanager
def _watching(asked: PlayOptions, source: EnvSource) -> Iterator[Watcher | None]:
    if asked.gif and Path(asked.gif).is_dir():
        raise UsageError(f"--gif={asked.gif} is a folder. Name a file, such as episode.gif.")
    images: list[Any] = []
    window = animation.Window(source.config.env, source.fps) if asked.window else None

    def watch(frame: Array) -> bool:
        recording = bool(asked.gif) and len(images) < LONGEST_GIF
        if recording:
            images.append(animation.fitted(frame, 420))
        return bool(window and window(frame)) or recording

    with contextlib.closing(window) if window else contextlib.nullcontext():
        yield watch if window or asked.gif else None
    if images:
        files.write_bytes(Path(asked.gif), animation.gif(images, source.fps))
    elif asked.gif:
        log.warning("No GIF was written: %s draws nothing.", source.config.env)


class Served(NamedTuple):
    """A policy that acts on batches of observations, as an export does."""

    serve: Signature
    state_size: int


def play(
    policy: Served | Callable[..., Any],
    source: EnvSource,
    asked: PlayOptions,
    cap: int,
    objects: Mapping[str, Any],
    device: str = "",
    limits: Mapping[str, float] | None = None,
) -> Evaluation:
    """Evaluates a served policy or a function, and any baseline on the same episodes.

    `objects` holds the Python objects, if any, behind `asked.opponent` and `asked.baseline`.
    `limits` are the run's own limits on cost.
    """
    opponent, widest = objects.get("opponent") or asked.opponent, 1 if asked.window else None

    limits = dict(limits or {}) if asked.cost_limit is None else limits_by_name(asked.cost_limit)
    given = objects.get("baseline", asked.baseline or None)
    if source.compiled and (limits or given is not None):
        source = copy.copy(source)
        source.compiled = False  # A compiled env gives no `info`, and seeds its episodes otherwise.

    def played(who: Any, explore: bool, watch: Watcher | None) -> Evaluation:
        rule = None
        if source.spaces.seats and isinstance(policy, Served) and not isinstance(who, Served):
            rule, who = who, policy  # In a turn-based game, a function takes the policy's seat.
        if not isinstance(who, Served):
            return _play_function(who, source, asked, cap, widest, watch)
        evaluator = Evaluator(
            who.serve, who.state_size, source, asked.episodes, cap, explore=explore,
            render=bool(watch), widest=widest, opponent=opponent, device=device, limits=limits,
        )  # fmt: skip
        with contextlib.closing(evaluator):
            return evaluator(asked.seed, watch, baseline=rule)

    with _watching(asked, source) as watch:
        baseline = None if given is None else played(_baseline(given, source), False, None)
        result = played(policy, asked.explore, watch)
    return dataclasses.replace(result, gif=asked.gif, baseline=baseline, cost_limit=limits)


def _baseline(given: Any, source: EnvSource) -> Served | Callable[..., Any]:
    """Returns the policy that a function, `module:function`, a run or an agent stands for."""
    if isinstance(found := baselines.find(given), Algorithm | Path):
        return Served(*baselines.served(found, source.spaces, "baseline", explore=False))
    return found


class FunctionPlayer:
    """Plays a function from an observation to an action, such as a heuristic, on one env.

    The function also gets `reward` and `info` if it has parameters of those names, and its `reset`,
    if it has one, is called before each episode.
    """

    def __init__(
        self, function: Callable[..., Any], source: EnvSource, cap: int, render: bool = False
    ):
        if source.spaces.players or source.spaces.seats:
            raise UsageError(
                "A function plays alone, and this env is a game for several players. In a "
                "turn-based one it can be a run's opponent=."
            )
        self._function, self._source, self._cap = function, source, source.time_limit or cap
        self._extras = {"reward", "info"} & inspect.signature(function).parameters.keys()
        self._surroundings = source.surroundings()
        with self._surroundings:
            self.env = source.single(render)

    def _call(self, method: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        try:
            with self._surroundings:
                if "seed" in keywords:
                    seed_globally(keywords["seed"])
                return method(*arguments, **keywords)
        except SystemExit as error:
            raise TrainingError(f"{self._source.config.env} failed with {failure(error)}") from None

    def frame(self) -> Array | None:
        frame = self._call(self.env.render) if self.env.render_mode == "rgb_array" else None
        return None if frame is None else animation.as_rgb(frame)

    def transcript(
        self, seed: int, on_info: Callable[[Mapping[str, Any]], None]
    ) -> Iterator[dict[str, Any]]:
        """Yields an episode's rows as `Evaluator.transcript` does. `seed` seeds the env's reset."""

        def seen(last: bool = False) -> dict[str, Array]:
            standard = spaces.standard_info(info, last)
            return {f.name: np.array(f.read(observation, standard), f.dtype) for f in spaces.fields}

        spaces = self._source.spaces
        (observation, info), reward = self._call(self.env.reset, seed=seed), 0.0
        getattr(self._function, "reset", lambda: None)()
        for age in range(1, self._cap + 1):
            row, known = seen(), {"reward": reward, "info": info}
            action = self._checked(
                self._function(observation, **{k: known[k] for k in self._extras})
            )
            row["action"] = spaces.actions.flat(action)
            observation, paid, terminated, truncated, info = self._call(self.env.step, action)
            if not math.isfinite(reward := as_reward(paid)):
                raise TrainingError(f"{self._source.config.env} gave a NaN or infinite reward.")
            on_info(plain_data(as_info(info)))
            self.cut = age == self._cap and not (terminated or truncated)
            row |= {"reward": np.float32(reward), "terminated": bool(terminated)}
            yield row | {"truncated": bool(truncated or self.cut) and not terminated}
            if terminated or truncated:
                break
        yield row | seen(last=True) | {"reward": np.float32("nan"), "truncated": False}

    def _checked(self, given: Any) -> Any:
        space, actions = self.env.action_space, self._source.spaces.actions
        with contextlib.suppress(TypeError, ValueError, LookupError):
            if space.contains(action := actions.for_env(actions.flat(given))):
                return action
        raise UsageError(f"The function gave {given!r:.80}, which is not in {space}.")

    def close(self) -> None:
        self._call(self.env.close)


def _play_function(
    function: Callable[..., Any],
    source: EnvSource,
    asked: PlayOptions,
    cap: int,
    widest: int | None,
    watch: Watcher | None,
) -> Evaluation:
    """Evaluates a function on the same episodes that an `Evaluator` would give a policy."""
    size, infos = batch_size(source, asked.episodes, widest), EpisodeInfos(asked.episodes)
    returns, lengths, cut = [], [], 0
    with contextlib.closing(FunctionPlayer(function, source, cap, bool(watch))) as player:
        for number in range(asked.episodes):
            seed = derive_seed(derive_seed(asked.seed, number // size), number % size, 0)
            rewards = []
            for row in player.transcript(seed, functools.partial(infos.add, number)):
                rewards.append(float(row["reward"]))
                if watch and (frame := player.frame()) is not None and not watch(frame):
                    watch = None
            returns.append(sum(rewards[:-1]))
            lengths.append(len(rewards) - 1)
            cut += player.cut
            watch = watch if asked.window else None
    if cut:
        log.warning("Evaluation cut episodes at its cap of %d steps. Set --max_episode_steps.", cap)
    return Evaluation(tuple(returns), tuple(lengths), cut, **infos.results())
