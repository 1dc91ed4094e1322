"""Run folders written by released versions must keep opening. Never rewrite an archive here.

`python -m tests.formats.test_formats` adds the archive for a new format version.
"""

import contextlib
import json
import shutil
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

import tfagents_lite
from tests.agents import test_contract
from tests.helpers import assert_same, saved, train
from tfagents_lite.saving.folder import FORMAT_VERSION

HERE = Path(__file__).parent
RUNS = [
    (archive, name.partition("/")[0])
    for archive in sorted(HERE.glob("version-*.zip"))
    for name in zipfile.ZipFile(archive).namelist()
    if name.endswith("/config.json")
]


def outputs(run):
    policy = tfagents_lite.load_policy(run)
    observation, _ = tfagents_lite.make_env(run).reset(seed=0)
    for _ in range(2):
        policy(observation, reward=1.0)
    return policy.outputs


def test_the_current_format_has_an_archive():
    assert (HERE / f"version-{FORMAT_VERSION}.zip").exists()


@pytest.mark.parametrize(("archive", "agent"), RUNS, ids=lambda x: getattr(x, "stem", x))
def test_an_old_run_serves_exports_and_resumes(archive, agent, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    run = tmp_path / agent
    expected, before = json.loads((run / "outputs.json").read_text()), saved(run)
    assert_same(outputs(run), expected, atol=1e-5)
    assert tfagents_lite.export(run).name == "2"
    assert_same(outputs(run), expected, atol=1e-5)
    resumed = train(agent, logdir=run, eager=True, total_steps=int(before["steps"]) + 1)
    assert resumed.summary["resumed_from_step"] == before["steps"]
    assert saved(run).keys() == before.keys()


if __name__ == "__main__":
    assert not (HERE / f"version-{FORMAT_VERSION}.zip").exists()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name in ("unreal", "a3c", "ppo", "acer", "c51", "drqn", "td3", "sac"):
            env = "tests.toys:" + ("Everything" if name == "unreal" else "Counter")
            options = dict(total_steps=30, eval_episodes=0, checkpoint_every=0, eager=True)
            train(name, logdir=name, **test_contract.options(name, env) | options)
            listed = {k: np.asarray(x).tolist() for k, x in outputs(name).items()}
            Path(name, "outputs.json").write_text(json.dumps(listed))
            for events in Path(name).glob("events.*"):  # Their names hold the host's.
                events.unlink()
        shutil.make_archive(str(HERE / f"version-{FORMAT_VERSION}"), "zip")
