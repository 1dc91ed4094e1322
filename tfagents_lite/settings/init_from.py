"""The options, readings and weights that a run takes from the one that `init_from` names."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from tfagents_lite.core.config import Config
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.options import offered
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.core.types import Array
from tfagents_lite.engine.algorithm import Algorithm
from tfagents_lite.networks.probability import USUAL_LOG_DEVIATION
from tfagents_lite.saving.folder import RunFolder
from tfagents_lite.settings import offline

# The options that trained weights depend on: how inputs are coded, and the networks' architecture.
_PREPROCESSING = (
    "inputs", "image_size", "normalize_observations", "normalize_returns", "center_images",
    "center_returns", "doom_health", "choose", "dependent_actions", "atari_frames",
)  # fmt: skip
# Those of the torso are taken from a run of any agent, since presets differ between agents.
_TORSO = ("torso", "hidden_sizes", "picture_features")
_ARCHITECTURE = (
    "activation", "layer_norm", "recurrent", "lstm_size", "shared_torso", "dueling", "noisy",
    "atoms", "min_return", "max_return", "quantiles", "reward_scale", "pixel_control_relu",
    "initial_log_deviation", "ensemble_size", "row_size", "graph_rounds", "distribution",
    "distribution_size", "channels", "estimator_channels", "guide", "show_filters", "shortcuts",
    "informed_critic",
)  # fmt: skip


def inherited_options(
    agent: str, cls: type[Algorithm], origin: RunFolder, given: Mapping[str, Any]
) -> dict[str, Any]:
    """The options that another run's weights depend on, whatever the presets say today."""
    stored, trust = origin.read_config(), given.get("trust", False)
    continued = offline.continues(agent, cls, stored, origin, trust)
    names = [*_PREPROCESSING, *_TORSO]
    names += _ARCHITECTURE if stored["agent"] == agent or continued else ()
    names += ["atoms", "batch_norm"] if hasattr(cls.Config, "batch_norm") else []  # SAC's variants.
    origin.require_trust(stored, {"distribution"}.intersection(names) - given.keys(), trust)
    if stored.get("distribution") in ("beta", "mixture"):  # Their spread starts from this option.
        stored.setdefault("initial_log_deviation", USUAL_LOG_DEVIATION)
    if continued:
        stored["shared_torso"] = False
    theirs = vars(cls.Config.from_values({k: stored[k] for k in names if k in stored}))
    return {f.name: theirs[f.name] for f in offered(cls.Config) if f.name in names}


def with_readings(spaces: Spaces, earlier: Spaces) -> Spaces:
    """Copies each entry's preprocessing from `earlier`, since inherited weights depend on it."""
    readings = {field.name: field.reading for field in earlier.all_fields}
    return spaces.changed(
        lambda f: dataclasses.replace(f, reading=f.reading or readings.get(f.name, ""))
    )


def initial_weights(config: Config) -> tuple[Config, dict[str, Array]]:
    origin = RunFolder(config.init_from, "init_from")
    stored = origin.read_config()
    if config.activation not in ("auto", theirs := stored.get("activation", config.activation)):
        raise UsageError(
            f"--init_from={origin.path} is a run of {stored['agent']} with --activation={theirs}. "
            "Use that agent and that activation."
        )
    if bool(stored.get("dynamics_function")) != bool(vars(config).get("dynamics_function")):
        raise UsageError(
            f"--init_from={origin.path} had --dynamics_function={stored.get('dynamics_function')!r}"
            ". Its models correct that function, so give one only if that run had one."
        )
    return dataclasses.replace(config, activation=theirs), origin.weights("auto").tensors
