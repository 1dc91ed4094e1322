"""`act` and `observe`, for a simulator that calls the agent."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfagents_lite.core.errors import TrainingError, UsageError, log
from tfagents_lite.core.masks import MASK, in_info
from tfagents_lite.core.types import Array, Step
from tfagents_lite.envs.checks import StepCheck, as_info, as_reward
from tfagents_lite.envs.infos import InfoTally, plain_data
from tfagents_lite.runners.envs import EnvRunner


class ByHandRunner:
    """Checks what the simulator gives, and turns it into the steps that an env would have given."""

    def __init__(self, runner: EnvRunner) -> None:
        self._runner, self._unroller = runner, runner.unroller
        self._spaces = runner.actor.parts.spaces
        self._check = StepCheck(self._spaces, None, 1)
        self._finds_masks = runner.actor.parts.config.readings.finds_masks
        self._info, self._warned = InfoTally(), False
        self._observed: Step | None = None  # The latest step, unless it ended its episode.
        self.engaged = False  # Whether `act` was called since the agent's own envs last stepped.

    def _mask_key(self, info: Mapping[str, Any]) -> Any:
        return in_info(info, self._spaces.actions)[0] if self._finds_masks else None

    def _read(self, observation: Any, info: Any, last: bool) -> dict[str, Array]:
        seen, info = {}, as_info(info)
        if info and not self._spaces.masks and (key := self._mask_key(info)):
            raise UsageError(
                f"info has an {key}, and this agent was made without one. Put it in the "
                "observation: observation_space=Dict(state=..., action_mask=MultiBinary(n))."
            )
        try:
            info = self._spaces.standard_info(info, last)
            for check in self._check.fields:
                field = check.field
                seen[field.name] = np.array(check.fit(field.read(observation, info)), field.dtype)[
                    None
                ]
            self._check(Step(seen, (), (), np.array([last]), ()), lambda _: "the simulator")
        except (ValueError, TrainingError) as error:
            raise UsageError(f"The observation cannot be used: {error}") from None
        return seen

    def start(self, observation: Any, info: Mapping[str, Any] | None) -> None:
        """Takes over from the agent's own envs. In a new run, `observation` is the first step."""
        if not self._runner.actor.started:
            first, extras = (
                _step(self._read(observation, info, False), first=True),
                self._runner.extras,
            )
            self._runner.actor.start(extras(first, lambda: [as_info(info)]) if extras else first)
        now = self._unroller.current
        self._observed = None if now.last[0] else now
        self._fresh = self.engaged = self._runner.needs_rejoin = True

    def act(self, observation: Any, info: Mapping[str, Any] | None) -> Any:
        if self._unroller.deciding:
            raise UsageError(
                "act() must be followed by observe(). To drop an episode, call reset()."
            )
        known = self._observed.observation if self._observed else {}
        if MASK in known and not self._mask_key(as_info(info)):  # `observe` got the mask.
            info = {MASK: known[MASK][0]}
        seen = self._read(observation, info, False)
        if any(x.tobytes() != seen[name].tobytes() for name, x in known.items()):
            if not (self._fresh or self._warned):
                self._warned = True
                log.warning(
                    "act() got another observation than observe() did, so a new episode starts. "
                    "End one with truncated=True or reset()."
                )
            self.cut_episode()
        if self._observed is None:  # The row that joins two episodes.
            self._unroller.decide()
            self._arrive(_step(seen, first=True), as_info(info))
        action, self._fresh = self._unroller.decide()[0], False
        self._unroller.pause()
        return self._spaces.actions.for_env(action)

    def observe(
        self, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any
    ) -> None:
        if not (self.engaged and self._unroller.deciding):
            raise UsageError("observe() takes what followed an action. Call act() first.")
        last = bool(terminated or truncated)
        seen = self._read(observation, info, last)
        try:
            reward = as_reward(reward)
        except ValueError as error:
            raise UsageError(f"In observe(), {error}.") from None
        if not abs(reward) < np.finfo(np.float32).max:
            raise UsageError(f"In observe(), the reward is {reward}, and must be finite.")
        self._info.add(info := as_info(info))
        if last:
            self._info.add_ending(info)
        step = _step(seen, reward, last=last, terminal=bool(terminated))
        self._observed = None if last else step
        self._arrive(step, info)

    def _arrive(self, step: Step, info: Mapping[str, Any] | None = None) -> None:
        if self._unroller.relabel:
            self._unroller.infos.add([plain_data(info or {})])
        if extras := self._runner.extras:
            step = extras(step, lambda: [info or {}])
        self._unroller.arrive(step)
        self._unroller.pause()

    @property
    def awaits_result(self) -> bool:
        return self.engaged and self._unroller.deciding

    @property
    def decision_outputs(self) -> list[Array]:
        return self._unroller.outputs

    def cut_episode_if_open(self) -> None:
        if self.awaits_result or self._observed is not None:
            self.cut_episode()

    def replace_action(self, given: Any) -> None:
        """Takes a Discrete action of the user's in place of the one that `act` has just chosen."""
        actions, allowed = (
            self._spaces.actions,
            self._spaces.allowed(self._unroller.current.observation),
        )
        try:
            index = int(actions.flat(given)) - actions.starts[0]
        except (TypeError, ValueError):
            index = -1
        if not 0 <= index < actions.sizes[0] or (allowed is not None and not allowed[0, index]):
            self.cut_episode()
            raise UsageError(
                f"In observe(), the action {given!r:.60} is not in {actions}, or is masked."
            )
        self._unroller.replace_action(np.array([index], np.int64))

    def cut_episode(self) -> None:
        if self.engaged:
            self._unroller.cut_episodes()
            self._observed = None

    def drain_info(self) -> dict[str, float]:
        return {name: total / count for name, (total, count) in self._info.drain().items()}


def _step(
    seen: dict[str, Array],
    reward: float = 0,
    first: bool = False,
    last: bool = False,
    terminal: bool = False,
) -> Step:
    return Step(seen, [float(reward)], [first], [last], [terminal])
