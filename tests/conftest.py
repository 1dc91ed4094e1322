import atexit
import os
import shutil
import tempfile

import pytest
from hypothesis import settings

import tfagents_lite
from tfagents_lite.engine import imitation
from tfagents_lite.engine.parts import Parts

# The tests' programs run for less time than it takes to optimize their machine code.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
# What the tests trust is recorded in a folder of their own, which their processes share.
if "PYTEST_XDIST_WORKER" not in os.environ:
    os.environ["XDG_STATE_HOME"] = state = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, state, ignore_errors=True)
settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
tfagents_lite.configure(threads=1)  # As the commands are set up, whose results some tests compare.


@pytest.fixture(scope="session")
def maze_run(tmp_path_factory):
    """A short UNREAL run, in a path with a space and an accent. Tests must not change it."""
    logdir = tmp_path_factory.mktemp("maze") / "première course"
    return tfagents_lite.train(
        "unreal", logdir=logdir, progress=False, total_steps=400, num_envs=2, unroll_length=5,
        warmup_steps=40, max_episode_steps=30, eval_episodes=2, eval_every=200, profile=True,
    )  # fmt: skip


@pytest.fixture
def without_xla(monkeypatch):
    """For tests of programs that make many agents, where compiling would take most of the time."""
    monkeypatch.setattr(Parts, "xla_allowed", False)


@pytest.fixture
def brief_cloning(monkeypatch):
    """Clones a baseline in 8 updates over 16 steps, where the clone need not be good."""
    monkeypatch.setattr(imitation, "CLONING_UPDATES", 8)
    monkeypatch.setattr(imitation, "FEWEST_CLONING_STEPS", 16)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        kept = item.get_closest_marker("cases_in_ci")
        if kept and not item.callspec.id.startswith(kept.args):
            item.add_marker(pytest.mark.thorough)
        # Each stored run is exported twice. `tests/saving` opens the same ones in the quick tier.
        if item.get_closest_marker("thorough") or item.path.parent.name == "formats":
            item.add_marker(pytest.mark.slow)
