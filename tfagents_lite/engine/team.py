"""Several players as one policy and one agent, so that the loop need not know about them."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Decision, Key, Packed, Step, Tensor, Unroll
from tfagents_lite.engine.algorithm import Context
from tfagents_lite.envs.games import SIGNALS, entry
from tfagents_lite.ops import keys


class Seat(NamedTuple):
    """One policy, and the players whose steps make up its batch, one after another."""

    name: str  # Empty for the policy that all share.
    players: list[int]
    context: Context
    policy: Any


class TeamPolicy:
    """Each player's part of the state is its policy's own, followed by its last action."""

    def __init__(self, module: Any, config: Any, context: Context) -> None:
        players = context.spaces.players
        groups = {"": list(range(len(players)))}
        if config.players == "independent":
            groups = {player.name: [i] for i, player in enumerate(players)}
        self.seats = []
        for name, members in groups.items():
            own = context.for_players(name, players[members[0]].spaces, len(members))
            self.seats.append(Seat(name, members, own, module.Policy(config, own)))
        self._widths = [
            seat.policy.state_size + seat.context.spaces.actions.width
            for seat in self.seats
            for _ in seat.players
        ]
        self.state_size = sum(self._widths)

    def view(self, seat: Seat, step: Step, state: Tensor) -> tuple[Step, Tensor]:
        """A seat's steps and states, from the table's [B] or [T, B]."""
        axis, actions = len(step.first.shape) - 1, seat.context.spaces.actions

        def joined(name: str) -> Tensor:
            return tf.concat([step.observation[entry(i, name)] for i in seat.players], axis)

        parts = tf.split(state, self._widths, -1)
        both = tf.concat([parts[i] for i in seat.players], axis)
        state, action = tf.split(both, [seat.policy.state_size, actions.width], -1)
        observation = {field.name: joined(field.name) for field in seat.context.spaces.fields}
        signals = tf.linalg.matrix_transpose(joined(SIGNALS))
        own = Packed(observation, signals).unpacked(actions.from_floats(action))
        # A time limit, or a resumed run, may cut the game short.
        return own._replace(last=own.last | tf.concat([step.last] * len(seat.players), axis)), state

    def decide(self, deciders: list[Any], step: Step, state: Tensor, key: Key | None) -> Decision:
        actions, states, outputs = [], [], {}
        for i, (seat, decide) in enumerate(zip(self.seats, deciders, strict=True)):
            own_key = None if key is None else keys.fork(key, i)
            made = decide(*self.view(seat, step, state), own_key)
            space = seat.context.spaces.actions
            kept = tf.concat([made.state, space.to_floats(made.action)], -1)
            actions += tf.split(space.to_floats(space.to_env(made.action)), len(seat.players))
            states += tf.split(kept, len(seat.players))
            outputs[f"seat_{i}"] = made.outputs
        return Decision(tf.concat(actions, -1), outputs, tf.concat(states, -1))

    def __call__(self, step: Step, state: Tensor, key: Key | None) -> Decision:
        return self.decide([seat.policy for seat in self.seats], step, state, key)._replace(
            outputs={}
        )


class Team:
    def __init__(self, module: Any, config: Any, policy: TeamPolicy) -> None:
        self._policy = policy
        self._agents = [module.Agent(config, seat.context, seat.policy) for seat in policy.seats]

    def act(self, step: Step, state: Tensor, key: Key) -> Decision:
        return self._policy.decide([agent.act for agent in self._agents], step, state, key)

    def learn(self, unroll: Unroll, key: Key) -> None:
        for i, (seat, agent) in enumerate(zip(self._policy.seats, self._agents, strict=True)):
            steps, states = self._policy.view(seat, unroll.steps, unroll.states)
            own = Unroll(steps, unroll.outputs[f"seat_{i}"], states)
            seat.context.learn(own, functools.partial(agent.learn, own, keys.fork(key, i)))
