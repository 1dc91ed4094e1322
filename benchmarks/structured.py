"""Tasks with a known optimum, on graphs and with actions of several parts."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from scipy.sparse.csgraph import dijkstra


class Route(gym.Env):
    """Drive to a goal through a new road network in each episode. The action is the next town.

    The roads are a ring and as many random chords, and each takes 1 to 10 minutes. A town's row
    says only whether the car is there and whether it is the goal, so a policy must read the graph.
    """

    def __init__(self, towns: int = 10) -> None:
        self.towns, self.action_space = towns, spaces.Discrete(towns)
        self.observation_space = spaces.Graph(spaces.Box(0, 1, (2,)), spaces.Box(1, 10, (1,)))

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        random, count = self.np_random, self.towns
        ring = random.permutation(count)
        pairs = np.vstack([np.c_[ring, np.roll(ring, 1)], random.integers(count, size=(count, 2))])
        self.links = np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]]), axis=0)
        self.lengths = random.uniform(1, 10, (len(self.links), 1)).astype(np.float32)
        self.minutes = np.zeros((count, count))
        self.minutes[*self.links.T] = self.lengths[:, 0]
        self.minutes += self.minutes.T
        (self.here, self.goal), self.moves = random.choice(count, 2, replace=False), 0
        return self._observe()

    def step(self, action: Any) -> Any:
        minutes, self.here, self.moves = self.minutes[self.here, action], action, self.moves + 1
        observation, info = self._observe()
        return observation, -minutes, self.here == self.goal, self.moves == 2 * self.towns, info

    def _observe(self) -> Any:
        nodes = np.zeros((self.towns, 2), np.float32)
        nodes[self.here, 0] = nodes[self.goal, 1] = 1
        graph = spaces.GraphInstance(nodes, self.lengths, self.links)
        return graph, {"action_mask": self.minutes[self.here] > 0}

    def best_action(self, by_minutes: bool = True) -> int:
        """The next town on the quickest path, or else on a path with the fewest roads."""
        towards = dijkstra(
            self.minutes, indices=self.goal, return_predecessors=True, unweighted=not by_minutes
        )
        return int(towards[1][self.here])


class Assign(gym.Env):
    """Choose one of six jobs, and then one of the four machines that can do it.

    A job pays its value times the machine's speed. Values, speeds and abilities are drawn afresh at
    each of ten steps, so the most valuable job is often not the best one.
    """

    JOBS, MACHINES = 6, 4
    action_space = spaces.MultiDiscrete([JOBS, MACHINES])
    observation_space = spaces.Dict(
        value=spaces.Box(0, 10, (JOBS,)),
        speed=spaces.Box(0, 1, (MACHINES,)),
        action_mask=spaces.MultiBinary([JOBS, MACHINES]),
    )

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.moves = 0
        return self._draw(), {}

    def step(self, action: Any) -> Any:
        pay = self.pay[*action]
        assert pay >= 0, "That machine cannot do that job."
        self.moves += 1
        return self._draw(), float(pay), False, self.moves == 10, {}

    def _draw(self) -> Any:
        random = self.np_random
        value, speed = 10 * random.random(self.JOBS, "f"), random.random(self.MACHINES, "f")
        able = random.random((self.JOBS, self.MACHINES)) < 0.4
        able[random.integers(self.JOBS), random.integers(self.MACHINES)] = True
        self.pay = np.where(able, np.outer(value, speed), -1)
        return {"value": value, "speed": speed, "action_mask": able.astype(np.int8)}

    def best_action(self) -> Any:
        return np.array(np.unravel_index(self.pay.argmax(), self.pay.shape))


class Recipes(gym.Env):
    """Set five dials of ten positions each, for a new product at each of 20 steps.

    Each of 12 products has a recipe, which the policy is not shown. A step pays only the number of
    dials that are right, so 1 of the 100,000 actions earns the best return.
    """

    RECIPES = np.random.default_rng(0).integers(10, size=(12, 5))
    observation_space, action_space = spaces.Discrete(12), spaces.MultiDiscrete([10] * 5)

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.product, self.moves = self.np_random.integers(12), 0
        return self.product, {}

    def step(self, action: Any) -> Any:
        right = float((action == self.best_action()).sum())
        self.product, self.moves = self.np_random.integers(12), self.moves + 1
        return self.product, right, False, self.moves == 20, {}

    def best_action(self) -> Any:
        return self.RECIPES[self.product]


class Restock(gym.Env):
    """Order 0 to 9 units of each of five products, for 20 days. That is 100,000 actions.

    Tomorrow's demand is known. A sale earns 1, and a unit that is left over costs 0.5 for the night
    and is there tomorrow, so the best order fills the stock up to the demand.
    """

    action_space = spaces.MultiDiscrete([10] * 5)
    observation_space = spaces.Box(0, 20, (2, 5))

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.stock, self.day = np.zeros(5), 0
        return self._next_day(), {}

    def step(self, action: Any) -> Any:
        sold = np.minimum(self.stock + action, self.demand)
        self.stock, self.day = np.minimum(self.stock + action - sold, 20), self.day + 1
        reward = float(sold.sum() - 0.5 * self.stock.sum())
        return self._next_day(), reward, False, self.day == 20, {}

    def _next_day(self) -> Any:
        self.demand = self.np_random.integers(10, size=5)
        return np.array([self.stock, self.demand], np.float32)

    def best_action(self) -> Any:
        return (self.demand - self.stock).clip(0).astype(int)


def mean_return(
    env: Any, policy: Any = None, episodes: int = 300, first_seed: int = 10_000
) -> float:
    """Plays fixed episodes with `policy(observation, info=info)`, or else with the best actions."""
    total = 0.0
    for seed in range(first_seed, first_seed + episodes):
        (observation, info), over = env.reset(seed=seed), False
        while not over:
            action = policy(observation, info=info) if policy else env.best_action()
            observation, reward, terminated, truncated, info = env.step(action)
            total, over = total + reward, terminated or truncated
    return total / episodes
