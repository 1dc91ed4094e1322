"""Loads an export for use from Python."""

from __future__ import annotations

import contextlib
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfagents_lite.core import process
from tfagents_lite.core.errors import UsageError, log
from tfagents_lite.core.hardware import onednn_without_avx512
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.core.types import Array, Step, Tensor
from tfagents_lite.networks.inputs import DISTANCE, FARTHEST_INPUT
from tfagents_lite.networks.statistics import FARTHEST
from tfagents_lite.saving import migration
from tfagents_lite.saving.folder import RunFolder
from tfagents_lite.serving.observations import as_inputs
from tfagents_lite.serving.saved_model import ABOUT
from tfagents_lite.serving.signatures import for_steps, self_seeded

Signature = Callable[..., dict[str, Tensor]]
FAR = 5.0  # The distance from what training saw, in standard deviations, that gets a warning.
MOST_WARNINGS = 3  # The most numbers of one entry that are named as being too far.


def never_alone(serve: Signature) -> Signature:
    """Wraps `serve` to duplicate a batch of one image, on CPUs that are much quicker with two."""

    def paired(**inputs: Tensor) -> dict[str, Tensor]:
        if not any(len(x.shape) > 2 and x.shape[0] == 1 for x in inputs.values()):
            return serve(**inputs)
        twice = {name: x if name == "seed" else tf.concat([x, x], 0) for name, x in inputs.items()}
        return {name: x[:1] for name, x in serve(**twice).items()}

    return paired if onednn_without_avx512() else serve


@contextlib.contextmanager
def _reading(path: Path, *errors: type[Exception]) -> Iterator[None]:
    errors += OSError, ValueError, KeyError, RuntimeError
    try:
        yield
    except errors as error:
        raise UsageError(f"{path} is not a whole export ({error}). Export the run again.") from None


def read_spaces(path: Path) -> Spaces:
    with _reading(path):
        about = json.loads((path / ABOUT).read_text())
        old = about["format_version"] == 1
        return Spaces.from_json(migration.spaces(about["spaces"]) if old else about["spaces"])


def samples(path: Path) -> bool:
    """Whether an export samples its actions by default, because that scored higher."""
    with _reading(path):
        return json.loads((path / ABOUT).read_text()).get("samples", False)


def load(path: Path) -> tuple[Any, Spaces, int]:
    """The SavedModel, its spaces, and the width of its state."""
    process.refuse_fork()
    spaces = read_spaces(path)
    with _reading(path, tf.errors.OpError):
        model = tf.saved_model.load(str(path))
    state = model.signatures["serving_default"].structured_input_signature[1].get("state")
    return model, spaces, 0 if state is None else state.shape[1]


def load_acting(path: Path, explore: bool, seed: int = 0) -> tuple[Signature, Spaces, int]:
    """An exported policy as a function of steps' observations, its spaces and its state's width.

    If the export samples by default, its draws follow `seed`.
    """
    model, spaces, state_size = load(path)
    if "sample" not in model.signatures:
        raise UsageError(f"{path} is a model of an env, not a policy. Use tf.saved_model.load.")
    seeds_itself = not explore and samples(path)
    name = "sample" if explore or seeds_itself else "serving_default"
    serve: Any = for_steps(model.signatures, name, spaces)
    if seeds_itself:
        serve = self_seeded(serve, seed)
    serve.model = model  # A signature does not keep its variables alive.
    return serve, spaces, state_size


class BehaviourPolicy:
    """A run's exploring policy, to be called inside another run's loop."""

    def __init__(self, run: str, spaces: Spaces) -> None:
        export = RunFolder(run, "policy").find_export()
        self._sample, theirs, self.state_size = load_acting(export, explore=True)
        if (theirs.fields, theirs.actions) != (spaces.fields, spaces.actions):
            raise UsageError(
                f"--policy={run} was trained on other observations or actions. Give this run the "
                "same --env, --wrappers and --atari_frames."
            )

    def __call__(self, step: Step, state: Tensor, seed: Tensor) -> tuple[Tensor, Tensor]:
        memory = {"reward": step.reward, "state": state} if self.state_size else {}
        outputs = never_alone(self._sample)(
            **step.observation, **memory, seed=tf.cast(seed, tf.int32)
        )
        action = tf.ensure_shape(outputs["action"], [state.shape[0], *outputs["action"].shape[1:]])
        return action, tf.ensure_shape(outputs.get("state", state), state.shape)


class Predictor:
    """A policy that takes observations as the env gives them, and keeps its own state.

    `outputs` holds everything that the last call produced, such as `value`.

    Args:
        seed: The random seed, which is required if `signature` samples.
    """

    def __init__(
        self, signature: Signature, spaces: Spaces, state_size: int, seed: int | None = None
    ) -> None:
        self._signature, self._spaces, self._state_size = never_alone(signature), spaces, state_size
        self._random = None if seed is None else np.random.default_rng(seed)
        self._state: Array | None = None
        self.outputs: dict[str, Array] = {}
        self._warned: set[tuple[str, int]] = set()  # The inputs that a warning has named.

    def reset(self) -> None:
        """Call at the start of each episode, so that a recurrent policy forgets the last."""
        self._state = None

    def inputs(
        self, observation: Any, reward: Any, info: Mapping[str, Any] | None
    ) -> tuple[dict[str, Array], bool]:
        """Returns the signature's inputs, and whether `observation` is one and not a batch."""
        process.refuse_fork()
        inputs, single = as_inputs(self._spaces, observation, {} if info is None else dict(info))
        batch = len(next(iter(inputs.values())))
        if not np.isfinite(reward).all() and self._state_size:
            raise UsageError(f"The reward is {reward}, and must be finite.")
        if self._state_size:
            blank = np.zeros((batch, self._state_size), np.float32)
            if len(state := blank if self._state is None else self._state) != batch:
                raise UsageError("The batch size changed in mid-episode. Call reset() first.")
            inputs |= {"state": state, "reward": np.full(batch, reward, np.float32)}
        return inputs, single

    def __call__(
        self, observation: Any, reward: Any = 0.0, info: Mapping[str, Any] | None = None
    ) -> Any:
        """The action for one observation, or the actions for a batch.

        A recurrent policy also reads the last `reward`. An action mask may be in `info`.
        """
        inputs, single = self.inputs(observation, reward, info)
        if self._random:
            inputs["seed"] = self._random.integers(2**31, size=2, dtype=np.int32)
        try:
            outputs = self._signature(**{name: tf.constant(x) for name, x in inputs.items()})
        except tf.errors.InvalidArgumentError as error:
            if not (found := re.search(r"= (-?\d+) is not in \[0, (\d+)\)", error.message)):
                raise
            raise UsageError(
                f"The observation has the id {found[1]}, and the network's Embedding has only "
                f"{found[2]} rows."
            ) from None
        self._state = outputs["state"].numpy() if self._state_size else None
        self.outputs = {k: x.numpy()[0] if single else x.numpy() for k, x in outputs.items()}
        if DISTANCE in outputs and self.outputs[DISTANCE].max(initial=0) > FAR:
            self._warn_of_distance(inputs)
        actions = self._spaces.actions
        if actions.labels:
            self.outputs["action"] = actions.for_env(self.outputs["action"])
        return actions.nested(self.outputs) if actions.parts else self.outputs["action"]

    def _warn_of_distance(self, inputs: Mapping[str, Array]) -> None:
        """Names the farthest number, once, unless its entry has had several warnings."""
        row = self.outputs[DISTANCE].argmax()
        distance, place = (np.ravel(self.outputs[name])[row] for name in (DISTANCE, FARTHEST_INPUT))
        for field in (field for field in self._spaces.fields if not field.in_info):
            if place < (size := math.prod(field.row.shape)):
                break
            place -= size
        earlier = sum(name == field.name for name, _ in self._warned)
        if (field.name, place) in self._warned or earlier >= MOST_WARNINGS:
            return
        self._warned.add((field.name, place))
        what = f"Part of {field.name} is"
        if field.rows:
            what = f"In a row of {field.name}, number {place} is"
        elif field.kind == "vector":
            value = inputs[field.name][row].flat[place]
            what = f"{field.name}{f'[{place}]' if size > 1 else ''} is {value:g}, which is"
        how = f"far outside the range that training saw (its distance is {distance:,.0f})"
        if distance >= FARTHEST:
            how = "far from the one value that it had in training, or from a very narrow range"
        log.warning(
            "%s %s, so the policy's actions may be poor. Check its units, or train on such inputs.",
            what, how,
        )  # fmt: skip


class LoadedPolicy(Predictor):
    def __init__(self, path: Path, explore: bool = False, seed: int = 0) -> None:
        signature, spaces, state_size = load_acting(path, explore, seed)
        super().__init__(signature, spaces, state_size, seed if explore else None)
