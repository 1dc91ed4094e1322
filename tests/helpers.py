"""Builds the parts of a run without running one."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import tfagents_lite
from tfagents_lite import settings
from tfagents_lite.core.lazy import tf
from tfagents_lite.engine.loop import Loop
from tfagents_lite.ops import keys
from tfagents_lite.saving.folder import RunFolder

ROOT = Path(__file__).parent.parent


class Parts(NamedTuple):
    context: object
    policy: object
    agent: object
    source: object

    def collect(self):
        """One unroll from fresh envs, eagerly."""
        with contextlib.closing(self.source.batch(self.context.num_envs)) as env:
            return Loop(self.agent, self.policy.state_size, env, self.context, 0).collect()()

    def weights(self):
        return {k: v.numpy() for k, v in self.context.variables.items() if k.startswith("weights")}


def resolve(agent, env=None, **options):
    return settings.resolve(
        agent, {"logdir": "no-such-run", **({"env": env} if env else {}), **options}
    )


def build(agent, env=None, replicas=None, **options):
    job, source = resolve(agent, env, **options)
    context = job.context(replicas)
    policy = job.make_policy(context)
    return Parts(context, policy, job.make_agent(context, policy), source)


def key(seed=0):
    return keys.new(seed)


def train(agent, env=None, logdir=None, **options):
    return tfagents_lite.train(agent, env, logdir=logdir, progress=False, **options)


def saved(logdir):
    """The latest checkpoint's tensors."""
    return RunFolder(logdir).weights("latest").tensors


def logged(logdir):
    return [json.loads(line) for line in (Path(logdir) / "metrics.jsonl").read_text().splitlines()]


def assert_same(ours, theirs, **tolerance):
    assert ours.keys() == theirs.keys()
    for name in ours:
        if tolerance:
            np.testing.assert_allclose(ours[name], theirs[name], err_msg=name, **tolerance)
        else:
            np.testing.assert_array_equal(ours[name], theirs[name], err_msg=name)


def gradients(function, *arguments):
    """Of the summed result, with zeros where none flows."""
    arguments = [tf.constant(x, tf.float32) for x in arguments]
    with tf.GradientTape() as tape:
        tape.watch(arguments)
        result = tf.reduce_sum(function(*arguments))
    return [g.numpy() for g in tape.gradient(result, arguments, unconnected_gradients="zero")]


def launch(command, *flags, env=os.environ, **more):
    """Starts `python -m bin.COMMAND` with its output captured."""
    environment = {k: v for k, v in env.items() if k != "TF_CPP_MIN_LOG_LEVEL"}
    words = [sys.executable, "-m", f"bin.{command}", *map(str, flags)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(words, cwd=ROOT, env=environment, **pipes, **more)


def wait_for(condition, process):
    deadline = time.monotonic() + 240
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.01)
