"""Evaluates a learner while it trains, and remembers its best score."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from tfagents_lite.core.errors import Aborted
from tfagents_lite.engine import opponents
from tfagents_lite.engine.evaluation import Evaluation, Evaluator
from tfagents_lite.engine.job import Job
from tfagents_lite.engine.learner import Learner
from tfagents_lite.engine.recorder import Recorder
from tfagents_lite.envs.source import EnvSource
from tfagents_lite.ops.keys import derive_seed
from tfagents_lite.serving.signatures import ServingPolicy


class Validation:
    """The chief's evaluations of one learner.

    Attributes:
        source: Of the envs that it plays. None turns it off.
        training_source: Of those that it has to close meanwhile, under `single_instance`.
    """

    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        self.source: EnvSource | None = None
        self.training_source: EnvSource | None = None
        self.evaluator: Evaluator | None = None
        self.best: float | None = None
        self.best_step = 0

    def reached(self, target: float | None) -> bool:
        """After a kill the best may be from past the checkpoint, and has to be reached again."""
        if target is None or self.best is None:
            return False
        return self.best >= target and self.best_step <= self._learner.steps

    def evaluate(
        self, job: Job, recorder: Recorder | None, stop: Callable[[], bool]
    ) -> Evaluation | None:
        """Saves the weights if none have done better. Returns None if it was stopped."""
        config, steps, result = job.config, self._learner.steps, None
        with self._only_env(config.single_instance), contextlib.suppress(Aborted):
            evaluator = self._evaluator_for(job, render=bool(recorder))
            result = evaluator(derive_seed(config.seed, steps), stop=stop)
        # Nearly every policy beats random moves, so there a lower score is only bad luck.
        saturates = job.spaces.seats and config.opponent == opponents.RANDOM
        if result and (self.best is None or result.mean_return >= self.best or saturates):
            if recorder:
                recorder.saver.save_best(result.mean_return)
            self.best_step, self.best = steps, result.mean_return
        return result

    def _evaluator_for(self, job: Job, render: bool) -> Evaluator:
        config, old = job.config, self.evaluator
        if old and (old.source, old.episodes) == (self.source, config.eval_episodes):
            return old
        self.close()
        assert self.source is not None
        served = ServingPolicy(self._learner.algorithm)
        self.evaluator = Evaluator(
            served, served.state_size, self.source, config.eval_episodes, config.eval_max_steps,
            render=render, opponent=job.opponent or config.opponent,
            device=self._learner.parts.replicas.device,
        )  # fmt: skip
        return self.evaluator

    @contextlib.contextmanager
    def _only_env(self, single_instance: bool) -> Iterator[None]:
        """Under `single_instance`, evaluation's env takes the place of training's for a while."""
        if not single_instance:
            yield
            return
        assert self.training_source is not None
        self._learner.close()
        yield
        self.close()
        self._learner.connect(self.training_source)

    def close(self) -> None:
        evaluator, self.evaluator = self.evaluator, None
        if evaluator:
            evaluator.close()
