import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import resolve
from tfagents_lite import UsageError, agents
from tfagents_lite.config import Config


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
    assert resolve("ppo", "CartPole-v1", preset="none")[0].config.gamma == 0.99
    assert resolve("ppo", "CartPole-v1")[0].config.gamma == 0.98
    assert resolve("ppo", "lite/CartPole-v1")[0].config.gamma == 0.98
    assert resolve("ppo", "CartPole-v1", gamma=0.5)[0].config.gamma == 0.5


@pytest.mark.parametrize("name", agents.names())
def test_every_preset_is_a_valid_config(name):
    module = agents.find(name)
    for preset in module.PRESETS.values():
        config = module.Config(**preset)
        assert all(getattr(config, option) == value for option, value in preset.items())


@pytest.mark.parametrize(
    ("agent", "env", "options", "message"),
    [
        ("dqn", "Pendulum-v1", {}, "cannot take Box.*a2c, a3c, ddpg, ppo, sac, td3, unreal"),
        ("sac", "CartPole-v1", {}, "cannot take Discrete.*dqn"),
        (
            "acer",
            "tests.toys:Choices",
            {"env_kwargs": {"kind": "MultiBinary"}},
            "a2c, a3c, ppo, unreal",
        ),
        (
            "ddpg",
            "tests.toys:Choices",
            {"env_kwargs": {"kind": "Unbounded"}},
            "unbounded.*a3c, ppo, unreal",
        ),
        ("ppo", "CartPole-v1", {"preset": "tf1"}, "has the presets auto, none"),
        ("ppo", "CartPole-v1", {"gama": 1}, "Did you mean --gamma"),
        ("ppo", "CartPole-v1", {"logdir": "run[1]"}, "square brackets"),
        ("a3c", "CartPole-v1", {"strategy": "mirrored"}, "--actors=1"),
        ("c51", "CartPole-v1", {"min_return": 200}, "below --max_return"),
        ("pop", "CartPole-v1", {}, "no agent 'pop'"),
    ],
)
def test_impossible_requests_are_refused_with_a_way_out(agent, env, options, message):
    with pytest.raises(UsageError, match=message):
        resolve(agent, env, **options)
