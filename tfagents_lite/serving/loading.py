"""Loads an export for use from Python."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfagents_lite.core import masks
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.hardware import onednn_without_avx512
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.spaces import Field, Spaces
from tfagents_lite.core.types import Array, Step, Tensor
from tfagents_lite.saving.folder import RunFolder
from tfagents_lite.serving.saved_model import ABOUT

Signature = Callable[..., dict[str, Tensor]]


def never_alone(serve: Signature) -> Signature:
    """`serve`, giving it a lone image twice where the CPU is much quicker with two."""

    def paired(**inputs: Tensor) -> dict[str, Tensor]:
        if not any(len(x.shape) > 2 and x.shape[0] == 1 for x in inputs.values()):
            return serve(**inputs)
        twice = {name: x if name == "seed" else tf.concat([x, x], 0) for name, x in inputs.items()}
        return {name: x[:1] for name, x in serve(**twice).items()}

    return paired if onednn_without_avx512() else serve


def load(path: Path) -> tuple[Any, Spaces, int]:
    """The SavedModel, its spaces, and the width of its state."""
    try:
        spaces = Spaces.from_json(json.loads((path / ABOUT).read_text())["spaces"])
        model = tf.saved_model.load(str(path))
    except (OSError, ValueError, KeyError, RuntimeError, tf.errors.OpError) as error:
        raise UsageError(f"{path} is not a whole export ({error}). Export the run again.") from None
    state = model.signatures["serving_default"].structured_input_signature[1].get("state")
    return model, spaces, 0 if state is None else state.shape[1]


def load_acting(path: Path) -> tuple[Any, Spaces, int]:
    loaded = load(path)
    if "sample" not in loaded[0].signatures:
        raise UsageError(f"{path} is a model of an env, not a policy. Use tf.saved_model.load.")
    return loaded


class BehaviourPolicy:
    """A run's exploring policy, to be called inside another run's loop."""

    def __init__(self, run: str, spaces: Spaces) -> None:
        self._model, theirs, self.state_size = load_acting(RunFolder(run, "policy").find_export())
        if (theirs.fields, theirs.actions) != (spaces.fields, spaces.actions):
            raise UsageError(
                f"--policy={run} was trained on other observations or actions. Give this run the "
                "same --env, --wrappers and --atari_frames."
            )

    def __call__(self, step: Step, state: Tensor, seed: Tensor) -> tuple[Tensor, Tensor]:
        memory = {"reward": step.reward, "state": state} if self.state_size else {}
        outputs = never_alone(self._model.signatures["sample"])(
            **step.observation, **memory, seed=tf.cast(seed, tf.int32)
        )
        action = tf.ensure_shape(outputs["action"], [state.shape[0], *outputs["action"].shape[1:]])
        return action, tf.ensure_shape(outputs.get("state", state), state.shape)


class Predictor:
    """A policy that takes observations as the env gives them, and keeps its own state.

    `outputs` holds everything that the last call produced, such as `value`.

    Args:
        seed: Is needed if `signature` samples.
    """

    def __init__(
        self, signature: Signature, spaces: Spaces, state_size: int, seed: int | None = None
    ) -> None:
        self._signature, self._spaces, self._state_size = never_alone(signature), spaces, state_size
        self._random = None if seed is None else np.random.default_rng(seed)
        self._state: Array | None = None
        self.outputs: dict[str, Array] = {}

    def reset(self) -> None:
        """Call at the start of each episode, so that a recurrent policy forgets the last."""
        self._state = None

    def __call__(
        self, observation: Any, reward: Any = 0.0, info: Mapping[str, Any] | None = None
    ) -> Any:
        """The action for one observation, or the actions for a batch.

        A recurrent policy also reads the last `reward`. An action mask may be in `info`.
        """
        inputs, single = {}, False
        for field in self._spaces.fields:
            read = self._mask(info or {}) if field.in_info else field.read(observation, {})
            value = _checked(field, read)
            single = value.shape == field.shape
            if not single and value.shape[1:] != field.shape:
                raise UsageError(
                    f"{field.name} has shape {value.shape}, and the policy takes {field.shape}. "
                    "tfagents_lite.make_env(run) gives the env with the run's wrappers."
                )
            inputs[field.name] = value.reshape(-1, *field.shape)
            _check_range(field, inputs[field.name])
        batch = len(next(iter(inputs.values())))
        if not np.isfinite(reward).all() and self._state_size:
            raise UsageError(f"The reward is {reward}, and must be finite.")
        if self._state_size:
            if self._state is None:
                self._state = np.zeros((batch, self._state_size), np.float32)
            if len(self._state) != batch:
                raise UsageError("The batch size changed in mid-episode. Call reset() first.")
            inputs |= {"state": self._state, "reward": np.full(batch, reward, np.float32)}
        if self._random:
            inputs["seed"] = self._random.integers(2**31, size=2, dtype=np.int32)
        outputs = self._signature(**{name: tf.constant(x) for name, x in inputs.items()})
        self._state = outputs["state"].numpy() if self._state_size else None
        self.outputs = {k: x.numpy()[0] if single else x.numpy() for k, x in outputs.items()}
        actions = self._spaces.actions
        return actions.nested(self.outputs) if actions.parts else self.outputs["action"]

    def _mask(self, info: Mapping[str, Any]) -> Array:
        given: Any = info.get(masks.MASK)
        with contextlib.suppress(ValueError):  # Its parts may differ in length.
            if np.shape(given)[1:] == self._spaces.masks[0].shape:  # A batch.
                return given
        if (mask := masks.in_info(info, self._spaces.actions)[1]) is None:
            raise UsageError(
                "This policy needs the env's action mask: pass info=info, or "
                'info={"action_mask": env.action_masks()}.'
            )
        return mask


def _refuse_entry(field: Field, values: Array, bad: Array, why: str) -> None:
    if bad.any():
        place = np.argwhere(bad)[0].tolist()
        raise UsageError(f"{field.name}{place or ''} is {values[tuple(place)]}, and {why}.")


def _checked(field: Field, given: Any) -> Array:
    """A network answers whatever it is given, so what it would misread is refused."""
    try:
        given = np.asarray(given)
        with np.errstate(invalid="ignore", over="ignore"):
            value = (given.astype(float) if given.dtype == object else given).astype(field.dtype)
    except (TypeError, ValueError):
        raise UsageError(
            f"{field.name} is no array of numbers. reset() gives an observation and an info: pass "
            "only the first."
        ) from None
    if value.dtype.kind == "f":
        _refuse_entry(field, given, ~np.isfinite(value), "must be finite")
    elif given.dtype != value.dtype:
        _refuse_entry(field, given, value != given, f"the policy takes {field.dtype}")
    return value


def _check_range(field: Field, batch: Array) -> None:
    if field.kind == "category":
        values = batch.reshape(len(batch), -1)
        counted = values.astype(np.int64) - field.starts
        outside = (counted < 0) | (counted >= field.sizes)
        _refuse_entry(field, values.squeeze(), outside.squeeze(), "is outside its space")


class LoadedPolicy(Predictor):
    def __init__(self, path: Path, explore: bool = False, seed: int = 0) -> None:
        self._model, spaces, state_size = load_acting(path)
        signature = self._model.signatures["sample" if explore else "serving_default"]
        super().__init__(signature, spaces, state_size, seed if explore else None)
