"""Trains by `act` and `observe`, with the logs, checkpoints and schedules of a `fit`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tfagents_lite.core.errors import UsageError
from tfagents_lite.trainer.loop import Trainer
from tfagents_lite.trainer.plan import next_due


class ByHand:
    """Passes a simulator's calls to the runner, and has the trainer record each unroll."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self.runner = trainer, trainer.runners.by_hand
        self._unroller, self._next_record = trainer.runners.first.unroller, 0

    def start(self, observation: Any, info: Any) -> None:
        trainer, job = self._trainer, self._trainer.job
        if job.supply:
            raise UsageError(
                "An offline agent learns only from its dataset. Use predict(), or go on from its "
                "saved run with an online agent's init_from."
            )
        if job.config.num_envs > 1 or job.spaces.players or job.config.strategy != "single":
            raise UsageError(
                "act() and observe() are for one player in one env, on one device. Make the agent "
                "from its spaces or with num_envs=1, or load a run with an env instance."
            )
        if job.config.hindsight:
            trainer.runners.relabel_by(trainer.source)
        self.runner.start(observation, info)
        trainer.plan.extend_past(trainer.runners.steps)
        trainer.prefill()
        trainer.runners.curiosity.judge()

    def call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        """Calls the runner's `act` or `observe`, either of which may complete an unroll."""
        trainer, unrolls = self._trainer, self._unroller.unrolls
        result = method(*arguments)
        if self._unroller.unrolls != unrolls:
            steps, config = self._unroller.counts[0], trainer.job.config
            trainer.validation.note_unevaluated_training()
            if steps >= (trainer.runners.curiosity.due or math.inf):
                trainer.runners.curiosity.judge()
            if steps >= self._next_record:
                due = next_due(steps, config.log_every, config.checkpoint_every)
                self._next_record = min(due, default=steps)
                trainer.record_steps_by_hand()
            trainer.plan.extend_past(steps)
        return result
