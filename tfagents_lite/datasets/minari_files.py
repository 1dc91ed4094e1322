"""Minari datasets, through Minari's own library. Nothing is downloaded."""

from __future__ import annotations

import functools
import itertools
import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from tfagents_lite.core import trust
from tfagents_lite.core.actions import Path as Keys
from tfagents_lite.core.describing import describe
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.imports import import_extra
from tfagents_lite.core.masks import MASK
from tfagents_lite.core.secrets import texts_in
from tfagents_lite.core.spaces import Spaces, as_stored, joined, leaves
from tfagents_lite.core.types import Array
from tfagents_lite.datasets.sources import Chunk, Source, Wanted

PREFIX = "minari:"


def _minari() -> Any:
    return import_extra("minari", "datasets", "A Minari dataset")


def holds_one(folder: Path) -> bool:
    return (folder / "data" / "metadata.json").is_file()


def _require_trust(folder: Path, trusted: bool) -> None:
    """Requires trust if a dataset lacks a space, since Minari then makes the env that it names."""
    if holds_one(folder):
        about = json.loads((path := folder / "data" / "metadata.json").read_bytes())
        if not (about.get("observation_space") and about.get("action_space")):
            trust.require(path, {"env_spec": [about.get("env_spec")]}, trusted)


def _at(nest: Any, path: Keys) -> Array:
    return np.asarray(functools.reduce(lambda inner, key: inner[key], path, nest))


class Minari(Source):
    """A Minari dataset, given as `minari:ID`, its folder, or a `MinariDataset`."""

    has_gaps = False
    spaces: Spaces

    def __init__(self, given: Any, trust: bool) -> None:
        self.name, self._data = str(given), given
        if isinstance(given, Path):
            _require_trust(given, trust)
            self._data = _minari().MinariDataset(given / "data")
        elif isinstance(given, str):
            _require_trust(_minari().storage.get_dataset_path(given.removeprefix(PREFIX)), trust)
            try:
                self._data = _minari().load_dataset(given.removeprefix(PREFIX))
            except FileNotFoundError:
                local = ", ".join(_minari().list_local_datasets()) or "none"
                raise UsageError(
                    f"{given} is not among this machine's Minari datasets, which are: {local}. "
                    "Get it with `minari download`, or set MINARI_DATASETS_PATH."
                ) from None
        else:
            self.name = PREFIX + given.id
        if not self._data.total_episodes:
            raise UsageError(f"{self.name} has no episodes.")
        infos = next(iter(self._data)).infos or {}
        info = {MASK: infos[MASK][0]} if MASK in infos else {}
        self.spaces = describe(self._data.observation_space, self._data.action_space, info)
        names = (field.name for field in self.spaces.fields)
        self.headings = [*names, *self.spaces.actions.entries, "reward", "terminated", "truncated"]

    def size(self, headings: Sequence[str]) -> float:
        return self._data.total_steps * self.spaces.observation_bytes

    def read(self, wanted: Wanted) -> Iterator[Chunk]:
        """Yields one episode at a time. Its final observation becomes the closing row."""
        actions = dict(zip(self.spaces.actions.entries, self.spaces.actions.leaves(), strict=True))
        for episode in filter(len, self._data):
            moves = {name: _at(episode.actions, path) for name, (path, _) in actions.items()}
            moves |= {"terminated": episode.terminations, "truncated": episode.truncations}
            columns = {name: np.concatenate([x, x[-1:]]) for name, x in moves.items()}
            for field in self.spaces.fields:
                where = episode.infos[MASK] if field.in_info else episode.observations
                columns[field.name] = _at(where, field.path)
            yield Chunk(columns | {"reward": np.append(episode.rewards, np.nan)}, {})


def check_new(output: str) -> None:
    """Checks, before any episode is played, that `output` is a valid and unused Minari id."""
    minari, name = _minari(), output.removeprefix(PREFIX)
    try:
        version = minari.dataset.minari_dataset.parse_dataset_id(name)[2]
    except (ValueError, TypeError):
        version = None
    if version is None:
        raise UsageError(
            f"--output={output}: write an id such as minari:shop/expert-v0, with a version."
        )
    if minari.storage.get_dataset_path(name).exists():
        raise UsageError(f"--output={output} exists. Use the next version, or `minari delete` it.")


def write(output: str, columns: Mapping[str, Array], spaces: Spaces, env: gym.Env) -> Path:
    """Writes a Minari dataset from columns with closing rows. Images are stored losslessly."""
    minari, name, buffers = _minari(), output.removeprefix(PREFIX), []
    ends = np.flatnonzero(np.ma.getmaskarray(columns["reward"])) + 1
    for start, end in itertools.pairwise([0, *ends]):
        seen = {field.name: columns[field.name][start:end] for field in spaces.fields}
        moves = {key: np.ma.getdata(x)[start : end - 1] for key, x in columns.items()}
        buffer = minari.data_collector.EpisodeBuffer(
            observations=spaces.as_observed(seen),
            actions=spaces.actions.nested(moves),
            rewards=moves["reward"],
            terminations=moves["terminated"],
            truncations=moves["truncated"],
            infos={MASK: seen[MASK]} if MASK in seen else {},
        )
        buffers.append(buffer)
    stored = dict(leaves(as_stored(env.observation_space, spaces.fields)))
    numbers = joined({f.path: stored[f.path] for f in spaces.fields if not f.in_info})
    # Minari would publish the env's arguments, and text among them may be a secret.
    spec = env.spec
    layers: Any = (spec, *spec.additional_wrappers) if spec else ()
    private = any(texts_in({"env_kwargs": layer.kwargs}) for layer in layers)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # It asks for an author and a permalink.
        minari.create_dataset_from_buffers(
            name, buffers, None if private else env, observation_space=numbers,
            action_space=env.action_space, jpeg_encoding=False,
        )  # fmt: skip
    return minari.storage.get_dataset_path(name)
