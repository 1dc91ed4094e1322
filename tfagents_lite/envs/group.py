"""Steps a list of Gymnasium envs with NumPy alone, in this process or in a worker."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from tfagents_lite.core.errors import TrainingError, UsageError
from tfagents_lite.core.hangs import calls_env
from tfagents_lite.core.lazy import silenced
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.core.surroundings import seed_globally
from tfagents_lite.core.types import Array, Step
from tfagents_lite.envs.checks import ENV_FAILURES, StepCheck, as_info, as_reward, cause, failure
from tfagents_lite.envs.infos import InfoKeeper
from tfagents_lite.ops.keys import derive_seed

LONGEST_REPLAYED_EPISODE = 200_000  # Steps. A longer one starts afresh when its run resumes.
_LARGEST = float(np.finfo(np.float32).max)


@dataclasses.dataclass
class _Episode:
    """The record needed to replay an episode: its actions, and its number, which gives the seed."""

    number: int
    actions: list[Any] = dataclasses.field(default_factory=list)
    length: int = 0
    over: bool = False


class EnvGroup(InfoKeeper):
    """Gymnasium envs that reset on the step after their last, each episode with its own seed.

    Each reset also seeds the global random generators, so use the group inside `Surroundings`.
    """

    def __init__(
        self,
        make: Callable[[int], gym.Env],
        spaces: Spaces,
        indices: range,
        finds_masks: bool = True,
    ) -> None:
        super().__init__(len(indices))
        self._spaces, self._indices, self._envs = spaces, indices, list[gym.Env]()
        with contextlib.ExitStack() as stack:
            stack.callback(self.close)
            self._envs.extend(map(make, indices))
            stack.pop_all()
        self._episodes = [_Episode(-1) for _ in indices]
        self._seed = 0
        self._discrete = spaces.actions.kind == "Discrete"
        self._check = StepCheck(spaces, self._envs[0].observation_space, len(indices), finds_masks)
        self._mask_in_info = any(field.in_info for field in spaces.masks)
        self._batches = [
            (f.name, (len(indices), *f.shape), np.dtype(f.dtype)) for f in spaces.fields
        ]

    def reset(self, seed: int) -> Step:
        self._seed = seed
        self._episodes = [_Episode(-1, over=True) for _ in self._envs]
        return self.step(np.zeros(len(self._envs)))

    def abandon(self) -> None:
        """Makes every env start a new episode on the next step."""
        for episode in self._episodes:
            episode.over = True

    def step(self, actions: Array, among: Array | None = None) -> Step:
        """Steps every env, or only those in the mask `among`. The other rows are meaningless."""
        step = self._blank()
        moves: Any = enumerate(actions.tolist() if self._discrete else actions.copy())
        self._advance(moves if among is None else (m for m in moves if among[m[0]]), step)
        if among is None:
            self._check(step, self._where)
        elif among.any():
            rows = np.where(among, np.arange(len(among)), among.argmax())
            moved = {name: x[rows] for name, x in step.observation.items()}
            checked = step._replace(observation=moved, last=step.last[rows])
            self._check(checked, lambda i: self._where(rows[i]))
        return step

    def _blank(self) -> Step:
        size, zeros = len(self._envs), np.zeros
        seen = {name: zeros(shape, dtype) for name, shape, dtype in self._batches}
        return Step(seen, zeros(size, "f"), zeros(size, bool), zeros(size, bool), zeros(size, bool))

    def _restart(self, i: int) -> Any:
        number, index = self._episodes[i].number + 1, self._indices[i]
        self._episodes[i] = _Episode(number)
        seed_globally(seed := derive_seed(self._seed, index, number))
        seat = {"options": {"seat": self._seed + index + number}} if self._spaces.seats else {}
        return self._envs[i].reset(seed=seed, **seat)

    @calls_env
    def _advance(self, moves: Iterable[tuple[int, Any]], step: Step) -> None:
        """Steps or resets envs and writes the results into `step`. With a fast env this loop takes
        half of a run's time, so it avoids function calls."""
        slots = [(check, step.observation[check.field.name]) for check in self._check.fields]
        rewards, space, discrete = step.reward, self._spaces.actions, self._discrete
        converts, infos = bool(space.parts or space.labels), self._infos
        try:
            for i, action in moves:
                episode = self._episodes[i]
                if episode.over:
                    observation, info = self._restart(i)
                    infos[i] = info = as_info(info)
                    step.first[i] = True
                else:
                    episode.length += 1
                    if episode.length <= LONGEST_REPLAYED_EPISODE:
                        episode.actions.append(action)
                    action = action if discrete else np.array(action)  # The env may change it.
                    result = self._envs[i].step(space.for_env(action) if converts else action)
                    observation, reward, terminated, truncated, info = result
                    infos[i] = info = info if type(info) is dict else as_info(info)
                    reward = reward if type(reward) is float else as_reward(reward)
                    if not -_LARGEST < reward < _LARGEST:
                        raise TrainingError(f"{self._where(i)} gave a NaN or infinite reward.")
                    rewards[i] = reward
                    if terminated or truncated:
                        step.terminal[i], step.last[i], episode.over = bool(terminated), True, True
                        self._successes[i] = self._info.add_ending(info)
                if self._mask_in_info:
                    info = self._spaces.standard_info(info, step.last[i])
                for check, batch in slots:
                    value = observation if check.whole else check.field.read(observation, info)
                    plain = type(value) is np.ndarray and value.dtype is check.dtype
                    batch[i] = value if plain and value.shape == check.shape else check.fit(value)
                if info:
                    self._check.refuse_late_mask(info)
                    self._info.add(info)
        except TrainingError:
            raise
        except UsageError as error:
            raise TrainingError(f"{self._where(i)} cannot be used: {error}") from None
        except ENV_FAILURES as error:
            if "expected 5, got 4" in str(error):
                raise UsageError(
                    "The env follows the old Gym API: step() returns four values. Return "
                    "(observation, reward, terminated, truncated, info)."
                ) from None
            raise TrainingError(f"{self._where(i)} failed with {failure(error)}") from cause(error)

    def _where(self, i: int) -> str:
        episode = self._episodes[i]
        return f"env {self._indices[i]}, at step {episode.length} of its episode {episode.number},"

    def get_state(self) -> dict[str, Array]:
        arrays = {}
        for index, episode in zip(self._indices, self._episodes, strict=True):
            arrays[f"{index}/number"] = np.array(episode.number)
            arrays[f"{index}/actions"] = np.array(episode.actions, self._spaces.actions.dtype)
        return arrays

    def replay(self, arrays: Mapping[str, Array]) -> Step | None:
        """Replays the saved episodes, and returns the step reached or None if an env fails."""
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
            except TrainingError:  # If the replay diverges, the saved actions may be illegal.
                allowed = False
        self._info.drain()
        return step if allowed else None

    def snapshot(self) -> tuple[Any, ...]:
        """Returns all that `restore` needs to bring a new group to this one's state."""
        over = [episode.over for episode in self._episodes]
        return self._seed, self.get_state(), over, self._info, self._successes

    def restore(self, snapshot: tuple[Any, ...]) -> Step | None:
        """Replays the episodes of a `snapshot`, and returns what `replay` does."""
        self._seed, arrays, over, tally, successes = snapshot
        step = self.replay(arrays)
        for episode, ended in zip(self._episodes, over, strict=True):
            episode.over |= ended
        self._info, self._successes = tally, successes.copy()
        return step

    @calls_env
    def render(self) -> Array | None:
        env = self._envs[0]
        offered = "rgb_array" in env.metadata.get("render_modes", ())
        with silenced():  # SDL complains when there is no display.
            return env.render() if offered and env.render_mode == "rgb_array" else None

    @calls_env
    def close(self) -> None:
        for env in self._envs:
            env.close()
