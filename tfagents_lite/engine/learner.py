"""Builds an algorithm and its loop, or one of each per asynchronous actor, and drives them."""

from __future__ import annotations

import concurrent.futures
import contextlib
import math
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tfagents_lite.core import process
from tfagents_lite.core.config import ReplayConfig
from tfagents_lite.core.errors import Aborted, Diverged, TrainingError, log
from tfagents_lite.core.metrics import merged
from tfagents_lite.core.types import Array, Resumable, Variable
from tfagents_lite.distribute.replicas import Replicas
from tfagents_lite.engine.actor import ENV_VARIABLES, Actor
from tfagents_lite.engine.algorithm import Algorithm
from tfagents_lite.engine.hindsight import Relabeller
from tfagents_lite.engine.job import Job
from tfagents_lite.engine.loop import Loop
from tfagents_lite.engine.offline import DatasetActor, DatasetLoop
from tfagents_lite.engine.opponents import SelfPlay
from tfagents_lite.engine.stepper import Stepper
from tfagents_lite.envs.infos import SUCCESS_RATE
from tfagents_lite.envs.source import EnvSource
from tfagents_lite.ops.keys import derive_seed
from tfagents_lite.ops.placement import placed
from tfagents_lite.saving import checkpoint

LARGEST_RETURN = 1e18


def _start_from(variables: Mapping[str, Variable], weights: Mapping[str, Array]) -> None:
    """Assigns another run's weights to `variables`.

    That run may have extra networks, such as targets, but no extra weights in a network that both
    runs have.
    """
    parts = {"inputs", "rewards", *(name.split("/")[1] for name in variables)}
    for name in sorted(weights.keys() - variables.keys()):
        if name.startswith("weights/") and name.split("/")[1] in parts:
            raise checkpoint.OtherNetwork(
                f"The saved weights are for another network: they also have {name}. Use the same "
                "network and normalization options."
            )
    if not any(name.startswith("weights/critic/") for name in weights):  # BC has no critic.
        variables = {k: v for k, v in variables.items() if not k.startswith("weights/critic/")}
    checkpoint.assign(variables, weights)


class Learner:
    """The whole state of training in this process.

    Args:
        weights: What the policy starts from, by checkpoint name, in place of random weights.
        instance: The object that is to be the first actor's algorithm.
    """

    def __init__(
        self,
        job: Job,
        replicas: Replicas,
        weights: Mapping[str, Array] | None = None,
        instance: Algorithm | None = None,
    ) -> None:
        process.free_dropped_agents(self)
        self._config, self.actors = job.config, list[Actor]()
        self._closing = contextlib.ExitStack()
        weakref.finalize(self, self._closing.close)
        with process.building(job.config.seed), placed(replicas.device):
            self.parts = job.parts(replicas)
            for i in range(job.config.actor_count):
                parts = self.parts.for_actor() if i else self.parts
                algorithm = job.build_policy(parts, None if i else instance)
                if i == 0:
                    self.algorithm, self.policy_layers = algorithm, list(parts.layers)
                    self.policy_variables = parts.store.weights
                if weights is not None:
                    _start_from(parts.store.weights, weights)
                    for layer in parts.layers:
                        getattr(layer, "forget_unvaried_inputs", lambda: None)()
                algorithm.build_learner()
                seed = derive_seed(job.config.seed, replicas.worker, i)
                if job.supply:
                    loop = DatasetLoop(algorithm, parts, seed)
                    self.actors.append(DatasetActor(loop, lambda: job.dataset_parts()[0]))
                    continue
                opponent = SelfPlay(job, algorithm, parts, seed) if job.spaces.seats else None
                self.actors.append(Actor(Loop(algorithm, parts, seed), opponent))
        self.loops = [actor.loop for actor in self.actors]
        self.stepper = Stepper(self.actors[0])
        self.refresh()

    @property
    def steps(self) -> int:
        return int(self.parts.clock.steps.numpy())

    @property
    def pending_steps(self) -> int:
        """The number of env steps in unfinished unrolls."""
        return sum(actor.unroller.pending_steps for actor in self.actors)

    @property
    def updates(self) -> int:
        return int(self.parts.clock.updates.numpy())

    @property
    def variables(self) -> dict[str, Variable]:
        """All the variables that a checkpoint holds, by their names there."""
        self.settle()
        found = {"steps": self.parts.clock.steps}
        for i, actor in enumerate(self.actors):
            parts = actor.loop.parts
            own = parts.store.variables | actor.variables
            own |= (
                {f"replay/{k}": v for k, v in parts.replay.variables.items()}
                if parts.replay
                else {}
            )
            found |= (
                {f"{k}@{i}": v for k, v in own.items() if not checkpoint.is_common(k)} if i else own
            )
        return found

    def settle(self) -> None:
        for actor in self.actors:
            actor.unroller.settle()

    @property
    def resumables(self) -> dict[str, Resumable]:
        found: dict[str, Resumable] = {}
        for i, actor in enumerate(self.actors):
            if actor.loop.parts.replay:
                found[f"replay@{i}"] = actor.loop.parts.replay
            if self._config.hindsight:
                found[f"infos@{i}"] = actor.unroller.infos
            found[f"episodes@{i}"], found[f"unfinished_unroll@{i}"] = actor, actor.unroller
        return found

    def has_envs_of(self, tensors: Mapping[str, Array]) -> bool:
        """Whether a checkpoint has the same numbers of actors and envs as this learner."""
        states = [x for name, x in tensors.items() if name.partition("@")[0] == "local/state"]
        return [len(state) for state in states] == [self.parts.num_envs] * len(self.actors)

    def restore_env_variables(self, tensors: Mapping[str, Array]) -> None:
        for i, actor in enumerate(self.actors):
            named = ((*name.partition("@")[::2], x) for name, x in tensors.items())
            actor.restore_variables(
                {
                    name.removeprefix(ENV_VARIABLES): x
                    for name, owner, x in named
                    if name.startswith(ENV_VARIABLES) and int(owner or 0) == i
                }
            )

    def fit_warmup_into(self, total_steps: int) -> None:
        """Ends warm-up halfway through a run that is too short for it. Once learning has begun, a
        longer run does not bring it back."""
        config, replays = self._config, [loop.parts.replay for loop in self.loops]
        if not isinstance(config, ReplayConfig):
            return
        steps = min(config.warmup_steps, total_steps // (2 * self.parts.replicas.workers))
        rows = math.ceil(steps / (self.parts.num_envs * len(self.actors)))
        for replay in filter(None, replays):
            stored = int(replay.written) if self.updates else 0
            replay._warm_up_for(min(rows, stored or rows))

    def refresh(self) -> None:
        for loop in self.loops:
            for optimizer in loop.parts.optimizers:
                optimizer.refresh()

    def adopt(self) -> None:
        """Copies the first actor's weights, which Python code may have changed, to all actors."""
        if len(self.actors) > 1:
            for optimizer in self.parts.optimizers:
                optimizer.adopt()
            self.refresh()

    @contextlib.contextmanager
    def connected(self, source: EnvSource) -> Iterator[None]:
        """Connects the envs for `advance`. Only the first call makes them and traces the loop."""
        self.stepper.engaged = False
        self.settle()
        self.connect(source)
        try:
            yield
        finally:
            for actor in self.actors:
                actor.pause()

    def relabel_by(self, source: EnvSource) -> None:
        """Sets up HER, if on. HER calls the env's goal functions in Python between unrolls."""
        unroller, replay = self.actors[0].unroller, self.parts.replay
        if self._config.hindsight and replay and not unroller.relabel:
            source.compiled = False
            unroller.relabel = Relabeller(
                replay, unroller.infos, source, self.loops[0].seed, self._closing
            )

    def connect(self, source: EnvSource) -> None:
        self.relabel_by(source)
        exact = [a.resume() if a.env else a.connect(source, self._closing) for a in self.actors]
        if not all(exact):
            log.warning("The envs cannot be put back where they were, so new episodes start.")

    def advance(self, unrolls: int, until: int, stop: Callable[[], bool]) -> None:
        """Trains for a while. Once `stop()`, Python envs are left in the middle of their unroll."""
        self.adopt()
        try:
            with contextlib.ExitStack() as stack:
                for env in (actor.env for actor in self.actors if actor.env):
                    stack.enter_context(env.surroundings)
                self._run(unrolls, until, stop)
        except Aborted:
            pass
        except TrainingError as failure:
            self.check_numbers()  # An env that is handed NaN actions is not the one at fault.
            message = f"{self._config.env} stopped the run after step {self.steps:,}: {failure}"
            raise TrainingError(message) from failure.__cause__
        if len(self.actors) > 1:
            self.refresh()
        self.check_numbers()

    def _run(self, unrolls: int, until: int, stop: Callable[[], bool]) -> None:
        running = [actor.submit(actor.run, unrolls, until, stop) for actor in self.actors]
        concurrent.futures.wait(running)
        failures = [error for future in running if (error := future.exception())]
        if failures:
            raise min(failures, key=lambda error: isinstance(error, Aborted))

    def check_numbers(self) -> None:
        for actor in self.actors:
            step, env = actor.loop.fault.numpy()
            if step >= 0:
                actor.astray = True
                raise TrainingError(
                    f"{self._config.env} stopped the run near step {step:,}: env {env} gave a NaN "
                    "or infinite reward or observation."
                )
        metrics = self.metrics()
        self._check_rewards(metrics.get("episode/return", 0))
        for name, value in metrics.items():
            if name.startswith(("loss/", "train/")) and not math.isfinite(value):
                self.drain_metrics()  # Or the bad metrics would remain after the weights are fixed.
                raise Diverged(
                    f"Training on {self._config.task} diverged by step {self.steps:,}: {name} is "
                    f"{value}. Lower --learning_rate, or try --normalize_returns and "
                    "--normalize_observations in a new run."
                )

    def _check_rewards(self, mean_return: float) -> None:
        config = self._config
        largest = max(abs(mean_return), *(loop.largest_return for loop in self.loops))
        if largest * config.reward_scale > LARGEST_RETURN and not config.clip_rewards:
            self.drain_metrics()
            raise Diverged(
                f"Training on {config.env} diverged by step {self.steps:,}: its rewards came to "
                f"{largest:.0e} in one episode, and the square of that overflows float32. Pay "
                "less in the env, or use --clip_rewards or --reward_scale."
            )

    def metrics(self) -> dict[str, float]:
        """Means since the last `drain_metrics`."""
        tallies = merged(item for loop in self.loops for item in loop.parts.metrics.peek().items())
        return {name: total / count for name, (total, count) in tallies.items()}

    def drain_metrics(self) -> dict[str, float]:
        means = self.metrics()
        infos = [self.stepper.drain_info(), *(actor.drain_info() for actor in self.actors)]
        for name in sorted(set().union(*infos)):
            seen = [info[name] for info in infos if name in info]
            means[name if name == SUCCESS_RATE else f"info/{name}"] = sum(seen) / len(seen)
        for loop in self.loops:
            loop.parts.metrics.clear()
        return means

    def summaries(self) -> dict[str, Any]:
        self.settle()
        return self.algorithm.summaries(*self.loops[0].current)

    def close(self) -> None:
        """Closes the envs that the learner made, and keeps their state for reconnecting."""
        for actor in self.actors:
            actor.disconnect()
            actor.unroller.relabel = None
        self._closing.close()
