"""Small PettingZoo games with known answers."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class Levers(ParallelEnv):
    """Each player sees a number of its own, and both are paid only if both pull their lever of that
    number. Alone, a player earns nothing; by chance they earn a ninth of the 4 that they could."""

    metadata = {"name": "levers"}  # noqa: RUF012
    possible_agents = ("left", "right")

    def __init__(self, unlike=False, leaves_at=None):
        self._unlike, self._leaves_at = unlike, leaves_at

    def observation_space(self, agent):
        return spaces.Discrete(3)

    def action_space(self, agent):
        return spaces.Discrete(3, start=5 * (self._unlike and agent == "right"))

    def reset(self, seed=None, options=None):
        self._random, self._t, self.agents = np.random.default_rng(seed), 0, [*self.possible_agents]
        return self._show(), {agent: {} for agent in self.agents}

    def _show(self):
        self._cues = {agent: self._random.integers(3) for agent in self.agents}
        return self._cues

    def step(self, actions):
        assert list(actions) == self.agents
        assert all(self.action_space(agent).contains(move) for agent, move in actions.items())
        paid = all(actions[p] - self.action_space(p).start == self._cues[p] for p in self.agents)
        self._t += 1
        left = {p: p == "right" and self._t == self._leaves_at for p in self.agents}
        seen, cut = self._show(), dict.fromkeys(self.agents, self._t == 4)
        self.agents = [p for p in self.agents if not (left[p] or cut[p])]
        return seen, dict.fromkeys(seen, float(paid)), left, cut, {p: {} for p in seen}


class Nim(AECEnv):
    """Players take one or two sticks in turn. Who takes the last gains 1, and the others lose 1.
    Each stick also costs its taker `price`. It has no `possible_agents`."""

    metadata = {"name": "nim"}  # noqa: RUF012

    def __init__(self, sticks=4, players=2, price=0.0):
        self._sticks, self._players, self._price = sticks, players, price

    def observation_space(self, agent):
        return spaces.Discrete(self._sticks + 1)

    def action_space(self, agent):
        return spaces.Discrete(2, start=1)

    def reset(self, seed=None, options=None):
        self.agents, self._left = list("abc"[: self._players]), self._sticks
        self.terminations, self.truncations = ({p: False for p in self.agents} for _ in range(2))
        self.agent_selection = "a"

    @property
    def infos(self):
        return {p: {"action_mask": np.int8([1, self._left > 1])} for p in self.agents}

    def observe(self, agent):
        return self._left

    def step(self, action):
        assert 1 <= action <= self._left
        self._left, mover = self._left - action, self.agent_selection
        self.rewards = dict.fromkeys(self.agents, 0 if self._left else -1)
        self.rewards[mover] = (not self._left) - self._price * action
        self.terminations = dict.fromkeys(self.agents, not self._left)
        self.agent_selection = self.agents[(self.agents.index(mover) + 1) % self._players]


class Drawn(Nim):
    """It starts with any number of sticks."""

    def reset(self, seed=None, options=None):
        super().reset()
        self._left = int(np.random.default_rng(seed).integers(3, self._sticks + 1))
