"""Steps a list of Gymnasium envs with NumPy alone, in this process or in a worker."""

from __future__ import annotations

import collections
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from tfagents_lite.envs.spaces import Spaces
from tfagents_lite.errors import TrainingError, UsageError
from tfagents_lite.ops.keys import derive_seed
from tfagents_lite.types import Array, Step

LONGEST_REPLAYED_EPISODE = 200_000  # Steps. A longer one starts afresh when its run resumes.


class _Episode:
    """All it takes to play an episode again: its number gives the seed."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.actions: list[Any] = []
        self.length = 0
        self.over = False


class Group:
    """Gymnasium envs that reset on the step after their last, each episode with its own seed."""

    def __init__(self, make: Callable[[], gym.Env], spaces: Spaces, indices: range) -> None:
        self._spaces, self._indices = spaces, indices
        self._envs = [make() for _ in indices]
        self._episodes = [_Episode(-1) for _ in indices]
        self._seed = 0
        self._discrete = spaces.actions.kind == "Discrete"
        self._info: dict[str, list[float]] = collections.defaultdict(lambda: [0.0, 0])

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
        for i, action in enumerate(actions.tolist() if self._discrete else actions):
            self._advance(i, action, step)
        for name, values in (("reward", step.reward), *step.observation.items()):
            if values.dtype.kind == "f" and not np.isfinite(values).all():
                i = int(np.argwhere(~np.isfinite(values))[0, 0])
                raise TrainingError(f"{self._where(i)} gave a NaN or infinite {name}.")
        return step

    def _blank(self) -> Step:
        size = len(self._envs)
        flags = (np.zeros(size, bool) for _ in range(3))
        return Step(self._spaces.zeros(size), np.zeros(size, np.float32), *flags)

    def _advance(self, i: int, action: Any, step: Step) -> None:
        episode = self._episodes[i]
        try:
            if episode.over:
                self._episodes[i] = _Episode(episode.number + 1)
                seed = derive_seed(self._seed, self._indices[i], episode.number + 1)
                observation, info = self._envs[i].reset(seed=seed)
                step.first[i] = True
            else:
                episode.length += 1
                if episode.length <= LONGEST_REPLAYED_EPISODE:
                    episode.actions.append(action if self._discrete else np.array(action))
                # The env gets its own copy, which it may change.
                result = self._envs[i].step(action if self._discrete else np.array(action))
                observation, reward, terminated, truncated, info = result
                step.reward[i] = reward.item() if isinstance(reward, np.ndarray) else reward
                if terminated or truncated:
                    step.terminal[i], step.last[i], episode.over = bool(terminated), True, True
            for field in self._spaces.fields:
                value = field.read(observation, info)
                if getattr(value, "shape", None) != field.shape != np.shape(value):
                    raise ValueError(
                        f"{field.name} has shape {np.shape(value)}; its space says {field.shape}"
                    )
                step.observation[field.name][i] = value
        except Exception as error:
            if "expected 5, got 4" in str(error):
                raise UsageError(
                    "The env follows the old Gym API: step() returns four values. Return "
                    "(observation, reward, terminated, truncated, info)."
                ) from None
            raise TrainingError(
                f"{self._where(i)} failed with {type(error).__name__}: {error}"
            ) from error
        if info:
            self._note(info)

    def _where(self, i: int) -> str:
        episode = self._episodes[i]
        return f"env {self._indices[i]}, at step {episode.length} of its episode {episode.number},"

    def _note(self, info: Mapping[str, Any], prefix: str = "") -> None:
        for name, value in info.items():
            if isinstance(value, Mapping):
                self._note(value, f"{prefix}{name}/")
            elif isinstance(value, numbers.Real | np.bool_) and np.isfinite(float(value)):
                tally = self._info[f"{prefix}{name}"]
                tally[0] += float(value)
                tally[1] += 1

    def drain_info(self) -> dict[str, list[float]]:
        """The sum and count of each number seen in `info`."""
        info = dict(self._info)
        self._info.clear()
        return info

    def snapshot(self) -> dict[str, Array]:
        arrays = {}
        for index, episode in zip(self._indices, self._episodes, strict=True):
            arrays[f"{index}/number"] = np.array(episode.number)
            arrays[f"{index}/actions"] = np.array(episode.actions, self._spaces.actions.dtype)
        return arrays

    def replay(self, arrays: Mapping[str, Array]) -> Step:
        """Plays the saved episodes again and returns where they lead."""
        step = self._blank()
        for i, index in enumerate(self._indices):
            self._episodes[i] = _Episode(int(arrays[f"{index}/number"]) - 1)
            self._episodes[i].over = True
            self._advance(i, None, step)
            actions = arrays[f"{index}/actions"]
            for action in actions.tolist() if self._discrete else actions:
                if step.last[i]:
                    break
                self._advance(i, action, step)
        self._info.clear()
        return step

    def render(self) -> Array | None:
        env = self._envs[0]
        able = env.render_mode == "rgb_array" and "rgb_array" in env.metadata.get(
            "render_modes", ()
        )
        return env.render() if able else None

    def close(self) -> None:
        for env in self._envs:
            env.close()
