"""Small envs whose observations are sets and graphs, and whose actions have dependent parts."""

import numpy as np
from gymnasium import spaces

from tests.toys import Toy

ROW = spaces.Box(-np.inf, np.inf, (2,), np.float32)
FORMS = ("padded", "masked in info", "stacked", "tuple", "graph")


class Largest(Toy):
    """Pays 1 for the row with the largest first number, in each of the forms that a set can take.

    Padded rows lie among the real ones, and hold large numbers that must not matter.
    """

    def __init__(self, form="padded", slots=5, most=None):
        self.form, self.slots, self.most = form, slots, most or slots
        self.action_space = spaces.Discrete(slots)
        padded = spaces.Box(-np.inf, np.inf, (slots, 2), np.float32)
        kinds = spaces.Dict(size=ROW, kind=spaces.Discrete(3, start=1))
        jobs = {
            "stacked": spaces.Sequence(ROW, stack=True),
            "tuple": spaces.Sequence(kinds),
            "graph": spaces.Graph(ROW, spaces.Discrete(2)),
        }.get(form, padded)
        mask = {"action_mask": spaces.MultiBinary(slots)} if form == "padded" else {}
        self.observation_space = spaces.Dict(jobs=jobs, clock=spaces.Box(0, 99, (1,)), **mask)

    def observe(self):
        random = self.np_random
        count = random.integers(1, self.most + 1)
        rows, self.places = random.normal(size=(count, 2)).astype("f"), np.arange(count)
        seen = {"clock": np.float32([self.t]), "jobs": rows}
        if self.form == "tuple":
            seen["jobs"] = tuple({"size": row, "kind": 2} for row in rows)
        elif self.form == "graph":
            links = random.integers(count, size=(count - 1, 2))
            seen["jobs"] = spaces.GraphInstance(rows, random.integers(2, size=count - 1), links)
        elif self.form != "stacked":
            self.places = random.permutation(self.most)[:count]
            seen["jobs"] = np.full((self.slots, 2), 1e6, np.float32)
            seen["jobs"][self.places] = rows
        self.best = self.places[rows[:, 0].argmax()]
        self.mask = np.isin(np.arange(self.slots), self.places).astype(np.int8)
        return seen | ({"action_mask": self.mask} if self.form == "padded" else {})

    def pay(self, action):
        assert action in self.places
        return float(action == self.best)

    def info(self):
        return {"action_mask": self.mask} if self.form == "masked in info" else {}


class Pairs(Toy):
    """A job and then a machine. Job 1 has no machine, and only job 2 on machine 0 pays."""

    ABLE = np.array([[0, 1], [0, 0], [1, 1]], np.int8)

    def __init__(self, form="table"):
        self.form, self.action_space = form, spaces.MultiDiscrete([3, 2])
        if form == "dict":
            parts = dict(job=spaces.Discrete(3), machine=spaces.Discrete(2))
            self.action_space = spaces.Dict(parts | {"speed": spaces.Box(0, 4, (1,))})

    def info(self):
        jobs = np.ones(3, np.int8)
        masks = {"tuple": (jobs, self.ABLE), "dict": {"job": jobs, "machine": self.ABLE}}
        return {"action_mask": masks.get(self.form, self.ABLE)}

    def pay(self, action):
        job, machine = (action["job"], action["machine"]) if self.form == "dict" else action
        assert self.ABLE[job, machine]
        return float((job, machine) == (2, 0))


class Obstacle(Toy):
    """Moves up from (0, 0) and steers sideways. A wall stands in the middle, halfway up."""

    observation_space, action_space = spaces.Box(-9, 9, (2,)), spaces.Box(-1, 1, (1,))
    limit = 8

    def observe(self):
        self.x = self.x if self.t else 0.0
        return np.float32([self.x, self.t])

    def pay(self, action):
        self.x += float(action[0])
        return float(self.t == 7)

    def ended(self):
        return self.t == 1 and abs(self.x) < 0.5


class EitherSide:
    """Passes the obstacle on the left in one episode, and on the right in the next."""

    def __init__(self):
        self.side, self.noise = 1, np.random.default_rng(0)

    def reset(self):
        self.side = -self.side

    def __call__(self, observation):
        return np.float32(
            [np.clip(0.8 * self.side - observation[0] + self.noise.normal(0, 0.05), -1, 1)]
        )
