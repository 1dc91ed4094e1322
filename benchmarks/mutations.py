"""Puts one fault at a time into a copy of HEAD, and checks that the quick tests notice.

python -m benchmarks.mutations [--jobs=2]
"""

import argparse
import concurrent.futures
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.commits import unpack

# Fault: file, text, what replaces it
FAULTS = {
    "Huber's loss loses its half": (
        "losses/value.py",
        "0.5 * tf.square(inner)",
        "tf.square(inner)",
    ),
    "PPO takes the larger objective": (
        "losses/policy.py",
        "-tf.minimum(ratio",
        "-tf.maximum(ratio",
    ),
    "The gradient reaches a squared error's target": (
        "losses/value.py",
        "tf.square(prediction - tf.stop_gradient(target))",
        "tf.square(prediction - target)",
    ),
    "Returns run on into the next episode": (
        "losses/returns.py",
        "tf.where(last, 0.0, discount * trace)",
        "discount * trace",
    ),
    "A time limit is terminal": (
        "networks/rewards.py",
        "terminal[1:], 0.0, self._config.gamma)\n",
        "last[1:], 0.0, self._config.gamma)\n",
    ),
    "Double DQN chooses by the target network": (
        "agents/dqn.py",
        "if self.config.double:",
        "if False:",
    ),
    "TD3 bootstraps from the larger Q": (
        "agents/ddpg.py",
        "tf.reduce_min(q, 0)",
        "tf.reduce_max(q, 0)",
    ),
    "SAC's target adds the log density": (
        "agents/sac.py",
        "smaller_q - tf.exp",
        "smaller_q + tf.exp",
    ),
    "A soft target moves by 1 - rate": (
        "networks/targets.py",
        "old + rate *",
        "old + (1 - rate) *",
    ),
    "Adam's means are not saved": ("optimizers/rules.py", "enumerate(self._means)", "[]"),
    "The random key is not saved": ("runners/actor_learner.py", 'add("key", ', "tf.Variable("),
    "Priorities are not saved": ("replay/prioritized.py", "replay.variables |=", "_ ="),
    "Running episodes are not played again": (
        "runners/envs.py",
        "self._arrays = dict(arrays)",
        "pass",
    ),
}
# The tests of `make test`, with the quickest first.
ORDER = ["tests/losses", "tests/agents/test_golden.py", "tests/agents/test_details.py", "tests"]


def first_failure(fault: str) -> str:
    name, old, new = FAULTS[fault]
    with tempfile.TemporaryDirectory() as folder:
        unpack("HEAD", Path(folder))
        path = Path(folder, "tfagents_lite", name)
        if (text := path.read_text()).count(old) != 1:
            raise SystemExit(f"{name} no longer has {old!r} just once. Update this fault.")
        path.write_text(text.replace(old, new))
        command = [
            sys.executable,
            "-m",
            "pytest",
            "-qx",
            "-m",
            "not slow",
            "--keep-duplicates",
            *ORDER,
        ]
        said = subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout
    return "".join(re.findall(r"^FAILED (\S+)", said, re.M))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2)
    missed = 0
    with concurrent.futures.ThreadPoolExecutor(parser.parse_args().jobs) as pool:
        for fault, test in zip(FAULTS, pool.map(first_failure, FAULTS), strict=True):
            print(f"{fault:<48}{test or 'NOT NOTICED'}", flush=True)
            missed += not test
    return missed


if __name__ == "__main__":
    sys.exit(main())
