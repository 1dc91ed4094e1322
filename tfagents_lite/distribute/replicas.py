"""The devices and processes that share a gradient step: the one interface to `tf.distribute`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Tensor, Variable
from tfagents_lite.ops.control import allow_jit, jit_allowed, tree_map


def _rank(x: Tensor) -> int:
    rank = tf.convert_to_tensor(x).shape.rank
    if rank == 1:
        raise UsageError(f"A batch holds scalars and [T, B, ...] tensors, not {list(x.shape)}.")
    return rank


class Replicas:
    """Wraps a strategy, or none. Call its methods outside `strategy.run`, on every worker alike."""

    def __init__(
        self,
        strategy: Any = None,
        worker: int = 0,
        workers: int = 1,
        here: int = 1,
        device: str = "",
    ) -> None:
        self.device = device  # The loop's device; empty if there is only the host.
        self.here = here  # Workers known to be on this machine.
        self.strategy, self.worker, self.workers = strategy, worker, workers
        self.local = len(strategy.extended.worker_devices) if strategy else 1

    @property
    def chief(self) -> bool:
        return self.worker == 0

    def scope(self) -> Any:
        """Returns the scope to build networks in. With one local device, no scope is needed."""
        return self.strategy.scope() if self.local > 1 else contextlib.nullcontext()

    def copies(self, variable: Variable) -> tuple[Variable, ...]:
        """A variable's copy on each local device."""
        return self.strategy.experimental_local_results(variable) if self.local > 1 else (variable,)

    def total(self, x: Tensor) -> Tensor:
        """The sum of `x` over workers."""
        if self.workers == 1:
            return x
        once = self.strategy.experimental_distribute_values_from_function(
            lambda c: x if c.replica_id_in_sync_group % self.local == 0 else tf.zeros_like(x)
        )
        return tf.ensure_shape(self.strategy.reduce("SUM", once, axis=None), x.shape)

    def largest(self, x: Tensor) -> Tensor:
        """The maximum of each entry of `x` over workers."""
        if self.workers == 1:
            return x
        rows = [x if worker == self.worker else tf.zeros_like(x) for worker in range(self.workers)]
        return tf.reduce_max(self.total(tf.stack(rows)), 0)

    def chiefs(self, x: Tensor) -> Tensor:
        """The chief's `x`, on every worker."""
        return self.total(x if self.chief else tf.zeros_like(x))

    def mean_weights(self, valid: Tensor) -> Tensor:
        """Weights that turn a sum over all replicas into the mean over valid rows, or 0 if none."""
        valid = tf.cast(valid, tf.float32)
        return valid / tf.maximum(self.total(tf.reduce_sum(valid)), 1.0)

    def sum_over_batch(
        self, function: Callable[[Any], tuple[list[Tensor], Tensor]], batch: Any
    ) -> tuple[list[Tensor], Tensor]:
        """Splits axis 1 of `batch` over the local devices and calls `function` on each share.

        `function` returns a list of vectors and a vector with one entry per sample. This method
        sums the former over all replicas, and concatenates the latter over the local devices. A
        scalar in `batch` goes to every device.
        """
        if self.strategy is None:
            return function(batch)
        allowed = jit_allowed()
        samples = min(x.shape[1] for x in tf.nest.flatten(batch) if _rank(x))
        if samples < self.local:
            raise UsageError(
                f"A batch of {samples} cannot be split over {self.local} devices. Raise "
                "--num_envs or --batch_size."
            )

        def on_replica(share: Any) -> tuple[Tensor, Tensor]:
            with allow_jit(allowed):  # Each replica is traced in a thread of its own.
                vectors, samples = function(share)
            sizes[:] = [vector.shape[0] for vector in vectors]
            return tf.concat(vectors, 0), samples

        def share(context: Any) -> Any:
            i, n = context.replica_id_in_sync_group % self.local, self.local

            def part(x: Tensor) -> Tensor:
                return x[:, x.shape[1] * i // n : x.shape[1] * (i + 1) // n] if _rank(x) else x

            return tree_map(part, batch)

        sizes: list[int] = []
        shares = self.strategy.experimental_distribute_values_from_function(share)
        packed, samples = self.strategy.run(on_replica, (shares,))
        summed = tf.split(self.strategy.reduce("SUM", packed, axis=None), sizes)
        return summed, tf.concat(self.strategy.experimental_local_results(samples), 0)
