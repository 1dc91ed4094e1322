"""An inventory problem in dollars: PPO with a Keras model of our own, against a heuristic.

python examples/inventory.py [STEPS]
"""

import sys

import gymnasium as gym
import keras
import numpy as np

import tfagents_lite as tl

PRICE, COST, HOLDING, DELIVERY = (
    50.0,
    30.0,
    1.0,
    200.0,
)  # Dollars: a unit, a unit, a unit-day, an order.
DEMAND = (12, 14, 16, 20, 34, 44, 28)  # Mean units, by weekday.
CASE, SHELF = 20, 200  # Units.


class Shop(gym.Env):
    """Each morning, order up to six cases. They arrive the next morning. An episode is 8 weeks."""

    observation_space = gym.spaces.Dict(
        stock=gym.spaces.Box(0, SHELF, (1,), np.float32), weekday=gym.spaces.Discrete(7)
    )
    action_space = gym.spaces.Discrete(7)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.stock = 0, 40
        return self._observe(), {}

    def step(self, cases):
        demand = self.np_random.poisson(DEMAND[self.day % 7])
        sold, ordered = min(demand, self.stock), CASE * cases
        profit = PRICE * sold - COST * ordered - DELIVERY * (cases > 0) - HOLDING * self.stock
        self.day, self.stock = self.day + 1, min(self.stock - sold + ordered, SHELF)
        return self._observe(), profit, False, self.day == 56, {"lost_sales": demand - sold}

    def _observe(self):
        return {"stock": np.float32([self.stock]), "weekday": self.day % 7}


def order_up_to(level, below):
    """The usual heuristic: once stock falls below one number, order up to another."""

    def policy(observation):
        stock = observation["stock"][0]
        return min(round((level - stock) / CASE), 6) if stock < below else 0

    return policy


def best_heuristic():
    """Tuned on other episodes than those that it is compared on."""
    policies = [
        order_up_to(level, below) for below in (40, 50, 60, 70) for level in range(80, 160, 10)
    ]
    return max(policies, key=lambda p: tl.evaluate(p, Shop(), episodes=20, seed=1).mean_return)


def make_model():
    """Inputs are named after the observation's entries. It gives features; PPO adds the heads."""
    stock, weekday = keras.Input((1,), name="stock"), keras.Input((7,), name="weekday")  # One-hot.
    x = keras.layers.Concatenate()([stock, weekday])
    for _ in range(2):
        x = keras.layers.Dense(64, "tanh", kernel_regularizer=keras.regularizers.L2(1e-5))(x)
    return keras.Model([stock, weekday], x)


def main(steps=200_000):
    rate = keras.optimizers.schedules.CosineDecay(1e-3, steps // 32)  # It counts updates.
    agent = tl.agents.PPO(
        Shop(), network=make_model(), optimizer=keras.optimizers.AdamW(rate), gamma=0.9
    )
    agent.fit(steps, eval_env=Shop(), callbacks=[keras.callbacks.CSVLogger("inventory.csv")])
    learned, heuristic = agent.evaluate(), tl.evaluate(best_heuristic(), Shop())
    print(f"PPO:         {learned}\nOrder up to: {heuristic}")
    print(
        "Order",
        agent.predict({"stock": [30], "weekday": 3}),
        "cases on a Thursday with 30 in stock.",
    )
    print("The SavedModel is", agent.export("serving"))
    return learned, heuristic


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
