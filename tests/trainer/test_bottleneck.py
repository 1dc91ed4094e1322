import logging

import pytest

from tests import toys
from tests.helpers import resolve, small
from tfagents_lite.trainer import bottleneck


@pytest.mark.parametrize(
    ("agent", "env", "options", "steps", "in_env", "named"),
    [
        ("ppo", "CartPole-v1", {}, 1000, 6, ["60%", "--env_workers=8", "--overlap"]),
        ("ppo", "CartPole-v1", {}, 1000, 9.5, ["--env_workers=8"]),
        ("a2c", "CartPole-v1", {}, 1000, 6, ["--env_workers=4"]),
        ("sac", "Pendulum-v1", {"overlap": True}, 1000, 9, ["--num_envs=4", "--env_workers=4"]),
        ("dqn", toys.Toy(), {}, 1000, 5, ["--overlap"]),
        ("dqn", toys.Toy(), {}, 1000, 9.5, ["quicker env"]),
        ("ppo", "CartPole-v1", {}, 1000, 3, []),
        ("ppo", "CartPole-v1", {}, 10**5, 6, ["--env_workers=8"]),  # Too short for overlap.
        ("ppo", "CartPole-v1", {}, 10**6, 6, []),  # No process could take over so short a step.
    ],
)
def test_it_names_the_flags_that_help(agent, env, options, steps, in_env, named, caplog):
    (job, source), watch = resolve(agent, env, **options), bottleneck.Bottleneck()
    with caplog.at_level(logging.INFO, "tfagents_lite"):
        for _ in range(4):
            watch.note(steps // 2, 5, in_env / 2, job.config, source)
    assert len(caplog.messages) == bool(named)
    assert all(words in caplog.text for words in named)
    assert caplog.text.count("--") == sum(words.startswith("--") for words in named)


def test_a_run_times_its_env(monkeypatch):
    noted = []
    monkeypatch.setattr(bottleneck.Bottleneck, "note", lambda _, *call: noted.append(call))
    small("A2C").fit(40, verbose=0)
    assert noted
    assert all(steps > 0 and 0 < in_env < seconds for steps, seconds, in_env, *_ in noted)
