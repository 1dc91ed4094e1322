import json
import signal
import subprocess
import sys

import pytest

from tests.helpers import ROOT, assert_same, launch, logged, saved, wait_for
from tfagents_lite.agents import ppo
from tfagents_lite.cli import commands, flags


def test_every_command_has_its_entry_point():
    assert sorted(path.stem for path in (ROOT / "bin").glob("[a-z]*.py")) == sorted(
        commands.names()
    )


def test_help_shows_this_commands_flags_without_loading_tensorflow():
    code = (
        "import sys; from tfagents_lite.cli import commands\n"
        "assert all(commands.run(name, ['--help']) == 0 for name in commands.names())\n"
        "print('=====', 'tensorflow' in sys.modules); commands.run('train_unreal', ['-h'])"
    )
    output = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True
    )
    unreal = output.stdout.partition("===== False")[2]
    assert "--pixel_control=true" in unreal
    assert "--epochs" not in unreal


def test_flags_as_people_type_them(tmp_path):
    (tmp_path / "flags").write_text("--gamma=0.5\n# a comment\n--anneal-clip\n")
    words = [
        "--total-steps",
        "1e6",
        "--no-recurrent",
        "--shared_torso=false",
        f"--flagfile={tmp_path / 'flags'}",
    ]
    config = ppo.PPOConfig(**flags.parse([ppo.PPOConfig], words))
    assert (config.total_steps, config.recurrent, config.shared_torso) == (10**6, False, False)
    assert (config.gamma, config.anneal_clip) == (0.5, True)


@pytest.mark.parametrize(
    ("command", "words", "message"),
    [
        ("train_ppo", ["--gamma=1.5"], "--gamma=1.5: must be at most 1"),
        ("train_ppo", ["--num_envs=0"], "--num_envs=0: must be at least 1"),
        ("train_ppo", ["--env_kwargs={size: 5}"], "--env_kwargs={size: 5}: not JSON"),
        ("train_ppo", ["--gama=1"], "Did you mean --gamma?"),
        ("train_dqn", ["--buffer-size=1"], "Did you mean --replay_capacity?"),
        ("train_ppo", ["CartPole-v1"], "Unexpected argument"),
        ("train_ppo", ["--flagfile=nowhere"], "nowhere"),
        ("train_pop", [], "Did you mean train_"),
        ("evaluate", [], "--logdir"),
        ("export", ["--logdir=nowhere"], "no run folder"),
        ("import_tf1", ["--env=lite/Maze-v0"], "--checkpoint is required"),
    ],
)
def test_a_bad_command_gets_one_line(command, words, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert commands.run(command, words) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


def test_evaluate_and_export(maze_run, tmp_path, capsys):
    assert (
        commands.run(
            "evaluate", [f"--logdir={maze_run.logdir}", "--episodes=3", "--checkpoint=best"]
        )
        == 0
    )
    assert commands.run("export", [f"--logdir={maze_run.logdir}", f"--output={tmp_path}"]) == 0
    assert "95% interval" in capsys.readouterr().out
    assert (tmp_path / "1" / "saved_model.pb").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "options"),
    [
        (
            "unreal",
            dict(
                total_steps=1200,
                checkpoint_every=300,
                num_envs=2,
                unroll_length=5,
                lstm_size=16,
                hidden_sizes=16,
            ),
        ),
        (
            "dqn",
            dict(
                env="CartPole-v1",
                total_steps=6000,
                checkpoint_every=1500,
                prioritized=True,
                batch_size=16,
            ),
        ),
    ],
)
@pytest.mark.cases_in_ci("dqn")
def test_a_run_killed_outright_ends_with_identical_weights(agent, options, tmp_path):
    options = options | dict(warmup_steps=100, eval_episodes=0, threads=1)
    words = [
        f"train_{agent}",
        f"--logdir={tmp_path / 'killed'}",
        *(f"--{k}={v}" for k, v in options.items()),
    ]
    process = launch(*words)
    wait_for(lambda: len(list(tmp_path.glob("killed/checkpoints/step-*"))) > 1, process)
    process.kill()
    process.communicate()
    output, errors = launch(*words).communicate()
    summary = json.loads((tmp_path / "killed" / "summary.json").read_text())
    assert 0 < summary["resumed_from_step"] < options["total_steps"]
    assert errors.splitlines() == [
        f"Resuming {tmp_path / 'killed'} from step {summary['resumed_from_step']:,}."
    ]
    assert "steps/s" in output
    assert "python -m bin.evaluate" in output
    whole = tmp_path / "whole"
    assert launch(*words, f"--logdir={whole}").communicate()[1] == "", "the start is quiet"
    assert_same(saved(tmp_path / "killed"), saved(whole))
    assert [row["step"] for row in logged(tmp_path / "killed")] == [
        row["step"] for row in logged(whole)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.cases_in_ci("15")
def test_a_signal_saves_and_exits_even_in_a_slow_unroll(number, tmp_path):
    # Each step of the second unroll takes a second.
    words = [
        "--env=tests.toys:Faulty",
        '--env_kwargs={"fault": "slow"}',
        "--num_envs=2",
        "--unroll_length=49",
    ]
    process = launch("train_dqn", f"--logdir={tmp_path}", *words, "--log_every=10")
    wait_for(lambda: (tmp_path / "metrics.jsonl").exists() and logged(tmp_path), process)
    process.send_signal(number)
    _, errors = process.communicate(timeout=120)
    assert process.returncode == 128 + number
    assert "The same command resumes it" in errors
    assert saved(tmp_path)["steps"] == logged(tmp_path)[0]["step"], "it did not wait for the unroll"
