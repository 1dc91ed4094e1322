"""Gymnasium wrappers, and the parser of `--wrappers`."""

from __future__ import annotations

import ast
import copy
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from tfagents_lite.core import masks, pictures, spaces
from tfagents_lite.core.describing import fields_of
from tfagents_lite.core.errors import UsageError, suggest
from tfagents_lite.core.imports import import_object
from tfagents_lite.core.readings import Readings


def _map(function: Any, space: gym.Space, value: Any, path: tuple = ()) -> Any:
    """Applies `function(path, leaf space, leaf value)` through Dicts and Tuples."""
    if isinstance(space, gym.spaces.Dict):
        return {key: _map(function, x, value[key], (*path, key)) for key, x in space.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(_map(function, x, value[i], (*path, i)) for i, x in enumerate(space))
    return function(path, space, value)


def adapting(around: list[Any]) -> str:
    """Returns the name of a Gymnasium normalizing wrapper that still updates its statistics, or ""
    if `around` has none."""
    for layer in around:
        # Vector wrappers have the same names.
        names = {cls.__name__ for cls in type(layer).__mro__}
        normalizing = names & {"NormalizeObservation", "NormalizeReward"}
        if normalizing and getattr(layer, "update_running_mean", True):
            return normalizing.pop()
    return ""


class Borrowed(gym.Wrapper):
    """Wraps the user's env instance so that `close` leaves it open."""

    def close(self) -> None:
        pass


class ExhaustOnDemand(gym.Wrapper):
    """Has LunarLander simulate its exhaust only on a step that follows a frame.

    With a render mode it makes particles, which only drawing removes. They do not touch the lander,
    and an episode that nobody watches would spend most of its time on them.
    """

    render_mode = "rgb_array"

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.unwrapped.render_mode = None
        return result

    def render(self) -> Any:
        self.unwrapped.render_mode = self.render_mode
        return self.env.render()


class MaskInInfo(gym.Wrapper):
    """Copies the action mask from a method, attribute or other `info` key to the standard key."""

    def __init__(self, env: gym.Env, name: str) -> None:
        super().__init__(env)
        self._name = name

    def reset(self, **arguments: Any) -> Any:
        observation, info = self.env.reset(**arguments)
        return observation, self._with_mask(info)

    def step(self, action: Any) -> Any:
        *result, info = self.env.step(action)
        return *result, info if result[2] else self._with_mask(info)

    def _with_mask(self, info: Any) -> Any:
        mask = info[self._name] if self._name in info else self.env.get_wrapper_attr(self._name)
        mask = mask() if callable(mask) else mask
        return info if mask is None else {**info, masks.MASK: copy.copy(mask)}


class Resize(gym.ObservationWrapper):
    """Shrinks every larger image to 84x84 in the env itself, so that an export takes that size."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        readings = Readings(image_size=pictures.USUAL_SIDE)
        fields = fields_of(env.observation_space, readings)
        self._large = {field.path: field for field in fields if field.full_size}
        self.observation_space = spaces.as_stored(env.observation_space, fields)

    def _shrunk(self, path: tuple, space: Any, value: Any) -> Any:
        field = self._large.get(path)
        return field.shrunk(np.asarray(value, space.dtype)) if field else value

    def observation(self, observation: Any) -> Any:
        return _map(self._shrunk, self.env.observation_space, observation)


class Screen(gym.ObservationWrapper):
    """Keeps only ViZDoom's screen."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.observation_space = env.observation_space["screen"]

    def observation(self, observation: Any) -> Any:
        return observation["screen"]


class ScreenAndHealth(gym.Wrapper):
    """Keeps ViZDoom's screen and, where the scenario gives it, the player's health.

    ViZDoom reports its time limit as a termination too, with a blank observation. This wrapper
    reports only a truncation, and repeats the previous observation in place of the blank.
    """

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        names = [variable.name for variable in env.unwrapped.game.get_available_game_variables()]
        self._health = [names.index("HEALTH")] if "HEALTH" in names else None
        screen, health = env.observation_space["screen"], gym.spaces.Box(-np.inf, np.inf, (1,))
        both = gym.spaces.Dict(screen=screen, health=health)
        self.observation_space = both if self._health else screen

    def _keep(self, given: Any) -> None:
        self._seen = given["screen"]
        if self._health:
            self._seen = {"screen": self._seen, "health": given["gamevariables"][self._health]}

    def reset(self, **keywords: Any) -> Any:
        given, info = self.env.reset(**keywords)
        self._keep(given)
        return self._seen, info

    def step(self, action: Any) -> Any:
        given, reward, terminated, truncated, info = self.env.step(action)
        if not (terminated or truncated):
            self._keep(given)
        return self._seen, reward, terminated and not truncated, truncated, info


class Flicker(gym.ObservationWrapper):
    """Blanks each observation with probability `p` (Hausknecht and Stone 2015)."""

    def __init__(self, env: gym.Env, p: float = 0.5) -> None:
        super().__init__(env)
        self._p = p
        self._random = np.random.default_rng()
        space = env.observation_space
        if any(spaces.row_leaves(leaf, path) for path, leaf in spaces.leaves(space)):
            raise UsageError("--flicker cannot blank a Sequence or a Graph.")
        if isinstance(space, gym.spaces.Box):
            low, high = np.minimum(space.low, 0), np.maximum(space.high, 0)
            self.observation_space = gym.spaces.Box(low, high, dtype=space.dtype.type)

    @staticmethod
    def _blank(path: tuple, space: Any, value: Any) -> Any:
        """Blanks one observation entry. Text is kept, and so are masks, to bar illegal actions."""
        if spaces.is_text(space) or any(map(masks.meaning, path)):
            return value
        return np.zeros(space.shape, space.dtype) + getattr(space, "start", False)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            self._random = np.random.default_rng([seed, 1])
        return super().reset(seed=seed, options=options)

    def observation(self, observation: Any) -> Any:
        if self._random.random() >= self._p:
            return observation
        return _map(self._blank, self.env.observation_space, observation)


class Keep(gym.ObservationWrapper):
    """Keeps some entries of a vector: `Keep(0, 2)` hides CartPole's velocities."""

    def __init__(self, env: Any, *indices: int) -> None:
        super().__init__(env)
        space, self._indices = env.observation_space, list(indices)
        low, high = space.low[self._indices], space.high[self._indices]
        self.observation_space = gym.spaces.Box(low, high, dtype=space.dtype)

    def observation(self, observation: Any) -> Any:
        return observation[self._indices]


class Call(NamedTuple):
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def _literal(node: Any) -> Any:
    called = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
    if called in ("array", "np.array", "numpy.array"):
        return np.array(*map(ast.literal_eval, node.args))
    return ast.literal_eval(node)


def parse(text: str) -> list[Call]:
    """Reads `Name(literal, key=literal),module:Name`. Nothing in it is evaluated."""
    calls, pending = [], ""
    for piece in text.split(","):  # Join pieces until the call's arguments parse.
        pending += piece
        name, bracket, rest = pending.strip().partition("(")
        try:
            call: Any = ast.parse(f"f({rest}" if bracket else "f()", mode="eval").body
            args = tuple(_literal(arg) for arg in call.args)
            kwargs = {word.arg: _literal(word.value) for word in call.keywords}
        except (SyntaxError, ValueError, AttributeError, TypeError):
            pending += ","
            continue
        if name or bracket:
            calls.append(Call(name.strip(), args, kwargs))
        pending = ""
    if pending:
        raise UsageError(
            f"--wrappers: cannot read {pending[:-1]!r}. Write Name(1, key='text'), with literals."
        )
    return calls


def apply(env: gym.Env, text: str) -> gym.Env:
    """Wraps `env` as `--wrappers` says. A bare name is one of ours or of `gymnasium.wrappers`."""
    ours = {wrapper.__name__: wrapper for wrapper in (Resize, Screen, Flicker, Keep)}
    for name, args, kwargs in parse(text):
        if ":" in name:
            wrapper = import_object(name, "wrappers")
        elif name in ours or name in gym.wrappers.__all__:
            wrapper = ours.get(name) or getattr(gym.wrappers, name)
        else:
            hint = suggest(name, [*ours, *gym.wrappers.__all__]) or " Write yours as module:Name."
            raise UsageError(f"--wrappers: there is no wrapper {name!r}.{hint}")
        try:
            env = wrapper(env, *args, **kwargs)
        except (gym.error.DependencyNotInstalled, ImportError) as error:
            raise UsageError(f"--wrappers: {name} needs another package: {error}") from None
        except Exception as error:  # A wrapper may reject an env with any exception.
            lists = [x for x in (*args, *kwargs.values()) if isinstance(x, list | tuple)]
            fix = f". If it wants a NumPy array, write array({list(lists[0])})." if lists else ""
            raise UsageError(f"--wrappers: {name} does not fit this env: {error}{fix}") from None
    return env
