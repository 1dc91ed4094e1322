import numpy as np
import pytest

import tfagents_lite as tl
from tests import toys
from tests.helpers import run_script
from tfagents_lite.cli import commands


def test_a_sound_env_is_described_without_loading_tensorflow(tmp_path):
    script = (
        "import sys; from tfagents_lite.cli import commands\n"
        "assert commands.run('check', ['--env=Pendulum-v1', '--episodes=2']) == 0\n"
        "assert 'tensorflow' not in sys.modules"
    )
    done = run_script(script, tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    for words in (
        "Box [1] from -2 to 2",
        "200 steps",
        "steps a second",
        "ddpg, impala, mpc, ppo, sac",
        "Nothing is",
    ):
        assert words in done.stdout


class Sloppy(toys.Toy):
    observation_space = toys.spaces.Box(0, 1, (1,))

    def observe(self):
        return np.array([1000 * np.random.random()])

    def pay(self, action):
        return 0

    def ended(self):
        return self.t == 4


@pytest.mark.parametrize(
    ("env", "findings"),
    [
        (
            Sloppy,
            ["its space says 0 to 1", "Every reward was 0", "terminated after 4", "np.random"],
        ),
        (Sloppy, ["Gymnasium's checker"]),
        (toys.Endless, ["No episode ended", "observation never changed"]),
        (toys.Unseedable, ["same seed and actions gave other steps"]),
    ],
)
def test_what_is_suspect_is_named(env, findings):
    suspect = " ".join(
        tl.check(env, episodes=6, seconds=0.2 if env is toys.Endless else 60).suspect
    )
    assert [words for words in findings if words not in suspect] == []


@pytest.mark.parametrize("env", ["benchmarks.tasks:Jobs", "tests.games:Nim", "tests.games:Levers"])
def test_random_actions_obey_masks_and_take_every_seat(env):
    report = tl.check(env, episodes=4)
    assert (
        not report.fault and "ppo" in report.agents and "4, lasting" in report.measured["episodes"]
    )


def test_a_fault_is_reported_with_an_exit_code(capsys):
    assert commands.run("check", ["--env=tests.toys:Faulty", '--env_kwargs={"fault": "nan"}']) == 1
    assert "A run would stop: env 0, at step 50" in capsys.readouterr().out


def test_the_check_reads_numbers_as_a_run_with_default_settings_does():
    assert "float32 [4]: numbers, standardized" in str(tl.check("CartPole-v1", episodes=1))
