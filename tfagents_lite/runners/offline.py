"""Offline training: the dataset fills a fixed replay buffer, and each step is one update."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from tfagents_lite.core import process
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import COSTS, Array, Step, Tensor, Unroll
from tfagents_lite.datasets.dataset import Dataset
from tfagents_lite.distribute.replicas import Replicas
from tfagents_lite.engine.parts import Parts
from tfagents_lite.envs.source import EnvSource
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import jit, take, tree_map
from tfagents_lite.ops.placement import placed
from tfagents_lite.replay import ReplayBuffer
from tfagents_lite.runners import compiled
from tfagents_lite.runners.actor_learner import ActorLearner
from tfagents_lite.runners.envs import EnvRunner

_CHUNK_BYTES = 2**24
_SAMPLES = 16, 128


def _replay(parts: Parts, data: Dataset, window: int, extras: dict[str, Array]) -> ReplayBuffer:
    """Loads a dataset into a replay, padded with empty episodes so any step can start a window."""
    spaces, steps = parts.spaces, data.stream
    size, history = len(steps.first), spaces.frame_stack - 1
    widths = {name: x.shape[1] for name, x in extras.items()}
    costs = steps.observation[COSTS].shape[1] if COSTS in steps.observation else 0
    length = history + size + window - 2
    replay = ReplayBuffer(spaces, length, 1, widths, 0, parts.replicas.here, costs)
    inputs = parts.normalizers.inputs
    count = max(_CHUNK_BYTES // (spaces.observation_bytes + 64), 1)
    unfitted = not inputs.has_statistics
    # Outliers are detected from the statistics so far, so two small samples initialize them.
    if unfitted and size > _SAMPLES[-1]:
        for sample in _SAMPLES:
            rows = np.random.default_rng(sample).integers(size, size=min(sample, count))
            inputs.update(take(steps.observation, rows), Replicas())
    for start in range(-history, replay.rows - history, count):
        rows = np.arange(start, min(start + count, replay.rows - history))
        inside = rows.clip(0, size - 1)
        chunk, padding = take(steps, inside), rows != inside
        chunk = chunk._replace(
            first=chunk.first | padding,
            last=chunk.last | padding,
            action=spaces.actions.from_env(tf.constant(chunk.action)),
        )
        added = tree_map(tf.convert_to_tensor, (chunk, take(extras, inside)))
        replay.add(*take(added, (slice(None), None)))
        if unfitted and not padding.all():
            inputs.update(take(chunk.observation, ~padding), Replicas())
    parts.normalizers.rewards.fit(steps)
    return replay


class DatasetRunner(EnvRunner):
    """Reads the dataset only when it is first connected, so a loaded run predicts without it.

    The algorithm gets an empty unroll, and samples from its `replay`. If it has an attribute
    `held_out`, that becomes a replay of the episodes that are not trained on.
    """

    def __init__(self, actor: ActorLearner, read: Callable[[], tuple[Dataset, Dataset]]) -> None:
        super().__init__(actor)
        self._read = read

    def connect(self, source: EnvSource, stack: contextlib.ExitStack) -> bool:
        actor, parts = self.actor, self.actor.parts
        algorithm: Any = actor.algorithm
        if parts.logged is None:
            data, held_out = self._read()
            with placed(parts.replicas.device):
                parts.logged = _replay(parts, data, algorithm.window, algorithm._extras(data))
                if hasattr(algorithm, "held_out") and held_out.steps:
                    algorithm.held_out = _replay(parts, held_out, algorithm.window, {})
            algorithm.replay = parts.logged
            actor.jit_learning &= not parts.logged.on_host
            with process.building(parts.config.seed):
                self._run_compiled = compiled.trace_counted(actor, self._update)
        return True

    def _update(self, times: Tensor, until: Tensor) -> None:
        actor, empty = self.actor, Unroll(Step({}, *[()] * 4), {}, ())

        def once() -> Tensor:
            actor.algorithm.learn(empty, keys.fold_in(actor.key.value(), 1))
            actor.key.assign(actor.next_key())
            return actor.parts.clock.steps.assign_add(1) < until

        compiled.repeat_while(lambda: jit(once, actor.jit_learning), times)
