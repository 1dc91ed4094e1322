"""The state behind an `Agent` object: its trainer, its envs and its budget of steps."""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tfagents_lite.agents import estimating
from tfagents_lite.core import process
from tfagents_lite.core.errors import OFFLINE, Diverged, UsageError
from tfagents_lite.core.options import parsed
from tfagents_lite.core.types import Location
from tfagents_lite.distribute import strategies
from tfagents_lite.distribute.signals import StopRequest
from tfagents_lite.engine.algorithm import Algorithm
from tfagents_lite.engine.estimates import Estimate
from tfagents_lite.engine.evaluation import Evaluation
from tfagents_lite.engine.multi_agent import by_player
from tfagents_lite.engine.playing import PlayOptions, play
from tfagents_lite.engine.preparing import opening_lines, prepare
from tfagents_lite.engine.recorder import Recorder
from tfagents_lite.engine.trainer import Trainer
from tfagents_lite.envs import instances
from tfagents_lite.envs.source import EnvSource
from tfagents_lite.monitoring.progress import display
from tfagents_lite.networks import cloning
from tfagents_lite.saving.folder import RunFolder
from tfagents_lite.serving.loading import Predictor
from tfagents_lite.serving.signatures import ServingPolicy
from tfagents_lite.settings import objects, sources
from tfagents_lite.settings.resolving import Resolved

_PERIODS = ("eval_every", "checkpoint_every", "log_every")
# The options that one call of `fit` may change.
_PER_FIT = (
    *_PERIODS,
    "eval_env",
    "eval_env_kwargs",
    "eval_episodes",
    "stop_at_return",
    "logdir",
    "mlflow",
    "wandb",
)


class Session:
    def __init__(
        self, agent: Algorithm, resolved: Resolved, origin: RunFolder | None = None
    ) -> None:
        config, self._agent = resolved.job.config, agent
        if strategies.needs_launcher(config):
            raise UsageError(
                "Local workers are processes of their own, and an agent lives in this one. Use "
                "tfagents_lite.train(), or set TF_CONFIG in each worker."
            )
        folder = RunFolder(config.logdir) if config.logdir else None
        if folder and origin and folder.path.resolve() == origin.path.resolve():
            origin = None
        elif folder and origin:
            _refuse_run(folder)
        self.trainer = Trainer(*prepare(resolved.job), folder, resolved.weights, agent, origin)
        self.learner, self._source, self._eval_env = (
            self.trainer.learner,
            resolved.source,
            resolved.eval_env,
        )
        if self._source:
            self._source.announce()
            self.trainer.wrappers = self._source.wrappers
        # Schedules and periods that nobody has set follow each call of `fit`.
        new = not (origin or self.learner.steps)
        unset = [name for name in _PERIODS if getattr(config, name) is None] + ["total_steps"] * new
        saved = self.trainer.extra_state
        saved["automatic"] = [
            name for name in saved.get("automatic", unset) if name not in resolved.given
        ]
        automatic: dict[str, Any] = dict.fromkeys({*saved["automatic"]} & {*_PERIODS})
        self._config = dataclasses.replace(self.trainer.job.config, **automatic)
        self._plan(self._config)
        self._eval_source: tuple[Any, EnvSource | None] = None, None
        self._trainable, self._fitting = self._trainable_now(), False
        self._introduced = False
        self.predictors: dict[str, Predictor] = {}

    def _plan(self, config: Any) -> None:
        self.trainer.replan(config.with_periods())
        self._agent.config = self.trainer.job.config

    def _trainable_now(self) -> list[list[bool]]:
        return [cloning.trainable_flags(layer) for layer in self.learner.policy_layers]

    def _check_ready(self, what: str) -> None:
        process.refuse_fork()
        if self._fitting:
            raise UsageError(f"{what} cannot be called from a callback of fit().")
        if self._trainable_now() != self._trainable:
            raise UsageError(
                "A layer was frozen or unfrozen after the agent was made, which its optimizer "
                "would not follow. Make a new agent with the model."
            )

    @property
    def source(self) -> EnvSource:
        job = self.trainer.job
        if job.config.env == instances.SPACES_ONLY:
            raise UsageError(
                "This agent has no env. Teach it by act() and observe(), give evaluate() one, or "
                f"save it and load it with one. {OFFLINE}"
            )
        if self._source is None:
            self._source = sources.another(job.config, job.spaces, "this agent")
        return self._source

    def _goal(self, steps: Any) -> int:
        """Returns the step count at which this call of `fit` ends.

        If the last call overshot its goal to finish an unroll, the extra steps count towards this
        call.
        """
        config, now = self._config, self.learner.steps + self.learner.pending_steps
        if steps is None:
            return config.total_steps
        try:
            count = parsed(type(config), {"total_steps": steps})["total_steps"]
        except UsageError:
            raise UsageError(f"fit takes a whole number of steps, not {steps!r:.60}.") from None
        goal = self.trainer.extra_state.get("goal", now)
        per_unroll = self.learner.parts.num_envs * config.actor_count * config.unroll_length
        return count + (
            goal if 0 <= now - goal < per_unroll * self.learner.parts.replicas.workers else now
        )

    def fit(self, steps: Any, callbacks: Any, verbose: Any, keywords: Mapping[str, Any]) -> Any:
        from tfagents_lite.callbacks.driver import Driver

        self._check_ready("fit()")
        driver = Driver(callbacks, self._agent, self.trainer.epochs, self.trainer.finalize_weights)
        plain, things = objects.split({**driver.options, **keywords})
        changes, trainer = parsed(type(self._config), plain), self.trainer
        for name in changes.keys() - _PER_FIT:
            raise UsageError(
                f"Give {name} when you make or load the agent. fit takes {', '.join(_PER_FIT)}."
            )
        goal, source = self._goal(steps), self.source
        self._take_logdir(changes.pop("logdir", ""))
        if "total_steps" in trainer.extra_state["automatic"]:
            changes["total_steps"] = goal
        elif goal > self._config.total_steps:  # As a larger --total_steps does for a command.
            self._config = dataclasses.replace(self._config, total_steps=goal)
        config = dataclasses.replace(self._config, **changes)
        # A callback monitors evaluation, so no evaluation may be skipped.
        if driver.monitors_evaluation:
            config = dataclasses.replace(config, eval_every=config.eval_period)
        if config.stop_at_return is not None and not config.eval_episodes:
            raise UsageError("stop_at_return needs evaluation. Set eval_episodes above 0.")
        eval_source = self._source_for_evaluation(
            config, things.get("eval_env", None if "eval_env" in changes else self._eval_env)
        )
        self._plan(config)
        trainer.extra_state["goal"] = goal
        period = trainer.job.config.log_every
        epochs = math.ceil(max(goal - self.learner.steps, 0) / period) if period else None
        epochs = (
            epochs and trainer.epochs + epochs
        )  # As in Keras, the epochs before this call count too.
        if verbose and not self._introduced:
            self._introduced = True
            print(opening_lines(trainer.job, source), flush=True)
        params = {"verbose": int(bool(verbose)), "epochs": epochs, "steps": 1}
        try:
            self._fitting = True
            stop = StopRequest(config.env)
            with stop, trainer.running(goal, source, eval_source, stop) as reports:
                stream = driver.run(reports, trainer.logged_names(), params)
                display(stream) if verbose else collections.deque(stream, maxlen=0)
        except Diverged:
            if not driver.stopped_on_nan:
                raise
        finally:
            self._fitting = False
            if config.single_instance:
                trainer.close()
        return driver.history

    def _take_logdir(self, logdir: str) -> None:
        own = self._config.logdir
        if logdir and own and Path(own).resolve() != Path(logdir).resolve():
            raise UsageError(
                f"This agent writes to {own}. For another logdir, save it and load it."
            )
        if logdir and not own:
            _refuse_run(folder := RunFolder(logdir))
            self.trainer.write_to(folder)
            self._config = dataclasses.replace(self._config, logdir=logdir)

    def _source_for_evaluation(self, config: Any, env: Any) -> EnvSource | None:
        """Returns the evaluation env's source, reused if possible to avoid tracing again."""
        names = "eval_env", "eval_env_kwargs", "eval_episodes", "stop_at_return"
        asked = env, *(getattr(config, name) for name in names)
        if asked != self._eval_source[0]:
            self._eval_source = asked, sources.for_evaluation(config, self.source, env)
        return self._eval_source[1]

    def _extend_schedules(self, steps: int) -> None:
        """Doubles `total_steps` whenever steps taken by `act` and `observe` reach it.

        Otherwise an annealed learning rate would stay at its end, and nothing would be learned.
        """
        total = self.trainer.job.config.total_steps
        if steps < total:
            return
        while total <= steps:
            total = max(2 * total, 1)
        self.learner.settle()
        self._config = dataclasses.replace(self._config, total_steps=total)
        self._plan(dataclasses.replace(self.trainer.job.config, total_steps=total))

    def act(self, observation: Any, info: Any) -> Any:
        stepper = self.learner.stepper
        if not stepper.engaged:
            self._check_ready("act()")
            config = self._config
            if self.trainer.job.supply:
                raise UsageError(
                    "An offline agent learns only from its dataset. Use predict(), or go on from "
                    "its saved run with an online agent's init_from."
                )
            if (
                config.num_envs > 1
                or self.trainer.job.spaces.players
                or config.strategy != "single"
            ):
                raise UsageError(
                    "act() and observe() are for one player in one env, on one device. Make the "
                    "agent from its spaces or with num_envs=1, or load a run with an env instance."
                )
            if config.hindsight:
                self.learner.relabel_by(self.source)
            stepper.start(observation, info)
            self._extend_schedules(self.learner.steps)
            self.trainer.prefill()
        return self._by_hand(stepper.act, observation, info)

    def observe(self, *arrival: Any) -> None:
        self._by_hand(self.learner.stepper.observe, *arrival)

    def _by_hand(self, method: Callable[..., Any], *arguments: Any) -> Any:
        unroller = self.learner.actors[0].unroller
        before, result = unroller.unrolls, method(*arguments)
        if unroller.unrolls != before:
            self.trainer.keep_up(steps := unroller.counts[0])
            self._extend_schedules(steps)
        return result

    def check_has_policy(self) -> None:
        if not self._agent.has_policy:
            raise UsageError(f"{type(self._agent).__name__} has no policy. Call its model instead.")

    def predictor(self, player: str) -> Predictor:
        process.refuse_fork()
        self.check_has_policy()
        policies = by_player(self.learner.algorithm)
        if player not in self.predictors:
            if (policy := policies.get(player, policies.get(""))) is None:
                raise UsageError(f"Each player has a policy. Pass player= one of {list(policies)}.")
            served = ServingPolicy(policy)
            self.predictors[player] = Predictor(served.concrete(), served.spaces, served.state_size)
        return self.predictors[player]

    def evaluate(self, env: Any, keywords: Mapping[str, Any]) -> Evaluation | Estimate:
        process.refuse_fork()
        self.check_has_policy()
        if estimating.wanted(env, keywords, self.trainer.job.config.env):
            return estimating.of_live(self.trainer.job, self.learner.algorithm, keywords)
        plain, things = objects.split(keywords)
        asked, job = PlayOptions.from_keywords(plain), self.trainer.job
        if self._fitting and job.config.single_instance:
            raise UsageError(
                "With single_instance, evaluate between calls of fit, or by eval_every."
            )
        changes = asked.env_changes
        own = self._source.instance if self._source else None
        if env is None and changes == dict.fromkeys(changes):
            source = self.source
        else:
            env = env if env is not None else own if own is not None else self.source.maker
            source = sources.another(job.config, job.spaces, "this agent", env, **changes)
        if (
            own is not None
            and source.instance is not None
            and source.instance.unwrapped is own.unwrapped
        ):
            if self._fitting:
                raise UsageError(
                    "Nothing evaluates on an instance in mid-training. Pass another env."
                )
            self.learner.actors[0].forget_instance()
        served = ServingPolicy(self.learner.algorithm)
        return play(
            served,
            served.state_size,
            source,
            asked,
            job.config.eval_max_steps,
            things.get("opponent"),
            self.learner.parts.replicas.device,
        )

    def save(self, path: Location) -> Path:
        process.refuse_fork()
        trainer, folder = self.trainer, RunFolder(path)
        self.learner.adopt()
        if trainer.recorder and trainer.recorder.folder.path.resolve() == folder.path.resolve():
            with trainer.writing():
                trainer.save()
                trainer.recorder.refresh_export(trainer.job)
        else:
            recorder = Recorder(folder, self.learner)
            with recorder.claimed():
                job = trainer.job.with_options(logdir=str(folder.path), profile=False)
                recorder.save_copy(job, trainer.wrappers, trainer.state())
        return folder.path


def _refuse_run(folder: RunFolder) -> None:
    if folder.config.exists():
        raise UsageError(
            f"{folder.path} already holds a run. To resume it, give logdir when you make the "
            "agent. Otherwise use another folder."
        )
