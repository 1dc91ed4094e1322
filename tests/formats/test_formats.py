"""What released versions stored must keep opening. Never rewrite an archive here.

`archiving.py` writes a new one. A run from an archive names code, so each is trusted once.
"""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import tfagents_lite as tl
from tests.formats.archiving import COUNTER, SWEEP, outputs
from tests.helpers import assert_same, saved, train
from tfagents_lite.core.lazy import keras
from tfagents_lite.core.version import FORMAT_VERSION
from tfagents_lite.saving.folder import RunFolder

HERE = Path(__file__).parent
RUNS = [
    (archive, name.partition("/")[0])
    for archive in sorted([*HERE.glob("version-*.zip"), *HERE.glob("release-*.zip")])
    for name in zipfile.ZipFile(archive).namelist()
    if name.endswith("/outputs.json")
]


def resume(run, **options):
    """One step further, as the same command would go on."""
    folder = RunFolder(run)
    before = folder.weights("latest").state["step"]
    agent = folder.read_config()["agent"]
    resumed = train(agent, logdir=run, eager=True, total_steps=before + 1, **options)
    assert resumed.summary["resumed_from_step"] == before
    return resumed


def of_every_version(tensors):
    added = "/input_penalty/", "/reward_has_varied"
    return {name: x for name, x in tensors.items() if not any(part in name for part in added)}


def resume_to_new_updates(run):
    """Its options are the old run's own, so its warm-up may be long."""
    before = of_every_version(saved(run))
    counts = [name for name in before if name.startswith("optimizer/") and name.endswith("/count")]
    agent, options = RunFolder(run).read_config()["agent"], dict(eager=True, total_steps=10**4)
    for progress in tl.training(agent, logdir=run, trust=True, **options):
        if progress.updates > max(before[name] for name in counts) + 1:
            break
    after = of_every_version(saved(run))
    assert (
        json.loads((Path(run) / "summary.json").read_text())["resumed_from_step"] == before["steps"]
    )
    assert after.keys() == before.keys()
    assert all(after[name] > before[name] for name in counts)
    weights = [name for name in before if name.startswith("weights/") and "/inputs/" not in name]
    moved = [
        np.abs(after[name] - before[name]).max()
        for name in weights
        if "/rewards/" not in name and "/changes/" not in name
    ]
    assert 0 < max(moved) < 0.2, "it goes on from the old weights"


def test_the_current_format_has_an_archive():
    assert (HERE / f"version-{FORMAT_VERSION}.zip").exists()


@pytest.mark.parametrize(("archive", "name"), RUNS, ids=lambda x: getattr(x, "stem", x))
def test_an_old_run_serves_exports_and_resumes(archive, name, tmp_path, monkeypatch):
    shutil.unpack_archive(archive, tmp_path)
    monkeypatch.chdir(tmp_path)
    run = Path(name)
    expected = json.loads((run / "outputs.json").read_text())
    assert_same(outputs(run, trust=True), expected, atol=1e-5)
    assert tl.export(run).name == "2"
    again = outputs(run)  # Today's export also measures its inputs' distance.
    assert_same({name: again[name] for name in expected}, expected, atol=1e-5)
    resume_to_new_updates(run)
    assert json.loads((run / "config.json").read_text())["format_version"] == FORMAT_VERSION


@pytest.fixture(params=["release-4e7ac1c", "version-2"])
def unpacked(request, tmp_path, monkeypatch):
    shutil.unpack_archive(HERE / f"{request.param}.zip", tmp_path)
    monkeypatch.chdir(tmp_path)


def test_old_keras_files_give_what_their_run_does(unpacked):
    seen, agent = np.float32([[0], [1], [3]]), tl.load("others/copy", trust=True)
    expected = agent.model(seen)
    assert_same(keras.saving.load_model("policy.keras")(seen), expected, atol=1e-6)
    agent.model.set_weights([np.zeros_like(x) for x in agent.model.get_weights()])
    agent.model.load_weights("policy.weights.h5")
    assert_same(agent.model(seen), expected, atol=1e-6)


def test_an_old_run_serves_the_weights_that_it_exported(unpacked):
    folder = RunFolder("others/two-fits")
    assert folder.weights("best").state["step"] < 12
    assert folder.weights("auto").state["step"] >= 32


def test_an_old_run_goes_on_with_the_input_penalty_of_its_preset(unpacked):
    assert resume("her").summary["steps"] > 30
    assert saved("her")["optimizer/input_penalty/sums"][0].min() > 0
    assert tl.load("tf1", trust=True).config.input_penalty == 0


def test_an_old_game_resumes_with_its_pool_and_an_old_sweep_is_not_run_again(unpacked):
    resume("others/nim", trust=True)
    before = sorted(Path("sweep").iterdir())
    assert [trial.scores for trial in tl.sweep("a2c", COUNTER, **SWEEP).trials] == [{0: 6}]
    assert sorted(Path("sweep").iterdir()) == before
    assert len({tl.datasets.load(f"episodes.{x}").steps for x in ("csv", "parquet")}) == 1
