"""Plays whole episodes with a served policy, on envs of its own."""

from __future__ import annotations

import dataclasses
import math
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from tfagents_lite.core.errors import Aborted, TrainingError, log
from tfagents_lite.core.imports import install_hint
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Array, Step, Tensor
from tfagents_lite.engine.evaluation import Evaluation
from tfagents_lite.envs.group import EnvGroup
from tfagents_lite.envs.host import HostEnv
from tfagents_lite.envs.infos import EpisodeInfos
from tfagents_lite.envs.source import EnvSource
from tfagents_lite.envs.workers import EnvWorkers
from tfagents_lite.evaluation import baselines, opponents
from tfagents_lite.evaluation.samples import Sample
from tfagents_lite.monitoring.animation import as_rgb
from tfagents_lite.networks.inputs import as_picture
from tfagents_lite.ops.execution import Traced
from tfagents_lite.ops.keys import derive_seed
from tfagents_lite.ops.placement import placed
from tfagents_lite.serving.loading import Signature, never_alone

Stop = Callable[[], bool]
Watcher = Callable[[Array], bool]  # Takes a frame, and returns whether it wants more.


def batch_size(source: EnvSource, episodes: int, widest: int | None = None) -> int:
    """Returns the episodes per round. An episode's seed depends on its round and index in it."""
    rounds = math.ceil(episodes / (widest or (128 if source.compiled else 32)))
    return source.size or int(source.repeats) or math.ceil(episodes / rounds)


class Evaluator:
    """Evaluates a policy in rounds of one episode per env, so short episodes are not favoured.

    Attributes:
        steps: The total number of steps that the evaluation envs have taken.
    """

    def __init__(
        self,
        serve: Signature,
        state_size: int,
        source: EnvSource,
        episodes: int,
        cap: int,
        *,
        explore: bool = False,
        render: bool = False,
        widest: int | None = None,
        opponent: Any = opponents.RANDOM,
        device: str = "",
        limits: Mapping[str, float] | None = None,
    ) -> None:
        self._limits, self.explore = dict(limits or {}), explore
        self.source, self.episodes, self._cap = source, episodes, source.time_limit or cap
        self._size = size = batch_size(source, episodes, widest)
        opponent = opponents.build(opponent, source.spaces)
        with placed(device if source.compiled else ""):
            self._env = source.batch(size, render, opponent=opponent)
        self.close = weakref.finalize(self, self._env.close)
        self._warned = self._cannot_render = False
        # Whether an env whose episode is over can wait for the others.
        self._waits = isinstance(getattr(self._env, "envs", None), EnvGroup | EnvWorkers)
        self.steps = 0
        self._names = [field.name for field in source.spaces.fields]
        with placed(device):
            self._state = tf.Variable(tf.zeros([size, state_size]))
            self._seed = tf.Variable([0, 0])
        self._shown = ["action"]
        self._baseline: baselines.Baseline | None = None

        def move(signals: Tensor, *seen: Tensor) -> list[Tensor]:
            """Returns the action, any probabilities and, for a compiled env, the next inputs."""
            inputs = dict(zip(self._names, seen, strict=True))
            inputs |= {"reward": signals[0], "state": self._state.value()} if state_size else {}
            outputs = never_alone(serve)(
                **inputs, **{"seed": self._seed.value()} if explore else {}
            )
            if state_size:
                self._state.assign(outputs["state"])
            self._seed.assign_add([0, 1])
            outputs["action"] = source.spaces.actions.from_outputs(outputs)
            self._shown[:] = [name for name in ("action", "probabilities") if name in outputs]
            shown = [outputs[name] for name in self._shown]
            if not self._env.compiled:
                return shown
            step = self._env.packed_step(outputs["action"])
            return [*shown, step.signals, *(step.observation[name] for name in self._names)]

        specs = [tf.TensorSpec([size, *field.shape], field.dtype) for field in source.spaces.fields]
        with placed(device):
            self._move = Traced(move, [tf.TensorSpec([4, size]), *specs])

    def __call__(
        self,
        seed: int,
        watch: Watcher | None = None,
        stop: Stop = lambda: False,
        *,
        baseline: Any = None,
        sample: Sample | None = None,
    ) -> Evaluation:
        """Plays the episodes. Raises `Aborted` on `stop()`.

        Args:
            watch: Gets the first env's frames.
            baseline: Plays in the policy's place, as `baselines.build` takes it.
            sample: Gets the steps of the first round.
        """
        while True:  # Episodes that a lost worker has cut short would give false returns.
            cuts = self._cuts()
            result = self._play(seed, watch, stop, baseline, sample)
            if self._cuts() == cuts:
                return result
            if sample:
                sample.clear()

    def warm_up(self) -> None:
        """Has TensorFlow optimize the policy's graph, which it does at the first call."""
        if not self._env.compiled:
            blank = self.source.spaces.zeros(self._size)
            self._move(np.zeros((4, self._size), np.float32), *map(blank.get, self._names))

    def _cuts(self) -> int:
        return self._env.envs.cuts if isinstance(self._env, HostEnv) else 0

    def _play(
        self, seed: int, watch: Watcher | None, stop: Stop, baseline: Any, sample: Sample | None
    ) -> Evaluation:
        spaces = self.source.spaces
        self._baseline = None if baseline is None else baselines.build(baseline, spaces, self._size)
        starts, seats, played = range(0, self.episodes, self._size), self.source.spaces.seats, []
        infos = EpisodeInfos(self.episodes, self._limits)
        for i, start in enumerate(starts):
            own = derive_seed(seed, i)
            own = own // (2 * seats) * seats + start % seats if seats else own  # Rotates the seats.
            with self._env.surroundings:
                played.append(self._round(own, start, infos, watch, stop, None if i else sample))
        returns, lengths, cut, outcomes = np.concatenate(played, 1)[:, : self.episodes]
        if not np.isfinite(returns).all():
            raise TrainingError(
                f"{self.source.config.env} gave a NaN or infinite reward in evaluation."
            )
        if cut.any() and not self._warned:
            self._warned = True
            log.warning(
                "Evaluation cut episodes at its cap of %d steps. Set --max_episode_steps or "
                "--eval_max_steps.",
                self._cap,
            )
        counts = tuple(map(int, lengths)), int(cut.sum())
        result = Evaluation(
            tuple(returns.tolist()), *counts, **infos.results(), cost_limit=self._limits
        )
        if self.source.spaces.seats:
            wins, draws, losses = (int((outcomes == outcome).sum()) for outcome in (1, 0, -1))
            return dataclasses.replace(result, wins=wins, draws=draws, losses=losses)
        if np.isnan(outcomes).all():
            return result
        return dataclasses.replace(result, success_rate=float(np.mean((outcomes > 0) & (cut == 0))))

    def transcript(
        self, seed: int, on_info: Callable[[Mapping[str, Any]], None]
    ) -> Iterator[dict[str, Any]]:
        """Plays one episode, and yields each observation with its action, reward and end flags.

        The last row holds the final observation and a NaN reward. `on_info` gets each `info`.
        """

        def seen() -> dict[str, Array]:
            return {f.name: np.asarray(self._seen[f.name])[0] for f in self.source.spaces.fields}

        self._baseline = None
        self._start(seed)
        for age in range(1, self._cap + 1):
            row = seen()
            reward, _, last, terminal = self._step()[:, 0]
            infos = self._env.infos() if isinstance(self._env, HostEnv) else []
            on_info(infos[0] if infos else {})
            ended, terminated = bool(last) or age == self._cap, bool(last and terminal)
            row |= {name: x.numpy()[0] for name, x in self._chosen.items()}
            row |= {
                "reward": reward,
                "terminated": terminated,
                "truncated": ended and not terminated,
            }
            yield row
            if ended:
                break
        yield row | seen() | {"reward": np.float32("nan")}

    def _start(self, seed: int) -> None:
        self._seen, self._signals = self._env.reset(seed).packed()
        self._state.assign(tf.zeros_like(self._state))
        self._seed.assign([seed, 0])

    def _decide(self, among: Array | None) -> list[Any]:
        if not (self._baseline and isinstance(self._env, HostEnv)):
            return self._move(self._signals, *(self._seen[name] for name in self._names))
        reward, first, last, terminal = np.asarray(self._signals)
        over = ~among if among is not None and self._waits else last > 0
        return [
            self._baseline(Step(self._seen, reward, first > 0, over, terminal), self._env.infos)
        ]

    def _step(self, among: Array | None = None) -> Array:
        """Takes one step and returns its signals [4, B]. Only the envs in `among` need to step."""
        made = self._decide(among)
        self._chosen = dict(zip(self._shown, made, strict=False))
        if not isinstance(self._env, HostEnv):
            self._signals, *seen = made[len(self._shown) :]
            self._seen = dict(zip(self._names, seen, strict=True))
            return self._signals.numpy()
        try:
            with self._env.surroundings:
                step = self._env.envs.step(np.asarray(made[0]), *([among] if self._waits else []))
        except TrainingError as failure:
            message = f"{self.source.config.env} failed in evaluation: {failure}"
            raise TrainingError(message) from failure.__cause__
        self._seen, self._signals = step.observation, np.array(step[1:5], np.float32)
        return self._signals

    def _round(
        self,
        seed: int,
        first: int,
        infos: EpisodeInfos,
        watch: Watcher | None,
        stop: Stop,
        sample: Sample | None,
    ) -> Array:
        """Plays one episode in each env, starting with episode number `first`."""
        self._start(seed)
        # A game can end before our first turn.
        returns, _, over, _ = np.array(self._signals, float)
        lengths, playing, outcomes = np.zeros(self._size), over == 0, self._outcomes()
        playing[self.episodes - first :] = False
        watching = watch is not None and self._show(watch)
        for _ in range(self._cap):
            if stop():
                raise Aborted
            seen = self._seen
            reward, _, last, _ = self._step(None if playing.all() else playing)
            self.steps += int(playing.sum()) if self._waits else self._size
            watching = watching and playing[0] and self._show(watch)
            latest = self._env.infos() if isinstance(self._env, HostEnv) else []
            if sample:
                sample.add(seen, self._chosen["action"], reward, latest, playing)
            for i, info in enumerate(latest):
                if info and playing[i]:
                    infos.add(first + i, info)
            returns += np.where(playing, reward, 0)
            lengths += playing
            outcomes = np.where(playing, self._outcomes(), outcomes)
            playing &= last == 0
            if not playing.any():
                break
        return np.stack([returns, lengths, playing, outcomes])

    def _outcomes(self) -> Array:
        """Returns each env's latest outcome: 1 for a win or a success, NaN if neither applies."""
        if isinstance(self._env, HostEnv) and self.source.spaces.seats:
            return self._env.envs.outcomes
        if isinstance(self._env, HostEnv) and self.source.spaces.has_goals:
            return self._env.envs.successes().copy()
        return np.full(self._size, np.nan)

    def _show(self, watch: Any) -> bool:
        frame = self._frame()
        return frame is not None and watch(frame)

    def _frame(self) -> Array | None:
        """The env's own rendering, or else the observation if that is a picture."""
        frame = None
        if not self._cannot_render:
            try:
                frame = self._env.render()
                frame = None if frame is None else as_rgb(frame)
            except Exception as error:  # A missing animation must not end a run.
                self._cannot_render = True
                lacking = f"it needs the render extra. {install_hint('render')}"
                why = lacking if "classic-control" in str(error) else error
                log.warning("The env cannot be drawn for an animation: %s", why)
        if frame is None and (field := self.source.spaces.picture):
            picture = as_picture(field, self._seen[field.name][0]).numpy()[0]
            picture = picture if picture.shape[-1] == 3 else picture[..., -1:]
            frame = as_rgb(picture.clip(0) / max(picture.max(), 1e-8))
        return frame
