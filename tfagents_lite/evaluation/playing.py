"""Evaluates on request: a served policy or a plain function, with an animation if asked."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfagents_lite.core.errors import TrainingError, UsageError, log
from tfagents_lite.core.options import Options, option, options
from tfagents_lite.core.surroundings import seed_globally
from tfagents_lite.core.types import Array
from tfagents_lite.engine.evaluation import Evaluation
from tfagents_lite.envs.checks import as_reward, failure
from tfagents_lite.envs.source import EnvSource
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
    seed: int = option(0, "Seeds the episodes, which are not those of training.", low=0)
    opponent: str = option("random", "In a turn-based game: random, a run, or module:function.")
    single_instance: bool | None = option(None, "Keep only one env alive. auto: as the run did.")
    explore: bool = option(False, "Sample actions rather than act greedily.")
    gif: str = option("", "Write an animation to this file.")
    window: bool = option(False, "Show the episodes live.")

    @property
    def env_changes(self) -> dict[str, Any]:
        """None is no change."""
        return {k: getattr(self, k) for k in ("env_kwargs", "max_episode_steps", "single_instance")}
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


def play(
    serve: Signature,
    state_size: int,
    source: EnvSource,
    asked: PlayOptions,
    cap: int,
    opponent: Any = None,
    device: str = "",
) -> Evaluation:
    """Evaluates a served policy. `opponent` is the object, if any, behind `asked.opponent`."""
    with _watching(asked, source) as watch:
        evaluator = Evaluator(
            serve, state_size, source, asked.episodes, cap, explore=asked.explore,
            render=bool(watch), widest=1 if asked.window else None,
            opponent=opponent or asked.opponent, device=device,
        )  # fmt: skip
        with contextlib.closing(evaluator):
            result = evaluator(asked.seed, watch)
    return dataclasses.replace(result, gif=asked.gif)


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

    def transcript(self, seed: int) -> Iterator[dict[str, Any]]:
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


def play_function(
    function: Callable[..., Any], source: EnvSource, asked: PlayOptions, cap: int
) -> Evaluation:
    """Evaluates a function on the same episodes that `play` would give a policy."""
    size, returns, lengths, cut = batch_size(source, asked.episodes), [], [], 0
    with _watching(asked, source) as watch:
        player = FunctionPlayer(function, source, cap, render=bool(watch))
        with contextlib.closing(player):
            for number in range(asked.episodes):
                seed = derive_seed(derive_seed(asked.seed, number // size), number % size, 0)
                rewards = []
                for row in player.transcript(seed):
                    rewards.append(float(row["reward"]))
                    if watch and (frame := player.frame()) is not None and not watch(frame):
                        watch = None
                returns.append(sum(rewards[:-1]))
                lengths.append(len(rewards) - 1)
                cut += player.cut
                watch = watch if asked.window else None
    if cut:
        log.warning("Evaluation cut episodes at its cap of %d steps. Set --max_episode_steps.", cap)
    return Evaluation(tuple(returns), tuple(lengths), cut, gif=asked.gif)
