"""The opponent that a policy trains against in a turn-based game."""

from __future__ import annotations

import numpy as np

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Array
from tfagents_lite.engine.algorithm import Algorithm
from tfagents_lite.engine.job import Job
from tfagents_lite.engine.parts import Parts
from tfagents_lite.evaluation.opponents import PolicyOpponent
from tfagents_lite.ops.control import expand_like
from tfagents_lite.ops.keys import derive_seed
from tfagents_lite.serving.signatures import ServingPolicy

_DRAW_EVERY = 1000  # Steps between draws from the pool.


class SelfPlay(PolicyOpponent):
    """Plays some games with the policy that is being trained, and the rest with an earlier one.

    A policy that plays only itself can cycle, and forget how to beat its earlier versions. Some
    random moves lead to positions that neither policy would reach.
    """

    def __init__(self, job: Job, algorithm: Algorithm, parts: Parts, seed: int) -> None:
        config, self._live = job.config, parts.store.weights
        self._job, self._clock, self._seed = job, parts.clock, seed
        served, self._pool = ServingPolicy(algorithm), {}
        policies = [(served, 1.0)]
        if config.pool_size:
            earlier = job.policy_from({name: v.numpy() for name, v in self._live.items()})
            self._earlier = earlier._parts.store.weights
            policies = [
                (ServingPolicy(earlier), config.pool_share),
                (served, 1 - config.pool_share),
            ]
            for name, v in self._live.items():
                blank = tf.zeros([config.pool_size, *v.shape], v.dtype)
                self._pool[name] = parts.add_variable(f"pool/{name}", blank)
            # The number of policies added to the pool, and the step at which the next is due.
            self._counts = parts.add_variable("pool/counts", tf.zeros([2], tf.int64))
        self._drawn: tuple[int, int] | None = None
        super().__init__(policies, job.spaces, served.state_size)

    def _update_pool(self) -> None:
        """Adds the live policy to the pool when due, and draws the earlier policy from the pool.

        Both depend only on state that a checkpoint holds.
        """
        steps, (added, due) = int(self._clock.steps.numpy()), self._counts.numpy().tolist()
        size, every = self._job.config.pool_size, self._job.config.pool_every
        if steps >= due:
            for name, variable in self._live.items():
                self._pool[name][added % size].assign(variable)
            added += 1
            self._counts.assign([added, (steps // every + 1) * every])
        slot = derive_seed(self._seed, steps // _DRAW_EVERY) % min(added, size)
        if (slot, added) != self._drawn:
            self._drawn = slot, added
            for name, variable in self._earlier.items():
                variable.assign(self._pool[name][slot])

    def __call__(
        self, seen: dict[str, Array], reward: Array, state: Array, waiting: Array, seed: Array
    ) -> tuple[Array, Array]:
        if self._pool:
            self._update_pool()
        actions, state = super().__call__(seen, reward, state, waiting, seed)
        generator, count = np.random.default_rng(seed), len(waiting)
        slips = generator.random(count) < self._job.config.opponent_epsilon
        random = self._spaces.actions.random(generator, count, self._spaces.allowed(seen))
        return np.where(expand_like(slips, actions), random, actions), state
