"""The rule or policy that runs today: finding it, and asking it about a batch of envs."""

from __future__ import annotations

import copy
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfagents_lite.core.actions import Actions
from tfagents_lite.core.errors import TrainingError, UsageError
from tfagents_lite.core.imports import import_object
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.masks import MASK
from tfagents_lite.core.sets import bounded_like
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.core.types import Array, Step, Tensor
from tfagents_lite.engine.algorithm import Algorithm
from tfagents_lite.envs.checks import failure
from tfagents_lite.ops.execution import Traced
from tfagents_lite.saving.folder import RunFolder
from tfagents_lite.serving import loading
from tfagents_lite.serving.signatures import ServingPolicy

Infos = Callable[[], Sequence[Mapping[str, Any]]]  # Returns each env's latest `info`.
Baseline = Callable[[Step, Infos], Array]  # Returns actions in the env's units.


def find(given: Any, role: str = "baseline") -> Algorithm | Path | Callable[..., Any]:
    """Resolves a baseline or an opponent to an agent, an export's folder or a function."""
    if isinstance(given, str):
        if given.startswith("<"):
            raise UsageError(f"This run's {role} was {given}. Pass it again as {role}=.")
        if os.path.exists(given):
            return RunFolder(given, role).find_export()
        if ":" not in given:
            folders = "random, a run" if role == "opponent" else "a run, an export"
            raise UsageError(f"--{role}={given}: expected {folders} or module:function.")
        given = import_object(given, role)
    if not (callable(given) or isinstance(given, Algorithm)):
        raise UsageError(f"The {role} must be a function, a run or an agent, not {given!r:.80}.")
    return given


def served(
    policy: Algorithm | Path, spaces: Spaces, role: str, explore: bool
) -> tuple[loading.Signature, int]:
    """Returns the signature and state size of an agent or an export, which must have `spaces`."""
    serve: Any
    if isinstance(policy, Algorithm):
        serve = ServingPolicy(policy)
        theirs, state_size = policy.spaces, serve.state_size
    else:
        serve, theirs, state_size = loading.load_acting(policy, explore)
    _require_spaces(theirs, spaces, role)
    return serve, state_size


def _require_spaces(theirs: Spaces, ours: Spaces, role: str) -> None:
    theirs = bounded_like(theirs, ours)
    if (theirs.fields, theirs.actions) != (ours.fields, ours.actions):
        raise UsageError(f"The {role} was trained on other observations or actions.")


def check(given: Any, spaces: Spaces) -> None:
    """Refuses a baseline that a run could not ask, without starting TensorFlow."""
    if isinstance(found := find(given), Algorithm | Path):
        theirs = loading.read_spaces(found) if isinstance(found, Path) else found.spaces
        _require_spaces(theirs, spaces, "baseline")
    elif shrunk := [field.name for field in spaces.fields if field.full_size]:
        raise UsageError(
            f"The baseline would be given {shrunk[0]} after it has been shrunk. Add --image_size=0."
        )


def build(given: Any, spaces: Spaces, size: int) -> Baseline:
    """Returns a baseline for a batch of `size` envs."""
    found = find(given)
    if isinstance(found, Algorithm | Path):
        return PolicyBaseline(*served(found, spaces, "baseline", explore=False), spaces, size)
    return FunctionBaseline(found, spaces, size)


def _outside(actions: Actions, chosen: Array, allowed: Array | None) -> Array:
    """Returns [B]: whether each action is outside its space, or is forbidden by the mask."""
    wrong, choices = np.zeros(len(chosen), bool), []
    for _, leaf, x in actions._columns(chosen.reshape(len(chosen), -1)):
        if leaf.kind == "Box":
            low, high, _, half = leaf._ranges()
            inside = np.isfinite(x) & (x >= low - 1e-6 * half) & (x <= high + 1e-6 * half)
        else:
            sizes, index = np.array(leaf.sizes or 2), x.astype(int) - np.array(leaf.starts or 0)
            inside = (index >= 0) & (index < sizes)
            choices += [index.clip(0, sizes - 1)] if leaf.sizes else []
        wrong |= ~inside.all(1)
    return wrong if allowed is None else wrong | ~actions.permits(allowed, np.hstack(choices))


def _own_copy(rule: Any) -> Any:
    try:  # A loaded policy can share its model, and only replaces its state.
        return copy.copy(rule) if isinstance(rule, loading.Predictor) else copy.deepcopy(rule)
    except (TypeError, copy.Error) as error:
        raise UsageError(
            f"The baseline has a reset method, so each env needs its own copy, and it cannot be "
            f"copied ({error}). Give it a __deepcopy__ method."
        ) from None


class FunctionBaseline:
    """Calls a function with each env's observation, and with `reward` and `info` if it takes them.

    An object with a `reset` method has a memory, so each env gets a copy of it, which is reset at
    the start of each episode.
    """

    def __init__(self, function: Callable[..., Any], spaces: Spaces, size: int) -> None:
        self._spaces, self._has_memory = spaces, hasattr(function, "reset")
        self._each = [_own_copy(function) if self._has_memory else function for _ in range(size)]
        self._extras = {"reward", "info"} & inspect.signature(function).parameters.keys()
        self._is_new = np.ones(size, bool)
        # An episode's last step gets no answer, but a VectorEnv may still be given an action there.
        self._unasked = spaces.actions.random(np.random.default_rng(0), size, None)

    def __call__(self, step: Step, infos: Infos) -> Array:
        spaces, space = self._spaces, self._spaces.actions
        seen = {field.name: np.array(step.observation[field.name]) for field in spaces.fields}
        allowed, asked = spaces.allowed(seen), ~np.asarray(step.last)
        chosen = self._unasked.copy()
        known = infos() if "info" in self._extras else ()
        for i in np.flatnonzero(asked).tolist():
            own, extras = {name: x[i] for name, x in seen.items()}, dict[str, Any]()
            if "reward" in self._extras:
                extras["reward"] = float(step.reward[i])
            if "info" in self._extras:
                mask = {MASK: own[MASK]} if MASK in own else {}
                extras["info"] = mask | dict(known[i] if known else {})
            given = self._ask(i, spaces.as_observed(own), step.first[i], extras)
            try:
                chosen[i] = space.flat(given)
            except (TypeError, ValueError, LookupError):
                raise UsageError(f"The baseline gave {given!r:.80}, not in {space}.") from None
        if (wrong := asked & _outside(space, chosen, allowed)).any():
            masked = "" if allowed is None else " or is forbidden by the action mask"
            given = chosen[wrong.argmax()]
            raise UsageError(f"The baseline gave {given}, which is not in {space}{masked}.")
        return chosen

    def _ask(self, i: int, observation: Any, first: bool, extras: dict[str, Any]) -> Any:
        function: Any = self._each[i]
        try:
            if self._has_memory and (first or self._is_new[i]):
                self._is_new[i] = False
                function.reset()
            return function(observation, **extras)
        except Exception as error:  # The user's function may raise anything.
            hint = " It is given only the entries that the policy reads."
            ending = hint if isinstance(error, KeyError) else ""
            raise TrainingError(f"the baseline failed with {failure(error)}.{ending}") from error


class PolicyBaseline:
    """Asks a served policy for its greedy actions, and keeps its recurrent state."""

    def __init__(
        self, serve: loading.Signature, state_size: int, spaces: Spaces, size: int
    ) -> None:
        self._names = [field.name for field in spaces.fields]
        self._state = np.zeros((size, state_size), np.float32)

        def act(reward: Tensor, state: Tensor, *seen: Tensor) -> list[Tensor]:
            inputs = dict(zip(self._names, seen, strict=True))
            inputs |= {"reward": reward, "state": state} if state_size else {}
            outputs = loading.never_alone(serve)(**inputs)
            return [spaces.actions.from_outputs(outputs), outputs.get("state", state)]

        specs = [tf.TensorSpec([size, *field.shape], field.dtype) for field in spaces.fields]
        self._act = Traced(act, [tf.TensorSpec([size]), tf.TensorSpec([size, state_size]), *specs])
        self._serve = serve  # It keeps a loaded export's variables alive.

    def __call__(self, step: Step, infos: Infos) -> Array:
        state = np.where(np.asarray(step.first)[:, None], np.float32(0), self._state)
        seen = (step.observation[name] for name in self._names)
        actions, state = self._act(np.asarray(step.reward, np.float32), state, *seen)
        self._state = state.numpy()
        return actions.numpy()
