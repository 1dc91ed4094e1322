"""A program written against the first release: all its functions, and all its commands."""

import json
import runpy
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import tfagents_lite
from tests.applications.tf1.test_importing import GOLD, write_checkpoint
from tests.helpers import ROOT

pytestmark = pytest.mark.slow
AGENTS = [
    "dqn",
    "ppo",
    "sac",
    "unreal",
    "vae",
    "pixel_a3c",
]  # The others' commands differ by a name.
FLAGS = json.loads(Path(__file__).with_name("first_release_flags.json").read_text())


class Walk(tfagents_lite.CompiledEnv):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gym.spaces.Discrete(2)

    def initial(self, batch, random):
        return random.uniform([batch, 1])

    def transition(self, state, action, random):
        return state + 1, tf.ones_like(state[:, 0]), state[:, 0] > 2


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_checkpoint(tmp_path / "tf1" / "checkpoint-1", GOLD["variables"])
    Image.fromarray(np.full((12, 12), 99, np.uint8)).save("noisy.png")


@pytest.mark.usefixtures("without_xla")
def test_every_function():
    def torso(shape):
        return tf.keras.Sequential([tf.keras.Input(shape), tf.keras.layers.Dense(3)])

    assert isinstance(tfagents_lite.__version__, str)
    run = tfagents_lite.train(
        agent="ppo", env=Walk, network=torso, total_steps=50, logdir="ppo", progress=False
    )
    assert (run.logdir, run.export, run.summary["eval_mean_return"]) == (
        Path("ppo"),
        Path("ppo/export/1"),
        3,
    )
    result = tfagents_lite.evaluate(
        logdir=run, env=Walk, network=torso, checkpoint="best", episodes=2
    )
    assert (result.returns, result.lengths, result.cut, result.interval) == (
        (3, 3),
        (3, 3),
        0,
        (3, 3),
    )
    assert result.mean_return == result.mean_length == 3
    assert tfagents_lite.export(logdir=run, network=torso, checkpoint="latest") == Path(
        "ppo/export/2"
    )
    env = tfagents_lite.make_env(logdir=run, env=Walk, render=False)
    policy = tfagents_lite.load_policy(path=run, explore=True, seed=1, player="")
    policy.reset()
    assert policy(observation=env.reset()[0], reward=0.0, info={}) in env.action_space
    assert "value" in policy.outputs
    episodes = tfagents_lite.record(logdir=run, output="episodes.npz", env=Walk, episodes=2)

    for progress in tfagents_lite.training(agent="dqn", env=Walk, prefill=episodes, logdir="dqn"):
        if progress.updates and progress.eval_mean_return is None and progress.metrics:
            break
    assert progress.mean_return == 3 and progress.steps_per_second >= 0
    assert (
        json.loads(Path("dqn/summary.json").read_text())["steps"]
        == progress.steps
        < progress.total_steps
    )

    swept = tfagents_lite.sweep(
        agent="a2c", env="CartPole-v1", total_steps=80, grid={"gamma": [0.5]}, logdir="sweep"
    )
    assert (swept.best_options["gamma"], swept.trials[0].score > 0) == (0.5, True)
    assert tfagents_lite.report(runs=[run, swept], title="Both").exists()
    imported = tfagents_lite.import_tf1(
        agent="unreal", checkpoint="tf1", env="lite/Maze-v0", logdir="old"
    )
    assert imported.summary["steps"] == 0
    denoiser = tfagents_lite.train(
        "pixel_a3c", total_steps=0, crop=8, channels=2, eager=True, progress=False
    )
    assert tfagents_lite.denoise(logdir=denoiser, input="noisy.png", output="clean") == [
        Path("clean/noisy.png")
    ]
    with pytest.raises(tfagents_lite.UsageError):
        tfagents_lite.train("ppo", gamma=2)
    with pytest.raises(tfagents_lite.TrainingError):
        tfagents_lite.train("a2c", "tests.toys:CompiledFault", progress=False)


def command(name, *flags):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as left:
        patch.setattr(sys, "argv", [name, *flags])
        runpy.run_path(str(ROOT / "bin" / f"{name}.py"), run_name="__main__")
    assert left.value.code == 0


@pytest.mark.usefixtures("without_xla")
def test_every_command_with_every_flag(capsys):
    """The file has each command's flags, as that release's --help gave them."""
    for name, flags in FLAGS.items():
        command(name, "--help")
        shown = capsys.readouterr().out
        assert [flag for flag in flags.split() if f"  --{flag}=" not in shown] == [], name
    for agent in AGENTS:
        env = "Pendulum-v1" if agent == "sac" else "CartPole-v1"
        own = (
            ["--crop=8", "--channels=2"]
            if agent == "pixel_a3c"
            else [f"--env={env}", "--hidden_sizes=4"]
        )
        own += ["--eval_episodes=0"] * (agent != "vae")
        command(f"train_{agent}", *own, "--total_steps=4", "--eager", f"--logdir={agent}")
        assert Path(agent, "export/1/saved_model.pb").exists()
    command("evaluate", "--logdir=ppo", "--episodes=1")
    command("export", "--logdir=ppo", "--output=served")
    command("record", "--logdir=ppo", "--output=episodes.csv", "--episodes=1")
    command("denoise", "--logdir=pixel_a3c", "--input=noisy.png", "--output=clean")
    command("import_tf1", "--checkpoint=tf1", "--env=lite/Maze-v0", "--logdir=old")
    command("sweep", "--agent=a2c", "--env=CartPole-v1", "--total_steps=80", "--logdir=sweep")
    command("report", "sweep")
    made = [
        "served/1",
        "episodes.csv",
        "clean/noisy.png",
        "old/export/1",
        "sweep/sweep.json",
        "report/report.html",
    ]
    assert [name for name in made if not Path(name).exists()] == []
