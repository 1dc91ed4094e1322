"""All that trains in this process: the algorithm, its variables and its envs."""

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
from tfagents_lite.core.types import Array, ArrayState, Variable
from tfagents_lite.distribute.replicas import Replicas
from tfagents_lite.engine import inheriting
from tfagents_lite.engine.algorithm import Algorithm
from tfagents_lite.engine.imitation import Imitation
from tfagents_lite.engine.job import Job
from tfagents_lite.envs.infos import SUCCESS_RATE
from tfagents_lite.envs.source import EnvSource
from tfagents_lite.ops.keys import derive_seed
from tfagents_lite.ops.placement import placed
from tfagents_lite.replay.relabelling import Relabeller
from tfagents_lite.runners.actor_learner import ActorLearner
from tfagents_lite.runners.by_hand import ByHandRunner
from tfagents_lite.runners.curiosity import CuriosityStarter
from tfagents_lite.runners.envs import ENV_VARIABLES, EnvRunner
from tfagents_lite.runners.extras import StepExtras
from tfagents_lite.runners.offline import DatasetRunner
from tfagents_lite.runners.self_play import SelfPlay
from tfagents_lite.saving import checkpoint

LARGEST_RETURN = 1e18
NameFilter = Callable[[str], bool]


class RunnerGroup:
    """An algorithm with its runner, or one of each for every asynchronous actor.

    Args:
        weights: What the policy starts from, by checkpoint name, in place of random weights.
        instance: The object that is to be the first actor's algorithm.

    Attributes:
        first: The runner whose algorithm is evaluated, saved as the policy and exported.
    """

    def __init__(
        self,
        job: Job,
        replicas: Replicas,
        weights: Mapping[str, Array] | None = None,
        instance: Algorithm | None = None,
    ) -> None:
        process.free_dropped_agents(self)
        self.job, self.members = job, list[EnvRunner]()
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
                    weights = weights if i else inheriting.fitted(job, parts, weights)
                    inheriting.start_from(parts, weights)
                algorithm.build_learner()
                seed = derive_seed(job.config.seed, replicas.worker, i)
                if job.supply:
                    actor = ActorLearner(algorithm, parts, seed)
                    self.members.append(DatasetRunner(actor, job.dataset_parts))
                    continue
                opponent = SelfPlay(job, algorithm, parts, seed) if job.spaces.seats else None
                wanted = job.config.imitates or job.config.limits
                extras = StepExtras(job, parts.num_envs) if wanted else None
                actor = ActorLearner(algorithm, parts, seed)
                self.members.append(EnvRunner(actor, opponent, extras))
        self.first, self.actors = self.members[0], [runner.actor for runner in self.members]
        self.by_hand = ByHandRunner(self.first)
        self.refresh()
        self.curiosity = CuriosityStarter(self)

    @property
    def steps(self) -> int:
        return int(self.parts.clock.steps.numpy())

    @property
    def pending_steps(self) -> int:
        """The number of env steps in unfinished unrolls."""
        return sum(runner.unroller.pending_steps for runner in self.members)

    @property
    def updates(self) -> int:
        return int(self.parts.clock.updates.numpy())

    def get_state(self, wanted: NameFilter = lambda name: True) -> checkpoint.Contents:
        """Returns the `wanted` variables and arrays, by their names in a checkpoint."""
        tensors = {name: x.numpy() for name, x in self._variables().items() if wanted(name)}
        arrays = {name: x.get_state() for name, x in self._array_owners().items() if wanted(name)}
        return checkpoint.Contents({}, tensors, arrays)

    def set_state(self, saved: checkpoint.Contents, wanted: NameFilter = lambda name: True) -> None:
        """Restores the arrays in `saved` and, if it has tensors, the `wanted` variables."""
        for name, owner in self._array_owners().items():
            if name in saved.arrays:
                owner.set_state(saved.arrays[name])
        if not saved.tensors:
            return
        if "optimizer/curiosity/weight" in saved.tensors:
            self.curiosity.start()
        # If the input penalty is newly turned on, its sums start from 0.
        variables = {
            name: variable
            for name, variable in self._variables().items()
            if wanted(name) and (name in saved.tensors or "/input_penalty/" not in name)
        }
        checkpoint.assign(variables, saved.tensors)
        self.refresh()
        for name in filter(wanted, saved.tensors):
            own, _, index = name.partition("@")
            if own.startswith(ENV_VARIABLES):
                self.members[int(index or 0)].hold_env_variable(own, saved.tensors[name])

    def _variables(self) -> dict[str, Variable]:
        self.settle()
        found = {"steps": self.parts.clock.steps} | self.first.variables
        for i, runner in enumerate(self.members[1:], 1):
            own = runner.variables.items()
            found |= {f"{name}@{i}": x for name, x in own if not checkpoint.is_common(name)}
        return found

    def _array_owners(self) -> dict[str, ArrayState]:
        found: dict[str, ArrayState] = {}
        for i, runner in enumerate(self.members):
            if replay := runner.actor.parts.replay:
                found[f"replay@{i}"] = replay
            if isinstance(handover := runner.actor.handover, Imitation):
                found[f"imitation@{i}"] = handover.labelled
            if self.job.config.hindsight:
                found[f"infos@{i}"] = runner.unroller.infos
            found[f"episodes@{i}"], found[f"unfinished_unroll@{i}"] = runner, runner.unroller
        return found

    def policy_weights(self) -> dict[str, Array]:
        """Returns the values of the variables that an export needs."""
        return {name: variable.numpy() for name, variable in self.policy_variables.items()}

    def settle(self) -> None:
        """Brings the variables up to date, before other code reads or changes them."""
        for runner in self.members:
            runner.unroller.settle()

    def has_envs_of(self, tensors: Mapping[str, Array]) -> bool:
        """Whether a checkpoint has the same numbers of actors and envs as this group."""
        states = [x for name, x in tensors.items() if name.partition("@")[0] == "local/state"]
        return [len(state) for state in states] == [self.parts.num_envs] * len(self.members)

    def fit_warmup_into(self, total_steps: int) -> None:
        """Ends warm-up halfway through a run that is too short for it. Once learning has begun, a
        longer run does not bring it back."""
        config, replays = self.job.config, [actor.parts.replay for actor in self.actors]
        if not isinstance(config, ReplayConfig):
            return
        steps = min(config.warmup_steps, total_steps // (2 * self.parts.replicas.workers))
        rows = math.ceil(steps / (self.parts.num_envs * len(self.members)))
        for replay in filter(None, replays):
            stored = int(replay.written) if self.updates else 0
            replay._warm_up_for(min(rows, stored or rows))

    def refresh(self) -> None:
        """Copies the weights that the optimizers hold to every device and every actor."""
        for actor in self.actors:
            for optimizer in actor.parts.optimizers:
                optimizer.refresh()

    def share_first_weights(self) -> None:
        """Copies the first actor's weights, which Python code may have changed, to all actors."""
        if len(self.members) > 1:
            for optimizer in self.parts.optimizers:
                optimizer.adopt()
            self.refresh()

    @contextlib.contextmanager
    def connected(self, source: EnvSource) -> Iterator[None]:
        """Connects the envs for `run`. Only the first call makes them and traces the actors."""
        self.by_hand.engaged = False
        self.settle()
        self._source = source
        self.connect()
        try:
            yield
        finally:
            for runner in self.members:
                runner.pause()

    def relabel_by(self, source: EnvSource) -> None:
        """Sets up HER, if on. HER calls the env's goal functions in Python between unrolls."""
        unroller, replay = self.first.unroller, self.parts.replay
        if self.job.config.hindsight and replay and not unroller.relabel:
            source.compiled = False
            unroller.relabel = Relabeller(
                replay, unroller.infos, source, self.first.actor.seed, self._closing
            )

    def connect(self) -> None:
        """Makes the envs, or goes back to those that are still open."""
        self.relabel_by(source := self._source)
        exact = [a.resume() if a.env else a.connect(source, self._closing) for a in self.members]
        if not all(exact):
            log.warning("The envs cannot be put back where they were, so new episodes start.")

    def run(self, unrolls: int, until: int, stop: Callable[[], bool]) -> None:
        """Runs every runner. Once `stop()` is true, Python envs are left in mid-unroll."""
        self.share_first_weights()
        try:
            with contextlib.ExitStack() as stack:
                for env in (runner.env for runner in self.members if runner.env):
                    stack.enter_context(env.surroundings)
                self._run_each(unrolls, until, stop)
        except Aborted:
            pass
        except TrainingError as failure:
            self.check_numbers()  # An env that is handed NaN actions is not the one at fault.
            message = f"{self.job.config.env} stopped the run after step {self.steps:,}: {failure}"
            raise TrainingError(message) from failure.__cause__
        if len(self.members) > 1:
            self.refresh()
        self.check_numbers()

    def _run_each(self, unrolls: int, until: int, stop: Callable[[], bool]) -> None:
        running = [runner.submit(runner.run, unrolls, until, stop) for runner in self.members]
        concurrent.futures.wait(running)
        failures = [error for future in running if (error := future.exception())]
        if failures:
            raise min(failures, key=lambda error: isinstance(error, Aborted))

    def check_numbers(self) -> None:
        """Raises an error if an env's number, a return or a loss is not finite."""
        for runner in self.members:
            step, env = runner.actor.fault.numpy()
            if step >= 0:
                runner.needs_rejoin = True
                raise TrainingError(
                    f"{self.job.config.env} stopped the run near step {step:,}: env {env} gave a "
                    "NaN or infinite reward or observation."
                )
        metrics = self.metrics()
        self._check_rewards(metrics.get("episode/return", 0))
        for name, value in metrics.items():
            if name.startswith(("loss/", "train/")) and not math.isfinite(value):
                self.drain_metrics()  # Or the bad metrics would remain after the weights are fixed.
                raise Diverged(
                    f"Training on {self.job.config.task} diverged by step {self.steps:,}: {name} "
                    f"is {value}. Lower --learning_rate, or try --normalize_returns and "
                    "--normalize_observations in a new run."
                )

    def _check_rewards(self, mean_return: float) -> None:
        config = self.job.config
        largest = max(abs(mean_return), *(actor.largest_return for actor in self.actors))
        if largest * config.reward_scale > LARGEST_RETURN and not config.clip_rewards:
            self.drain_metrics()
            raise Diverged(
                f"Training on {config.env} diverged by step {self.steps:,}: its rewards came to "
                f"{largest:.0e} in one episode, and the square of that overflows float32. Pay "
                "less in the env, or use --clip_rewards or --reward_scale."
            )

    def metrics(self) -> dict[str, float]:
        """Means since the last `drain_metrics`."""
        tallies = merged(
            item for actor in self.actors for item in actor.parts.metrics.peek().items()
        )
        return {name: total / count for name, (total, count) in tallies.items()}

    def drain_metrics(self) -> dict[str, float]:
        means = self.metrics()
        infos = [self.by_hand.drain_info(), *(runner.drain_info() for runner in self.members)]
        for name in sorted(set().union(*infos)):
            seen = [info[name] for info in infos if name in info]
            means[name if name == SUCCESS_RATE else f"info/{name}"] = sum(seen) / len(seen)
        for actor in self.actors:
            actor.parts.metrics.clear()
        return means

    def summaries(self) -> dict[str, Any]:
        self.settle()
        return self.algorithm.summaries(*self.first.actor.current)

    def close(self) -> None:
        """Closes the envs that the runners made, and keeps their state for reconnecting."""
        for runner in self.members:
            runner.disconnect()
            runner.unroller.relabel = None
        self._closing.close()
