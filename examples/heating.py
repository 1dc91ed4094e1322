"""Heat-pump control of a house: from the rule that runs today to a report and a served policy.

python examples/heating.py [STEPS]

Each hour the controller chooses the pump's electric power. The bill should be low, and the room
between 20 and 24 degrees in all but 2% of the hours.
"""

import functools
import sys

import gymnasium as gym
import numpy as np

import tfagents_lite as tl

ODD_MONTHS, EVEN_MONTHS = (1, 3, 5, 7, 9, 11), (2, 4, 6, 8, 10, 12)
COLDEST, WARMEST, MOST_POWER, WEEK = 20.0, 24.0, 4.0, 168  # In degrees, kW and hours.
CAPACITY, LOSS = 12.0, 0.22  # The house's, in kWh and in kW for each degree.
FIRST_HOURS = 24 * np.cumsum([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
LIMIT = 0.02 * WEEK  # The hours of a week in which the room may be too cold or too hot.


@functools.cache
def year():
    """Returns each hour's price in euros a kWh, outdoor temperature, and free heat in kW."""
    random, hours = np.random.default_rng(0), np.arange(8760 + 48)
    time_of_day, winter = hours % 24, np.cos(2 * np.pi * (hours / 24 - 20) / 365)

    def drift(memory, deviation):
        x = np.zeros(len(hours))
        shocks = random.normal(0, deviation * np.sqrt(1 - memory**2), len(hours))
        for hour in hours[1:]:
            x[hour] = memory * x[hour - 1] + shocks[hour]
        return x

    def peak(at, width):
        return np.exp(-0.5 * ((time_of_day - at) / width) ** 2)

    outdoor = 5 - 7 * winter + 3 * np.cos(2 * np.pi * (time_of_day - 15) / 24) + drift(0.98, 2.5)
    price = 0.17 + 0.03 * winter + 0.12 * peak(8, 1.5) + 0.22 * peak(18, 2) - 0.06 * peak(13, 2)
    price = price * np.exp(drift(0.9, 0.3))
    return price, outdoor, 0.3 + (0.7 - 0.4 * winter) * peak(13, 2.5) + np.abs(drift(0.5, 0.2))


def efficiency(outdoor):
    """Returns the heat that the pump gives for each kW."""
    return min(max(2.9 + 0.07 * outdoor, 1.8), 4.5)


def _box(low, high, size=1):
    return gym.spaces.Box(low, high, (size,), np.float32)


class Heating(gym.Env):
    """An episode is a week in one of `months`. With `levels`, the power has that many settings."""

    observation_space = gym.spaces.Dict(
        indoor=_box(-30, 70), outdoor=_box(-40, 40), forecast=_box(0, 10, 24), hour=_box(-1, 1, 2)
    )

    def __init__(self, months=ODD_MONTHS, levels=0):
        self.months, self.levels = tuple(months), levels
        self.price, self.outdoor, self.free_heat = year()
        self.action_space = gym.spaces.Discrete(levels) if levels else _box(0, MOST_POWER)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        month = self.np_random.choice(self.months)
        start = self.np_random.integers(FIRST_HOURS[month - 1], FIRST_HOURS[month] - WEEK + 1)
        self.hour = self.start = int((options or {}).get("start", start))
        self.indoor = 21.0
        return self._observe(), {}

    def step(self, action):
        power = MOST_POWER * int(action) / (self.levels - 1) if self.levels else float(action[0])
        outdoor, bill = self.outdoor[self.hour], self.price[self.hour] * power
        gained = efficiency(outdoor) * power + self.free_heat[self.hour]
        self.indoor += (gained - LOSS * (self.indoor - outdoor)) / CAPACITY
        self.hour += 1
        uncomfortable = max(COLDEST - self.indoor, self.indoor - WARMEST) > 1e-6
        info = {"cost": float(uncomfortable), "bill_eur": bill}
        return self._observe(), float(-bill), False, self.hour == self.start + WEEK, info

    def _observe(self):
        angle = 2 * np.pi * (self.hour % 24) / 24
        return {
            "indoor": np.float32([self.indoor]),
            "outdoor": np.float32([self.outdoor[self.hour]]),
            "forecast": np.float32(self.price[self.hour : self.hour + 24]),
            "hour": np.float32([np.sin(angle), np.cos(angle)]),
        }


def price_rule(observation):
    """The rule in use: heat to 22 degrees in the cheapest third of the next day, else hold 20.3."""
    indoor, outdoor = float(observation["indoor"][0]), float(observation["outdoor"][0])
    prices = observation["forecast"]
    target = 22.0 if np.count_nonzero(prices < prices[0]) < 8 else 20.3
    heat = CAPACITY * (target - indoor) + LOSS * (indoor - outdoor) - 0.3
    return np.float32([min(max(heat / efficiency(outdoor), 0), MOST_POWER)])


def play_week(policy, env, start):
    """Returns the bill of the week that begins at hour `start`, and its uncomfortable hours."""
    observation, bill, hours = env.reset(options={"start": start})[0], 0.0, 0.0
    for _ in range(WEEK):
        observation, *_, info = env.step(policy(observation))
        bill, hours = bill + info["bill_eur"], hours + info["cost"]
    return bill, hours


def score(policy, levels=0):
    """Returns the euros a week and the share of uncomfortable hours, on 24 held-out weeks."""
    starts = [FIRST_HOURS[month - 1] + WEEK * week for month in EVEN_MONTHS for week in range(4)]
    bill, hours = np.mean([play_week(policy, Heating(levels=levels), x) for x in starts], 0)
    return float(bill), float(hours / WEEK)


def main(steps=20_000):
    run = tl.train(
        "sac", Heating, baseline=price_rule, cost_limit=LIMIT, total_steps=steps,
        eval_env_kwargs={"months": EVEN_MONTHS}, logdir="runs/heating",
    )  # fmt: skip
    print("The report is", tl.report(run))
    learned, rule = score(tl.load_policy(run)), score(price_rule)
    for name, (bill, share) in (("The served policy", learned), ("The rule", rule)):
        print(f"{name} pays {bill:.2f} euros a week, with {share:.1%} of the hours uncomfortable.")
    return learned, rule


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
