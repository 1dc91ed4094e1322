"""Builds an agent and its loop, or one of each per asynchronous actor, and drives them."""

from __future__ import annotations

import concurrent.futures
import contextlib
import math
from collections.abc import Callable, Mapping
from typing import Any

from tfagents_lite.core.errors import Aborted, TrainingError, UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Array, Resumable, Variable
from tfagents_lite.distribute.replicas import Replicas
from tfagents_lite.engine.job import Job, keeping_global_randomness
from tfagents_lite.engine.loop import Loop
from tfagents_lite.envs.host import HostEnv
from tfagents_lite.envs.source import EnvSource
from tfagents_lite.ops.keys import derive_seed
from tfagents_lite.saving import checkpoint
from tfagents_lite.serving import loading as exported


def _start_from(variables: Mapping[str, Variable], weights: Mapping[str, Array]) -> None:
    """Another run may have had more networks, such as targets, but no more in any that we share."""
    parts = {"inputs", "rewards", *(name.split("/")[1] for name in variables)}
    for name in sorted(weights.keys() - variables.keys()):
        if name.startswith("weights/") and name.split("/")[1] in parts:
            raise UsageError(
                f"The saved weights are for another network: they also have {name}. Use the same "
                "network and normalization options."
            )
    checkpoint.assign(variables, weights)


class Learner:
    """The whole state of training in this process.

    Args:
        weights: What the policy starts from, by checkpoint name, in place of random weights.
    """

    @keeping_global_randomness()
    def __init__(
        self,
        job: Job,
        source: EnvSource,
        replicas: Replicas,
        weights: Mapping[str, Array] | None = None,
    ) -> None:
        self._config, self._closing = job.config, contextlib.ExitStack()
        self.context = job.context(replicas)
        if other := getattr(job.config, "policy", ""):
            self.context.behaviour = exported.Behaviour(other, job.spaces)
        others = [self.context.for_actor() for _ in range(self.context.actors - 1)]
        self.loops: list[Loop] = []
        with contextlib.ExitStack() as stack:
            for actor, context in enumerate([self.context, *others]):
                policy = job.make_policy(context)
                if actor == 0:
                    self.policy, self.policy_variables = policy, context.policy_variables()
                if weights is not None:
                    _start_from({k: context.variables[k] for k in self.policy_variables}, weights)
                agent = job.make_agent(context, policy)
                env = stack.enter_context(contextlib.closing(source.batch(context.num_envs)))
                seed = derive_seed(job.config.seed, replicas.worker, actor)
                self.loops.append(Loop(agent, policy.state_size, env, context, seed))
            self._pool = stack.enter_context(concurrent.futures.ThreadPoolExecutor(len(self.loops)))
            self._runs = [loop.compile() for loop in self.loops]
            self._closing = stack.pop_all()
        self._hosts = [loop.env for loop in self.loops if isinstance(loop.env, HostEnv)]
        self.refresh()

    @property
    def steps(self) -> int:
        return int(self.context.steps.numpy())

    @property
    def updates(self) -> int:
        return int(self.context.updates.numpy())

    @property
    def variables(self) -> dict[str, Variable]:
        """By checkpoint name."""
        found = {"steps": self.context.steps} | self.context.variables
        for actor, loop in enumerate(self.loops[1:], 1):
            own = {k: v for k, v in loop.context.variables.items() if not checkpoint.is_common(k)}
            found |= {f"{name}@{actor}": variable for name, variable in own.items()}
        return found

    @property
    def resumables(self) -> dict[str, Resumable]:
        found: dict[str, Resumable] = {}
        for actor, loop in enumerate(self.loops):
            if loop.context.ring:
                found[f"replay@{actor}"] = loop.context.ring
            if isinstance(loop.env, HostEnv):
                found[f"episodes@{actor}"] = loop.env
        return found

    def rejoin_episodes(self) -> bool:
        """After a restore: whether every env is where it was. If not, its episodes start anew."""
        exact = True
        for loop in self.loops:
            if isinstance(loop.env, HostEnv) and not loop.env.rejoin(loop.current[0]):
                loop.cut_episodes()
                exact = False
        return exact

    def refresh(self) -> None:
        for loop in self.loops:
            for optimizer in loop.context.optimizers:
                optimizer.refresh()

    def advance(self, unrolls: int, until: int, impatient: Callable[[], bool]) -> None:
        """Trains for a while. Once `impatient()`, the unroll being collected is given up.

        Python handles signals only in its main thread, so that one waits while others work.
        """
        arguments = tf.constant(unrolls, tf.int64), tf.constant(until, tf.int64)
        try:
            if self._config.eager and len(self._runs) == 1:
                self._runs[0](*arguments)
            else:
                running = [self._pool.submit(run, *arguments) for run in self._runs]
                while concurrent.futures.wait(running, timeout=0.25).not_done:
                    for host in self._hosts:
                        host.aborting = impatient()
                for future in running:
                    future.result()
        except (tf.errors.OpError, TrainingError, Aborted):
            self._raise_env_failure()
        if len(self._runs) > 1:
            self.refresh()
        self._check_numbers()

    def _raise_env_failure(self) -> None:
        failure = next((host.failure for host in self._hosts if host.failure), None)
        if failure is None:
            raise
        if isinstance(failure, UsageError):
            raise failure from None
        if not isinstance(failure, Aborted):
            self._check_numbers()  # An env that is handed NaN actions is not the one at fault.
            message = f"{self._config.env} stopped the run after step {self.steps:,}: {failure}"
            raise TrainingError(message) from failure.__cause__

    def _check_numbers(self) -> None:
        for loop in self.loops:
            step, env = loop.fault.numpy()
            if step >= 0:
                raise TrainingError(
                    f"{self._config.env} stopped the run near step {step:,}: env {env} gave a NaN "
                    "or infinite reward or observation."
                )
        for name, value in self.metrics().items():
            if name.startswith(("loss/", "train/")) and not math.isfinite(value):
                raise TrainingError(
                    f"Training on {self._config.env} diverged by step {self.steps:,}: {name} is "
                    f"{value}. Lower --learning_rate, or try --normalize_returns and "
                    "--normalize_observations in a new run."
                )

    def metrics(self) -> dict[str, float]:
        """Means since the last `drain_metrics`."""
        tallies: dict[str, tuple[float, float]] = {}
        for loop in self.loops:
            for name, (total, count) in loop.context.metrics.peek().items():
                before = tallies.get(name, (0.0, 0.0))
                tallies[name] = before[0] + total, before[1] + count
        return {name: total / count for name, (total, count) in tallies.items()}

    def drain_metrics(self) -> dict[str, float]:
        means = self.metrics()
        infos = [loop.env.drain_info() for loop in self.loops]
        for name in sorted(set().union(*infos)):
            seen = [info[name] for info in infos if name in info]
            means[f"info/{name}"] = sum(seen) / len(seen)
        for loop in self.loops:
            loop.context.metrics.clear()
        return means

    def pictures(self) -> dict[str, Any]:
        draw = getattr(self.loops[0].agent, "pictures", None)
        return draw(*self.loops[0].current) if draw else {}

    def close(self) -> None:
        for host in self._hosts:
            host.aborting = True
        self._closing.close()
