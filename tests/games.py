"""Small PettingZoo games with known answers."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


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
