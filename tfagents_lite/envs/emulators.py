"""Atari games in another mode or difficulty, which ALE's own vector env cannot set."""

from __future__ import annotations

from typing import Any

import numpy as np
from PIL import Image

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.types import Array


class Emulators:
    """A Python version of the part of the `ale_py.AtariVectorEnv` interface that `Atari` uses."""

    def __init__(
        self,
        *,
        num_envs: int,
        grayscale: bool,
        frameskip: int,
        img_height: int = 84,
        img_width: int = 84,
        maxpool: bool = True,
        noop_max: int = 30,
        use_fire_reset: bool = True,
        **arguments: Any,
    ) -> None:
        from ale_py.env import AtariEnv

        try:
            self._envs = [
                AtariEnv(obs_type="ram", frameskip=1, **arguments) for _ in range(num_envs)
            ]
        except RuntimeError as error:
            ale = AtariEnv(arguments["game"]).ale
            raise UsageError(
                f"--env_kwargs: {error}. This game has the modes {ale.getAvailableModes()} and the "
                f"difficulties {ale.getAvailableDifficulties()}."
            ) from None
        self.single_action_space = self._envs[0].action_space
        self.has_fire = self._envs[0].get_action_meanings()[1] == "FIRE"
        self._grey, self._size, self._skip = grayscale, (img_width, img_height), frameskip
        self._pooled, self._noops = 1 + maxpool, noop_max
        self._fires = use_fire_reset and self.has_fire
        self._frames: list[Array] = [None] * num_envs
        self._over = np.ones(num_envs, bool)

    def _play(self, i: int, action: int, frames: int) -> tuple[float, bool, bool]:
        env, total, screens = self._envs[i], 0.0, []
        screen = env.ale.getScreenGrayscale if self._grey else env.ale.getScreenRGB
        for left in reversed(range(frames)):
            _, reward, terminated, truncated, _ = env.step(action)
            total += float(reward)
            if left < self._pooled or terminated or truncated:
                screens.append(screen())
            if terminated or truncated:
                break
        picture = Image.fromarray(np.max(screens, 0))
        self._frames[i] = np.asarray(picture.resize(self._size, Image.Resampling.BOX))
        self._over[i] = terminated or truncated
        return total, terminated, truncated

    def _start(self, i: int, seed: int | None = None) -> tuple[float, bool, bool]:
        self._envs[i].reset(seed=seed)
        self._play(i, 0, 1 + int(self._envs[i].np_random.integers(max(self._noops, 1))))
        if self._fires:
            self._play(i, 1, 1)
        return 0.0, False, False

    def _seen(self) -> tuple[Array, dict[str, Array]]:
        lives = np.array([env.ale.lives() for env in self._envs])
        return np.stack(self._frames)[:, None], {"lives": lives}

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Array, dict[str, Array]]:
        for i in np.flatnonzero(options["reset_mask"]) if options else range(len(self._envs)):
            self._start(int(i), None if seed is None else seed + int(i))
        return self._seen()

    def step(self, actions: Array) -> tuple[Any, ...]:
        results = [
            self._start(i) if self._over[i] else self._play(i, action, self._skip)
            for i, action in enumerate(actions.tolist())
        ]
        frames, info = self._seen()
        return frames, *map(np.array, zip(*results, strict=True)), info

    def send(self, actions: Array) -> None:
        self._actions = actions

    def recv(self) -> tuple[Any, ...]:
        return self.step(self._actions)

    def close(self) -> None:
        self._envs = []
