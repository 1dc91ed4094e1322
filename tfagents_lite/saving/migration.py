"""Migrates runs from format version 1 to version 2 as they are read. Nothing is written.

The result is plain data, under which the policy acts as it did. Version 1 had two revisions of the
normalizers and two ways to recognize masks and pictures. Version 2 has one of each.
"""

from __future__ import annotations

import copy
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tfagents_lite.core import masks
from tfagents_lite.core.config import usual_eval_period
from tfagents_lite.core.pictures import USUAL_SIDE
from tfagents_lite.core.spaces import Field
from tfagents_lite.core.types import Array
from tfagents_lite.networks.statistics import from_moments

_EPSILON = np.float32(1e-8)  # Revision 1 added it to every variance, and the VAE always did.
_SINCE_VERSION_2 = ("mean_remainder", "gain", "tally")
_SINCE_REVISION_2 = ("extremes", "input_unit")
_NAMES_FOR_AUTO = (
    *("CartPole-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0"),
    *("LunarLander-v3", "Pendulum-v1", "Recall-v0", "VizdoomBasic-v1"),
)


def _fields(spaces: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    yield from spaces["fields"]
    for player in spaces.get("players", ()):
        yield from _fields(player["spaces"])


def _size(field: Mapping[str, Any]) -> tuple[int, ...]:
    shape, first = tuple(field["shape"]), field["channels_first"]
    return Field("", (), shape, "", "", channels_first=first).size


def spaces(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Migrates stored spaces. Version 1 did not record an env's own picture size, so an 84x84
    picture may arrive at any size."""
    stored = copy.deepcopy(dict(stored))
    for field in _fields(stored):
        if field["kind"] == "image" and _size(field) == (USUAL_SIDE,) * 2:
            field["full_size"] = [USUAL_SIDE] * 2
    return stored


def _old_reading(field: Mapping[str, Any], standardized: bool) -> str:
    numbers = "standardized" if standardized else "raw"
    return {"category": "category", "vector": numbers, "mask": ""}.get(field["kind"], "image")


def _narrow_guesses(own: Mapping[str, Any], standardized: bool) -> dict[str, str]:
    """The `inputs` under which an env is read as `--recognize=narrowly` read it."""
    inputs = {}
    for player in own.get("players") or [{"spaces": own}]:
        for field in player["spaces"]["fields"]:
            plain = field["kind"] == "vector" and (
                len(field["shape"]) == 2 or field["dtype"] == "uint8"
            )
            if field["kind"] != "mask" and (plain or any(map(masks.meaning, field["path"]))):
                inputs[field["name"]] = _old_reading(field, standardized)
    if not any(field["kind"] == "mask" for field in _fields(own)):
        inputs[masks.MASK] = "ignored"
    return inputs


def _would_have_input_penalty(run: Mapping[str, Any], fields: list[dict[str, Any]]) -> bool:
    """Whether version 2's presets would give this run the input penalty, as they do a new run."""
    agents = ("dqn", "c51", "qrdqn", "rainbow", "drqn", "ddpg", "td3", "sac", "tqc")
    on_vectors = not any(field["kind"] in ("image", "grid") for field in fields)
    preset, optimizer = run.get("preset", ""), run.get("optimizer", "")
    automatic = preset in ("auto", "vector")
    adaptive = re.search("adam|rmsprop", optimizer.lower())
    actions = run["spaces"]["actions"]
    large = preset == "auto" and actions["kind"] == "Box" and math.prod(actions["shape"]) >= 3
    return bool(run["agent"] in agents and on_vectors and automatic and adaptive and not large)


def settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Migrates the contents of `config.json`. A user's own file for `--config` has no spaces."""
    new = copy.deepcopy(dict(stored))
    revision, recognize = new.pop("revision", 1), new.pop("recognize", "narrowly")
    if new.get("preset") in _NAMES_FOR_AUTO:
        new["preset"] = "auto"
    if "spaces" not in new:
        return new
    if "Resize" in new.get("applied_wrappers", ()):
        new["spaces"] = spaces(new["spaces"])
    fields, standardized = list(_fields(new["spaces"])), new.get("normalize_observations", False)
    images = [field for field in fields if field["kind"] == "image"]
    if new["agent"] != "pixel_a3c":
        new["image_size"] = 0 if any(max(_size(f)) > USUAL_SIDE for f in images) else USUAL_SIDE
        if recognize == "narrowly":
            new["inputs"] = _narrow_guesses(new["spaces"], standardized)
    if new.get("network"):  # Version 1 ignored declared inputs.
        for field in fields:
            field["reading"] = _old_reading(field, standardized)
    if revision == 1 and standardized and any(field["dtype"] != "uint8" for field in images):
        new["normalize_observations"] = False  # Revision 1 skipped images of any dtype.
        for field in (field for field in fields if field["kind"] in ("vector", "grid")):
            field["reading"] = "standardized"
    for name, end in (("min_return", -10.0), ("max_return", 10.0)):
        if revision == 1 and new.get(name, end) is None:
            new[name] = end
    if _would_have_input_penalty(new, fields):
        new["input_penalty"] = 0.1
    if new.get("eval_every") == usual_eval_period(new.get("total_steps", 0)):
        new["eval_every"] = None
    return new


def _policy_weights(old: Mapping[str, Array], run: Mapping[str, Any]) -> dict[str, Array]:
    """Migrates one policy's weights, keyed by their names after `weights/` or `weights/PLAYER/`."""
    new, first_revision = dict(old), "rewards/extremes" not in old
    for name in old:
        padded = name.startswith("changes/") or (
            first_revision and name.startswith(("inputs/", "rewards/"))
        )
        if padded and name.endswith("/variance"):
            new[name] = old[name] + _EPSILON
    images = {field["name"] for field in _fields(run["spaces"]) if field["kind"] == "image"}
    for entry in (m[1] for name in old if (m := re.fullmatch(r"inputs/(\w+)/mean", name))):
        moments = [new[f"inputs/{entry}/{part}"] for part in ("mean", "variance", "count")]
        if not (entry in images and moments[0].ndim == 3):  # That is a centred image's background.
            new |= {f"inputs/{entry}/{k}": x for k, x in from_moments(*moments).items()}
    if first_revision:
        # With these extremes rewards have their old divisor, and an LSTM reads them as it did.
        mean, unit = old.get("rewards/mean", 0.0), np.float32(run.get("reward_scale", 1))
        reads_rewards = "rewards/mean" in old and run.get("recurrent")
        floor = 1e-30 if "rewards/mean" in old else 0.0
        extremes = [max(mean, floor), max(-mean, 0), unit if reads_rewards else 0, 0]
        new["rewards/extremes"] = np.array(extremes, np.float32)
        new |= {"rewards/input_unit": unit} if reads_rewards else {}
    return new


def _under(prefix: str, suffix: str, named: Mapping[str, Array]) -> dict[str, Array]:
    pattern = re.compile(f"{re.escape(prefix)}([^@]+){re.escape(suffix)}")
    return {m[1]: x for name, x in named.items() if (m := pattern.fullmatch(name))}


def tensors(old: Mapping[str, Array], run: Mapping[str, Any]) -> dict[str, Array]:
    """Migrates a checkpoint's variables. `run` is the result of `settings`."""
    new, players = dict(old), run["spaces"].get("players", ())
    apart = players and run.get("players") == "independent"
    for prefix in [f"weights/{player['name']}/" for player in players] if apart else ["weights/"]:
        new |= {prefix + k: x for k, x in _policy_weights(_under(prefix, "", old), run).items()}
    if "target_period" in run:
        # A Q agent explores afresh until this flag is set, and the run may have found its rewards.
        for name in (name for name in old if name.startswith("local/discounted_return")):
            new[name.replace("discounted_return", "reward_has_varied")] = np.ones((), np.float32)
    for counts in (name for name in old if name.startswith("local/pool/counts")):
        # Self-play's earlier policies are stacked along a first axis, and each actor has its own.
        prefix, actor = "local/pool/weights/", counts.removeprefix("local/pool/counts")
        pool = _under(prefix, actor, old)
        each = [
            _policy_weights({name: x[i] for name, x in pool.items()}, run)
            for i in range(run["pool_size"])
        ]
        new |= {prefix + name + actor: np.stack([one[name] for one in each]) for name in each[0]}
    return new


def state(
    old: Mapping[str, Any], summary: Mapping[str, Any], rows: list[dict[str, Any]]
) -> dict[str, Any]:
    """Migrates a checkpoint's `state.json`, using the run's summary and its logged rows."""
    rows = [row for row in rows if row["step"] <= old["step"]]
    finished_here = summary.get("steps") == old["step"]
    evaluation = {
        "serves": summary.get("exported_weights") if finished_here else "best",
        "count": sum("eval/return" in row for row in rows),
    }
    return {**old, "epochs": len(rows), "evaluation": evaluation}


def keras_statistics(
    values: list[Array], names: list[str], run: Mapping[str, Any]
) -> list[Array] | None:
    """Migrates the ordered `values` of a `.keras` or `.weights.h5` file to the values of `names`.
    Returns None if their number matches neither revision."""
    for newer in (_SINCE_VERSION_2, _SINCE_VERSION_2 + _SINCE_REVISION_2):
        old_names = [name for name in names if name.rpartition("/")[2] not in newer]
        if len(old_names) == len(values):
            new = tensors(dict(zip(old_names, values, strict=True)), run)
            return [new[name] for name in names]
    return None
