"""Steps a Gymnasium `VectorEnv`, in any autoreset mode, as if it were an `EnvGroup`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import iterate

from tfagents_lite.core.errors import TrainingError, UsageError
from tfagents_lite.core.hangs import calls_env
from tfagents_lite.core.masks import ATTRIBUTES, MASK, in_info
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.core.types import Array, Step
from tfagents_lite.envs.checks import ENV_FAILURES, StepCheck, cause, failure
from tfagents_lite.envs.infos import InfoKeeper
from tfagents_lite.ops.keys import derive_seed

_MODES = "Make it with autoreset_mode=AutoresetMode.NEXT_STEP."


def unbatched(info: Mapping[str, Any], i: int) -> dict[str, Any]:
    """One env's part of a vector env's `info`, where `_name` says which envs gave `name`."""
    found = {}
    for name, value in info.items():
        if not name.startswith("_") and (f"_{name}" not in info or info[f"_{name}"][i]):
            if isinstance(value, Mapping):
                found[name] = unbatched(value, i)
            elif isinstance(value, tuple | list) or np.ndim(value):
                found[name] = value[i]
    return found


def mask_attribute(env: Any) -> str:
    """Returns the name of the sub-envs' action mask method or attribute, or "". It uses
    `has_wrapper_attr`, since asking for a missing attribute would shut down an `AsyncVectorEnv`."""
    if not isinstance(env, SyncVectorEnv | AsyncVectorEnv):
        return ""
    return next((name for name in ATTRIBUTES if env.call("has_wrapper_attr", name)[0]), "")


class VectorEnvAdapter(InfoKeeper):
    """Adapts a `VectorEnv` to reset on the step after an episode's last, as in mode NEXT_STEP.

    The other modes cannot hold one env still while the rest move. So an env whose episode has ended
    takes one step that is thrown away, and is then reset through `reset_mask`.
    """

    def __init__(self, env: Any, spaces: Spaces, mask_attribute: str, finds_masks: bool) -> None:
        super().__init__(env.num_envs)
        self._mask_attribute = mask_attribute
        self._env, self._spaces, self._size = env, spaces, env.num_envs
        # A SyncVectorEnv writes its mode into metadata that all envs of one class share.
        mode = getattr(env.unwrapped, "autoreset_mode", env.metadata.get("autoreset_mode"))
        if mode is None:
            raise UsageError(
                'This VectorEnv does not say when it resets. Set metadata["autoreset_mode"].'
            )
        self._mode = AutoresetMode(mode)
        self._check = StepCheck(spaces, env.single_observation_space, self._size, finds_masks)
        self._seed, self._steps = 0, 0
        self._last, self._abandoned = np.ones(self._size, bool), True

    def reset(self, seed: int) -> Step:
        self._seed, self._steps, self._abandoned = seed, 0, True
        return self.step(None)

    def abandon(self) -> None:
        self._abandoned = True

    def step(self, actions: Array) -> Step:
        try:
            step = self._restart() if self._abandoned else self._move(np.array(actions))
        except (TrainingError, UsageError):
            raise
        except ENV_FAILURES as error:
            raise TrainingError(f"the VectorEnv failed with {failure(error)}") from cause(error)
        if not (finite := np.isfinite(step.reward)).all():
            raise TrainingError(f"env {finite.argmin()} gave a NaN or infinite reward.")
        self._check(step, "env {}".format)
        self._steps, self._last, self._abandoned = self._steps + 1, step.last, False
        return step

    def _read(self, observation: Any, info: Mapping[str, Any]) -> dict[str, Array]:
        seen = {}
        if any(field.in_info for field in self._spaces.masks):
            info = {MASK: [self._mask(own) for own in self._mask_infos(info)]}
        for field in self._spaces.fields:
            if field.is_ragged:  # A VectorEnv cannot stack such an entry.
                values = [
                    field.read(own, {}) for own in iterate(self._env.observation_space, observation)
                ]
            else:
                values = field.read(observation, info)
            seen[field.name] = x = np.array(values, field.dtype)
            if x.shape != (self._size, *field.shape):
                raise ValueError(f"{field.name} has shape {x.shape}; its space says {field.shape}")
        return seen

    def _mask_infos(self, info: Mapping[str, Any]) -> list[dict[str, Any]]:
        if self._mask_attribute:
            return [{MASK: mask} for mask in self._env.unwrapped.call(self._mask_attribute)]
        return [unbatched(info, i) for i in range(self._size)]

    def _mask(self, info: Mapping[str, Any]) -> Array:
        """Returns one env's action mask. A missing mask allows no action, which is an error unless
        the episode is over."""
        mask = in_info(info, self._spaces.actions)[1]
        return np.zeros(self._spaces.masks[0].shape) if mask is None else mask

    @calls_env
    def _restart(self) -> Step:
        observation, info = self._env.reset(seed=derive_seed(self._seed, self._steps))
        self._observation = self._read(observation, info)
        self._infos = [unbatched(info, i) for i in range(self._size)]
        no = np.zeros(self._size, bool)
        return Step(self._observation, np.zeros(self._size, np.float32), ~no, no, no)

    @calls_env
    def _move(self, actions: Array) -> Step:
        first = self._last
        by_hand = self._mode != AutoresetMode.NEXT_STEP and first.any()
        if by_hand and self._mode == AutoresetMode.DISABLED:
            self._reset_some(first)
        space = self._spaces.actions
        if (
            by_hand and self._spaces.limits_actions
        ):  # The discarded step still needs a legal action.
            generator, allowed = np.random.default_rng(0), self._spaces.allowed(self._observation)
            actions[first] = space.random(generator, self._size, allowed)[first]
        observation, reward, terminated, truncated, info = self._env.step(space.for_env(actions))
        self._observation = self._read(observation, info)
        starts = self._reset_some(first) if by_hand else info
        terminal = np.asarray(terminated, bool) & ~first
        last = terminal | (np.asarray(truncated, bool) & ~first)
        seen = self._observation
        if self._mode == AutoresetMode.SAME_STEP and last.any():
            seen = {name: x.copy() for name, x in seen.items()}
            for i in np.flatnonzero(last).tolist():
                own = unbatched(info.get("final_info", {}), i)
                final = info["final_obs"][i], self._spaces.standard_info(own, last=True)
                for field in self._spaces.fields:
                    seen[field.name][i] = field.read(*final)
        self._infos = [{}] * self._size
        for i in np.flatnonzero(first).tolist() if starts else ():
            self._infos[i] = unbatched(starts, i)
        if info:
            for i in np.flatnonzero(~first).tolist():
                own = unbatched(info, i)
                own.pop("final_obs", None)
                self._check.refuse_late_mask(own)
                self._infos[i] = own = own.pop("final_info", own)
                self._info.add(own)
                if last[i]:
                    self._successes[i] = self._info.add_ending(own)
        return Step(seen, np.where(first, 0, reward).astype(np.float32), first, last, terminal)

    @calls_env
    def _reset_some(self, which: Array) -> Mapping[str, Any]:
        """Resets the envs in the mask `which`, and returns the `info` of that."""
        observation, info = self._env.reset(options={"reset_mask": which.copy()})
        fresh = self._read(observation, info)
        for name, x in fresh.items():
            if name == MASK:  # Only the envs that were reset give an `info`.
                x[~which] = self._observation[name][~which]
            elif not np.array_equal(x[~which], self._observation[name][~which]):
                raise UsageError(
                    f"In the mode {self._mode.name}, reset() must leave alone the envs outside "
                    f'options["reset_mask"], and this VectorEnv changed them. {_MODES}'
                )
        self._observation = fresh
        return info

    def get_state(self) -> dict[str, Array]:
        return {"seed": np.array(derive_seed(self._seed, self._steps))}

    def replay(self, arrays: Mapping[str, Array]) -> None:
        """Only moves on to a new seed, since a `VectorEnv` cannot replay single episodes."""
        self._seed, self._steps = int(arrays["seed"]), 0

    def render(self) -> Array | None:
        return self._env.render()[0] if self._env.render_mode == "rgb_array" else None

    def close(self) -> None:
        """Does nothing, since the user owns the `VectorEnv`."""
