"""As `test_formats.py`, for what is not one player's policy. Never rewrite an archive here.

`python -m tests.formats.test_tool_formats` adds the archive for a new format version.
"""

import contextlib
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest

import tfagents_lite
from tests.agents import test_contract
from tests.helpers import resolve, saved, train
from tfagents_lite.datasets import dataset
from tfagents_lite.saving.folder import FORMAT_VERSION

HERE, COUNTER = Path(__file__).parent, "tests.toys:Counter"
SHORT = dict(total_steps=12, eval_episodes=0, checkpoint_every=0, eager=True, num_envs=1)
SWEEP = dict(SHORT, hidden_sizes=2, logdir="sweep", grid={"gamma": 0.5})


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def unpacked(request, tmp_path, monkeypatch):
    shutil.unpack_archive(HERE / f"tools-{request.param}.zip", tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("agent", ["vae", "pixel_a3c", "a2c"])
def test_an_old_model_denoiser_and_team_resume(unpacked, agent):
    before = saved(agent)
    resumed = train(agent, logdir=agent, eager=True, total_steps=int(before["steps"]) + 1)
    assert resumed.summary["resumed_from_step"] == before["steps"]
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
    assert (new.seed, new.revision) == (1, 1)
    assert {name for name, x in vars(old).items() if vars(new)[name] != x} <= {
        "seed",
        "config",
        "logdir",
        "threads",
    }


if __name__ == "__main__":
    assert not (HERE / f"tools-{FORMAT_VERSION}.zip").exists()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        tfagents_lite.sweep("a2c", COUNTER, **SWEEP)
        for name in ("episodes.npz", "episodes.csv"):
            tfagents_lite.record("sweep/gamma=0.5/seed0", name, episodes=1)
        train("a2c", "tests.games:Levers", "a2c", players="independent", hidden_sizes=2, **SHORT)
        train("pixel_a3c", None, "pixel_a3c", crop=8, channels=2, **SHORT)
        train(
            "vae", logdir="vae", **test_contract.options("vae", COUNTER), total_steps=30, eager=True
        )
        for events in Path().rglob("events.*"):  # Their names hold the host's.
            events.unlink()
        shutil.make_archive(str(HERE / f"tools-{FORMAT_VERSION}"), "zip")
