"""As `test_formats.py`, for what is not one player's policy. Never rewrite an archive here."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import tfagents_lite
from tests.formats.test_formats import resume
from tests.helpers import resolve, saved
from tfagents_lite.datasets import dataset

HERE, COUNTER = Path(__file__).parent, "tests.toys:Counter"
SHORT = dict(total_steps=12, eval_episodes=0, checkpoint_every=0, eager=True, num_envs=1)
SWEEP = dict(SHORT, hidden_sizes=2, logdir="sweep", grid={"gamma": 0.5})


@pytest.fixture
def unpacked(tmp_path, monkeypatch):
    shutil.unpack_archive(HERE / "tools-1.zip", tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("agent", ["vae", "pixel_a3c", "a2c"])
@pytest.mark.usefixtures("without_xla")
def test_an_old_model_denoiser_and_team_resume(unpacked, agent):
    before = saved(agent)
    resume(agent, trust=True)
    assert saved(agent).keys() == before.keys()


def test_an_old_sweep_and_old_episodes_open(unpacked):
    assert [trial.scores for trial in tfagents_lite.sweep("a2c", COUNTER, **SWEEP).trials] == [
        {0: 6}
    ]
    for name in ("episodes.npz", "episodes.csv"):
        steps = dataset.read(Path(name), None, resolve("a2c", COUNTER)[0].spaces).stream
        np.testing.assert_array_equal(steps.reward, [0, 1, 2, 3])
        np.testing.assert_array_equal(steps.observation["observation"].ravel(), [0, 1, 2, 3])


def test_new_seeds_of_an_old_sweep_take_the_settings_of_its_old_ones(unpacked):
    tfagents_lite.sweep("a2c", COUNTER, seeds=[0, 1], **SWEEP)
    old, new = (
        resolve("a2c", logdir=run)[0].config for run in sorted(Path("sweep").glob("*/seed*"))
    )
    assert new.seed == 1
    assert {name for name, x in vars(old).items() if vars(new)[name] != x} <= {
        "seed",
        "config",
        "logdir",
        "threads",
    }
