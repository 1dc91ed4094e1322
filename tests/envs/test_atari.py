import ale_py
import gymnasium as gym
import numpy as np
import pytest

from tests.helpers import build, key, resolve
from tfagents_lite.core.run_config import EnvConfig
from tfagents_lite.envs.atari import Atari
from tfagents_lite.envs.making import make_single
from tfagents_lite.settings import registry


def game(name, size=1, **options):
    return Atari(gym.spec(name), EnvConfig(**options), size)


@pytest.mark.parametrize(("name", "sticky"), [("ALE/Pong-v5", 0.25), ("PongNoFrameskip-v4", 0)])
def test_four_frames_a_step_and_the_ids_stickiness(name, sticky, monkeypatch):
    made, real = [], ale_py.AtariVectorEnv
    monkeypatch.setattr(
        ale_py, "AtariVectorEnv", lambda **kw: made.append((kw, real(**kw))) or made[-1][1]
    )
    game(name).reset(0)
    ((arguments, ale),) = made
    frames = [ale.step(np.zeros(1, int))[4]["episode_frame_number"][0] for _ in range(3)]
    assert np.diff(frames).tolist() == [4, 4]
    assert arguments["repeat_action_probability"] == sticky


@pytest.mark.parametrize(
    ("agent", "shape"), [("unreal", (84, 84, 1)), ("dqn", (4, 84, 84)), ("drqn", (84, 84, 1))]
)
def test_each_agent_gets_its_frames(agent, shape):
    (field,) = resolve(agent, "ALE/Pong-v5")[1].spaces.fields
    assert (field.shape, field.dtype) == (shape, "uint8")


def test_a_lost_life_is_terminal_and_the_game_goes_on():
    breakout = game("ALE/Breakout-v5", terminal_on_life_loss=True)
    step, lives = breakout.reset(0), []
    while not step.last[0]:
        step = breakout.step(np.array([1]))
        if step.terminal[0]:
            lives.append(breakout.lives[0])
    assert lives == [4, 3, 2, 1, 0]
    assert breakout.step(np.array([1])).first[0]
    assert breakout.lives[0] == 5


@pytest.mark.parametrize("kwargs", [{}, {"full_action_space": True}, {"mode": 0}])
def test_a_policy_that_never_fires_finishes_breakout_only_if_the_ball_is_served(kwargs):
    def lives_left(**options):
        breakout = game("ALE/Breakout-v5", env_kwargs=kwargs, max_episode_steps=400, **options)
        step = breakout.reset(0)
        while not step.last[0]:
            step = breakout.step(np.array([0]))
        return breakout.lives[0]

    assert lives_left(fire_to_serve=True) == 0 and lives_left() >= 4


def test_a_game_without_fire_is_left_alone():
    def frames(**options):
        freeway = game("FreewayNoFrameskip-v4", **options)
        freeway.reset(0)
        return [freeway.step(np.array([0])).observation["observation"] for _ in range(20)]

    np.testing.assert_array_equal(frames(fire_to_serve=True), frames())


def test_the_presets_serve_except_the_tf1_originals():
    for preset, serves in {"auto": True, "paper": True, "tf1": False}.items():
        assert resolve("unreal", "ALE/Pong-v5", preset=preset)[1].config.fire_to_serve == serves


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent",
    "unreal a2c a3c impala ppo acer dqn c51 qrdqn rainbow drqn pqn".split(),  # noqa: SIM905
)
def test_each_papers_settings_make_an_agent_that_acts(agent):
    small = {"num_envs": 2, "unroll_length": 2, "actors": 1, "replay_capacity": 100}
    known = registry.find(agent).Config.__dataclass_fields__
    small = {name: value for name, value in small.items() if name in known}
    parts = build(agent, "ALE/Pong-v5", preset="paper", **small)
    assert parts.agent.config.clip_rewards and not parts.agent.config.normalize_returns
    assert parts.collect().steps.action.shape == (3, 2)


def test_scores_are_not_clipped():
    invaders = game("ALE/SpaceInvaders-v5")
    invaders.reset(0)
    assert max(invaders.step(np.array([1])).reward[0] for _ in range(200)) >= 5


def test_a_time_limit_restarts_the_game_and_its_stack():
    pong = game("ALE/Pong-v5", 2, max_episode_steps=5)
    pong.reset(0)
    steps = [pong.step(np.array([2, 3])) for _ in range(12)]
    assert [t for t, step in enumerate(steps) if step.last.all()] == [4, 10]
    assert not any(step.terminal.any() for step in steps)
    stacks = [step.observation["observation"][0] for step in steps]
    np.testing.assert_array_equal(stacks[4][:-1], stacks[3][1:])
    assert stacks[5].any((1, 2)).tolist() == [False, False, False, True]


def test_flicker_blanks_frames():
    pong = game("ALE/Pong-v5", atari_frames="grey", flicker=0.5)
    pong.reset(0)
    shown = [pong.step(np.array([0])).observation["observation"].any() for _ in range(200)]
    assert np.mean(shown) == pytest.approx(0.5, abs=0.1)


def test_the_rendering_shows_the_game_that_is_played():
    env = make_single(EnvConfig(env="ALE/Pong-v5", atari_frames="rgb"), render=True)
    env.reset(seed=3)
    for action in np.random.default_rng(0).integers(6, size=150):
        seen = env.step(action)[0]
    paddle = [
        np.nonzero(p[len(p) // 5 : -len(p) // 10, int(0.885 * p.shape[1]), 1] > 150)[0].mean()
        / len(p)
        for p in (seen, env.render())
    ]
    assert env.render().shape == (210, 160, 3)
    assert paddle[0] == pytest.approx(paddle[1], abs=0.015)


def test_our_time_limit_outlasts_ales_and_survives_wrappers():
    pong = game("ALE/Pong-v5", env_kwargs={"max_num_frames_per_episode": 40}, max_episode_steps=20)
    pong.reset(0)
    assert [pong.step(np.array([0])).last[0] for _ in range(20)] == [False] * 19 + [True]
    assert resolve("ppo", "ALE/Pong-v5", wrappers="Flicker")[1].time_limit == 27_000


def test_ram_is_read_as_scaled_bytes():
    parts = build("a2c", "ALE/MsPacman-v5", env_kwargs={"obs_type": "ram"}, num_envs=1)
    (field,), unroll = parts.source.spaces.fields, parts.collect()
    assert (field.kind, field.shape, field.scale) == ("vector", (128,), 255)
    parts.agent.learn(unroll, key())
    assert parts.agent.clock.updates == 1


def test_another_mode_and_difficulty_are_played_with_the_same_frames():
    def frames(**kwargs):
        breakout = game(
            "ALE/Breakout-v5", env_kwargs=kwargs, terminal_on_life_loss=True, max_episode_steps=60
        )
        breakout.reset(0)
        steps = [breakout.step(np.array([1])) for _ in range(61)]
        assert steps[59].last[0] and steps[60].first[0] and any(s.terminal[0] for s in steps)
        return steps[5].observation["observation"][0, -1].astype(int)

    usual, same, other = frames(), frames(mode=0, difficulty=0), frames(mode=12, difficulty=1)
    assert np.abs(same - usual).mean() < 4
    assert other[74:78].sum() < same[74:78].sum(), "the paddle is narrower"
