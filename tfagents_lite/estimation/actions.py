"""Finds the action that a policy would take at each logged step."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.masks import MASK
from tfagents_lite.core.types import Array
from tfagents_lite.datasets.dataset import Dataset
from tfagents_lite.serving.loading import Signature


def rows_at_once(data: Dataset) -> int:
    """Returns how many of the dataset's steps a network is given in one call."""
    return max(2**22 // (512 + data.spaces.observation_bytes), 1)


def served_actions(serve: Signature, state_size: int, data: Dataset, asked: Any) -> Array:
    """Returns a policy's action at each logged step. A recurrent one is fed the logged actions."""
    steps, actions = data.stream, data.spaces.actions
    chosen, random = np.empty_like(steps.action), np.random.default_rng(asked.seed)
    firsts, lasts = np.flatnonzero(steps.first), np.flatnonzero(steps.last)
    size = rows_at_once(data)

    def choose(rows: Array, **memory: Array) -> Any:
        inputs = {f.name: steps.observation[f.name][rows] for f in data.spaces.fields} | memory
        inputs |= {"seed": random.integers(2**31, size=2, dtype=np.int32)} if asked.explore else {}
        outputs = serve(**{name: tf.constant(x) for name, x in inputs.items()})
        chosen[rows] = actions.from_outputs(outputs)
        return outputs.get("state")

    if not state_size:
        chosen[:], needed = steps.action, np.flatnonzero(~steps.terminal)
        for start in range(0, len(needed), size):
            choose(needed[start : start + size])
        return chosen
    taken = actions.to_floats(actions.from_env(tf.constant(steps.action))).numpy()
    for start in range(0, len(firsts), size):
        rows, ends = firsts[start : start + size], lasts[start : start + size]
        state = np.zeros((len(rows), state_size), np.float32)
        while len(rows):
            state = np.array(choose(rows, state=state, reward=steps.reward[rows]))[rows < ends]
            rows, ends = rows[rows < ends] + 1, ends[rows < ends]
            state[:, -actions.width :] = taken[rows]
    return chosen


def function_actions(function: Callable[..., Any], data: Dataset) -> Array:
    """Returns a function's action at each logged step, calling it as `FunctionPlayer` does."""
    steps, spaces = data.stream, data.spaces
    extras = {"reward", "info"} & inspect.signature(function).parameters.keys()
    chosen, actions = np.empty_like(steps.action), spaces.actions
    for row in range(len(chosen)):
        if steps.first[row]:
            getattr(function, "reset", lambda: None)()
        if steps.terminal[row]:
            chosen[row] = steps.action[row]
            continue
        seen = {f.name: steps.observation[f.name][row] for f in spaces.fields}
        known = {"reward": steps.reward[row], "info": {MASK: seen[MASK]} if MASK in seen else {}}
        given = function(spaces.as_observed(seen), **{name: known[name] for name in extras})
        try:
            chosen[row] = actions.flat(given)
        except (TypeError, ValueError, LookupError):
            raise UsageError(
                f"The function gave {given!r:.80}, and the logs have {actions}."
            ) from None
    return chosen


def check_known(chosen: Array, data: Dataset) -> None:
    """Refuses actions outside the dataset's space, for which a Q network has no output."""
    actions = data.spaces.actions
    if actions.sizes and not actions.parts:
        counted = chosen.reshape(len(chosen), -1) - actions.starts
        if (outside := ((counted < 0) | (counted >= actions.sizes)).any(1)).any():
            raise UsageError(
                f"The policy takes the action {chosen[outside.argmax()]}, which {data.name} never "
                "does, so nothing there tells what it leads to."
            )
