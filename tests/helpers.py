"""Builds the parts of a run without running one."""

import contextlib
import dataclasses
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tfagents_lite
from tfagents_lite.core import process
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.options import offered
from tfagents_lite.ops import keys
from tfagents_lite.runners.actor_learner import ActorLearner
from tfagents_lite.runners.compiled import collect
from tfagents_lite.saving.folder import RunFolder
from tfagents_lite.saving.store import VariableStore
from tfagents_lite.settings.resolving import resolve_run

ROOT = Path(__file__).parent.parent


class Built(NamedTuple):
    agent: object
    handed: object  # The agent's `Parts`.
    source: object

    def collect(self):
        """One unroll from fresh envs, eagerly."""
        actor = ActorLearner(self.agent, dataclasses.replace(self.handed, store=VariableStore()), 0)
        with contextlib.closing(self.source.batch(self.agent.num_envs)) as env:
            actor.start(env.reset(0))
            return collect(actor, env)

    @property
    def variables(self):
        return self.handed.store.variables

    def weights(self):
        return {name: variable.numpy() for name, variable in self.handed.store.weights.items()}

    def metrics(self):
        return {name: total / count for name, (total, count) in self.agent.metrics.peek().items()}


def resolve(agent, env=None, **options):
    """The job and the source of its envs."""
    return resolve_run(
        agent, {"logdir": "no-such-run", **({"env": env} if env else {}), **options}
    )[:2]


def build(agent, env=None, replicas=None, **options):
    job, source = resolve(agent, env, **options)
    with process.building(job.config.seed):
        handed = job.parts(replicas)
        built = job.build_policy(handed)
        built.build_learner()
    return Built(built, handed, source)


def slow(*values, ci=False):
    """A test case for the slow tier if `ci`, and else for the thorough one."""
    return pytest.param(*values, marks=pytest.mark.slow if ci else pytest.mark.thorough)


def key(seed=0):
    return keys.key(seed)


def train(agent, env=None, logdir=None, **options):
    options |= {} if logdir is None else {"logdir": logdir}
    return tfagents_lite.train(agent, env, progress=False, **options)


def small(agent, env="tests.toys:Counter", **options):
    """An agent that is quick to build, and by default traces nothing."""
    cls = getattr(tfagents_lite.agents, agent) if isinstance(agent, str) else agent
    sizes = dict(
        hidden_sizes=(4,), unroll_length=4, eager=True, preset="none", initializer="fan_in"
    )
    sizes |= dict(eval_episodes=0, warmup_steps=0, replay_capacity=200, batch_size=4)
    sizes |= dict(num_envs=2) if isinstance(env, str) else {}
    known = {field.name for field in offered(cls.Config)}
    return cls(env, **{k: v for k, v in sizes.items() if k in known} | options)


def state(agent):
    """All that a checkpoint would hold in variables."""
    return agent._trainer.runners.get_state().tensors


def saved(logdir):
    """The latest checkpoint's tensors."""
    return RunFolder(logdir).weights("latest").tensors


def logged(logdir):
    return [json.loads(line) for line in (Path(logdir) / "metrics.jsonl").read_text().splitlines()]


def charted(logdir, tag):
    """What TensorBoard has under a tag, by step."""
    events = EventAccumulator(str(logdir), {"tensors": 0}, purge_orphaned_data=False).Reload()
    return [(event.step, tf.make_ndarray(event.tensor_proto)) for event in events.Tensors(tag)]


def assert_same(ours, theirs, **tolerance):
    assert ours.keys() == theirs.keys()
    for name in ours:
        if tolerance:
            np.testing.assert_allclose(ours[name], theirs[name], err_msg=name, **tolerance)
        else:
            np.testing.assert_array_equal(ours[name], theirs[name], err_msg=str(name))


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


def wait_for(condition, child):
    deadline = time.monotonic() + 240
    while not condition():
        assert child.poll() is None, child.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.01)


def stepped(env, actions=(), size=1, **options):
    """The steps of a batch of envs, as arrays, in which all take these actions in turn."""
    with contextlib.closing(resolve("ppo", env, **options)[1].batch(size)) as envs:
        steps = [envs.reset(0), *(envs.step(np.array([action] * size)) for action in actions)]
    return tf.nest.map_structure(np.asarray, steps)


def run_script(script, folder, **more):
    """Runs Python code that has no file, as a notebook's has none."""
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run(
        [sys.executable, "-c", script],
        cwd=folder, env=environment, capture_output=True, text=True, timeout=240, **more,
    )  # fmt: skip


TINY = dict(
    preset="none", num_envs=2, unroll_length=4, hidden_sizes=(4,), initializer="fan_in",
    total_steps=16, eval_episodes=0, eager=True,
)  # fmt: skip


def run_example(code, scope):
    """Runs a block of the manual, with each budget of steps or episodes cut to a few."""
    budget = r"(fit\(|total_steps=|steps [<>]=? )(\d[\d_]*)"
    code = re.sub(budget, lambda found: f"{found[1]}{min(int(found[2]), 300)}", code)
    exec(re.sub(r"episodes=\d{2,}", "episodes=5", code), scope)
