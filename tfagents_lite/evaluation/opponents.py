"""Opponents in a turn-based game: random moves, a function, or a policy."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.masks import MASK
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.core.types import Array, Tensor
from tfagents_lite.engine.algorithm import Algorithm
from tfagents_lite.envs.turns import Opponent, RandomOpponent
from tfagents_lite.evaluation import baselines
from tfagents_lite.ops.execution import Traced
from tfagents_lite.serving import loading

RANDOM = "random"


class FunctionOpponent:
    """A function from an observation to an action. It also gets `info`, if it has that parameter.
    Many games run at once, so it can keep nothing from one call to the next."""

    state_size = 0

    def __init__(self, function: Callable[..., Any], spaces: Spaces) -> None:
        self._function, self._spaces = function, spaces
        self._takes_info = "info" in inspect.signature(function).parameters

    def __call__(
        self, seen: dict[str, Array], reward: Array, state: Array, waiting: Array, seed: Array
    ) -> tuple[Array, Array]:
        space, allowed = self._spaces.actions, self._spaces.allowed(seen)
        actions = np.zeros((len(waiting), *space.shape), space.dtype)
        for i in np.flatnonzero(waiting):
            own = {name: x[i].copy() for name, x in seen.items()}
            info = {"info": {MASK: own[MASK]} if MASK in own else {}} if self._takes_info else {}
            given = self._function(self._spaces.as_observed(own), **info)
            try:
                actions[i] = space.flat(given)
            except (TypeError, ValueError, LookupError):
                raise UsageError(f"The opponent gave {given!r:.80}, not in {space}.") from None
            if space.kind == "Discrete" and allowed is not None:
                legal = np.flatnonzero(allowed[i]) + space.starts[0]
                if actions[i] not in legal:  # Many games would count that as our win.
                    raise UsageError(f"The opponent chose {given}; the legal moves are {legal}.")
        return actions, state


class PolicyOpponent:
    """Samples from served policies, since two greedy ones would play the same game every time.

    Args:
        policies: Pairs of a policy and the share of the games that it plays.
    """

    def __init__(
        self, policies: Sequence[tuple[loading.Signature, float]], spaces: Spaces, state_size: int
    ) -> None:
        self._policies, self._spaces, self.state_size = policies, spaces, state_size
        self._traced = functools.cache(self._trace)

    def _trace(self, size: int) -> Traced:
        fields, ends = self._spaces.fields, np.cumsum([0, *(share for _, share in self._policies)])
        ends = np.round(size * ends).astype(int).tolist()

        def move(reward: Tensor, state: Tensor, seed: Tensor, *seen: Tensor) -> list[Tensor]:
            inputs = {field.name: x for field, x in zip(fields, seen, strict=True)}
            inputs |= {"reward": reward, "state": state} if self.state_size else {}
            made = []
            for (serve, _), start, end in zip(self._policies, ends, ends[1:], strict=False):
                if end > start:
                    own = {name: x[start:end] for name, x in inputs.items()}
                    outputs = serve(**own, seed=tf.bitwise.bitwise_xor(seed, [start, 0]))
                    action = self._spaces.actions.from_outputs(outputs)
                    made.append((action, outputs.get("state", state[start:end])))
            return [tf.concat(column, 0) for column in zip(*made, strict=True)]

        specs = [tf.TensorSpec([size]), tf.TensorSpec([size, self.state_size])]
        specs += [tf.TensorSpec([2], tf.int32)]
        specs += [tf.TensorSpec([size, *field.shape], field.dtype) for field in fields]
        return Traced(move, specs)

    def __call__(
        self, seen: dict[str, Array], reward: Array, state: Array, waiting: Array, seed: Array
    ) -> tuple[Array, Array]:
        given = (seen[field.name] for field in self._spaces.fields)
        actions, state = self._traced(len(waiting))(reward, state, seed, *given)
        return actions.numpy(), state.numpy()


def find(opponent: Any, spaces: Spaces) -> Any:
    """Resolves `opponent` to RANDOM, an agent, a function or an export's folder."""
    if opponent != RANDOM and not spaces.seats:
        raise UsageError("--opponent is for turn-based games. Drop it.")
    return opponent if opponent == RANDOM else baselines.find(opponent, "opponent")


def build(opponent: Any, spaces: Spaces) -> Opponent:
    if (found := find(opponent, spaces)) == RANDOM:
        return RandomOpponent(spaces)
    live = isinstance(found, Algorithm)
    if callable(found) and not live:
        return FunctionOpponent(found, spaces)
    serve, state_size = baselines.served(found, spaces, "opponent", explore=True)
    serve = serve if live else loading.never_alone(serve)
    return PolicyOpponent([(serve, 1.0)], spaces, state_size)
