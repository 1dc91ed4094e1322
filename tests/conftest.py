import os

import pytest
from hypothesis import settings

import tfagents_lite
from tfagents_lite.core.hardware import prefer_onednn
from tfagents_lite.core.lazy import tf

# The tests' programs run for less time than it takes to optimize their machine code.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
prefer_onednn()  # As the commands do, whose results some tests compare with their own.
tf.config.threading.set_intra_op_parallelism_threads(1)
tf.config.threading.set_inter_op_parallelism_threads(1)


@pytest.fixture(scope="session")
def maze_run(tmp_path_factory):
    """A short UNREAL run, in a path with a space and an accent. Tests must not change it."""
    logdir = tmp_path_factory.mktemp("maze") / "première course"
    return tfagents_lite.train(
        "unreal", logdir=logdir, progress=False, total_steps=400, num_envs=2, unroll_length=5,
        warmup_steps=40, max_episode_steps=30, eval_episodes=2, eval_every=200, profile=True,
    )  # fmt: skip
