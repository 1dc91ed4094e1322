"""The library is a guest in its user's process."""

import os
import subprocess
import sys

import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.slow


def run(script, folder):
    plain = {k: v for k, v in os.environ.items() if not k.startswith(("TF_", "KERAS_"))}
    done = subprocess.run(
        [sys.executable, "-P", "-c", script],
        cwd=folder,
        env=plain | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stderr


def test_training_leaves_the_process_as_it_was(tmp_path):
    (tmp_path / "mine.py").write_text("from tests.toys import Counter\n")
    script = """
import gc, os, random, signal, sys
import numpy as np
import tfagents_lite as tl

def plain():
    ours = {k: v for k, v in os.environ.items() if k in ("TF_ENABLE_ONEDNN_OPTS", "KERAS_BACKEND")}
    return (ours, os.getcwd() in sys.path, gc.isenabled(), gc.get_freeze_count(), random.getstate(),
            np.random.get_state()[1].tolist(), os.fstat(2).st_ino, signal.getsignal(signal.SIGINT))

before = plain()
tl.train("dqn", "mine:Counter", total_steps=300, warmup_steps=20, progress=False)
assert plain() == before
assert os.environ.get("TF_CPP_MIN_LOG_LEVEL") != "3"
import tensorflow as tf
pools = tf.config.threading
assert pools.get_intra_op_parallelism_threads() == pools.get_inter_op_parallelism_threads() == 0
assert "arithmetic_optimization" not in tf.config.optimizer.get_experimental_options()
assert tf.compat.v1.get_seed(None) == (None, None)
count = tf.function(lambda x: tf.while_loop(lambda i: i < 3, lambda i: [i + 1], [x]))
assert count(tf.constant(0))[0] == 3
for _ in range(2):
    tl.configure(threads=7)
"""
    assert run(script, tmp_path).count("too late for threads=7") == 1


def test_convolutions_train_and_repeat_exactly_with_tensorflows_own_thread_pools(tmp_path):
    """The denoiser's dilated convolutions are inside a loop, where they need oneDNN."""
    script = """
from pathlib import Path
import tfagents_lite as tl
from tests.helpers import assert_same, saved

given = dict(crop=8, channels=2, estimator_channels=0, num_envs=2, total_steps=60, eval_episodes=0)
for name in "ab":
    assert tl.train("pixel_a3c", logdir=name, progress=False, **given).summary["updates"] > 0
assert_same(saved(Path("a")), saved(Path("b")))
"""
    run(script, tmp_path)


def test_configure_sets_the_process_up_as_a_command_does(tmp_path):
    script = """
import tfagents_lite as tl
tl.configure()
assert tl.agents.A2C("CartPole-v1").config.threads == 1
import tensorflow as tf
assert tf.config.threading.get_inter_op_parallelism_threads() == 1
"""
    assert run(script, tmp_path) == ""
