"""Which of five offers to show a visitor: from a CSV file of past visits to a served policy.

python -m examples.offers
"""

import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
from scipy.special import expit

import tfagents_lite as tl

FEATURES = ["age", "spend_eur", "days_away", "mobile"]
COLUMNS = {"observation": FEATURES, "action": "offer", "reward": "margin"}
# Euros from a sale with no offer, 10% off, 25% off, free shipping and a bundle.
MARGINS = np.array([40.0, 34.0, 26.0, 33.0, 55.0])
RANDOM_SHARE = 0.3  # Of the visits in the logs, those that got an offer at random.


def visitors(count, random):
    age, spend = random.uniform(18, 75, count), random.lognormal(5, 0.8, count)
    away, mobile = random.exponential(40, count), random.random(count) < 0.6
    return np.array([age, spend, away, mobile], np.float32).T


def chances_of_a_sale(rows):
    """The truth, which no policy is shown: [visitors, offers]."""
    age, spend = (rows[:, 0] - 45) / 16, (np.log(rows[:, 1]) - 5) / 0.8
    away, mobile = rows[:, 2].clip(max=150) / 40 - 1, rows[:, 3]
    lifts = [0 * age, 0.3 - 0.5 * age, 0.5 + 0.8 * away - 0.3 * spend]
    lifts += [0.8 * mobile + 0.4 * age - 0.2, 0.8 * spend - 0.7]
    return expit(np.array(lifts) + 0.3 * spend - 0.2 * away - 2.5).T


def logging_chances(rows):
    """Today's rule: 25% off for those long away, nothing for big spenders, and else 10% off."""
    rule = np.select([rows[:, 2] > 60, rows[:, 1] > 300], [2, 0], 1)
    return RANDOM_SHARE / 5 + (1 - RANDOM_SHARE) * np.eye(5)[rule]


def logs(count=50_000, seed=0):
    random = np.random.default_rng(seed)
    rows, each = visitors(count, random), np.arange(count)
    chances = logging_chances(rows)
    offer = (chances.cumsum(1) < random.random((count, 1))).sum(1).clip(max=4)
    margin = MARGINS[offer] * (random.random(count) < chances_of_a_sale(rows)[each, offer])
    frame = pd.DataFrame(rows, columns=FEATURES)
    return frame.assign(offer=offer, propensity=chances[each, offer], margin=margin)


def true_gain(policy=None):
    """Euros a visit over the logging policy, for a function of a batch, or else for the oracle."""
    rows = visitors(200_000, np.random.default_rng(999))
    values = chances_of_a_sale(rows) * MARGINS
    offers = policy(rows) if policy else values.argmax(1)
    return float(((np.eye(5)[offers] - logging_chances(rows)) * values).sum(1).mean())


class Offers(gym.Env):
    """The same shop online. Each episode is one visit."""

    observation_space, action_space = gym.spaces.Box(0, np.inf, (4,)), gym.spaces.Discrete(5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.visitor = visitors(1, self.np_random)
        return self.visitor[0], {}

    def step(self, offer):
        sold = self.np_random.random() < chances_of_a_sale(self.visitor)[0, offer]
        return self.visitor[0], float(MARGINS[offer] * sold), True, False, {}


def main():
    with tempfile.TemporaryDirectory() as folder:
        logs().to_csv(visits := Path(folder, "visits.csv"), index=False)
        run = tl.train("bandit", dataset=visits, columns=COLUMNS, logdir=Path(folder, "run"))
        print(estimate := tl.evaluate(run))
        gain = true_gain(tl.load_policy(run))
    print(f"The true gain is {gain:.2f} euros a visit, and the oracle's {true_gain():.2f}.")
    return estimate, gain


if __name__ == "__main__":
    main()
