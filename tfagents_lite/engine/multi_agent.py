"""Wraps several players as one algorithm, so that the loop need not know about them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from tfagents_lite.core.config import MultiAgentConfig
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Decision, Key, Packed, Step, Tensor, Unroll
from tfagents_lite.engine.algorithm import Algorithm
from tfagents_lite.engine.parts import Parts
from tfagents_lite.envs.games import SIGNALS, entry
from tfagents_lite.ops import keys


class PlayerGroup(NamedTuple):
    """One policy, and the players whose steps make up its batch, one after another."""

    name: str  # Empty for a policy that all players share.
    players: list[int]
    agent: Algorithm
    parts: Parts


class MultiAgent(Algorithm):
    """Runs the policies of a multi-player game as one algorithm.

    Each player's slice of the state holds its policy's state, followed by its last action.

    Args:
        new_agent: Returns an algorithm that is attached to the given parts.
    """

    def __init__(self, parts: Parts, new_agent: Callable[[Parts], Algorithm]) -> None:
        self._attach(parts)
        assert isinstance(parts.config, MultiAgentConfig)
        players = parts.spaces.players
        members = {"": list(range(len(players)))}
        if parts.config.players == "independent":
            members = {player.name: [i] for i, player in enumerate(players)}
        self.groups = []
        for name, indices in members.items():
            own = parts.for_players(name, players[indices[0]].spaces, len(indices))
            self.groups.append(PlayerGroup(name, indices, new_agent(own), own))

    def build_policy(self) -> None:
        self._widths = []
        for _, players, agent, _ in self.groups:
            agent.build_policy()
            self._widths += [agent.state_size + agent.spaces.actions.width] * len(players)
        self.state_size = sum(self._widths)

    def build_learner(self) -> None:
        for group in self.groups:
            group.agent.build_learner()

    def view(self, group: PlayerGroup, step: Step, state: Tensor) -> tuple[Step, Tensor]:
        """A group's steps and states, from the whole game's [B] or [T, B]."""
        axis, spaces = len(step.first.shape) - 1, group.agent.spaces

        def joined(name: str) -> Tensor:
            return tf.concat([step.observation[entry(i, name)] for i in group.players], axis)

        parts = tf.split(state, self._widths, -1)
        both = tf.concat([parts[i] for i in group.players], axis)
        state, action = tf.split(both, [group.agent.state_size, spaces.actions.width], -1)
        observation = {field.name: joined(field.name) for field in spaces.fields}
        signals = tf.linalg.matrix_transpose(joined(SIGNALS))
        own = Packed(observation, signals).unpacked(spaces.actions.from_floats(action))
        # A time limit, or a resumed run, may cut the game short.
        return own._replace(
            last=own.last | tf.concat([step.last] * len(group.players), axis)
        ), state

    def _decide(self, deciders: list[Any], step: Step, state: Tensor, key: Key | None) -> Decision:
        actions, states, outputs = [], [], {}
        for i, (group, decide) in enumerate(zip(self.groups, deciders, strict=True)):
            own_key = None if key is None else keys.fold_in(key, i)
            made = decide(*self.view(group, step, state), own_key)
            space = group.agent.spaces.actions
            kept = tf.concat([made.state, space.to_floats(made.action)], -1)
            actions += tf.split(space.to_floats(space.to_env(made.action)), len(group.players))
            states += tf.split(kept, len(group.players))
            outputs[f"group_{i}"] = made.outputs
        return Decision(tf.concat(actions, -1), outputs, tf.concat(states, -1))

    def policy(self, step: Step, state: Tensor, key: Key | None) -> Decision:
        deciders = [group.agent.policy for group in self.groups]
        return self._decide(deciders, step, state, key)._replace(outputs={})

    def explore(self, step: Step, state: Tensor, key: Key) -> Decision:
        return self._decide([group.agent.explore for group in self.groups], step, state, key)

    def learn(self, unroll: Unroll, key: Key) -> None:
        for i, group in enumerate(self.groups):
            steps, states = self.view(group, unroll.steps, unroll.states)
            own = Unroll(steps, unroll.outputs[f"group_{i}"], states)
            learn = functools.partial(group.agent.learn, own, keys.fold_in(key, i))
            group.parts.update_around(own, learn)


def by_player(algorithm: Algorithm) -> dict[str, Algorithm]:
    """Returns the policies to export, by name. A sole policy has an empty name."""
    if isinstance(algorithm, MultiAgent):
        return {group.name: group.agent for group in algorithm.groups}
    return {"": algorithm}
