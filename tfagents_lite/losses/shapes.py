"""States and checks the shapes of a loss's arguments, since a wrong one would broadcast."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf

P = ParamSpec("P")
T = TypeVar("T")


def shapes(**patterns: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Checks arguments against patterns such as "T+1 B ... 3", when a function is traced.

    A letter stands for the same size in every pattern, and `...` for the same axes.
    """

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def checked(*args: P.args, **kwargs: P.kwargs) -> T:
            given = signature.bind(*args, **kwargs).arguments
            check(function.__name__, {name: (given[name], p) for name, p in patterns.items()})
            return function(*args, **kwargs)

        return checked

    return decorate


def check(function: str, arguments: dict[str, tuple[Any, str]]) -> None:
    """Checks the shapes in `arguments`, which maps each name to a value and its pattern."""
    found = {name: tuple(tf.convert_to_tensor(x).shape) for name, (x, _) in arguments.items()}
    sizes: dict[str, Any] = {}
    if not all(_fits(found[name], p.split(), sizes) for name, (_, p) in arguments.items()):
        wanted = ", ".join(f"{name} [{p.replace(' ', ', ')}]" for name, (_, p) in arguments.items())
        got = ", ".join(f"{name} {list(shape)}" for name, shape in found.items())
        raise UsageError(f"{function} takes {wanted}, and got {got}.")


def _fits(shape: tuple[int | None, ...], axes: list[str], sizes: dict[str, Any]) -> bool:
    if "..." in axes:
        at, rank = axes.index("..."), sizes.setdefault("...", max(len(shape) - len(axes) + 1, 0))
        axes = [*axes[:at], *(f"...{i}" for i in range(rank)), *axes[at + 1 :]]
    if len(axes) != len(shape):
        return False
    for axis, size in zip(axes, shape, strict=True):
        if size is not None:
            name, size = axis.removesuffix("+1"), size - axis.endswith("+1")
            if size != (int(name) if name.isdecimal() else sizes.setdefault(name, size)):
                return False
    return True
