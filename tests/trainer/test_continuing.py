"""A run goes on alike by a command, `load`, a second `fit` and `init_from`."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest

import tfagents_lite as tl
from tests import toys
from tests.helpers import TINY, resolve, small, state, train

COUNTER = "tests.toys:Counter"


@pytest.mark.slow
def test_only_the_same_command_resumes_a_run_that_was_given_no_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    commands = [{"learning_rate": 0.1}, {"learning_rate": 0.2}, {}, {"hidden_sizes": 3}]
    runs = [train("a2c", COUNTER, **TINY | own) for own in commands]
    usual = "runs/a2c-tests.toys-Counter-seed0"
    assert [run.logdir.as_posix() for run in runs] == [usual, *(f"{usual}-{i}" for i in (1, 2, 3))]
    assert {run.summary["resumed_from_step"] for run in runs} == {0}
    longer = train("a2c", COUNTER, **TINY | commands[1] | dict(total_steps=32))
    assert longer.logdir == runs[1].logdir and longer.summary["resumed_from_step"] > 0


@pytest.mark.slow
def test_keras_optimizers_tell_commands_apart_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    optimizers = (keras.optimizers.AdamW(weight_decay=decay) for decay in (0.1, 0.2, 0.1))
    first, second, again = (train("a2c", COUNTER, optimizer=x, **TINY).logdir for x in optimizers)
    assert first == again != second


@pytest.mark.slow
def test_a_schedule_is_another_command_than_the_rate_at_which_it_starts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    schedule = keras.optimizers.schedules.ExponentialDecay(1e-3, 1, 0.5)
    runs = [train("a2c", COUNTER, learning_rate=x, **TINY) for x in (schedule, 1e-3)]
    assert runs[0].logdir != runs[1].logdir
    copies = [train("a2c", config=runs[0].logdir, eager=True).logdir for _ in range(2)]
    assert copies[0] == copies[1] not in [run.logdir for run in runs]


def test_an_edited_config_file_is_another_command(tmp_path, monkeypatch):
    def trained(rate, **options):
        settings = dict(format_version=2, agent="a2c", learning_rate=rate)
        (tmp_path / "own.json").write_text(json.dumps(settings))
        return train("a2c", COUNTER, config="own.json", **TINY, **options).logdir

    monkeypatch.chdir(tmp_path)
    first, second, again = map(trained, (0.1, 0.2, 0.1))
    assert first == again != second
    with pytest.raises(tl.UsageError, match=r"own\.json has another learning_rate"):
        trained(0.3, logdir=first)


def rates(history):
    return [rate for rate in history.history["train/learning_rate"] if rate == rate]


@pytest.mark.slow
def test_a_loaded_run_learns_in_every_further_fit(tmp_path):
    train("a2c", COUNTER, tmp_path, **TINY, anneal_learning_rate=True)
    for _ in range(2):
        agent = tl.load(tmp_path, logdir=tmp_path, eager=True)
        assert min(rates(agent.fit(16, verbose=0))) > 0
        agent.close()


@pytest.mark.slow
def test_fit_past_total_steps_is_a_command_with_a_larger_total(tmp_path):
    options = TINY | dict(anneal_learning_rate=True, total_steps=12)
    agent = tl.agents.A2C(COUNTER, **options)
    agent.fit(verbose=0)
    agent.fit(24, verbose=0)
    train("a2c", COUNTER, tmp_path, **options)
    train("a2c", COUNTER, tmp_path, **options | dict(total_steps=36))
    ours, theirs = state(agent), state(tl.load(tmp_path))
    np.testing.assert_array_equal(
        ours["weights/network/policy/0"], theirs["weights/network/policy/0"]
    )


def test_steps_taken_by_hand_are_learned_from_past_total_steps():
    agent = small("A2C", env := toys.Counter(), anneal_learning_rate=True, total_steps=4)
    for _ in range(20):
        agent.act(env.reset()[0])
        agent.observe(*env.step(0)[:2], True)
    assert agent.steps > 16 and agent.model.optimizer.learning_rate > 0


@pytest.mark.parametrize("name", ["SAC", "TQC", "TD3", "DDPG", "DQN", "DRQN", "PQN"])
@pytest.mark.parametrize("preset", ["auto", "none"])
def test_init_from_acts_by_its_policy_and_learns_soon(name, preset, tmp_path):
    cls = getattr(tl.agents, name)
    kwargs = {"box": "Discrete" not in cls.action_kinds}
    small(cls, env_kwargs=kwargs).save(tmp_path)
    config = vars(
        resolve(cls, COUNTER, env_kwargs=kwargs, init_from=tmp_path, preset=preset)[0].config
    )
    assert not config.get("random_warmup") and config.get("warmup_steps", 0) <= 500
    assert config.get("epsilon_start", 0) <= 0.05


class Watched(toys.Counter):
    def __init__(self):
        super().__init__(box=True)
        self.taken = []

    def pay(self, action):
        self.taken.append(float(action[0]))
        return 0.0


def test_a_fine_tuned_policy_never_acts_at_random_even_with_copied_settings(tmp_path):
    agent = small("SAC", env_kwargs={"box": True}, warmup_steps=150, num_envs=1)
    agent.actor.heads[0].bias.assign([1.0, -10.0])  # Its mean and its log deviation.
    env = Watched()
    tl.agents.SAC(
        env, init_from=agent.save(tmp_path), config=tmp_path, env_kwargs={}, eager=True
    ).fit(8, verbose=0)
    assert env.taken == pytest.approx([np.tanh(1)] * len(env.taken), abs=0.05)


def test_ddpg_acts_at_random_in_its_warm_up():
    small("DDPG", env := Watched(), noise_sigma=0, warmup_steps=100).fit(40, verbose=0)
    assert np.std(env.taken) > 0.4


def test_a_run_with_arguments_for_evaluation_trains_on_an_instance(tmp_path):
    train(
        "a2c", COUNTER, tmp_path, **TINY | dict(eval_episodes=1), eval_env_kwargs={"terminates": 1}
    )
    agent = tl.load(tmp_path, toys.Counter(), eager=True)
    before = agent.updates
    agent.fit(16, verbose=0)
    assert agent.updates > before


@pytest.mark.slow
def test_epochs_go_on_through_a_second_fit_and_a_resume(tmp_path):
    seen = []
    scheduler = keras.callbacks.LearningRateScheduler(lambda epoch: seen.append(epoch) or 0.01)
    options = dict(logdir=tmp_path, log_every=6, checkpoint_every=0)
    agent = small("A2C", **options)
    for _ in range(2):
        history = agent.fit(12, callbacks=[scheduler], verbose=0)
    agent.close()
    history = small("A2C", **options).fit(12, callbacks=[scheduler], verbose=0)
    assert seen == list(range(len(seen))) and history.epoch == seen[-len(history.epoch) :]
    assert len(Path(tmp_path, "metrics.jsonl").read_text().splitlines()) == len(seen) >= 6


@pytest.mark.slow
def test_a_run_that_is_shorter_than_its_presets_warm_up_still_learns():
    agent = tl.agents.SAC(
        COUNTER, env_kwargs={"box": True}, hidden_sizes=2, batch_size=2, eager=True
    )
    agent.fit(12, eval_episodes=0, verbose=0)
    assert (first := agent.updates) > 5
    agent.fit(30, eval_episodes=0, verbose=0)
    assert agent.updates - first >= 30, "a longer run does not go back to warm-up"


@pytest.mark.parametrize("refused", [{"eval_env": "Typo-v0"}, {"logdir": "taken"}, {"gamma": 0.5}])
def test_a_refused_fit_changes_nothing(refused, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (agent := small("A2C", total_steps=16, eval_episodes=1)).save("taken")
    before = agent.config
    with pytest.raises(tl.UsageError):
        agent.fit(10**6, verbose=0, **refused)
    assert agent.config == before
    agent.fit(verbose=0)
    assert 16 <= agent.steps < 32 and agent.config == before


def test_one_calls_period_does_not_outlast_it_in_a_commands_run(tmp_path):
    agent = tl.load(train("a2c", "tests.toys:Counter", tmp_path / "run", **TINY))
    agent.fit(8, eval_every=50, verbose=0)
    assert tl.load(agent.save(tmp_path / "copy")).config.eval_every is None
