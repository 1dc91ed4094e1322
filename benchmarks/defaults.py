"""Judges the automatic presets on tasks under anonymous ids, and prints the tables.

    python -m benchmarks.defaults [--only=classic,ppo] [--jobs=2] [--again] [--tables]

A run is given its env, seed and budget, and nothing else. Its figure is that of its last weights,
acting greedily on fresh episodes. Each goes into `results/defaults.jsonl` as it arrives, and is not
repeated. Tune on seeds from 10 up, and never on these.
"""

import json
import logging.handlers
import time
from typing import Any

from benchmarks import suites
from benchmarks.ledger import Ledger
from benchmarks.suites import Run

LEDGER = Ledger("defaults", Run)


def measure(run: Run) -> dict[str, Any]:
    import tfagents_lite as tl
    from tfagents_lite.settings import registry

    tl.configure(threads=1)
    heard = logging.handlers.BufferingHandler(1000)
    heard.setLevel(logging.WARNING)
    logging.getLogger("tfagents_lite").addHandler(heard)
    start, task = time.process_time(), json.loads(run.task)
    name, *switches = run.agent.split(" --")
    options = dict.fromkeys(switches, True) | dict(seed=run.seed, total_steps=run.steps)
    agent = registry.find(name)("benchmarks.anonymous:task", env_kwargs=task, **options)
    history = agent.fit(verbose=0).history
    seconds, pay = round(time.process_time() - start), task.get("pay", 1)
    quiet = {"env_kwargs": task | {"reward_noise": 0}} if "reward_noise" in task else {}
    played = agent.evaluate(episodes=suites.episodes(task["name"]), seed=1000 + run.seed, **quiet)
    return run._asdict() | {
        "return": round(played.mean_return / pay, 2),
        "evaluations": [round(x / pay) for x in history["eval/return"] if x == x],
        "warnings": [record.getMessage() for record in heard.buffer],
        "seconds": seconds,
    }


if __name__ == "__main__":
    LEDGER.fill(suites.runs(), measure, __doc__)
    suites.print_tables(LEDGER.recorded())
