"""Tells a user what an agent takes: in `help`, in `print` and in an editor."""

from __future__ import annotations

import dataclasses
import inspect
import textwrap
from collections.abc import Callable
from typing import Any

from tfagents_lite.core.options import Options, offered, option_types
from tfagents_lite.core.spaces import Spaces

KEYWORDS = "Keyword Args:"
NAMED = ("env", "observation_space", "action_space")  # The constructor has these for every agent.
# Options that also take Python objects.
_OBJECTS = {
    "env": "An id, a class or function that makes an env, an instance, or a VectorEnv.",
    "eval_env": "A held-out env to evaluate on, given in any of those ways.",
    "opponent": 'In a turn-based game, whom evaluation plays: "random", a run or a function.',
    "baseline": "What runs today: a function of an observation, module:function, or a run.",
    "dataset": "What `datasets.load` takes or gives: a path, a DataFrame, or a dict of arrays.",
    "network": "Your own torso: a Keras model that gives features, or a function that builds one.",
    "dynamics_function": "Your own model: a function of (observation, action), or its name.",
    "reward_function": "A function of (observation, action, next_observation), or its name.",
    "cost_function": "The limited cost, in the form of reward_function.",
    "optimizer": '"adam", "rmsprop" or a Keras optimizer.',
    "learning_rate": "A number or a Keras schedule.",
    "logdir": "A run folder to write to and resume from. Without one nothing is written.",
    "total_steps": "Where schedules end. Default: at the end of each call of fit.",
}


def _default(field: dataclasses.Field) -> Any:
    return {} if field.default is dataclasses.MISSING else field.default


def annotation(config: type[Options], name: str) -> Any:
    return Any if name in _OBJECTS and name != "total_steps" else option_types(config)[name]


def signature(constructor: Callable[..., Any], config: type[Options]) -> inspect.Signature:
    """Returns the constructor's signature, with a keyword for each option."""
    _, *named, _ = inspect.signature(constructor).parameters.values()
    keywords = (
        inspect.Parameter(f.name, inspect.Parameter.KEYWORD_ONLY, default=_default(f))
        for f in offered(config)
        if f.name not in NAMED
    )
    return inspect.Signature([*(p.replace(annotation=p.empty) for p in named), *keywords])


def _own_first(config: type[Options]) -> list[dataclasses.Field]:
    def depth(field: dataclasses.Field) -> int:
        return max(
            i for i, c in enumerate(config.__mro__) if field.name in inspect.get_annotations(c)
        )

    return sorted(offered(config), key=depth)


def keyword_docs(config: type[Options]) -> str:
    lines = [KEYWORDS]
    for field in _own_first(config):
        text = _OBJECTS.get(field.name) or field.metadata["help"]
        if field.metadata["choices"] and field.name not in _OBJECTS:
            text += f" One of {', '.join(field.metadata['choices'])}."
        lines += textwrap.wrap(
            f"{field.name}: {text}", 96, initial_indent=" " * 4, subsequent_indent=" " * 8
        )
    return "\n".join(
        [*lines, "", "A preset overrides the defaults in the signature. None means auto."]
    )


def describe(name: str, config: Options, spaces: Spaces, steps: int, updates: int) -> str:
    spaces = spaces.players[0].spaces if spaces.players else spaces
    actions, values = spaces.actions, dataclasses.asdict(config)
    seen = ", ".join(f"{f.name} ({f.kind}, {f.dtype} {list(f.shape)})" for f in spaces.fields)
    keywords = ", ".join(
        f"{f.name}={values[f.name]!r}".replace(" ", "\0") for f in _own_first(type(config))
    )
    rows = f"observes: {seen}", f"acts in: {actions}", f"keywords: {keywords}"
    wrapper = textwrap.TextWrapper(100, "  ", subsequent_indent="    ", break_on_hyphens=False)
    task = values.get("dataset") or values["env"]
    title = f"{name} on {task}, after {steps:,} steps and {updates:,} updates"
    return "\n".join([title, *map(wrapper.fill, rows)]).replace("\0", " ")
