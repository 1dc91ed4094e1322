import json
import signal

import psutil
import pytest

import tfagents_lite as tl
from tests.helpers import TINY, launch, run_script, saved, wait_for


def handlers():
    return signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)


def test_interleaved_generators_leave_ctrl_c_working(tmp_path):
    before, options = handlers(), TINY | dict(total_steps=999, log_every=8)
    runs = [tl.training("a2c", "tests.toys:Toy", logdir=tmp_path / x, **options) for x in "ab"]
    steps = [next(run).steps for run in runs]
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)
    runs[0].close()
    assert next(runs[1]).steps > steps[1]
    runs[1].close()
    assert handlers() == before and signal.set_wakeup_fd(-1) == -1
    assert saved(tmp_path / "a")["steps"] == steps[0]


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "code"), [("", 0), ("signal.raise_signal(15)", 143)])
@pytest.mark.cases_in_ci("signal")
def test_a_generator_that_is_held_at_exit_saves_its_run(ending, code, tmp_path):
    script = f"""
import signal, tfagents_lite as tl
from tests.helpers import TINY
tl.configure()
held = tl.training("a2c", "CartPole-v1", logdir="run", **TINY | dict(total_steps=999))
print(next(held).steps)
{ending}
"""
    done = run_script(script, tmp_path)
    assert (done.returncode, done.stderr) == (code, "")
    assert saved(tmp_path / "run")["steps"] == int(done.stdout) > 0
    assert (tmp_path / "run/export/1").is_dir()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "how", "flag", "number"),
    [
        ("train_a2c", "python", "--env_workers=0", signal.SIGTERM),
        ("train_a2c", "native", "--env_workers=0", signal.SIGTERM),
        ("train_a2c", "program", "--env_workers=2", signal.SIGTERM),
        ("train_a2c", "program", "--env_workers=2", signal.SIGKILL),
        ("train_a3c", "python", "--actors=2", signal.SIGINT),
    ],
)
@pytest.mark.cases_in_ci("train_a2c-python", "train_a2c-program---env_workers=2-9")
def test_a_hung_env_is_named_and_nothing_outlives_the_run(command, how, flag, number, tmp_path):
    sign, run = tmp_path / "hung", tmp_path / "run"
    words = ["--env=tests.toys:Hanging", f"--logdir={run}", flag, "--num_envs=2", "--eager"]
    words += ["--unroll_length=4", "--checkpoint_every=16", "--eval_episodes=0"]
    process = launch(command, *words, f"--env_kwargs={json.dumps({'how': how, 'sign': str(sign)})}")
    try:
        wait_for(sign.exists, process)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(number)
        _, errors = process.communicate(timeout=60)  # It also waits for whatever holds its pipes.
    finally:
        process.kill()
    alive = psutil.wait_procs(children, 10)[1]
    assert not [child for child in alive if child.status() != psutil.STATUS_ZOMBIE]
    assert saved(run)["steps"] >= 16
    if number != signal.SIGKILL:
        assert process.returncode == 128 + number
        assert "tests.toys:Hanging does not answer" in errors and "Traceback" not in errors
