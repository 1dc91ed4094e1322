"""Checkpoints: folders that are written whole or not at all. `docs/runs.md` gives the format."""

from __future__ import annotations

import contextlib
import json
import re
import time
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.core.errors import Diverged, UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Array, Variable
from tfagents_lite.core.version import FORMAT_VERSION
from tfagents_lite.saving import files

_FILES = {"state.json", "arrays.npz", "variables.index", "variables.data-00000-of-00001"}
_REPLACED = ".replaced"


class Damaged(Exception):
    """A checkpoint cannot be read."""


class OtherNetwork(UsageError):
    """Saved weights do not fit."""


class Contents(NamedTuple):
    """What a checkpoint holds.

    Attributes:
        state: Plain values, which are stored as JSON.
        tensors: The values of variables.
        arrays: Named arrays by their owner, such as a replay buffer. They may be large, so they are
            written and read one at a time: as an iterator of pairs, and by `opened_arrays`.
    """

    state: dict[str, Any]
    tensors: dict[str, Array]
    arrays: Mapping[str, Any] = {}


def is_common(name: str) -> bool:
    """Whether a variable is the same for all workers and actors."""
    return name.startswith(("weights/", "optimizer/", "steps"))


def _numbered(root: Path, kind: str) -> dict[int, Path]:
    """Maps steps to paths. A `.replaced` checkpoint counts only if its replacement is absent."""
    paths = sorted(root.iterdir(), reverse=True) if root.is_dir() else ()
    pattern = rf"{kind}-(\d+)({re.escape(_REPLACED)})?"
    return {int(m[1]): p for p in paths if (m := re.fullmatch(pattern, p.name))}


def _is_ours(path: Path) -> bool:
    """Whether a folder is our checkpoint: it has all our files or, if damaged, no other files."""
    if not path.is_dir():
        return False
    names = {entry.name for entry in path.iterdir()}
    return names >= _FILES or names <= _FILES


def listed(root: Path, kind: str) -> dict[int, Path]:
    """Our checkpoints of one kind, `step` or `best`, by step, newest first."""
    found = sorted(_numbered(root, kind).items(), reverse=True)
    return {step: path for step, path in found if _is_ours(path)}


def foreign(root: Path) -> list[Path]:
    """Returns the paths that are named like our checkpoints but are not ours."""
    named = (path for kind in ("step", "best") for path in _numbered(root, kind).values())
    return [path for path in named if not _is_ours(path)]


def remove(path: Path) -> None:
    """Deletes one of our checkpoints. Any other files in it are preserved in `kept-...`."""
    if (replaced := path.with_name(path.name + _REPLACED)).exists():
        remove(replaced)
    if not _is_ours(path):
        raise FileExistsError(f"{path} is not one of this run's checkpoints")
    if {entry.name for entry in path.iterdir()} <= _FILES:
        files.remove(path)
        return
    kept = files.move(path, path.with_name(f"kept-{path.stem}-{time.time_ns()}"))
    for name in _FILES:
        (kept / name).unlink()


def write(path: Path, contents: Contents) -> None:
    state, tensors, arrays = contents
    for name, value in tensors.items():
        if is_common(name) and not np.isfinite(value).all():
            raise Diverged(f"Training diverged: {name} is not finite. Lower --learning_rate.")
    with contextlib.ExitStack() as stack, files.atomically(path) as draft:
        draft.mkdir()
        tf.raw_ops.SaveV2(
            prefix=str(draft / "variables"),
            tensor_names=list(tensors),
            shape_and_slices=[""] * len(tensors),
            tensors=[tf.constant(value) for value in tensors.values()],
        )
        with zipfile.ZipFile(draft / "arrays.npz", "w") as archive:
            for owner, named in arrays.items():
                for name, array in named:
                    with archive.open(f"{owner}/{name}.npy", "w", force_zip64=True) as entry:
                        np.lib.format.write_array(entry, np.asarray(array), allow_pickle=False)
        about = {"format_version": FORMAT_VERSION, "arrays": list(arrays)}
        (draft / "state.json").write_text(json.dumps({**state, **about}))
        stack.enter_context(replacing(path))


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[None]:
    """Frees a checkpoint's name. Any old one stays readable until the new one has that name."""
    replaced = path.with_name(path.name + _REPLACED)
    if path.exists():
        if not _is_ours(path):
            raise FileExistsError(f"{path} is not one of this run's checkpoints")
        if replaced.exists():
            remove(replaced)
        files.move(path, replaced)
    yield
    if replaced.exists():
        remove(replaced)


def read(path: Path) -> Contents:
    try:
        state = json.loads((path / "state.json").read_text())
        reader = tf.train.load_checkpoint(str(path / "variables"))
        names = reader.get_variable_to_shape_map()
        return Contents(state, {name: reader.get_tensor(name) for name in names})
    except (OSError, ValueError, RuntimeError, IndexError, tf.errors.OpError) as error:
        raise Damaged(str(error).partition("\n")[0]) from error


class _Entries(Mapping[str, Array]):
    """One owner's arrays in an archive, read one at a time."""

    def __init__(self, archive: Any, owner: str) -> None:
        self._archive, self._prefix = archive, f"{owner}/"

    def __getitem__(self, name: str) -> Array:
        return self._archive[self._prefix + name]

    def __iter__(self) -> Iterator[str]:
        names = self._archive.files
        return (name.removeprefix(self._prefix) for name in names if name.startswith(self._prefix))

    def __len__(self) -> int:
        return sum(1 for _ in self)


@contextlib.contextmanager
def opened_arrays(path: Path, owners: Iterable[str]) -> Iterator[dict[str, Mapping[str, Array]]]:
    """Gives each owner's arrays by name. An error in reading them is raised as `Damaged`."""
    try:
        with np.load(path / "arrays.npz", allow_pickle=False) as archive:
            yield {owner: _Entries(archive, owner) for owner in owners}
    except UsageError:
        raise
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise Damaged(str(error)) from error


def assign(variables: Mapping[str, Variable], tensors: Mapping[str, Array]) -> None:
    """Gives every variable its saved value, or changes nothing."""
    for name, variable in variables.items():
        saved = np.shape(tensors[name]) if name in tensors else "absent"
        if saved != tuple(variable.shape):
            raise OtherNetwork(
                f"The saved weights are for another network: {name} is {tuple(variable.shape)} "
                f"here and {saved} there. Use the same agent, spaces and network options."
            )
    for name, variable in variables.items():
        variable.assign(tensors[name])
