"""Writes an archive of what this version stores: `python -m tests.formats.archiving NAME.zip`.

Each run has `outputs.json`, with what its export answered on the first observation of its env.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import tfagents_lite as tl
from tests.agents import test_contract
from tests.helpers import train
from tfagents_lite.core.lazy import keras

COUNTER, EVERYTHING = "tests.toys:Counter", "tests.toys:Everything"
SHORT = dict(total_steps=30, eval_episodes=0, checkpoint_every=0, eager=True)
PLAIN = dict(SHORT, hidden_sizes=4, num_envs=1, unroll_length=4)
REPLAY = dict(PLAIN, replay_capacity=40, warmup_steps=0, batch_size=4)
SWEEP = dict(PLAIN, logdir="sweep", grid={"env_kwargs": [{"terminates": True}]})
NOT_GUESSED = dict(
    inputs=dict.fromkeys(["mask", "heat", "level"], "standardized") | {"action_mask": "ignored"}
)


def outputs(run, **trust):
    policy = tl.load_policy(run)
    observation, _ = tl.make_env(run, **trust).reset(seed=0)
    for _ in range(2):
        policy(observation, reward=1.0)
    return policy.outputs


def _own_model():
    sizes = {"far": 2, "pair_inner_0": 3, "pair_inner_1": 2}
    inputs = {name: keras.Input((size,), name=name) for name, size in sizes.items()}
    joined = keras.layers.Concatenate()(list(inputs.values()))
    return keras.Model(inputs, keras.layers.Dense(5, "tanh")(joined))


def write_runs():
    small = dict(torso="unreal")
    evaluated = small | dict(eval_episodes=2, eval_every=12)
    rows = {"ppo": (EVERYTHING, evaluated), "sac": (EVERYTHING, small), "c51": (COUNTER, {})}
    for name, (env, more) in rows.items():
        train(name, logdir=name, **test_contract.options(name, env) | SHORT | more)
    train("dqn", "tests.toys:Camera", "camera", **REPLAY | dict(replay_capacity=16))
    train("dqn", COUNTER, "tf1", preset="tf1", prioritized=True, **REPLAY)
    train("dqn", "lite/BitFlip-v0", "her", her=True, env_kwargs={"bits": 3}, **REPLAY)
    train("a2c", "tests.toys:Lookalikes", "lookalikes", **NOT_GUESSED, **PLAIN)
    own = dict(network=_own_model(), optimizer=keras.optimizers.AdamW(1e-2))
    train("a2c", EVERYTHING, "own", **own, **PLAIN)
    for suffix in ("csv", "parquet"):
        tl.record("c51", f"episodes.{suffix}", episodes=3, explore=True)
    offline = dict(SHORT, hidden_sizes=4, batch_size=4)
    train("iql", COUNTER, "iql", dataset="episodes.csv", **offline)
    for config in list(Path().glob("*/config.json")):
        listed = {k: np.asarray(x).tolist() for k, x in outputs(config.parent).items()}
        config.with_name("outputs.json").write_text(json.dumps(listed))


def write_others():
    agent = tl.load("c51")
    agent.model.save("policy.keras")
    agent.model.save_weights("policy.weights.h5")
    agent.save("others/copy")
    # Its best checkpoint is from the first call, and its export from the second.
    unbounded = {name: x for name, x in PLAIN.items() if name != "total_steps"}
    agent = tl.agents.A2C(COUNTER, logdir="others/two-fits", **unbounded)
    agent.fit(8, eval_episodes=1, verbose=0)
    agent.fit(24, verbose=0)
    agent.close()
    train("ppo", "tests.games:Nim", "others/nim", pool_size=2, pool_every=10, **PLAIN)
    tl.sweep("a2c", COUNTER, **SWEEP)


if __name__ == "__main__":
    archive = Path(__file__).with_name(sys.argv[1]).resolve()
    assert not archive.exists(), "An archive is never rewritten."
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_runs()
        write_others()
        for events in Path().rglob("events.*"):  # Their names hold the host's.
            events.unlink()
        shutil.make_archive(str(archive.with_suffix("")), "zip")
