"""What `--preset` stands for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tfagents_lite.core.config import Config
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.options import offered
from tfagents_lite.core.pictures import SMALLEST_IMAGE
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.core.types import Presets
from tfagents_lite.engine.algorithm import Algorithm
from tfagents_lite.envs.source import EnvSource

# Defaults under every agent's presets, so that results do not depend on an env's units. Atari has
# its own convention.
_ANY_UNITS = dict(normalize_observations=True, normalize_returns=True)
_COMMON: Presets = dict.fromkeys(("vector", "grid", "image", "large"), _ANY_UNITS) | {
    # A short horizon keeps what the policy cannot change, such as the weather, out of its values.
    "baseline": dict(gamma=0.95, center_returns=True, eval_episodes=20),
    # Most of a return is the luck of which rows arrive, so few episodes cannot rank weights.
    "choose": dict(eval_episodes=200),
    "atari": dict(fire_to_serve=True),
    "doom": dict(doom_health=True),
    "paper": dict(
        fire_to_serve=True, clip_rewards=True, terminal_on_life_loss=True, precision="float32"
    ),
}
# A preset's value for each key is dropped if the user gives one of the listed options, since what
# the user supplies was made without that setting.
_YIELDS_TO = {
    "center_images": ("network",),
    "batch_norm": ("network",),
    "picture_features": ("network",),
    "image_shift": ("network",),
    "doom_health": ("network", "wrappers", "prefill", "dataset"),
    "pixel_control_relative": ("pixel_control_weight",),
    "curiosity": ("baseline", "her", "init_from"),
}
_TRAINED_WARMUP = 500  # Steps.
_BASELINE_TEMPERATURE = 0.005


def overridden(values: Mapping[str, Any], cls: type[Algorithm], given: Mapping[str, Any]) -> Any:
    """Merges a preset's `values` with the `given` options, which take precedence."""
    dropped = {name for name, parts in _YIELDS_TO.items() if any(map(given.get, parts))}
    dropped |= set() if given.get("cost_limit") is None else {"curiosity"}  # A limit may be 0.
    dropped |= {"normalize_returns"} if cls.Config.in_reward_units(given) else set()
    dropped |= set() if given.get("value_replay", True) else {"policy_replay"}
    # Each device would keep batch statistics of its own.
    dropped |= {"batch_norm"} if given.get("strategy", "single") != "single" else set()
    return {name: value for name, value in values.items() if name not in dropped} | dict(given)


def for_trained_policy(config: Config) -> dict[str, Any]:
    """Returns the option changes, under any preset, for a run that starts from trained weights.

    Such a run acts by its policy from the first step, explores as little as a run does at its end,
    and has a short warm-up.
    """
    own, changes = vars(config), dict[str, Any]()
    if "random_warmup" in own:
        changes["random_warmup"] = False
    if "warmup_steps" in own:
        changes["warmup_steps"] = min(own["warmup_steps"], _TRAINED_WARMUP)
    if "epsilon_start" in own:
        changes["epsilon_start"] = min(own["epsilon_start"], max(own["epsilon_end"], 0.05))
    if "temperature_start" in own:
        changes["temperature_start"] = min(own["temperature_start"], own["temperature_end"])
    return {name: value for name, value in changes.items() if name not in config.unused}


def follows_baseline(given: Mapping[str, Any], origin: Mapping[str, Any] | None) -> bool:
    """Whether a run starts from a baseline, or from the weights of `origin`, a run that did.

    The presets for a baseline centre returns. Every run that starts from such weights inherits
    that option, so it also marks the later runs of a chain.
    """
    if origin is None:
        return bool(given.get("baseline"))
    return bool(origin.get("center_returns") and (origin["baseline"] or origin["init_from"]))


def for_baseline(config: Config, spaces: Spaces) -> dict[str, Any]:
    """Returns the option changes, under any preset, that keep exploration near a baseline."""
    own = vars(config)
    most = {"initial_log_deviation": -2.0 if "target_entropy" in own else -1.2, "noise_sigma": 0.05}
    changes = for_trained_policy(config) | {k: min(own[k], x) for k, x in most.items() if k in own}
    if "target_entropy" in own:
        changes["target_entropy"] = -2.5 * spaces.actions.width
    if "temperature_start" in own:
        changes["temperature_start"] = min(own["temperature_start"], _BASELINE_TEMPERATURE)
    return changes | ({"epsilon_repeat": 0.0} if "epsilon_repeat" in own else {})


def preset(
    agent: str, cls: type[Algorithm], name: str, source: EnvSource, switches: Sequence[str]
) -> dict[str, Any]:
    """The values of a preset. `auto` stacks several, and a later one overrides an earlier one."""
    if name == "auto":
        kind = "atari" if source.atari else source.spaces.kind
        values = _common(cls, kind) | (_common(cls, "doom") if source.doom else {})
        if _may_be_curious(cls, source.spaces) and not (source.atari or "baseline" in switches):
            values["curiosity"] = None
        switches = [*switches, f"{kind}_baseline"] if "baseline" in switches else switches
        large = ["large"] if _is_large(source.spaces) and not switches else []
        for layer in (kind, *_traits(source.spaces), *large, *switches, source.name):
            common = _common(cls, layer) if layer in (*switches, "choose") else {}
            values |= common | cls.presets.get(layer, {})
        return values
    if name != "none" and name not in cls.presets:
        choices = ", ".join(["auto", "none", *cls.presets])
        raise UsageError(f"--preset={name}: {agent} has the presets {choices}.")
    return _common(cls, name) | cls.presets.get(name, {})


def _may_be_curious(cls: type[Algorithm], spaces: Spaces) -> bool:
    """Whether a run may start an exploration bonus by itself. A game's rewards come at its end."""
    able = any(field.name == "curiosity" for field in offered(cls.Config))
    return able and not (spaces.players or spaces.seats)


def _is_large(spaces: Spaces) -> bool:
    """Whether a problem is large enough to repay critics that take several times as long."""
    return (
        spaces.kind == "vector"
        and not (spaces.players or spaces.has_sets)
        and spaces.actions.box_width >= 3
    )


def _are_pictures_of_a_scene(spaces: Spaces) -> bool:
    """Whether the pictures mean much the same when they are moved by a few pixels.

    That is not so for a game's board, for a map of codes or measurements, or where the actions are
    so many that they may well name the picture's rows or cells.
    """
    pictures = [field for field in spaces.fields if field.kind == "image"]
    shaded = all(field.dtype == "uint8" and field.scale == 255 for field in pictures)
    points = max(spaces.actions.sizes, default=0) >= SMALLEST_IMAGE
    return bool(pictures) and shaded and not (points or spaces.seats or spaces.players)


def _traits(spaces: Spaces) -> list[str]:
    """The names of the presets for Box actions, sets, graphs, cameras and games."""
    actions = spaces.players[0].spaces.actions if spaces.players else spaces.actions
    traits = ["continuous"] if actions.kind == "Box" else []
    traits += ["choose"] if spaces.chosen else []
    traits += ["graph"] if any(field.kind == "links" for field in spaces.fields) else []
    traits += ["camera"] if _are_pictures_of_a_scene(spaces) else []
    if spaces.seats:
        traits += ["turns", "board"] if spaces.kind == "grid" else ["turns"]
    return traits


def _common(cls: type[Algorithm], kind: str) -> dict[str, Any]:
    return _COMMON.get(kind, {}) if cls.general_purpose and cls.has_policy else {}
