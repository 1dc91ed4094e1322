"""Steps a Gymnasium `VectorEnv`, in any autoreset mode, as if it were an `EnvGroup`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from tfagents_lite.core.errors import TrainingError, UsageError
from tfagents_lite.core.spaces import MASK, Spaces, leaves
from tfagents_lite.core.types import Array, Step
from tfagents_lite.envs.checks import FieldCheck
from tfagents_lite.envs.infos import InfoTally
from tfagents_lite.ops.keys import derive_seed

_MODES = "Make it with autoreset_mode=AutoresetMode.NEXT_STEP."


def unbatched(info: Mapping[str, Any], i: int) -> dict[str, Any]:
    """One env's part of a vector env's `info`, where `_name` says which envs gave `name`."""
    found = {}
    for name, value in info.items():
        if not name.startswith("_") and (f"_{name}" not in info or info[f"_{name}"][i]):
            if isinstance(value, Mapping):
                found[name] = unbatched(value, i)
            elif np.ndim(value):
                found[name] = value[i]
    return found


class VectorEnvAdapter:
    """In our stream the step after an episode's last is its reset, as in the mode NEXT_STEP.

    The other modes cannot hold one env still while the rest move. So an env whose episode has ended
    takes one step that is thrown away, and is then reset through `reset_mask`.
    """

    def __init__(self, env: Any, spaces: Spaces) -> None:
        self._env, self._spaces, self._size = env, spaces, env.num_envs
        # A SyncVectorEnv writes its mode into metadata that all envs of one class share.
        mode = getattr(env.unwrapped, "autoreset_mode", env.metadata.get("autoreset_mode"))
        if mode is None:
            raise UsageError(
                'This VectorEnv does not say when it resets. Set metadata["autoreset_mode"].'
            )
        self._mode = AutoresetMode(mode)
        declared = dict(leaves(env.single_observation_space))
        self._checks = [
            FieldCheck(f, None if f.name == MASK else declared[f.path], self._size)
            for f in spaces.fields
        ]
        self._info, self._seed, self._steps = InfoTally(), 0, 0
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
        except Exception as error:
            raise TrainingError(
                f"the VectorEnv failed with {type(error).__name__}: {error}"
            ) from error
        if not np.isfinite(step.reward).all():
            raise TrainingError(
                f"env {np.isfinite(step.reward).argmin()} gave a NaN or infinite reward."
            )
        for check in self._checks:
            check.check(step.observation[check.field.name], step.last, "env {}".format)
        self._steps, self._last, self._abandoned = self._steps + 1, step.last, False
        return step

    def _read(self, observation: Any, info: Mapping[str, Any]) -> dict[str, Array]:
        seen = {}
        for field in self._spaces.fields:
            seen[field.name] = x = np.array(field.read(observation, info), field.dtype)
            if x.shape != (self._size, *field.shape):
                raise ValueError(f"{field.name} has shape {x.shape}; its space says {field.shape}")
        return seen

    def _restart(self) -> Step:
        self._now = self._read(*self._env.reset(seed=derive_seed(self._seed, self._steps)))
        no = np.zeros(self._size, bool)
        return Step(self._now, np.zeros(self._size, np.float32), ~no, no, no)

    def _move(self, actions: Array) -> Step:
        first = self._last
        by_hand = self._mode != AutoresetMode.NEXT_STEP and first.any()
        if by_hand and self._mode == AutoresetMode.DISABLED:
            self._reset_some(first)
        for field in self._spaces.fields if by_hand else ():
            if field.kind == "mask":  # The step that is thrown away must still be allowed.
                actions[first] = (
                    self._now[field.name][first].argmax(-1) + self._spaces.actions.starts[0]
                )
        observation, reward, terminated, truncated, info = self._env.step(actions)
        self._now = self._read(observation, info)
        if by_hand:
            self._reset_some(first)
        terminal = np.asarray(terminated, bool) & ~first
        last = terminal | (np.asarray(truncated, bool) & ~first)
        seen = self._now
        if self._mode == AutoresetMode.SAME_STEP and last.any():
            seen = {name: x.copy() for name, x in seen.items()}
            for i in np.flatnonzero(last).tolist():
                final = info["final_obs"][i], unbatched(info.get("final_info", {}), i)
                for field in self._spaces.fields:
                    seen[field.name][i] = field.read(*final)
        for i in np.flatnonzero(~first).tolist() if info else ():
            own = unbatched(info, i)
            own.pop("final_obs", None)
            self._info.add(own.pop("final_info", own))
        return Step(seen, np.where(first, 0, reward).astype(np.float32), first, last, terminal)

    def _reset_some(self, which: Array) -> None:
        fresh = self._read(*self._env.reset(options={"reset_mask": which.copy()}))
        for name, x in fresh.items():
            if name == MASK:  # Only the envs that were reset give an `info`.
                x[~which] = self._now[name][~which]
            elif not np.array_equal(x[~which], self._now[name][~which]):
                raise UsageError(
                    f"In the mode {self._mode.name}, reset() must leave alone the envs outside "
                    f'options["reset_mask"], and this VectorEnv changed them. {_MODES}'
                )
        self._now = fresh

    def drain_info(self) -> dict[str, list[float]]:
        return self._info.drain()

    def snapshot(self) -> dict[str, Array]:
        return {"seed": np.array(derive_seed(self._seed, self._steps))}

    def replay(self, arrays: Mapping[str, Array]) -> None:
        """One episode of a batch cannot be played again, so this only moves on to a new seed."""
        self._seed, self._steps = int(arrays["seed"]), 0

    def render(self) -> Array | None:
        return self._env.render()[0] if self._env.render_mode == "rgb_array" else None

    def close(self) -> None:
        """It is the user's."""
