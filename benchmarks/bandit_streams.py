"""Streams of one-step decisions with known rewards, and the peers that play them.

The peers and the data sets need `pip install mabwiser vowpalwabbit river`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from examples import offers

PEERS = (
    "mabwiser LinUCB", "mabwiser LinTS", "mabwiser LinGreedy", "mabwiser UCB1",
    "vw --epsilon 0.05", "vw --squarecb", "vw --regcb", "vw --bag 5", "vw --cover 3",
)  # fmt: skip


class Stream(NamedTuple):
    contexts: np.ndarray  # [rounds, features]
    rewards: np.ndarray  # [rounds, arms], what each arm would pay.
    means: np.ndarray  # [rounds, arms]

    def regret(self, arms: Any) -> float:
        return float((self.means.max(1) - self.means[np.arange(len(arms)), arms]).sum())


def _labelled(name: str) -> tuple[Any, Any]:
    from river import datasets as river
    from sklearn import datasets

    if hasattr(datasets, f"load_{name}"):
        return getattr(datasets, f"load_{name}")(return_X_y=True)
    rows, labels = zip(*getattr(river, name)(), strict=True)
    return np.array([list(row.values()) for row in rows]), np.unique(labels, return_inverse=True)[1]


def stream(name: str, seed: int) -> Stream:
    """Returns 20,000 visits to the shop, or one pass over a data set whose right label pays 1."""
    random = np.random.default_rng(seed)
    if name == "offers":
        chances = offers.chances_of_a_sale(rows := offers.visitors(20_000, random))
        sold = random.random((len(rows), 1)) < chances
        return Stream(rows, sold * offers.MARGINS, chances * offers.MARGINS)
    rows, labels = _labelled(name)
    order = random.permutation(len(rows))
    pay = np.eye(labels.max() + 1)[labels[order]]
    return Stream(rows[order].astype(np.float32), pay, pay)


def _mabwiser(policy: str, arms: int, seed: int) -> tuple[Callable, Callable]:
    from mabwiser.mab import MAB, LearningPolicy

    model, seen = MAB(list(range(arms)), getattr(LearningPolicy, policy)(), seed=seed), [0]

    def contexts(x: Any) -> dict[str, Any]:
        return {"contexts": x[None].astype(float)} if policy.startswith("Lin") else {}

    def act(x: Any) -> tuple[int, float]:  # It must be fitted first, so each arm is tried once.
        return (seen[0] if seen[0] < arms else model.predict(**contexts(x))), 1.0

    def learn(x: Any, arm: int, reward: float, chance: float) -> None:
        model.partial_fit([arm], [reward], **contexts(x))
        seen[0] += 1

    return act, learn


def _vw(flags: str, arms: int, seed: int) -> tuple[Callable, Callable]:
    from vowpalwabbit import Workspace

    model = Workspace(f"--cb_explore_adf -q sa --quiet --random_seed {seed} {flags}")
    random = np.random.default_rng(seed)

    def lines(x: Any, taken: int = -1, label: str = "") -> list[str]:
        shared = "shared |s " + " ".join(f"f{i}:{value}" for i, value in enumerate(x))
        return [shared, *(f"{label if arm == taken else ''} |a arm{arm}" for arm in range(arms))]

    def act(x: Any) -> tuple[int, float]:
        chances = np.array(model.predict(lines(x)))
        arm = int(random.choice(arms, p=chances / chances.sum()))
        return arm, chances[arm]

    def learn(x: Any, arm: int, reward: float, chance: float) -> None:
        model.learn(lines(x, arm, f"0:{-reward}:{chance}"))

    return act, learn


def peers_regret(peer: str, rounds: Stream, seed: int) -> float:
    library, _, setting = peer.partition(" ")
    act, learn = (_vw if library == "vw" else _mabwiser)(setting, rounds.rewards.shape[1], seed)
    taken = []
    for x, rewards in zip(rounds.contexts, rounds.rewards, strict=True):
        arm, chance = act(x)
        learn(x, arm, float(rewards[arm]), chance)
        taken.append(arm)
    return rounds.regret(taken)
