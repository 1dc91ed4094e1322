"""One machine, and jobs that arrive at random: learn which waiting job to run next.

python examples/dispatch.py

The policy trains on days of 20 jobs, and is then compared with textbook rules on days of 100.
"""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import tfagents_lite as tl

MEAN_WORK, LOAD = 32.5, 1.3  # Minutes for a job, and how much more work arrives than can be done.


class Dispatch(gym.Env):
    """A job's row is its minutes of work, its euros per minute late, and its minutes left.

    The waiting jobs are a Sequence or, with `slots`, that many padded rows and an action mask.
    """

    def __init__(self, jobs=20, slots=None):
        self.jobs, self.slots = jobs, slots
        self.action_space = spaces.Discrete(slots or jobs)
        self.observation_space = spaces.Sequence(spaces.Box(-np.inf, np.inf, (3,)), stack=True)
        if slots:
            rows = spaces.Box(-np.inf, np.inf, (slots, 3))
            self.observation_space = spaces.Dict(jobs=rows, action_mask=spaces.MultiBinary(slots))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        random, count = self.np_random, self.jobs
        self.work, self.penalty = random.uniform(5, 60, count), random.integers(1, 11, count)
        gaps = random.exponential(MEAN_WORK / LOAD, count)
        gaps[: count // 4] = 0  # A quarter of the jobs wait at the start of the day.
        self.arrival = gaps.cumsum()
        self.due = self.arrival + self.work + random.uniform(0, 300, count)
        self.unfinished, self.now = np.ones(count, bool), 0.0
        return self.observation(), {}

    def step(self, action):
        job, start = self.waiting[action], self.now
        self.now += self.work[job]
        minutes_late = (self.now - np.maximum(self.due, start)).clip(0)
        euros = float((self.penalty * minutes_late)[self.unfinished].sum())
        info = {"late": float(self.now > self.due[job]), "queue": len(self.waiting)}
        self.unfinished[job] = False
        if going := self.unfinished.any():
            self.now = max(self.now, self.arrival[self.unfinished].min())
        return self.observation(), -euros, not going, False, info

    def observation(self):
        self.waiting = np.flatnonzero(self.unfinished & (self.arrival <= self.now))[: self.slots]
        rows = np.array([self.work, self.penalty, self.due - self.now], np.float32).T[self.waiting]
        if not self.slots:
            return rows
        jobs, mask = np.zeros((self.slots, 3), np.float32), np.zeros(self.slots, np.int8)
        jobs[: len(rows)], mask[: max(len(rows), 1)] = rows, 1
        return {"jobs": jobs, "action_mask": mask}


def shortest_first(jobs):
    return int(jobs[:, 0].argmin())


def apparent_tardiness_cost(jobs):
    """The textbook rule for this problem (Vepsalainen and Morton 1987)."""
    work, penalty, time_left = jobs.T
    urgency = np.exp(-(time_left - work).clip(0) / (2 * work.mean()))
    return int((penalty / work * urgency).argmax())


def score(policy, days=50, first_seed=10_000, **env_kwargs):
    """Returns the mean euros of lateness for a job, on fixed days."""
    env, euros = Dispatch(**env_kwargs), 0.0
    for day in range(days):
        observation, over = env.reset(seed=first_seed + day)[0], False
        while not over:
            observation, reward, over, _, _ = env.step(policy(observation))
            euros -= reward
    return euros / days / env.jobs


def main(steps=1_000_000):
    agent = tl.agents.PPO(Dispatch, choose="observation")
    agent.fit(steps)
    policies = {
        "shortest first": shortest_first,
        "the textbook rule": apparent_tardiness_cost,
        "PPO": agent.predict,
    }
    euros = {name: [score(x, jobs=jobs) for jobs in (20, 100)] for name, x in policies.items()}
    for name, (few, many) in euros.items():
        print(f"With {name}, a job costs {few:,.0f} euros among 20, and {many:,.0f} among 100.")
    return euros


if __name__ == "__main__":
    main()
