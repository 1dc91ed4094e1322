"""Gives a run's actors the exploration bonus, from the start or once rewards have proved rare.

The bonus is built only then, so that other runs pay nothing for it.
"""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING

from tfagents_lite.core import process
from tfagents_lite.core.config import CuriosityConfig
from tfagents_lite.core.errors import log
from tfagents_lite.core.lazy import tf
from tfagents_lite.distribute.strategies import chiefs_number
from tfagents_lite.engine.curiosity import Curiosity, can_be_curious
from tfagents_lite.ops.placement import placed

if TYPE_CHECKING:
    from tfagents_lite.runners.group import RunnerGroup

NO_REWARD_IS_RARE = 3e38  # No reward is above this, and a checkpoint refuses infinity.


class CuriosityStarter:
    """Starts the bonus at once if it has a given weight, and otherwise when `judge` finds cause."""

    def __init__(self, group: RunnerGroup) -> None:
        # A reference cycle would keep a dropped group's envs open until garbage is collected.
        self._group: RunnerGroup = weakref.proxy(group)
        # The first steps' rewards, for as long as they wait to be judged.
        self._record = group.first.actor.first_rewards if can_be_curious(group.algorithm) else None
        if group.job.config.bonus_weight:
            self.start()

    @property
    def started(self) -> bool:
        return self._group.first.actor.curiosity is not None

    @property
    def due(self) -> int | None:
        """The step at which to call `judge`, or None if nothing waits to be judged."""
        return self._record.due if self._record else None

    def start(self, usual_reward: float = NO_REWARD_IS_RARE) -> None:
        """Gives every actor the bonus, unless they have it. It fades once rewards above
        `usual_reward` are common."""
        if self.started:
            return
        group, self._record = self._group, None
        group.settle()
        with process.building(group.job.config.seed), placed(group.parts.replicas.device):
            for actor in group.actors:
                actor.curiosity = Curiosity(actor.algorithm, actor.parts, usual_reward)
        group.refresh()
        for runner in group.members:
            runner.retrace()

    def judge(self) -> None:
        """Starts the bonus if the first steps are in, and their rewards were rare."""
        group, record = self._group, self._record
        if record is None:
            return
        group.settle()
        if group.steps < record.due:
            return
        config, replicas = group.job.config, group.parts.replicas
        if record.judged.numpy():  # That was before the run was resumed.
            self._record = None
        if not (self._record and chiefs_number(replicas, record.is_full)):
            return
        record.judged.assign(True)
        self._record, usual = None, record.usual_reward()
        assert isinstance(config, CuriosityConfig)
        rare = usual is not None and (usual == 0 or config.curious_under_penalties)
        if not chiefs_number(replicas, rare):
            return
        if not (config.init_from or "initial_log_deviation" in group.job.given):
            group.algorithm._widen_exploration()
            group.share_first_weights()
        self.start(float(replicas.chiefs(tf.constant(usual or 0.0))))
        if replicas.chief:
            log.info("Rewards are rare, so an exploration bonus starts. See --curiosity.")
