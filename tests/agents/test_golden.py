"""Each agent's first updates, against recorded numbers: a refactoring must not move them.

After a deliberate change to what an agent computes, `python -m tests.agents.test_golden` records
them again.
"""

import contextlib
import json
from pathlib import Path

import numpy as np
import pytest

from tests.agents.test_contract import ROWS, options
from tests.helpers import resolve
from tfagents_lite.distribute.replicas import Replicas
from tfagents_lite.runners.group import RunnerGroup

GOLDEN = Path(__file__).with_name("golden.json")
# Adam's usual epsilon would blow up the rounding of gradients near 0, which differs between CPUs.
STEADY = dict(eager=True, optimizer_epsilon=1e-3, learning_rate=0.01, total_steps=100, seed=1)
OWN = {
    "a3c": dict(actors=1),
    "unreal": dict(env="lite/Maze-v0", env_kwargs={}, max_episode_steps=4),
}


def first_updates(name):
    """The logged means, and how far each network or weight moved along a fixed direction."""
    given = options(name, "tests.toys:Counter") | STEADY | OWN.get(name, {})
    job, source = resolve(name, **given)
    runners = RunnerGroup(job, Replicas())
    with contextlib.closing(runners), runners.connected(source):
        weights = dict(sorted(runners.parts.store.weights.items()))
        weights = {k: v for k, v in weights.items() if not k.endswith(("/tally", "/gain"))}
        before = {k: v.numpy() for k, v in weights.items()}
        while runners.updates < 4:
            runners.run(1, 10**6, lambda: False)
        found = runners.metrics() | {"steps": runners.steps, "updates": runners.updates}
    for key, variable in weights.items():
        change = np.ravel(variable.numpy() - before[key]).astype(float)
        part = "/".join(key.split("/")[:2])
        found[part] = found.get(part, 0.0) + change @ np.cos(np.arange(change.size))
    return found


@pytest.mark.parametrize("name", ROWS)
def test_the_first_updates_are_the_recorded_ones(name):
    expected = json.loads(GOLDEN.read_text())[name]
    assert first_updates(name) == pytest.approx(expected, rel=1e-3, abs=2e-5)


if __name__ == "__main__":
    rounded = {n: {k: float(f"{x:.6g}") for k, x in first_updates(n).items()} for n in ROWS}
    GOLDEN.write_text(json.dumps(rounded, indent=1, sort_keys=True) + "\n")
