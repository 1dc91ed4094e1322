"""An env's keyword arguments, both as the original values and in a form that JSON can store."""

from __future__ import annotations

import json
import pathlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfagents_lite.core.errors import UsageError

_TUPLE, _ITEMS, _PATH, _OBJECT = "__tuple__", "__items__", "__path__", "__object__"


def _tag(value: Any) -> str:
    only = next(iter(value)) if type(value) is dict and len(value) == 1 else ""
    return only if only in (_TUPLE, _ITEMS, _PATH, _OBJECT) else ""


def stored(value: Any) -> Any:
    """Converts a value to a form for JSON. If JSON cannot hold it, only its class name is kept."""
    if isinstance(value, np.number | np.bool_ | np.str_):
        value = value.item()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) is list:
        return list(map(stored, value))
    if type(value) is tuple:
        return {_TUPLE: list(map(stored, value))}
    if type(value) is dict and all(type(key) is str for key in value):
        return {key: stored(inner) for key, inner in value.items()}
    if type(value) is dict:
        return {_ITEMS: [[stored(key), stored(inner)] for key, inner in value.items()]}
    if isinstance(value, pathlib.Path):
        return {_PATH: str(value)}
    try:  # Such as a named tuple or an IntEnum, which can at least be compared.
        return {_OBJECT: [type(value).__name__, json.loads(json.dumps(value))]}
    except (TypeError, ValueError):
        return {_OBJECT: [type(value).__name__]}


def _restored(value: Any, name: str) -> Any:
    """Undoes `stored`. Returns the same object if nothing inside it was encoded."""
    if (tag := _tag(value)) == _OBJECT:
        raise UsageError(
            f"The env's argument {name} held a {value[tag][0]}, which JSON cannot store. Pass it "
            f"again from Python, as env_kwargs={{{name!r}: ...}} with the other arguments."
        )
    if tag:
        kind: Any = {_TUPLE: tuple, _ITEMS: dict, _PATH: pathlib.Path}[tag]
        return kind(_restored(value[tag], name))
    if type(value) not in (list, dict):
        return value
    old = list(value.values() if type(value) is dict else value)
    new = [_restored(inner, name) for inner in old]
    if all(a is b for a, b in zip(old, new, strict=True)):
        return value
    return dict(zip(value, new, strict=True)) if type(value) is dict else new


def same(one: Any, other: Any) -> bool:
    """Whether two stored values are equal, treating tuples as lists, as plain JSON does."""

    def plain(entries: dict[str, Any]) -> Any:
        if (tag := _tag(entries)) == _ITEMS:
            return {str(key): value for key, value in entries[tag]}
        if tag == _OBJECT and len(entries[tag]) > 1:
            return entries[tag][1]
        return entries[tag] if tag in (_TUPLE, _PATH) else entries

    one, other = (
        json.loads(json.dumps(side), object_hook=plain, parse_constant=str) for side in (one, other)
    )
    return one == other


class Arguments(dict):
    """An env's keyword arguments. The dict holds their JSON form, which runs save and compare."""

    _given: Mapping[str, Any] | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Arguments:
        if isinstance(given, cls):
            return given
        if odd := [name for name in given if not isinstance(name, str)]:
            raise ValueError(f"{odd[0]!r} is not the name of an argument")
        arguments = cls({name: stored(value) for name, value in given.items()})
        arguments._given = dict(given)
        return arguments

    def for_env(self) -> dict[str, Any]:
        given = self if self._given is None else self._given
        return {name: _restored(value, name) for name, value in given.items()}

    @property
    def holds_objects(self) -> bool:
        return f'"{_OBJECT}"' in json.dumps(self)
