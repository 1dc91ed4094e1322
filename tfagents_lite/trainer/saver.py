"""Saves and restores a run's checkpoints, on every worker at once."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.core.config import ReplayConfig
from tfagents_lite.core.errors import UsageError, log
from tfagents_lite.core.lazy import tf
from tfagents_lite.distribute.strategies import chiefs_number, everyone, wait_for_all
from tfagents_lite.runners.group import RunnerGroup
from tfagents_lite.saving import checkpoint, files
from tfagents_lite.saving.folder import RunFolder

KEPT = 2  # The newest, and one to fall back on.


class Best(NamedTuple):
    """The evaluation of a run's best weights."""

    step: int
    mean_return: float
    excess: float = 0.0  # By how much they exceed a limit on cost.
    samples: bool = False  # Whether their actions were sampled.

    @property
    def rank(self) -> tuple[float, float]:
        """Higher is better, and keeping the limit comes before the return."""
        return -self.excess, self.mean_return


class Saver:
    """Each worker keeps whole checkpoints of its own, so they need no shared disk.

    Args:
        read_only: Whether `restore` leaves damaged and later checkpoints where they are.
    """

    def __init__(self, folder: RunFolder, runners: RunnerGroup, read_only: bool = False) -> None:
        self._folder, self._runners, self._read_only = folder, runners, read_only
        self._replicas = runners.parts.replicas

    @property
    def _root(self) -> Path:
        replicas = self._replicas
        return self._folder.checkpoints / ("" if replicas.chief else f"worker-{replicas.worker}")

    def steps(self) -> list[int]:
        """Returns the steps of the saved checkpoints, newest first."""
        return list(checkpoint.listed(self._root, "step"))

    def save(self, state: Mapping[str, Any], only: bool = False) -> None:
        """Writes a checkpoint and deletes old ones. With `only`, it deletes all the others."""
        runners, config = self._runners, self._runners.job.config
        whole = not isinstance(config, ReplayConfig) or config.checkpoint_replay
        contents = runners.get_state(lambda name: whole or _is_not_replay(name))
        state = {**state, "step": runners.steps, "workers": self._replicas.workers}
        checkpoint.write(self._root / f"step-{runners.steps}", contents._replace(state=state))
        wait_for_all(self._replicas)  # Nothing is deleted until all workers have saved.
        others = [p for n, p in checkpoint.listed(self._root, "step").items() if n != runners.steps]
        for path in others if only else others[KEPT - 1 :]:
            checkpoint.remove(path)

    def save_best(self, best: Best) -> None:
        """Saves the current weights, which scored `best`, in place of any earlier best."""
        path, state = self._root / f"best-{best.step}", best._asdict()
        checkpoint.write(path, checkpoint.Contents(state, self._runners.policy_weights()))
        for other in checkpoint.listed(self._root, "best").values():
            if other != path:
                checkpoint.remove(other)

    def best(self) -> Best | None:
        """Returns the score of the best weights that are saved, if any are."""
        if checkpoint.listed(self._root, "best"):
            with contextlib.suppress(UsageError):
                state = self._folder.weights("best").state
                return Best(**{name: state[name] for name in Best._fields if name in state})
        return None

    def restore(self) -> dict[str, Any] | None:
        """Loads the newest checkpoint that is intact on all workers. Returns its state."""
        replicas, found = self._replicas, checkpoint.listed(self._root, "step")
        steps = list(found)
        damaged: list[Path] = []
        fallback: tuple[int, checkpoint.Contents | None] | None = None
        for i in range(int(chiefs_number(replicas, len(steps)))):
            step = int(chiefs_number(replicas, steps[i] if replicas.chief else 0))
            contents = self._read(found[step], damaged) if step in found else None
            if not chiefs_number(replicas, contents is not None):
                continue
            fallback = fallback or (step, contents)
            saved_workers = chiefs_number(replicas, contents.state["workers"] if contents else 0)
            if saved_workers != replicas.workers:
                break
            if (
                replicas.workers == 1
                and contents
                and not self._runners.has_envs_of(contents.tensors)
            ):
                self._set_aside(found, step, damaged)
                return self._restore_common(contents, "The number of envs is not the saved one.")
            if everyone(replicas, contents is not None) and everyone(
                replicas, self._read_arrays(found[step], contents, damaged)
            ):
                assert contents is not None
                self._restore_variables(contents)
                self._set_aside(found, step, damaged)
                return contents.state
        if fallback and replicas.workers + chiefs_number(replicas, _workers(fallback[1])) > 2:
            self._set_aside(found, fallback[0], damaged)
            return self._restore_common(
                fallback[1], f"The workers are not the {_workers(fallback[1])} that saved this run."
            )
        if chiefs_number(replicas, bool(steps) or self._folder.summary.exists()):
            raise UsageError(
                f"No checkpoint in {self._folder.checkpoints} can be read. Restore one from a "
                "backup, or start in another --logdir. Nothing was changed."
            )
        self.broadcast()
        return None

    def _read(self, path: Path, damaged: list[Path]) -> checkpoint.Contents | None:
        try:
            return self._folder.read_checkpoint(path)
        except checkpoint.Damaged as error:
            _note_damage(path, error, damaged)
            return None

    def _read_arrays(self, path: Path, contents: Any, damaged: list[Path]) -> bool:
        try:
            with checkpoint.opened_arrays(path, contents.state["arrays"]) as arrays:
                self._runners.set_state(checkpoint.Contents({}, {}, arrays))
        except checkpoint.Damaged as error:
            _note_damage(path, error, damaged)
            return False
        return True

    def _restore_variables(self, contents: checkpoint.Contents) -> None:
        if self._runners.parts.replay and "replay@0" not in contents.state["arrays"]:
            log.warning("Replay was left out of the checkpoint, so it fills up again.")
            self._runners.set_state(contents, _is_not_replay)
        else:
            self._runners.set_state(contents)

    def _restore_common(self, contents: checkpoint.Contents | None, why: str) -> dict[str, Any]:
        if self._replicas.chief:
            assert contents is not None
            self._runners.set_state(contents, checkpoint.is_common)
            log.warning(
                "%s Weights, optimizer and schedules carry on; episodes, replay and random streams "
                "start afresh.", why,
            )  # fmt: skip
        self.broadcast()
        return contents.state if contents and self._replicas.chief else {}

    def broadcast(self) -> None:
        """Gives all workers the chief's weights, optimizer and step count."""
        if self._replicas.workers == 1:
            return
        if chiefs_number(self._replicas, self._runners.curiosity.started):
            self._runners.curiosity.start()
        common = dict(sorted(self._runners.get_state(checkpoint.is_common).tensors.items()))
        flat = tf.constant(np.concatenate([np.ravel(x) for x in common.values()], dtype=float))
        parts = tf.split(self._replicas.chiefs(flat), [x.size for x in common.values()])
        for (name, x), part in zip(common.items(), parts, strict=True):
            common[name] = part.numpy().astype(x.dtype).reshape(x.shape)
        self._runners.set_state(checkpoint.Contents({}, common), checkpoint.is_common)

    def _set_aside(self, found: Mapping[int, Path], step: int, damaged: list[Path]) -> None:
        """Deletes the checkpoints after `step`. Damaged ones are renamed and kept to inspect."""
        if self._read_only:
            return
        for later, path in found.items():
            if path in damaged:
                files.move(path, path.with_name(f"damaged-{path.name}-{time.time_ns()}"))
            elif later > step:
                checkpoint.remove(path)


def _workers(contents: checkpoint.Contents | None) -> int:
    return contents.state["workers"] if contents else 0


def _note_damage(path: Path, error: Exception, damaged: list[Path]) -> None:
    log.warning("Checkpoint %s is damaged (%s); falling back to the one before.", path, error)
    damaged.append(path)


def _is_not_replay(name: str) -> bool:
    return not name.startswith("replay")
