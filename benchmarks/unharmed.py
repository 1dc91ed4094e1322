"""Checks that `--curiosity=auto` leaves the classic, MinAtar and MuJoCo runs of PPO and DQN alone.

    python -m benchmarks.unharmed [--only=seed0] [--jobs=2]

Each run of `benchmarks.defaults` trains until its rewards have been judged, beside a twin with
--curiosity=0. The verdict is given only once. So if no bonus has started and the twins' variables
are equal, they stay equal, and the run has the score that it would have without the option.
"""

import json
from typing import Any

import numpy as np

import tfagents_lite as tl
from benchmarks import suites
from benchmarks.ledger import Ledger
from benchmarks.suites import Run
from tfagents_lite.settings import registry


def measure(run: Run) -> dict[str, Any]:
    tl.configure(threads=1)
    given = dict(env_kwargs=json.loads(run.task), seed=run.seed, total_steps=run.steps)
    plain, twin = (
        registry.find(run.agent)("benchmarks.anonymous:task", eval_episodes=0, **given, **more)
        for more in ({}, {"curiosity": 0})
    )
    starter = plain._trainer.runners.curiosity
    steps = starter.due + 2_000
    for agent in (plain, twin):
        agent.fit(steps, verbose=0)
    ours, theirs = (agent._trainer.runners.get_state().tensors for agent in (plain, twin))
    equal = all(np.array_equal(ours[name], x) for name, x in theirs.items())
    judged = starter.due is None
    return run._asdict() | {"figures": {"unharmed": judged and equal and not starter.started}}


if __name__ == "__main__":
    kinds = "classic", "minatar", "mujoco"
    runs = [run for run in suites.runs() if run.suite in kinds and run.agent in ("ppo", "dqn")]
    (ledger := Ledger("unharmed", Run)).fill(runs, measure, __doc__)
    ledger.print_figures()
