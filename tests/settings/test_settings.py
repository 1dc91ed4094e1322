import dataclasses

import gymnasium as gym
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import build, resolve
from tfagents_lite import UsageError
from tfagents_lite.core.config import Config
from tfagents_lite.core.lazy import keras
from tfagents_lite.saving.folder import RunFolder
from tfagents_lite.settings import registry
from tfagents_lite.settings.resolving import stored_job


@given(st.integers(0, 10**12))
def test_whole_numbers_as_people_type_them(number):
    for text in (str(number), f"{number:_}", f"{number}.0", float(number)):
        assert Config(total_steps=text).total_steps == number


@given(st.sampled_from(list(Config.__dataclass_fields__)), st.text(max_size=8))
def test_any_text_is_parsed_or_refused_by_flag_name(name, text):
    try:
        parsed = getattr(Config(**{name: text}), name)
    except UsageError as error:
        assert str(error).startswith(f"--{name}=")
    else:
        assert getattr(Config(**{name: parsed}), name) == parsed


def test_lists_and_scientific_notation():
    config = Config(total_steps="1e6", hidden_sizes="64, 32", env_kwargs='{"a": [1]}')
    assert (config.total_steps, config.hidden_sizes, config.env_kwargs) == (
        10**6,
        (64, 32),
        {"a": [1]},
    )


def test_flags_beat_presets_and_presets_beat_defaults():
    assert resolve("ppo", "CartPole-v1", preset="none")[0].config.epochs == 4
    assert resolve("ppo", "CartPole-v1")[0].config.epochs == 8
    assert resolve("ppo", "Pendulum-v1")[0].config.epochs == 5
    assert resolve("ppo", "CartPole-v1", epochs=2)[0].config.epochs == 2


@pytest.mark.parametrize(
    ("agent", "options", "normalized"),
    [
        ("c51", {"min_return": 0, "max_return": 100}, False),
        ("c51", {"max_return": 6, "normalize_returns": True}, True),
        ("dqn", {"exploration": "boltzmann"}, True),
        ("dqn", {"exploration": "boltzmann", "temperature_end": 0.5}, False),
        ("sac", {"temperature": 0.2}, True),
        ("sac", {"temperature": 0.2, "learn_temperature": False}, False),
    ],
)
def test_a_number_in_units_of_reward_keeps_the_envs_units(agent, options, normalized):
    assert resolve(agent, **options)[0].config.normalize_returns == normalized


@pytest.mark.parametrize("name", registry.names())
def test_every_preset_is_a_valid_config(name):
    module = registry.find(name)
    for preset in module.presets.values():
        config = module.Config(**preset)
        assert all(getattr(config, option) == value for option, value in preset.items())


@pytest.mark.parametrize(
    ("agent", "env", "options", "message"),
    [
        ("ppo", "lite/Maze-v0", {"unroll_length": 10**8}, "Lower --num_envs or --unroll_length"),
        ("pixel_a3c", "CartPole-v1", {}, "no option --env"),
        (
            "dqn",
            "Pendulum-v1",
            {},
            "cannot take Box.*a2c, a3c, ddpg, impala, mpc, ppo, sac, td3, tqc, unreal",
        ),
        ("sac", "CartPole-v1", {}, "cannot take Discrete.*dqn"),
        (
            "acer",
            "tests.toys:Choices",
            {"env_kwargs": {"kind": "MultiBinary"}},
            "a2c, a3c, impala, ppo, unreal",
        ),
        (
            "ddpg",
            "tests.toys:Choices",
            {"env_kwargs": {"kind": "Unbounded"}},
            "unbounded.*a3c, impala, ppo, unreal",
        ),
        ("ppo", "CartPole-v1", {"preset": "tf1"}, "has the presets auto, none"),
        ("ppo", "CartPole-v1", {"gama": 1}, "Did you mean --gamma"),
        ("ppo", "CartPole-v1", {"n_steps": 8}, "Did you mean --unroll_length"),
        ("ppo", gym.make("CartPole-v1"), {"num_envs": 2}, "an id or a function"),
        ("ppo", "tests.toys.py:Toy", {}, "write tests.toys, without the .py"),
        ("ppo", "CartPole-v1", {"logdir": "run[1]"}, "square brackets"),
        ("a3c", "CartPole-v1", {"strategy": "mirrored"}, "--actors=1"),
        ("c51", "CartPole-v1", {"min_return": 200, "max_return": 100}, "below --max_return"),
        ("pop", "CartPole-v1", {}, "no agent 'pop'"),
    ],
)
def test_impossible_requests_are_refused_with_a_way_out(agent, env, options, message):
    with pytest.raises(UsageError, match=message):
        resolve(agent, env, **options)


def test_a_runs_config_starts_a_new_run(maze_run, tmp_path):
    old = stored_job(RunFolder(maze_run)).config
    for path in (maze_run.logdir, maze_run.logdir / "config.json"):
        new = resolve("unreal", config=path, seed=7)[0].config
        assert new == dataclasses.replace(
            old, logdir=new.logdir, config=str(path), seed=7, profile=False
        )
    with pytest.raises(UsageError, match="Use train_unreal"):
        resolve("ppo", config=maze_run)
    (tmp_path / "edited.json").write_text('{"format_version": 1, "agent": "ppo", "gama": 0.5}')
    with pytest.raises(UsageError, match="Did you mean --gamma"):
        resolve("ppo", config=tmp_path / "edited.json")


def test_a_tilde_is_the_home_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert resolve("ppo", logdir="~/run")[0].config.logdir == str(tmp_path / "run")


def test_keras_settings_that_would_change_the_networks_are_refused(monkeypatch):
    monkeypatch.setattr(keras.config, "image_data_format", lambda: "channels_first")
    with pytest.raises(UsageError, match="image_data_format is channels_first"):
        build("ppo")
