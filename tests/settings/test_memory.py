"""Huge values are refused by name, before they can take time or memory."""

import json

from tests.helpers import run_script
from tfagents_lite.core.options import offered
from tfagents_lite.settings import registry

# These only count steps or name a seed, and may be as large as they like.
UNLIMITED = [
    "seed",
    "total_steps",
    "eval_every",
    "checkpoint_every",
    "log_every",
    "eval_max_steps",
    "max_episode_steps",
    "warmup_steps",
    "target_period",
    "pool_every",
]
SCRIPT = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (8 * 2**30,) * 2)
import tfagents_lite as tl
from tfagents_lite.settings.resolving import resolve_run
for agent, options in json.load(sys.stdin):
    try:
        resolve_run(agent, options)
        print("accepted", agent, options)
    except tl.UsageError as error:
        if f"--{next(iter(options))}" not in str(error):
            print(error)
"""


def test_every_size_is_refused_under_a_cap_on_memory_and_time(tmp_path):
    cases = [
        (agent, {field.name: 1e12} | ({"env": "CartPole-v1"} if agent in ("mpc", "bandit") else {}))
        for agent in registry.names()
        for field in offered(registry.find(agent).Config)
        if "int" in str(field.type)
        and field.name
        not in (*UNLIMITED, "image_size", "replay_capacity")  # Replay refuses that itself.
    ]
    assert len(cases) > 100
    cases += [
        ("ppo", {"hidden_sizes": "100000,100000"}),
        ("ppo", {"hidden_sizes": "30000,30000"}),  # The machine may have room, and the cap has not.
        ("ppo", {"lstm_size": 30_000, "recurrent": True}),
        ("dqn", {"batch_size": 10**9}),
        ("c51", {"batch_size": 4096, "atoms": 4096}),
        ("a2c", {"num_workers": 1000, "strategy": "multi_worker"}),
    ]
    done = run_script(SCRIPT, tmp_path, input=json.dumps(cases))
    assert (done.stdout, done.returncode) == ("", 0), done.stderr
