"""What `tests/formats/` holds goes on learning, and opens as an agent."""

import json
import shutil

import keras
import numpy as np
import pytest

import tfagents_lite
from tests.formats.test_formats import HERE, RUNS, of_every_version, resume_to_new_updates
from tests.helpers import assert_same, saved


@pytest.mark.slow
@pytest.mark.parametrize(
    ("archive", "agent"),
    [(HERE / "tools-1.zip", agent) for agent in ("vae", "pixel_a3c", "a2c")],
    ids=lambda x: getattr(x, "stem", x),
)
def test_an_old_tools_run_resumes_until_every_optimizer_has_moved(
    archive, agent, tmp_path, monkeypatch
):
    shutil.unpack_archive(archive, tmp_path)
    monkeypatch.chdir(tmp_path)
    resume_to_new_updates(tmp_path / agent)


@pytest.mark.parametrize(("archive", "agent"), RUNS, ids=lambda x: getattr(x, "stem", x))
def test_an_old_run_loads_whole_and_predicts_what_it_did(archive, agent, tmp_path, monkeypatch):
    if agent == "own" and "quantization_config" not in keras.layers.Dense(1).get_config():
        pytest.skip("This Keras is older than the one that wrote the run's model.")
    shutil.unpack_archive(archive, tmp_path)
    monkeypatch.chdir(tmp_path)
    run = tmp_path / agent
    loaded = tfagents_lite.load(run, trust=True)
    copy = loaded.save(tmp_path / "copy")
    assert_same(*(of_every_version(saved(x)) for x in (copy, run)))
    new, old = (dict(np.load(next(x.glob(f"*/step-{loaded.steps}/*.npz")))) for x in (copy, run))
    assert_same({name: new[name] for name in old}, old)
    observation, _ = tfagents_lite.make_env(run).reset(seed=0)
    actions = [loaded.predict(observation, reward=1.0) for _ in range(2)]
    expected = json.loads((run / "outputs.json").read_text())["action"]
    np.testing.assert_allclose(actions[-1], expected, atol=1e-5)


@pytest.mark.parametrize("agent", ["ppo", "c51", "sac"])
def test_an_old_run_starts_a_new_one_whatever_the_presets_have_become(agent, tmp_path):
    shutil.unpack_archive(HERE / "version-1.zip", tmp_path)
    old = tfagents_lite.load(tmp_path / agent, trust=True)
    new = type(old)(old.config.env, env_kwargs=old.config.env_kwargs, init_from=tmp_path / agent)
    seen = np.float32([[0], [1], [3]])
    assert_same(new.model(seen), old.model(seen))
