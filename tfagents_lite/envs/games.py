"""PettingZoo's parallel envs, each seen as one Gymnasium env that all its players act in."""

from __future__ import annotations

import dataclasses
import re
from typing import Any

import gymnasium as gym
import numpy as np

from tfagents_lite.core.actions import Actions
from tfagents_lite.core.describing import describe
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.imports import is_a
from tfagents_lite.core.masks import ATTRIBUTES, MASK, WAY_OUT
from tfagents_lite.core.readings import Readings
from tfagents_lite.core.spaces import Field, Player, Spaces, leaves, paths, texts
from tfagents_lite.envs.checks import StepCheck, first_info

SIGNALS = "signals"  # A player's own reward, first, last and terminal.


def takes_turns(env: Any) -> bool:
    return is_a(env, "pettingzoo", "AECEnv")


def is_game(env: Any) -> bool:
    return is_a(env, "pettingzoo", "ParallelEnv") or takes_turns(env)


def borrowed(game: Any) -> Any:
    """Wraps the user's game instance so that `close` leaves it open."""
    from pettingzoo.utils import BaseParallelWrapper, BaseWrapper

    base: Any = BaseWrapper if takes_turns(game) else BaseParallelWrapper
    return type("Borrowed", (base,), {"close": lambda _: None})(game)


def _refuse_large_actions(players: tuple[Player, ...]) -> None:
    """Rejects integer actions above 2**23, since the joint action is one float32 vector."""
    for player in players:
        for leaf in player.spaces.actions.entries.values():
            ends = [*leaf.starts, *(x or 0 for x in leaf.low + leaf.high)]
            if not leaf.dtype.startswith("float") and max(map(abs, ends), default=0) > 2**23:
                raise UsageError(
                    f"{player.name}'s actions are whole numbers above {2**23:,}, which a game for "
                    "several players cannot tell apart. Count them from 0."
                )


class GameAdapter(gym.Env):
    """The base of the envs that wrap a PettingZoo game."""

    def __init__(self, game: Any) -> None:
        if not hasattr(game, "possible_agents"):  # The players are then the agents after a reset.
            game.reset(seed=0)
        self.game, self._names = game, list(getattr(game, "possible_agents", None) or game.agents)
        self.metadata = {"render_modes": [], **getattr(game, "metadata", {})}
        self.render_mode = getattr(game, "render_mode", None)

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()


class ParallelEnvAdapter(GameAdapter):
    """A parallel game as one env. The reward is the players' mean, and an episode ends when no
    player is left.

    The observation has every player's fields and signals. The action concatenates their actions.
    A player who is out of the game stays on its last step, which no loss uses.
    """

    def __init__(self, game: Any, readings: Readings) -> None:
        super().__init__(game)
        infos = first_info(game, "The game")
        self.left_out = sorted({x for p in self._names for x in texts(game.observation_space(p))})
        folders = [re.sub(r"[^\w-]", "_", str(name)) for name in self._names]
        folders = [f"player_{name}" if name.isdecimal() else name for name in folders]
        if len({name.lower() for name in folders}) < len(folders):
            raise UsageError(
                f"The players {self._names} need names that differ in their letters or digits."
            )
        spaces = (
            describe(game.observation_space(p), game.action_space(p), infos.get(p, {}), readings)
            for p in self._names
        )
        self._players = tuple(map(Player, folders, spaces))
        readings.refuse_unknown(x for p in self._names for x in paths(game.observation_space(p)))
        _refuse_large_actions(self._players)
        if any(player.spaces.has_sets for player in self._players):
            raise UsageError("A game in which all move at once cannot have sets or graphs.")
        named = [name for name in ATTRIBUTES if readings.finds_masks and hasattr(game, name)]
        if named and not any(player.spaces.masks for player in self._players):
            raise UsageError(
                f"The game has {named[0]}. Give each player's mask as {MASK} in its observation or "
                f"its info. {WAY_OUT}"
            )
        self._checks = [
            StepCheck(player.spaces, None, 1, readings.finds_masks) for player in self._players
        ]
        fields, boxes = [], {}
        for i, (name, player) in enumerate(zip(self._names, self._players, strict=True)):
            declared = dict(leaves(game.observation_space(name)))
            for field in (*player.spaces.fields, Field(SIGNALS, (), (4,), "float32", "vector")):
                key = entry(i, field.name)
                plain = gym.spaces.Box(-np.inf, np.inf, field.shape)
                boxes[key] = plain if field.name in (MASK, SIGNALS) else declared[field.path]
                kind = "vector" if field.kind == "mask" else field.kind
                fields.append(dataclasses.replace(field, name=key, path=(key,), kind=kind))
        width = sum(player.spaces.actions.width for player in self._players)
        self.observation_space = gym.spaces.Dict(boxes)
        self.action_space = gym.spaces.Box(-np.inf, np.inf, (width,))
        actions = Actions("Box", (width,), "float32", low=(None,) * width, high=(None,) * width)
        self.spaces = Spaces(tuple(fields), actions, players=self._players)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._seen: dict[str, Any] = {
            f.name: np.full(f.shape, np.reshape(f.starts, f.shape) if f.starts else 0, f.dtype)
            for f in self.spaces.fields
        }
        self._playing: set[Any] = set()
        observations, infos = self.game.reset(seed=seed, options=options)
        return self._observe(observations, {}, {}, {}, infos), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        moves, at = {}, 0
        for name, player in zip(self._names, self._players, strict=True):
            actions = player.spaces.actions
            move, at = action[at : at + actions.width], at + actions.width
            if name in self._playing:
                moves[name] = actions.nested(actions.by_entry(move))
        observations, rewards, terminated, truncated, infos = self.game.step(moves)
        seen = self._observe(observations, rewards, terminated, truncated, infos)
        players = zip(self._names, self._players, strict=True)
        paid = {player.name: float(rewards.get(name, 0)) for name, player in players}
        return seen, sum(paid.values()) / len(paid), not self._playing, False, {"reward": paid}

    def _observe(
        self, observations: Any, rewards: Any, terminated: Any, truncated: Any, infos: Any
    ) -> Any:
        before = self._playing
        self._playing = {p for p in self.game.agents if not (terminated.get(p) or truncated.get(p))}
        if strangers := self._playing.difference(self._names):
            raise UsageError(f"{strangers.pop()} has joined. List every player in possible_agents.")
        for i, (name, player) in enumerate(zip(self._names, self._players, strict=True)):
            info = infos.get(name) or {}
            self._checks[i].refuse_late_mask(info)
            if name in observations:
                info = player.spaces.standard_info(info, name not in self._playing)
                for f in player.spaces.fields:
                    self._seen[entry(i, f.name)] = np.array(f.read(observations[name], info))
            was, now = name in before, name in self._playing
            terminal = was and not now and (terminated.get(name) or not truncated.get(name))
            signals = rewards.get(name, 0) if was else 0, now and not was, not now, terminal
            self._seen[entry(i, SIGNALS)] = np.array(signals, np.float32)
        return dict(self._seen)


def entry(player: int, name: str) -> str:
    return f"player_{player}_{name}"
