"""Summarizes how an env's observations, actions and masks are interpreted."""

from __future__ import annotations

from collections.abc import Callable

from tfagents_lite.core import sets
from tfagents_lite.core.spaces import Field, Spaces
from tfagents_lite.envs.source import EnvSource

MOST_LINES = 12  # The most observation entries that are listed.


def _treatment(field: Field, how: str) -> str:
    if field.rows and field.name == field.rows.present:
        return f"1 marks the real {'edges' if field.rows.form == 'edges' else 'rows'}"
    if field.kind == "links":
        return "the two nodes of each edge"
    if field.rows and field.kind != "mask":
        roles = {"ordered": "rows in order", "set": "a set", "chosen": "the set to choose from"}
        whole = "" if field.rows.present else ", with no padding"
        return f"{roles[field.rows.role]}{whole}; {_treatment(field.row, how)}"
    if how == "one_hot":
        return f"{sum(field.sizes)} one-hot codes"
    words = [{"vector": "numbers", "mask": "the mask"}.get(field.kind, field.kind)]
    if field.kind in ("image", "grid"):
        if field.channels_first:
            words.append("channels first")
        if field.full_size:
            words.append("shrunk to {}x{}".format(*field.size))
        words.append("convolved")
    if field.scale != 1:
        words.append(f"divided by {field.scale:g}")
    if how in ("standardized", "centred"):
        words.append(how)
    elif field.scale == 1 and field.kind != "mask":
        words.append("unscaled")
    return ", ".join(words)


def _mask(source: EnvSource, spaces: Spaces) -> str:
    if not spaces.masks:
        return "none"
    if not spaces.masks[0].in_info:
        return ", ".join(field.name for field in spaces.masks)
    if source.mask_attribute:
        return f"the env's {source.mask_attribute}"
    return f"info[{source.mask_key!r}]" if source.mask_key else "in info"


def reading(source: EnvSource, treatment: Callable[[Field], str]) -> str:
    """Returns the summary of an env, or of the logs if there is no env. `treatment` says how a
    field is preprocessed for the network."""
    whole, rows = source.spaces, list[tuple[str, str]]()
    for spaces in dict.fromkeys(player.spaces for player in whole.players) or [whole]:
        if names := [player.name for player in whole.players if player.spaces == spaces]:
            rows.append(("players", f"{', '.join(names)}, who move at once"))
        fields = [field for field in spaces.fields if not field.in_info]
        for field in fields[:MOST_LINES]:
            form = f"{field.dtype} {list(field.env_shape)}"
            rows.append((field.name, f"{form}: {_treatment(field, treatment(field))}"))
        if len(fields) > MOST_LINES:
            rows.append(("...", f"{len(fields) - MOST_LINES} more"))
        order = ", each part given the choice before it" if spaces.actions.dependent else ""
        rows += [("actions", f"{spaces.actions}{order}"), ("mask", _mask(source, spaces))]
        if not whole.players and (suggestion := sets.suggestion(spaces)):
            rows.append(("sets", suggestion))
    if whole.seats:
        rows.append(("players", f"{whole.seats}, who take turns"))
    if source.left_out:
        rows.append(("left out", ", ".join(source.left_out)))
    if source.wrappers:
        rows.append(("wrappers", ", ".join(source.wrappers)))
    if source.config.env:
        limit = f"{source.time_limit:,} steps" if source.time_limit else "none declared"
        rows.append(("time limit", limit))
    if whole.inferred:
        rows.append(("spaces", "inferred from logs; see --observation_space and --action_space"))
    width = max(len(name) for name, _ in rows)
    lines = (f"  {name:<{width}}  {text}" for name, text in rows)
    return "\n".join([f"{source.config.env or 'It'} is read as:", *lines])
