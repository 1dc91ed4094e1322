"""The commands, under the rules in `windows/sitecustomize.py`."""

import json
import os
import signal
import time

import psutil
import pytest

from tests.helpers import ROOT, assert_same, launch, logged, run_script, saved, wait_for

pytestmark = pytest.mark.slow
CTRL_BREAK = signal.SIGUSR1
SMALL = ["--preset=none", "--hidden_sizes=4", "--num_envs=2", "--compile=graph"]


@pytest.fixture
def windows(tmp_path):
    """Its output is redirected, and so in the code page."""
    settings = {"PYTHONPATH": str(ROOT / "tests/windows"), "WINDOWS_FOLDER": str(tmp_path)}
    environment = os.environ | settings | {"PYTHONIOENCODING": "cp1252"}
    return lambda *words: launch(*words, env=environment, encoding="cp1252")


def ended(process, code=0):
    output, errors = process.communicate(timeout=240)
    assert process.returncode == code, errors
    return output + errors


def test_the_rules_are_in_force(tmp_path):
    script = f"""
import os, runpy, pytest
os.environ["WINDOWS_FOLDER"] = {str(tmp_path)!r}
runpy.run_path({str(ROOT / "tests/windows/sitecustomize.py")!r})
from tfagents_lite.envs import local_workers as workers
assert workers.os.name == "nt" and not hasattr(workers.os, "killpg")
open("a", "w").close()
with open("a") as file:
    pytest.raises(OSError, os.fsync, file.fileno())
    pytest.raises(PermissionError, os.replace, "a", "b")
    pytest.raises(PermissionError, os.remove, "a")
"""
    done = run_script(script, tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.thorough
def test_a_run_with_workers_stops_resumes_exactly_and_waits_for_a_reader(windows, tmp_path):
    whole, run = tmp_path / "whole", tmp_path / "走 run"
    flags = tmp_path / "flags.txt"
    flags.write_text("--env=CartPole-v1 \\\n--eval_episodes=1\n")
    words = ["train_a2c", *SMALL, "--total_steps=6000", f"--flagfile={flags}", "--eval_every=2000"]
    reference, process = (windows(*words, f"--logdir={x}", "--env_workers=1") for x in (whole, run))
    wait_for(lambda: list(run.glob("checkpoints/step-[1-9]*")), process)
    process.send_signal(CTRL_BREAK)
    assert "Stopped, and saved" in ended(process, 128 + CTRL_BREAK)

    with (run / "config.json").open():  # As a virus scanner or a report has it.
        process = windows(*words, f"--logdir={run}")
        wait_for(lambda: list(run.glob(".partial-*-config.json")), process)
        time.sleep(0.3)
    assert "\\u8d70" in ended(process) and ended(reference)
    assert_same(saved(run), saved(whole))
    assert [row["step"] for row in logged(run)] == [row["step"] for row in logged(whole)]


@pytest.mark.thorough
def test_a_stopped_sweep_saves_its_runs_and_resumes(windows, tmp_path):
    words = ["sweep", "--agent=a2c", *SMALL, "--env=CartPole-v1", f"--logdir={tmp_path}"]
    words += ["--total_steps=9000", "--checkpoint_every=0", "--eval_episodes=0", "--log_every=500"]
    process, run = windows(*words), tmp_path / "default/seed0"
    wait_for(lambda: (run / "metrics.jsonl").exists() and logged(run), process)
    process.send_signal(CTRL_BREAK)
    ended(process, 128 + CTRL_BREAK)
    stopped_at = saved(run)["steps"]
    assert "The best command" in ended(windows(*words))
    assert json.loads((run / "summary.json").read_text())["resumed_from_step"] == stopped_at > 0


@pytest.mark.thorough
def test_a_hung_workers_program_ends_with_the_run(windows, tmp_path):
    sign = tmp_path / "hung"
    words = ["--env=tests.toys:Hanging", f"--logdir={tmp_path / 'run'}", "--env_workers=1"]
    words += [f"--env_kwargs={json.dumps({'how': 'program', 'sign': str(sign)})}", "--eager"]
    process = windows("train_a2c", *words, *SMALL[:3], "--eval_episodes=0")
    try:
        wait_for(sign.exists, process)
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        process.communicate(timeout=60)
    finally:
        process.kill()
    assert not [p for p in psutil.wait_procs(children, 10)[1] if p.status() != psutil.STATUS_ZOMBIE]
