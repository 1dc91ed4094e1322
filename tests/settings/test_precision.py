"""The default takes bfloat16 only where it is quicker and safe, and a run keeps its choice."""

import numpy as np
import pytest

import tfagents_lite as tl
from tests.helpers import resolve, train
from tfagents_lite.core import hardware
from tfagents_lite.core.lazy import tf
from tfagents_lite.saving.folder import RunFolder

MAZE = "lite/Maze-v0"


def with_bfloat16(monkeypatch, native, gpus=()):
    monkeypatch.setattr(hardware, "native_bfloat16", lambda unknown=False: native)
    monkeypatch.setattr(hardware, "_x86", lambda: True)
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: list(gpus))


def chosen(env=MAZE, **options):
    return resolve("ppo", env, **options)[0].config.precision


@pytest.mark.parametrize("torso", ["nature", "resnet"])
def test_a_large_torso_takes_it_only_on_a_cpu_that_has_it(monkeypatch, caplog, torso):
    with_bfloat16(monkeypatch, True)
    assert chosen(torso=torso) == "bfloat16"
    with_bfloat16(monkeypatch, True, gpus=["a card"])
    assert chosen(torso=torso) == "float32"
    with_bfloat16(monkeypatch, False)
    assert chosen(torso=torso) == "float32" and "bfloat16" not in caplog.text


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"env": "CartPole-v1", "hidden_sizes": (1024, 1024)},
        {"torso": "nature", "precision": "float32"},
        {"torso": "nature", "preset": "paper"},
        {"torso": "nature", "eager": True},
        {"torso": "nature", "compile": "xla"},
        {"torso": "nature", "strategy": "mirrored"},
        {"torso": "nature", "cost_limit": 1},
    ],
)
def test_other_runs_stay_in_float32(monkeypatch, options):
    with_bfloat16(monkeypatch, True)
    assert chosen(**options) == "float32"


def test_it_gives_way_on_a_cpu_without_it(monkeypatch, caplog):
    with_bfloat16(monkeypatch, False)
    assert chosen("CartPole-v1", precision="bfloat16") == "float32"
    assert "no bfloat16" in caplog.text


def test_a_run_keeps_float32_on_a_better_cpu(monkeypatch, tmp_path):
    with_bfloat16(monkeypatch, False)
    tl.agents.PPO(MAZE, torso="nature", hidden_sizes=(8,)).save(tmp_path)
    with_bfloat16(monkeypatch, True)
    assert chosen(torso="nature", logdir=str(tmp_path)) == "float32"
    assert chosen(torso="nature", logdir=str(tmp_path), precision="auto") == "float32"


def test_a_run_keeps_bfloat16_for_as_long_as_it_suits(monkeypatch, caplog, tmp_path):
    with_bfloat16(monkeypatch, False)
    tl.agents.PPO(MAZE, torso="nature", hidden_sizes=(8,)).save(tmp_path)
    path, run = RunFolder(tmp_path).config, str(tmp_path)
    path.write_text(path.read_text().replace('"precision": "float32"', '"precision": "bfloat16"'))
    with_bfloat16(monkeypatch, True)
    assert chosen(logdir=run) == chosen(config=run) == "bfloat16" and not caplog.text
    assert chosen(logdir=run, eager=True) == chosen(config=run, torso="light") == "float32"
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")
    assert chosen(logdir=run) == "float32" and "does not suit" in caplog.text


@pytest.mark.slow
@pytest.mark.skipif(not hardware.native_bfloat16(), reason="It would take many minutes.")
@pytest.mark.parametrize(
    ("agent", "options"),
    [
        ("ppo", {"torso": "resnet", "batch_size": 16}),
        ("rainbow", {"torso": "nature", "warmup_steps": 32, "replay_capacity": 500}),
        ("unreal", {"torso": "nature", "warmup_steps": 0, "replay_capacity": 500}),
    ],
)
def test_a_run_in_bfloat16_trains_and_exports_float32(tmp_path, agent, options):
    short = dict(total_steps=96, num_envs=2, unroll_length=8, eval_episodes=0, curiosity=0)
    run = train(agent, MAZE, tmp_path, **short, **options)
    assert RunFolder(tmp_path).read_config()["precision"] == "bfloat16" and run.summary["updates"]
    model = tf.saved_model.load(str(run.export))
    served = model.signatures["serving_default"]
    assert "DT_BFLOAT16" not in str(served.graph.as_graph_def())
    blank = {
        k: tf.zeros([1, *x.shape[1:]], x.dtype)
        for k, x in served.structured_input_signature[1].items()
    }
    assert np.isfinite(served(**blank)["value"]).all()
