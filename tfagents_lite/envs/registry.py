"""Registers the `lite/` env ids, and looks up the env for any value of `--env`."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import re
from typing import Any

import gymnasium as gym

from tfagents_lite.core.children import self_contained
from tfagents_lite.core.errors import UsageError, suggest
from tfagents_lite.core.imports import import_extra, import_module, import_object

# id: class, time limit
_BUILT_IN = {
    "Maze-v0": ("envs.tasks.maze:Maze", 500),
    "RandomMaze-v0": ("envs.tasks.random_maze:RandomMaze", 200),
    "Denoise-v0": ("applications.denoising.env:Denoise", None),
    "BitFlip-v0": ("envs.tasks.bit_flip:BitFlip", None),
    "Recall-v0": ("envs.tasks.recall:Recall", None),
    "CartPole-v1": ("envs.tasks.classic:CartPole", 500),
    "Pendulum-v1": ("envs.tasks.classic:Pendulum", 200),
    "Acrobot-v1": ("envs.tasks.classic:Acrobot", 500),
    "MountainCar-v0": ("envs.tasks.classic:MountainCar", 200),
}
# id prefix: the module that registers such ids, and the extra that installs it
_FAMILIES = {
    "Vizdoom": ("vizdoom.gymnasium_wrapper", "doom"),
    "MiniGrid": ("minigrid", "minigrid"),
    "MinAtar/": ("minatar.gym", "minatar"),
    "Panda": ("panda_gym", "panda"),
    "BabyAI": ("minigrid", "minigrid"),
}


def register_envs() -> None:
    for name, (entry, limit) in _BUILT_IN.items():
        if f"lite/{name}" not in gym.registry:
            gym.register(f"lite/{name}", f"tfagents_lite.{entry}", max_episode_steps=limit)


def find(name: str) -> Any:
    """The `EnvSpec`, or the function that makes an env, for a value of `--env`."""
    if name.startswith("<"):
        raise UsageError(
            f"This run's env, {name}, cannot be found by name. Pass it again as env=, or name an "
            "importable one with --env=module:function."
        )
    module, colon, env_id = name.rpartition(":")
    if name.startswith(("pettingzoo", "classic/", "butterfly/", "sisl/")):
        import_extra("pettingzoo", "pettingzoo", f"--env={name}")
    if colon:
        if hasattr(import_module(module, "env"), env_id) and env_id not in gym.registry:
            return import_object(name, "env")
    elif env_id not in gym.registry:
        _import_family(env_id)
    if env_id in gym.registry:
        return self_contained(gym.registry[env_id])
    if not colon and (game := _registered_game(env_id)):
        return game
    hint = newest(env_id) or suggest(env_id, gym.registry)
    own = " For an env of your own, write --env=module:Id."
    raise UsageError(f"--env={name}: there is no such env.{hint or own}")


def _registered_game(name: str) -> Any:
    """Returns a function that makes a PettingZoo game, named like `classic/rps-v2` or `rps_v2`, or
    None. The parallel version is preferred to the turn-based one."""
    if importlib.util.find_spec("pettingzoo") is None:
        return None
    import pettingzoo

    wanted = re.sub(r"_(v\d+)$", r"-\1", name.removeprefix("pettingzoo.").replace(".", "/"))
    for kind in ("parallel", "aec"):
        for known, spec in getattr(pettingzoo, f"{kind}_registry", {}).items():  # From 1.27.
            if wanted in (known, known.rpartition("/")[2]):
                make: Any = functools.partial(pettingzoo.make, kind, spec)
                make.id = known  # Presets read `id`, as on a Gymnasium spec.
                return make
    return None


def _import_family(env_id: str) -> None:
    for start, (module, extra) in _FAMILIES.items():
        if env_id.lower().startswith(start.lower()):
            family = import_extra(module, extra, f"--env={env_id}")
            if not any(known.startswith(start) for known in gym.registry):
                family.register_envs()  # MinAtar leaves that to its caller.
            return
    importlib.import_module("ale_py")


def newest(env_id: str) -> str:
    """Returns a hint that names the latest version of an outdated env id, or ""."""
    stem = re.sub(r"-v\d+$", "", env_id)
    for start in (f"ALE/{stem}", stem, stem.replace("Deterministic", "NoFrameskip")):
        if versions := [s for s in gym.registry.values() if s.id.rpartition("-v")[0] == start]:
            last = max(versions, key=lambda spec: spec.version or 0).id
            return f" Use {last}." if last != env_id else ""
    return ""
