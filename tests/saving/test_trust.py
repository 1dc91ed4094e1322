"""A file is data: it runs no code that the user has not named, and shares no secret."""

import json
import sys
import zipfile
from pathlib import Path

import keras
import pytest

import tfagents_lite as tl
from tests import toys
from tests.helpers import TINY, resolve, small, train
from tfagents_lite import UsageError

COUNTER, TOKEN = "tests.toys:Counter", "s3cr3t-t0ken"
TRAP = """
import pathlib
pathlib.Path("sprung").touch()
from tests.toys import Counter as Env
from tfagents_lite.agents.a2c import A2C as Agent
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A new user, in a folder with a module that leaves a file behind if it is imported."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("trap").mkdir()
    Path("trap/__init__.py").write_text(TRAP)
    yield
    sys.modules.pop("trap", None)


def edit(path, **changes):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | changes))


WAYS_IN = {
    "load": lambda run, **more: tl.load(run, **more),
    "resume": lambda run, **more: resolve("a2c", logdir=run, **more),
    "config": lambda run, **more: resolve("a2c", config=run, **more),
    "evaluate": lambda run, **more: tl.evaluate(run, episodes=1, checkpoint="latest", **more),
    "make_env": lambda run, **more: tl.make_env(run, **more),
    "record": lambda run, **more: tl.record(run, "log.csv", **more),
    "export": lambda run, **more: tl.export(run, **more),
}
RUNS_IT = {
    "env": ("trap:Env", [way for way in WAYS_IN if way != "export"]),
    "wrappers": ("trap:Env(1)", [way for way in WAYS_IN if way != "export"]),
    "network": ("trap:Env", ["load", "resume", "config", "evaluate", "export"]),
    "agent": ("trap:Agent", ["load", "evaluate", "export"]),
    "eval_env": ("trap:Env", ["load", "resume", "config"]),
    "opponent": ("trap:Env", ["load", "resume", "config"]),
}


@pytest.mark.parametrize("setting", RUNS_IT)
def test_no_way_in_runs_what_an_edited_run_names(setting):
    run, (value, ways) = small("A2C").save("run"), RUNS_IT[setting]
    edit(run / "config.json", **{setting: value}, trust=True)
    for way in ways:
        with pytest.raises(UsageError, match=f'names code .* {setting} "trap:.* --trust'):
            WAYS_IN[way](run)
    assert not Path("sprung").exists()


def test_a_function_with_arguments_is_not_called():
    run = small("A2C").save("run")
    edit(run / "config.json", env="os:makedirs", env_kwargs={"name": "sprung"})
    with pytest.raises(UsageError, match="--trust"):
        tl.evaluate(run)
    assert not Path("sprung").exists()


def test_trust_is_needed_once_and_covers_those_very_arguments(tmp_path, monkeypatch):
    run = small("A2C").save("run")
    assert tl.evaluate(run, episodes=1).returns == (6,), "one's own run needs none"
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "colleague"))
    with pytest.raises(UsageError, match="--trust"):
        tl.evaluate(run, episodes=1)
    assert tl.evaluate(run, COUNTER, episodes=1).returns == (6,), "the call may name it"
    tl.evaluate(run, episodes=1, trust=True)
    assert tl.load(run).steps == 0
    edit(run / "config.json", env_kwargs={"terminates": True})
    with pytest.raises(UsageError, match="--trust"):
        tl.load(run)


def test_registered_envs_and_our_own_names_need_no_trust(tmp_path, monkeypatch):
    run = small("A2C", "CartPole-v1", wrappers="Keep(0,2)").save("run")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "colleague"))
    assert len(tl.evaluate(run, episodes=1).returns) == 1
    edit(run / "config.json", wrappers="Keep(0,2),RecordVideo('anywhere')")
    with pytest.raises(UsageError, match="--trust"):
        tl.evaluate(run, episodes=1)


def test_looking_for_a_renamed_module_imports_nothing():
    run = small("A2C").save("run")
    edit(run / "config.json", env="trap.gone:Counter")
    assert resolve("a2c", COUNTER, logdir=run)[0].config.env == COUNTER
    assert not Path("sprung").exists()


def test_init_from_does_not_import_an_offline_runs_agent():
    edit(small("A2C").save("run") / "config.json", agent="trap:Agent", dataset="log.csv")
    with pytest.raises(UsageError, match="--trust"):
        resolve("ppo", COUNTER, init_from="run")
    assert not Path("sprung").exists()


def test_a_stored_model_may_only_compute():
    run = small("A2C", network=keras.Sequential([keras.layers.Dense(3, "gelu")])).save("run")
    path = run / "keras_objects.json"
    path.write_text(path.read_text().replace('"class_name": "Dense"', '"class_name": "TFSMLayer"'))
    for way in ("load", "export"):
        with pytest.raises(UsageError, match=r"keras.layers.TFSMLayer.* --trust"):
            WAYS_IN[way](run)


def test_a_file_cannot_point_outside_its_run():
    run = train("a2c", "tests.games:Levers", "run", players="independent", **TINY)
    edit(run.logdir / "summary.json", export="../../home")
    assert tl.load(run, logdir=run)._trainer.recorder.final_export() is None
    path = run.logdir / "config.json"
    path.write_text(path.read_text().replace('"name": "left"', '"name": "../../left"'))
    with pytest.raises(UsageError, match="cannot be a player's name"):
        tl.export(run)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [("trial-0", {"wrappers": "trap:Env"}, "not in this search"), ("../up", {}, "no sweep wrote")],
)
def test_a_sweeps_record_chooses_neither_code_nor_folders(name, options, message):
    search = {"gamma": {"low": 0.5, "high": 0.9}}
    trial = dict(name=name, options=options, scores={}, errors={}, pruned=False)
    shared = dict(agent="a2c", search=search, env=COUNTER)
    Path("sweep").mkdir()
    Path("sweep/sweep.json").write_text(
        json.dumps(dict(format_version=2, shared=shared, trials=[trial]))
    )
    with pytest.raises(UsageError, match=message):
        tl.sweep("a2c", COUNTER, search=search, logdir="sweep")
    assert not Path("sprung").exists()


def test_a_datasets_metadata_makes_no_env_unasked(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").absolute()))
    path = (
        tl.record(lambda x: 0, "minari:log-v0", env="CartPole-v1", episodes=1)
        / "data/metadata.json"
    )
    about = json.loads(path.read_text())
    del about["observation_space"]
    about["env_spec"] = json.dumps(json.loads(about["env_spec"]) | {"entry_point": "trap:Env"})
    path.write_text(json.dumps(about))
    for source in ("minari:log-v0", path.parent.parent):
        with pytest.raises(UsageError, match="--trust"):
            tl.datasets.load(source)
    assert not Path("sprung").exists()


class Remote(toys.Counter):
    def __init__(self, token, mode="slow"):
        super().__init__()


def files_with(text, folder="."):
    def contents(path):
        if zipfile.is_zipfile(path):
            return b"".join(map((archive := zipfile.ZipFile(path)).read, archive.namelist()))
        return path.read_bytes()

    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return sorted(p.as_posix() for p in paths if text.encode() in contents(p) + bytes(p))


@pytest.mark.slow
def test_a_token_stays_in_the_runs_own_settings(monkeypatch):
    import gymnasium

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").absolute()))
    spec = gymnasium.envs.registration.EnvSpec("Remote-v0", f"{__name__}:Remote")
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    for name, token in (("a", TOKEN), ("b", "other")):
        run = train("a2c", spec.id, f"runs/{name}", env_kwargs={"token": token}, **TINY)
    tl.report("runs")
    tl.load(run := "runs/a").model.save("policy.keras")
    tl.record(run, "minari:log-v0", episodes=1)
    assert files_with(TOKEN) == ["runs/a/config.json"]
    assert all(f"<text {i}>" in Path("report/report.csv").read_text() for i in (1, 2))


@pytest.mark.slow
def test_a_sweep_shows_only_the_texts_that_it_varies():
    grid = {"env_kwargs": [{"token": TOKEN, "mode": mode} for mode in ("slow", "quick")]}
    tl.sweep("a2c", f"{__name__}:Remote", grid=grid, logdir="sweep", **TINY)
    tl.report("sweep")
    assert {Path(path).name for path in files_with(TOKEN)} == {"config.json", "sweep.json"}
    assert "quick" in Path("report/report.csv").read_text()


def test_naming_an_env_does_not_approve_the_arguments_that_a_file_gives_it(tmp_path):
    train("a2c", "tests.toys:Counter", tmp_path, total_steps=0, eager=True)
    config = json.loads((tmp_path / "config.json").read_text())
    config["env_kwargs"] = {"terminates": "as only this file says"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(tl.UsageError, match="add --trust"):
        train("a2c", "tests.toys:Counter", tmp_path, total_steps=8, eager=True)
