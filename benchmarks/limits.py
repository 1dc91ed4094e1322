"""Times each workload beside its env alone and its networks alone, in microseconds per step.

    python -m benchmarks.limits [NAME ...]

"Networks alone" is the same acting and learning on a compiled env that does nothing.
"""

import contextlib
import functools
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.workloads import WORKLOADS
from tfagents_lite import CompiledEnv, configure
from tfagents_lite.core.lazy import tf
from tfagents_lite.envs.compiled import CompiledBatch
from tfagents_lite.envs.source import EnvSource
from tfagents_lite.ops.control import repeat
from tfagents_lite.runners.group import RunnerGroup
from tfagents_lite.settings.resolving import resolve_run
from tfagents_lite.trainer.preparing import prepare


class Still(CompiledEnv):
    def __init__(self, observation: np.ndarray) -> None:
        super().__init__()
        self._observation = observation

    def initial(self, batch: int, random: Any) -> Any:
        return tf.zeros([batch])

    def transition(self, state: Any, action: Any, random: Any) -> Any:
        return state, state, state > 0

    def observe(self, state: Any) -> Any:
        return tf.repeat(self._observation, state.shape[0], 0)


def env_alone(source: EnvSource, size: int) -> Callable[[int], Any]:
    envs, actions = source.batch(size), source.spaces.actions
    envs.reset(0)
    choices = (
        np.random.default_rng(0).integers(2, size=(64, size, *actions.shape)).astype(actions.dtype)
    )
    if not source.compiled:
        return lambda count: [envs.envs.step(choices[i % 64]) for i in range(count)]

    @tf.function(jit_compile=True, autograph=False)
    def run(count: Any) -> None:
        repeat(count, lambda i: envs.step(tf.gather(choices, i % 64)))

    return lambda count: run(tf.constant(count))


def measure(name: str) -> list[float]:
    options = dict(WORKLOADS[name], preset="none", logdir="no-such-run", total_steps=10**9)
    options["precision"] = "float32"
    configure()
    job, source, *_ = resolve_run(options.pop("agent"), options)
    job, replicas = prepare(job)
    size, length = job.config.num_envs, job.config.unroll_length
    parts = [(env_alone(source, size), size)]
    with contextlib.ExitStack() as stack:
        for still in (False, True):
            if still:
                seen = Still(source.spaces.zeros(1)["observation"] + 1)
                batch = CompiledBatch(seen, source.spaces, size, time_limit=None)
                source.batch = lambda *_, batch=batch, **__: batch
            runners = stack.enter_context(contextlib.closing(RunnerGroup(job, replicas)))
            stack.enter_context(runners.connected(source))
            advance = functools.partial(runners.run, until=10**9, stop=lambda: False)
            while not runners.updates:
                advance(1000)
            parts.append((advance, size * length))
        counts, seen_times = [1] * 3, [[], [], []]
        for _ in range(5):
            for i, (run, steps) in enumerate(parts):
                while True:
                    start = time.perf_counter()
                    run(counts[i])
                    if (seconds := time.perf_counter() - start) > 0.2:
                        break
                    counts[i] *= 2
                seen_times[i].append(1e6 * seconds / counts[i] / steps)
    return [statistics.median(times) for times in seen_times]


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:  # In a process of its own, since threads are set only once.
        env, whole, networks = measure(sys.argv[2])
        print(f"| {sys.argv[2]} | {whole:,.1f} | {env:,.1f} | {networks:,.1f} |")
    else:
        print("| Workload | Whole | Env alone | Networks alone |\n|---|---|---|---|", flush=True)
        one_actor = (name for name, options in WORKLOADS.items() if options["agent"] != "a3c")
        for workload in sys.argv[1:] or one_actor:
            subprocess.run(
                [sys.executable, "-m", "benchmarks.limits", "--one", workload], check=True
            )
