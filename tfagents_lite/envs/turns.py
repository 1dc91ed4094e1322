"""PettingZoo's turn-based games, as one player sees them.

The learner plays one seat, which changes with each game, and an opponent makes all the other moves.
A step goes from one of the learner's turns to the next, and its reward is the sum of the learner's
rewards in between. An agent therefore sees an ordinary single-agent env.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, Protocol

import gymnasium as gym
import numpy as np

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.spaces import TURN, Field, Spaces
from tfagents_lite.core.types import Array, Step
from tfagents_lite.envs.games import GameAdapter
from tfagents_lite.ops.control import expand_like

# The entries of `info[TURN]`. The last is 1, 0 or -1 as the learner is ahead, level or behind.
OWN, MOVER, PAID, OPENING, OUTCOME = range(5)


class TurnAdapter(GameAdapter):
    """A turn-based game as an env in which each step is one move by any player. The observation is
    the next mover's. The reward, termination and truncation are the learner's.

    Args:
        limit: The number of moves by the learner after which a game is truncated.
    """

    def __init__(self, game: Any, limit: int | None) -> None:
        super().__init__(game)
        self.time_limit, self.seats = limit, len(self._names)
        first, *others = self._names
        self.observation_space, self.action_space = own = self._spaces_of(first)
        if unlike := [name for name in others if self._spaces_of(name) != own]:
            raise UsageError(
                f"In self-play one policy takes every seat, and {unlike[0]} has other spaces than "
                f"{first}. Give all the same spaces, padded and masked. If all move once in each "
                "round, name the game's parallel_env instead."
            )

    def has_wrapper_attr(self, name: str) -> bool:
        return hasattr(self.game, name)

    def get_wrapper_attr(self, name: str) -> Any:
        """Looks `name` up on the game, so that an action mask method of the game is found."""
        return getattr(self.game, name)

    def _spaces_of(self, player: Any) -> tuple[gym.Space, gym.Space]:
        return self.game.observation_space(player), self.game.action_space(player)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.game.reset(seed=seed)
        players = list(self.game.agents)
        self._learner = players[(options or {}).get("seat", 0) % len(players)]
        self._totals, self._moves = dict.fromkeys(players, 0.0), 0
        self._shown: dict[Any, float] = {}  # Each player's total at its latest turn.
        observation, _, _, info = self._next_turn()
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._moves += self.game.agent_selection == self._learner
        self.game.step(action)
        rewards = self.game.rewards
        for player, reward in rewards.items():
            self._totals[player] = self._totals.get(player, 0.0) + float(reward)
        paid = float(rewards.get(self._learner, 0))
        observation, terminated, truncated, info = self._next_turn()
        return observation, paid, terminated, truncated, info

    def _next_turn(self) -> tuple[Any, bool, bool, dict[str, Any]]:
        game, learner = self.game, self._learner
        while True:
            terminations, truncations = game.terminations, game.truncations
            terminated, truncated = terminations.get(learner, True), truncations.get(learner, False)
            mover = learner if terminated or truncated else game.agent_selection
            if mover == learner or not (terminations[mover] or truncations[mover]):
                break
            game.step(None)  # Retires a player who is out.
        truncated = truncated or (mover == learner and self._moves == self.time_limit)
        # A terminated game may have no observation, so the previous one is reused.
        if not terminated:
            self._observation = game.observe(mover)
        total = self._totals.setdefault(mover, 0.0)
        others = max((x for player, x in self._totals.items() if player != learner), default=0)
        turn = (
            mover == learner,
            list(self._totals).index(mover) % self.seats,
            total - self._shown.get(mover, total),
            mover not in self._shown,
            np.sign(self._totals[learner] - others),
        )
        self._shown[mover] = total
        info = {**game.infos.get(mover, {}), TURN: np.array(turn, np.float32)}
        return self._observation, bool(terminated), bool(truncated), info


def with_turn(spaces: Spaces) -> Spaces:
    """Returns a `TurnAdapter`'s spaces: a player's spaces plus the `TURN` field."""
    turn = Field(TURN, (), (OUTCOME + 1,), "float32", "vector")
    return dataclasses.replace(spaces, fields=(*spaces.fields, turn))


class Opponent(Protocol):
    state_size: int

    def __call__(
        self, seen: dict[str, Array], reward: Array, state: Array, waiting: Array, seed: Array
    ) -> tuple[Array, Array]:
        """Returns actions in the env's units, and next states. Only `waiting` rows are used."""


class RandomOpponent:
    state_size = 0

    def __init__(self, spaces: Spaces) -> None:
        self._spaces = spaces

    def __call__(
        self, seen: dict[str, Array], reward: Array, state: Array, waiting: Array, seed: Array
    ) -> tuple[Array, Array]:
        generator, allowed = np.random.default_rng(seed), self._spaces.allowed(seen)
        return self._spaces.actions.random(generator, len(waiting), allowed), state


class SeatedGroup:
    """An `EnvGroup` of `TurnAdapter`s, in which the opponent's moves are made between steps.

    Attributes:
        outcomes: [B], whether the learner is ahead, level or behind at the latest step.
    """

    def __init__(self, group: Any, opponent: Opponent, spaces: Spaces, size: int) -> None:
        self._group, self._opponent = group, opponent
        self._states = np.zeros((size, spaces.seats, opponent.state_size), np.float32)
        self._seed = np.zeros(2, np.int32)  # The second entry counts the opponent's calls.
        self.abandon, self.drain_info = group.abandon, group.drain_info
        self.render, self.close = group.render, group.close

    @property
    def cuts(self) -> int:
        return self._group.cuts

    def reset(self, seed: int) -> Step:
        self._seed = np.array([seed, 0], np.int32)
        return self._until_own_turn(self._group.reset(seed))

    def step(self, actions: Array) -> Step:
        return self._until_own_turn(self._group.step(actions))

    def _until_own_turn(self, step: Step) -> Step:
        """Plays the opponent's moves until it is the learner's turn in every unfinished game. If a
        game ends before the learner's first turn, its step is both first and last."""
        while (waiting := (step.observation[TURN][:, OWN] == 0) & ~step.last).any():
            after = self._group.step(self._reply(step, waiting), waiting)
            seen = {
                name: np.where(expand_like(waiting, x), after.observation[name], x)
                for name, x in step.observation.items()
            }
            last, terminal = step.last | after.last, step.terminal | after.terminal
            step = Step(seen, step.reward + after.reward, step.first, last, terminal & ~step.first)
        return self._shown(step)

    def _reply(self, step: Step, waiting: Array) -> Array:
        seen = dict(step.observation)
        turn = seen.pop(TURN)
        games, movers = np.arange(len(turn)), turn[:, MOVER].astype(int)
        state = self._states[games, movers] * (1 - turn[:, OPENING, None])
        self._seed = self._seed + np.array([0, 1], np.int32)
        actions, state = self._opponent(seen, turn[:, PAID].copy(), state, waiting, self._seed)
        self._states[games[waiting], movers[waiting]] = state[waiting]
        return actions

    def _shown(self, step: Step) -> Step:
        self.outcomes = step.observation.pop(TURN)[:, OUTCOME]
        return step

    def get_state(self) -> dict[str, Array]:
        own = {"opponent/state": self._states.copy(), "opponent/seed": self._seed}
        return self._group.get_state() | own

    def replay(self, arrays: Mapping[str, Array]) -> Step | None:
        self._states, self._seed = arrays["opponent/state"].copy(), arrays["opponent/seed"]
        step = self._group.replay(arrays)
        return step and self._shown(step)
