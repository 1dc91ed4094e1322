"""Steps a list of Gymnasium envs with NumPy alone, in this process or in a worker."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from tfagents_lite.core.errors import TrainingError, UsageError
from tfagents_lite.core.lazy import silenced
from tfagents_lite.core.spaces import MASK, Spaces, leaves
from tfagents_lite.core.types import Array, Step
from tfagents_lite.envs.checks import FieldCheck, as_reward
from tfagents_lite.envs.infos import InfoTally
from tfagents_lite.ops.keys import derive_seed

LONGEST_REPLAYED_EPISODE = 200_000  # Steps. A longer one starts afresh when its run resumes.
_LARGEST = float(np.finfo(np.float32).max)


class _Episode:
    """All it takes to play an episode again: its number gives the seed."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.actions: list[Any] = []
        self.length = 0
        self.over = False


class EnvGroup:
    """Gymnasium envs that reset on the step after their last, each episode with its own seed."""

    def __init__(self, make: Callable[[int], gym.Env], spaces: Spaces, indices: range) -> None:
        self._spaces, self._indices = spaces, indices
        self._envs = [make(index) for index in indices]
        self._episodes = [_Episode(-1) for _ in indices]
        self._seed = 0
        self._discrete = spaces.actions.kind == "Discrete"
        declared = dict(leaves(self._envs[0].observation_space))
        self._checks = [
            FieldCheck(f, None if f.name == MASK else declared[f.path], len(indices))
            for f in spaces.fields
        ]
        self._batches = [
            (f.name, (len(indices), *f.shape), np.dtype(f.dtype)) for f in spaces.fields
        ]
        self._info = InfoTally()

    def reset(self, seed: int) -> Step:
        self._seed = seed
        self._episodes = [_Episode(-1) for _ in self._envs]
        self.abandon()
        return self.step(np.zeros(len(self._envs)))

    def abandon(self) -> None:
        """Makes every env start a new episode on the next step."""
        for episode in self._episodes:
            episode.over = True

    def step(self, actions: Array) -> Step:
        step = self._blank()
        self._advance(enumerate(actions.tolist() if self._discrete else actions.copy()), step)
        for check in self._checks:
            check.check(step.observation[check.field.name], step.last, self._where)
        return step

    def _blank(self) -> Step:
        size, zeros = len(self._envs), np.zeros
        seen = {name: zeros(shape, dtype) for name, shape, dtype in self._batches}
        return Step(seen, zeros(size, "f"), zeros(size, bool), zeros(size, bool), zeros(size, bool))

    def _advance(self, moves: Iterable[tuple[int, Any]], step: Step) -> None:
        """Fills in `step`. With a quick env this is half of a run's time, so it calls little."""
        slots = [(check, step.observation[check.field.name]) for check in self._checks]
        rewards, discrete = step.reward, self._discrete
        try:
            for i, action in moves:
                episode = self._episodes[i]
                if episode.over:
                    self._episodes[i] = _Episode(episode.number + 1)
                    seed = derive_seed(self._seed, self._indices[i], episode.number + 1)
                    observation, info = self._envs[i].reset(seed=seed)
                    step.first[i] = True
                else:
                    episode.length += 1
                    if episode.length <= LONGEST_REPLAYED_EPISODE:
                        episode.actions.append(action)
                    # The env gets its own copy, which it may change.
                    result = self._envs[i].step(action if discrete else np.array(action))
                    observation, reward, terminated, truncated, info = result
                    reward = reward if type(reward) is float else as_reward(reward)
                    if not -_LARGEST < reward < _LARGEST:
                        raise TrainingError(f"{self._where(i)} gave a NaN or infinite reward.")
                    rewards[i] = reward
                    if terminated or truncated:
                        step.terminal[i], step.last[i], episode.over = bool(terminated), True, True
                for check, batch in slots:
                    value = observation if check.whole else check.field.read(observation, info)
                    plain = type(value) is np.ndarray and value.dtype is check.dtype
                    batch[i] = value if plain and value.shape == check.shape else check.fit(value)
                if info:
                    self._info.add(info)
        except TrainingError:
            raise
        except Exception as error:
            if "expected 5, got 4" in str(error):
                raise UsageError(
                    "The env follows the old Gym API: step() returns four values. Return "
                    "(observation, reward, terminated, truncated, info)."
                ) from None
            raise TrainingError(
                f"{self._where(i)} failed with {type(error).__name__}: {error}"
            ) from error

    def _where(self, i: int) -> str:
        episode = self._episodes[i]
        return f"env {self._indices[i]}, at step {episode.length} of its episode {episode.number},"

    def drain_info(self) -> dict[str, list[float]]:
        """The sum and count of each number seen in `info`."""
        return self._info.drain()

    def snapshot(self) -> dict[str, Array]:
        arrays = {}
        for index, episode in zip(self._indices, self._episodes, strict=True):
            arrays[f"{index}/number"] = np.array(episode.number)
            arrays[f"{index}/actions"] = np.array(episode.actions, self._spaces.actions.dtype)
        return arrays

    def replay(self, arrays: Mapping[str, Array]) -> Step | None:
        """Plays the saved episodes again and returns where they lead, if the env allows it."""
        step, allowed = self._blank(), True
        for i, index in enumerate(self._indices):
            self._episodes[i] = _Episode(int(arrays[f"{index}/number"]) - 1)
            self._episodes[i].over = True
            self._advance([(i, None)], step)
            actions = arrays[f"{index}/actions"]
            try:
                for action in actions.tolist() if self._discrete else actions:
                    if step.last[i]:
                        break
                    self._advance([(i, action)], step)
            except TrainingError:  # An episode that went another way may forbid the old actions.
                allowed = False
        self._info.drain()
        return step if allowed else None

    def render(self) -> Array | None:
        env = self._envs[0]
        able = env.render_mode == "rgb_array" and "rgb_array" in env.metadata.get(
            "render_modes", ()
        )
        with silenced():  # SDL complains when there is no display.
            return env.render() if able else None

    def close(self) -> None:
        for env in self._envs:
            env.close()
