"""Turns env options into envs: one for a person to step, or a batch for the loop."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable
from typing import Any

import gymnasium as gym

from tfagents_lite.core import cluster, masks
from tfagents_lite.core.describing import describe
from tfagents_lite.core.errors import TrainingError, UsageError, log
from tfagents_lite.core.run_config import EnvConfig
from tfagents_lite.core.spaces import Spaces, paths, texts
from tfagents_lite.core.surroundings import Surroundings, seed_globally
from tfagents_lite.core.types import Env
from tfagents_lite.envs import atari, games, logged, registry, turns, wrappers
from tfagents_lite.envs.checks import failure, first_info
from tfagents_lite.envs.compiled import CompiledBatch, CompiledEnv
from tfagents_lite.envs.group import EnvGroup
from tfagents_lite.envs.host import HostEnv
from tfagents_lite.envs.local_workers import LocalEnvWorkers
from tfagents_lite.envs.making import is_doom, layers, make_single
from tfagents_lite.envs.ray_workers import RayEnvWorkers
from tfagents_lite.ops.keys import derive_seed

Maker = Callable[..., gym.Env]
_HARMLESS = (
    gym.wrappers.TimeLimit,
    gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker,
    wrappers.Borrowed,
)
_FOLDERS: dict[str, str | None] = {}  # The working directory that each module's import set.


def _innermost(env: Any) -> Any:
    env = env.unwrapped
    return env.game.unwrapped if isinstance(env, games.GameAdapter) else env


class EnvSource:
    """Inspects an env once to find its spaces and properties, then makes batches of it."""

    maker: Maker | None = None  # The user's function, if it is not found by `config.env`.
    size: int | None = None  # The number of envs, if it is fixed.
    lent = False  # Whether the user made the env, so that it must not be copied or closed.
    instance: Any = None  # The user's own object, if there is one.
    repeats = False  # Whether the env function returns the same object at each call.
    spaces_are_logged = False  # Whether `spaces` come from logs, in place of the env's own.
    time_limit: int | None = None
    name = ""
    atari = doom = compiled = False
    adapting = ""  # The name of a wrapper that keeps running statistics of its own, if any.
    mask_attribute = ""  # The env's method or attribute that gives its mask.
    mask_key: Any = None  # The key of the action mask in `info`.
    _folder: str | None = None  # The working directory for envs, if their import changed it.

    def __init__(self, config: EnvConfig, maker: Maker | None = None) -> None:
        self.config, self.maker = config, maker
        with Surroundings() as importing:
            self._target = target = maker or registry.find(config.env)
        module = config.env.partition(":")[0]
        self._folder = _FOLDERS[module] = importing.folder or _FOLDERS.get(module)
        self.atari, self.doom = atari.shows_frames(target, config), is_doom(target)
        self.name = getattr(target, "id", config.env).removeprefix("lite/")
        self.wrappers, self.fps = ["Atari"], 15
        self.left_out: list[str] = []
        self.size = 1 if config.single_instance else self.size
        if self.atari and not config.wrappers:
            with contextlib.closing(atari.Atari(target, config, 1)) as game:
                self.spaces, self.time_limit = game.spaces, game.time_limit
            if config.readings.of(()) not in ("", "image"):
                raise UsageError("Atari's frames are always read as images. Drop --inputs.")
            return
        with self.surroundings(), contextlib.closing(self.single()) as env:
            self._inspect(env)
        makes_new = isinstance(target, type) and not issubclass(target, gym.Wrapper)
        if callable(target) and not (makes_new or self.size):
            with self.surroundings(), contextlib.closing(self.single()) as again:
                self.repeats = _innermost(again) is _innermost(env)

    def _inspect(self, env: gym.Env) -> None:
        around, inner, readings = layers(env), env.unwrapped, self.config.readings
        limits = [w._max_episode_steps for w in around if isinstance(w, gym.wrappers.TimeLimit)]
        if isinstance(inner, atari.SingleAtari | turns.TurnAdapter) and inner.time_limit:
            limits.append(inner.time_limit)
        self.time_limit = min(limits, default=None)
        self.wrappers = [type(w).__name__ for w in around if not isinstance(w, _HARMLESS)]
        self.compiled = isinstance(inner, CompiledEnv) and not self.wrappers
        self.adapting = wrappers.adapting(around)
        self.fps = env.metadata.get("render_fps") or 30
        if isinstance(inner, games.ParallelEnvAdapter):
            self.spaces, self.left_out = inner.spaces, inner.left_out
            return
        # Resetting a compiled env would start TensorFlow before its thread counts are set.
        info = {} if isinstance(inner, CompiledEnv) else first_info(env, self.config.env)
        spaces = describe(env.observation_space, env.action_space, info, readings)
        seats = inner.seats if isinstance(inner, turns.TurnAdapter) else 0
        self._set_spaces(spaces, info)
        named = [name for name in masks.ATTRIBUTES if env.has_wrapper_attr(name)]
        chosen = readings.mask_outside(paths(env.observation_space))
        found = chosen and (chosen in info or env.has_wrapper_attr(chosen))
        readings.refuse_unknown(paths(env.observation_space), [chosen] if found else [])
        if found or (named and readings.finds_masks and not self._mask_is_sure):
            self.spaces = self._with_mask_from(env, chosen or named[0])
        self.spaces = dataclasses.replace(self.spaces, seats=seats)
        self.compiled &= not any(f.full_size or f.is_ragged for f in self.spaces.fields)
        self.left_out = texts(env.observation_space)

    def _set_spaces(self, spaces: Spaces, info: Any) -> None:
        self.spaces = spaces
        if any(field.in_info for field in spaces.masks):
            self.mask_key = masks.in_info(info, spaces.actions)[0]

    @property
    def _mask_is_sure(self) -> bool:
        """Whether the env surely has an action mask, not just a mask-like name and shape."""
        keys = [(self.mask_key,), *(field.path for field in self.spaces.masks)]
        chosen = any(field.reading for field in self.spaces.masks)
        return bool(self.mask_attribute) or chosen or any(map(masks.is_sure, keys))

    def _with_mask_from(self, env: gym.Env, name: str) -> Spaces:
        self.mask_attribute, self.compiled = name, False
        try:
            info = wrappers.MaskInInfo(env, name).reset(seed=0)[1]
            return describe(env.observation_space, env.action_space, info, self.config.readings)
        except Exception as error:
            raise UsageError(
                f"The env's {name} cannot be used as its action mask ({error}). {masks.WAY_OUT}"
            ) from None

    def surroundings(self, seed: int = 0) -> Surroundings:
        return Surroundings(seed, self._folder)

    def single(self, render: bool = False) -> gym.Env:
        env = make_single(self.config, self._target, render)
        env = wrappers.MaskInInfo(env, self.mask_attribute) if self.mask_attribute else env
        return logged.AsLogged(env, self.spaces) if self.spaces_are_logged else env

    def adopt(self, spaces: Spaces) -> bool:
        """Presents the env in its dataset's spaces if possible, and returns whether it did. Those
        are either inferred from logs or, as with Minari, the env's own with Dict keys reordered."""
        own = self.spaces
        reordered = set(spaces.fields) == set(own.fields) and spaces.actions == own.actions
        if able := (spaces.inferred or reordered) and logged.can_act_in(spaces, own):
            self.spaces, self.spaces_are_logged, self.compiled = spaces, True, False
        return able

    def announce(self) -> None:
        """Warns about Atari with wrappers, a guessed action mask, and ignored text entries."""
        if self.atari and self.config.wrappers:
            log.warning("With --wrappers, lost lives are not terminal and stacks are stored whole.")
        if self.spaces.masks and not self._mask_is_sure:
            log.warning(
                "%s is taken for the action mask, where 1 allows an action. %s",
                self.mask_key or self.spaces.masks[0].name, masks.WAY_OUT,
            )  # fmt: skip
        if self.left_out:
            log.warning("Text in the observation is left out: %s.", ", ".join(self.left_out))

    def refuse_adapting_wrapper(self) -> None:
        """Rejects a normalizing wrapper, whose running statistics the export would lack."""
        if self.adapting:
            flag = "observations" if "Observation" in self.adapting else "returns"
            raise UsageError(
                f"{self.config.env} is inside {self.adapting}, whose running statistics would "
                "reach neither checkpoints, evaluation nor the export. Remove that wrapper: "
                f"--normalize_{flag}, which is on by default, does the same inside the policy."
            )

    def refuse_idle_cluster(self) -> None:
        """Rejects `ray` where no env worker would use it."""
        config = self.config
        if config.ray and (self.compiled or (self.atari and not config.wrappers)):
            raise UsageError(f"{config.env} is stepped in the training process. Drop --ray.")
        if config.ray and not config.env_workers:
            raise UsageError("--ray places env workers on a cluster. Give --env_workers too.")

    def on_cluster(self, inner: bool = False) -> contextlib.AbstractContextManager[None]:
        """Returns `cluster.joined`'s context, if the envs are to be on a cluster."""
        address = self.config.env_workers and self.config.ray
        return cluster.joined(address, inner=inner) if address else contextlib.nullcontext()

    def refuse_repeats(self) -> None:
        if self.repeats:
            raise UsageError(
                f"{self.config.env} gives the same env object at each call, and several are "
                "needed. Pass that instance itself as env, or make a new one at each call."
            )

    def batch(
        self,
        size: int,
        render: bool = False,
        seed: int = 0,
        opponent: turns.Opponent | None = None,
    ) -> Env:
        """Makes `size` envs.

        Args:
            render: Whether the first env can be rendered. A render mode can slow an env many times
                over, even if nothing is drawn.
            seed: Seeds the global random generators for the envs' constructors.
            opponent: The opponent in a turn-based game. Default: random moves.
        """
        if size > 1:
            self.refuse_repeats()
        if self.compiled:
            with self.surroundings(seed):
                return CompiledBatch(self.single(render), self.spaces, size, self.time_limit)
        group = functools.partial(self._group, size, render, seed, opponent)
        with self.on_cluster(inner=True):  # It is the caller's folder that the cluster must get.
            return HostEnv(group, self.surroundings(seed))

    def _group(self, size: int, render: bool, seed: int, opponent: turns.Opponent | None) -> Any:
        config, spaces, folder = self.config, self.spaces, os.getcwd()
        if self.atari and not config.wrappers:
            return atari.Atari(self._target, config, size, render=render)

        on_cluster = bool(config.ray and config.env_workers)

        def make(folder: str, index: int) -> gym.Env:
            os.chdir(folder)  # The previous env may have changed the working directory.
            seed_globally(derive_seed(seed, index))
            try:
                return self.single(render and index == 0)
            except UsageError:
                raise
            except Exception as error:
                if on_cluster:  # `ResumableServer` gives the likelier causes.
                    raise
                raise TrainingError(
                    f"{config.env} could be made once, but not again ({failure(error)}). If only "
                    "one may be alive at a time, add --single_instance."
                ) from error

        stepped = turns.with_turn(spaces) if spaces.seats else spaces

        def build(indices: range) -> EnvGroup:
            own = functools.partial(make, os.getcwd() if on_cluster else folder)
            return EnvGroup(own, stepped, indices, config.readings.finds_masks)

        workers = config.env_workers
        if on_cluster:
            group: Any = RayEnvWorkers(build, size, workers, seed, config.ray)
        elif workers:
            group = LocalEnvWorkers(build, size, workers, seed, stepped)
        else:
            group = build(range(size))
        if not spaces.seats:
            return group
        return turns.SeatedGroup(group, opponent or turns.RandomOpponent(spaces), spaces, size)
